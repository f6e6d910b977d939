"""An approximation of the marginal posterior, from which the collapsed sampler proposes."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.marginal import Marginal, Probe
from genevalcli.engines.gibbs.sites import Sites
from genevalcli.model.form import Model

# Slopes are taken this many SDs either side of the centre, and trusted to twice that.
REACH = 1.5
MOST_FITS = 3
MOST_SKEW = 0.7


@dataclass(frozen=True)
class Proposal:
    """Standard coordinates x stand for the point centre + axes @ bent(x), which skews each."""

    centre: Floats
    axes: Floats2
    inverse_axes: Floats2
    skews: Floats
    effects: Floats  # their mean near the centre
    stand_in: Model  # with made-up observations for the latent cells
    response_slopes: Floats3  # by record, trait and axis; empty without latent cells
    looseness: float  # the most that `Probe.looseness` reaches about the centre

    def point(self, standard: Floats) -> Floats:
        return self.centre + self.axes @ (standard + self.skews * (np.hypot(standard, 3) - 3.16))

    def standard(self, point: Floats) -> Floats:
        bent = self.inverse_axes @ (point - self.centre) + 3.16 * self.skews
        rest = 1 - self.skews**2
        return (bent - self.skews * np.sqrt(bent**2 + 9 * rest)) / rest

    def log_stretch(self, standard: Floats) -> float:
        """The log Jacobian of `point`, without the axes' part."""
        return float(np.log1p(self.skews * standard / np.hypot(standard, 3)).sum())

    def response(self, point: Floats) -> Floats2:
        """The stand-in's, as it would be if it had been made for this point."""
        offsets = np.clip(self.inverse_axes @ (point - self.centre), -2 * REACH, 2 * REACH)
        shape = self.stand_in.response.shape
        slopes = self.response_slopes.reshape(shape[0] * shape[1], -1)
        return self.stand_in.response + (slopes @ offsets).reshape(shape)


def fit_proposal(marginal: Marginal) -> Proposal:
    """Start from the average information, and correct it by the slopes at points around."""
    middle = marginal.peak()
    size, axes = len(middle.point), _inverse_root(middle.information)
    looseness = middle.looseness
    for fit in range(1, MOST_FITS + 1):
        curvature, pull, skews = np.eye(size), axes.T @ middle.gradient, np.zeros(size)
        slopes = np.zeros((*middle.sites.response.shape, size * bool(marginal.latents)))
        for axis, direction in enumerate(axes.T):
            for reach in REACH / 2 ** np.arange(6):
                up = marginal.probe(middle.point + reach * direction, middle)
                down = marginal.probe(middle.point - reach * direction, middle) if up else None
                if up and down:
                    curvature[axis] = (down.gradient - up.gradient) @ axes / (2 * reach)
                    bend = (up.gradient + down.gradient - 2 * middle.gradient) @ axes / reach**2
                    pull, skews[axis] = pull + bend / 2, bend[axis]
                    looseness = max(looseness, up.looseness, down.looseness)
                    if marginal.latents:
                        change = _made_up(up, middle) - _made_up(down, middle)
                        slopes[:, :, axis] = change / (2 * reach)
                    break
        values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
        correction = (vectors / np.sqrt(np.clip(values, 1 / 4, 9))) @ vectors.T
        shift = np.clip(correction @ pull, -1, 1)
        axes, lengths = axes @ correction, np.diag(correction)
        if fit == MOST_FITS or (np.abs(np.log(np.clip(values, 0.1, 10))) < 0.9).all():
            break

    stand_in = marginal.model
    if marginal.latents:
        slopes = slopes @ correction
        stand_in = Sites(middle.sites.response + slopes @ shift, middle.sites.noise).model(stand_in)
    skews = np.clip(skews * lengths**3, -MOST_SKEW, MOST_SKEW)
    return Proposal(
        middle.point + axes @ shift, axes, np.linalg.inv(axes), skews, middle.effects, stand_in,
        slopes, looseness,
    )  # fmt: skip


def _inverse_root(information: Floats2) -> Floats2:
    """The root of the inverse whose columns lie closest to the coordinates."""
    units = np.diag(information) ** -0.5
    values, vectors = np.linalg.eigh(information * np.outer(units, units))
    return units[:, None] * (vectors / np.sqrt(values)) @ vectors.T


def _made_up(probe: Probe, middle: Probe) -> Floats2:
    """The observations that, with the middle's variances, give the probe's solutions."""
    return probe.sites.response + (middle.sites.noise - probe.sites.noise) * probe.weighed_residuals
