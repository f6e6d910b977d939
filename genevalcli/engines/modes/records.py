"""The records' log-likelihood as a quadratic in their linear predictors and in the thresholds.

Residuals are integrated out. A trait whose residual is correlated with others is conditioned on
them. That is exact for a record with one latent value. For several, expectation propagation stands
in for the multivariate integral: each is replaced by a Gaussian observation with its own noise.
"""

from dataclasses import dataclass, field

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Floats3
from genevalcli.engines.modes import cells
from genevalcli.equations.system import System
from genevalcli.model.form import Categories, Counts, Limits, Model

MOST_SWEEPS = 50


@dataclass(frozen=True)
class Quadratic:
    value: float
    slopes: Floats2  # by record and trait
    precisions: Floats3  # by record: the negative curvature
    # By free threshold: its trait, and by record the share of a move that acts on the predictor.
    shares: list[tuple[int, Floats]] = field(default_factory=list)
    threshold_slopes: Floats = field(default_factory=lambda: np.zeros(0))
    stiffness: Floats2 = field(default_factory=lambda: np.zeros((0, 0)))  # the curvature besides


class LatentRecords:
    """For a model with outcomes. Vectors of thresholds hold the free ones, trait after trait."""

    def __init__(self, model: Model, tolerance: float) -> None:
        self._model, self._tolerance, self._observed = model, tolerance, model.observed.T.copy()
        self._outcomes = {one.trait: one for one in model.outcomes}
        self._categorical = [one for one in model.outcomes if isinstance(one, Categories)]
        self.start = np.concatenate([[], *(one.thresholds[1:] for one in self._categorical)])
        self._latent = np.zeros(self._observed.shape, bool)
        for one in model.outcomes:
            exact = one.lower == one.upper if isinstance(one, Limits) else np.False_
            self._latent[one.trait] = self._observed[one.trait] & ~exact
        # The Gaussian observations that stand for the latent values are kept, as the next start.
        self._working = model.response.T.copy()
        self._noise = np.where(self._latent | ~self._observed, np.inf, 0.0)

    def by_trait(self, thresholds: Floats) -> dict[int, Floats]:
        """All of each trait's thresholds, with the leading 0."""
        parts = np.split(thresholds, np.cumsum([one.count - 2 for one in self._categorical]))
        return {
            one.trait: np.append(0.0, part)
            for one, part in zip(self._categorical, parts, strict=False)
        }

    def at(self, system: System, predictors: Floats2, thresholds: Floats) -> Quadratic:
        model, cuts = self._model, self.by_trait(thresholds)
        residual, means = model.residual, predictors.T
        pairs = zip(residual.covariances, system.matrices[len(model.random) :], strict=True)
        roots = np.array([one.root(matrix) for one, matrix in pairs])
        given = np.array(system.matrices[len(model.random) :])
        matrices = (roots @ roots.mT).transpose(1, 2, 0)
        if len(roots) > 1:
            matrices = matrices[..., residual.covariance_of[residual.pattern]]
        linked = (given * (1 - np.eye(len(means)))).any(axis=(0, 1))

        slopes, precisions = np.zeros(predictors.shape), np.zeros((*predictors.shape, len(means)))
        found: dict[int, cells.Cells] = {}
        value = 0.0
        if linked.any():
            block = np.flatnonzero(linked)
            value, own_slopes, own, found = self._block(
                block, means[block], matrices[np.ix_(block, block)], cuts
            )
            slopes[:, block] = own_slopes.T
            precisions[:, block[:, None], block] = own.transpose(2, 0, 1)
        for trait in np.flatnonzero(~linked):
            mean, variance, latent = means[trait], matrices[trait, trait], self._latent[trait]
            parts = []
            if trait in self._outcomes:
                found[trait] = self._cells(trait, mean, variance, cuts)
                parts.append((_rows(latent), found[trait]))
            if (rows := self._observed[trait] & ~latent).any():
                own = (_on(one, rows) for one in (model.response[:, trait], mean, variance))
                parts.append((rows, cells.exact(*own)))
            for at, part in parts:
                value += part.value.sum()
                slopes[at, trait], precisions[at, trait, trait] = part.slope, part.weight
        return Quadratic(float(value), slopes, precisions, *self._of_thresholds(found))

    def _cells(
        self, trait: int, mean: Floats, variance: Floats, cuts: dict[int, Floats]
    ) -> cells.Cells:
        """For the records on which the trait is latent."""
        outcome, rows = self._outcomes[trait], _rows(self._latent[trait])
        mean, variance = mean[rows], _on(variance, rows)
        if isinstance(outcome, Counts):
            return cells.counted(outcome.counts[rows], mean + outcome.offset[rows], variance)
        if isinstance(outcome, Limits):
            limits = np.array([outcome.lower[rows], outcome.upper[rows]])
            return cells.between(limits, mean, variance, logistic=False)
        ends, codes = np.concatenate([[-np.inf], cuts[trait], [np.inf]]), outcome.codes[rows]
        return cells.between(
            np.array([ends[codes], ends[1:][codes]]),
            mean + outcome.offset[rows],
            variance,
            logistic=outcome.link == "logit",
            movable=outcome.count > 2,
        )

    def _block(
        self, traits: np.ndarray, means: Floats2, matrices: Floats3, cuts: dict[int, Floats]
    ) -> tuple[float, Floats2, Floats3, dict[int, cells.Cells]]:
        """Traits with correlated residuals. Records are on the last axis."""
        working, noise, latent = self._working[traits], self._noise[traits], self._latent[traits]
        found: dict[int, cells.Cells] = {}
        for _ in range(MOST_SWEEPS if latent.sum(axis=0).max() > 1 else 1):
            change = 0.0
            for at in np.flatnonzero(latent.any(axis=1)):
                rows, trait = _rows(latent[at]), traits[at]
                noise[at, rows] = np.inf
                weights = np.einsum("ijr,jr->ir", _precisions(matrices, noise)[0], matrices[at])
                mean = means[at] + np.einsum("ir,ir->r", weights, working - means)
                variance = matrices[at, at] - np.einsum("ir,ir->r", weights, matrices[at])
                own = self._cells(trait, mean, variance, cuts)
                before = found[trait].slope if trait in found else np.inf
                change, found[trait] = max(change, np.abs(own.slope - before).max()), own
                working[at, rows] = mean[rows] + own.slope / own.weight
                noise[at, rows] = np.maximum(1 / own.weight - variance[rows], 0)
            if change < self._tolerance:
                break
        self._working[traits], self._noise[traits] = working, noise

        precisions, log_determinant = _precisions(matrices, noise)
        slopes = np.einsum("ijr,jr->ir", precisions, working - means)
        measured = np.count_nonzero(self._observed[traits] & ~latent)
        value = (log_determinant - np.vdot(slopes, working - means)) / 2
        value -= measured * cells.LOG_ROOT_TWO_PI
        for own in found.values():  # Each true likelihood replaces that of its stand-in.
            value += np.sum(own.value + (own.slope**2 / own.weight - np.log(own.weight)) / 2)
        return value, slopes, precisions, found

    def _of_thresholds(
        self, found: dict[int, cells.Cells]
    ) -> tuple[list[tuple[int, Floats]], Floats, Floats2]:
        slopes: list[float] = []
        shares, stiffness = [], np.zeros((len(self.start),) * 2)
        for one in self._categorical:
            own, rows = found[one.trait], _rows(self._latent[one.trait])
            if own.shares is None or own.limit_slopes is None:
                continue
            codes, span = one.codes[rows], slice(len(slopes), len(slopes) + one.count - 2)
            # Category j lies between thresholds j - 1 and j, and threshold 0 stays.
            widths = np.diff(np.eye(one.count - 1), axis=0)[:, 1:]
            by_width = np.bincount(codes, own.stiffness, one.count)[1:-1]
            stiffness[span, span] = widths.T * by_width @ widths
            for threshold in range(1, one.count - 1):
                touching = np.array([codes == threshold + 1, codes == threshold])
                share = np.zeros(len(one.codes))
                share[rows] = np.sum(own.shares * touching, axis=0)
                shares.append((one.trait, share))
                slopes.append(np.sum(own.limit_slopes, where=touching))
        return shares, np.array(slopes), stiffness


