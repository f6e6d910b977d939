"""Haplotypes of one chromosome, at a bit for each locus, and their passage to progeny."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from genevalcli.compiled import (
    Bytes2,
    Flags2,
    Floats,
    Floats2,
    Floats3,
    Longs,
    Longs2,
    helper,
    kernel,
)

# Row 2a is what animal a had from its sire, and row 2a + 1 what it had from its dam.
Haplotypes = Annotated[NDArray[np.uint64], 2]

# A gamete of an unknown parent is a mosaic of the base haplotypes, as after this many meioses.
# With only one, the founders would be close relatives.
MOSAIC_JOINS = 4.0


def packed(alleles: Flags2) -> Haplotypes:
    padded = np.pad(alleles, ((0, 0), (0, -alleles.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view(np.uint64)


def unpacked(haplotypes: Haplotypes, loci: int) -> Flags2:
    return np.unpackbits(haplotypes.view(np.uint8), axis=1, count=loci, bitorder="little") > 0


@helper
def _mixed(state: np.uint64) -> np.uint64:
    """The output function of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@helper
def _uniform(state: np.uint64) -> tuple[np.uint64, float]:
    state += np.uint64(0x9E3779B97F4A7C15)
    return state, (np.int64(_mixed(state) >> np.uint64(12)) + 0.5) / 2.0**52


@kernel
def inherit(
    haplotypes: Haplotypes,
    first: int,
    parents: Longs2,
    numbers: Longs,
    base: Haplotypes,
    morgans: Floats,
    seed: int,
) -> None:
    """Fill the haplotypes of the animals from `first` on, whose `parents` come before them.

    Crossovers follow from the seed and each animal's entry in `numbers` alone. So markers that
    are dropped later, through a part of the pedigree, stay linked to the QTL.
    """
    loci, words = len(morgans), haplotypes.shape[1]
    for gamete in range(2 * len(parents)):
        animal, side = gamete >> 1, gamete & 1
        parent, row = parents[animal, side], 2 * first + gamete
        state, draw = _uniform(_mixed(np.uint64(seed + 2 * numbers[animal] + side)))
        source = haplotypes if parent >= 0 else base
        strand = 2 * parent + int(2 * draw) if parent >= 0 else int(len(base) * draw)
        start, place = 0, 0.0
        while start < loci:
            state, draw = _uniform(state)
            place -= np.log(draw) / (1.0 if parent >= 0 else MOSAIC_JOINS)
            stop, beyond = start, loci
            if place > morgans[loci - 1]:
                stop = loci
            while stop < beyond:
                middle = (stop + beyond) >> 1
                if morgans[middle] < place:
                    stop = middle + 1
                else:
                    beyond = middle
            # Whole words are copied, and the next segment overwrites the excess.
            word = start >> 6
            kept = (np.uint64(1) << np.uint64(start & 63)) - np.uint64(1)
            haplotypes[row, word] = haplotypes[row, word] & kept | source[strand, word] & ~kept
            for later in range(word + 1, min((stop >> 6) + 1, words)):
                haplotypes[row, later] = source[strand, later]
            if parent >= 0:
                strand ^= 1
            else:
                state, draw = _uniform(state)
                strand = int(len(base) * draw)
            start = stop


@kernel
def add_effects(values: Floats2, haplotypes: Bytes2, sums: Floats3) -> None:
    """Add both gametes of each animal. `sums` has the effect of each value of each byte."""
    for gamete in range(len(haplotypes)):
        for component in range(values.shape[1]):
            total = 0.0
            for byte in range(len(sums)):
                total += sums[byte, haplotypes[gamete, byte], component]
            values[gamete >> 1, component] += total


@kernel
def fill_calls(calls: Haplotypes, haplotypes: Haplotypes, animals: Longs) -> None:
    """Give each locus a row of PLINK's two-bit calls, with a set bit as the first allele."""
    square = np.empty(64, np.uint64)
    for group in range(calls.shape[1]):
        for word in range(haplotypes.shape[1]):
            for at in range(32):
                square[2 * at] = square[2 * at + 1] = 0
                if 32 * group + at < len(animals):
                    row = 2 * animals[32 * group + at]
                    paternal, maternal = haplotypes[row, word], haplotypes[row + 1, word]
                    square[2 * at] = ~(paternal | maternal)
                    square[2 * at + 1] = ~(paternal & maternal)
            # Transpose the 64 by 64 bits, by swapping ever smaller off-diagonal blocks.
            size, mask = 32, np.uint64(0xFFFFFFFF)
            while size:
                for corner in range(0, 64, 2 * size):
                    for at in range(corner, corner + size):
                        change = ((square[at] >> np.uint64(size)) ^ square[at + size]) & mask
                        square[at] ^= change << np.uint64(size)
                        square[at + size] ^= change
                size >>= 1
                mask ^= mask << np.uint64(size)
            for at in range(64):
                calls[64 * word + at, group] = square[at]
