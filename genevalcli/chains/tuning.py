"""Sizes of Metropolis moves, which are tuned during the burn-in and then left alone."""

import math

import numpy as np

from genevalcli.compiled import Floats


class Tuned:
    """One size for a move of many coordinates."""

    sought = 0.3  # the share of moves that is accepted
    # Just past a right angle, which offsets the correlation that refusals leave between draws.
    widest = 1.75

    def __init__(self) -> None:
        self.tuning = np.array([self.widest, 0])  # the size, and the moves that have tuned it

    def tune(self, log_odds: float) -> None:
        chance = math.exp(min(log_odds, 0)) if log_odds > -np.inf else 0.0
        self.tuning[1] += 1
        change = 0.6 * (chance - self.sought) / math.sqrt(1 + self.tuning[1] / 10)
        self.tuning[0] = min(self.tuning[0] * math.exp(change), self.widest)

    def size(self, generator: np.random.Generator) -> float:
        return self.tuning[0] * (0.3 if generator.random() < 0.05 else 1)


class GuidedSteps:
    """For each coordinate, a step that keeps its direction until it is refused.

    That is as valid as a random walk, and gets further.
    """

    def __init__(
        self,
        first: Floats,
        generator: np.random.Generator,
        sought: float,
        variety: float,
        least_gain: float = 0.0,
    ) -> None:
        """`sought` is the share to be kept, and `variety` the longest step over the shortest."""
        self._generator, self._sought = generator, sought
        self._variety, self._least_gain = variety, least_gain
        self._steps = generator.choice([-1.0, 1.0], first.shape) * first
        self._tries = np.zeros(first.shape, np.int64)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"steps": self._steps, "tries": self._tries}

    def step(self, place: int | tuple[int, int]) -> float:
        """Of many lengths, since a posterior is far wider in some places than in others."""
        return float(self._steps[place]) * self._variety ** (self._generator.random() - 0.5)

    def ended(self, place: int | tuple[int, int], kept: bool, tuning: bool) -> None:
        if not kept:
            self.turn(place)
        if tuning:
            self._tries[place] += 1
            gain = max(1 / math.sqrt(self._tries[place] + 1), self._least_gain)
            self._steps[place] *= math.exp((kept - self._sought) * gain)

    def turn(self, place: int | tuple[int, int]) -> None:
        self._steps[place] *= -1
