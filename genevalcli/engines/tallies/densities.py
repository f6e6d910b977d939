"""The density of each record, given a prediction of it."""

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Flags2, Floats, Floats2, Floats3
from genevalcli.engines.gibbs.latents import latent_traits
from genevalcli.model.form import Model


class RecordDensities:
    """In internal units. For categories, limits and counts it is the chance of what was seen."""

    def __init__(self, model: Model) -> None:
        self._model, self.latents = model, latent_traits(model)
        self.exact: Flags2 = model.observed
        for one in self.latents:
            self.exact[one.rows, one.trait] = False
        self._sizes = self.exact.sum(axis=1)
        residual = model.residual
        self.matrix_of = (residual.covariance_of + len(model.random))[residual.pattern]

    def deviance(self, fitted: Floats2, parameters: Parameters) -> float:
        """-2 log p(y | all the effects, the residual's parameters, thresholds), in user's units."""
        size, dfs = fitted.shape[1], parameters["dfs"][self.matrix_of]
        matrices = parameters["matrices"][:, :size, :size].take(self.matrix_of, axis=0)
        heavy = dfs if np.isfinite(dfs[0]) else None
        total = self.log_densities(fitted, matrices, parameters["thresholds"], heavy).sum()
        return -2 * float(total + self._model.log_likelihood_shift)

    def log_densities(
        self, means: Floats2, covariances: Floats3, thresholds: Floats2, dfs: Floats | None = None
    ) -> Floats:
        """Each cell is predicted from those before it, the exact ones first.

        That is exact for one latent cell in a record. A further one takes those before it to be
        normal. `dfs` gives Student-t tails, if there is no latent cell. `covariances` is changed.
        """
        means, (total, squares) = means.copy(), np.zeros((2, len(means)))

        def learn(trait: int, rows: np.ndarray, mean: Floats, variance: Floats | float) -> None:
            column = covariances[rows, :, trait]
            slopes = column / column[:, trait, None]
            means[rows] += slopes * (mean - means[rows, trait])[:, None]
            lost = (column[:, trait] - variance)[:, None, None]
            covariances[rows] -= lost * slopes[:, :, None] * slopes[:, None, :]

        for trait, own in enumerate(self.exact.T):
            seen = self._model.response[:, trait]
            variance = np.where(own, covariances[:, trait, trait], 1)
            squares += own * (seen - means[:, trait]) ** 2 / variance
            total -= np.log(variance) / 2
            if trait + 1 < means.shape[1] or (trait and self.latents):
                learn(trait, own, seen[own], 0)
        for latent in self.latents:
            trait, rows = latent.trait, latent.rows
            spread = np.sqrt(np.maximum(covariances[rows, trait, trait], 1e-12))
            chances, mean, variance = latent.tilted(means[rows, trait], spread, thresholds[trait])
            total[rows] += chances
            if latent is not self.latents[-1]:
                learn(trait, rows, mean, variance)
        if dfs is None:
            return total - (squares + self._sizes * np.log(2 * np.pi)) / 2
        from scipy.special import gammaln

        half = (dfs + self._sizes) / 2
        total += gammaln(half) - gammaln(dfs / 2) - self._sizes / 2 * np.log(np.pi * dfs)
        return total - half * np.log1p(squares / dfs)
