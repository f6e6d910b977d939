"""The parameters that move with the genotypes summed out: their priors and their coordinates.

The coordinates hold the total additive variance, and the total of the rest, so that a step in the
gene's effect or frequency leaves the resemblance between relatives as it was.
"""

import math

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.config.major_gene import MOST_SKEW
from genevalcli.engines.gibbs.tails import DF_RATE, DF_SHAPE
from genevalcli.model.form import Model
from genevalcli.model.segregation.form import (
    ADDITIVE,
    DF,
    DOMINANCE,
    FREQUENCY,
    POLYGENIC,
    RESIDUAL,
    locus_variances,
)

# Of their normal priors. A curvature of 0.3 gives the records a skewness near 1.
SKEW_SD, CURVATURE_SD = 0.7, 0.3
FURTHEST_LOG = 30.0
# A gene is born with effects from its prior, shrunk by one of these.
BIRTH_SIZES = (1.0, 0.3, 0.1, 0.03)

Point = list[float]


def log_genetic(point: Point) -> float:
    """Of the total additive variance."""
    return math.log(point[POLYGENIC] + locus_variances(*point[:POLYGENIC])[0])


def log_rests(point: Point) -> list[float]:
    """Of each residual class's variance, with the gene's dominance."""
    dominance = locus_variances(*point[:POLYGENIC])[1]
    return [math.log(one / (1 - 2 / point[DF]) + dominance) for one in point[RESIDUAL:]]


class Space:
    def __init__(self, model: Model) -> None:
        assert model.major_gene
        self.gene = gene = model.major_gene
        residuals = model.residual.covariances
        free = [place not in gene.held for place in range(RESIDUAL)]
        free[DOMINANCE] &= gene.degree is None
        free[POLYGENIC] = model.random[gene.term].covariance.estimated
        free[DF] = bool(residuals[0].tails and not residuals[0].tails.df)
        self.is_free = free + [one.estimated for one in residuals]
        self.free = np.flatnonzero(self.is_free)
        self.effects = [place for place in (ADDITIVE, DOMINANCE) if free[place]]
        # Without typings the allele that is counted is the one that raises the trait.
        self.ordered = not gene.typings
        self.relabels = self.ordered and free[FREQUENCY] and not gene.degree

    def completed(self, point: Point) -> Point:
        """With what is held, and what the gene's action sets."""
        point = [self.gene.held.get(place, one) for place, one in enumerate(point)]
        if self.gene.degree is not None:
            point[DOMINANCE] = self.gene.degree * point[ADDITIVE]
        return point

    def coordinates(self, point: Point) -> Floats:
        a, d, p, _, df, skew, curvature = point[:RESIDUAL]
        tails = math.log(df - 2) if self.is_free[DF] else 0.0
        odds = math.log(p / (1 - p))
        return np.array([a, d, odds, log_genetic(point), tails, skew, curvature, *log_rests(point)])

    def at(self, coordinates: Floats, before: Point) -> Point | None:
        """None outside the prior's support. What is held, or only rounded, stays as `before`."""
        a, d, odds, genetic, tails, skew, curvature, *rest = coordinates.tolist()
        if max(map(abs, (odds, genetic, tails, *rest))) > FURTHEST_LOG or abs(skew) > MOST_SKEW:
            return None
        a, d, p, _, df, *_ = self.completed(
            [a, d, 1 / (1 + math.exp(-odds)), 0.0, 2 + math.exp(tails)]
        )
        df = df if self.is_free[DF] else before[DF]
        additive, dominance = locus_variances(a, d, p)
        scales = [(math.exp(one) - dominance) * (1 - 2 / df) for one in rest]
        moved = [a, d, p, math.exp(genetic) - additive, df, skew, curvature, *scales]
        point = self.completed(
            [
                one if free and not math.isclose(one, old, rel_tol=1e-13) else old
                for one, old, free in zip(moved, before, self.is_free, strict=True)
            ]
        )
        inside = min(point[POLYGENIC], *point[RESIDUAL:]) > 0 and not (self.ordered and a < 0)
        return point if inside else None

    def is_present(self, point: Point) -> bool:
        return self.gene.chance_present == 1 or point[ADDITIVE] != 0

    def log_prior(self, point: Point) -> float:
        """But for the variances, on the log odds of the frequency and the log of df - 2."""
        p, df, skew, curvature = point[FREQUENCY], *point[DF:RESIDUAL]
        (ones, others), chance = self.gene.frequency_counts, self.gene.chance_present
        total = ones * math.log(p) + others * math.log(1 - p)
        total -= ((skew / SKEW_SD) ** 2 + (curvature / CURVATURE_SD) ** 2) / 2
        if self.is_free[DF]:
            total += DF_SHAPE * math.log(df - 2) - DF_RATE * df
        if not self.is_present(point):
            return total + math.log(1 / chance - 1)
        return total + self._log_effects(point, 1.0)

    def log_jacobian(self, point: Point) -> float:
        """Of the free variances, in their coordinates."""
        total = log_genetic(point) * self.is_free[POLYGENIC]
        for free, rest in zip(self.is_free[RESIDUAL:], log_rests(point), strict=True):
            total += free * (rest + math.log(1 - 2 / point[DF]))
        return total

    def newborn(self, generator: np.random.Generator) -> Floats:
        """Its free effects."""
        size = BIRTH_SIZES[generator.integers(len(BIRTH_SIZES))]
        effects = size * generator.normal(0, [self.gene.effect_sds[one] for one in self.effects])
        effects[0] = abs(effects[0]) if self.ordered else effects[0]
        return effects

    def log_birth(self, point: Point) -> float:
        logs = [self._log_effects(point, size) for size in BIRTH_SIZES]
        return float(np.logaddexp.reduce(logs)) - math.log(len(logs))

    def _log_effects(self, point: Point, size: float) -> float:
        """Normal, up to a constant that the prior and the births share."""
        sds = self.gene.effect_sds
        squares = sum((point[place] / (size * sds[place])) ** 2 for place in self.effects)
        return -squares / 2 - len(self.effects) * math.log(size)
