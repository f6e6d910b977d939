"""Draw the polygenic values with the fixed effects that they trade against.

Genetic trend against the effects of years is the slowest thing in a single-site sweep, and the
polygenic variance goes with it.
"""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.equations.design import Design
from genevalcli.equations.iterative import IterativeSolver
from genevalcli.equations.system import System
from genevalcli.machine import using_threads
from genevalcli.model.form import Model

DIRECTIONS = 6
# In posterior SDs. Any direction is valid, so this affects only how far the draws go.
TOLERANCE = 0.01


class Trends:
    """The slow directions, found by inverse iteration from the one that raises every record."""

    def __init__(self, model: Model, term: int, mean: Floats) -> None:
        model = replace(model, random=[model.random[term]])
        design, fixed = Design(model), len(mean)
        system = System(model, design, [one.start for one in model.covariances])
        found, last = np.zeros((0, design.size)), np.pad(mean, (0, design.size - fixed))
        with using_threads(1):
            solver = IterativeSolver(system)
            while len(found) < min(DIRECTIONS, fixed - len(design.pinned)):
                last[fixed:] = 0
                side = system.right_side(design.expand(last))
                side[fixed:] = 0
                last = solver.solve(side, tolerance=TOLERANCE).values
                last[design.pinned] = 0
                first_length = last @ system.multiply(last)
                last -= (found @ system.multiply(last)) @ found
                length = last @ system.multiply(last)
                if not length > 1e-8 * first_length:
                    break
                last /= np.sqrt(length)
                found = np.vstack([found, last])
        found = np.reshape([system.effects(one) for one in found], found.shape)
        self._fixed, self._polygenic = found[:, :fixed], found[:, fixed:]
        fits = [design.expand(one)[:, 0] for one in found]
        self._fits = np.reshape(fits, (len(found), len(model.response)))
        self._pulls = self._polygenic @ model.random[0].relationship.precision
        self._stiffness = self._pulls @ self._polygenic.T

    def draw(
        self,
        fixed: Floats,
        polygenic: Floats,
        errors: Floats,
        precisions: Floats,
        variance: float,
        generator: np.random.Generator,
    ) -> None:
        """Change the first three in place. `variance` is the polygenic one."""
        weighed = self._fits * precisions
        precision = weighed @ self._fits.T + self._stiffness / variance
        slope = weighed @ errors - self._pulls @ polygenic / variance
        noise = np.linalg.cholesky(precision) @ generator.standard_normal(len(slope))
        amounts = np.linalg.solve(precision, slope + noise)
        fixed += amounts @ self._fixed
        polygenic += amounts @ self._polygenic
        errors -= amounts @ self._fits
