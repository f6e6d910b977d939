"""A collapsed move for two variances whose sum is known far better than their shares.

On the log scale that posterior is bent into two arms, and a fitted proposal covers only one.
"""

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.engines.gibbs.moves import Move
from genevalcli.engines.gibbs.scheme import Scheme

WIDE = 0.3  # the posterior SD of a log SD, beyond which its ridge bends
TRADED_SHARE = 0.25  # of the moves


def traded_pairs(scheme: Scheme) -> list[list[int]]:
    """The coordinate of each log SD that is wide, with that of the one which most opposes it."""
    assert scheme.proposal
    coordinates, places = scheme.coordinates, []
    matrices, thresholds = coordinates.start[:2]
    for index, one in enumerate(scheme.model.covariances):
        for component in [] if one.rank else np.flatnonzero(one.free.diagonal()):
            doubled = matrices.copy()
            doubled[index, component] *= 2
            doubled[index, :, component] *= 2
            change = coordinates.of(doubled, thresholds) - coordinates.of(matrices, thresholds)
            places.append(int(change.argmax()))
    axes = scheme.proposal.axes[places]
    sds = np.linalg.norm(axes, axis=1)
    return [
        [place, places[opposed.argmin()]]
        for place, sd, opposed in zip(places, sds, axes @ axes.T / sds, strict=True)
        if sd > WIDE and opposed.min() < 0
    ]


class Trading(Move):
    """Mostly the usual move, and otherwise fresh shares of a pair's sum."""

    def __init__(self, usual: Move, pairs: list[list[int]]) -> None:
        super().__init__(usual.proposal)
        self._usual, self._pairs, self._traded = usual, pairs, False
        self.tuning = usual.tuning

    def propose(self, point: Floats, generator: np.random.Generator) -> tuple[Floats, float]:
        self._traded = generator.random() < TRADED_SHARE
        if not self._traded:
            return self._usual.propose(point, generator)
        pair, new = self._pairs[generator.integers(len(self._pairs))], point.copy()
        angle = generator.uniform(0, np.pi / 2)
        new[pair] = np.logaddexp(*2 * point[pair]) / 2 + np.log([np.cos(angle), np.sin(angle)])
        return new, float(np.sum(point[pair] - new[pair]))

    def tune(self, log_odds: float) -> None:
        if not self._traded:
            self._usual.tune(log_odds)
