"""Each subject's parameters θ given the rest: a normal approximation, and the step that uses it.

The approximation comes from one tangent to each curve, which is fixed before the chains start. It
sets only how well they mix. Arrays here have the subject as their last axis.
"""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Indices, kernel
from genevalcli.engines.nonlinear.mcmc.records import RecordStage
from genevalcli.model.nonlinear.form import FirstStage

PROPOSAL_DF = 12.0
# The share of proposals that stay near, for subjects whose posterior is far from normal.
SHORT_SHARE = 0.2


@dataclass(frozen=True)
class Tangents:
    """`response` is about `gradients` times θ, plus the records' effects and their residual."""

    stage: FirstStage
    gradients: Floats2
    response: Floats

    @classmethod
    def at(cls, stage: FirstStage, theta: Floats2) -> "Tangents":
        """A record on which the curve or its slope is undefined counts for nothing."""
        values, gradients = stage.linearised(theta)
        usable = np.isfinite(values) & np.isfinite(gradients).all(axis=0)
        gradients[:, ~usable] = values[~usable] = 0
        tangent = np.einsum("kr,rk->r", gradients, theta[stage.subject])
        return cls(stage, gradients, stage.model.response[:, 0] - values + tangent)


class Sites:
    """What the tangents say of each θ under the residual of the moment: exp(θ'pull - θ'Wθ / 2)."""

    def __init__(self, tangents: Tangents, records: RecordStage) -> None:
        self.tangents, self._records = tangents, records
        self.gradients = np.array([records.whiten(one) for one in tangents.gradients])
        self.precisions = np.array([self._sums(one) for one in self.gradients])
        self._pulls = self._sums(records.whiten(tangents.response))

    def pulls(self, record_effects: Floats) -> Floats2:
        if not len(record_effects):
            return self._pulls
        records = self._records
        return self._pulls - self._sums(records.whiten(records.plan.matrix @ record_effects))

    def expected(self, theta: Floats2) -> Floats:
        """The whitened tangents' values."""
        return np.einsum("kr,kr->r", self.gradients, theta.take(self.tangents.stage.subject, 1))

    def _sums(self, white: Floats) -> Floats2:
        return subject_sums(self.tangents.stage, self.gradients, white)


class Normals:
    """The sites times the second stage, which gives θ its `means` and the precision wΣ⁻¹."""

    def __init__(
        self, sites: Sites, pulls: Floats2, means: Floats2, inverse: Floats2, weights: Floats
    ) -> None:
        self._precisions = sites.precisions + inverse[:, :, None] * weights
        self.roots = _inverse_roots(self._precisions)  # K, where K'K is the covariance
        self.centres = self.solve(pulls + weights * (inverse @ means))

    @property
    def log_spread(self) -> float:
        """The log Jacobian of `placed`."""
        return float(np.log(np.einsum("iis->is", self.roots)).sum())

    def down(self, vectors: Floats2) -> Floats2:
        return np.einsum("ijs,js->is", self.roots, vectors)

    def up(self, vectors: Floats2) -> Floats2:
        return np.einsum("jis,js->is", self.roots, vectors)

    def solve(self, vectors: Floats2) -> Floats2:
        return self.up(self.down(vectors))

    def standard(self, theta: Floats2) -> Floats2:
        return self.down(np.einsum("ijs,js->is", self._precisions, theta - self.centres))

    def placed(self, standard: Floats2) -> Floats2:
        return self.centres + self.up(standard)

    def spread_slopes(self, standard: Floats2, slopes: Floats2, weights: Floats) -> Floats2:
        """By Σ⁻¹: the slopes of `log_spread`, and of a function of θ through K alone.

        `slopes` is K times that function's gradient. As the precision changes by D, K changes by
        -ΦK, where Φ is the lower triangle of KDK' with its diagonal halved.
        """
        total, before = np.zeros(self.roots.shape[:2]), 0.0
        for row, own, slope in zip(self.roots, standard, slopes, strict=True):
            added = slope * row
            total -= (weights * row) @ (own * (before + added / 2) + row / 2).T
            before = before + added
        return total


def move_subjects(
    stage: FirstStage,
    records: RecordStage,
    sites: Sites,
    second: tuple[Floats2, Floats2, Floats],
    theta: Floats2,
    values: Floats,
) -> None:
    """A Metropolis step for every subject, on `theta` and its curve's `values`, in place.

    `second` holds the means, Σ⁻¹ and weights. The proposal turns towards a fresh draw from a
    Student-t about the approximation, whose tails cover the posterior's.
    """
    (means, inverse, weights), generator = second, records.generator
    normals, (size, count) = Normals(sites, sites.pulls(records.effects), *second), theta.shape
    response = records.without_effects(stage.model.response[:, 0], records.effects)

    def log_densities(theta: Floats2, values: Floats) -> Floats:
        white, own = records.whiten(response - values), theta - means
        squares = weights * np.einsum("is,is->s", own, inverse @ own)
        return -(squares + subject_sums(stage, white[None], white)[0]) / 2

    old, nearness = normals.standard(theta), generator.random(count) / SHORT_SHARE
    cosines = np.maximum(1 - nearness * nearness, 0)
    before = PROPOSAL_DF + np.einsum("is,is->s", old, old)
    spreads = np.sqrt((1 - cosines**2) * before / generator.chisquare(PROPOSAL_DF + size, count))
    new = cosines * old + spreads * generator.standard_normal(old.shape)
    proposed = normals.placed(new)
    curves = stage.values(proposed.T)
    with np.errstate(all="ignore"):  # Where a curve is undefined the odds are NaN, and it fails.
        after = PROPOSAL_DF + np.einsum("is,is->s", new, new)
        odds = (PROPOSAL_DF + size) / 2 * np.log(after / before)
        odds += log_densities(proposed, curves) - log_densities(theta, values)
    taken = -generator.standard_exponential(count) < odds
    np.copyto(theta, proposed, where=taken)
    np.copyto(values, curves, where=taken.take(stage.subject))


def subject_sums(stage: FirstStage, rows: Floats2, factors: Floats) -> Floats2:
    """Of each row times the factors, over each subject's records."""
    sums = np.zeros((len(rows), len(stage.origins)))
    _add_by_subject(stage.subject, rows, factors, sums)
    return sums


@kernel
def _add_by_subject(subject: Indices, rows: Floats2, factors: Floats, sums: Floats2) -> None:
    for row in range(len(rows)):
        current, total = subject[0], 0.0
        for record in range(len(subject)):
            if subject[record] != current:  # Mostly a subject's records stand together.
                sums[row, current] += total
                current, total = subject[record], 0.0
            total += rows[row, record] * factors[record]
        sums[row, current] += total


def _inverse_roots(matrices: Floats3) -> Floats3:
    """The inverses of their Cholesky factors, a row at a time."""
    roots = np.zeros(matrices.shape)
    for at, own in enumerate(matrices):
        corner = roots[:at, :at]
        row = np.einsum("ijs,js->is", corner, own[:at])
        roots[at, at] = 1 / np.sqrt(own[at] - np.einsum("is,is->s", row, row))
        roots[at, :at] = np.einsum("jis,js->is", corner, row) * -roots[at, at]
    return roots
