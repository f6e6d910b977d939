"""A residual with the covariance ρ^|t - s| √(v_t v_s) in a series, and log √v a polynomial in t.

Its parameters are one vector of `values`, free of units: first the odds m / (1 - m) of any mean
correlation m of successive records, and then any coefficients of the log SD. Near a random walk the
variance that fits is proportional to those odds, so a search follows a straight ridge. The
residual's own matrices are v where the polynomial is 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Indices, Longs
from genevalcli.model.form import Model
from genevalcli.model.serial.whitening import Whitening

MOST_POINTS = 256
LEAST_ODDS, MOST_ODDS = 1e-9, 1e5
STEEPEST = 8.0
# Of the normal prior of a coefficient. That of the mean correlation is uniform.
PRIOR_SD = 2.0


@dataclass(frozen=True)
class Tabulated:
    """Few numbers that stand for many in an average: their distinct values, or their quantiles."""

    points: Floats
    shares: Floats

    @classmethod
    def of(cls, values: Floats) -> "Tabulated":
        points, counts = np.unique(values, return_counts=True)
        if len(points) > MOST_POINTS:
            middles = np.quantile(values, (np.arange(MOST_POINTS) + 0.5) / MOST_POINTS)
            counts = np.append(MOST_POINTS / len(values), np.ones(MOST_POINTS))
            points = np.append(points[0], middles)  # The least gap is the last to lose its link.
        return cls(points, counts / counts.sum())


@dataclass(frozen=True)
class Series:
    """Times are in the user's units."""

    column: str
    within: str
    lag: float  # at which ρ is reported
    order: Longs  # the records, by series and time
    previous: Longs  # by record; the first of a series has itself
    follows: Flags  # by record: whether it is not the first
    gaps: Floats  # by record, since the previous one; the first has any that is positive
    usual_gaps: Tabulated

    def odds(self, decay: float) -> float:
        """Of the mean correlation of successive records, where ρ = exp(-decay)."""
        logs, shares = -decay * self.usual_gaps.points, self.usual_gaps.shares
        return float(shares @ np.exp(logs) / -(shares @ np.expm1(logs)))

    def decay(self, odds: np.ndarray) -> np.ndarray:
        """The inverse of that. Log m is convex, so Newton's steps from 0 never overshoot."""
        gaps, shares = self.usual_gaps.points, self.usual_gaps.shares
        target = -np.log1p(1 / np.maximum(odds, 1e-300))
        decay = np.zeros(np.shape(odds))
        for _ in range(100):
            terms = shares * np.exp(-decay[..., None] * (gaps - gaps[0]))
            total = terms.sum(axis=-1)
            excess = np.log(total) - decay * gaps[0] - target
            decay = decay + excess * total / (terms @ gaps)
            if not (excess > 1e-9 * -target).any():
                break
        return np.where(odds <= 0, np.inf, decay)


@dataclass(frozen=True)
class Trend:
    """The log SD gains each coefficient times a power of (t - at) / reach."""

    column: str
    at: float
    reach: float
    degree: int
    times: Floats  # by record
    usual_times: Tabulated

    def powers(self, times: np.ndarray) -> Floats2:
        """By power and time."""
        return np.cumprod(np.tile((times - self.at) / self.reach, (self.degree, 1)), axis=0)

    @property
    def units(self) -> Floats:
        """The coefficients over the user's slopes."""
        return self.reach ** np.arange(1.0, self.degree + 1)


