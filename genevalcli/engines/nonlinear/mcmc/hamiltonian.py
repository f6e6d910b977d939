"""A short Hamiltonian trajectory on the carried density (Neal 2011), shaped during the burn-in."""

import math
from itertools import pairwise

import numpy as np

from genevalcli.chains.tuning import Tuned
from genevalcli.compiled import Floats
from genevalcli.engines.nonlinear.mcmc.carrying import Carried, Place

# In radians of the orbit that the density would give if it were normal.
TURN = 1.7
MOST_STEPS = 4
# In the burn-in, a point this many squared SDs out for each coordinate just climbs.
FAR = 9.0
HALVINGS = 6
LEAST_CURVATURE = 0.5
MEMORY = 0.98  # the weight that earlier steps keep in the shape, from one move to the next


class Trajectory(Tuned):
    """Along its `axes`, the density is about a standard normal."""

    sought, widest = 0.7, 1.1

    def __init__(self, size: int) -> None:
        super().__init__()
        self.axes, self._seen = np.zeros((size, size)), np.eye(size)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"trajectory": self.tuning, "axes": self.axes, "steps seen": self._seen}

    def measure(self, target: Carried) -> None:
        """Take the axes from differences of the gradient at the start."""
        start, nudge, rows = target.start, 1e-4, np.zeros(self.axes.shape)
        for row, change in zip(rows, nudge * np.eye(len(rows)), strict=True):
            if place := target(start.point + change):
                row[:] = (start.gradient - place.gradient) / nudge
        values, vectors = np.linalg.eigh(np.nan_to_num(rows + rows.T) / 2)
        self.axes[:] = vectors / np.sqrt(np.maximum(np.abs(values), LEAST_CURVATURE))
        self._seen[:] = np.eye(len(rows))

    @np.errstate(all="ignore")  # A wild path overflows, and its odds refuse it.
    def move(self, target: Carried, generator: np.random.Generator, tuning: bool) -> Place:
        force = target.start.gradient @ self.axes
        if tuning and force @ force > FAR * len(force):
            path = self._climb(target, self.axes @ force)
            odds = path[-1].log_density - path[0].log_density
        else:
            path, odds = self._orbit(target, generator)
            if tuning:
                self.tune(odds)
        if tuning:
            self._reshape(path)
        return path[-1] if -generator.standard_exponential() < odds else target.start

    def _climb(self, target: Carried, step: Floats) -> list[Place]:
        start = target.start
        places = (target(start.point + step / 2**cuts) for cuts in range(HALVINGS))
        higher = next((one for one in places if one and one.log_density > start.log_density), None)
        return [start, higher] if higher else [start]

    def _orbit(self, target: Carried, generator: np.random.Generator) -> tuple[list[Place], float]:
        """With these kicks and drifts, a step on a standard normal is an exact rotation."""
        angle, steps = self.size(generator), min(math.ceil(TURN / self.tuning[0]), MOST_STEPS)
        kick, drift = math.tan(angle / 2) * self.axes, math.sin(angle) * self.axes
        path, momentum = [target.start], generator.standard_normal(len(kick))
        before = momentum @ momentum / 2 - target.start.log_density
        for _ in range(steps):
            momentum += path[-1].gradient @ kick
            if not (place := target(path[-1].point + drift @ momentum)):
                return path, -np.inf
            momentum += place.gradient @ kick
            path.append(place)
        return path, before + path[-1].log_density - momentum @ momentum / 2

    def _reshape(self, path: list[Place]) -> None:
        """To the axes along which the steps and the gradient's changes have the same spread."""
        steps, changes = MEMORY * self._seen, MEMORY * self._seen
        for old, new in pairwise(path):
            step = np.linalg.solve(self.axes, new.point - old.point)
            change = (new.gradient - old.gradient) @ self.axes
            weight = 1 / (np.linalg.norm(step) * np.linalg.norm(change) + 1e-12)
            if 1e-4 < weight * (step @ step) < 1e4:  # Others say nothing of the posterior's bulk.
                steps += weight * np.outer(step, step)
                changes += weight * np.outer(change, change)
        root = np.linalg.cholesky(changes)
        values, vectors = np.linalg.eigh(root.T @ steps @ root)
        self.axes[:] = self.axes @ np.linalg.solve(root.T, vectors * values**0.25)
        self._seen[:] = np.diag(np.sqrt(values)) + (1 - MEMORY) * np.eye(len(values))
