"""Directions and lengths of the steps in the parameters, learnt in the burn-in."""

import math

import numpy as np

from genevalcli.compiled import Floats

ACCEPTANCE = 0.55
FIRST_STEP = 0.05
LAG = 12
# The kinds of step: with the polygenic values carried along, and with them held.
CARRIED, HELD = range(2)


class Tuning:
    """A step in one coordinate moves each later one by its regression on it."""

    def __init__(self, start: Floats, free: np.ndarray, generator: np.random.Generator) -> None:
        self._free, self._generator, self.active = np.ix_(free, free), generator, False
        self.rounds = np.zeros(1, np.int64)
        self.mean, self._covariance = start, FIRST_STEP**2 * np.eye(len(start))
        self.directions, self._recent = np.eye(len(start)), np.tile(start, (LAG, 1))
        self._steps = generator.choice([-FIRST_STEP, FIRST_STEP], (2, len(start)))
        self._tries = np.zeros(self._steps.shape, np.int64)
        self.genotypes = np.full(3, 1 / 3)  # the usual share of each among the animals

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"rounds": self.rounds, "mean": self.mean, "covariance": self._covariance}
        own |= {"directions": self.directions, "steps": self._steps, "tries": self._tries}
        return own | {"usual genotypes": self.genotypes, "recent": self._recent}

    def step(self, kind: int, place: int) -> float:
        """Of many lengths, since the posterior is far wider in some places than in others."""
        return float(self._steps[kind, place]) * 2 ** (2 * self._generator.random() - 1)

    def ended(self, kind: int, place: int, kept: bool) -> None:
        if not kept:  # Going on until then is as valid as a random walk, and gets further.
            self.turn(kind, place)
        if self.active:
            self._tries[kind, place] += 1
            gain = max(1 / math.sqrt(self._tries[kind, place] + 1), 0.1)
            self._steps[kind, place] *= math.exp((kept - ACCEPTANCE) * gain)

    def turn(self, kind: int, place: int) -> None:
        self._steps[kind, place] *= -1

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
