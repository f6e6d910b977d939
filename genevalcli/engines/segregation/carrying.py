"""Carry the polygenic values along with a change in the parameters.

Records say much of an animal's total genetic value, and little of how it splits between gene and
polygenes. So a pivot keeps its total. Any other animal keeps the place of its Mendelian sampling
term in a normal approximation to that term's posterior, in which the gene counts as more polygenes.
The approximation affects only how often a change is accepted.
"""

import math
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, kernel
from genevalcli.engines.segregation.peeling import TINY, Animals, Locus, parent_average
from genevalcli.model.segregation.form import Families

# In phenotypic SDs. Outliers have little weight under thick tails.
FURTHEST = 3.5


class Guide(NamedTuple):
    """By animal. A subtree's log-likelihood for its total t is `score` t - `information` t²/2."""

    information: Floats
    score: Floats
    total: Floats  # a pivot's, and an estimate of any other's
    place: Floats


@kernel
def take_bearings(
    families: Families, animals: Animals, guide: Guide, mean: float, variances: Floats
) -> None:
    """`variances` are typical: the total genetic one, then the rest in each residual class.

    Nothing here may depend on what the moves change, and `guide.total` must hold the pivots'.
    """
    information, score, count = guide.information, guide.score, len(families.level)
    for i in range(count):
        information[i] = score[i] = 0.0
        for at in range(families.record_starts[i], families.record_starts[i + 1]):
            loading, variance = families.loading[at], variances[1 + families.residual_class[at]]
            gap = min(max(animals.net[at] - loading * mean, -FURTHEST), FURTHEST)
            information[i] += loading * loading / variance
            score[i] += loading * gap / variance
    for i in range(count - 1, -1, -1):
        parent, share = families.parents[i, 1], families.shares[i, 1]
        if families.is_pivot[parent]:
            continue
        own = families.mendelian[i] * variances[0]
        shrink = 1 / (1 + own * information[i])
        passed, pull = information[i] * shrink, score[i] * shrink
        if families.is_pivot[i]:
            passed, pull = 1 / own, guide.total[i] / own
        pull -= passed * families.shares[i, 0] * guide.total[families.parents[i, 0]]
        information[parent] += share * share * passed
        score[parent] += share * pull


@kernel
def carry(
    families: Families,
    animals: Animals,
    guide: Guide,
    locus: Locus,
    sharpness: float,
    placing: bool,
) -> float:
    """Set the polygenic values from their places or, if `placing`, the places from them.

    `sharpness` is the typical variance of the rest over the present one. Returns the log prior
    density of the places and of the pivots' totals.
    """
    values, total = animals.polygenic, guide.total
    for i in families.pivots:
        values[i] = total[i] - locus.average_effect * (animals.copies[i] - 2 * locus.frequency)
    squares, product, logged = 0.0, 1.0, -len(families.pivots) * math.log(locus.polygenic)
    for i in range(np.uint64(len(families.level))):
        average, share = parent_average(families, values, i), families.mendelian[i]
        own = values[i] - average
        if not families.is_pivot[i]:
            information = sharpness * guide.information[i]
            expected = parent_average(families, total, i)
            polygenic, gene = share * locus.polygenic, share * locus.variance
            shrink, blur = 1 / (1 + (polygenic + gene) * information), 1 + gene * information
            pull = sharpness * guide.score[i] - information * expected
            spread = polygenic * blur * shrink
            if placing:
                guide.place[i] = (own - polygenic * shrink * pull) / math.sqrt(spread)
            own = polygenic * shrink * pull + math.sqrt(spread) * guide.place[i]
            values[i] = average + own
            total[i] = expected + own + gene / blur * (pull - information * own)
            product *= blur * shrink
            if product < TINY:
                logged, product = logged + math.log(product), 1.0
        squares += own * own / share
    return (logged + math.log(product) - squares / locus.polygenic) / 2
