"""The likelihood of the variances and thresholds with every effect integrated out.

It is the REML likelihood for Gaussian traits. For others it is by expectation propagation.
"""

import numpy as np

from genevalcli.compiled import Floats, Floats3
from genevalcli.engines.gibbs.coordinates import Coordinates, Values
from genevalcli.engines.gibbs.covariances import log_prior, plan_blocks, unpadded
from genevalcli.engines.gibbs.marginal import MOST_SWEEPS, SETTLED, Marginal
from genevalcli.engines.gibbs.sites import cavities, matched
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.tallies.densities import RecordDensities
from genevalcli.equations.design import Design
from genevalcli.inference.residuals import left_out_errors
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Model

# The slopes behind the curvature at the mode are taken this many SDs either side.
REACH = 0.5


class IntegratedLikelihood:
    def __init__(self, model: Model, design: Design, analysis: Analysis) -> None:
        self.densities = RecordDensities(model)
        self._model, self._latents = model, self.densities.latents
        self._blocks = plan_blocks(model)
        self.coordinates = Coordinates(model, self._blocks, self._latents)
        self._marginal = Marginal(model, design, analysis, self.coordinates, self._latents)
        self._peak, self._likelihood = self._marginal.peak(), self._marginal.likelihood
        if self._latents:
            self._likelihood = Likelihood(self._peak.sites.model(model), design, analysis)

    def log_scale_factor(self, values: Values) -> float:
        """What `Values.log_prior` holds of the prior of the fixed effects."""
        usual = self._blocks._replace(scale_powers=np.zeros(0))
        return log_prior(self._blocks, values.matrices) - log_prior(usual, values.matrices)

    def laplace(self) -> float | None:
        """The log of the integral of likelihood times `Values.log_prior`, if it has a peak."""
        peak, size = self._peak, self.coordinates.size
        axes = np.linalg.inv(np.linalg.cholesky(peak.information)) if size else np.zeros((0, 0))
        curvature = np.empty((size, size))
        for at, axis in enumerate(axes):
            up, down = (
                self._marginal.probe(peak.point + one * axis, peak) for one in (REACH, -REACH)
            )
            if not (up and down):
                return None
            curvature[at] = axes @ (down.gradient - up.gradient) / (2 * REACH)
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        if values.min(initial=1) <= 0:
            return None
        rise = np.sum((vectors.T @ axes @ peak.gradient) ** 2 / values) / 2  # to the very top
        volume = np.linalg.slogdet(axes)[1] + np.log(2 * np.pi / values).sum() / 2
        return float(peak.log_density + rise + volume)

    def log_likelihood(self, values: Values) -> float:
        try:
            return self._solved(values, False)[0]
        except np.linalg.LinAlgError:  # Only variances far beyond any that the records allow.
            return -np.inf

    def with_left_out(self, values: Values) -> tuple[float, Floats]:
        """And each record's log density given all the others, or NaN if they cannot predict it."""
        total, point, leverages = self._solved(values, True)
        assert leverages is not None
        errors, covariances = left_out_errors(point, leverages)
        stand_in, size = point.system.model, errors.shape[1]
        if (noise := stand_in.residual.noise) is not None:
            covariances[:, range(size), range(size)] -= noise[stand_in.residual.pattern]
        alone = (np.isnan(errors) & self._model.observed).any(axis=1)
        covariances[alone] = np.eye(size)
        means = stand_in.response - np.nan_to_num(errors)
        densities = self.densities.log_densities(means, covariances, values.thresholds)
        return total, np.where(alone, np.nan, densities)

    def _solved(self, values: Values, inverting: bool) -> tuple[float, Point, Floats3 | None]:
        likelihood, sites = self._likelihood, self._peak.sites
        theta = likelihood.parameters.vector(unpadded(self._model, values.matrices))
        total, leverages = np.inf, None
        for _ in range(MOST_SWEEPS):
            if self._latents:
                likelihood.model = sites.model(self._model)
            point = likelihood.evaluate(theta)
            if inverting or self._latents:
                likelihood.equations.factor.invert()
                leverages = likelihood.equations.leverages(point.system)
            if leverages is None or not self._latents:
                return point.log_likelihood, point, leverages
            found = cavities(sites, self._latents, point.system, point.weighed_residuals, leverages)
            sites, excess = matched(sites, found, point.system, values.thresholds)
            before, total = total, point.log_likelihood + excess
            if abs(total - before) < SETTLED:
                break
        return total, point, leverages
