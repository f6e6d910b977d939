"""Draws of the covariance matrices, given the sums of squares of their effects."""

from typing import NamedTuple

import numpy as np

from genevalcli.compiled import (
    Flags3,
    Floats,
    Floats2,
    Floats3,
    Longs,
    Longs2,
    helper,
    inner,
    kernel,
)
from genevalcli.engines.gibbs.liability_scale import scale_weights
from genevalcli.linalg.small import cholesky_in_place, forward_in_place
from genevalcli.model.form import Model
from genevalcli.model.marker_model import marker_term
from genevalcli.model.prior_densities import block_log_kernel, invert_block, spread_length

METROPOLIS_SWEEPS = 8
# The sweep needs G⁻¹, so G is given this much variance in the directions that it lacks.
FLOOR = 1e-9
LEAST_LOADING = 0.05  # at the start, in phenotypic SDs


class Blocks(NamedTuple):
    """The independent blocks that are drawn, padded to one size."""

    drawn: int  # how many of them; those of a marker model come last, and move with its markers
    matrix: Longs
    size: Longs
    members: Longs2
    free: Flags3
    sums_of_squares: Floats3  # these three are the prior's
    spread: Floats3
    df: Floats
    count: Floats  # of levels or records
    scale_weights: Floats3  # these two are by trait: see liability_scale.py
    scale_powers: Floats


def padded(arrays: list[np.ndarray], dimensions: int = 2, kind: type = np.float64) -> np.ndarray:
    size = max(map(len, arrays), default=1)
    stacked = [np.pad(array, (0, size - len(array))) for array in arrays]
    return np.array(stacked, kind).reshape(-1, *[size] * dimensions)


def unpadded(model: Model, matrices: np.ndarray) -> list[np.ndarray]:
    """With any leading axes, and with a first stage's if they follow the model's own."""
    sizes = (len(one.components) for one in model.all_covariances[: matrices.shape[-3]])
    return [matrices[..., index, :size, :size] for index, size in enumerate(sizes)]


def starting_matrices(model: Model, generator: np.random.Generator | None = None) -> Floats3:
    """With a generator, from a third of each variance to three times it, where nothing is held."""
    starts = []
    for one in model.covariances:
        movable = (one.free | (one.start == 0)).all(axis=1)
        spread = 3 ** (movable * (generator.uniform(-0.5, 0.5, len(movable)) if generator else 0))
        start = one.start * np.outer(spread, spread)
        if one.rank:
            root = one.root(start)[:, -one.rank :]
            # Triangular loadings exist only if the leading components carry every factor.
            left, lengths, right = np.linalg.svd(root[: one.rank])
            root[: one.rank] = left * np.maximum(lengths, LEAST_LOADING) @ right
            start = root @ root.T
        lowest = np.linalg.eigvalsh(start)[0]
        starts.append(start + (lowest < FLOOR) * (FLOOR - min(lowest, 0)) * np.eye(len(start)))
    return padded(starts)


def plan_blocks(model: Model) -> Blocks:
    found = [
        (index, one, block)
        for index, one in enumerate(model.covariances)
        for block in (one.blocks() if one.prior else ())
    ]
    markers = marker_term(model)
    last = [one for one in found if markers and one[0] == markers[0]]
    found = [one for one in found if not (markers and one[0] == markers[0])] + last
    sizes, priors = model.sample_sizes, [one.prior_of(block) for _, one, block in found]
    weights, powers = scale_weights(model)
    return Blocks(
        drawn=len(found) - len(last),
        matrix=np.array([index for index, _, _ in found], np.int64),
        size=np.array([len(block) for _, _, block in found], np.int64),
        members=padded([block for _, _, block in found], 1, np.int64),
        free=padded([one.free[np.ix_(block, block)] for _, one, block in found], 2, bool),
        sums_of_squares=padded([prior.sums_of_squares for prior in priors]),
        spread=padded([prior.spread for prior in priors]),
        df=np.array([prior.df for prior in priors], float),
        count=np.array([sizes[index] for index, _, _ in found], float),
        scale_weights=weights,
        scale_powers=powers,
    )


@helper
def _draw_inverse_wishart(
    scale: Floats2,
    size: int,
    df: float,
    generator: np.random.Generator,
    out: Floats2,
    work: Floats2,
) -> None:
    """With scale = LL' and A Bartlett's triangle, (L A'⁻¹)(L A'⁻¹)'. `scale` is overwritten."""
    cholesky_in_place(scale, size)
    for i in range(size):
        scale[i, i] = 1 / scale[i, i]
        work[i, i] = 1 / np.sqrt(2 * generator.standard_gamma((df - i) / 2))
        for j in range(i):
            scale[j, i] = 0.0
            work[i, j] = generator.standard_normal()
    for row in range(size):
        forward_in_place(work, scale, row, size)
    for i in range(size):
        for j in range(size):
            out[i, j] = 0.0
            for k in range(size):
                out[i, j] += scale[i, k] * scale[j, k]


@helper
def log_block_prior(blocks: Blocks, block: int, matrix: Floats2, work: Floats3) -> float:
    prior = blocks.sums_of_squares[block], blocks.spread[block], blocks.df[block]
    return block_log_kernel(
        *prior, blocks.free[block], matrix, blocks.members[block], blocks.size[block], work
    )


