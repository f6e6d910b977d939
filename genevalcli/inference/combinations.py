"""Linear combinations of one trait's fixed effects, with their errors and degrees of freedom.

A combination is written on a mean, every level, and the slopes of `TraitDesign.to_working`.
"""

from copy import copy
from functools import cache, cached_property, partial

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.uncertainty import standard_directions
from genevalcli.equations.direct import DirectEquations
from genevalcli.machine import require_memory
from genevalcli.model.building import Description
from genevalcli.model.fixed_priors import ShrunkEffect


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
        self.description, self._equations, self._solution = description, equations, solution
        self._spread = np.zeros((0, len(solution))) if spread is None else spread
        self.null_space = cache(self._null_space)
        self._size = description.fixed.report.matrix.shape[1]  # the fixed equations
        self._contrasts: sp.csr_array | None = None

    @cached_property
    def of_records(self) -> "Combinations":
        """Under a nonlinear curve: of the effects on single records, whose equations follow."""
        from genevalcli.model.nonlinear.record_effects import level_contrasts

        assert self.description.first_stage
        other = copy(self)
        other.description = description = self.description.first_stage.description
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
        description = self.description
        rows, origin = description.records.observed[:, trait], description.means[trait]
        for one in description.effects if row[0] else ():
            origin += one.offset[rows, trait].mean() if isinstance(one, ShrunkEffect) else 0
        return float(self._on_equations(trait, row) @ self._solution + row[0] * origin)

    def covariance(self, trait: int, rows: Floats2) -> Floats2:
        # Copies, since a view would keep a whole solution for each row.
        fixed = [self._solved(trait, row)[: self._size].copy() for row in rows]
        return self._covariance(trait, rows, np.array(fixed))

    def error(self, trait: int, row: Floats) -> tuple[float, float]:
        """The variance and its degrees of freedom, from one solve."""
        solved = self._solved(trait, row)
        variance = max(self._covariance(trait, row[None], solved[None, : self._size]).item(), 0.0)
        return variance, self._freedom(solved, variance)

    def degrees_of_freedom(self, trait: int, row: Floats) -> float:
        return np.inf

    def _freedom(self, solved: Floats, variance: float) -> float:
        return np.inf

    def _solved(self, trait: int, row: Floats) -> Floats:
        return self._equations.factor.solve(self._on_equations(trait, row))

    def _covariance(self, trait: int, rows: Floats2, solved: Floats2) -> Floats2:
        size = self._size
        sides = np.array([self._on_equations(trait, row)[:size].copy() for row in rows])
        excess, spread = sides @ self._equations.excess[:size], sides @ self._spread[:, :size].T
        return sides @ solved.T - excess @ excess.T + spread @ spread.T

    def _on_equations(self, trait: int, row: Floats) -> Floats:
        description = self.description
        vector = np.zeros(len(self._solution))
        own = description.scales[trait] * (row @ description.fixed.designs[trait].to_working)
        if self._contrasts is None:
            vector[description.fixed.equations[trait]] = own
        else:
            vector[self._size - self._contrasts.shape[1] : self._size] = own @ self._contrasts
        return vector

    def _null_space(self, trait: int) -> Floats2:
        """The changes to the coefficients that leave every fitted value as it is."""
        design = self.description.fixed.designs[trait]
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
        if groups := self.description.groups:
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
        self._slopes = partial(likelihood.variance_slopes, point.system)
        self._directions = standard_directions(likelihood.parameters, variances)

    def degrees_of_freedom(self, trait: int, row: Floats) -> float:
        return self.error(trait, row)[1]

    def _freedom(self, solved: Floats, variance: float) -> float:
        """Satterthwaite's: twice the squared variance over its own variance."""
        squares = np.sum(np.square(self._directions @ self._slopes(solved)))
        return float(2 * variance**2 / squares) if squares else np.inf
