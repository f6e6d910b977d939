"""Arithmetic on pedigrees coded as arrays of parents, with -1 for an unknown one."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Indices, Indices2, Longs, Longs2, helper, kernel


class LoopError(Exception):
    """`animals` lists a loop, each animal followed by its parent."""

    def __init__(self, animals: Longs) -> None:
        self.animals = animals


class _Breeders(NamedTuple):
    parents: Indices2
    shares: Floats2
    diagonal: Floats  # of A, completed as the work goes on
    unexplained: Floats  # the Mendelian variance, before the known parents take their part


def parents_first(sire: Longs, dam: Longs) -> Longs:
    """An order with parents before progeny that otherwise keeps the given order."""
    order, looped = _depth_first(sire, dam)
    if looped:
        raise LoopError(order)
    return order


def inbreeding(
    parents: Longs2,
    shares: Floats2 | float = 0.5,
    from_base: tuple[Floats, Floats] | None = None,
) -> Floats:
    """Exact inbreeding coefficients, where parents come first.

    `shares` is what each parent passes on: a half, or a quarter for a grandsire. `from_base` gives
    what related base parents add to each animal's inbreeding and take from its Mendelian variance.

    Colleau's (2002) indirect method gives a sire's relationship to all its mates in one pass
    over their ancestors. Only parents take part, renumbered from 1 so that 0 means unknown.
    """
    passed = np.broadcast_to(shares, parents.shape)
    coefficients, taken = from_base or np.zeros((2, len(parents)))
    is_parent = np.zeros(len(parents) + 1, bool)
    is_parent[parents.ravel()] = True
    is_parent[-1] = False
    number = np.where(is_parent, np.cumsum(is_parent), 0).astype(np.uint32)
    animals = np.concatenate([[0], np.flatnonzero(is_parent)])
    breeders = _Breeders(
        number[parents[animals]],
        np.ascontiguousarray(passed[animals]),
        1 + coefficients[animals],
        1 - taken[animals],
    )
    breeders.diagonal[0] = 0

    sire, dam = parents.T
    progeny = np.flatnonzero((sire >= 0) & (dam >= 0))
    progeny = progeny[np.argsort(sire[progeny], kind="stable")]
    factors = 2 * passed[progeny, 0] * passed[progeny, 1]
    coefficients = coefficients.copy()
    coefficients[progeny] += _progeny_inbreeding(
        breeders, number[sire[progeny]], number[dam[progeny]], number[progeny], factors
    )
    return coefficients


def mendelian_variances(parents: Longs2, shares: Floats2 | float, diagonal: Floats) -> Floats:
    """Each animal's variance about its parent average, given the parents' diagonal of A."""
    explained = np.square(shares) * np.append(diagonal, 0.0)[parents]
    return 1 - explained[:, 0] - explained[:, 1]


def inverse_root(parents: Longs2, shares: Floats2, mendelian: Floats, first: int) -> sp.csr_array:
    """F = D^-½ (I - P), where P averages the parents: A⁻¹ = F'F, and log det A = Σ log D.

    The animals' own columns start at `first`.
    """
    count = len(parents)
    columns = np.column_stack([first + np.arange(count), parents]).astype(np.int32)
    known = columns >= 0
    values = np.column_stack([np.ones(count), -shares]) * mendelian[:, None] ** -0.5
    starts = np.concatenate([[0], np.cumsum(known.sum(axis=1))]).astype(np.int32)
    return sp.csr_array((values[known], columns[known], starts), shape=(count, first + count))


@kernel
def pass_down(parents: Longs2, shares: Floats2, values: Floats2) -> None:
    """Add to each animal's row its shares of its parents' finished rows."""
    for animal in range(len(parents)):
        for side in range(parents.shape[1]):
            parent = parents[animal, side]
            if parent >= 0:
                for column in range(values.shape[1]):
                    values[animal, column] += shares[animal, side] * values[parent, column]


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
def _progeny_inbreeding(
    breeders: _Breeders, sires: Indices, dams: Indices, own: Indices, factors: Floats
) -> Floats:
    """Each pair's relationship times its factor. Pairs are sorted by sire; `own` is the progeny."""
    parents, shares, diagonal, unexplained = breeders
    count = len(parents)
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
            share[parents[animal, 0]] += share[animal] * shares[animal, 0]
            share[parents[animal, 1]] += share[animal] * shares[animal, 1]
        for at in range(end):
            animal = found[at]
            father, mother = parents[animal, 0], parents[animal, 1]
            paternal, maternal = shares[animal, 0], shares[animal, 1]
            related[animal] = paternal * related[father] + maternal * related[mother]
            if at < ancestors:
                explained = paternal**2 * diagonal[father] + maternal**2 * diagonal[mother]
                related[animal] += share[animal] * (unexplained[animal] - explained)
                share[animal] = 0.0
        for pair in range(first, stop):
            coefficients[pair] = factors[pair] * related[dams[pair]]
            if own[pair]:
                diagonal[own[pair]] += coefficients[pair]
        first = stop
    return coefficients
