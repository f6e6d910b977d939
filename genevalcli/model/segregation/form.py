"""A locus that adds -a, d or a to the records of an animal with 0, 1 or 2 copies of an allele."""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Indices, Indices2, Longs

# The places in a vector of parameters. One variance for each residual class comes last.
ADDITIVE, DOMINANCE, FREQUENCY, POLYGENIC, DF, SKEW, CURVATURE, RESIDUAL = range(8)
UNTYPED = 3
NAME = "major_gene"

_N = TypeVar("_N", float, np.ndarray)


class Families(NamedTuple):
    """The pedigree, cut so that genotypes can be summed out exactly.

    Every mating has a parent that is a pivot or unknown. Given the pivots' genotypes the other
    parents link the animals into trees, which end at any pivot. Animals are numbered so that each
    is followed by its subtree, and one more number stands for an unknown parent.
    """

    level: Indices  # by animal, in the polygenic effect
    parents: Indices2  # the first is a pivot or unknown
    shares: Floats2  # of each parent's value; the rest of its gamete comes from the base
    mendelian: Floats  # the variance of the animal's own part, over the polygenic variance
    is_pivot: Flags  # true for the unknown parent too
    pivots: Indices
    subtree_end: Indices
    typed: Indices  # the copies that were seen, or `UNTYPED`
    typing_chances: Floats2  # by what was seen and the true copies
    record_starts: Indices  # by animal. What follows is by record, in their order.
    record: Indices
    loading: Floats  # what the record gains from a unit of genetic value
    residual_class: Indices
    departure: Floats  # from the least-squares fit of the fixed effects
    # A block is a pivot, or two mates, with all whose genotypes depend on theirs.
    # After those with heads comes the whole pedigree, and then room for a union of blocks.
    heads: Indices2
    block_starts: Indices
    spans: Indices2  # by block: the first animal and the end of each subtree
    son_starts: Indices  # by pivot
    sons: Indices  # the blocks of the pivots whose first parent it is
    founding: Indices  # the blocks of the pivots with such sons, and many progeny


@dataclass(frozen=True)
class Typings:
    alleles: tuple[str, str]  # the second is counted
    copies: Longs  # by level of the polygenic effect, or `UNTYPED`
    error_rate: float
    conflicts: int


@dataclass(frozen=True)
class MajorGene:
    term: int  # the polygenic effect
    families: Families
    mean: Floats  # by fixed equation: the change that adds 1 to every record
    unit: float  # of its effects, in the trait's own
    held: dict[int, float]  # by place
    degree: float | None  # d over a, if the action sets it
    effect_sds: tuple[float, float]  # these three are the priors
    frequency_counts: tuple[float, float]
    chance_present: float
    typings: Typings | None


def average_effect(a: _N, d: _N, p: _N) -> _N:
    """Of one more copy, in a population in Hardy-Weinberg proportions."""
    return a + d * (1 - 2 * p)


def locus_mean(a: _N, d: _N, p: _N) -> _N:
    return a * (2 * p - 1) + 2 * p * (1 - p) * d


def locus_variances(a: _N, d: _N, p: _N) -> tuple[_N, _N]:
    """The additive one, and that of dominance."""
    heterozygotes = 2 * p * (1 - p)
    return heterozygotes * average_effect(a, d, p) ** 2, (heterozygotes * d) ** 2
