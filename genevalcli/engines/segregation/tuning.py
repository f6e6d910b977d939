"""Directions and lengths of the steps in the parameters, learnt in the burn-in."""

import numpy as np

from genevalcli.chains.tuning import GuidedSteps
from genevalcli.compiled import Floats

ACCEPTANCE = 0.55
FIRST_STEP = 0.05
LAG = 12
# The kinds of step: with the polygenic values carried along, and with them held.
CARRIED, HELD = range(2)


class Tuning:
    """A step in one coordinate moves each later one by its regression on it."""

    def __init__(self, start: Floats, free: np.ndarray, generator: np.random.Generator) -> None:
        self._free = np.ix_(free, free)
        self.rounds = np.zeros(1, np.int64)
        self.mean, self._covariance = start, FIRST_STEP**2 * np.eye(len(start))
        self.directions, self._recent = np.eye(len(start)), np.tile(start, (LAG, 1))
        first = np.full((2, len(start)), FIRST_STEP)
        self.steps = GuidedSteps(first, generator, ACCEPTANCE, variety=4, least_gain=0.1)
        self.genotypes = np.full(3, 1 / 3)  # the usual share of each among the animals

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"rounds": self.rounds, "mean": self.mean, "covariance": self._covariance}
        own |= {"directions": self.directions} | self.steps.arrays()
        return own | {"usual genotypes": self.genotypes, "recent": self._recent}

    def learn(self, coordinates: Floats, genotypes: Floats) -> None:
        """From the changes over a few rounds, which the way in from the start hardly affects."""
        rounds = int(self.rounds[0])
        self.mean += 3 / (rounds + 10) * (coordinates - self.mean)
        self.genotypes += 3 / (rounds + 10) * (genotypes - self.genotypes)
        if rounds >= LAG:
            gap = coordinates - self._recent[rounds % LAG]
            self._covariance += 2 / (rounds + 50) * (np.outer(gap, gap) - self._covariance)
            own = self._covariance[self._free]
            root = np.linalg.cholesky(own + np.diag(0.02 * np.diag(own) + 1e-6))
            self.directions[self._free] = (root / np.diag(root)).T
        self._recent[rounds % LAG] = coordinates
