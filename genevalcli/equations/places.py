"""Where records and levels belong, so that work on them stays in cache and splits cleanly.

A place is a level of the largest fixed class, such as a herd-year-season. An animal lives where
its first record is, and places that share animals or dams are numbered together. Little but the
sires then joins one run of places to the next.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags, Floats, Indices, kernel
from genevalcli.machine import in_parallel
from genevalcli.model.form import Model, RandomTerm, Term
from genevalcli.model.relationship import RootedRelationship, SparseRows
from genevalcli.pedigree.sorting import tally

NOWHERE = 2**32 - 1
# Without a class that has this many levels for each piece, places are runs of levels.
PLACES_PER_PIECE = 4
# The coarse equations are dense, so their number is held to the root of all, within these limits.
COARSE_EQUATIONS = (200, 1000)
PERIODS = 12


@dataclass(frozen=True)
class Places:
    """The lists run by term."""

    records: Indices
    levels: list[Indices]
    rows: list[Indices]  # of the term's root; empty if it has none
    # Levels that move together in the preconditioner's second level, and how many such there are.
    aggregates: list[np.ndarray]
    aggregate_counts: list[int]

    def pieces(self, count: int) -> Indices:
        """The piece of each place: runs of them, with about equal work."""
        size = 1 + max(int(one.max(initial=0)) for one in (self.records, *self.levels, *self.rows))
        work = np.sum([tally(one, size) for one in (self.records, *self.rows)], axis=0)
        ends = np.arange(1, count) / count * work.sum()
        return np.searchsorted(ends, np.cumsum(work) - work / 2).astype(np.uint32)


class _Family(NamedTuple):
    nearest: Indices  # of each level: the parent with the fewest progeny, as a rule the dam
    uses: Indices
    depth: Indices


def whole_root(term: Term) -> SparseRows | None:
    """F, if the term's precision is F'F and nothing more."""
    relationship = term.relationship if isinstance(term, RandomTerm) else None
    if relationship and type(relationship).add_product is RootedRelationship.add_product:
        assert isinstance(relationship, RootedRelationship)
        return relationship.rows
    return None


def is_opaque(term: Term) -> bool:
    """Whether its precision is known only as a product, with the levels in the model's order."""
    return isinstance(term, RandomTerm) and whole_root(term) is None


def is_dense(term: Term) -> bool:
    """Whether every record touches every level."""
    return term.levels == 1 or (isinstance(term, RandomTerm) and term.mapping is not None)


def main_classes(model: Model) -> int:
    """The fixed term that makes the contemporary groups."""
    return int(np.argmax([term.levels for term in model.fixed]))


