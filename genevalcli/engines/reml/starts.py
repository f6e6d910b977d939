"""Ways to near the optimum without inverting the factor, which costs two factorisations.

They only move the starting point or sharpen a step. Exact scores decide where the search ends.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.polynomial import Polynomial

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.equations.draws import Simulator
from genevalcli.model.form import Model

MOST_RATIOS = 10
# These three are in the log of the ratio of variances.
FIRST_STRIDE, LONGEST_STRIDE = 0.3, 2.0
# Past this a boundary is near, which Newton's steps handle.
FURTHEST_RATIO = 6.0


def has_one_ratio(model: Model) -> bool:
    """Whether the likelihood depends on one ratio of variances and on their common scale."""
    plain = [
        one.free.shape == (1, 1) and one.estimated and not one.prior for one in model.covariances
    ]
    return plain == [True, True] and len(model.random) == 1 and model.residual.noise is None


def along_ratio(
    likelihood: Likelihood, point: Point, trail: Floats2, tolerance: float
) -> Iterator[tuple[Point, Floats2]]:
    """Each point in turn, from the latest evaluated, and the trail of those before it.

    With the scale at its best, -2 l is so smooth in the random effect's share of the two SDs that
    the polynomial through six to nine values has the same minimum. A row of the trail holds that
    share, that -2 l, and the log of the best sum of the variances.
    """
    freedom = likelihood.observations - likelihood.restricted * likelihood.model.rank
    while True:
        yield point, trail
        ratio, scale = np.log(point.theta[0] / point.theta[1]), np.log(point.quadratic / freedom)
        share = _share(ratio)
        deviance = -2 * point.log_likelihood - point.quadratic + freedom * scale
        trail = np.vstack([trail, [share, deviance, scale + np.log(point.theta.sum())]])
        offsets, deviances, scales = (trail - [share, deviance, 0]).T
        if len(trail) == MOST_RATIOS or not np.isfinite(trail).all():
            return
        curve = _through(offsets, deviances)
        if len(trail) == 1:
            step = _share(ratio - FIRST_STRIDE) - share
        else:
            if len(trail) == 2:  # Two values cannot give the curvature.
                slope = share * (1 - share) / 2
                curve += _curvature(likelihood, point) / slope**2 * Polynomial.fromroots(offsets)
            step = _lowest(
                curve, *(_share(ratio + way * LONGEST_STRIDE) - share for way in (-1, 1))
            )
        ratio = 2 * np.log((share + step) / (1 - share - step))
        gain = -curve(step) + freedom * scale**2 / 2
        repeated = np.abs(offsets - step).min() < 1e-9
        if (len(trail) > 3 and gain < tolerance / 4) or repeated or abs(ratio) > FURTHEST_RATIO:
            return
        total = np.exp(np.clip(_through(offsets, scales)(step), scales[-1] - 2, scales[-1] + 2))
        theta = total / (1 + np.exp([-ratio, ratio]))
        if not likelihood.parameters.feasible(theta):
            return
        point = likelihood.evaluate(theta)


def _share(ratio: float) -> float:
    return float(1 / (1 + np.exp(-ratio / 2)))


def _curvature(likelihood: Likelihood, point: Point) -> float:
    """The average information on the log of the ratio, with the scale free."""
    by_logs = likelihood.information(point)[0] * np.outer(point.theta, point.theta)
    return float(by_logs[0, 0] - by_logs[0].sum() ** 2 / by_logs.sum())


def _through(places: Floats, values: Floats) -> Polynomial:
    return Polynomial(np.linalg.solve(np.vander(places, increasing=True), values))


def _lowest(curve: Polynomial, low: float, high: float) -> float:
    """The nearest minimum downhill from 0, within bounds."""
    slope = curve.deriv()
    bound, roots = low if slope(0) > 0 else high, slope.roots()
    ahead = roots.real[roots.imag == 0] / bound
    return bound * float(ahead[ahead >= 0].min(initial=1.0))


class Expectations:
    """Fisher's information and the score, from a few sets of records drawn at a point."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._simulator, self._seeds = Simulator(likelihood.model), np.random.default_rng(0)

    def __call__(self, point: Point, draws: int) -> tuple[Floats2, Floats]:
        def draw(generator: np.random.Generator) -> Floats2:
            return self._simulator.records(point.system, generator)[1]

        responses = [partial(draw, generator) for generator in self._seeds.spawn(draws)]
        return self._likelihood.expectations(point, responses)