@dataclass(frozen=True)
class Serial:
    series: Series | None
    trend: Trend | None
    start: Floats  # the values themselves, where they are not estimated
    free: Flags
    # By record, if the residual's class changes within a series. Whitening then needs variances.
    classes: Indices | None = None

    @property
    def coefficients(self) -> slice:
        return slice(int(bool(self.series)), None)

    @property
    def names(self) -> list[str]:
        slopes = ["the slope of the residual's log SD"] * (self.trend.degree if self.trend else 0)
        return ["the residual's autocorrelation"] * bool(self.series) + slopes

    @property
    def bounds(self) -> Floats2:
        """The least and the greatest of each value that is estimated."""
        bounds = np.tile([[-STEEPEST], [STEEPEST]], len(self.start))
        if self.series:
            bounds[:, 0] = LEAST_ODDS, MOST_ODDS
        return bounds

    def whitening(
        self, values: Floats | None, matrices: Sequence[Floats2] | np.ndarray
    ) -> Whitening:
        """At these values, or else the starting ones. `matrices` are the residual's classes'."""
        own, values = None, self.start if values is None else values
        if self.trend:
            own = np.exp(-values[self.coefficients] @ self.trend.powers(self.trend.times))
        if not (series := self.series):
            assert own is not None
            return Whitening(own)
        logs = -series.decay(values[0]) * series.gaps
        widening = 1 / np.sqrt(np.where(series.follows, -np.expm1(2 * logs), 1))
        before = -np.exp(logs) * series.follows * widening
        if self.classes is not None:
            sds = np.sqrt([one[0, 0] for one in matrices])[self.classes]
            before *= sds / sds[series.previous]
        if own is not None:
            widening, before = widening * own, before * own[series.previous]
        return Whitening(widening, before, series)

    def changes(self, values: Floats, whitening: Whitening) -> list[Whitening]:
        """The derivative of the whitening by each value."""
        found, own, before = [], whitening.own, whitening.before
        if series := self.series:
            assert before is not None
            decay, usual = series.decay(values[0]), series.usual_gaps
            # Of the log of each link, and so of 1 / √(1 - link²).
            rates = series.gaps / (usual.shares * usual.points @ np.exp(-decay * usual.points))
            rates /= (1 + values[0]) ** 2
            gains = series.follows / np.expm1(np.minimum(2 * decay * series.gaps, 700)) * rates
            found.append(Whitening(own * gains, before * (rates + gains), series))
        for power in self.trend.powers(self.trend.times) if self.trend else ():
            earlier = -before * power[series.previous] if series and before is not None else None
            found.append(Whitening(-own * power, earlier, series))
        return found

    def variance_ratio(self, values: np.ndarray, time: float | None = None) -> np.ndarray | float:
        """The variance at a time over the matrix, or its average over the records.

        `values` may have leading axes.
        """
        if not self.trend:
            return 1.0
        times = self.trend.usual_times if time is None else Tabulated.of(np.array([time]))
        logs = values[..., self.coefficients] @ self.trend.powers(times.points)
        return np.exp(2 * logs) @ times.shares

    def unbounded(self, values: Floats) -> Floats:
        """The estimated values as a sampler moves them, with the odds as their log."""
        point = values.copy()
        if self.series and self.free[0]:
            point[0] = np.log(values[0])
        return point[self.free]

    def at(self, point: Floats) -> tuple[Floats, float]:
        """The inverse of `unbounded`, and the log prior of the point up to a constant."""
        values = self.start.copy()
        values[self.free] = point
        slopes = (values * self.free)[self.coefficients]
        total = -float(slopes @ slopes) / PRIOR_SD**2 / 2
        if self.series and self.free[0]:
            values[0] = np.exp(point[0])
            total += point[0] - 2 * np.log1p(values[0])
        low, high = self.bounds
        return values, total if ((low < values) & (values < high))[self.free].all() else -np.inf

    def applied(self, model: Model, whitening: Whitening) -> Model:
        """The model of the whitened records, which are independent and have the same matrices."""
        shift = whitening.log_determinant(model.residual)
        return replace(
            model,
            response=whitening.times(model.response),
            fixed=list(map(whitening.term, model.fixed)),
            random=list(map(whitening.term, model.random)),
            residual=replace(model.residual, serial=None),
            log_likelihood_shift=model.log_likelihood_shift + shift,
        )
