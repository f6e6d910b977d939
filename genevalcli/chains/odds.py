"""Bayes factors from how often chains visit each model, with their Monte Carlo errors."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv

from genevalcli.chains.diagnostics import statistics
from genevalcli.compiled import Flags2

# A state that has had fewer effective draws than this gives only a bound.
FEWEST_VISITS = 5


class Factor(NamedTuple):
    """NaN stands for what is not known."""

    value: float = np.nan
    mcse: float = np.nan
    bound: str | None = None  # whether the value is only a `lower` or an `upper` one

    def record(self) -> dict[str, float | str | None]:
        value, mcse = (None if np.isnan(one) else float(one) for one in (self.value, self.mcse))
        return {"value": value, "mcse": mcse, "bound": self.bound}

    def in_log10(self) -> "Factor":
        return Factor(np.log10(self.value), self.mcse / self.value / np.log(10), self.bound)


def error_of_mean(values: np.ndarray) -> float:
    """Of draws by chain."""
    return float(statistics().mcse(values + 0.0, method="mean")) if np.ptp(values + 0.0) else np.nan


def counted_factor(first: Flags2, second: Flags2, prior_odds: float, ess: float) -> Factor:
    """For one set of draws against another, in chains of this effective size.

    A set that was hardly visited takes the 95% upper limit of a Poisson count.
    """
    shares = np.array([first.mean(), second.mean()])
    rare = shares * ess < FEWEST_VISITS
    if rare.all() or not 0 < prior_odds < np.inf:
        return Factor()
    shares[rare] = gammaincinv(shares[rare] * ess + 1, 0.95) / ess
    value = shares[0] / shares[1] / prior_odds
    if rare.any():
        return Factor(value, bound="upper" if rare[0] else "lower")
    return Factor(value, value * error_of_mean(first / shares[0] - second / shares[1]))
