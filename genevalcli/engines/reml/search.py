"""The search for the maximum, by average information or by accelerated EM."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.charts import chart_at
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.penalties import Addition, Penalty, log_prior
from genevalcli.engines.reml.starts import Expectations
from genevalcli.engines.reml.steps import (
    anderson_step,
    excess_curvature,
    newton_step,
    positive_definite,
    with_secants,
)

# Below this squared step, a round that gains nothing has met rounding error and is the last.
ROUNDING = 1e-7
# A squared step below this is within a standard error or so, where the likelihood is quadratic.
NEAR = 4.0
SHORTENINGS = 9
# Rounds at full rank before a rank is reduced, which show which directions to keep.
FULL_RANK_ROUNDS = 4
SCORE_DRAWS, CURVATURE_DRAWS = 4, 6
MOST_APPROACHES = 5
# A step from this many times the noise of a sampled score still ends well outside that noise.
FAR = 500
# After a squared step below this, the curvature hardly changes any more.
CLOSING = 50.0


@dataclass(frozen=True)
class Round:
    """One point of the search. The factor is left inverted there."""

    point: Point
    objective: float  # the log-likelihood, with the priors and any other penalty
    information: Floats2  # with the priors
    score: Floats
    step: Floats  # Newton's
    bounded: bool
    distance: float  # the squared step, in standard errors
    converged: bool


@dataclass
class Search:
    likelihood: Likelihood
    algorithm: str = "ai"
    penalty: Penalty | None = None
    tolerance: float | None = None
    expectations: Expectations | None = None  # where draws cost much less than an inversion

    def approach(self, point: Point) -> Point:
        """Rounds of Fisher's scoring on sampled scores, while their noise is small beside them."""
        likelihood, distance = self.likelihood, np.inf
        noise = len(likelihood.parameters) / SCORE_DRAWS
        for _ in range(MOST_APPROACHES):
            if not self.expectations or distance < FAR * noise or self._is_reduced(point):
                break
            added = self._added(point.theta)
            information, score = self.expectations(point, SCORE_DRAWS)
            objective = point.log_likelihood + added.value
            score, curvature = score + added.score, positive_definite(information + added.curvature)
            step, bounded = self._step(point, score, curvature, reduced=False)
            distance = float(step @ score)
            if distance < 5 * noise:
                break
            current = Round(point, objective, curvature, score, step, bounded, distance, False)
            point = self._first_rise(current, iter(_newton_trials(current)[:2]))
        return point

    def rounds(self, start: Point) -> Iterator[Round]:
        """Rounds from the latest point evaluated, until one has converged."""
        parameters = self.likelihood.parameters
        if self._has_ranks:
            # EM cannot turn a singular matrix, so Newton's steps do all the work.
            self.algorithm = "ai"
            if not self._is_reduced(start):
                theta = start.theta
                if not self.expectations:  # With them, `approach` has done this.
                    *_, last = islice(self._rounds(start, reduced=False), FULL_RANK_ROUNDS)
                    theta = last.point.theta
                start = self.likelihood.evaluate(parameters.truncated(theta))
        return self._rounds(start, reduced=True)

    @property
    def _has_ranks(self) -> bool:
        return any(block.covariance.rank for block in self.likelihood.parameters.blocks)

    def _is_reduced(self, point: Point) -> bool:
        nearest = self.likelihood.parameters.truncated(point.theta)
        return self._has_ranks and np.allclose(nearest, point.theta, rtol=0, atol=1e-8)

    def _rounds(self, point: Point, reduced: bool) -> Iterator[Round]:
        likelihood, parameters = self.likelihood, self.likelihood.parameters
        secants: deque[tuple[Floats, Floats]] = deque(maxlen=min(len(parameters), 5))
        em_history: deque[tuple[Floats, Floats]] = deque(maxlen=min(len(parameters), 12) + 1)
        distances: deque[float] = deque([np.inf], maxlen=8)
        previous: Round | None = None
        correction = np.zeros((len(parameters), len(parameters)))
        moved = np.inf  # in squared steps, since the correction was found
        while True:
            added = self._added(point.theta)
            information = likelihood.information(point)[0]
            # On a curved constraint much of the curvature cancels, so it must be kept accurate.
            curved = reduced and self._has_ranks
            due = moved > NEAR and (curved or (distances[-1] < CLOSING and moved == np.inf))
            if self.expectations and self.algorithm == "ai" and due:
                correction = excess_curvature(
                    information, self.expectations(point, CURVATURE_DRAWS)[0]
                )
                moved, previous = 0.0, None
            score = likelihood.score(point) + added.score
            if previous and previous.distance < (NEAR if moved == np.inf else NEAR / 100):
                secants.append((point.theta - previous.point.theta, previous.score - score))
            else:
                secants.clear()
            # A prior curves upwards in its tail, which must not lengthen a step.
            values, vectors = np.linalg.eigh(added.curvature)
            concave = information + (vectors * np.maximum(values, 0)) @ vectors.T
            curvature = with_secants(positive_definite(concave + correction), secants)
            step, bounded = self._step(point, score, curvature, reduced)
            distance = max(float(step @ score), float(step @ concave @ step))

            stuck = distances[-1] <= distance < max(ROUNDING, 10 * likelihood.noise(point))
            converged = stuck or distance < (
                self.tolerance or default_tolerance(likelihood.observations)
            )
            objective = point.log_likelihood + added.value
            previous = Round(
                point,
                objective,
                information + added.curvature,
                score,
                step,
                bounded,
                distance,
                converged,
            )
            yield previous
            if converged:
                return

            # EM only creeps towards a boundary, and can stall elsewhere. Then Louis's acceleration
            # takes over, which scales the EM step by the information and so is Newton's step.
            distances.append(distance)
            moved += distance
            stalled = len(distances) == distances.maxlen and distance > distances[0] / 10
            if stalled or (bounded and distance < NEAR):
                self.algorithm = "ai"
            em_history.append((point.theta, point.theta + likelihood.em_step(point.theta, score)))
            trials = (
                _newton_trials(previous) if self.algorithm == "ai" else self._em_trials(em_history)
            )
            trials += self._towards(point.theta, em_history[-1][1], 3)
            point = self._first_rise(
                previous, map(parameters.truncated, trials) if reduced else iter(trials)
            )

    def _step(
        self, point: Point, score: Floats, curvature: Floats2, reduced: bool
    ) -> tuple[Floats, bool]:
        chart = chart_at(self.likelihood.parameters, point.theta, score, reduced)
        tangents = chart.tangents
        local = positive_definite(tangents.T @ curvature @ tangents + chart.bending)
        step, bounded = newton_step(chart, tangents.T @ score, local)
        return tangents @ step, bounded

    def _added(self, theta: Floats) -> Addition:
        prior = log_prior(self.likelihood.parameters, theta)
        return prior + self.penalty(theta) if self.penalty else prior

    def _em_trials(self, history: deque[tuple[Floats, Floats]]) -> list[Floats]:
        return self._towards(history[-1][1], anderson_step(history), 2) if len(history) > 1 else []

    def _towards(self, origin: Floats, target: Floats, count: int) -> list[Floats]:
        """The furthest few feasible points on the way to a target, by halves."""
        trials = (origin + (target - origin) / 2**halving for halving in range(10))
        return list(islice(filter(self.likelihood.parameters.feasible, trials), count))

    def _first_rise(self, current: Round, trials: Iterator[Floats]) -> Point:
        """The first trial that does not lower the objective, or else the same point again."""
        least = current.objective - self.likelihood.noise(current.point)
        if current.distance < ROUNDING:  # The gain is too small to see, but the score is sound.
            least -= 1e-4
        for theta in trials:
            try:
                point = self.likelihood.evaluate(theta)
            except np.linalg.LinAlgError:
                continue
            if point.log_likelihood + self._added(theta).value > least:
                return point
        return self.likelihood.evaluate(current.point.theta)


def default_tolerance(observations: int) -> float:
    """The squared step, in standard errors, at which the search has converged.

    Standard errors shrink as the root of the observations, so large data sets all get about six
    digits. Small ones, whose rounds cost nothing, get seven.
    """
    return max(1e-13, 1e-14 * observations * min(1, observations / 1e5))


def _newton_trials(current: Round) -> list[Floats]:
    # From far away, a step that lands on the boundary has usually overshot.
    step = current.step * (0.8 if current.bounded and current.distance > NEAR else 1.0)
    return [current.point.theta + step / 3**shortening for shortening in range(SHORTENINGS)]
