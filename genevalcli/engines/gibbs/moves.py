"""Proposals for the coordinates, whose size is tuned during the burn-in and then left alone."""

import math

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.engines.gibbs.proposal import Proposal


class Tuned:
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


class Move(Tuned):
    def __init__(self, proposal: Proposal) -> None:
        super().__init__()
        self.proposal = proposal

    def propose(self, point: Floats, generator: np.random.Generator) -> tuple[Floats, float]:
        """A point, and the log of the proposal's part in the odds."""
        raise NotImplementedError


class Turn(Move):
    """A turn towards a fresh draw from the fitted t, which a right angle makes independent."""

    def propose(self, point: Floats, generator: np.random.Generator) -> tuple[Floats, float]:
        proposal, angle, df = self.proposal, self.size(generator), 8.0 + 2 * len(point)
        old = proposal.standard(point)
        spread = math.sqrt((df + old @ old) / generator.chisquare(df + len(old)))
        new = math.cos(angle) * old + math.sin(angle) * spread * generator.standard_normal(len(old))
        odds = (df + len(old)) / 2 * math.log((df + new @ new) / (df + old @ old))
        return proposal.point(new), odds + proposal.log_stretch(new) - proposal.log_stretch(old)


class Step(Move):
    """A random step of the leading coordinates, for a target whose centre is not the fitted one."""

    def __init__(self, proposal: Proposal, moving: int) -> None:
        super().__init__(proposal)
        self._axes = proposal.axes * (np.arange(len(proposal.axes)) < moving)[:, None]
        self._axes *= 1.3 / math.sqrt(moving)

    def propose(self, point: Floats, generator: np.random.Generator) -> tuple[Floats, float]:
        return point + self.size(generator) * self._axes @ generator.standard_normal(len(point)), 0
