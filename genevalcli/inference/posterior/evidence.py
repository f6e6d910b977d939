"""Marginal likelihoods: the constants that make the priors proper, and bridge sampling."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

from genevalcli.chains.diagnostics import statistics
from genevalcli.compiled import Floats
from genevalcli.model.form import Covariance
from genevalcli.model.prior_densities import (
    conditional_draws,
    effective_size,
    is_flat,
    log_constant,
)

CONDITIONAL_DRAWS = 40_000


class Estimate(NamedTuple):
    value: float
    error: float


def log_prior_constant(
    covariances: list[Covariance], generator: np.random.Generator
) -> Estimate | str:
    """What `Values.log_prior` lacks of a density that sums to one, or why there is none.

    Thresholds keep their flat prior, which is the same in all the models that can be compared.
    """
    total, variance = 0.0, 0.0
    for one in covariances:
        if is_flat(one):
            return f"the prior of '{one.effect}' is flat"
        if rank := one.rank:  # Chi variables on the diagonal, and standard normals below it.
            halves = np.arange(1, rank + 1) / 2
            total -= sum((half - 1) * math.log(2) + math.lgamma(half) for half in halves)
            total -= (len(one.start) * rank - 2 * halves.sum()) * math.log(2 * math.pi) / 2
            continue
        for block in one.blocks():
            free = one.free[np.ix_(block, block)]
            total += math.log(2) * np.trace(free)  # A variance is the square of its coordinate.
            if free.all():
                total += log_constant(one.prior_of(block))
                continue
            count = min(CONDITIONAL_DRAWS, 10_000_000 // free.size)
            if not (drawn := conditional_draws(one, block, generator, count)):
                return f"the prior of '{one.effect}', given its held entries, could not be summed"
            total -= logsumexp(drawn.log_weights) - math.log(count)
            variance += max(1 / effective_size(drawn.log_weights) - 1 / count, 0)
    return Estimate(float(total), math.sqrt(variance))


def bridge(at_posterior: Floats, at_proposal: Floats) -> Estimate:
    """The log of a density's total (Meng and Wong 1996), with its error.

    The arguments are its logs over a proposal's, at as many draws of each.
    """
    total = float(np.median(at_posterior))
    for _ in range(1000):
        above, below = expit(at_proposal - total), expit(total - at_posterior)
        step = math.log(max(above.mean(), 1e-300) / max(below.mean(), 1e-300))
        total += step
        if abs(step) < 1e-9:
            break
    effective = np.fmin(statistics().ess(below[None], method="mean"), len(below))
    shares = (
        above.var() / above.mean() ** 2 / len(above),
        below.var() / below.mean() ** 2 / effective,
    )
    return Estimate(total, math.sqrt(sum(shares)))
