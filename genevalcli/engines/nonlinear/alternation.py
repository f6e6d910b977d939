"""The two steps of Lindstrom and Bates (1990): the mode of the effects, then a round of REML on
the model linearised there, until neither moves."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from genevalcli.checkpoints import Restored, State
from genevalcli.compiled import Floats
from genevalcli.engines.modes.solvers import Direct
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.engines.nonlinear.posterior import CurvePosterior
from genevalcli.engines.nonlinear.refusals import refuse_runaway
from genevalcli.engines.reml.fitting import RemlOptions, search_state
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.search import Round, Search
from genevalcli.model.form import SERIAL

# What may be left of the way to the end, in standard errors of the variances and of the effects.
TOLERANCE = 1e-4
# The effects are found to this share of the variances' last step, in at most so many steps.
SLACK, MOST_STEPS = 0.05, 50


class Alternation(Search):
    """A search whose model is linearised again, at the mode, at each new point."""

    def __init__(
        self, stages: Stages, likelihood: Likelihood, options: RemlOptions, saved: Restored | None
    ) -> None:
        algorithm = "ai" if saved and saved["newton"] else options.algorithm
        super().__init__(likelihood, algorithm, tolerance=TOLERANCE**2)
        self._stages = stages
        self._effects: Floats | None = None
        self._before: Round | None = None
        self._damping = 1.0

    def follow(self, point: Point, distance: float) -> Point:
        """The latest point again, once the curves have followed a squared step of that length."""
        likelihood = self.likelihood
        serial = likelihood.parameters.named(point.theta).get(SERIAL)
        self.posterior = posterior = CurvePosterior(self._stages, point.system.matrices, serial)
        allowed = max(SLACK * min(distance, np.sqrt(distance)), TOLERANCE / 2)
        start = posterior.best_start(point.solution, self._effects)
        steps = posterior.climb(Direct(likelihood.equations, allowed), start, ready=True)
        *_, self.mode = islice(steps, MOST_STEPS)
        refuse_runaway(self._stages.model, self.mode.place.theta)
        self._effects = point.system.effects(self.mode.place.solution)
        likelihood.restate(self.mode.place.linear)
        return likelihood.evaluate(point.theta)

    def rounds(self, start: Point) -> Iterator[Round]:
        """Until the effects have converged too."""
        while True:
            for last in super().rounds(start):
                converged = bool(last.converged) and self.mode.error < TOLERANCE
                yield replace(last, converged=converged)
            if converged:
                return
            start = self.follow(self.likelihood.evaluate(last.point.theta), 0)

    def _first_rise(self, current: Round, trials: Iterator[Floats]) -> Point:
        """The two steps share no objective, so whole ones can go back and forth for ever."""
        before, self._before, origin = self._before, current, current.point.theta
        if before and before.step @ current.information @ current.step < -before.distance / 2:
            self._damping /= 2
        else:
            self._damping = min(1.25 * self._damping, 1)
        if self._damping < 1 and not self._has_ranks:
            trials = (origin + self._damping * (one - origin) for one in trials)
        return self.follow(super()._first_rise(current, trials), current.distance)

    def state(self, last: Round, iteration: int) -> State:
        return {**search_state(self, last, iteration), "curves": self.mode.place.theta}
