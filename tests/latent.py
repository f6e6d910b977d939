"""Posterior modes from the dense log posterior, by differences. It shares no code with geneval."""

from dataclasses import dataclass, field

import numpy as np
from dense import independent_columns
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import gammaln, logsumexp

# The trapezium rule for a standard normal, which on an even grid is exact to rounding.
NODES = np.linspace(-7, 7, 281)
WEIGHTS = stats.norm.pdf(NODES) / stats.norm.pdf(NODES).sum()


def interval(lower, upper, mean, sd, distribution=stats.norm):
    """The log-likelihood of values between limits, or of exact ones where the limits are equal."""
    low, high = (lower - mean) / sd, (upper - mean) / sd
    mass = np.where(
        low > 0,
        distribution.sf(low) - distribution.sf(high),
        distribution.cdf(high) - distribution.cdf(low),
    )
    return np.log(np.where(lower == upper, distribution.pdf(low) / sd, mass))


def category(codes, thresholds, mean, sd=1.0, distribution=stats.norm):
    ends = np.concatenate([[-np.inf, 0], thresholds, [np.inf]])
    return interval(ends[codes], ends[codes + 1], mean, sd, distribution)


def count(counts, mean, sd):
    latent = mean[:, None] + np.asarray(sd)[..., None] * NODES
    return logsumexp(counts[:, None] * latent - np.exp(latent), b=WEIGHTS, axis=1) - gammaln(
        counts + 1
    )


def newton(function, start, step=1e-3):
    """The maximum of a function of a few numbers, and the negative Hessian there."""
    point, units = np.array(start, float), step * np.eye(len(start))
    for _ in range(30):
        slopes = np.array([function(point + a) - function(point - a) for a in units]) / (2 * step)
        corners = [
            [
                sum(s * t * function(point + s * a + t * b) for s in (1, -1) for t in (1, -1))
                for a in units
            ]
            for b in units
        ]
        curvature = -np.array(corners) / (4 * step**2)
        move = np.linalg.solve(curvature, slopes)
        point += move
        if np.abs(move).max() < 1e-6:
            return point, curvature
    raise AssertionError("no maximum was found")


@dataclass
class DenseMode:
    """`by_record(predictors, thresholds)` gives each record's log-likelihood.

    The unknowns are the fixed effects, the random ones with the covariance `prior`, and the free
    thresholds. `x` and `z` have a row for each trait and record, trait by trait.
    """

    x: np.ndarray
    z: np.ndarray
    prior: np.ndarray
    by_record: object
    traits: int = 1
    thresholds: list = field(default_factory=list)
    start: float = 0.0

    def __post_init__(self):
        self.x = independent_columns(self.x)
        fixed, free = self.x.shape[1], len(self.thresholds)
        design = np.hstack([self.x, self.z])
        # By record, its predictors and then the thresholds, as functions of the unknowns.
        rows = np.pad(design, ((0, 0), (0, free))).reshape(self.traits, -1, design.shape[1] + free)
        cuts = np.eye(rows.shape[2])[design.shape[1] :, None] * np.ones((rows.shape[1], 1))
        self._maps = np.concatenate([rows, cuts])
        self.random = slice(fixed, design.shape[1])
        self.penalty = block_diag(
            np.zeros((fixed, fixed)), np.linalg.inv(self.prior), np.zeros((free, free))
        )
        level = np.linalg.lstsq(self.x, self.start + np.zeros(len(design)), rcond=None)[0]
        self.point = np.concatenate([level, np.zeros(self.z.shape[1]), self.thresholds])
        for _ in range(100):
            slopes, self.curvature = self._derivatives()
            move = np.linalg.solve(self.curvature, slopes)
            while not self.log_posterior(self.point + move) > self.log_posterior(self.point) - 1e-9:
                move /= 2
            self.point += move
            if np.abs(move).max() < 1e-7:
                break
        self.covariance = np.linalg.inv(self.curvature)

    def _values(self, arguments):
        with np.errstate(all="ignore"):
            return self.by_record(arguments[: self.traits], arguments[self.traits :, 0])

    def log_posterior(self, point):
        return self._values(self._maps @ point).sum() - point @ self.penalty @ point / 2

    def _derivatives(self, step=3e-4):
        at, units = self._maps @ self.point, step * np.eye(len(self._maps))[:, :, None]
        slopes, curvature = -self.penalty @ self.point, self.penalty.copy()
        for a, left in zip(units, self._maps, strict=True):
            slopes += (self._values(at + a) - self._values(at - a)) @ left / (2 * step)
            for b, right in zip(units, self._maps, strict=True):
                corners = sum(
                    s * t * self._values(at + s * a + t * b) for s in (1, -1) for t in (1, -1)
                )
                curvature -= left.T * corners @ right / (4 * step**2)
        return slopes, curvature

    @property
    def effects(self):
        return self.point[self.random]

    @property
    def errors(self):
        return np.sqrt(np.diag(self.covariance))[self.random]

    def laplace(self, restricted):
        integrated = slice(None) if restricted else self.random
        curvature = self.curvature[integrated, integrated]
        total = np.linalg.slogdet(curvature)[1] + np.linalg.slogdet(self.prior)[1]
        total -= (len(curvature) - len(self.prior)) * np.log(2 * np.pi)
        return self.log_posterior(self.point) - total / 2