def find_places(model: Model, pieces: int) -> Places:
    terms = model.terms
    sparse = [term for term in model.random if not is_dense(term)]
    anchor = model.fixed[main_classes(model)]
    main = max(sparse, key=lambda term: term.relationship.multiplications, default=anchor)
    classes, count = anchor.slots[0], anchor.levels
    if count < PLACES_PER_PIECE * pieces:
        count = min(main.levels, 64 * pieces)
        classes = main.slots[0] // np.uint32(-(-main.levels // count))

    def settled(term: Term) -> tuple[Indices, Flags, _Family]:
        home = np.full(term.levels, NOWHERE, np.uint32)
        for slot in [] if is_dense(term) else term.slots:
            _first_homes(slot, classes, home)
        recorded = home != NOWHERE
        family = _Family(np.arange(term.levels, dtype=np.uint32), *np.zeros((2, term.levels), "u4"))
        _settle(whole_root(term) or SparseRows.none(), home, family)
        return home, recorded, family

    homes, recorded, families = zip(*in_parallel(settled, terms), strict=True)
    chief = next(at for at, term in enumerate(terms) if term is main)
    links, depths = _survey(main.slots[0], classes, count, homes[chief], families[chief])
    number = _neighbours_together(links)
    levels = in_parallel(lambda home: number[home], homes)
    # All of an animal's records go with it, unless it is a sire with progeny everywhere.
    records = levels[chief][main.slots[0]] if main.levels >= count else number[classes]
    roots = map(whole_root, terms)
    rows = [
        own[len(own) - (len(root.starts) - 1 if root else 0) :]
        for own, root in zip(levels, roots, strict=True)
    ]

    budget = np.clip(np.sqrt(model.starts[-1]), *COARSE_EQUATIONS)
    allowance = max(2, int(budget) // max(1, sum(one.width for one in terms if not is_dense(one))))
    periods = min(PERIODS, allowance // 2)
    regions = allowance // (2 * periods)
    cuts = np.unique(np.quantile(depths, np.arange(1, periods) / periods))
    region = (number.astype(np.int64) * regions // count * 2 * periods).astype(np.uint16)
    cell = region + np.searchsorted(cuts, depths).astype(np.uint16)

    def aggregated(term: Term, home: Indices, seen: Flags, family: _Family) -> np.ndarray:
        if is_dense(term) or term.levels <= allowance:
            return np.arange(term.levels, dtype=np.uint16) * (not is_dense(term))
        own, others = cell[home], np.flatnonzero(~seen)
        own[others] = region[home[others]] + periods + np.searchsorted(cuts, family.depth[others])
        if groups := isinstance(term, RandomTerm) and term.relationship.groups:
            own[:groups] = allowance + np.arange(groups) * min(groups, allowance) // groups
        used = np.zeros(2 * allowance, bool)
        used[own] = True
        return (np.cumsum(used) - 1).astype(np.uint16)[own]

    aggregates = in_parallel(aggregated, terms, homes, recorded, families)
    return Places(records, levels, rows, aggregates, [int(one.max()) + 1 for one in aggregates])


def crossing_levels(model: Model, places: Places, piece: Indices) -> list[Flags]:
    """By term: the levels that a record or a row of another piece touches."""
    of_record = piece[places.records]

    def crossing(term: Term, levels: Indices, rows: Indices) -> Flags:
        if is_dense(term) or is_opaque(term):
            return np.ones(term.levels, bool)
        own, found = piece[levels], np.zeros(term.levels, bool)
        for slot in term.slots:
            _mark_crossing(np.zeros(0, np.uint32), slot, of_record, own, found)
        if root := whole_root(term):
            _mark_crossing(root.starts, root.columns, piece[rows], own, found)
        return found

    return in_parallel(crossing, model.terms, places.levels, places.rows)


def _neighbours_together(links: Indices) -> Indices:
    """A number for each place, from the two other places that it is linked to."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    count = len(links) // 2
    graph = sp.csr_array(
        (np.ones(len(links), bool), links.astype(np.int32), np.arange(0, len(links) + 1, 2, "i4")),
        shape=(count, count),
    )
    number = np.empty(count, np.uint32)
    number[reverse_cuthill_mckee(graph)] = np.arange(count)
    return number


@kernel
def _first_homes(levels: Indices, classes: Indices, home: Indices) -> None:
    for record in range(len(levels)):
        if home[levels[record]] == NOWHERE:
            home[levels[record]] = classes[record]


@kernel
def _settle(root: SparseRows, home: Indices, family: _Family) -> None:
    """Give an ancestor without records the home of a descendant, and any other its dam's."""
    starts, columns, _ = root
    nearest, uses, depth = family
    rows = len(starts) - 1
    first = len(home) - rows
    for row in range(rows - 1, -1, -1):
        for at in range(starts[row], starts[row + 1]):
            uses[columns[at]] += 1
            if home[columns[at]] == NOWHERE:
                home[columns[at]] = home[first + row]
    for level in range(len(home)):
        fewest = NOWHERE
        if level >= first:
            for at in range(starts[level - first], starts[level - first + 1]):
                parent = columns[at]
                if parent != level:
                    depth[level] = max(depth[level], depth[parent] + 1)
                    if uses[parent] < fewest:
                        nearest[level], fewest = parent, uses[parent]
        if home[level] == NOWHERE:
            home[level] = 0 if home[nearest[level]] == NOWHERE else home[nearest[level]]


@kernel
def _survey(
    animals: Indices, classes: Indices, count: int, home: Indices, family: _Family
) -> tuple[Indices, Floats]:
    """For each place, the homes of a visitor and of a dam, and the mean depth of pedigree."""
    links = np.zeros(2 * count, np.uint32)
    fewest, records = np.zeros(count, np.uint32), np.zeros(count, np.uint32)
    depths = np.zeros(count)
    for place in range(count):
        links[2 * place] = links[2 * place + 1] = place
        fewest[place] = NOWHERE
    for record in range(len(animals)):
        place, animal = classes[record], animals[record]
        records[place] += 1
        depths[place] += (family.depth[animal] - depths[place]) / records[place]
        if home[animal] != place:
            links[2 * place] = home[animal]
        # A parent with one progeny, or two, is as local as any.
        if fewest[place] > 3:
            parent = family.nearest[animal]
            if family.uses[parent] < fewest[place] and home[parent] != place:
                links[2 * place + 1], fewest[place] = home[parent], family.uses[parent]
    return links, depths


@kernel
def _mark_crossing(
    starts: Indices, levels: Indices, of_row: Indices, of_level: Indices, found: Flags
) -> None:
    """Without `starts`, each row has one level."""
    for row in range(len(of_row)):
        first, stop = (starts[row], starts[row + 1]) if len(starts) else (row, row + 1)
        for at in range(first, stop):
            if of_level[levels[at]] != of_row[row]:
                found[levels[at]] = True
