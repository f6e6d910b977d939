"""Draws of a residual's structure given the residuals, for any sampler.

`matrices` are a chain's padded ones, all of the model's, and `blocks` holds their priors.
"""

import math

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.covariances import Blocks, log_prior
from genevalcli.engines.gibbs.tails import draw_weights, move_df
from genevalcli.equations.design import multiply_blocks
from genevalcli.model.form import Model

STEPS = 2  # for each value in a round


def drawn_given_squares(model: Model, blocks: Blocks) -> Blocks:
    """Without the variances that whitening needs, which only `move_serial` may then move."""
    if not model.residual.serial or model.residual.serial.classes is None:
        return blocks
    return blocks._replace(drawn=int(np.sum(blocks.matrix[: blocks.drawn] < len(model.random))))


def move_serial(
    model: Model,
    blocks: Blocks,
    values: Floats,
    matrices: Floats3,
    residuals: Floats2,
    weights: Floats,
    generator: np.random.Generator,
) -> None:
    """Metropolis steps, in place, given the unwhitened residuals and their Student-t weights.

    The variance that fits depends strongly on the values. So where nothing is held, the matrices
    move with them, in the way that leaves the weighted squares as they are.
    """
    residual, serial, first = model.residual, model.residual.serial, len(model.random)
    assert serial
    traits, covariances = residuals.shape[1], residual.covariances
    both = residual.observed[:, :, None] & residual.observed[:, None, :]
    counts = np.bincount(residual.pattern)
    observations, entries = counts @ residual.observed.sum(axis=1), _scaled_entries(model)
    weighed = np.empty(residuals.shape)

    def measured(point: Floats, matrices: Floats3) -> tuple[float, float]:
        """The log density without its quadratic form, and that form."""
        values, total = serial.at(point)
        if total == -np.inf:
            return total, 1.0
        own = matrices[first:, :traits, :traits]
        whitening, padded = serial.whitening(values, own), np.eye(traits) * ~both
        padded += own[residual.covariance_of] * both
        white = whitening.times(residuals)
        multiply_blocks(np.linalg.inv(padded) * both, residual.pattern, white, weighed)
        total += whitening.log_determinant(residual) - counts @ np.linalg.slogdet(padded)[1] / 2
        return total, float(np.einsum("r,rt,rt->", weights, white, weighed))

    point = serial.unbounded(values)
    (total, squares), prior = measured(point, matrices), log_prior(blocks, matrices)

    def attempt(new_point: Floats, new_matrices: Floats3, odds: float, following: bool) -> None:
        nonlocal point, total, squares, prior
        new_total, new_squares = measured(new_point, new_matrices)
        if following and new_total > -np.inf:
            stretch, new_squares = new_squares / squares, squares
            new_matrices[first:] *= stretch
            new_total -= observations / 2 * math.log(stretch)
            odds += entries * math.log(stretch)
        new_prior = log_prior(blocks, new_matrices)
        odds += new_total + new_prior - new_squares / 2 - (total + prior - squares / 2)
        if -generator.standard_exponential() < odds:
            point, total, squares, prior = new_point, new_total, new_squares, new_prior
            matrices[:] = new_matrices

    def step(count: float) -> float:
        """Of many lengths, since the conditional's width depends on where it lies."""
        return float(
            generator.standard_normal() * 2 * (1 + count) ** (-0.6 * generator.random() ** 0.3)
        )

    for direction in np.repeat(np.eye(len(point)), STEPS, axis=0):
        attempt(point + step(observations / 10) * direction, matrices.copy(), 0.0, bool(entries))
    if serial.classes is not None:
        sizes = np.array(model.sample_sizes[first:])
        moving = np.array([one.estimated for one in covariances])
        for chosen in [*np.eye(len(moving), dtype=bool)[moving], moving] * bool(moving.any()):
            change, scaled = step(sizes @ chosen / 2), matrices.copy()
            scaled[first:][chosen] *= math.exp(change)
            attempt(point, scaled, chosen.sum() * change, False)
    values[:] = serial.at(point)[0]


def draw_individual_weights(
    model: Model,
    blocks: Blocks,
    lengths: Floats,
    matrices: Floats3,
    dfs: Floats,
    generator: np.random.Generator,
) -> Floats:
    """By record, from each whitened one's squared Mahalanobis length at a weight of 1.

    Any estimated df moves first, and the common matrix last, together with all the weights. Both
    move in place.
    """
    residual, index = model.residual, len(model.random)
    covariance, individual = residual.covariances[0], residual.individual
    assert covariance.tails and individual is not None
    lengths = np.bincount(individual, lengths)
    sizes = np.bincount(individual, residual.observed.sum(axis=1)[residual.pattern]).astype(int)
    if not covariance.tails.df:
        lengths = move_df(covariance, index, lengths, sizes, dfs, matrices, blocks, generator)
    weights = draw_weights(lengths, sizes, dfs[index], generator)
    if entries := _scaled_entries(model):
        # The records see only their ratio, so the weights' own prior proposes the common factor.
        stretch = generator.gamma(len(weights) * dfs[index] / 2, 2 / dfs[index] / weights.sum())
        stretched = matrices.copy()
        stretched[index] *= stretch
        odds = log_prior(blocks, stretched) - log_prior(blocks, matrices)
        if -generator.standard_exponential() < odds + entries * math.log(stretch):
            matrices[:], weights = stretched, weights * stretch
    return weights[individual]


def _scaled_entries(model: Model) -> int:
    """The free entries of the residual's matrices, or 0 if they cannot all be scaled."""
    covariances = model.residual.covariances
    if any(not one.prior or (one.start * ~one.free).any() for one in covariances):
        return 0
    return sum(int(np.triu(one.free).sum()) for one in covariances)
