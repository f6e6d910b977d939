"""Records and rows of the pedigree as one table, with a column for each level that they touch."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Ints, Longs
from genevalcli.equations.places import main_classes
from genevalcli.model.form import Column, Model, RandomTerm, Term
from genevalcli.model.relationship import RootedRelationship

# A sire, a grandsire and a group behind each. Longer rows are those of related metafounders.
MOST_PARENTS = 4
# Fixed effects with fewer equations than this for each observation are taken as known.
NEGLIGIBLE = 2e-3
# The order of absorption is chosen on about this many rows.
SAMPLE = 10_000
# A share of rows in short loops that costs no accuracy.
HARMLESS = 0.03


@dataclass(frozen=True)
class Slot:
    term: int
    levels: Ints  # by row; the term's number of levels stands for none
    columns: list[Column] = field(default_factory=list)  # the records are the first rows
    # Entries of the relationship's root. Each level's stand on one of its rows.
    root_entries: Floats | None = None
    is_parent: bool = False


@dataclass(frozen=True)
class Ancestry:
    """A relationship's root, with each row as a level and its parents."""

    levels: np.ndarray  # the level itself and then its parents, by level, with one for "none"
    entries: Floats2
    founders: Floats  # the precision of the levels without parents, and 0 for the others

    @classmethod
    def of(cls, term: RandomTerm) -> "Ancestry":
        relationship, count = term.relationship, term.levels
        assert isinstance(relationship, RootedRelationship)
        root = relationship.root.copy()
        root.sum_duplicates()
        root.eliminate_zeros()
        first = count - root.shape[0]
        lengths, ends = np.diff(root.indptr), root.indptr[1:]
        lengths[(lengths > MOST_PARENTS + 1) | (lengths == 1)] = 0
        places = np.arange(max(lengths.max(), 1))[:, None]
        used = places < lengths
        at = np.where(used, ends - 1 - places, 0)
        levels = np.full((len(places), count + 1), count, np.int32)
        entries = np.zeros(levels.shape)
        levels[:, first:-1] = np.where(used, root.indices[at], count)
        entries[:, first:-1] = root.data[at] * used
        levels[0] = np.arange(count + 1)

        # The root does not say which parent is the sire, so they go in order of their progeny.
        progeny = np.bincount(levels[1:].ravel(), minlength=count + 1)
        progeny[count] = 0
        for last in range(len(levels) - 1, 1, -1):
            for one in range(1, last):
                swap = np.flatnonzero(progeny[levels[one]] > progeny[levels[one + 1]])
                for table in (levels, entries):
                    table[one, swap], table[one + 1, swap] = table[one + 1, swap], table[one, swap]
        founders = np.zeros(count)
        founders[first:] = (lengths == 0) / relationship.variances[first:]
        return cls(levels, entries, founders)


def tables_of(model: Model, ancestries: dict[int, Ancestry]) -> list[list[Slot]]:
    """The records with the pedigree of one effect, and then the pedigree of each other effect."""
    observed = model.observed
    kept = [*ancestries, *_uncertain_fixed(model, np.count_nonzero(observed))]
    slots = [
        slot
        for index, term in enumerate(model.terms)
        if index in kept
        for slot in record_slots(index, term, observed)
    ]
    related = [index for index, one in ancestries.items() if len(one.levels) > 1]
    tables = [slots]
    if first := next((one for one in slots if one.term in related), None):
        related.remove(first.term)
        tables = [_with_parents(model, slots, first, ancestries[first.term])]
    for index in related:
        nobody = Slot(index, np.zeros(0, np.int32))
        tables.append(_with_parents(model, [nobody], nobody, ancestries[index]))
    return [_in_order_of_absorption(model, table) for table in tables if table]


def _uncertain_fixed(model: Model, observations: int) -> list[int]:
    sizes = np.array([(~term.pinned).sum() * (term.levels > 1) for term in model.fixed])
    return [main_classes(model), *np.flatnonzero(sizes > NEGLIGIBLE * observations)]


def record_slots(index: int, term: Term, observed: np.ndarray) -> list[Slot]:
    slots = []
    for at, levels in enumerate(term.slots):
        columns = [one for one in term.columns if one.slot == at]
        reached = np.zeros(len(levels), bool)
        for one in columns:
            reached |= observed[:, one.trait] & (one.values is None or one.values != 0)
        slots.append(Slot(index, np.where(reached, levels, term.levels).astype(np.int32), columns))
    return slots


