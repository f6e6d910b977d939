"""Draws of the genotypes, with the polygenic values that trade against them.

A sire with many progeny could never change genotype given theirs. Janss, Thompson and van Arendonk
(1995) draw him together with his final progeny. His daughters would still hold him, so here his
block has all his descendants as far as the next pivots. Their mean also fixes his total value, so
his polygenic value makes up for the change, and theirs follow.
"""

import math

import numpy as np

from genevalcli.compiled import Floats, Indices2, helper, inner, kernel
from genevalcli.engines.segregation.peeling import (
    Animals,
    Locus,
    draw_down,
    from_parent,
    gamete,
    parent_average,
    peel,
)
from genevalcli.engines.segregation.shapes import CORE_REACH, REACH, Density, far_out, looked_up
from genevalcli.model.segregation.form import Families

# Where the progeny's genotypes are known, there is nothing to make up for.
SHARE_UNCOMPENSATED = 0.1


@inner
def _follow(
    families: Families,
    animals: Animals,
    head: int,
    spans: Indices2,
    precisions: Floats,
    errors: Floats,
) -> tuple[float, float, float, float]:
    """Fill in `follows`. Returns the slope and curvature in a shift of the log prior, for a
    variance of 1, and those of the log-likelihood for these `errors`, by record."""
    follows, values = animals.follows, animals.polygenic
    follows[head] = 1.0
    slope = stiffness = score = information = 0.0
    for span in range(len(spans)):
        for i in range(spans[span, 0], spans[span, 1]):
            inherited = parent_average(families, follows, i)
            if families.is_pivot[i]:
                gap = (follows[i] - inherited) / families.mendelian[i]
                slope -= gap * (values[i] - parent_average(families, values, i))
                stiffness += gap * (follows[i] - inherited)
            else:
                follows[i] = inherited
            for at in range(families.record_starts[i], families.record_starts[i + 1]):
                step = follows[i] * families.loading[at]
                score += step * precisions[at] * errors[at]
                information += step * precisions[at] * step
    return slope, stiffness, score, information


@inner
def _shift(
    families: Families, animals: Animals, spans: Indices2, shift: float, errors: Floats
) -> None:
    for span in range(len(spans)):
        for i in range(spans[span, 0], spans[span, 1]):
            change, animals.follows[i] = shift * animals.follows[i], 0.0
            animals.polygenic[i] += change
            for at in range(families.record_starts[i], families.record_starts[i + 1]):
                errors[at] -= change * families.loading[at]


@helper
def _effect_on_progeny(
    families: Families, animals: Animals, locus: Locus, head: int, spans: Indices2
) -> float:
    """Of one more copy in the head, given the mates that are outside the block."""
    passed, count = locus.frequency, 1.0
    for span in range(len(spans)):
        child = spans[span, 0]
        side = np.int64(families.parents[child, 0] == head)
        if child != head and families.parents[child, side] != head:
            passed += from_parent(families, animals, child, side, locus.frequency)
            count += 1
    values, mates = locus.values, passed / count
    return (1 - mates) * (values[1] - values[0]) + mates * (values[2] - values[1])


@helper
def _inherits(copies: int, first: float, second: float) -> float:
    if copies == 1:
        return first * (1 - second) + second * (1 - first)
    return first * second if copies == 2 else (1 - first) * (1 - second)


@inner
def _trade(
    families: Families, animals: Animals, locus: Locus, generator: np.random.Generator
) -> None:
    """Offer each animal another genotype, with the polygenic value that leaves its records' fit."""
    values, p = animals.polygenic, locus.frequency
    for i in range(len(families.level)):
        if families.is_pivot[i]:
            continue
        point, old = 2 * generator.random(), np.int64(animals.copies[i])
        new = (old + 1 + int(point)) % 3
        first = from_parent(families, animals, i, 0, p)
        second = from_parent(families, animals, i, 1, p)
        after = _inherits(new, first, second) * families.typing_chances[families.typed[i], new]
        before = _inherits(old, first, second) * families.typing_chances[families.typed[i], old]
        shift, child = locus.values[old] - locus.values[new], i + 1
        own = values[i] - parent_average(families, values, i)
        squares = shift * (2 * own + shift) / families.mendelian[i]
        while after > 0 and child < families.subtree_end[i]:
            first, copies = from_parent(families, animals, child, 0, p), animals.copies[child]
            after *= _inherits(copies, first, gamete(families, child, 1, new, p))
            before *= _inherits(copies, first, gamete(families, child, 1, old, p))
            own = values[child] - parent_average(families, values, child)
            step = -shift * families.shares[child, 1]
            squares += step * (2 * own + step) / families.mendelian[child]
            child = np.int64(families.subtree_end[child])
        if after > 0 and (point % 1) * before < after * math.exp(-squares / (2 * locus.polygenic)):
            animals.copies[i] = new
            values[i] += shift


