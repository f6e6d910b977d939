"""The log-likelihood of one trait on each record, given its latent value's mean and variance."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.gibbs.truncated import LOG_ROOT_TWO_PI, log_masses

# A record that says less than this is taken to say this much, which keeps its working value finite.
LEAST_WEIGHT = 1e-12
# Nodes of the quadrature over a count's residual.
NODES = 24


@dataclass(frozen=True)
class Cells:
    """By record: the log-likelihood, and its slope and negative curvature in the mean."""

    value: Floats
    slope: Floats
    weight: Floats
    # Where there are limits. By limit and record: the slope in it, and the share of a move that
    # acts as a move of the mean would. `stiffness` is the curvature in the width that remains.
    limit_slopes: Floats2 | None = None
    shares: Floats2 | None = None
    stiffness: Floats | None = None


def exact(values: Floats, mean: Floats, variance: Floats) -> Cells:
    slope = (values - mean) / variance
    value = -(slope**2 * variance + np.log(variance)) / 2 - LOG_ROOT_TWO_PI
    return Cells(value, slope, np.broadcast_to(1 / variance, slope.shape))


def between(
    limits: Floats2, mean: Floats, variance: Floats, logistic: bool, movable: bool = False
) -> Cells:
    """The latent value lies between two limits, which are `movable` if they are thresholds."""
    deviation = 1.0 if logistic else np.sqrt(variance)
    ends = (limits - mean) / deviation
    if logistic:
        log_below, log_above = -np.logaddexp(0, -ends), -np.logaddexp(0, ends)
        value = log_below[1] + log_above[0] + np.log(-np.expm1(ends[0] - ends[1]))
        log_densities, bends = log_below + log_above, -np.tanh(ends / 2)
    else:
        value = log_masses(ends[0], ends[1])
        log_densities = -(ends**2) / 2 - LOG_ROOT_TWO_PI
        bends = np.where(np.isinf(ends), 0, -ends)
    slopes = np.exp(log_densities - value)
    slopes[0] *= -1
    total = slopes[0] + slopes[1]
    crossed = slopes * (total - bends)
    weight = np.clip(crossed[0] + crossed[1], LEAST_WEIGHT, 1)
    cells = value, -total / deviation, weight / deviation**2
    if not movable:
        return Cells(*cells)
    shares = crossed / weight
    stiffness = np.maximum(shares[0] * crossed[1] - slopes[0] * slopes[1], 0)
    return Cells(*cells, slopes / deviation, shares, stiffness / deviation**2)


def count_mode(counts: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    """Of a normal log rate given its count: the rate there, and in SDs its place and its width."""
    from scipy.special import wrightomega

    pull = wrightomega(np.log(variance) + mean + counts * variance)
    rate = pull / variance
    # These two are equal, but the second cancels for large counts, and the first for small ones.
    gain = np.where(pull > 1, np.log(rate + 1e-300) - mean, counts * variance - pull)
    return rate, gain / np.sqrt(variance), 1 / np.sqrt(1 + pull)


def counted(counts: Floats, mean: Floats, variance: Floats) -> Cells:
    """Poisson with a log-normal rate, by Gauss-Hermite quadrature around each record's mode."""
    from scipy.special import gammaln, xlogy

    deviation, (rate, mode, width) = np.sqrt(variance), count_mode(counts, mean, variance)
    sums = np.zeros((3, len(counts)))
    for node, weight in zip(*np.polynomial.hermite_e.hermegauss(NODES), strict=True):
        move = node * width * deviation
        beyond_quadratic = np.expm1(np.minimum(move, 50)) - move - move**2 / 2
        density = weight * np.exp(-rate * beyond_quadratic)
        sums[0] += density
        sums[1] += node * density
        sums[2] += node**2 * density
    shift = sums[1] / sums[0]
    spread = (sums[2] / sums[0] - shift**2) * width**2
    saturated = xlogy(counts, counts) - counts - gammaln(counts + 1)
    peak = xlogy(counts, rate / np.maximum(counts, 1)) - (rate - counts) - mode**2 / 2 + saturated
    return Cells(
        peak + np.log(sums[0] * width) - LOG_ROOT_TWO_PI,
        (mode + width * shift) / deviation,
        np.maximum((1 - spread) / variance, LEAST_WEIGHT),
    )
