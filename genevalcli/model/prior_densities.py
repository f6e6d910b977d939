"""Priors as distributions that sum to one: their densities, and draws from them.

Where entries of a block are held, its prior is the conditional one given those values. A half-t or
expanded prior is improper given a covariance of zero, and is taken given a correlation of zero.
"""

import math
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Flags2, Floats, Floats2, Floats3, Longs, helper, inner, kernel
from genevalcli.linalg.small import invert_into
from genevalcli.model.form import Covariance
from genevalcli.model.priors import InverseWishart

ADAPTING_ROUNDS = 4
PROPOSAL_DF = 5
# With fewer effective draws than this, a conditional prior counts as not simulated.
LEAST_EFFECTIVE = 100


class Weighted(NamedTuple):
    """Importance draws. The mean of their weights is the integral of `log_kernel`."""

    matrices: Floats3
    log_weights: Floats


@helper
def invert_block(matrix: Floats2, members: Longs, size: int, work: Floats3) -> None:
    """Leave the block's factor in the first work matrix, and its inverse in the second."""
    for i in range(size):
        for j in range(i + 1):
            work[0, i, j] = matrix[members[i], members[j]]
    invert_into(work[0], size, work[1])


@helper
def spread_length(spread: Floats2, column: int, inverse: Floats2, size: int) -> float:
    """c'G⁻¹c."""
    total = 0.0
    for i in range(size):
        for j in range(size):
            total += spread[i, column] * inverse[i, j] * spread[j, column]
    return total


@inner
def block_log_kernel(
    sums_of_squares: Floats2, spread: Floats2, df: float, free: Flags2, matrix: Floats2,
    members: Longs, size: int, work: Floats3,
) -> float:  # fmt: skip
    """NaN if the block is not positive definite. It leaves `work` as `invert_block` does."""
    invert_block(matrix, members, size, work)
    total = 0.0
    for i in range(size):
        total += (df + size + 1) * np.log(work[0, i, i])
        total -= (df + 1) / 2 * np.log1p(spread_length(spread, i, work[1], size))
        for j in range(size):
            total -= work[1, i, j] * sums_of_squares[i, j] / 2
            if spread[0, 0] != 0 and not free[i, j] and matrix[members[i], members[j]] == 0:
                total += (
                    np.log(matrix[members[i], members[i]]) / 2
                )  # From covariance to correlation.
    return total


@kernel
def _log_kernels(parts: Floats3, df: float, free: Flags2, matrices: Floats3) -> Floats:
    size, totals = len(free), np.empty(len(matrices))
    members, work = np.arange(size), np.empty((2, size, size))
    for at, matrix in enumerate(matrices):
        total = block_log_kernel(parts[0], parts[1], df, free, matrix, members, size, work)
        totals[at] = total if total < np.inf else -np.inf
    return totals


def log_kernel(prior: InverseWishart, free: Flags2, matrices: Floats3) -> Floats:
    """The log density without `log_constant`, and -inf where a matrix is not positive definite."""
    parts = np.array([prior.sums_of_squares, prior.spread], float)
    return _log_kernels(parts, float(prior.df), free, np.ascontiguousarray(matrices))


def log_constant(prior: InverseWishart) -> float:
    """Of a proper prior with nothing held."""
    from scipy.special import multigammaln

    size, df = len(prior.spread), prior.df
    if prior.spread.any():
        total = df * np.linalg.slogdet(prior.spread)[1]
        total += size * (math.lgamma((df + 1) / 2) - math.log(math.pi) / 2)
    else:
        total = df / 2 * np.linalg.slogdet(prior.sums_of_squares / 2)[1]
    return float(total - multigammaln(df / 2, size))


def is_flat(covariance: Covariance) -> bool:
    """As it is without a prior, and the only kind that is improper."""
    prior = covariance.prior
    return covariance.estimated and not covariance.rank and (not prior or prior.kind == "flat")


def effective_size(log_weights: Floats) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def conditional_draws(
    covariance: Covariance, block: Longs, generator: np.random.Generator, count: int
) -> Weighted | None:
    """By adaptive importance sampling on log SDs and Fisher's z. None if that fails."""
    from scipy.stats import multivariate_t

    prior, (free, held) = covariance.prior_of(block), _own(covariance, block)
    own, (rows, columns) = np.flatnonzero(np.diag(free)), np.nonzero(np.tril(free, -1))
    size = len(own) + len(rows)
    centre = np.append(np.log(np.diag(held)[own]) / 2, np.zeros(len(rows)))
    shape = np.diag(np.append(np.ones(len(own)), np.full(len(rows), 0.5 / len(block))))
    for _ in range(ADAPTING_ROUNDS + size // 3):
        proposal = multivariate_t(centre, shape, PROPOSAL_DF)
        points = proposal.rvs(count, generator).reshape(count, size)
        logs, angles = np.hsplit(np.clip(points, -100, 100), [len(own)])
        deviations = np.tile(np.sqrt(np.diag(held)), (count, 1))
        deviations[:, own] = np.exp(logs)
        products = deviations[:, rows] * deviations[:, columns]
        matrices = np.tile(held, (count, 1, 1))
        matrices[:, own, own] = deviations[:, own] ** 2
        matrices[:, rows, columns] = matrices[:, columns, rows] = np.tanh(angles) * products
        log_weights = log_kernel(prior, free, matrices) - proposal.logpdf(points)
        log_weights += np.sum(np.log(2) + 2 * logs, axis=1)
        log_weights += np.sum(np.log(products) - 2 * np.log(np.cosh(angles)), axis=1)
        if np.isfinite(log_weights).sum() <= LEAST_EFFECTIVE:
            return None
        # The largest weights are levelled, so that no single draw takes over the proposal.
        weights = np.exp(np.minimum(log_weights - np.sort(log_weights)[-LEAST_EFFECTIVE // 4], 0))
        centre = weights @ points / weights.sum()
        shape = 0.9 * np.cov(points.T, aweights=weights, ddof=0).reshape(size, size) + 0.1 * shape
    enough = effective_size(log_weights) >= LEAST_EFFECTIVE
    return Weighted(matrices, log_weights) if enough else None


def prior_draws(covariance: Covariance, generator: np.random.Generator, count: int) -> Floats3:
    """In internal units. They are NaN where the prior is improper or could not be simulated."""
    matrices = np.tile(covariance.start, (count, 1, 1))
    if covariance.rank:
        loadings = generator.standard_normal((count, len(covariance.start), covariance.rank))
        return loadings @ loadings.mT
    for block in covariance.blocks():
        drawn = np.full((count, len(block), len(block)), np.nan)
        if is_flat(covariance):
            pass
        elif _own(covariance, block)[0].all():
            drawn = covariance.prior_of(block).draw(generator, count)
        elif weighted := conditional_draws(covariance, block, generator, max(count // 2, 2000)):
            weights = np.exp(weighted.log_weights - weighted.log_weights.max())
            drawn = generator.choice(weighted.matrices, count, p=weights / weights.sum())
        matrices[:, block[:, None], block] = drawn
    return matrices


def _own(covariance: Covariance, block: Longs) -> tuple[Flags2, Floats2]:
    places = np.ix_(block, block)
    return covariance.free[places], covariance.start[places]
