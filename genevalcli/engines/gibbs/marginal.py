"""The posterior of the variances and thresholds, with the effects integrated out.

It is exact for Gaussian traits, where it is the prior times the REML likelihood, and approximate
for latent ones. Student-t tails are taken as normal.
"""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.gibbs.coordinates import Coordinates
from genevalcli.engines.gibbs.covariances import unpadded
from genevalcli.engines.gibbs.latents import Latent
from genevalcli.engines.gibbs.sites import Cavity, Sites, cavities, matched
from genevalcli.engines.reml.likelihood import Likelihood, likelihood_of
from genevalcli.equations.design import Design
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Model

NUDGE = 1e-4
MOST_SWEEPS = 12
SETTLED = 0.05  # in the log-likelihood


@dataclass(frozen=True)
class Probe:
    point: Floats
    log_likelihood: float
    log_density: float
    gradient: Floats
    information: Floats2  # a positive definite guess at the curvature
    effects: Floats
    sites: Sites
    weighed_residuals: Floats2
    cavities: list[Cavity]
    looseness: float  # how uncertain latent values are from their effects, in residual variances


class Marginal:
    def __init__(
        self,
        model: Model,
        design: Design,
        analysis: Analysis,
        coordinates: Coordinates,
        latents: list[Latent],
    ) -> None:
        self.model, self.coordinates, self.latents = model, coordinates, latents
        self._design, self._analysis = design, analysis
        self.likelihood = likelihood_of(model, design, analysis)

    def probe(self, point: Floats, near: Probe | None = None) -> Probe | None:
        """None where the point is impossible. A probe nearby gives the sites to start from."""
        model, values = self.model, self.coordinates.at(point)
        nudges = [
            self.coordinates.at(point + one)
            for one in NUDGE * np.kron(np.eye(len(point)), [[1], [-1]])
        ]
        if not all(np.isfinite(one.log_prior) for one in [values, *nudges]):
            return None
        likelihood, parameters = self.likelihood, self.likelihood.parameters
        theta = parameters.vector(unpadded(model, values.matrices), values.serial)
        better = near.sites if near else Sites(model.response, np.zeros(model.response.shape))
        total, found = np.inf, []
        for _ in range(MOST_SWEEPS if self.latents else 1):
            sites, before = better, total
            if self.latents:
                likelihood = Likelihood(sites.model(model), self._design, self._analysis)
            solved = likelihood.evaluate(theta)
            information = likelihood.information(solved)[0]
            score = likelihood.score(solved)
            total = solved.log_likelihood
            if self.latents:
                system, leverages = solved.system, likelihood.equations.leverages(solved.system)
                found = cavities(sites, self.latents, system, solved.weighed_residuals, leverages)
                better, excess = matched(sites, found, system, values.thresholds)
                total += excess
            if abs(total - before) < SETTLED:
                break

        thetas = [parameters.vector(unpadded(model, one.matrices), one.serial) for one in nudges]
        slopes = (
            np.reshape(thetas, (len(point), 2, len(theta))).swapaxes(1, 2) @ [0.5, -0.5] / NUDGE
        )
        priors = np.reshape([one.log_prior for one in nudges], (-1, 2)) - values.log_prior
        gradient = slopes @ score + priors @ [0.5, -0.5] / NUDGE
        curvature = np.maximum(-priors.sum(axis=1) / NUDGE**2, 0.5)
        at = len(point) - sum(one.gaps for one in self.coordinates.ordinal)
        for ordinal in self.coordinates.ordinal:
            (cavity,) = (one for one in found if one.latent is ordinal)
            for records in ordinal.information:
                up, down = (
                    ordinal.log_chances(cavity.centre, cavity.spread, one.thresholds[ordinal.trait])
                    for one in nudges[2 * at : 2 * at + 2]
                )
                gradient[at] += np.sum(up - down) / (2 * NUDGE)
                curvature[at] += records
                at += 1
        residuals = np.diagonal(values.matrices[len(model.random) :], axis1=1, axis2=2).max(axis=0)
        ratios = [np.median(one.spread) ** 2 / residuals[one.latent.trait] for one in found]
        return Probe(
            point, total, total + values.log_prior, gradient,
            slopes @ information @ slopes.T + np.diag(curvature),
            solved.system.effects(solved.solution), sites, solved.weighed_residuals, found,
            max(ratios, default=1.0) - 1,
        )  # fmt: skip

    def peak(self) -> Probe:
        """By scoring steps, to within a fraction of a posterior SD."""
        best = self.probe(self.coordinates.of(*self.coordinates.start[:2]))
        assert best
        for _ in range(40):
            step = np.linalg.solve(best.information, best.gradient)
            if step @ best.gradient < 0.1:
                break
            step /= max(1.0, np.abs(step).max())
            trials = (self.probe(best.point + step / 3**cuts, best) for cuts in range(5))
            higher = next(
                (one for one in trials if one and one.log_density > best.log_density), None
            )
            if not higher:
                break
            best = higher
        return best