@kernel
def draw_genotypes(
    families: Families,
    animals: Animals,
    locus: Locus,
    density: Density,
    everyone: Indices2,
    precisions: Floats,
    errors: Floats,
    share: float,
    generator: np.random.Generator,
) -> None:
    """The first `evidence` must be that of the whole pedigree. The last arrays are work space."""
    copies, odds = animals.copies, np.empty(3)
    draw_down(families, animals, locus.frequency, everyone, animals.evidence[0], generator)
    for at in range(len(precisions)):
        precisions[at] = locus.inverse_scales[families.residual_class[at]] ** 2
    for block in range(len(families.heads)):
        if generator.random() > share:
            continue
        head, mate = np.int64(families.heads[block, 0]), np.int64(families.heads[block, 1])
        spans = families.spans[families.block_starts[block] : families.block_starts[block + 1]]
        old, of_mate, alone = np.int64(copies[head]), copies[mate], mate == len(families.level)
        slope = stiffness = step = 0.0
        if alone and generator.random() > SHARE_UNCOMPENSATED:
            slope, stiffness, _, seen = _follow(families, animals, head, spans, precisions, errors)
            slope, stiffness = slope / locus.polygenic, stiffness / locus.polygenic
            step = _effect_on_progeny(families, animals, locus, head, spans)
            step *= seen / (seen + stiffness)
        # Two mates can only keep their genotypes or swap them.
        for new in range(3):
            odds[new], shift = -np.inf, step * (old - new)
            if alone or new in (old, np.int64(of_mate)):
                copies[head], copies[mate] = new, 0 if alone else old + of_mate - new
                odds[new] = shift * (slope - stiffness * shift / 2) + peel(
                    families, animals, locus, density, spans, shift, animals.evidence[new]
                )
        highest, total, new = max(odds[0], odds[1], odds[2]), 0.0, old
        for option in range(3):
            odds[option] = math.exp(odds[option] - highest)
            total += odds[option]
            if generator.random() * total < odds[option]:
                new = option
        for option in range(3 * alone):
            animals.chances[head, option] = odds[option] / total
        copies[head], copies[mate] = new, 0 if alone else old + of_mate - new
        draw_down(families, animals, locus.frequency, spans, animals.evidence[new], generator)
        _shift(families, animals, spans, step * (old - new), errors)
    _trade(families, animals, locus, generator)


@kernel
def draw_residuals(
    families: Families,
    animals: Animals,
    locus: Locus,
    density: Density,
    precisions: Floats,
    errors: Floats,
    share: float,
    generator: np.random.Generator,
) -> None:
    """Draw each residual's offset and weight, which leave normal `errors` with these `precisions`.

    Then shift each pivot with its block, which single-site steps would be slow to do.
    """
    parts, df = animals.parts, density.df
    for i in range(len(families.level)):
        value = animals.polygenic[i] + locus.values[animals.copies[i]]
        for at in range(families.record_starts[i], families.record_starts[i + 1]):
            scale = locus.inverse_scales[families.residual_class[at]]
            x = (animals.net[at] + animals.change[at] - families.loading[at] * value) * scale
            near, total = abs(x) < REACH - 1, 0.0
            if not near:
                far_out(density, x, parts)
            for part in range(len(density.offsets)):
                if near:
                    core = looked_up(density.core, CORE_REACH, x - density.offsets[part])
                    parts[part] = density.chances[part] * core
                total += parts[part]
                parts[part] = total
            point, chosen = generator.random() * total, 0
            for part in range(len(density.offsets) - 1):
                chosen += parts[part] <= point
            x -= density.offsets[chosen]
            errors[at], precisions[at] = x / scale, (scale / density.width) ** 2
            if df < np.inf:
                weight = 2 * generator.standard_gamma((df + 1) / 2)
                precisions[at] *= weight / (df + (x / density.width) ** 2)
    for block in range(len(families.pivots)):
        if generator.random() > share:
            continue
        head = np.int64(families.pivots[block])
        spans = families.spans[families.block_starts[block] : families.block_starts[block + 1]]
        slope, stiffness, score, seen = _follow(families, animals, head, spans, precisions, errors)
        precision = stiffness / locus.polygenic + seen
        shift = slope / locus.polygenic + score + generator.standard_normal() * math.sqrt(precision)
        _shift(families, animals, spans, shift / precision, errors)
