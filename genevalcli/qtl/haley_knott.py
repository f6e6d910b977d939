"""Haley and Knott's regression of a trait on the expected genotypes at each position."""

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.qtl.cross import CrossTrait

# A predictor with less than this mean square left by the earlier ones adds nothing.
DEPENDENT = 1e-12
# The least share of the variance that a locus may leave, which keeps every LOD finite.
LEAST_VARIANCE = 1e-12


class HaleyKnott:
    """A `Scanner`. The predictors are made orthonormal once, so any scan is one product."""

    def __init__(self, probabilities: Floats3, coding: Floats2, trait: CrossTrait) -> None:
        positions, _, count = probabilities.shape
        effects = coding.shape[1]
        units = trait.without_fixed((coding.T @ probabilities).reshape(-1, count))
        units = units.reshape(positions, effects, count)
        # By position: the predictors are the units times this triangle.
        triangle = np.zeros((positions, effects, effects))
        for at in range(effects):
            own = units[:, at]
            for earlier in range(at):
                triangle[:, earlier, at] = np.vecdot(units[:, earlier], own)
                own -= triangle[:, earlier, at, None] * units[:, earlier]
            squares = np.vecdot(own, own)
            triangle[:, at, at] = np.where(squares > DEPENDENT * count, np.sqrt(squares), np.inf)
            own /= triangle[:, at, at, None]
        self._units, self._trait = units, trait
        known = np.isfinite(triangle).all(axis=(1, 2))
        self._inverses = np.full(triangle.shape, np.nan)
        self._inverses[known] = np.linalg.inv(triangle[known])

    def profile(self) -> tuple[Floats, Floats2]:
        residuals = self._trait.residuals
        lods = self._lods(self._explained(residuals[None])[:, 0])
        return lods, np.matvec(self._inverses, self._units @ residuals)

    def highest(self, residuals: Floats2) -> Floats:
        return self._lods(self._explained(residuals).max(axis=0))

    def errors(self, position: int) -> Floats:
        residuals, units = self._trait.residuals, self._units[position]
        left = residuals - units @ residuals @ units
        freedom = len(left) - self._trait.basis.shape[1] - len(units)
        return np.linalg.norm(self._inverses[position], axis=1) * np.sqrt(left @ left / freedom)

    def _explained(self, residuals: Floats2) -> Floats2:
        """By position and row of `residuals`: the share of its sum of squares."""
        positions, effects, count = self._units.shape
        products = self._units.reshape(-1, count) @ residuals.T
        squares = np.square(products, out=products).reshape(positions, effects, -1).sum(axis=1)
        return squares / np.vecdot(residuals, residuals)

    def _lods(self, explained: Floats) -> Floats:
        return self._units.shape[2] / 2 * np.log10(1 / np.maximum(1 - explained, LEAST_VARIANCE))
