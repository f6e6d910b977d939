"""How threads share a factor: each takes whole subtrees, and the top of the tree is common."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Flags, Floats, Longs, kernel
from genevalcli.linalg.symbolic import Analysis, Supernodes

# Below this predicted time, starting threads costs more than they save.
LEAST_SECONDS = 0.005


@dataclass(frozen=True)
class Schedule:
    shared: Flags  # by supernode: whether it is in the top of the tree
    subtrees: list[Longs]  # the supernodes of each thread
    row_cuts: Longs  # thread i updates the shared rows from cut i to cut i + 1


def schedule(analysis: Analysis, threads: int) -> Schedule:
    count, size = len(analysis.widths), len(analysis.position)
    if threads == 1 or analysis.seconds < LEAST_SECONDS:
        return Schedule(np.ones(count, bool), [], np.array([0, size]))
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

    work = np.cumsum(_shared_row_work(analysis.supernodes, shared))
    cuts = np.searchsorted(work, work[-1] * np.arange(1, threads) / threads)
    return Schedule(shared, subtrees, np.array([0, *cuts, size]))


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
def _shared_row_work(supernodes: Supernodes, shared: Flags) -> Floats:
    """The relative time that the subtrees spend updating each row of the shared supernodes."""
    work = np.zeros(len(supernodes.owner))
    for supernode in range(len(shared)):
        per_entry = 20 + supernodes.starts[supernode + 1] - supernodes.starts[supernode]
        entries = 0
        for at in range(supernodes.row_starts[supernode], supernodes.row_starts[supernode + 1]):
            row = supernodes.rows[at]
            if not shared[supernode] and shared[supernodes.owner[row]]:
                entries += 1
                work[row] += per_entry * (entries + 4)
    return work
