"""Posterior predictive checks: statistics of the records beside those of records drawn anew.

A replicate shares a draw's effects and has fresh residuals. Measured traits are judged by their
standardised residuals, with censored ones drawn between their limits.
"""

from collections.abc import Iterator

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.tallies.densities import RecordDensities
from genevalcli.model.form import Categories, Counts, Model

SHAPES = ["skewness", "kurtosis", "lowest_residual", "highest_residual"]
OF_COUNTS = ["zeros", "dispersion", "highest_count"]
# Poisson draws overflow not far beyond this.
HIGHEST_LOG_RATE = 40


def check_names(model: Model, trait: int, classes: list[str], categories: list[str]) -> list[str]:
    """In the order in which a trait's statistics come."""
    if any(isinstance(one, Counts) and one.trait == trait for one in model.outcomes):
        return OF_COUNTS
    if categories:
        return [f"count[{one}]" for one in categories]
    return SHAPES + [f"variance_spread[{one}]" for one in classes]


class Checks:
    def __init__(
        self, model: Model, densities: RecordDensities, classes: list[dict[str, np.ndarray]]
    ) -> None:
        self._model, self._matrix_of = model, densities.matrix_of
        self._rows = [np.flatnonzero(column) for column in model.observed.T]
        self._outcomes = {one.trait: one for one in model.outcomes}
        self._latents = {one.trait: one for one in densities.latents}
        self._classes = [[(one, np.bincount(one)) for one in own.values()] for own in classes]

    def at(
        self,
        fitted: Floats2,
        parameters: Parameters,
        weights: Floats | None,
        generator: np.random.Generator,
    ) -> Floats2:
        """By statistic: the observed value, the replicate's, and whether that is the higher."""
        pairs = np.hstack(list(self._by_trait(fitted, parameters, weights, generator)))
        return np.vstack([pairs, (1 + np.sign(pairs[1] - pairs[0])) / 2]).T

    def _by_trait(
        self,
        fitted: Floats2,
        parameters: Parameters,
        weights: Floats | None,
        generator: np.random.Generator,
    ) -> Iterator[Floats2]:
        for trait, rows in enumerate(self._rows):
            centre, thresholds = fitted[:, trait], parameters["thresholds"][trait]
            spread = np.sqrt(parameters["matrices"][:, trait, trait])[self._matrix_of]
            if weights is None:
                fresh = generator.standard_normal(len(rows))
            else:
                fresh = generator.standard_t(parameters["dfs"][self._matrix_of[rows]])
            outcome = self._outcomes.get(trait)
            if isinstance(outcome, Categories):
                liabilities = (centre + outcome.offset)[rows] + spread[rows] * fresh
                codes = np.searchsorted(thresholds[: outcome.count - 1], liabilities)
                both = outcome.codes[rows], codes
                yield np.array([np.bincount(one, minlength=outcome.count) for one in both])
            elif isinstance(outcome, Counts):
                logs = (centre + outcome.offset)[rows] + spread[rows] * fresh
                counts = generator.poisson(np.exp(np.minimum(logs, HIGHEST_LOG_RATE)))
                yield np.array([_of_counts(one) for one in (outcome.counts[rows], counts)])
            else:
                values = self._model.response[:, trait].copy()
                if latent := self._latents.get(trait):
                    own = latent.rows
                    given = spread[own] / np.sqrt(1 if weights is None else weights[own])
                    values[own] = latent.draw(
                        values[own], centre[own], given, thresholds, generator
                    )
                residuals = ((values - centre) / spread)[rows]
                yield np.array([self._of_residuals(trait, one) for one in (residuals, fresh)])

    def _of_residuals(self, trait: int, residuals: Floats) -> list[float]:
        centred = residuals - residuals.mean()
        squares = centred * centred
        variance = squares.mean() or 1.0
        shape = [squares @ centred / variance**1.5, squares @ squares / variance**2]
        # The SD, weighted by their records, of the classes' mean squares over the common one.
        spreads = [
            np.sqrt(np.sum((np.bincount(codes, squares) / variance - sizes) ** 2 / sizes))
            for codes, sizes in self._classes[trait]
        ]
        count = len(residuals)
        moments = [shape[0] / count, shape[1] / count - 3]
        return [*moments, residuals.min(), residuals.max(), *np.divide(spreads, np.sqrt(count))]


def _of_counts(counts: np.ndarray) -> list[float]:
    return [np.sum(counts == 0), counts.var() / (counts.mean() or 1), counts.max()]
