"""Draws of the covariance matrices, given the sums of squares of their effects."""

from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Flags3, Floats, Floats2, Floats3, Longs, Longs2, helper
from genevalcli.linalg.small import cholesky_in_place, forward_in_place, invert_into
from genevalcli.model.form import Model

METROPOLIS_SWEEPS = 8


class Blocks(NamedTuple):
    """The independent blocks that are drawn, padded to one size."""

    drawn: int  # how many of them
    matrix: Longs
    size: Longs
    members: Longs2
    free: Flags3
    sums_of_squares: Floats3  # of the prior
    df: Floats  # of the prior, plus the levels or records


def padded(arrays: list[np.ndarray], dimensions: int = 2, kind: type = np.float64) -> np.ndarray:
    size = max(map(len, arrays), default=1)
    stacked = [np.pad(array, (0, size - len(array))) for array in arrays]
    return np.array(stacked, kind).reshape(-1, *[size] * dimensions)


def plan_blocks(model: Model) -> Blocks:
    found = [
        (index, one, block)
        for index, one in enumerate(model.covariances)
        for block in (one.blocks() if one.prior else ())
    ]
    sizes = model.sample_sizes
    return Blocks(
        drawn=len(found),
        matrix=np.array([index for index, _, _ in found], np.int64),
        size=np.array([len(block) for _, _, block in found], np.int64),
        members=padded([block for _, _, block in found], 1, np.int64),
        free=padded([one.free[np.ix_(block, block)] for _, one, block in found], 2, bool),
        sums_of_squares=padded([one.prior_of(block).sums_of_squares for _, one, block in found]),
        df=np.array([one.prior_of(block).df + sizes[index] for index, one, block in found], float),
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
def _log_density(matrix: Floats2, scale: Floats2, size: int, df: float, work: Floats3) -> float:
    """Of the inverse Wishart, up to a constant. NaN if the matrix is not positive definite."""
    factor, inverse = work[0], work[1]
    for i in range(size):
        for j in range(i + 1):
            factor[i, j] = matrix[i, j]
    invert_into(factor, size, inverse)
    total = 0.0
    for i in range(size):
        total += (df + size + 1) * np.log(factor[i, i])
        for j in range(size):
            total -= inverse[i, j] * scale[i, j] / 2
    return total


@helper
def _move_free_entries(
    scale: Floats2,
    size: int,
    df: float,
    free: np.ndarray,
    generator: np.random.Generator,
    matrix: Floats2,
    work: Floats3,
) -> None:
    """Metropolis steps on an inverse Wishart some of whose entries are held."""
    current = _log_density(matrix, scale, size, df, work)
    for _ in range(METROPOLIS_SWEEPS):
        for i in range(size):
            for j in range(i + 1):
                if not free[i, j]:
                    continue
                # Steps of many lengths, since strong correlations make the conditional narrow.
                spread = np.sqrt(scale[i, i] * scale[j, j] / df**3) * 6 * 0.02 ** generator.random()
                before = matrix[i, j]
                matrix[i, j] = matrix[j, i] = before + spread * (2 * generator.random() - 1)
                proposed = _log_density(matrix, scale, size, df, work)
                if np.log(generator.random()) < proposed - current:
                    current = proposed
                else:
                    matrix[i, j] = matrix[j, i] = before


@helper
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
        all_free = True
        for i in range(size):
            for j in range(size):
                own = squares[index, members[max(i, j)], members[min(i, j)]]
                scale[i, j] = blocks.sums_of_squares[block, i, j] + own
                drawn[i, j] = matrices[index, members[i], members[j]]
                all_free &= blocks.free[block, i, j]
        if all_free:
            _draw_inverse_wishart(scale, size, blocks.df[block], generator, drawn, work[0])
        else:
            _move_free_entries(
                scale, size, blocks.df[block], blocks.free[block], generator, drawn, work
            )
        for i in range(size):
            for j in range(size):
                matrices[index, members[i], members[j]] = drawn[i, j]
