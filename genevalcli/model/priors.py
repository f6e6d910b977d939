"""Priors on covariance matrices: one family that holds every kind offered."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from genevalcli.compiled import Floats2, Floats3, Longs

Kind = Literal["inverse Wishart", "flat", "half-t", "parameter-expanded"]


@dataclass(frozen=True)
class InverseWishart:
    """Its sums of squares are `sums_of_squares` plus, for each column c of `spread`, cc' times a
    χ² on one degree of freedom. With those integrated out the density of a k × k matrix G is

        |G|^-(df + k + 1)/2  exp(-tr(G⁻¹ sums_of_squares) / 2)  Π (1 + c'G⁻¹c)^-(df + 1)/2

    The mixture is the half-t of Huang and Wand (2013), and also the parameter-expanded prior.
    """

    sums_of_squares: Floats2
    spread: Floats2
    df: float
    kind: Kind = "inverse Wishart"
    default: bool = False  # it says too little to tell variances apart

    @classmethod
    def flat(cls, size: int) -> "InverseWishart":
        nothing = np.zeros((size, size))
        return cls(nothing, nothing, -size - 1.0, "flat", default=True)

    @classmethod
    def half_t(cls, scales: Floats2, df: float, default: bool = False) -> "InverseWishart":
        """The SD along each column of `scales` is half-t, with the column's length as its scale."""
        return cls(0 * scales, np.sqrt(df) * scales, df + len(scales) - 1, "half-t", default)

    def margin(self, block: Longs) -> "InverseWishart":
        if self.kind == "flat":
            return self.flat(len(block))
        own, df = np.ix_(block, block), self.df - (len(self.spread) - len(block))
        return replace(
            self, sums_of_squares=self.sums_of_squares[own], spread=self.spread[own], df=df
        )

    def draw(self, generator: np.random.Generator, count: int) -> Floats3:
        """Independent matrices, if the prior is proper."""
        size = len(self.spread)
        spread = self.spread * generator.standard_normal((count, 1, size))
        root = np.linalg.cholesky(self.sums_of_squares) if not spread.any() else spread
        bartlett = np.tril(generator.standard_normal((count, size, size)), -1)
        squares = generator.chisquare(self.df - np.arange(size), (count, size))
        bartlett[:, range(size), range(size)] = np.sqrt(np.maximum(squares, 1e-200))
        halves = root @ np.linalg.inv(bartlett).mT
        return halves @ halves.mT
