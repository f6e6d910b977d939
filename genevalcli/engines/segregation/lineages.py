"""Change the genotypes of a pivot and of the pivots that descend from it, all at once.

A sire and his sons and grandsons hold each other's genotypes in place, by Mendel's law and because
their totals are known. The new ones are proposed down the line, and the exact odds then decide.
"""

import math

import numpy as np

from genevalcli.compiled import Floats, Indices, helper, inner
from genevalcli.engines.segregation.blocks import choose, follow, loosen, shift_block
from genevalcli.engines.segregation.peeling import (
    Animals,
    Locus,
    draw_down,
    gamete,
    inherits,
    parent_average,
    peel,
)
from genevalcli.engines.segregation.shapes import Density
from genevalcli.model.segregation.form import Families

# The spread of a family shows whether its parent is heterozygous. Below the head, the log odds of a
# proposal that changes this fall by 1 for so many progeny, down to a limit.
PROGENY_PER_UNIT, MOST_UNITS = 60, 2.5


@inner
def _proposal(
    families: Families,
    block: int,
    wary: bool,
    copies: int,
    of_parent: int,
    own: float,
    step: float,
    usual: float,
    polygenic: float,
    odds: Floats,
) -> None:
    """Log odds for a pivot with so many `copies`, and `own` as its Mendelian sampling term."""
    pivot, progeny = (
        families.pivots[block],
        families.block_starts[block + 1] - families.block_starts[block],
    )
    passed = gamete(families, pivot, 0, of_parent, usual)
    for new in range(3):
        squared = (own + step * (copies - new)) ** 2 / (families.mendelian[pivot] * polygenic)
        odds[new] = np.log(inherits(new, passed, usual)) - squared / 2
        odds[new] -= (
            wary * ((new == 1) != (copies == 1)) * min(progeny / PROGENY_PER_UNIT, MOST_UNITS)
        )


@helper
def _gather(families: Families, animals: Animals, line: Indices, news: Indices) -> int:
    """Make one block of those of the pivots that change, and of the dams of all in the line."""
    spans, within, union = families.spans, animals.within, len(families.heads) + 1
    first = end = np.int64(families.block_starts[union])
    for at in range(len(line)):
        pivot, block = families.pivots[line[at]], np.int64(line[at])
        dam = families.parents[pivot, 1]
        if not families.is_pivot[dam]:
            spans[end, 0], spans[end, 1] = dam, families.subtree_end[dam]
            end += 1
        if news[at] != animals.copies[pivot]:
            for span in range(families.block_starts[block], families.block_starts[block + 1]):
                spans[end, 0], spans[end, 1] = spans[span, 0], spans[span, 1]
                end += 1
    for span in range(first, end):
        for i in range(spans[span, 0] + 1, spans[span, 1]):
            within[i] = True
    kept = first
    for span in range(first, end):
        if not within[spans[span, 0]]:
            within[spans[span, 0]] = True
            spans[kept, 0], spans[kept, 1] = spans[span, 0], spans[span, 1]
            kept += 1
    for span in range(first, kept):
        for i in range(spans[span, 0], spans[span, 1]):
            within[i] = False
    families.block_starts[union + 1] = kept
    return union


@helper
def _swap(families: Families, animals: Animals, line: Indices, news: Indices) -> None:
    for at in range(len(line)):
        pivot = families.pivots[line[at]]
        animals.copies[pivot], news[at] = news[at], animals.copies[pivot]


@inner
def move_lineage(
    families: Families,
    animals: Animals,
    locus: Locus,
    density: Density,
    block: int,
    usual: float,
    odds: Floats,
    generator: np.random.Generator,
) -> None:
    """`usual` is the allele's usual frequency among mates."""
    copies, values, follows = animals.copies, animals.polygenic, animals.follows
    line, news, low, middle = animals.line[0], animals.line[1], locus.values[0], locus.values[1]
    step = (1 - usual) * (middle - low) + usual * (locus.values[2] - middle)
    line[0], at, size, log_odds = block, 0, 1, 0.0
    while at < size:
        own = np.int64(line[at])
        pivot = families.pivots[own]
        parent, old = families.parents[pivot, 0], np.int64(copies[pivot])
        term = values[pivot] - parent_average(families, values, pivot)
        term -= families.shares[pivot, 0] * follows[parent]
        of_parent = np.int64(animals.line[2, at] if at else copies[parent])
        _proposal(families, own, at > 0, old, of_parent, term, step, usual, locus.polygenic, odds)
        new = choose(odds, generator.random())
        if at == 0 and new == old:
            return
        news[at], follows[pivot] = new, step * (old - new)
        log_odds -= math.log(odds[new])
        for place in range(families.son_starts[own], families.son_starts[own + (new != old)]):
            line[size], animals.line[2, size] = families.sons[place], new
            size += 1
        at += 1

    line, news = line[:size], news[:size]
    union = _gather(families, animals, line, news)
    slope, stiffness, _, _ = follow(families, animals, union)
    log_odds += (slope - stiffness / 2) / locus.polygenic
    for at in range(size):  # The way back.
        own = np.int64(line[at])
        son = families.pivots[own]
        parent = families.parents[son, 0]
        term = values[son] + follows[son] + families.shares[son, 0] * follows[parent]
        term -= parent_average(families, values, son) + parent_average(families, follows, son)
        new, of_parent = np.int64(news[at]), np.int64(copies[parent])
        _proposal(families, own, at > 0, new, of_parent, term, step, usual, locus.polygenic, odds)
        choose(odds, 0.0)
        log_odds += np.log(odds[copies[son]])
    loosen(families, animals, locus, union)
    _swap(families, animals, line, news)
    log_odds += peel(families, animals, locus, density, union, 1.0, animals.evidence[1])
    _swap(families, animals, line, news)
    if log_odds > -np.inf:
        log_odds -= peel(families, animals, locus, density, union, 0.0, animals.evidence[0])
    kept = generator.standard_exponential() > -log_odds
    if kept:
        _swap(families, animals, line, news)
        draw_down(families, animals, locus, union, animals.evidence[1], generator)
    shift_block(families, animals, union, 1.0 * kept)
