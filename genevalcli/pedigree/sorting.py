"""Counting and sorting by small whole numbers, in one pass and without wider copies."""

import numpy as np

from genevalcli.compiled import Indices, Longs, kernel


@kernel
def tally(keys: Indices, count: int) -> Longs:
    counts = np.zeros(count, np.int64)
    for key in keys:
        counts[key] += 1
    return counts


def sorted_by(keys: Indices, count: int) -> tuple[Indices, Longs]:
    """A stable order by keys below `count`, and where in it each key starts and the last ends."""
    firsts, order = np.zeros(count + 2, np.int64), np.empty(len(keys), np.uint32)
    np.cumsum(tally(keys, count), out=firsts[2:])
    _place(keys, firsts[1:], order)
    return order, firsts[:-1]


@kernel
def _place(keys: Indices, firsts: Longs, order: Indices) -> None:
    for at in range(len(keys)):
        order[firsts[keys[at]]] = at
        firsts[keys[at]] += 1
