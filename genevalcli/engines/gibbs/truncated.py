"""The standard normal distribution cut to intervals, sound however far out they lie."""

import math

import numpy as np

from genevalcli.compiled import Floats, kernel

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
# Beyond this the tail underflows, and its expansion is exact to rounding.
FAR = 35.0


@kernel
def log_masses(lower: Floats, upper: Floats) -> Floats:
    masses = np.empty(len(lower))
    for at in range(len(lower)):
        near, far = lower[at], upper[at]
        if near + far < 0:
            near, far = -far, -near
        if near < FAR:
            beyond = math.erfc(far * 0.5**0.5) if far < np.inf else 0.0
            masses[at] = math.log((math.erfc(near * 0.5**0.5) - beyond) / 2)
        else:
            series = 1 - (1 - (3 - 15 / near**2) / near**2) / near**2
            within = 1 - near / far * math.exp((near * near - far * far) / 2)
            masses[at] = math.log(series * within / near) - near * near / 2 - LOG_ROOT_TWO_PI
    return masses


@kernel
def draw_between(lower: Floats, upper: Floats, generator: np.random.Generator) -> Floats:
    """By rejection from a uniform, an exponential or the normal itself (Robert 1995)."""
    draws = np.empty(len(lower))
    for at in range(len(lower)):
        near, far, sign = lower[at], upper[at], 1.0
        if near + far < 0:
            near, far, sign = -far, -near, -1.0
        peak = max(near, 0.0)
        while True:  # Each test is written so that a NaN ends the loop.
            if (far - near) * max(peak, 1.0) < 1.5:
                value = near + (far - near) * generator.random()
                if not 2 * generator.standard_exponential() < (value - peak) * (value + peak):
                    break
            elif near > 0.25:
                rate = (near + math.sqrt(near * near + 4)) / 2
                value = near + generator.standard_exponential() / rate
                if not (value > far or 2 * generator.standard_exponential() < (value - rate) ** 2):
                    break
            else:
                value = generator.standard_normal()
                if not (value < near or value > far):
                    break
        draws[at] = sign * value
    return draws


def shares_below(values: Floats, lower: Floats, masses: Floats) -> Floats:
    """The distribution function, given the logs of the intervals' masses."""
    return np.clip(np.exp(log_masses(lower, np.maximum(values, lower)) - masses), 1e-15, 1 - 1e-15)


def quantiles(shares: Floats, lower: Floats, upper: Floats, masses: Floats) -> Floats:
    from scipy.special import log_ndtr, ndtri_exp

    mirrored = lower > -upper
    start, shares = np.where(mirrored, -upper, lower), np.where(mirrored, 1 - shares, shares)
    values = ndtri_exp(np.minimum(np.logaddexp(log_ndtr(start), np.log(shares) + masses), -1e-16))
    return np.clip(np.where(mirrored, -values, values), lower, upper)


def moments(lower: Floats, upper: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance."""
    limits = np.clip([lower, upper], -1e100, 1e100)
    heights = np.exp(-(limits**2) / 2 - LOG_ROOT_TWO_PI - masses)
    mean, tilts = heights[0] - heights[1], limits * heights
    return mean, np.clip(1 + tilts[0] - tilts[1] - mean**2, 1e-10, 1)
