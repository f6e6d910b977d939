"""The subjects' own departures from their parameters: the second stage's residual."""

from dataclasses import dataclass, replace

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.model.covariances import CovariancePlan
from genevalcli.model.form import Covariance, Residual
from genevalcli.model.given import EarlierVariances
from genevalcli.model.nonlinear.shapes import Curve
from genevalcli.model.records import Records
from genevalcli.model.residual import ResidualOf


@dataclass(frozen=True, kw_only=True)
class IndividualOf(ResidualOf):
    """Users know it as a random effect, on the parameters that are not common."""

    curve: Curve

    def plans(self, scales: Floats, guess: Floats2) -> list[CovariancePlan]:
        (plan,), varying = super().plans(scales, guess), np.flatnonzero(~self.curve.common)
        own = np.ix_(varying, varying)
        narrowed = replace(
            plan,
            key=("model", "random", self.name),
            components=[self.traits[at] for at in varying],
            basis=plan.basis[own],
            guess=plan.guess[own],
            informed=plan.informed[own],
        )
        return [narrowed]

    def form(
        self, covariances: list[Covariance], records: Records, earlier: EarlierVariances | None
    ) -> Residual:
        """Any structure of an earlier run's residual is the first stage's."""
        return super().form([self._on_all_parameters(one) for one in covariances], records, None)

    def _on_all_parameters(self, covariance: Covariance) -> Covariance:
        common = self.curve.common

        def padded(matrix: np.ndarray, diagonal: float = 0) -> np.ndarray:
            whole = np.diag(diagonal * common).astype(matrix.dtype)
            whole[np.ix_(~common, ~common)] = matrix
            return whole

        if prior := covariance.prior:  # Its margin for the others is then the prior as given.
            squares, spread = padded(prior.sums_of_squares, 1), padded(prior.spread)
            df = prior.df + int(common.sum())
            prior = replace(prior, sums_of_squares=squares, spread=spread, df=df)
        return replace(
            covariance,
            components=self.traits,
            basis=padded(covariance.basis, 1),
            start=padded(covariance.start),
            free=padded(covariance.free),
            informed=padded(covariance.informed),
            prior=prior,
        )
