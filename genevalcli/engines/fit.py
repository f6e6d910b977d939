"""What an engine returns. Variances are in the model's internal units."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from genevalcli.compiled import Flags2, Floats, Floats2
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System


@dataclass(frozen=True)
class Estimates:
    values: np.ndarray
    error_variances: np.ndarray | None  # None where they were not computed

    @property
    def errors(self) -> np.ndarray:
        if self.error_variances is None:
            return np.full(self.values.shape, np.nan)
        return np.sqrt(np.maximum(self.error_variances, 0))


@dataclass(frozen=True)
class Inverse:
    """Inverted equations. They hold only until they are next factorised."""

    system: System
    equations: DirectEquations


@dataclass(frozen=True)
class CurveSolutions:
    parameters: Estimates  # by subject and parameter, as `FirstStage.in_user_units` gives them
    fixed: Estimates  # the rows of the first stage's `fixed_report`
    weights: Floats | None = None  # by subject, if their individual effects are Student-t
    # `FirstStage.means` at the mode, and any error covariance. A sampler gives their draws instead.
    means: Floats | None = None
    mean_errors: Floats2 | None = None


@dataclass(frozen=True)
class Solutions:
    fixed: Estimates  # the rows of `Model.fixed_report`, in the user's units
    random: list[Estimates]  # by level, the rows of `RandomTerm.outputs`
    inverse: Inverse | None = None  # kept only where there are markers to test
    curves: CurveSolutions | None = None  # with a first stage


@dataclass(frozen=True)
class Variances:
    matrices: list[Floats2]  # as in `Model.all_covariances`
    boundary: list[Flags2] | None = None
    # Independent directions of the estimates' error, each one standard deviation long: for
    # every matrix, an array by direction, component and component.
    errors: list[np.ndarray] | None = None
    sampling_errors: Floats2 | None = None  # those of any Monte Carlo error, as mixes of these
    # For every matrix, an array by chain, draw, component and component.
    draws: list[np.ndarray] | None = None
    draw_iterations: np.ndarray | None = None
    # By categorical trait, with the leading 0. From a sampler, by chain, draw and threshold.
    thresholds: dict[int, np.ndarray] = field(default_factory=dict)
    threshold_errors: dict[int, np.ndarray] = field(default_factory=dict)
    # By matrix, the estimated degrees of freedom of its tails, by chain and draw.
    dfs: dict[int, np.ndarray] = field(default_factory=dict)
    # Further parameters, such as a marker model's `pi`. From a sampler, by chain and draw.
    named: dict[str, np.ndarray] = field(default_factory=dict)
    named_errors: dict[str, np.ndarray] = field(default_factory=dict)  # by direction, as `errors`

    def estimate(self, name: str) -> np.ndarray | None:
        """Of a further parameter, if there is one. Of draws, the median suits any scale."""
        found = self.named.get(name)
        return np.median(found, axis=(0, 1)) if self.draws and found is not None else found


@dataclass(frozen=True)
class Fit:
    solutions: Solutions
    variances: Variances
    converged: bool
    iterations: int
    log_likelihood: float | None = None
    details: dict[str, Any] = field(default_factory=dict)  # for the run's record
    warnings: list[str] = field(default_factory=list)
    record_weights: Floats | None = None  # under a Student-t residual
    # By categorical trait: each animal's probability of each category.
    chances: dict[int, np.ndarray] = field(default_factory=dict)
    # From a sampler: what was measured on its draws of the effects on request, by name.
    tallied: dict[str, np.ndarray] = field(default_factory=dict)
