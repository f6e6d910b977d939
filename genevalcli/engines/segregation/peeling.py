"""Genotypes summed out, and drawn, along the trees of `Families` (Elston and Stewart 1971)."""

import math
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import (
    Flags,
    Floats,
    Floats2,
    Floats3,
    Indices,
    Indices2,
    helper,
    inner,
    kernel,
)
from genevalcli.engines.segregation.shapes import REACH, Density, far_out, looked_up
from genevalcli.model.segregation.form import Families

# Products of chances are moved into a sum of logs before they pass this, or its inverse.
TINY = 1e-100


class Locus(NamedTuple):
    """The parameters, as the kernels take them."""

    values: Floats  # by copies
    frequency: float
    average_effect: float
    variance: float  # its additive one
    polygenic: float
    inverse_scales: Floats  # by residual class


class Animals(NamedTuple):
    """A chain's state in the order of `Families`, and room to work in."""

    copies: Indices
    polygenic: Floats
    chances: Floats2  # of each genotype, in the conditional distribution that it was drawn from
    net: Floats  # by record: the response less every effect but the animal's
    change: Floats  # by record: what the curve adds to it
    follows: Floats  # the share of a shift in a block's head that each animal takes; otherwise 0
    # By span, for its root: the share of a change in its total that its polygenic value takes back,
    # otherwise 0; and the slope and the curvature of the log prior in that value.
    give: Floats2
    # By option, animal and copies: the chance of all that is in its subtree. A block's animals take
    # the first rows, which stay in cache.
    evidence: Floats3
    parts: Floats
    errors: Floats  # by record
    precisions: Floats
    line: Indices2  # some pivots' blocks, and the copies proposed for them and their parents
    within: Flags


@helper
def gamete(families: Families, animal: int, side: int, copies: int, frequency: float) -> float:
    """The chance that a parent with so many copies passes one on."""
    share = families.shares[animal, side]
    return share * copies + (1 - 2 * share) * frequency


@helper
def from_parent(
    families: Families, animals: Animals, animal: int, side: int, frequency: float
) -> float:
    copies = animals.copies[families.parents[animal, side]]
    return gamete(families, animal, side, copies, frequency)


@helper
def inherits(copies: int, first: float, second: float) -> float:
    if copies == 1:
        return first * (1 - second) + second * (1 - first)
    return first * second if copies == 2 else (1 - first) * (1 - second)


@helper
def parent_average(families: Families, values: Floats, animal: int) -> float:
    parents, shares = families.parents, families.shares
    first = shares[animal, 0] * values[parents[animal, 0]]
    return first + shares[animal, 1] * values[parents[animal, 1]]


@helper
def _given_way(
    animals: Animals, locus: Locus, span: int, root: int, shift: float, copies: int
) -> tuple[float, float]:
    """The genotype's value less what the polygenic one takes back, and the log prior of that."""
    give, value = animals.give, locus.values[copies]
    change = value - locus.values[animals.copies[root]] + shift * animals.follows[root]
    back = give[span, 0] * change
    return value - back, -back * (give[span, 1] + give[span, 2] * back / 2)


