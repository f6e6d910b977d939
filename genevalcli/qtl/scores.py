"""Normal scores: the values that the records' ranks would have if the residual were normal.

Where calls leave genotypes in doubt, loci make a mixture that can fit skew, outliers or a coarse
scale. Scores have none of those, so their evidence comes from the markers.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from genevalcli.compiled import Floats, Longs
from genevalcli.qtl.cross import CrossTrait

# Records are not normal with this excess kurtosis, which loci hardly give, or so few values.
HEAVY, FEW_VALUES = 1.5, 10
# No record counts as further out than thrice where 90% of the distinct ones lie.
CLIPPED, WITHIN, REFITS = 3, 0.9, 30
RANKINGS = 10
REPLICATES = 16  # of each record, in the distribution that scores are taken from


def _free(trait: CrossTrait) -> tuple[Longs, Floats]:
    """The records that the fixed effects do not fit exactly, and their residuals' relative SDs."""
    variances = 1 - np.vecdot(trait.basis, trait.basis)
    return np.flatnonzero(variances > 1e-8), np.sqrt(variances[variances > 1e-8])


def odd_shape(trait: CrossTrait) -> str | None:
    """In words, if the records are far from normal."""
    ranked, sds = _free(trait)
    values, count = len(np.unique(trait.response)), len(ranked)
    squares = (trait.residuals[ranked] / sds) ** 2
    kurtosis = np.mean(squares**2) / np.mean(squares) ** 2 - 3
    if kurtosis > max(HEAVY, 4 * np.sqrt(24 / count)):
        return f"heavy tails (an excess kurtosis of {kurtosis:.1f})"
    return f"only {values} values" if values <= min(FEW_VALUES, count / 4) else None


class Ranking:
    """Of a trait's residuals over their SDs. Ties are broken by lot, alike under every seed."""

    def __init__(self, trait: CrossTrait) -> None:
        self._trait, (self._ranked, self._sds) = trait, _free(trait)
        count, generator = len(self._ranked), np.random.default_rng(0)
        self.residuals = self._clipped_residuals()
        shares = (generator.permutation(count * REPLICATES) + 0.5) / (count * REPLICATES)
        self._noise = np.vectorize(NormalDist().inv_cdf)(shares).reshape(count, REPLICATES)
        self._lots = generator.random(count)

    def scores(self, genetic: Floats | None = None, spread: float = 1) -> CrossTrait:
        """In the records' units. They have the shape of any genetic values plus a normal residual
        of this SD.
        """
        predicted = spread * self._noise
        if genetic is not None:
            predicted += self._standardised(genetic)[:, None]
        quantiles = np.sort(predicted, axis=None).reshape(predicted.shape).mean(axis=1)
        # The gaps between neighbours are to match the records', and mainly those in the middle.
        shares = np.arange(1, len(quantiles)) / len(quantiles)
        weights = (shares * (1 - shares)) ** 2
        gaps = np.diff(np.sort(self._standardised(self.residuals)))
        quantiles *= (weights @ gaps) / (weights @ np.diff(quantiles))
        # Fixed effects spread tied records apart, and so order them. Ranking again undoes that.
        scores, residuals = np.zeros(len(self.residuals)), self.residuals
        for _ in range(RANKINGS):
            sizes = self._standardised(residuals / residuals.std()).round(9)
            order = np.lexsort((self._lots, sizes))
            scores[self._ranked[order]] = quantiles * self._sds[order]
            residuals = self._trait.without_fixed(scores)
        return replace(self._trait, response=scores)

    def _standardised(self, residuals: Floats) -> Floats:
        return residuals[self._ranked] / self._sds

    def _clipped_residuals(self) -> Floats:
        """Of Huber's fit of the fixed effects, which a wild record does not move."""
        trait, residuals = self._trait, self._trait.residuals.copy()
        distinct = self._ranked[np.unique(trait.response[self._ranked], return_index=True)[1]]
        for _ in range(REFITS):
            limit = CLIPPED * np.quantile(np.abs(residuals[distinct]), WITHIN)
            clipped = residuals.clip(-limit, limit)
            residuals -= clipped - trait.without_fixed(clipped)
        return trait.without_fixed(clipped)
