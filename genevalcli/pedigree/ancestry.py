"""Arithmetic on pedigrees coded as arrays of parents, with -1 for an unknown one."""

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Indices, Indices2, Longs, helper, kernel


class LoopError(Exception):
    """`animals` lists a loop, each animal followed by its parent."""

    def __init__(self, animals: Longs) -> None:
        self.animals = animals


def parents_first(sire: Longs, dam: Longs) -> Longs:
    """An order with parents before progeny that otherwise keeps the given order."""
    order, looped = _depth_first(sire, dam)
    if looped:
        raise LoopError(order)
    return order


def inbreeding(sire: Longs, dam: Longs) -> Floats:
    """Exact inbreeding coefficients, where parents come first.

    Colleau's (2002) indirect method gives a sire's relationship to all its mates in one pass
    over their ancestors. Only parents take part, renumbered from 1 so that 0 means unknown.
    """
    is_parent = np.zeros(len(sire) + 1, bool)
    is_parent[sire] = is_parent[dam] = True
    is_parent[-1] = False
    number = np.where(is_parent, np.cumsum(is_parent), 0).astype(np.uint32)
    animals = np.concatenate([[0], np.flatnonzero(is_parent)])
    parents = np.column_stack([number[sire[animals]], number[dam[animals]]])
    parents[0] = 0

    progeny = np.flatnonzero((sire >= 0) & (dam >= 0))
    progeny = progeny[np.argsort(sire[progeny], kind="stable")]
    coefficients = np.zeros(len(sire))
    coefficients[progeny] = _progeny_inbreeding(
        parents, number[sire[progeny]], number[dam[progeny]], number[progeny]
    )
    return coefficients


def mendelian_variances(sire: Longs, dam: Longs, coefficients: Floats) -> Floats:
    """Each animal's variance about its parent average, as a share of the genetic variance."""
    diagonal = np.append(1 + coefficients, 0.0)
    return 1 - (diagonal[sire] + diagonal[dam]) / 4


def inverse_root(sire: Longs, dam: Longs, mendelian: Floats) -> sp.csr_array:
    """F = D^-½ (I - P), where P averages the parents: A⁻¹ = F'F, and log det A = Σ log D."""
    count = len(sire)
    columns = np.column_stack([np.arange(count), sire, dam]).astype(np.int32)
    known = columns >= 0
    values = np.outer(mendelian**-0.5, [1.0, -0.5, -0.5])
    starts = np.concatenate([[0], np.cumsum(known.sum(axis=1))]).astype(np.int32)
    return sp.csr_array((values[known], columns[known], starts), shape=(count, count))


@kernel
def _depth_first(sire: Longs, dam: Longs) -> tuple[Longs, bool]:
    count = len(sire)
    order = np.empty(count, np.int64)
    path = np.empty(count, np.int64)
    state = np.zeros(count + 1, np.int8)  # 0 not met, 1 on the path, 2 placed
    state[-1] = 2
    placed = 0
    for start in range(count):
        path[0] = start
        depth = 0 if state[start] == 0 else -1
        while depth >= 0:
            animal = path[depth]
            state[animal] = 1
            parent = sire[animal] if state[sire[animal]] != 2 else dam[animal]
            if state[parent] == 2:
                state[animal] = 2
                order[placed] = animal
                placed += 1
                depth -= 1
            elif state[parent] == 0:
                depth += 1
                path[depth] = parent
            else:
                first = depth
                while path[first] != parent:
                    first -= 1
                return path[first : depth + 1], True
    return order, False


@helper
def _append_ancestors(
    parents: Indices2,
    seen: Indices,
    stamp: int,
    start: int,
    path: Indices,
    found: Indices,
    end: int,
) -> int:
    """Add `start` and its ancestors not yet seen to `found`, parents first."""
    path[0] = start
    depth = 0 if seen[start] != stamp else -1
    while depth >= 0:
        animal = path[depth]
        parent = parents[animal, 0] if seen[parents[animal, 0]] != stamp else parents[animal, 1]
        if seen[parent] == stamp:
            seen[animal] = stamp
            found[end] = animal
            end += 1
            depth -= 1
        else:
            depth += 1
            path[depth] = parent
    return end


@kernel
def _progeny_inbreeding(parents: Indices2, sires: Indices, dams: Indices, own: Indices) -> Floats:
    """Half the relationship of each pair. Pairs are sorted by sire; `own` numbers the progeny."""
    count = len(parents)
    diagonal = np.zeros(count)
    for animal in range(1, count):
        diagonal[animal] = 1.0
    share = np.zeros(count)
    related = np.zeros(count)
    seen = np.zeros(count, np.uint32)
    path = np.zeros(count, np.uint32)
    found = np.zeros(count, np.uint32)
    coefficients = np.zeros(len(sires))

    first = 0
    while first < len(sires):
        sire = seen[0] = sires[first]
        ancestors = end = _append_ancestors(parents, seen, sire, sire, path, found, 0)
        stop = first
        while stop < len(sires) and sires[stop] == sire:
            end = _append_ancestors(parents, seen, sire, dams[stop], path, found, end)
            stop += 1

        # A times the sire's unit vector is T D T' e: up through his ancestors, then down.
        share[sire] = 1.0
        for at in range(ancestors - 1, -1, -1):
            animal = found[at]
            share[parents[animal, 0]] += share[animal] / 2
            share[parents[animal, 1]] += share[animal] / 2
        for at in range(end):
            animal = found[at]
            father, mother = parents[animal, 0], parents[animal, 1]
            related[animal] = (related[father] + related[mother]) / 2
            if at < ancestors:
                related[animal] += share[animal] * (1 - (diagonal[father] + diagonal[mother]) / 4)
                share[animal] = 0.0
        for pair in range(first, stop):
            coefficients[pair] = related[dams[pair]] / 2
            if own[pair]:
                diagonal[own[pair]] = 1 + coefficients[pair]
        first = stop
    return coefficients
