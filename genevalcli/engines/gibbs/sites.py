"""A Gaussian stand-in for a model with latent traits, by expectation propagation (Minka 2001).

Each latent cell is replaced by a made-up observation with a known extra variance, chosen so that
the cell's posterior mean and variance are those that its real observation would give.
"""

from dataclasses import dataclass, replace

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.latents import Latent
from genevalcli.equations.system import System
from genevalcli.linalg.tiny import eigh
from genevalcli.model.form import Covariance, Model, Residual

# Variances are rounded to steps of this share, so that many records share a pattern.
NOISE_STEP = 0.15
# An observation that says next to nothing counts as this many times vaguer than all the others.
VAGUEST = 1e3


class _SmoothCovariance(Covariance):
    def root(self, matrix: Floats2) -> Floats2:
        """The symmetric root, which changes little when the matrix does."""
        values, vectors = eigh(matrix)
        return (vectors * np.sqrt(np.maximum(values, self.floor))) @ vectors.T


@dataclass(frozen=True)
class Sites:
    response: Floats2
    noise: Floats2

    def model(self, model: Model) -> Model:
        old = model.residual
        keys = old.pattern.astype(np.int64)
        for noise in self.noise.T:
            levels, level = np.unique(noise, return_inverse=True)
            _, first, keys = np.unique(keys * len(levels) + level, True, True)
        own = old.pattern[first]
        residual = Residual(
            old.covariances, keys.astype(np.uint32), old.observed[own], old.covariance_of[own],
            self.noise[first],
        )  # fmt: skip
        random = [
            replace(term, covariance=_SmoothCovariance(**vars(term.covariance)))
            for term in model.random
        ]
        return replace(model, response=self.response, random=random, residual=residual)


@dataclass(frozen=True)
class Cavity:
    """A trait's latent values, each as predicted from everything but its own observation."""

    latent: Latent
    centre: Floats
    spread: Floats
    made_up: float  # the log density of the made-up observations, so predicted


def cavities(
    sites: Sites, latents: list[Latent], system: System, weighed: Floats2, leverages: Floats3
) -> list[Cavity]:
    """`system` is the stand-in's, and `weighed` is R⁻¹ times its residuals."""
    found = []
    for latent in latents:
        trait, rows = latent.trait, latent.rows
        own = system.precisions[system.model.residual.pattern[rows], trait]
        explained = np.einsum("ri,rij,rj->r", own, leverages[rows], own)
        precision = np.maximum(own[:, trait] - explained, 1e-6 * own[:, trait])
        errors = weighed[rows, trait] / precision
        variance = np.maximum(1 / precision - sites.noise[rows, trait], 1e-9 / precision)
        made_up = np.sum(np.log(precision / (2 * np.pi)) - precision * errors**2) / 2
        found.append(
            Cavity(latent, sites.response[rows, trait] - errors, np.sqrt(variance), made_up)
        )
    return found


def matched(
    sites: Sites, found: list[Cavity], system: System, thresholds: Floats2
) -> tuple[Sites, float]:
    """Better sites, and what the real observations add to the stand-in's log-likelihood."""
    response, noise, excess = sites.response.copy(), sites.noise.copy(), 0.0
    residuals = system.matrices[len(system.model.random) :]
    for one in found:
        trait, rows, before = one.latent.trait, one.latent.rows, one.spread**2
        chances, mean, after = one.latent.tilted(one.centre, one.spread, thresholds[trait])
        exact = before * after / np.maximum(before - after, before / VAGUEST)
        unit = max(min(matrix[trait, trait] for matrix in residuals), 1e-3)
        rounded = unit * np.expm1(NOISE_STEP * np.round(np.log1p(exact / unit) / NOISE_STEP))
        noise[rows, trait] = rounded
        response[rows, trait] = mean + (mean - one.centre) * rounded / before
        excess += chances.sum() - one.made_up
    return Sites(response, noise), excess
