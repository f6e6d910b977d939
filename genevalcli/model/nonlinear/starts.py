"""Each subject's starting curve, and how much the curves vary, with no regard to the pedigree."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.model.nonlinear.shapes import Curve

ROUNDS = 12
HALVINGS = 4
# The widest SD that a parameter starts with, as a share of its value.
WIDEST = 0.5
# The least residual SD, as a share of the values' size, so that an exact fit still has units.
LEAST_NOISE = 1e-6
# A record is odd this many interquartile ranges from the median of its span of time.
FENCE, NEIGHBOURS, MOST_SPANS = 2.5, 25, 200


class Starts(NamedTuple):
    theta: Floats2  # by subject, shrunk towards the mean
    uncertainty: Floats2  # their mean error covariance, which that took from their spread
    residuals: Floats  # by record
    variance: float  # of the true residuals


def fenced(times: Floats, values: Floats, subject: Longs) -> Floats:
    """With the median of its time for each odd record, unless it is its subject that is odd.

    Under heavy tails, a curve that starts bent towards such a record would stay at a lesser mode.
    """
    order, spans = np.argsort(times), min(len(times) // NEIGHBOURS, MOST_SPANS)
    span = np.searchsorted(times[order], times[order]) * spans // len(times)
    low, middle, high = quartiles = np.empty((3, len(times)))
    for rows in np.split(order, np.flatnonzero(np.diff(span)) + 1):
        quartiles[:, rows] = np.quantile(values[rows], [[0.25], [0.5], [0.75]])
    odd = np.abs(values - middle) > FENCE * (high - low)
    few = np.bincount(subject, odd) <= np.maximum(np.bincount(subject) / 3, 1)
    return np.where(odd & few[subject], middle, values)


def individual_fits(
    curve: Curve, pooled: Floats, times: Floats, values: Floats, subject: Longs
) -> Starts:
    """A few rounds of EM on the linearised model, which leave no direction without variance."""
    at, free, count = curve.at(times, subject), np.flatnonzero(~curve.common), subject.max() + 1
    theta = np.tile(pooled, (count, 1))
    fitted, gradients = at.linearised(theta)
    least = LEAST_NOISE**2 * np.mean(values**2)
    variance = max(np.mean((values - fitted) ** 2) / 2, least)
    # Half of what the pooled curve leaves is shared out among the directions in which it can move.
    information = gradients @ gradients.T / len(times) / variance
    alone = 1 / np.diag(information)
    widest = np.maximum((WIDEST * np.where(curve.positive, 1, pooled)) ** 2, alone)
    scales = np.sqrt(alone[free])
    precision = (len(free) * information + np.diag(1 / widest))[np.ix_(free, free)]
    precision, centre = precision * np.outer(scales, scales), pooled[free]

    def total(of: Floats) -> Floats:
        return np.bincount(subject, of, count)

    def misfit(theta: Floats2, fitted: Floats) -> Floats:
        with np.errstate(all="ignore"):
            gaps = (theta[:, free] - centre) / scales
            return total((values - fitted) ** 2) / variance + np.sum(gaps @ precision * gaps, 1)

    for _ in range(ROUNDS):
        design = np.nan_to_num(gradients[free] * scales[:, None], posinf=0, neginf=0)
        products = products_by_subject(design, subject) / variance
        errors = np.linalg.inv(products + precision)
        score = np.column_stack([total(one * (values - fitted)) for one in design]) / variance
        score -= (theta[:, free] - centre) / scales @ precision
        step = np.zeros(theta.shape)
        step[:, free] = np.einsum("ijk,ik->ij", errors, score) * scales
        before = misfit(theta, fitted)
        for halving in range(HALVINGS + 1):
            worse = ~(misfit(theta + step, at.values(theta + step)) <= before + 1e-6)
            if not worse.any():
                break
            step[worse] *= 0.5 * (halving < HALVINGS)
        theta = theta + step
        fitted, gradients = at.linearised(theta)

        centre = theta[:, free].mean(axis=0)
        gaps = (theta[:, free] - centre) / scales
        precision = np.linalg.inv(gaps.T @ gaps / count + errors.mean(axis=0))
        squares = np.sum((values - fitted) ** 2) + variance * np.sum(errors * products)
        variance = max(squares / len(times), least)

    # A common parameter needs a unit too: the change that a subject's records would just show.
    uncertainty = np.diag(alone * count / len(times))
    uncertainty[np.ix_(free, free)] = errors.mean(axis=0) * np.outer(scales, scales)
    return Starts(theta, uncertainty, values - fitted, float(variance))


def products_by_subject(design: Floats2, subject: np.ndarray) -> Floats3:
    """Each subject's H'H, where `design` is by parameter and record."""
    products = np.empty((subject.max() + 1, len(design), len(design)))
    for i, j in combinations_with_replacement(range(len(design)), 2):
        products[:, i, j] = products[:, j, i] = np.bincount(subject, design[i] * design[j])
    return products
