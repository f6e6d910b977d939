"""How threads share a factor: each takes whole subtrees, and the top of the tree is common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from genevalcli.compiled import Flags, Floats, Ints, Longs, kernel
from genevalcli.linalg.symbolic import Analysis, Supernodes
from genevalcli.machine import granted_threads, in_parallel

_Part = TypeVar("_Part")
_T = TypeVar("_T")

# Below this predicted time, starting threads costs more than they save.
LEAST_SECONDS = 0.005
# Rows from which a supernode updates the top band by band, and the entries of a band.
TALL = 256
BAND_ENTRIES = 500_000


@dataclass(frozen=True)
class Schedule:
    top: Longs  # the supernodes that all threads share
    subtrees: list[Longs]  # the supernodes of each thread
    private_rows: Ints  # by supernode: how many of its rows lie in its own subtree
    # Jobs that update the top: some supernodes, and the first and end row to update.
    short_updates: list[tuple[Longs, int, int]]
    tall_updates: list[tuple[Longs, int, int]]


def useful_threads(analysis: Analysis, threads: int | None = None) -> int:
    """Of those offered, which are by default those granted."""
    return (threads or granted_threads.get()) if analysis.seconds >= LEAST_SECONDS else 1


def spread(function: Callable[[_Part], _T], parts: Iterable[_Part], threads: int) -> list[_T]:
    """Like `in_parallel`, but one thread does the work itself."""
    return list(map(function, parts)) if threads == 1 else in_parallel(function, parts)


def schedule(analysis: Analysis, threads: int) -> Schedule:
    count, size = len(analysis.widths), len(analysis.position)
    if threads == 1 and analysis.stored < BAND_ENTRIES:
        return Schedule(np.arange(count), [], np.zeros(count, np.int32), [], [])
    costs = analysis.costs
    tops = np.diff(analysis.supernodes.row_starts) == 0
    limit = costs[~tops].sum() / (2 * threads)
    root = _subtree_roots(analysis.parents, costs, limit)
    shared = root < 0

    # The heaviest subtrees are dealt first, and the many light ones level the loads.
    loads = np.bincount(root[~shared], costs[~shared], count)
    heaviest = np.argsort(-loads)[: 16 * threads]
    owner, totals = np.zeros(count, np.int64), np.zeros(threads)
    light = loads.copy()
    light[heaviest] = 0
    for subtree in heaviest:
        owner[subtree] = totals.argmin()
        totals[owner[subtree]] += loads[subtree]
    room = np.cumsum(np.maximum(loads.sum() / threads - totals, 0))
    owner = np.where(light > 0, np.searchsorted(room[:-1], np.cumsum(light)), owner)
    subtrees = [np.flatnonzero(~shared & (owner[root] == thread)) for thread in range(threads)]

    tall = analysis.heights >= TALL
    private_rows, work = _shared_rows(analysis.supernodes, shared, ~tall)
    work = np.cumsum(work**0.8)  # A busy row stays in cache, and so costs less for its entries.
    cuts = np.searchsorted(work, work[-1] * np.arange(1, threads) / threads)
    short = np.flatnonzero(~shared & ~tall)
    # Tall supernodes sweep much of the top, so they all update one band while it is in cache.
    rows = np.flatnonzero(shared[analysis.supernodes.owner])
    bands = max(len(rows) ** 2 // (2 * BAND_ENTRIES), 2 * threads)
    edges = (
        rows[(len(rows) * np.sqrt(np.arange(1, bands) / bands)).astype(int)] if len(rows) else []
    )
    tallest = np.flatnonzero(~shared & tall)
    return Schedule(
        np.flatnonzero(shared),
        subtrees,
        private_rows,
        [(short, low, high) for low, high in pairwise([0, *cuts, size])],
        [(tallest, low, high) for low, high in pairwise([0, *edges, size]) if len(tallest)][::-1],
    )


@kernel
def _subtree_roots(parents: Longs, costs: Floats, limit: float) -> Longs:
    """The top of the largest subtree under the limit that holds each supernode, or -1."""
    totals = np.zeros(len(costs))
    for supernode in range(len(costs)):
        totals[supernode] += costs[supernode]
        if parents[supernode] >= 0:
            totals[parents[supernode]] += totals[supernode]
    roots = np.zeros(len(costs), np.int64)
    for supernode in range(len(costs) - 1, -1, -1):
        parent = parents[supernode]
        if totals[supernode] > limit:
            roots[supernode] = -1
        else:
            roots[supernode] = supernode if parent < 0 or roots[parent] < 0 else roots[parent]
    return roots


@kernel
def _shared_rows(supernodes: Supernodes, shared: Flags, counted: Flags) -> tuple[Ints, Floats]:
    """Each supernode's private rows, and the time that those counted spend on each shared row."""
    private, work = np.zeros(len(shared), np.int32), np.zeros(len(supernodes.owner))
    for supernode in range(len(shared)):
        per_entry = 20 + supernodes.starts[supernode + 1] - supernodes.starts[supernode]
        entries = 0
        for at in range(supernodes.row_starts[supernode], supernodes.row_starts[supernode + 1]):
            row = supernodes.rows[at]
            if not shared[supernodes.owner[row]]:
                private[supernode] += 1
            elif counted[supernode] and not shared[supernode]:
                entries += 1
                work[row] += per_entry * (entries + 4)
    return private, work
