"""The estimated matrices and thresholds as one vector, whose posterior is close to normal.

A matrix is given by its log SDs and the Fisher transforms of its partial correlations, for the
entries that are not held. One of reduced rank is given by its triangular loadings, with logs on
the diagonal, and thresholds by their log gaps. Any serial values come before the thresholds.
"""

import math
from collections.abc import Iterator
from itertools import islice
from operator import mul
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.engines.gibbs.covariances import FLOOR, Blocks, log_prior, starting_matrices
from genevalcli.engines.gibbs.latents import Categorical, Latent, starting_thresholds
from genevalcli.engines.gibbs.loadings import loadings_of
from genevalcli.model.form import Model

# No variance or gap beyond this is tried. Its square still leaves room below overflow.
FURTHEST_LOG = 25


class Values(NamedTuple):
    matrices: Floats3
    thresholds: Floats2
    log_prior: float  # of the coordinates, up to a constant; -inf where they are impossible
    serial: Floats | None = None


class _Block(NamedTuple):
    matrix: int
    places: tuple[Longs, ...]
    free: list[list[bool]]
    rank: int | None


class Coordinates:
    def __init__(
        self, model: Model, blocks: Blocks, latents: list[Latent], only: int | None = None
    ) -> None:
        """With `only`, the other matrices have no coordinates."""
        self._priors, self._blocks = blocks, []
        self._serial = model.residual.serial if only is None else None
        self.start = Values(starting_matrices(model), starting_thresholds(model), 0.0)
        for index, one in enumerate(model.covariances):
            if only not in (None, index):
                continue
            for members in [np.arange(len(one.free))] if one.rank else one.blocks():
                places = np.ix_(members, members)
                free = one.free[places].tolist()
                self._blocks.append(_Block(index, places, free, one.rank))
        self.ordinal = [one for one in latents if isinstance(one, Categorical) and one.gaps]
        self.size = len(self.of(*self.start[:2]))

    def of(self, matrices: Floats3, thresholds: Floats2, serial: Floats | None = None) -> Floats:
        point: list[float] = []
        for block in self._blocks:
            matrix = matrices[block.matrix][block.places]
            point += _of_loadings(matrix, block.rank) if block.rank else _of(matrix, block.free)
        if self._serial:
            point += self._serial.unbounded(
                self._serial.start if serial is None else serial
            ).tolist()
        gaps = [np.log(np.diff(thresholds[one.trait, : one.gaps + 1])) for one in self.ordinal]
        return np.concatenate([point, *gaps])

    def at(self, point: Floats, others: Floats3 | None = None) -> Values:
        """`others` has the values of the matrices without coordinates, if those have moved."""
        matrices = (self.start.matrices if others is None else others).copy()
        thresholds = self.start.thresholds.copy()
        impossible = Values(matrices, thresholds, -np.inf)
        if not np.abs(point).max(initial=0) < FURTHEST_LOG:
            return impossible
        numbers, total = iter(point.tolist()), 0.0
        for block in self._blocks:
            matrix = matrices[block.matrix][block.places]
            if block.rank:
                total += _fill_from_loadings(matrix, block.rank, numbers)
            else:
                total += _fill(matrix, block.free, numbers)
            if total == -np.inf:
                return impossible
            matrices[block.matrix][block.places] = matrix
        serial = None
        if self._serial:
            serial, prior = self._serial.at(np.fromiter(numbers, float, self._serial.free.sum()))
            total += prior
        for one in self.ordinal:
            logs = [next(numbers) for _ in range(one.gaps)]
            thresholds[one.trait, 1 : one.gaps + 1] = np.cumsum(np.exp(logs))
            total += sum(logs)
        total += log_prior(self._priors, matrices)
        return Values(matrices, thresholds, total, serial) if np.isfinite(total) else impossible


def _of(matrix: Floats2, free: list[list[bool]]) -> list[float]:
    point = []
    for i, row in enumerate(np.linalg.cholesky(matrix).tolist()):
        point += [math.log(matrix[i, i]) / 2] * free[i][i]
        point += [math.asinh(row[j] / math.hypot(*row[j + 1 :])) for j in range(i) if free[i][j]]
    return point


def _fill(matrix: Floats2, free: list[list[bool]], numbers: Iterator[float]) -> float:
    """Set the free entries, a row of the Cholesky factor at a time. Returns the log Jacobian."""
    total = 0.0
    factor: list[list[float]] = []
    for i in range(len(matrix)):
        if free[i][i]:
            matrix[i, i] = math.exp(2 * next(numbers))
            total += math.log(matrix[i, i])
        rest = float(matrix[i, i])
        row: list[float] = []
        for j, above in enumerate(factor):
            shared = sum(map(mul, row, above))
            if free[i][j]:
                transformed = next(numbers)
                row.append(math.tanh(transformed) * math.sqrt(rest))
                matrix[i, j] = matrix[j, i] = shared + row[j] * above[j]
                total += math.log(above[j] * math.sqrt(rest) / math.cosh(transformed) ** 2)
            else:
                row.append((matrix[i, j] - shared) / above[j])
            rest -= row[j] ** 2
            if rest <= 1e-12 * matrix[i, i]:
                return -np.inf
        factor.append([*row, math.sqrt(rest)])
    return total


def _of_loadings(matrix: Floats2, rank: int) -> list[float]:
    factor = np.linalg.qr(loadings_of(matrix, rank).T, mode="r").T
    factor *= np.sign(np.diag(factor))
    factor[range(rank), range(rank)] = np.log(np.diag(factor))
    return factor[np.tril_indices(len(matrix), m=rank)].tolist()


def _fill_from_loadings(matrix: Floats2, rank: int, numbers: Iterator[float]) -> float:
    """Returns the log density, by Bartlett's decomposition of standard normal loadings."""
    factor, places = np.zeros((len(matrix), rank)), np.tril_indices(len(matrix), m=rank)
    factor[places] = list(islice(numbers, len(places[0])))
    logs = np.diag(factor).copy()
    factor[range(rank), range(rank)] = np.exp(logs)
    matrix[:] = factor @ factor.T + FLOOR * np.eye(len(matrix))
    return float(logs @ range(rank, 0, -1) - np.sum(factor**2) / 2)
