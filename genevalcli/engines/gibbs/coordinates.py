"""The estimated matrices and thresholds as one vector, whose posterior is close to normal.

A matrix is given by its Cholesky factor, with logs on the diagonal. An entry that is held fixes
its place in the factor, and a reduced rank drops columns. Thresholds are given by their log gaps.
"""

import math
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.engines.gibbs.covariances import FLOOR, Blocks, log_prior, starting_matrices
from genevalcli.engines.gibbs.latents import Categorical, Latent, starting_thresholds
from genevalcli.model.form import Model

# No variance or gap beyond this is tried. Its square still leaves room below overflow.
FURTHEST_LOG = 25


class Values(NamedTuple):
    matrices: Floats3
    thresholds: Floats2
    log_prior: float  # of the coordinates, up to a constant; -inf where they are impossible


class _Block(NamedTuple):
    matrix: int
    places: tuple[Longs, ...]
    free: list[list[bool]]
    rank: int | None


class Coordinates:
    def __init__(self, model: Model, blocks: Blocks, latents: list[Latent]) -> None:
        self._priors, self._blocks = blocks, []
        self.start = Values(starting_matrices(model), starting_thresholds(model), 0.0)
        for index, one in enumerate(model.covariances):
            for members in [np.arange(len(one.free))] if one.rank else one.blocks():
                places = np.ix_(members, members)
                free = (one.free[places] | bool(one.rank)).tolist()
                self._blocks.append(_Block(index, places, free, one.rank))
        self.ordinal = [one for one in latents if isinstance(one, Categorical) and one.gaps]
        self.size = len(self.of(*self.start[:2]))

    def of(self, matrices: Floats3, thresholds: Floats2) -> Floats:
        point: list[float] = []
        for block in self._blocks:
            matrix = matrices[block.matrix][block.places]
            if block.rank:
                values, vectors = np.linalg.eigh(matrix)
                loadings = (vectors * np.sqrt(np.maximum(values - FLOOR, 1e-30)))[:, -block.rank :]
                factor = np.linalg.qr(loadings.T, mode="r").T
                factor *= np.sign(np.diag(factor))
            else:
                factor = np.linalg.cholesky(matrix)
            for (i, j), value in np.ndenumerate(factor):
                if j <= i and block.free[i][j]:
                    point.append(math.log(value) if i == j else value)
        gaps = [np.log(np.diff(thresholds[one.trait, : one.gaps + 1])) for one in self.ordinal]
        return np.concatenate([point, *gaps])

    def at(self, point: Floats) -> Values:
        matrices, thresholds = self.start.matrices.copy(), self.start.thresholds.copy()
        impossible = Values(matrices, thresholds, -np.inf)
        if not np.abs(point).max(initial=0) < FURTHEST_LOG:
            return impossible
        numbers, total = iter(point.tolist()), 0.0
        for block in self._blocks:
            held, size = matrices[block.matrix][block.places], len(block.free)
            factor = np.zeros((size, block.rank or size))
            for i, j in np.ndindex(factor.shape):
                if j > i:
                    continue
                if block.free[i][j]:
                    factor[i, j] = math.exp(next(numbers)) if i == j else next(numbers)
                    if not block.rank:  # The Jacobian is triangular.
                        total += (1 + (i == j)) * math.log(factor[j, j])
                    continue
                rest = held[i, j] - factor[i, :j] @ factor[j, :j]
                if i == j and rest <= 1e-12 * held[i, i]:
                    return impossible
                factor[i, j] = math.sqrt(rest) if i == j else rest / factor[j, j]
            matrix = factor @ factor.T
            if block.rank:  # Bartlett's decomposition of standard normal loadings.
                total += np.log(np.diag(factor)) @ range(block.rank, 0, -1) - np.trace(matrix) / 2
                matrices[block.matrix][block.places] = matrix + FLOOR * np.eye(size)
            else:
                matrices[block.matrix][block.places] = np.where(block.free, matrix, held)
        for one in self.ordinal:
            logs = [next(numbers) for _ in range(one.gaps)]
            thresholds[one.trait, 1 : one.gaps + 1] = np.cumsum(np.exp(logs))
            total += sum(logs)
        total += log_prior(self._priors, matrices)
        return Values(matrices, thresholds, total) if np.isfinite(total) else impossible
