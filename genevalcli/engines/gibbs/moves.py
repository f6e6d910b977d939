"""The collapsed sampler's proposals for the coordinates."""

import math

import numpy as np

from genevalcli.chains.tuning import Tuned
from genevalcli.compiled import Floats
from genevalcli.engines.gibbs.proposal import Proposal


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