@inner
def log_scale_factor(blocks: Blocks, matrices: Floats3) -> float:
    """Of the prior of categorical traits' fixed effects, where that depends on the matrices."""
    total, size = 0.0, matrices.shape[1]
    for trait in range(len(blocks.scale_powers)):
        variance = 0.0
        for index in range(len(matrices)):
            for at in range(size * size):
                entry = matrices[index, at // size, at % size]
                variance += blocks.scale_weights[trait, index, at] * entry
        total -= blocks.scale_powers[trait] / 2 * np.log1p(variance)
    return total


@kernel
def log_prior(blocks: Blocks, matrices: Floats3) -> float:
    work, total = np.empty((2, *matrices.shape[1:])), log_scale_factor(blocks, matrices)
    for block in range(len(blocks.matrix)):
        total += log_block_prior(blocks, block, matrices[blocks.matrix[block]], work)
    return total


@inner
def _log_posterior(
    blocks: Blocks, block: int, matrices: Floats3, squares: Floats2, work: Floats3
) -> float:
    """Of one block given its effects' squares, up to a constant."""
    members = blocks.members[block]
    total = log_block_prior(blocks, block, matrices[blocks.matrix[block]], work)
    for i in range(blocks.size[block]):
        total += blocks.count[block] * np.log(work[0, i, i])
        for j in range(blocks.size[block]):
            total -= work[1, i, j] * squares[members[max(i, j)], members[min(i, j)]] / 2
    return total + log_scale_factor(blocks, matrices)


@helper
def all_free(blocks: Blocks, block: int) -> bool:
    free = True
    for i in range(blocks.size[block]):
        for j in range(i + 1):
            free &= blocks.free[block, i, j]
    return free


@helper
def _move_free_entries(
    blocks: Blocks,
    block: int,
    matrices: Floats3,
    squares: Floats2,
    generator: np.random.Generator,
    work: Floats3,
) -> None:
    """Metropolis steps, an entry at a time."""
    size, members, prior = blocks.size[block], blocks.members[block], blocks.sums_of_squares[block]
    count = blocks.count[block] + (blocks.df[block] if prior[0, 0] > 0 else size)
    matrix = matrices[blocks.matrix[block]]
    current = _log_posterior(blocks, block, matrices, squares, work)
    for _ in range(METROPOLIS_SWEEPS):
        for i in range(size):
            for j in range(i + 1):
                if not blocks.free[block, i, j]:
                    continue
                a, b = members[i], members[j]
                sums = (squares[a, a] + prior[i, i]) * (squares[b, b] + prior[j, j])
                # Steps of many lengths, since strong correlations make the conditional narrow.
                spread = np.sqrt(sums / count**3) * 6 * 0.02 ** generator.random()
                before = matrix[a, b]
                matrix[a, b] = matrix[b, a] = before + spread * (2 * generator.random() - 1)
                proposed = _log_posterior(blocks, block, matrices, squares, work)
                if np.log(generator.random()) < proposed - current:
                    current = proposed
                else:
                    matrix[a, b] = matrix[b, a] = before


@helper
def _swap(matrix: Floats2, members: Longs, size: int, block: Floats2) -> None:
    for i in range(size):
        for j in range(size):
            matrix[members[i], members[j]], block[i, j] = (
                block[i, j],
                matrix[members[i], members[j]],
            )


@inner
def draw_blocks(
    blocks: Blocks,
    squares: Floats3,
    matrices: Floats3,
    generator: np.random.Generator,
    work: Floats3,
) -> None:
    """`squares` holds lower triangles, and `work` four matrices."""
    scale, drawn = work[2], work[3]
    for block in range(blocks.drawn):
        index, size, members = blocks.matrix[block], blocks.size[block], blocks.members[block]
        matrix, spread, df = matrices[index], blocks.spread[block], blocks.df[block]
        mixture, free = spread[0, 0] != 0, all_free(blocks, block)
        if free:
            for i in range(size):
                for j in range(size):
                    own = squares[index, members[max(i, j)], members[min(i, j)]]
                    scale[i, j] = blocks.sums_of_squares[block, i, j] + own
            if mixture:
                invert_block(matrix, members, size, work)
            for column in range(size if mixture else 0):
                weight = 2 * generator.standard_gamma((df + 1) / 2)
                weight /= 1 + spread_length(spread, column, work[1], size)
                for i in range(size):
                    for j in range(size):
                        scale[i, j] += weight * spread[i, column] * spread[j, column]
            _draw_inverse_wishart(scale, size, df + blocks.count[block], generator, drawn, work[0])
            before = log_scale_factor(blocks, matrices)
            _swap(matrix, members, size, drawn)
            fall = before - log_scale_factor(blocks, matrices)
            if fall > 0 and generator.standard_exponential() < fall:
                _swap(matrix, members, size, drawn)
        # A mixture's weights hold the matrix back where the prior has more df than the levels.
        if not free or (mixture and df > blocks.count[block] / 4):
            _move_free_entries(blocks, block, matrices, squares[index], generator, work)
