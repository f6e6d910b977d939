"""The depth of a pedigree, its rate of inbreeding, and its parts. Parents come first."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import spsolve_triangular

from genevalcli.compiled import Flags, Floats, Floats2, Longs, kernel
from genevalcli.pedigree.ancestry import inverse_root, mendelian_variances

# Relationships are found for this many animals at a time, to bound the memory.
BLOCK = 32


class Depths(NamedTuple):
    longest: Longs  # generations to the furthest known ancestor
    complete: Longs  # generations in which every ancestor is known
    equivalent: Floats  # the sum over known ancestors of (1/2)^generations


class Rate(NamedTuple):
    per_generation: float | None
    effective_size: float | None

    @classmethod
    def of(cls, rate: float) -> "Rate":
        known = bool(np.isfinite(rate))
        return cls(float(rate) if known else None, float(0.5 / rate) if rate > 1e-12 else None)


def depths(sire: Longs, dam: Longs) -> Depths:
    return Depths(*_depths(sire, dam))


def individual_rate(inbreeding: Floats, equivalent: Floats, selfing: bool) -> Rate:
    """The mean of 1 - (1 - F)^(1/(t - 1)), over animals with t of two or more.

    Without selfing, inbreeding starts a generation late. With it, t takes the place of t - 1.
    """
    deep = equivalent >= 2
    rates = 1 - (1 - inbreeding[deep]) ** (1 / (equivalent[deep] - (not selfing)))
    return Rate.of(rates.mean() if deep.any() else np.nan)


def generation_interval(sire: Longs, dam: Longs, born: Floats) -> float:
    """The mean age of sires and of dams at the birth of their progeny, averaged."""
    ages = [born - np.append(born, np.nan)[parent] for parent in (sire, dam)]
    means = [np.nanmean(age) for age in ages if np.isfinite(age).any()]
    return float(np.mean(means)) if means else np.nan


def trend_rate(inbreeding: Floats, born: Floats, interval: float) -> Rate:
    """From the regression of log(1 - F) on the time of birth."""
    dated = np.isfinite(born)
    if not dated.any() or not np.ptp(born[dated]) or not interval > 0:
        return Rate.of(np.nan)
    time = born[dated] - born[dated].mean()
    return Rate.of(-np.expm1(interval * (time @ np.log1p(-inbreeding[dated])) / (time @ time)))


def with_ancestors(sire: Longs, dam: Longs, animals: Longs, generations: int | None) -> Flags:
    """The animals and their ancestors, up to so many generations back."""
    limit = len(sire) if generations is None else min(generations, len(sire))
    distance = np.full(len(sire) + 1, limit + 1)
    distance[animals] = 0
    _spread_to_parents(sire, dam, distance)
    return distance[:-1] <= limit


def subset(sire: Longs, dam: Longs, kept: Flags) -> tuple[Longs, Longs]:
    """The parents of the kept animals, renumbered. A parent that is not kept becomes unknown."""
    number = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
    return number[sire[kept]], number[dam[kept]]


def relationships(sire: Longs, dam: Longs, inbreeding: Floats, animals: Longs) -> Floats2:
    """The animals' rows and columns of A, by two triangular solves with the root of A⁻¹."""
    kept = with_ancestors(sire, dam, animals, None)
    sire, dam = subset(sire, dam, kept)
    places = np.searchsorted(np.flatnonzero(kept), animals)
    root = inverse_root(sire, dam, mendelian_variances(sire, dam, inbreeding[kept]))
    root.sum_duplicates()
    matrix = np.empty((len(animals), len(animals)))
    for start in range(0, len(animals), BLOCK):
        block = places[start : start + BLOCK]
        units = np.zeros((len(sire), len(block)))
        units[block, np.arange(len(block))] = 1
        half = spsolve_triangular(root.T, units, lower=False)
        matrix[:, start : start + BLOCK] = spsolve_triangular(root, half)[places]
    return matrix


@kernel
def _depths(sire: Longs, dam: Longs) -> tuple[Longs, Longs, Floats]:
    # The last entry serves the unknown parent, and makes a founder's depths 0.
    longest, complete = np.full(len(sire) + 1, -1), np.full(len(sire) + 1, -1)
    equivalent = np.full(len(sire) + 1, -1.0)
    for animal in range(len(sire)):
        father, mother = sire[animal], dam[animal]
        longest[animal] = 1 + max(longest[father], longest[mother])
        complete[animal] = 1 + min(complete[father], complete[mother])
        equivalent[animal] = 1 + (equivalent[father] + equivalent[mother]) / 2
    return longest[:-1], complete[:-1], equivalent[:-1]


@kernel
def _spread_to_parents(sire: Longs, dam: Longs, distance: Longs) -> None:
    for animal in range(len(sire) - 1, -1, -1):
        for parent in (sire[animal], dam[animal]):
            distance[parent] = min(distance[parent], distance[animal] + 1)
