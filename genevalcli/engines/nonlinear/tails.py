"""The two-step method under Student-t tails, whose likelihood has no closed form.

Given a weight for each record or level, the linearised model is a normal one. The true score is
the average of that model's over the weights, and the true information is the average of its
information less the variance of its score (Louis 1982). The weights are drawn for those averages.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.linalg import eigh

from genevalcli.checkpoints import Restored, State
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.gibbs.tails import draw_weights
from genevalcli.engines.monte_carlo.sampling_errors import moved_by
from genevalcli.engines.nonlinear.alternation import Alternation
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.engines.reml.fitting import RemlOptions
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.search import NEAR, Round
from genevalcli.engines.reml.steps import positive_definite
from genevalcli.engines.reml.uncertainty import standard_directions
from genevalcli.model.weighting import root_of, weighted, with_level_weights

# The draws of a round, and those of them that also give the information.
DRAWS, INFORMED = 15, 3
# Rounds are pooled within this squared distance in standard errors, plus this many times the one
# that the noise of a round's score makes.
CLOSE, NOISES = 0.1, 4
# The variance of the score is trusted from this many rounds, for this share of the information.
LEAST_ROUNDS, MOST_MISSING = 3, 0.7


class SampledAlternation(Alternation):
    """It has converged when enough draws have been made near one point."""

    def __init__(
        self, stages: Stages, likelihood: Likelihood, options: RemlOptions, saved: Restored | None
    ) -> None:
        super().__init__(stages, likelihood, options, saved)
        self._options, size = options, len(likelihood.parameters)
        self._first = int(saved["iteration"]) if saved else 1
        # By round, but for the weights: by matrix, those of the last draw.
        self._kept = {"points": np.zeros((0, size)), "scores": np.zeros((0, DRAWS, size))}
        self._kept["informations"] = np.zeros((0, size, size))
        self._kept |= {name: one for name, one in (saved or {}).items() if name in self._kept}
        self._weights = {int(name): one for name, one in (saved or {}).items() if name.isdigit()}

    def rounds(self, start: Point) -> Iterator[Round]:
        parameters, theta = self.likelihood.parameters, start.theta
        for iteration in count(self._first):
            self._begun = self._kept | {str(at): one for at, one in self._weights.items()}
            self._begun["theta"] = theta = parameters.truncated(theta)
            point = self._sample(theta, np.random.default_rng([self._options.seed, iteration]))
            added, information = self._added(theta), self._pool(theta)
            score = self._scores.mean(axis=(0, 1)) + added.score
            information = positive_definite(information + added.curvature)
            step, bounded = self._step(point, score, information, reduced=True)
            distance = float(step @ information @ step)
            enough = max(self._options.samples, LEAST_ROUNDS * DRAWS)
            converged = len(self._scores) * DRAWS >= enough and distance < self._reach / 10
            theta = theta + step * self._share(theta, step, bounded and distance > NEAR)
            point = replace(point, theta=parameters.truncated(theta))
            yield Round(point, np.nan, information, score, step, bounded, distance, converged)
            if converged:
                return
            self.likelihood.restate(self.mode.place.linear)
            self.follow(self.likelihood.evaluate(point.theta), max(distance, 1))

    def _sample(self, theta: Floats, generator: np.random.Generator) -> Point:
        """Add a round of scores, from a chain that alternates the effects and the weights."""
        likelihood, place = self.likelihood, self.mode.place
        records, scores, informations = len(place.linear.random), [], []
        weights = self._weights or place.level_weights | {records: place.records.weights}
        for draw in range(DRAWS):
            levels = {at: one for at, one in weights.items() if at < records}
            model = with_level_weights(place.linear, levels)
            likelihood.restate(weighted(model, np.sqrt(weights[records])[:, None]))
            point = likelihood.evaluate(theta)
            system, normals = point.system, generator.standard_normal(len(point.solution))
            drawn = point.solution + likelihood.equations.factor.backward(normals)
            if draw >= DRAWS - INFORMED:
                informations.append(likelihood.information(point)[0])
            scores.append(likelihood.score(point))

            weights = dict(weights)
            for at in levels:
                term, block = (
                    place.linear.random[at],
                    system.design.block(drawn, len(model.fixed) + at),
                )
                assert term.covariance.tails and term.covariance.tails.df
                lengths = np.sum((root_of(term) @ block) ** 2, axis=1)
                sizes = np.array(term.width)
                weights[at] = draw_weights(lengths, sizes, term.covariance.tails.df, generator)
            if (tails := model.residual.covariances[0].tails) and tails.df:
                left = system.model.response - system.design.expand(system.effects(drawn))
                lengths = (left * system.weigh(left))[:, 0] / weights[records]
                weights[records] = draw_weights(lengths, np.array(1), tails.df, generator)
        new = {"points": theta, "scores": scores, "informations": np.mean(informations, axis=0)}
        self._kept = {name: np.append(one, [new[name]], 0) for name, one in self._kept.items()}
        self._weights = weights
        return point

    def _pool(self, theta: Floats) -> Floats2:
        """Carry the scores of nearby rounds to this point, and return the information."""
        gaps, latest = theta - self._kept["points"], self._kept["informations"][-1]
        noise = np.linalg.solve(
            positive_definite(latest), _spread(self._kept["scores"][-LEAST_ROUNDS:])
        )
        self._reach = CLOSE + NOISES * float(np.trace(noise)) / DRAWS
        near = np.sum(gaps @ latest * gaps, axis=1) < self._reach
        self._kept = {name: one[near] for name, one in self._kept.items()}
        scores = self._kept["scores"]
        information = positive_definite(self._kept["informations"].mean(axis=0))
        if len(scores) >= LEAST_ROUNDS:
            missing, vectors = eigh(_spread(scores), information)
            root = information @ vectors
            information = root * (1 - np.minimum(missing, MOST_MISSING)) @ root.T
        self._scores = scores - (gaps[near] @ information)[:, None]
        return information

    def _share(self, theta: Floats, step: Floats, overshooting: bool) -> float:
        """Of a step. No likelihood can judge it, so no residual variance may fall below half."""
        likelihood = self.likelihood
        now, then = (
            np.ravel(likelihood.parameters.matrices(one)[len(likelihood.model.random) :])
            for one in (theta, theta + step)
        )
        return min(0.8 if overshooting else 1.0, 0.5 / max(np.max(1 - then / now), 0.5))

    def state(self, last: Round, iteration: int) -> State:
        return {**super().state(last, iteration), **self._begun}

    def with_sampling_errors(self, variances: Variances) -> tuple[Variances, float]:
        """From the spread between rounds."""
        means = self._scores.mean(axis=1)
        errors = (means - means.mean(axis=0)) / np.sqrt(len(means) * (len(means) - 1))
        directions = standard_directions(self.likelihood.parameters, variances)
        return moved_by(errors @ directions.T, directions, variances)


def _spread(scores: np.ndarray) -> Floats2:
    """Their covariance within rounds."""
    varying = np.concatenate(scores - scores.mean(axis=1, keepdims=True))
    return varying.T @ varying / (len(varying) - len(scores))
