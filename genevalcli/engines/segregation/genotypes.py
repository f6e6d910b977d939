"""A round of draws of the genotypes."""

import math

import numpy as np

from genevalcli.compiled import Longs, inner, kernel
from genevalcli.engines.segregation.blocks import draw_block
from genevalcli.engines.segregation.lineages import move_lineage
from genevalcli.engines.segregation.peeling import (
    Animals,
    Locus,
    draw_down,
    from_parent,
    gamete,
    inherits,
    parent_average,
)
from genevalcli.engines.segregation.shapes import Density
from genevalcli.model.segregation.form import Families

# In a round. Most tries propose no change, and cost nothing.
LINEAGE_TRIES = 2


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
        after = inherits(new, first, second) * families.typing_chances[families.typed[i], new]
        before = inherits(old, first, second) * families.typing_chances[families.typed[i], old]
        shift, child = locus.values[old] - locus.values[new], i + 1
        own = values[i] - parent_average(families, values, i)
        squares = shift * (2 * own + shift) / families.mendelian[i]
        while after > 0 and child < families.subtree_end[i]:
            first, copies = from_parent(families, animals, child, 0, p), animals.copies[child]
            after *= inherits(copies, first, gamete(families, child, 1, new, p))
            before *= inherits(copies, first, gamete(families, child, 1, old, p))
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
    usual: float,
    generator: np.random.Generator,
) -> None:
    """The first `evidence` must be that of the whole pedigree."""
    odds = np.empty(3)
    draw_down(families, animals, locus, len(families.heads), animals.evidence[0], generator)
    for at in range(len(animals.precisions)):
        animals.precisions[at] = locus.inverse_scales[families.residual_class[at]] ** 2
    for at in range(LINEAGE_TRIES * len(families.founding)):
        block = np.int64(families.founding[at % len(families.founding)])
        move_lineage(families, animals, locus, density, block, usual, odds, generator)
    for block in range(len(families.heads)):
        draw_block(families, animals, locus, density, block, odds, generator)
    _trade(families, animals, locus, generator)


@kernel
def drop_genes(
    families: Families,
    animals: Animals,
    order: Longs,
    frequency: float,
    generator: np.random.Generator,
) -> None:
    """Draw every genotype by Mendel's law alone. Parents come first in the `order`."""
    for i in order:
        animals.copies[i] = 0
        for side in range(2):
            passed = from_parent(families, animals, i, side, frequency)
            animals.copies[i] += generator.random() < passed
