"""Genotypes as they are held: calls at two bits each, or dosages at two bytes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genevalcli.compiled import Bytes2, Flags, Floats, Floats2, Longs, kernel
from genevalcli.genomic.lookups import PER_WORD, sums_by_code, sums_over_markers
from genevalcli.machine import in_parallel

# Readers give genotypes in units: this many to an allele, so that four decimals are exact.
ALLELE = 30_000
NO_CALL = 65_535
UNITS = np.array([0, ALLELE, 2 * ALLELE, NO_CALL], np.uint16)  # by code
BLOCK_CELLS = 2**22

_Units = Annotated[NDArray[np.uint16], 2]
_CODE_OF_UNITS = np.full(2**16, 4, np.uint8)
_CODE_OF_UNITS[UNITS] = range(4)
_UNITS_OF_BYTE = UNITS[(np.arange(256)[:, None] >> [0, 2, 4, 6]) & 3].reshape(-1).view(np.uint64)


class Tallies(NamedTuple):
    """By marker, over the animals that have a call."""

    called: Floats
    mean: Floats  # of the allele's count; 1 where nothing is called
    variance: Floats


def spans(count: int, step: int) -> Iterator[slice]:
    return (slice(first, min(first + step, count)) for first in range(0, count, step))


@dataclass(frozen=True, eq=False)
class Calls:
    """A row for each marker, of 64-bit words of codes or of dosages in units.

    A code is the count of the allele, or 3 for missing. The first animal has the lowest bits.
    """

    data: np.ndarray
    animals: int

    @classmethod
    def empty(cls, markers: int, animals: int) -> "Calls":
        return cls(np.zeros((markers, -(-animals // PER_WORD)), np.int64), animals)

    @classmethod
    def from_units(cls, units: np.ndarray) -> "Calls":
        """From markers by animals. They are packed unless some are fractions."""
        codes = _CODE_OF_UNITS[units]
        if codes.max(initial=0) > 3:
            return cls(np.ascontiguousarray(units), units.shape[1])
        calls, quads = cls.empty(*units.shape), codes[:, ::4].copy("K")
        for place in range(1, 4):
            some = codes[:, place::4]
            quads[:, : some.shape[1]] |= some * np.uint8(4**place)
        calls.bytes[:, : quads.shape[1]] = quads
        return calls

    @classmethod
    def joined(cls, parts: Sequence["Calls"], axis: int) -> "Calls":
        """Along animals (axis 1), every part but the last must fill its words."""
        packed = all(part.packed for part in parts)
        data = np.concatenate([part.data if packed else part.units() for part in parts], axis)
        return cls(data, sum(part.animals for part in parts) if axis else parts[0].animals)

    def __len__(self) -> int:
        return len(self.data)

    @property
    def packed(self) -> bool:
        return self.data.dtype == np.int64

    @property
    def bytes(self) -> Bytes2:
        return self.data.view(np.uint8)

    def blocks(self) -> Iterator[slice]:
        """Of markers, each small enough to unpack."""
        return spans(len(self), max(1, BLOCK_CELLS // max(self.animals, 1)))

    def units(self) -> np.ndarray:
        if not self.packed:
            return self.data
        return _UNITS_OF_BYTE[self.bytes].view(np.uint16)[:, : self.animals]

    def filled(self, fills: Floats) -> Floats2:
        """Counts of the allele, with each marker's fill where they are missing."""
        units = self.units()
        return np.where(units == NO_CALL, fills[:, None], units / ALLELE)

    def scaled(self, rules: Floats2, animals: slice = slice(None)) -> Floats2:
        """Dosages as (count - centre) * scale, given each marker's fill, centre and scale."""
        first, stop, _ = animals.indices(self.animals)
        out = np.empty((len(self), stop - first))
        _scale(self.data, rules, first, out)
        return out

    def coded(self, values: Floats2) -> Floats2:
        """Packed calls as the values that each marker gives to the four codes."""
        out = np.empty((len(self), self.animals))
        _decode(self.bytes, values, out)
        return out

    def rounded(self) -> "Calls":
        """Packed, with dosages as the nearest call, or missing if none is near."""
        if self.packed:
            return self
        counts = np.arange(2**16) / ALLELE
        near = (np.abs(counts - counts.round()) < 0.25) & (counts <= 2)
        nearest = UNITS[np.where(near, counts.round(), 3).astype(int)]
        return Calls.joined([Calls.from_units(nearest[self.data[at]]) for at in self.blocks()], 0)

    def of_markers(self, markers: slice | Longs) -> "Calls":
        return Calls(np.ascontiguousarray(self.data[markers]), self.animals)

    def of_animals(self, rows: slice | Longs) -> "Calls":
        chosen = np.arange(self.animals)[rows]
        if not self.packed:
            return Calls(self.data.take(chosen, axis=1), len(chosen))
        calls = Calls.empty(len(self), len(chosen))
        if len(chosen) and chosen[0] % 4 == 0 and (np.diff(chosen) == 1).all():
            run = self.bytes[:, chosen[0] // 4 : chosen[-1] // 4 + 1]
            calls.bytes[:, : run.shape[1]] = run
            return calls
        whole_bytes = np.pad(chosen, (0, -len(chosen) % 4))
        in_parallel(
            lambda at: _choose(self.bytes[at], whole_bytes, calls.bytes[at]), calls.blocks()
        )
        return calls

    def compacted(self, markers: Longs, rows: Longs) -> "Calls":
        """Some markers and animals, both in rising order, written over these to spare memory."""
        if len(markers) == len(self) and len(rows) == self.animals:
            return self
        width = -(-len(rows) // PER_WORD) if self.packed else len(rows)
        data = self.data.reshape(-1)[: len(markers) * width].reshape(len(markers), width)
        for at in spans(len(markers), max(1, 2 * BLOCK_CELLS // self.data.shape[1])):
            some = self.of_markers(markers[at])
            data[at] = (some if len(rows) == self.animals else some.of_animals(rows)).data
        return Calls(data, len(rows))

    def overwrite(self, animal: int, units: np.ndarray) -> None:
        if self.packed:
            column, shift = self.bytes[:, animal // 4], 2 * (int(animal) % 4)
            column[:] = column & (255 - (3 << shift)) | _CODE_OF_UNITS[units] << shift
        else:
            self.data[:, animal] = units

    def tallies(self, animals: Flags | None = None) -> Tallies:
        animals = np.ones(self.animals, bool) if animals is None else animals
        if self.packed:
            counts = sums_by_code(self.data, animals[:, None])[:, :3, 0]
            called, total, squares = counts.sum(axis=1), counts @ [0, 1, 2], counts @ [0, 1, 4]
        else:
            called, total, squares = np.empty((3, len(self)))
            for at in self.blocks():
                known = (self.data[at] != NO_CALL) & animals
                units = (self.data[at] * known).astype(np.int64)
                called[at], total[at] = known.sum(axis=1), units.sum(axis=1) / ALLELE
                squares[at] = np.einsum("ma,ma->m", units, units) / ALLELE**2
        mean = np.divide(total, called, out=np.ones(len(self)), where=called > 0)
        return Tallies(called, mean, np.maximum(squares / np.maximum(called, 1) - mean**2, 0))

    def missing_by_animal(self, markers: Flags) -> Floats:
        if not self.packed:
            return np.sum(
                [(self.data[at][markers[at]] == NO_CALL).sum(axis=0) for at in self.blocks()], 0
            )
        rows = np.flatnonzero(markers)
        values, ones = np.tile([0.0, 0, 0, 1], (len(rows), 1)), np.ones((len(rows), 1))
        return sums_over_markers(self.data, rows, values, ones)[: self.animals, 0]


@kernel
def _decode(packed: Bytes2, values: Floats2, out: Floats2) -> None:
    whole = out.shape[1] // 4
    for marker in range(len(out)):
        row, by_code, into = packed[marker], values[marker], out[marker]
        for byte in range(whole):
            for place in range(4):
                into[4 * byte + place] = by_code[(row[byte] >> 2 * place) & 3]
        for place in range(out.shape[1] % 4):
            into[4 * whole + place] = by_code[(row[whole] >> 2 * place) & 3]


@kernel
def _scale(units: _Units, rules: Floats2, first: int, out: Floats2) -> None:
    for marker in range(len(out)):
        row, into = units[marker, first:], out[marker]
        fill, centre, scale = rules[marker, 0], rules[marker, 1], rules[marker, 2]
        for animal in range(len(into)):
            count = fill if row[animal] == NO_CALL else row[animal] / ALLELE
            into[animal] = (count - centre) * scale


@kernel
def _choose(packed: Bytes2, animals: Longs, out: Bytes2) -> None:
    for marker in range(len(out)):
        row, into = packed[marker], out[marker]
        for byte in range(len(animals) // 4):
            codes = 0
            for place in range(4):
                animal = animals[4 * byte + place]
                codes |= ((row[np.uint64(animal >> 2)] >> 2 * (animal & 3)) & 3) << 2 * place
            into[byte] = codes
