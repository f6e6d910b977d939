"""Terms that are added to the log-likelihood: priors, and the pull of a profile."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.parameters import Parameters


@dataclass(frozen=True)
class Addition:
    """A term's value, gradient and negative Hessian at one point."""

    value: float
    score: Floats
    curvature: Floats2

    def __add__(self, other: "Addition") -> "Addition":
        return Addition(
            self.value + other.value, self.score + other.score, self.curvature + other.curvature
        )


Penalty = Callable[[Floats], Addition]


def log_prior(parameters: Parameters, theta: Floats) -> Addition:
    """Inverse Wishart densities on the matrices themselves, up to a constant."""
    value, score, curvature = 0.0, np.zeros(len(theta)), np.zeros((len(theta), len(theta)))
    for block in parameters.blocks:
        covariance = block.covariance
        for members in covariance.blocks() if covariance.prior else ():
            prior = covariance.prior_of(members)
            own = block.matrix(theta)[np.ix_(members, members)]
            inverse, power = np.linalg.inv(own), prior.df + len(members) + 1
            ratio = inverse @ prior.sums_of_squares
            changes = inverse @ block.directions[:, members][:, :, members]
            value -= (power * np.linalg.slogdet(own)[1] + np.trace(ratio)) / 2
            identity = np.eye(len(members))
            score[block.span] += np.einsum("pij,ji->p", changes, ratio - power * identity) / 2
            half = np.einsum("pij,qji->pq", changes, changes @ (ratio - power * identity / 2))
            curvature[block.span, block.span] += (half + half.T) / 2
    return Addition(value, score, curvature)
