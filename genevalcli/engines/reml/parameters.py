"""The estimated entries of the covariance matrices, as one vector."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.model.form import Covariance


@dataclass(frozen=True)
class Block:
    """One estimated matrix: `constant` plus its parameters times their `directions`."""

    index: int  # in the model's list of covariances
    covariance: Covariance
    span: slice
    directions: Floats3
    constant: Floats2

    def matrix(self, theta: Floats) -> Floats2:
        return self.constant + np.tensordot(theta[self.span], self.directions, 1)

    def slack(self, theta: Floats) -> Floats2:
        """The matrix less its floor, which must stay positive semi-definite."""
        return self.matrix(theta) - self.covariance.floor * np.eye(len(self.constant))


class Parameters:
    def __init__(self, covariances: list[Covariance]) -> None:
        self._covariances = covariances
        self.blocks: list[Block] = []
        self.names: list[str] = []
        informed = []
        for index, one in enumerate(covariances):
            if not one.estimated:
                continue
            size = len(one.components)
            rows, columns = np.triu_indices(size)
            directions = np.zeros((len(rows), size, size))
            entry = np.arange(len(rows))
            directions[entry, rows, columns] = directions[entry, columns, rows] = 1
            span = slice(len(self.names), len(self.names) + len(rows))
            self.blocks.append(Block(index, one, span, directions, np.zeros((size, size))))
            self.names += [
                _name(one, row, column) for row, column in zip(rows, columns, strict=True)
            ]
            informed += one.informed[rows, columns].tolist()
        # An uninformed entry is free only so that it never stops the others from moving.
        self.informed = np.array(informed, bool)
        self.start = self.vector([one.start for one in covariances])

    def __len__(self) -> int:
        return len(self.names)

    def matrices(self, theta: Floats) -> list[Floats2]:
        matrices = [one.start for one in self._covariances]
        for block in self.blocks:
            matrices[block.index] = block.matrix(theta)
        return matrices

    def vector(self, matrices: list[Floats2]) -> Floats:
        return self.derivatives(matrices) / self.derivatives([one * 0 + 1 for one in matrices])

    def derivatives(self, gradients: list[Floats2]) -> Floats:
        """Derivatives by parameter, from those by matrix entry."""
        parts = [np.tensordot(block.directions, gradients[block.index], 2) for block in self.blocks]
        return np.concatenate([[], *parts])

    def feasible(self, theta: Floats) -> bool:
        return all(np.linalg.eigvalsh(block.slack(theta))[0] > 0 for block in self.blocks)


def _name(covariance: Covariance, row: int, column: int) -> str:
    first, second = covariance.components[row], covariance.components[column]
    if row == column:
        return f"the {covariance.effect} variance of {first}"
    return f"the {covariance.effect} covariance of {first} and {second}"
