"""The equations with a precision for each record, and the two solvers behind one interface."""

from copy import copy
from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats, Floats3
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.iterative import IterativeSolver
from genevalcli.equations.system import System
from genevalcli.model.form import Model, Residual
from genevalcli.model.weighting import weighted_precisions


def by_record(model: Model) -> Model:
    """With a pattern for each record."""
    residual, each = model.residual, np.arange(len(model.response), dtype=np.uint32)
    own = Residual(
        residual.covariances, each, model.observed, residual.covariance_of[residual.pattern]
    )
    return replace(model, residual=own)


def with_precisions(system: System, model: Model, precisions: Floats3) -> System:
    """For a model `by_record`. It has no `whitening`, which no solver needs."""
    system = copy(system)
    system.model, system.precisions = model, precisions
    vars(system).pop("whitening", None)
    return system


def with_whitening(system: System) -> System:
    system, eye = copy(system), np.eye(system.precisions.shape[1])
    padded = system.precisions * (1 + 1e-12 * eye) + 1e-100 * eye
    system.whitening = np.linalg.cholesky(padded).mT * system.model.residual.observed[:, None]
    return system


class Direct:
    name = "direct"

    def __init__(self, equations: DirectEquations, tolerance: float) -> None:
        self.equations, self.tolerance, self.log_determinant = equations, tolerance, np.nan

    def update(self, system: System) -> None:
        precisions = weighted_precisions(system.model)
        self.log_determinant = self.equations.factorise(system, precisions=precisions)

    def solve(self, side: Floats, start: Floats | None, tolerance: float) -> tuple[Floats, float]:
        return self.equations.factor.solve(side), 0.0


class Iterative:
    name = "pcg"

    def __init__(self, max_iterations: int) -> None:
        self._solver: IterativeSolver | None = None
        self._max_iterations, self.tolerance = max_iterations, 0.0

    def update(self, system: System) -> None:
        if self._solver:
            self._solver.update(system)
        else:
            self._solver = IterativeSolver(system)
        self.tolerance = self._solver.tolerance

    def solve(self, side: Floats, start: Floats | None, tolerance: float) -> tuple[Floats, float]:
        """The solution, and a bound on its error in standard errors."""
        assert self._solver
        found = self._solver.solve(
            side, start, tolerance=tolerance, max_iterations=self._max_iterations
        )
        return found.values, found.error
