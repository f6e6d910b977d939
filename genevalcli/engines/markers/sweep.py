"""A sweep that draws every marker's effects in turn, under a new prior.

Each marker is first integrated out, which gives the ratio of its likelihoods under the new prior
and the old. A sweep the other way would undo this one through the same conditionals, so with the
direction drawn at random, the product of those ratios is the Metropolis-Hastings ratio of the whole
move. That is annealed importance sampling used as a proposal.
"""

from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Singles2, helper, kernel
from genevalcli.compiler import prefetch
from genevalcli.engines.markers.rows import (
    Rows,
    add_row,
    add_weighted_row,
    row_times,
    squares_times,
)
from genevalcli.equations.products import ONE
from genevalcli.linalg.small import backward_in_place, cholesky_in_place, forward_in_place

OLD, NEW = 0, 1
_AHEAD = 2  # markers


class Information(NamedTuple):
    """What the records say of each animal's components, by pair of those, is factors * weights."""

    factors: Floats2
    weights: Singles2  # by pair and animal
    squares: Floats2  # by marker and pair: the weights times the marker's squared entries
    even: int  # the number of animals if all their weights are 1, and otherwise 0


class Priors(NamedTuple):
    """Of one marker's effects, OLD and NEW."""

    shares: Floats  # the chance of having any
    precisions: Floats3  # if it has
    roots: Floats  # of those matrices' determinants


@kernel
def sum_squares(rows: Rows, weights: Singles2, width: int, squares: Floats2) -> None:
    """Fill in the lower triangles of `Information.squares`."""
    for marker in range(len(squares)):
        for i in range(width):
            for pair in range(i * width, i * width + i + 1):
                squares[marker, pair] = squares_times(rows, marker, weights, pair)


@kernel
def add_values(rows: Rows, effects: Floats2, values: Singles2) -> None:
    """Add Z times the effects, by component and animal."""
    for marker in range(len(effects)):
        for i in range(len(values)):
            if effects[marker, i] != 0:
                add_row(rows, marker, effects[marker, i], values, i)


@helper
def _evidence(
    information: Information,
    marker: int,
    priors: Priors,
    which: int,
    left: Floats2,
    sides: Floats2,
    width: int,
) -> tuple[float, float, float]:
    """Chance times likelihood, of having effects and in all, and the log of the unit of those.

    `sides` has the right side in its last row. This leaves the effects' precision factorised in
    `left`, and half of their solution in the row `which`.
    """
    chance, squares = priors.shares[which] * priors.roots[which], 0.0
    for i in range(width):
        sides[which, i] = sides[2, i]
        for j in range(i + 1):
            left[i, j] = information.factors[i, j] * information.squares[marker, i * width + j]
            left[i, j] += priors.precisions[which, i, j]
    cholesky_in_place(left, width)
    forward_in_place(left, sides, which, width)
    for i in range(width):
        chance *= left[i, i]
        squares += sides[which, i] ** 2
    return chance, chance + (1 - priors.shares[which]) * np.exp(-squares / 2), squares / 2


@helper
def _sweep(
    rows: Rows, information: Information, priors: Priors, sums: Singles2, effects: Floats2,
    backwards: bool, generator: np.random.Generator, left: Floats2, sides: Floats2, width: int,
) -> float:  # fmt: skip
    count = len(effects)
    log_ratio, ratio, step = 0.0, 1.0, -1 if backwards else 1
    for visit in range(count):
        marker = count - 1 - visit if backwards else visit
        for line in range(0, rows.data.shape[1], 8):
            prefetch(rows.data, (marker + _AHEAD * step) * rows.data.shape[1] + line)
        for i in range(width):
            sides[2, i] = row_times(rows, marker, sums, i)
            for j in range(width):
                squares = information.squares[marker, max(i, j) * width + min(i, j)]
                sides[2, i] += information.factors[i, j] * squares * effects[marker, j]

        _, before, unit_before = _evidence(information, marker, priors, OLD, left, sides, width)
        some, total, unit = _evidence(information, marker, priors, NEW, left, sides, width)
        log_ratio += unit - unit_before
        ratio *= total / before
        if not 1e-100 < ratio < 1e100:  # A product spares each marker a logarithm.
            log_ratio += np.log(ratio)
            ratio = 1.0

        included = generator.random() * total < some
        if included:
            for i in range(width):
                sides[NEW, i] += generator.standard_normal()
            backward_in_place(left, sides, NEW, width)
        for j in range(width):
            drawn = sides[NEW, j] if included else 0.0
            fall, effects[marker, j] = effects[marker, j] - drawn, drawn
            for i in range(width):
                amount = fall * information.factors[i, j]
                if amount != 0 and information.even:  # The sums alone fit in the nearest cache.
                    add_row(rows, marker, amount, sums, i)
                    for padding in range(np.uint64(information.even), np.uint64(sums.shape[1])):
                        sums[i, padding] = 0
                elif amount != 0:
                    pair = max(i, j) * width + min(i, j)
                    add_weighted_row(rows, marker, amount, sums, i, information.weights, pair)
    return log_ratio + np.log(ratio)


@kernel
def sweep(
    rows: Rows,
    information: Information,
    priors: Priors,
    sums: Singles2,
    effects: Floats2,
    backwards: bool,
    generator: np.random.Generator,
) -> float:
    """Returns the log of the ratio. `sums` is Z'R⁻¹e of the animals, by component and animal."""
    width = effects.shape[1]
    left, sides = np.empty((width, width)), np.empty((3, width))
    if width == 1:
        return _sweep(
            rows, information, priors, sums, effects, backwards, generator, left, sides, ONE
        )
    return _sweep(
        rows, information, priors, sums, effects, backwards, generator, left, sides, width
    )
