"""The second stage's matrices as one vector, for many points at once.

A block that is wholly estimated is given by its Cholesky factor, and any other by its free entries.
The effects' solutions are nearly linear in these `entries`, and the ridge along which two variances
share a known sum is nearly straight. Trajectories run on `coordinates`, which are the same but for
a factor's diagonal: that turns into its logarithm as it falls, since priors are steep near zero.
"""

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.covariances import Blocks, log_prior, starting_matrices
from genevalcli.model.form import Model

BEND = 1.0  # times its starting value: about where a diagonal entry turns logarithmic


class Chart:
    def __init__(self, model: Model, priors: Blocks) -> None:
        self._priors, self._blocks, self.size = priors, [], 0
        diagonal: list[int] = []
        for index, one in enumerate(model.covariances):
            for members in [] if one.rank else one.blocks():
                free = one.free[np.ix_(members, members)]
                places = np.nonzero(np.tril(free))
                span = slice(self.size, self.size + len(places[0]))
                self._blocks.append((index, members, places, span, bool(free.all())))
                self.size = span.stop
                diagonal += list(span.start + np.flatnonzero((places[0] == places[1]) & free.all()))
        self._diagonal = np.array(diagonal, np.int64)
        self._bends = BEND * self.of(starting_matrices(model))[self._diagonal]

    def coordinates(self, entries: Floats) -> Floats:
        point, own = entries.copy(), entries[self._diagonal] / self._bends
        point[self._diagonal] = self._bends * (own + np.log(-np.expm1(-own)))
        return point

    def entries(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        """With their slopes, and the slopes of the logs of those."""
        entries, own = point.copy(), point[self._diagonal] / self._bends
        entries[self._diagonal] = self._bends * np.logaddexp(0, own)
        slopes, bending = np.ones(len(point)), np.zeros(len(point))
        slopes[self._diagonal] = rising = 1 / (1 + np.exp(-own))
        bending[self._diagonal] = (1 - rising) / self._bends
        return entries, slopes, bending

    def of(self, matrices: Floats3) -> Floats:
        point = np.empty(self.size)
        for index, members, places, span, whole in self._blocks:
            block = matrices[index, members[:, None], members]
            point[span] = (np.linalg.cholesky(block) if whole else block)[places]
        return point

    def at(self, points: Floats2, others: Floats3) -> tuple[np.ndarray, Floats]:
        """Each point's padded matrices, and its log prior, which is NaN if it is impossible."""
        matrices, total = np.repeat(others[None], len(points), axis=0), np.zeros(len(points))
        for index, members, (rows, columns), span, whole in self._blocks:
            if whole:
                factors = np.zeros((len(points), len(members), len(members)))
                factors[:, rows, columns] = points[:, span]
                matrices[:, index, members[:, None], members] = factors @ factors.mT
                total += np.log(factors.diagonal(0, 1, 2)) @ np.arange(len(members), 0, -1)
            else:
                rows, columns = members[rows], members[columns]
                matrices[:, index, rows, columns] = points[:, span]
                matrices[:, index, columns, rows] = points[:, span]
        return matrices, total + [log_prior(self._priors, one) for one in matrices]
