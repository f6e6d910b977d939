"""Arithmetic on pedigrees coded as arrays of parents, with -1 for an unknown one."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import (
    Flags,
    Floats,
    Floats2,
    Indices,
    Indices2,
    Ints,
    Longs,
    Longs2,
    helper,
    inner,
    kernel,
)
from genevalcli.compiler import prefetch
from genevalcli.machine import granted_threads, thread_team
from genevalcli.pedigree.sorting import sorted_by

# Each thread needs 8 bytes for every parent.
MOST_THREADS = 16
SIRES_PER_THREAD = 1000


class LoopError(Exception):
    """`animals` lists a loop, each animal followed by its parent."""

    def __init__(self, animals: Longs) -> None:
        self.animals = animals


class _Breeders(NamedTuple):
    """The animals that are parents, numbered from 1 so that 0 means unknown."""

    nodes: Indices2  # sire, dam, generation, and row of `shares`: one read from memory has all
    shares: Floats2
    diagonal: Floats  # of A, completed as the work goes on
    unexplained: Floats  # the Mendelian variance, before the known parents take their part


class _Matings(NamedTuple):
    firsts: Longs  # by breeder: where its progeny by known dams start in `progeny`
    progeny: Indices
    # By animal:
    dam: Indices
    number: Indices  # as a breeder
    factors: Floats  # its inbreeding over its parents' relationship; one may serve for all
    coefficients: Floats


class _Scratch(NamedTuple):
    seen: Longs  # one bit for each breeder
    found: Indices
    ordered: Indices
    tally: Longs  # by generation
    related: Floats

    @classmethod
    def of(cls, nodes: Indices2) -> "_Scratch":
        count = len(nodes)
        found, ordered = np.zeros((2, count + 2), np.uint32)
        seen, tally = np.zeros(count // 64 + 1, np.int64), np.zeros(nodes[:, 2].max() + 2, np.int64)
        return cls(seen, found, ordered, tally, np.zeros(count))


def parents_first(sire: Longs, dam: Longs) -> Longs:
    """An order with parents before progeny that otherwise keeps the given order."""
    order, looped = _depth_first(sire, dam)
    if looped:
        raise LoopError(order)
    return order


def with_ancestors(parents: Longs2, animals: Longs, generations: int | None) -> Flags:
    """The animals and their ancestors, up to so many generations back."""
    limit = len(parents) if generations is None else min(generations, len(parents))
    distance = np.full(len(parents) + 1, limit + 1)
    distance[animals] = 0
    _spread_to_parents(parents, distance)
    return distance[:-1] <= limit


def inbreeding(
    parents: Longs2,
    shares: Floats2 | float = 0.5,
    from_base: tuple[Floats, Floats] | None = None,
) -> Floats:
    """Exact inbreeding coefficients, where parents come first.

    `shares` is what each parent passes on: a half, or a quarter for a grandsire. `from_base` gives
    what related base parents add to each animal's inbreeding and take from its Mendelian variance.

    Colleau's (2002) indirect method gives a sire's relationship to all its mates in one pass
    over their ancestors. Sires of one generation need only earlier ones, so threads share them.
    """
    passed = np.broadcast_to(shares, parents.shape)
    coefficients = from_base[0].copy() if from_base else np.zeros(len(parents))
    is_parent = np.zeros(len(parents) + 1, bool)
    is_parent[parents.ravel()] = True
    # Most of the visits are to sires and their ancestors, which are kept together, in cache.
    busy = with_ancestors(np.ascontiguousarray(parents), parents[parents[:, 0] >= 0, 0], None)
    animals = np.concatenate([[0], np.flatnonzero(busy), np.flatnonzero(is_parent[:-1] > busy)])
    number = np.zeros(len(parents) + 1, np.uint32)
    number[animals[1:]] = np.arange(1, len(animals))
    alike = passed.strides[0] == 0
    nodes = np.zeros((len(animals), 4), np.uint32)
    nodes[1:, :2] = number[parents[animals[1:]]]
    nodes[:, 3] = 0 if alike else np.arange(len(animals))
    _count_generations(nodes)
    breeders = _Breeders(
        nodes,
        passed[:1].copy() if alike else passed[animals],
        1 + coefficients[animals],
        1 - from_base[1][animals] if from_base else np.ones(len(animals)),
    )
    breeders.diagonal[0] = 0

    sire, dam = (number[side] for side in parents.T)
    sire[dam == 0] = 0
    progeny, firsts = sorted_by(sire, len(animals))
    sires = 1 + np.flatnonzero(np.diff(firsts[1:])).astype(np.uint32)
    sires = sires[np.argsort(nodes[sires, 2], kind="stable")]
    ends = np.flatnonzero(np.diff(nodes[sires, 2].astype(int), append=-1)) + 1
    factors = 2 * breeders.shares.prod(axis=1) if alike else 2 * passed.prod(axis=1)
    matings = _Matings(firsts, progeny, dam, number, factors, coefficients)
    del sire

    threads = min(granted_threads.get(), MOST_THREADS, 1 + len(sires) // SIRES_PER_THREAD)
    scratch = [_Scratch.of(nodes) for _ in range(threads)]
    with thread_team(threads) as spread:
        for generation in np.split(sires, ends[:-1]):
            shared = [generation[one::threads].copy() for one in range(threads)]
            list(spread(partial(_add_inbreeding, breeders, matings), shared, scratch))
    return coefficients


def mendelian_variances(parents: Longs2, shares: Floats2 | float, diagonal: Floats) -> Floats:
    """Each animal's variance about its parent average, given the parents' diagonal of A."""
    padded, variances = np.append(diagonal, 0.0), np.ones(len(parents))
    for side, share in zip(parents.T, np.broadcast_to(shares, parents.shape).T, strict=True):
        variances -= padded[side] * share * share
    return variances


def inverse_root(parents: Longs2, shares: Floats2, mendelian: Floats, first: int) -> sp.csr_array:
    """F = D^-½ (I - P), where P averages the parents: A⁻¹ = F'F, and log det A = Σ log D.

    The animals' own columns start at `first`.
    """
    count = len(parents)
    size = count + np.count_nonzero(parents >= 0)
    starts, columns, values = (
        np.zeros(count + 1, np.int32),
        np.empty(size, np.int32),
        np.empty(size),
    )
    passed = shares[:1].copy() if shares.strides[0] == 0 else np.ascontiguousarray(shares)
    _fill_root(np.ascontiguousarray(parents), passed, mendelian, first, starts, columns, values)
    return sp.csr_array((values, columns, starts), shape=(count, first + count))


@kernel
def _fill_root(
    parents: Longs2,
    shares: Floats2,
    mendelian: Floats,
    first: int,
    starts: Ints,
    columns: Ints,
    values: Floats,
) -> None:
    """One row of `shares` may serve for all."""
    at = 0
    for animal in range(len(parents)):
        scale = 1 / np.sqrt(mendelian[animal])
        columns[at], values[at] = first + animal, scale
        at += 1
        for side in range(parents.shape[1]):
            if parents[animal, side] >= 0:
                share = shares[min(animal, len(shares) - 1), side]
                columns[at], values[at] = parents[animal, side], -share * scale
                at += 1
        starts[animal + 1] = at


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


@kernel
def _spread_to_parents(parents: Longs2, distance: Longs) -> None:
    for animal in range(len(parents) - 1, -1, -1):
        for parent in parents[animal]:
            distance[parent] = min(distance[parent], distance[animal] + 1)


@kernel
def _count_generations(nodes: Indices2) -> None:
    for animal in range(1, len(nodes)):
        nodes[animal, 2] = 1 + max(nodes[nodes[animal, 0], 2], nodes[nodes[animal, 1], 2])


@helper
def _append(scratch: _Scratch, animal: int, end: int) -> int:
    """Add an animal to `found` unless it is there, with no branch to mispredict."""
    word, bit = np.uint64(animal >> 6), np.int64(animal & 63)
    before = scratch.seen[word]
    scratch.found[np.uint64(end)], scratch.seen[word] = animal, before | 1 << bit
    return end + (~before >> bit & 1)


@inner
def _add_ancestors(nodes: Indices2, scratch: _Scratch, first: int, end: int) -> int:
    """Add the ancestors of `found[first:end]`, and put all these in `ordered`, oldest first."""
    found, ordered, tally = scratch.found, scratch.ordered, scratch.tally
    at, oldest, youngest = first, len(tally), 0
    while at < end:
        animal = found[np.uint64(at)]
        prefetch(scratch.related, animal)
        for parent in (nodes[animal, 0], nodes[animal, 1]):
            prefetch(nodes, 4 * parent)
            end = _append(scratch, parent, end)
        tally[nodes[animal, 2]] += 1
        oldest, youngest = min(oldest, nodes[animal, 2]), max(youngest, nodes[animal, 2])
        at += 1
    at = first
    for generation in range(oldest, youngest + 1):
        tally[generation], at = at, at + tally[generation]
    for animal in found[first:end]:
        ordered[np.uint64(tally[nodes[animal, 2]])] = animal
        tally[nodes[animal, 2]] += 1
    for generation in range(oldest, youngest + 1):
        tally[generation] = 0
    return end


@kernel
def _add_inbreeding(
    breeders: _Breeders, matings: _Matings, sires: Indices, scratch: _Scratch
) -> None:
    nodes, shares, diagonal, unexplained = breeders
    related, ordered = scratch.related, scratch.ordered
    for sire in sires:
        progeny = matings.progeny[matings.firsts[sire] : matings.firsts[sire + 1]]
        scratch.seen[0] = 1
        end = np.int64(0)
        ancestors = end = _add_ancestors(nodes, scratch, end, _append(scratch, sire, end))
        for animal in progeny:
            end = _append(scratch, matings.dam[animal], end)
        end = _add_ancestors(nodes, scratch, ancestors, end)

        # A times the sire's unit vector is T D T' e: up through his ancestors, then down.
        for animal in ordered[:ancestors]:
            related[animal] = 0.0
        related[sire] = 1.0
        for at in range(ancestors - 1, -1, -1):
            animal = ordered[at]
            father, mother, kind = nodes[animal, 0], nodes[animal, 1], nodes[animal, 3]
            paternal, maternal = shares[kind, 0], shares[kind, 1]
            related[father] += related[animal] * paternal
            related[mother] += related[animal] * maternal
            explained = paternal**2 * diagonal[father] + maternal**2 * diagonal[mother]
            related[animal] *= unexplained[animal] - explained
        related[0] = 0.0
        for at in range(end):
            animal = ordered[at]
            father, mother, kind = nodes[animal, 0], nodes[animal, 1], nodes[animal, 3]
            inherited = shares[kind, 0] * related[father] + shares[kind, 1] * related[mother]
            related[animal] = inherited + related[animal] if at < ancestors else inherited
            scratch.seen[np.uint64(animal >> 6)] = 0
        for animal in progeny:
            factor = matings.factors[min(animal, len(matings.factors) - 1)]
            matings.coefficients[animal] += factor * related[matings.dam[animal]]
            if matings.number[animal]:
                diagonal[matings.number[animal]] = 1 + matings.coefficients[animal]