def _rows(flags: Flags) -> Flags | slice:
    return slice(None) if flags.all() else flags


def _on(values: Floats, rows: Flags | slice) -> Floats:
    """One value may stand for all records."""
    return values if len(values) == 1 else values[rows]


def _precisions(matrices: Floats3, noise: Floats2) -> tuple[Floats3, float]:
    """(R + noise)⁻¹ of each record, and the sum of its log-determinants where noise is finite."""
    size = len(noise)
    totals = np.einsum("iir->ir", matrices) + noise
    scales = totals**-0.5
    outer = scales * scales[:, None]
    inverse = matrices * outer
    inverse[range(size), range(size)] = 1
    log_determinant = -np.log(totals[np.isfinite(totals)]).sum()
    for at in range(size):  # Gauss-Jordan, on all records at once.
        pivot, column = inverse[at, at].copy(), inverse[:, at].copy()
        log_determinant -= np.log(pivot).sum()
        inverse[:, at], inverse[at, at], column[at] = 0, 1, 0
        inverse[at] /= pivot
        inverse -= column[:, None] * inverse[at]
    return inverse * outer, float(log_determinant)


class StudentRecords:
    """For a model without outcomes, whose residual is Student-t or, with infinite df, normal."""

    start = np.zeros(0)

    def __init__(self, model: Model) -> None:
        tails = model.residual.covariances[0].tails
        self._model, self._df = model, tails.df if tails else None
        self._traits = model.observed.sum(axis=1)
        self.weights = np.ones(len(model.response))
        # The least curvature along a record's own residual, over its weight. With 1 the rounds
        # are those of EM, and with less they come nearer to Newton's.
        self.least_curvature = 1.0

    def by_trait(self, _: Floats) -> dict[int, Floats]:
        return {}

    def at(self, system: System, predictors: Floats2, _: Floats) -> Quadratic:
        residuals, df = self._model.response - predictors, self._df
        weighed = system.weigh(residuals)
        squares = np.einsum("rt,rt->r", residuals, weighed)
        precisions = system.precisions[self._model.residual.pattern]
        if df is None:
            return Quadratic(-squares.sum() / 2, weighed, precisions)
        self.weights = (df + self._traits) / (df + squares)
        bend = np.minimum(2 / (df + squares), (1 - self.least_curvature) / (squares + 1e-300))
        precisions -= np.einsum("r,ri,rj->rij", bend, weighed, weighed)
        precisions *= self.weights[:, None, None]
        value = -(df + self._traits) @ np.log1p(squares / df) / 2
        return Quadratic(value, self.weights[:, None] * weighed, precisions)

    def information(self, system: System) -> Floats3:
        """For errors, since the true curvature can be negative. Its mean is Fisher's information,
        and an outlier counts for as little as it does in the estimates."""
        total = (self._df or 1e300) + self._traits
        weights = self.weights * total / (total + 2)
        return system.precisions[self._model.residual.pattern] * weights[:, None, None]
