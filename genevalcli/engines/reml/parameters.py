"""The estimated entries of the covariance matrices, and any serial values, as one vector."""

from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Floats3
from genevalcli.linalg.tiny import weighted_sum
from genevalcli.model.form import SERIAL, Covariance

if TYPE_CHECKING:
    from genevalcli.model.serial.form import Serial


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
        return self.constant + weighted_sum(theta[self.span], self.directions)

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
    def __init__(self, covariances: list[Covariance], serial: "Serial | None" = None) -> None:
        self._covariances, self._serial = covariances, serial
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
        # The serial values come last, each between two bounds.
        self.scalars, self.bounds = slice(len(self.names), None), np.zeros((2, 0))
        if serial:
            self.names += compress(serial.names, serial.free)
            self.bounds = serial.bounds[:, serial.free]
            informed += [True] * serial.free.sum()
            unguided += [True] * serial.free.sum()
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

    def named(self, theta: np.ndarray, held: bool = True) -> dict[str, np.ndarray]:
        """For `Variances.named`, with any leading axes. Without `held`, those values are 0."""
        if not (serial := self._serial):
            return {}
        values = np.tile(serial.start * held, (*theta.shape[:-1], 1))
        values[..., serial.free] = theta[..., self.scalars]
        return {SERIAL: values}

    def vector(self, matrices: list[Floats2], values: Floats | None = None) -> Floats:
        parts = [block.entries(matrices[block.index]) for block in self.blocks]
        if serial := self._serial:
            parts.append((serial.start if values is None else values)[serial.free])
        return np.concatenate([[], *parts])

    def derivatives(self, gradients: list[Floats2]) -> Floats:
        """Derivatives by parameter, from those by matrix entry. Those of the scalars are 0."""
        parts = [np.tensordot(block.directions, gradients[block.index], 2) for block in self.blocks]
        return np.concatenate([*parts, np.zeros(self.bounds.shape[1])])

    def room(self, theta: Floats) -> Floats2:
        """How far each scalar is above its lower bound, and below its upper one."""
        return (theta[self.scalars] - self.bounds) * [[1], [-1]]

    def feasible(self, theta: Floats) -> bool:
        slacks = (np.linalg.eigvalsh(block.slack(theta))[0] for block in self.blocks)
        return all(one > 0 for one in slacks) and bool((self.room(theta) > 0).all())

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
