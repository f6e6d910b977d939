"""The mean, variance and average gradient of a curve among subjects whose parameters are normal.

The regression of the curve on a parameter's breeding value is the average gradient (Stein's
lemma), so that gradient turns breeding values, and their variances, into the trait's.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.model.nonlinear.shapes import Curve

NUMBERS_AT_ONCE = 100_000


class Moments(NamedTuple):
    """By any leading axes, then by time."""

    means: np.ndarray
    variances: np.ndarray
    gradients: np.ndarray  # and then by parameter


def moments(curve: Curve, times: Floats, centre: np.ndarray, covariance: np.ndarray) -> Moments:
    """By Gauss-Hermite quadrature or, where that leaves the curve's domain, at the centre."""
    at, varying = curve.at(times), ~curve.common
    points, shares = np.polynomial.hermite_e.hermegauss(4 if varying.sum() <= 4 else 3)
    cells = np.array(list(product(range(len(points)), repeat=int(varying.sum()))))
    nodes, weights = points[cells], (shares / shares.sum())[cells].prod(axis=1)
    centre = np.broadcast_to(centre, covariance.shape[:-1])
    factor = root(covariance)[..., varying, :]

    central, slopes = at.linearised(centre[..., None, :])
    first, second, average = 0 * central, 0 * central, 0 * slopes
    count = max(NUMBERS_AT_ONCE // max(central.size, 1), 1)
    for start in range(0, len(nodes), count):
        own = slice(start, start + count)
        values, gradients = at.linearised(
            (centre[..., None, :] + nodes[own] @ factor)[..., None, :]
        )
        values = values - central[..., None, :]
        first, second = first + weights[own] @ values, second + weights[own] @ values**2
        average = average + weights[own] @ gradients

    defined = np.isfinite(second + average.sum(axis=0))
    gradients = np.moveaxis(np.where(defined, average, slopes), 0, -1)
    linear = np.sum(gradients @ covariance * gradients, axis=-1)
    return Moments(
        central + np.where(defined, first, 0),
        np.where(defined, second - first**2, linear),
        gradients,
    )


def root(covariance: np.ndarray) -> np.ndarray:
    """R with R'R = covariance. It is smooth and follows the units, even if that is singular."""
    sds = np.sqrt(np.maximum(np.einsum("...ii->...i", covariance), 0))[..., None, :]
    units = np.where(sds > 0, sds, 1)
    correlations = np.nan_to_num(covariance / units / units.mT, posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(correlations)
    return (vectors * np.sqrt(np.maximum(values, 0))[..., None, :]) @ vectors.mT * sds
