"""The traces at one point, from all the samples.

Most samples get only a few iterations of the solver. That leaves a bias, but nearly the same one in
each, so a few that are also solved in full measure it.
"""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2

FEWEST_IN_FULL = 6
# Measuring the bias may add this share to the variance of the Monte Carlo error.
BIAS_SHARE = 0.15


@dataclass(frozen=True)
class Anchor:
    """Sums of squares, by sample and parameter."""

    theta: Floats
    iterations: int  # of a rough solve
    rough: Floats2
    full: Floats2  # of the first few samples

    @property
    def biases(self) -> Floats2:
        return self.rough[: len(self.full)] - self.full

    @property
    def mean(self) -> Floats:
        return self.rough.mean(axis=0) - self.biases.mean(axis=0)

    def bias_is_known(self, covariance: Floats2) -> bool:
        """`covariance` is that of the estimates."""
        if len(self.full) < FEWEST_IN_FULL:
            return len(self.full) == len(self.rough)
        moves = self.biases @ covariance / 2
        spread = np.mean(moves.var(axis=0, ddof=1) / np.diag(covariance))
        return len(self.full) >= len(self.rough) * min(1, spread / BIAS_SHARE)

    def score_errors(self) -> Floats2:
        """Rows whose sums of squares and products are the covariance of the score's error."""
        samples, in_full = len(self.rough), len(self.full)
        parts = [
            (self.full if 2 * in_full > samples else self.rough, 1 / samples),
            (self.biases, 1 / in_full - 1 / samples),
        ]
        return np.vstack(
            [(one - one.mean(axis=0)) * np.sqrt(share / (len(one) - 1)) / 2 for one, share in parts]
        )
