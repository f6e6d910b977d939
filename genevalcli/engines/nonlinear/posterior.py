"""The joint posterior of a curve model's effects at given variances, and the climb to its mode.

The linearised equations give Gauss-Newton steps. They leave out the curves' own bending, which
matters for a subject with few records, so secants correct them. That also lets one factor serve
for many steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.modes.fitting import with_normal_effects
from genevalcli.engines.modes.newton import (
    FORCING,
    HALVINGS,
    SURE_STEP,
    Secants,
    carried_over,
    first_step,
    log_prior_of_effects,
    posterior_slopes,
)
from genevalcli.engines.modes.records import StudentRecords
from genevalcli.engines.modes.solvers import Direct, Iterative
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.model.form import Model
from genevalcli.model.weighting import weighted, with_level_weights

# The equations are made again after this many steps, or after a move of this many standard
# errors for the average subject.
STALE_STEPS, STALE_MOVE = 8, 0.3
# In standard errors: a shorter step that has stopped shrinking is rounding error.
ROUNDING = 1e-6


@dataclass(frozen=True)
class Place:
    """A value of the effects, and the model linearised there."""

    solution: Floats
    theta: Floats2
    linear: Model  # before any serial whitening
    system: System
    records: StudentRecords
    pulls: Floats2  # by record: the slope of the log-likelihood
    level_weights: dict[int, Floats]
    log_posterior: float

    @cached_property
    def slopes(self) -> Floats:
        system = self.system
        model = with_level_weights(system.model, self.level_weights)
        return posterior_slopes(
            System(model, system.design, system.matrices), self.solution, self.pulls
        )

    def for_steps(self) -> System:
        model = with_level_weights(self.system.model, self.level_weights)
        return self._weighted(model, self.records.weights)

    def for_errors(self) -> System:
        system = self.system
        weights = (
            self.records.information(system) / system.precisions[system.model.residual.pattern]
        )
        return self._weighted(with_normal_effects(system.model), weights.ravel())

    def _weighted(self, model: Model, weights: Floats) -> System:
        if not model.heavy_tailed:
            return self.system
        model = weighted(model, np.sqrt(weights)[:, None])
        return System(model, Design(model), self.system.matrices)


@dataclass(frozen=True)
class Step:
    place: Place  # where it led
    error: float  # what is left, in standard errors
    converged: bool


class CurvePosterior:
    def __init__(self, stages: Stages, matrices: list[Floats2], serial: Floats | None) -> None:
        """`serial` holds the values of a serial residual, if they are not its starting ones."""
        self.stages, self._matrices = stages, matrices
        records = stages.first.model
        own = records.residual.serial
        self._whitening = own and own.whitening(
            own.start if serial is None else serial, matrices[-len(records.covariances) :]
        )
        self.of_subjects = stages.of_subjects(matrices)

    def linearised(self, theta: Floats2) -> tuple[Model, System]:
        model = linear = self.stages.linearised(theta)
        if self._whitening and (serial := linear.residual.serial):
            model = serial.applied(linear, self._whitening)
        return linear, System(model, Design(model), self._matrices)

    def at(self, solution: Floats) -> Place:
        """Where a curve is not finite, the log posterior is -inf."""
        with np.errstate(all="ignore"):
            effects = self.of_subjects.effects(solution)
            theta = self.of_subjects.design.expand(effects)
            linear, system = self.linearised(theta)
            records = StudentRecords(system.model)
            found = records.at(system, system.design.expand(effects), records.start)
            prior, weights = log_prior_of_effects(system, solution)
        total = float(np.nan_to_num(found.value + prior, nan=-np.inf, neginf=-np.inf))
        return Place(solution, theta, linear, system, records, found.slopes, weights, total)

    def best_start(self, solution: Floats, effects: Floats | None = None) -> Place:
        """The best on the way to a linearised model's solution, from any earlier effects."""
        place = self.at(solution)
        if effects is not None:
            earlier = self.at(carried_over(self.of_subjects, effects))
            place = earlier if earlier.log_posterior > place.log_posterior else place
        for _ in range(HALVINGS):  # The average curve is finite.
            if place.log_posterior > -np.inf:
                break
            place = self.at(place.solution / 2)
        return place

    def climb(
        self, solver: Direct | Iterative, place: Place, ready: bool = False
    ) -> Iterator[Step]:
        """Steps, until one has converged. A solver that is `ready` has nearly the equations."""
        secants, before, expected = Secants(), np.inf, first_step(self.stages.model)
        steps, moved = 0, 0.0 if ready else np.inf
        far = STALE_MOVE * np.sqrt(len(place.theta))
        while True:
            if moved > far or steps == STALE_STEPS:
                solver.update(place.for_steps())
                secants = Secants() if moved > far else secants
                steps, moved = 0, 0.0
            secants.note(place.solution, place.slopes)
            allowed = max(solver.tolerance / 4, FORCING * expected)
            step, unsolved = solver.solve(secants.reduced(place.slopes), None, allowed)
            step = secants.corrected(step)
            size = float(np.sqrt(max(step @ place.slopes, 0)))

            # If the steps went on shrinking at this rate, their sum would be the error.
            rate = min(size / before if before < np.inf else 0.5, 0.9)
            error = float((size + unsolved) / (1 - rate))
            converged = error < solver.tolerance or before <= size + unsolved < ROUNDING
            share, place = self._ascend(place, step, size < SURE_STEP)
            yield Step(place, error, bool(converged))
            if converged:
                return
            before, expected = size, size * np.clip(rate, 0.1, 0.5)
            steps, moved = steps + 1, moved + share * size if share else np.inf

    def _ascend(self, place: Place, step: Floats, sure: bool) -> tuple[float, Place]:
        for share in 0.5 ** np.arange(HALVINGS):
            trial = self.at(place.solution + share * step)
            if trial.log_posterior > place.log_posterior - sure * SURE_STEP**2:
                return share, trial
        return 0.0, place
