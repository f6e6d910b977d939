"""Change the genotypes of a pivot and of the pivots that descend from it, all at once.

A sire and his sons and grandsons hold each other's genotypes in place, by Mendel's law and because
their totals are known. The new ones are proposed down the line, and the exact odds then decide.
"""

import math

import numpy as np

from genevalcli.compiled import Floats, Indices, helper, inner
from genevalcli.engines.segregation.blocks import choose, follow, shift_block
from genevalcli.engines.segregation.peeling import (
    Animals,
    Locus,
    draw_down,
    from_parent,
    gamete,
    inherits,
    parent_average,
    peel,
)
from genevalcli.engines.segregation.shapes import Density
from genevalcli.model.segregation.form import Families

# The spread of a family shows whether its parent is heterozygous. The log odds of a proposal that
# changes this fall by 1 for so many progeny, down to a limit.
PROGENY_PER_UNIT, MOST_UNITS = 60, 2.5


@inner
def _proposal(
    families: Families,
    block: int,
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
        odds[new] -= ((new == 1) != (copies == 1)) * min(progeny / PROGENY_PER_UNIT, MOST_UNITS)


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
    line, news, head = animals.line[0], animals.line[1], families.pivots[block]
    line[0], news[0] = block, (copies[head] + 1 + np.int64(generator.random() < 0.5)) % 3
    if not inherits(news[0], from_parent(families, animals, head, 0, locus.frequency), 0.5) > 0:
        return
    step = (1 - usual) * (locus.values[1] - locus.values[0]) + usual * (
        locus.values[2] - locus.values[1]
    )
    at, size, log_odds = 0, 1, 0.0
    while at < size:
        parent, new = families.pivots[line[at]], np.int64(news[at])
        follows[parent] = step * (np.int64(copies[parent]) - new)
        end = families.son_starts[line[at] + (new != copies[parent])]
        for place in range(families.son_starts[line[at]], end):
            own = np.int64(families.sons[place])
            son = families.pivots[own]
            term = (
                values[son]
                - parent_average(families, values, son)
                - families.shares[son, 0] * follows[parent]
            )
            _proposal(
                families, own, np.int64(copies[son]), new, term, step, usual, locus.polygenic, odds
            )
            line[size], news[size] = own, choose(odds, generator.random())
            log_odds -= math.log(odds[news[size]])
            size += 1
        at += 1

    line, news = line[:size], news[:size]
    union = _gather(families, animals, line, news)
    slope, stiffness, _, _ = follow(families, animals, union)
    log_odds += (slope - stiffness / 2) / locus.polygenic
    for at in range(1, size):  # The way back.
        own = np.int64(line[at])
        son = families.pivots[own]
        parent = families.parents[son, 0]
        term = values[son] + follows[son] + families.shares[son, 0] * follows[parent]
        term -= parent_average(families, values, son) + parent_average(families, follows, son)
        _proposal(
            families,
            own,
            np.int64(news[at]),
            np.int64(copies[parent]),
            term,
            step,
            usual,
            locus.polygenic,
            odds,
        )
        choose(odds, 0.0)
        log_odds += np.log(odds[copies[son]])
    _swap(families, animals, line, news)
    log_odds += peel(families, animals, locus, density, union, 1.0, animals.evidence[1])
    _swap(families, animals, line, news)
    if log_odds > -np.inf:
        log_odds -= peel(families, animals, locus, density, union, 0.0, animals.evidence[0])
    kept = generator.standard_exponential() > -log_odds
    if kept:
        _swap(families, animals, line, news)
        draw_down(families, animals, locus.frequency, union, animals.evidence[1], generator)
    shift_block(families, animals, union, 1.0 * kept)
