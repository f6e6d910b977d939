"""The two ways in which records may be skewed without a gene.

The residual is a Student-t plus a geometric variable, which is nearly exponential but lets the sum
be tabulated quickly. Before that, each record's departure from its fixed effects passes through a
curve that is nearly log(1 + cx) / c (MacLean, Morton, Elston and Yee 1976).
"""

import math
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Longs, helper, inner, kernel

# The tables have so many points to a unit of the residual's scale, and reach so many units.
STEPS, REACH, CORE_REACH = 32, 12, 20
PARTS, PART_STEP = 20, 0.4  # of the geometric variable
# The curve is asinh(k(1 + cx)), which unlike the logarithm is defined for every x.
CURVE_K = 3.0
KNOTS = 16  # to a phenotypic SD


def _geometric() -> tuple[Floats, Floats]:
    """Its values, with a mean of 0 and a variance of 1, and their chances."""
    values = PART_STEP * np.arange(PARTS)
    chances = np.exp(-values) / np.exp(-values).sum()
    values -= chances @ values
    return values / np.sqrt(chances @ values**2), chances


_VALUES, _CHANCES = _geometric()
_SKEWNESS = float(_CHANCES @ _VALUES**3)


class Density(NamedTuple):
    """Of a residual over its scale: one of `offsets`, plus `width` times a Student-t."""

    df: float
    width: float
    constant: float  # the log density of that core at 0
    offsets: Floats
    chances: Floats
    core: Floats
    table: Floats


def density_of(df: float, skew: float) -> Density:
    """Its third moment is `skew`, and its variance that of a Student-t."""
    size = math.copysign(abs(skew / _SKEWNESS) ** (1 / 3), skew)
    width = math.sqrt(1 - size**2 * (1 - 2 / df))
    constant = -math.log(2 * math.pi * width**2) / 2
    if df < math.inf:
        constant += math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df / 2) / 2
    parts = (size * _VALUES, _CHANCES) if skew else (np.zeros(1), np.ones(1))
    tables = np.empty(2 * STEPS * CORE_REACH + 1), np.zeros(2 * STEPS * REACH + 1)
    density = Density(df, width, constant, *parts, *tables)
    _tabulate(density)
    return density


@helper
def log_core(density: Density, x: float) -> float:
    square, df = (x / density.width) ** 2, density.df
    return density.constant - ((df + 1) * math.log1p(square / df) if df < np.inf else square) / 2


@helper
def looked_up(table: Floats, reach: int, x: float) -> float:
    place = (x + reach) * STEPS
    below = np.uint64(np.int64(place))
    return table[below] + (place - np.int64(place)) * (table[below + np.uint64(1)] - table[below])


@kernel
def _tabulate(density: Density) -> None:
    core, table, middle = density.core, density.table, STEPS * CORE_REACH
    for step in range(middle + 1):
        core[middle + step] = core[middle - step] = math.exp(log_core(density, step / STEPS))
    for part in range(len(density.offsets)):
        place = (CORE_REACH - REACH - density.offsets[part]) * STEPS
        shifted, above, chance = core[int(place) :], place - int(place), density.chances[part]
        for at in range(len(table)):
            table[at] += chance * ((1 - above) * shifted[at] + above * shifted[at + 1])


@inner
def far_out(density: Density, x: float, parts: Floats) -> float:
    """The log density, without the tables. `parts` gets each offset's share, up to a factor."""
    highest, total = -np.inf, 0.0
    for part in range(len(density.offsets)):
        parts[part] = log_core(density, x - density.offsets[part])
        highest = max(highest, parts[part])
    for part in range(len(density.offsets)):
        parts[part] = density.chances[part] * math.exp(parts[part] - highest)
        total += parts[part]
    return highest + math.log(total)


class Curve:
    """It is straight between knots, so that its cost and its Jacobian's go by the knots."""

    def __init__(self, departure: Floats, loading: Floats) -> None:
        cells, self._within = np.divmod(departure * KNOTS, 1)
        cells, self._cell, self._counts = np.unique(cells, return_inverse=True, return_counts=True)
        self._knots, self._loading = np.array([cells, cells + 1]) / KNOTS, loading

    def apply(self, curvature: float, change: Floats) -> float:
        """Set what it adds to each record, with a mean of 0. Returns the log of its Jacobian."""
        if not curvature:
            change[:] = 0
            return 0.0
        bent = np.arcsinh(CURVE_K * (1 + curvature * self._knots)) - math.asinh(CURVE_K)
        added = bent * (math.hypot(1, CURVE_K) / (CURVE_K * curvature)) - self._knots
        rise = added[1] - added[0]
        _interpolate(added[0], rise, self._cell, self._within, self._loading, change)
        return float(self._counts @ np.log1p(KNOTS * rise))


@kernel
def _interpolate(
    low: Floats, rise: Floats, cell: Longs, within: Floats, loading: Floats, change: Floats
) -> None:
    total = squares = 0.0
    for at in range(len(cell)):
        change[at] = low[np.uint64(cell[at])] + within[at] * rise[np.uint64(cell[at])]
        total += loading[at] * change[at]
        squares += loading[at] ** 2
    for at in range(len(cell)):
        change[at] -= loading[at] * (total / squares)
