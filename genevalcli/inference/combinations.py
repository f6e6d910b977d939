"""Linear combinations of one trait's fixed effects, with their errors and degrees of freedom.

A combination is written on a mean, every level, and the slopes of `TraitDesign.to_working`.
"""

from copy import copy
from functools import cache

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.equations.direct import DirectEquations
from genevalcli.machine import require_memory
from genevalcli.model.building import Description
from genevalcli.model.fixed_priors import ShrunkEffect
from genevalcli.model.form import SERIAL


class Combinations:
    """Needs the factor that gave `solution`, not yet inverted. The variances count as known.

    The rows of `spread` are further directions of the solution's error, each one SD long.
    """

    def __init__(
        self,
        description: Description,
        equations: DirectEquations,
        solution: Floats,
        spread: Floats2 | None = None,
    ) -> None:
        self._description, self._equations, self._solution = description, equations, solution
        self._spread = np.zeros((0, len(solution))) if spread is None else spread
        self.null_space = cache(self._null_space)
        self._size = description.fixed.report.matrix.shape[1]  # the fixed equations
        self._contrasts: sp.csr_array | None = None

    def of_records(self) -> "Combinations":
        """Under a nonlinear curve: of the effects on single records, whose equations follow."""
        from genevalcli.model.nonlinear.record_effects import level_contrasts

        assert self._description.first_stage
        other = copy(self)
        other._description = description = self._description.first_stage.description
        other._contrasts = level_contrasts(description.fixed.designs[0])
        other._size += other._contrasts.shape[1]
        other.null_space = cache(other._null_space)
        return other

    def estimable(self, trait: int, row: Floats) -> bool:
        null = self.null_space(trait)
        return bool(
            (
                np.abs(row @ null) <= 1e-7 * (np.abs(row) @ np.abs(null) + np.abs(row[0]) + 1e-3)
            ).all()
        )

    def estimate(self, trait: int, row: Floats) -> float:
        description = self._description
        rows, origin = description.records.observed[:, trait], description.means[trait]
        for one in description.effects if row[0] else ():
            origin += one.offset[rows, trait].mean() if isinstance(one, ShrunkEffect) else 0
        return float(self._on_equations(trait, row) @ self._solution + row[0] * origin)

    def covariance(self, trait: int, rows: Floats2) -> Floats2:
        equations, size = self._equations, self._size
        sides = np.array([self._on_equations(trait, row)[:size] for row in rows])
        solved = np.array(
            [equations.factor.solve(self._on_equations(trait, row))[:size] for row in rows]
        )
        excess = sides @ equations.excess[:size]
        spread = sides @ self._spread[:, :size].T
        return sides @ solved.T - excess @ excess.T + spread @ spread.T

    def degrees_of_freedom(self, trait: int, row: Floats, variance: float) -> float:
        return np.inf

    def _on_equations(self, trait: int, row: Floats) -> Floats:
        description = self._description
        vector = np.zeros(len(self._solution))
        own = description.scales[trait] * (row @ description.fixed.designs[trait].to_working)
        if self._contrasts is None:
            vector[description.fixed.equations[trait]] = own
        else:
            vector[self._size - self._contrasts.shape[1] : self._size] = own @ self._contrasts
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


class EstimatedCombinations(Combinations):
    """With the uncertainty of the variances in the degrees of freedom."""

    def __init__(
        self, description: Description, likelihood: Likelihood, point: Point, variances: Variances
    ) -> None:
        super().__init__(description, likelihood.equations, point.solution)
        self._likelihood, self._point, self._errors = likelihood, point, variances.errors
        self._serial_errors = variances.named_errors.get(SERIAL)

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
        if self._serial_errors is not None:
            by_direction = zip(zip(*self._errors, strict=True), self._serial_errors, strict=True)
            directions = [likelihood.parameters.vector(list(one), own) for one, own in by_direction]
            changes += np.array(directions) @ likelihood.whitening_slopes(weights)
        with np.errstate(divide="ignore"):
            return float(2 * variance**2 / np.sum(np.square(changes)))
