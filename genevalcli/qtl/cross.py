"""A checked cross. Scans and samplers see nothing else.

A genotype is a number that rises with the copies of the B allele: 0 or 1 in a backcross, and 0, 1
or 2 in an F2. A call has a bit for each genotype that it allows, and is 0 where there is none.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Bytes2, Floats, Floats2, Longs

GENOTYPES = {"backcross": 2, "f2": 3}
EFFECTS = ("additive", "dominance")
# By genotype and effect. An additive effect is that of one B allele in the place of an A.
_CODINGS = {2: [[-0.5], [0.5]], 3: [[-1, -0.5], [0, 0.5], [1, -0.5]]}


@dataclass(frozen=True)
class Chromosome:
    name: str
    markers: list[str]
    positions: Floats  # in cM, never falling
    # From the first marker, in Morgans that give Haldane's function the map's recombination.
    morgans: Floats
    calls: Bytes2  # by marker and individual

    def morgans_at(self, positions: Floats) -> Floats:
        return np.interp(positions, self.positions, self.morgans)

    def grid(self, step: float) -> Floats:
        """Every `step` cM from the first marker, and each position of a marker once."""
        first, last = self.positions[[0, -1]]
        steps = np.round(first + step * np.arange((last - first) // step + 1), 6)
        return np.union1d(self.positions, steps[steps < last])


@dataclass(frozen=True)
class CrossTrait:
    """Its records are in an order that the files' rows do not affect."""

    name: str
    individuals: Longs  # by record
    rows: Longs  # by record: its row among all the records read
    response: Floats
    basis: Floats2  # by record: orthonormal columns that span the mean and the fixed effects

    @cached_property
    def residuals(self) -> Floats:
        return self.without_fixed(self.response - self.response.mean())

    def without_fixed(self, values: np.ndarray) -> np.ndarray:
        """Records are on the last axis."""
        return values - values @ self.basis @ self.basis.T


@dataclass(frozen=True)
class Cross:
    genotypes: int  # how many there are at a locus, on every chromosome that is here
    error_rate: float
    chromosomes: list[Chromosome]
    ids: pa.Array  # of the individuals that have a record
    traits: list[CrossTrait]

    @property
    def coding(self) -> Floats2:
        """What each effect adds to each genotype. Each column has the mean 0 in the cross."""
        return np.array(_CODINGS[self.genotypes], float)

    @property
    def effects(self) -> tuple[str, ...]:
        return EFFECTS[: self.genotypes - 1]
