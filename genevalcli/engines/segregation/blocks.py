"""A pivot's genotype, drawn with those of its block and the polygenic values that trade against it.

A sire with many progeny could never change genotype given theirs. Janss, Thompson and van Arendonk
(1995) draw him together with his final progeny. His daughters would still hold him, so here his
block has all his descendants as far as the next pivots. Their mean also fixes his total value, so
his polygenic value makes up for the change, and theirs follow. His progeny's own polygenic values
have adapted to his genotype and would hold it too, so each gives way as its total changes.
"""

import math

import numpy as np

from genevalcli.compiled import Floats, helper, inner
from genevalcli.engines.segregation.peeling import (
    Animals,
    Locus,
    draw_down,
    from_parent,
    parent_average,
    peel,
)
from genevalcli.engines.segregation.shapes import Density
from genevalcli.model.segregation.form import Families

# Where the progeny's genotypes are known, there is nothing for a polygenic value to make up for.
SHARE_UNCOMPENSATED = 0.1


@inner
def follow(families: Families, animals: Animals, block: int) -> tuple[float, float, float, float]:
    """Pass the pivots' `follows` down.

    Returns the slope and the curvature, in a shift along them, of the log prior for a variance of
    1 and of the log-likelihood of the `errors`.
    """
    follows, values, precisions = animals.follows, animals.polygenic, animals.precisions
    slope = stiffness = score = information = 0.0
    for span in range(families.block_starts[block], families.block_starts[block + 1]):
        for i in range(families.spans[span, 0], families.spans[span, 1]):
            inherited = parent_average(families, follows, i)
            if families.is_pivot[i]:
                gap = (follows[i] - inherited) / families.mendelian[i]
                slope -= gap * (values[i] - parent_average(families, values, i))
                stiffness += gap * (follows[i] - inherited)
            else:
                follows[i] = inherited
            for at in range(families.record_starts[i], families.record_starts[i + 1]):
                step = follows[i] * families.loading[at]
                score += step * precisions[at] * animals.errors[at]
                information += step * precisions[at] * step
    return slope, stiffness, score, information


@inner
def loosen(families: Families, animals: Animals, locus: Locus, block: int) -> None:
    """Set each root's `give`, as its regression on its records. With normal residuals that is as
    good as integrating its polygenic value out.

    A pivot and its dam stay firm, since proposals for pivots depend on them.
    """
    values, give = animals.polygenic, animals.give
    for span in range(families.block_starts[block], families.block_starts[block + 1]):
        root = np.int64(families.spans[span, 0])
        firm, child, seen = families.is_pivot[root], root + 1, 0.0
        stiffness = 1 / families.mendelian[root]
        slope = -stiffness * (values[root] - parent_average(families, values, root))
        while child < families.spans[span, 1]:
            pull = families.shares[child, 1] / families.mendelian[child]
            slope += pull * (values[child] - parent_average(families, values, child))
            stiffness += pull * families.shares[child, 1]
            firm |= families.is_pivot[child]
            child = np.int64(families.subtree_end[child])
        for at in range(families.record_starts[root], families.record_starts[root + 1]):
            seen += animals.precisions[at] * families.loading[at] ** 2
        give[span, 1], give[span, 2] = slope / locus.polygenic, stiffness / locus.polygenic
        give[span, 0] = 0.0 if firm else seen / (seen + give[span, 2])


@inner
def shift_block(families: Families, animals: Animals, block: int, shift: float) -> None:
    """It clears `follows` and `give`."""
    for span in range(families.block_starts[block], families.block_starts[block + 1]):
        root = families.spans[span, 0]
        animals.follows[root] *= 1 - animals.give[span, 0]
        animals.give[span, 0] = 0.0
        for i in range(root, families.spans[span, 1]):
            change, animals.follows[i] = shift * animals.follows[i], 0.0
            animals.polygenic[i] += change
            for at in range(families.record_starts[i], families.record_starts[i + 1]):
                animals.errors[at] -= change * families.loading[at]


@helper
def _effect_on_progeny(families: Families, animals: Animals, locus: Locus, block: int) -> float:
    """Of one more copy in the head, given the mates that are outside the block."""
    head, passed, count = families.heads[block, 0], locus.frequency, 1.0
    for span in range(families.block_starts[block], families.block_starts[block + 1]):
        child = families.spans[span, 0]
        side = np.int64(families.parents[child, 0] == head)
        if child != head and families.parents[child, side] != head:
            passed += from_parent(families, animals, child, side, locus.frequency)
            count += 1
    values, mates = locus.values, passed / count
    return (1 - mates) * (values[1] - values[0]) + mates * (values[2] - values[1])


@inner
def choose(odds: Floats, point: float) -> int:
    """Turn three log odds into chances, and return the one that `point` falls in."""
    highest, total = max(odds[0], odds[1], odds[2]), 0.0
    for option in range(3):
        odds[option] = math.exp(odds[option] - highest)
        total += odds[option]
    for option in range(3):
        odds[option] /= total
    return np.int64(point >= odds[0]) + np.int64(point >= odds[0] + odds[1] and odds[2] > 0)


@inner
def draw_block(
    families: Families,
    animals: Animals,
    locus: Locus,
    density: Density,
    block: int,
    odds: Floats,
    generator: np.random.Generator,
) -> None:
    """Two mates can only keep their genotypes or swap them."""
    copies, head, mate = animals.copies, families.heads[block, 0], families.heads[block, 1]
    old, of_mate, alone = (
        np.int64(copies[head]),
        np.int64(copies[mate]),
        block < len(families.pivots),
    )
    slope = stiffness = step = 0.0
    if alone and generator.random() > SHARE_UNCOMPENSATED:
        animals.follows[head] = 1.0
        slope, stiffness, _, seen = follow(families, animals, block)
        slope, stiffness = slope / locus.polygenic, stiffness / locus.polygenic
        step = _effect_on_progeny(families, animals, locus, block) * seen / (seen + stiffness)
    loosen(families, animals, locus, block)
    for new in range(3):
        odds[new], shift = -np.inf, step * (old - new)
        if alone or new in (old, of_mate):
            copies[head], copies[mate] = new, 0 if alone else old + of_mate - new
            odds[new] = shift * (slope - stiffness * shift / 2) + peel(
                families, animals, locus, density, block, shift, animals.evidence[new]
            )
    new = choose(odds, generator.random())
    for option in range(3 * alone):
        animals.chances[head, option] = odds[option]
    copies[head], copies[mate] = new, 0 if alone else old + of_mate - new
    draw_down(families, animals, locus, block, animals.evidence[new], generator)
    shift_block(families, animals, block, step * (old - new))
