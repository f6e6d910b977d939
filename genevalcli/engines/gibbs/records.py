"""The likelihood of the records given the effects, with latent values held by their positions.

A record's traits are taken in turn, each given those before it. A latent value is held by where it
lies in that conditional distribution, so it follows any change in the effects, the residual matrix
or the thresholds (Geweke, Hajivassiliou and Keane's construction). The last needs no position,
because nothing follows it and it is drawn afresh afterwards.
"""

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.latents import Bounded, Latent
from genevalcli.model.form import Model


class RecordLikelihood:
    def __init__(self, model: Model, latents: list[Latent]) -> None:
        self._model, self._latents = model, {one.trait: one for one in latents}
        plain = [trait for trait in range(model.response.shape[1]) if trait not in self._latents]
        self._order = plain + [one.trait for one in latents[::-1]]
        self._integrated = latents[0] if isinstance(latents[0], Bounded) else None
        exact = model.observed
        for one in latents:
            exact[one.rows, one.trait] = False
        self._exact = [np.flatnonzero(column) for column in exact.T]
        seen = model.residual.observed[:, self._order]
        self._both = seen[:, :, None] & seen[:, None, :]

    def evaluate(
        self,
        fitted: Floats2,
        matrices: Floats3,
        thresholds: Floats2,
        response: Floats2,
        positions: dict[int, Floats],
    ) -> tuple[float, Floats2]:
        """The log-likelihood, and the response with its latent values at their positions.

        Positions that are lacking are first filled in from the response.
        """
        residual, order = self._model.residual, self._order
        own = matrices[residual.covariance_of + len(self._model.random)][:, order][:, :, order]
        roots = np.linalg.cholesky(np.where(self._both, own, np.eye(len(order))))
        total, response = 0.0, response.copy()
        errors: list[Floats] = []
        for step, trait in enumerate(order):
            *slopes, spread = (
                np.take(roots[:, step, at], residual.pattern) for at in range(step + 1)
            )
            centre = fitted[:, trait] + sum(map(np.multiply, slopes, errors))
            if latent := self._latents.get(trait):
                rows = latent.rows
                given = centre[rows], spread[rows], thresholds[trait]
                if latent is self._integrated:
                    densities = latent.log_chances(*given)
                else:
                    if trait not in positions:
                        positions[trait] = latent.positions(response[rows, trait], *given)
                    response[rows, trait], densities = latent.placed(positions[trait], *given)
                total += densities.sum()
            errors.append((response[:, trait] - centre) / spread)
            exact = self._exact[trait]
            total -= np.sum(errors[-1][exact] ** 2 / 2 + np.log(spread[exact]))
        return total, response