@inner
def peel(
    families: Families,
    animals: Animals,
    locus: Locus,
    density: Density,
    block: int,
    shift: float,
    evidence: Floats2,
) -> float:
    """The log chance of the records, typings and pivots in a block, given all outside.

    It lacks the residuals' scales. Polygenic values are taken to have followed a `shift`.
    """
    logged, product, p, table = 0.0, 1.0, locus.frequency, density.table
    unknown, one, filled = np.uint64(len(families.level)), np.uint64(1), np.uint64(0)
    for span in range(families.block_starts[block], families.block_starts[block + 1]):
        start, end = np.uint64(families.spans[span, 0]), np.uint64(families.spans[span, 1])
        for i in range(start, end):
            seen = families.typed[i]
            e0, e1 = families.typing_chances[seen, 0], families.typing_chances[seen, 1]
            e2 = families.typing_chances[seen, 2]
            low, middle, high = locus.values[0], locus.values[1], locus.values[2]
            if i == start and animals.give[span, 0]:
                low, x0 = _given_way(animals, locus, span, i, shift, 0)
                middle, x1 = _given_way(animals, locus, span, i, shift, 1)
                high, x2 = _given_way(animals, locus, span, i, shift, 2)
                x = max(x0, x1, x2)
                e0, e1, e2 = e0 * math.exp(x0 - x), e1 * math.exp(x1 - x), e2 * math.exp(x2 - x)
                logged += x
            value = animals.polygenic[i] + shift * animals.follows[i]
            for at in range(families.record_starts[i], families.record_starts[i + one]):
                scale = locus.inverse_scales[families.residual_class[at]]
                step = families.loading[at] * scale
                x = (animals.net[at] + animals.change[at]) * scale - step * value
                x0, x1, x2 = x - step * low, x - step * middle, x - step * high
                if max(abs(x0), abs(x1), abs(x2)) < REACH - 1:
                    e0 *= looked_up(table, REACH, x0)
                    e1 *= looked_up(table, REACH, x1)
                    e2 *= looked_up(table, REACH, x2)
                else:
                    x0, x1 = (
                        far_out(density, x0, animals.parts),
                        far_out(density, x1, animals.parts),
                    )
                    x2 = far_out(density, x2, animals.parts)
                    x = max(x0, x1, x2)
                    e0, e1, e2 = e0 * math.exp(x0 - x), e1 * math.exp(x1 - x), e2 * math.exp(x2 - x)
                    logged += x
                if not (min(e0, e1, e2) > TINY and max(e0, e1, e2) < 1e10):
                    x = max(e0, e1, e2)
                    e0, e1, e2 = max(e0 / x, TINY), max(e1 / x, TINY), max(e2 / x, TINY)
                    logged += math.log(x)
            if families.is_pivot[i]:
                copies = animals.copies[i]
                e0, e1, e2 = e0 * (copies == 0), e1 * (copies == 1), e2 * (copies == 2)
            evidence[filled, 0], evidence[filled, 1], evidence[filled, 2] = e0, e1, e2
            filled += one

        for back in range(end - start):
            i, row = end - one - np.uint64(back), filled - one - np.uint64(back)
            first, parent = from_parent(families, animals, i, 0, p), families.parents[i, 1]
            # The chance of the subtree, if the second parent passes on no copy, and if one.
            without = (1 - first) * evidence[row, 0] + first * evidence[row, 1]
            with_one = (1 - first) * evidence[row, 1] + first * evidence[row, 2]
            within = (parent >= start) & (not families.is_pivot[parent])
            second = from_parent(families, animals, i, 1, p)
            second = 0.5 if within else second
            total = (1 - second) * without + second * with_one
            product *= total
            if not TINY < product < 1e100:
                if not total > 0:
                    return -np.inf
                logged, product = logged + math.log(product), 1.0
            # A root's message goes to a row of zeros, which is faster than a branch.
            target, inverse = row - (i - np.uint64(parent)) if within else unknown, 1 / total
            for copies in range(3):
                second = gamete(families, i, 1, copies, p)
                evidence[target, copies] *= ((1 - second) * without + second * with_one) * inverse
    return logged + math.log(product)


@inner
def draw_down(
    families: Families,
    animals: Animals,
    locus: Locus,
    block: int,
    evidence: Floats2,
    generator: np.random.Generator,
) -> None:
    """Draw the genotypes that `peel` summed out."""
    filled = np.uint64(0)
    for span in range(families.block_starts[block], families.block_starts[block + 1]):
        root = families.spans[span, 0]
        before = locus.values[animals.copies[root]]
        for i in range(root, families.spans[span, 1]):
            row, filled = filled, filled + np.uint64(1)
            if families.is_pivot[i]:
                continue
            first = from_parent(families, animals, i, 0, locus.frequency)
            second = from_parent(families, animals, i, 1, locus.frequency)
            none = (1 - first) * (1 - second) * evidence[row, 0]
            one = (first * (1 - second) + second * (1 - first)) * evidence[row, 1]
            two = first * second * evidence[row, 2]
            total = none + one + two
            point = generator.random() * total
            animals.copies[i] = np.int64(point >= none) + np.int64(
                (point >= none + one) & (two > 0)
            )
            animals.chances[i, 0], animals.chances[i, 1] = none / total, one / total
            animals.chances[i, 2] = two / total
        change = locus.values[animals.copies[root]] - before
        animals.polygenic[root] -= animals.give[span, 0] * change


@kernel
def log_likelihood(families: Families, animals: Animals, locus: Locus, density: Density) -> float:
    """Given the pivots' genotypes and all polygenic values. It leaves the first `evidence`."""
    return peel(families, animals, locus, density, len(families.heads), 0.0, animals.evidence[0])
