"""The estimated entries of the covariance matrices, as one vector."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Floats3
from genevalcli.model.form import Covariance


@dataclass(frozen=True)
class Block:
    """One estimated matrix: `constant` plus its parameters times their `directions`."""

    index: int  # in the model's list of covariances
    covariance: Covariance
    span: slice
    directions: Floats3
    constant: Floats2
    live: Flags  # the components whose variance is not held at zero

    def matrix(self, theta: Floats) -> Floats2:
        return self.constant + np.tensordot(theta[self.span], self.directions, 1)

    def among_live(self, matrices: np.ndarray) -> np.ndarray:
        return matrices[..., self.live, :][..., self.live]

    def slack(self, theta: Floats) -> Floats2:
        """The matrix less its floor, which must stay positive semi-definite."""
        return self.among_live(self.matrix(theta)) - self.covariance.floor * np.eye(self.live.sum())

    def entries(self, matrices: np.ndarray) -> np.ndarray:
        """The parameters' places in symmetric matrices."""
        return np.tensordot(matrices, self.directions, ([-2, -1], [1, 2])) / self.directions.sum(
            axis=(1, 2)
        )


class Parameters:
    def __init__(self, covariances: list[Covariance]) -> None:
        self._covariances = covariances
        self.blocks: list[Block] = []
        self.names: list[str] = []
        informed, unguided = [], []
        for index, one in enumerate(covariances):
            rows, columns = np.nonzero(np.triu(one.free))
            if not len(rows):
                continue
            directions = np.zeros((len(rows), *one.free.shape))
            entry = np.arange(len(rows))
            directions[entry, rows, columns] = directions[entry, columns, rows] = 1
            span = slice(len(self.names), len(self.names) + len(rows))
            self.blocks.append(
                Block(index, one, span, directions, one.start * ~one.free, np.diag(one.start) > 0)
            )
            self.names += [
                _name(one, row, column) for row, column in zip(rows, columns, strict=True)
            ]
            informed += one.informed[rows, columns].tolist()
            unguided += [not one.prior or one.prior.default] * len(rows)
        # An uninformed entry is free only so that it never stops the others from moving.
        self.informed = np.array(informed, bool)
        # The entries that the data alone must determine.
        self.unguided = self.informed & np.array(unguided, bool)
        self.start = self.vector([one.start for one in covariances])

    def __len__(self) -> int:
        return len(self.names)

    def matrices(self, theta: Floats) -> list[Floats2]:
        matrices = [one.start for one in self._covariances]
        for block in self.blocks:
            matrices[block.index] = block.matrix(theta)
        return matrices

    def vector(self, matrices: list[Floats2]) -> Floats:
        return np.concatenate(
            [[], *(block.entries(matrices[block.index]) for block in self.blocks)]
        )

    def derivatives(self, gradients: list[Floats2]) -> Floats:
        """Derivatives by parameter, from those by matrix entry."""
        parts = [np.tensordot(block.directions, gradients[block.index], 2) for block in self.blocks]
        return np.concatenate([[], *parts])

    def feasible(self, theta: Floats) -> bool:
        return all(np.linalg.eigvalsh(block.slack(theta))[0] > 0 for block in self.blocks)

    def truncated(self, theta: Floats) -> Floats:
        """The nearest point at which every matrix has at most its rank."""
        theta = theta.copy()
        for block in self.blocks:
            if rank := block.covariance.rank:
                values, vectors = np.linalg.eigh(block.matrix(theta))
                values[:-rank] = 0
                theta[block.span] = block.entries(
                    (vectors * np.maximum(values, block.covariance.floor)) @ vectors.T
                )
        return theta


def _name(covariance: Covariance, row: int, column: int) -> str:
    first, second = covariance.components[row], covariance.components[column]
    if row == column:
        return f"the {covariance.effect} variance of {first}"
    return f"the {covariance.effect} covariance of {first} and {second}"