def _with_parents(model: Model, slots: list[Slot], own: Slot, ancestry: Ancestry) -> list[Slot]:
    """Add the parents of the levels in `own`, and a row for each level that has no record."""
    none, records = len(ancestry.founders), len(own.levels)
    row_of = np.full(none + 1, -1)
    row_of[own.levels] = np.arange(records)
    unrecorded = np.flatnonzero((row_of < 0) & (ancestry.entries[0] != 0)).astype(np.int32)
    row_of[unrecorded] = records + np.arange(len(unrecorded))
    animals = np.concatenate([own.levels, unrecorded])
    bearing = row_of[animals] == np.arange(len(animals))
    family = [
        Slot(
            own.term, levels[animals], [] if at else own.columns, entries[animals] * bearing, at > 0
        )
        for at, (levels, entries) in enumerate(zip(ancestry.levels, ancestry.entries, strict=True))
    ]

    others = []
    for slot in slots:
        if slot is own:
            continue
        absent = model.terms[slot.term].levels
        levels = np.pad(slot.levels, (0, len(unrecorded)), constant_values=absent)
        # A dam that reared her own progeny must not appear twice on its row.
        moved = False
        for relative in family if slot.term == own.term else ():
            same = (levels == relative.levels) & (levels != absent)
            if same.any():
                relative.columns.extend(_only(slot.columns, same[:records]))
                levels[same], moved = absent, True
        if (levels != absent).any():
            columns = _only(slot.columns, levels[:records] != absent) if moved else slot.columns
            others.append(replace(slot, levels=levels, columns=columns))
    return others + family


def _only(columns: list[Column], kept: np.ndarray) -> list[Column]:
    return [
        replace(one, values=kept * (1.0 if one.values is None else one.values)) for one in columns
    ]


def _in_order_of_absorption(model: Model, slots: list[Slot]) -> list[Slot]:
    """Next is always the slot whose absorption cuts the fewest short loops."""
    absent = [model.terms[slot.term].levels for slot in slots]
    samples = [_sample(slots, at, none) for at, none in enumerate(absent)]
    waiting, order = list(range(len(slots))), []
    while waiting:
        unborn = any(
            slots[at].root_entries is not None and not slots[at].is_parent for at in waiting
        )
        ready = [at for at in waiting if not (unborn and slots[at].is_parent)]
        losses = [_loops_cut(samples[at], at, waiting, absent) for at in ready]
        order.append(ready[int(np.argmin(np.maximum(losses, HARMLESS)))])
        waiting.remove(order[-1])
    return [slots[at] for at in order]


def _sample(slots: list[Slot], at: int, none: int) -> Longs:
    """All the rows of some of a slot's levels, by slot and row."""
    levels = slots[at].levels
    counts = np.bincount(levels, minlength=none + 1)[:none]
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    chosen = np.zeros(none + 1, bool)
    chosen[shuffled[: np.searchsorted(np.cumsum(counts[shuffled]), SAMPLE) + 1]] = True
    rows = np.flatnonzero(chosen[levels])[: 5 * SAMPLE]
    return np.array([slot.levels[rows] for slot in slots], np.int64)


def _loops_cut(sample: Longs, at: int, waiting: list[int], absent: list[int]) -> float:
    """The share of its level's other rows with which a row has a second level in common."""
    mixers = np.random.default_rng(0).integers(2**62, size=len(waiting))
    sample = sample[:, np.unique(mixers @ sample[waiting], return_index=True)[1]]
    own = np.unique(sample[at], return_inverse=True)[1]
    sizes, total = np.bincount(own), 0.0
    for other in set(waiting) - {at}:
        present = sample[other] != absent[other]
        cells, counts = np.unique(
            own[present] * absent[other] + sample[other, present], return_counts=True
        )
        total += np.sum(counts * (counts - 1) / sizes[cells // absent[other]])
    return total / max(len(own), 1)


def sorted_rows(model: Model, slots: list[Slot]) -> Longs:
    """By the last slot, then by the one before it, and so on. Each pass is a counting sort."""
    order = places = np.arange(len(slots[0].levels), dtype=np.int32)
    for slot in slots:
        shape = (model.terms[slot.term].levels + 1, len(order))
        order = sp.coo_array((order, (slot.levels[order], places)), shape=shape).tocsr().data
    return order
