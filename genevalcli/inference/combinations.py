"""Linear combinations of one trait's fixed effects, with their errors and degrees of freedom.

A combination is written on a mean, every level, and the slopes of `TraitDesign.to_working`.
"""

from functools import cache

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.machine import require_memory
from genevalcli.model.building import Description


class Combinations:
    """Needs the factor at `point`, not yet inverted."""

    def __init__(
        self, description: Description, likelihood: Likelihood, point: Point, variances: Variances
    ) -> None:
        self._description, self._likelihood, self._point = description, likelihood, point
        self._errors = variances.errors
        self.null_space = cache(self._null_space)

    def estimable(self, trait: int, row: Floats) -> bool:
        null = self.null_space(trait)
        return bool(
            (
                np.abs(row @ null) <= 1e-7 * (np.abs(row) @ np.abs(null) + np.abs(row[0]) + 1e-3)
            ).all()
        )

    def estimate(self, trait: int, row: Floats) -> float:
        return float(
            self._on_equations(trait, row) @ self._point.solution
            + row[0] * self._description.means[trait]
        )

    def covariance(self, trait: int, rows: Floats2) -> Floats2:
        equations, size = self._likelihood.equations, self._likelihood.design.fixed_size
        sides = np.array([self._on_equations(trait, row)[:size] for row in rows])
        solved = np.array(
            [equations.factor.solve(self._on_equations(trait, row))[:size] for row in rows]
        )
        excess = sides @ equations.excess[:size]
        return sides @ solved.T - excess @ excess.T

    def degrees_of_freedom(self, trait: int, row: Floats, variance: float) -> float:
        """Satterthwaite's: twice the squared variance over its own variance.

        With the estimate written h'y, the variance's derivative is h'(∂V/∂θ)h.
        """
        likelihood, system = self._likelihood, self._point.system
        if not self._errors or not len(self._errors[0]):
            return np.inf
        design, residual = system.design, system.model.residual
        solution = likelihood.equations.factor.solve(self._on_equations(trait, row))
        weights = system.weigh(design.expand(system.effects(solution)))
        sums = design.collect(weights)
        slopes = [
            -design.block(sums, index).T @ likelihood.related_sums(system, solution, index)
            for index, _ in system.random_terms()
        ]
        for index in range(len(residual.covariances)):
            own = weights[residual.covariance_of[residual.pattern] == index]
            slopes.append(own.T @ own)
        changes = sum(
            np.tensordot(errors, slope, 2)
            for errors, slope in zip(self._errors, slopes, strict=True)
        )
        with np.errstate(divide="ignore"):
            return float(2 * variance**2 / np.sum(np.square(changes)))

    def _on_equations(self, trait: int, row: Floats) -> Floats:
        description = self._description
        vector = np.zeros(self._likelihood.design.size)
        vector[description.fixed.equations[trait]] = description.scales[trait] * (
            row @ description.fixed.designs[trait].to_working
        )
        return vector

    def _null_space(self, trait: int) -> Floats2:
        """The changes to the coefficients that leave every fitted value as it is."""
        design = self._description.fixed.designs[trait]
        dependent = np.flatnonzero(np.append(True, ~design.free & (design.counts > 0)))
        require_memory(
            16 * len(dependent) * len(design.counts),
            f"Testing {len(dependent):,} confounded fixed effects",
            "Remove the classes that others contain.",
        )
        matrix = design.working_matrix().tocsc()
        null = np.zeros((len(design.counts) + 1, len(dependent)))
        for vector, column in zip(null.T, dependent, strict=True):
            vector -= design.to_working @ design.least_squares.solve(
                matrix[:, [column]].toarray().ravel()
            )
            vector[column] += 1
        if groups := self._description.groups:
            null = np.hstack([null, design.to_working @ groups[trait].unestimable])
        # Sizes are compared by their effect on the records, so that units do not matter.
        sizes = np.abs(null) * np.sqrt(np.maximum(matrix.power(2).sum(axis=0), 1e-3))[:, None]
        return null * (sizes > 1e-8 * np.maximum(sizes.max(axis=0), 1e-2))
