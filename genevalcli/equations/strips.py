"""The solver's own order of records and levels, in strips that threads work on side by side.

A term's levels run: those that several strips touch, then each strip's own, then spare ones. A
strip adds to a shared level through a spare level of its own, so no two threads write to one place.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Indices, Indices2, Longs, Longs2, kernel
from genevalcli.equations.places import Places, crossing_levels, is_dense, is_opaque, whole_root
from genevalcli.machine import granted_threads, in_parallel
from genevalcli.model.form import Model, Term
from genevalcli.model.relationship import SparseRows
from genevalcli.pedigree.sorting import sorted_by

# Records are taken in runs that stay in cache while each column passes over them.
RUN = 512
# Adding to one number again and again waits on the last sum. So neighbouring records are dealt
# out in this many lanes, and a term with few levels has spare levels for each lane.
LANES = 8
FEW_LEVELS = 64
# Rows of a pedigree are padded to an animal and two parents, which spares a mispredicted branch.
TRIO = 3
LEAST_PER_STRIP = 15_000

# The columns of a strip's table of terms.
START, WIDTH, SHARED, SPARE, SPARE_STOP, LANE, OWN, OWN_STOP, ROW, ROW_STOP = range(10)
# The columns of `Data.columns`. A SLOT of -1 names LEVEL on every record; VALUES of -1 are ones.
TERM, SLOT, LEVEL, COMPONENT, TRAIT, VALUES = range(6)


class Data(NamedTuple):
    """The records, in the solver's order."""

    order: Indices  # their numbers in the model
    slots: Indices2
    columns: Longs2
    values: Floats2
    pattern: Indices


class Strip(NamedTuple):
    first: int  # of its records
    stop: int
    terms: Longs2
    # The levels whose entries of a vector it updates: rows of term, first and stop.
    spans: Longs2


def strip_count(model: Model) -> int:
    """The same for one, two and four threads, which so give the same digits."""
    threads = granted_threads.get()
    most = (len(model.response) + sum(term.levels for term in model.random)) // LEAST_PER_STRIP
    return 1 if most < 4 else min(most, threads if 4 % threads else 4)


class Layout:
    """What depends only on the model's slots. `common` levels lead each term on every rank."""

    def __init__(self, model: Model, places: Places, count: int, common: list[int]) -> None:
        terms, piece = model.terms, places.pieces(count)
        self.widths = np.array([term.width for term in terms])
        self.common, self.model_starts = common, model.starts
        ends = np.searchsorted(piece, np.arange(count + 1))

        def ordered(keys: Indices, lead: int = 0) -> tuple[Indices, Longs]:
            """An order by place, and where each strip starts. `lead` keys come before all."""
            order, firsts = sorted_by(keys, len(piece) + lead)
            return order, firsts[lead + ends]

        def by_level(term: Term, home: Indices, shared: np.ndarray, held: int) -> tuple:
            keys = home + np.uint32(1)
            keys[shared] = keys[: term.levels if term.levels <= FEW_LEVELS else held] = 0
            return ordered(keys, 1)

        crossing = crossing_levels(model, places, piece)
        jobs = [partial(ordered, keys) for keys in (places.records, *places.rows)]
        jobs += map(partial(partial, by_level), terms, places.levels, crossing, common)
        orders, cuts = zip(*_all(jobs), strict=True)
        self.records, self.rows, self.levels = (
            orders[0],
            orders[1 : -len(terms)],
            orders[-len(terms) :],
        )
        for first, stop in zip(cuts[0], cuts[0][1:], strict=False):
            runs = self.records[first : stop - (stop - first) % RUN]
            runs[:] = runs.reshape(-1, LANES, RUN // LANES).mT.ravel()

        self._cuts = cuts[0], np.array(cuts[1 : -len(terms)]), np.array(cuts[-len(terms) :])
        self.shared = self._cuts[2][:, 0].copy()
        self.counts = np.array([term.levels for term in terms])
        lanes = [one.levels <= FEW_LEVELS and not is_dense(one) for one in terms]
        self._lane = self.shared * lanes
        # The gap keeps two threads off one line of cache.
        self._room = self.shared + (LANES - 1) * self._lane + 8
        self.starts = np.append(0, np.cumsum((self.counts + count * self._room) * self.widths))
        self.size = int(self.starts[-1])
        self.strips = [self._strip(at, count) for at in range(count)]
        self.common_spans = np.column_stack(
            [np.arange(len(terms)), np.zeros(len(terms), int), common]
        )
        self.common_equations = np.concatenate(
            [
                start + np.arange(size)
                for start, size in zip(self.starts, common * self.widths, strict=False)
            ]
        )
        self.opaque = [at for at, term in enumerate(terms) if is_opaque(term)]

    def _strip(self, at: int, count: int) -> Strip:
        records, rows, levels = self._cuts
        rows = rows + (np.cumsum(rows[:, -1]) - rows[:, -1])[:, None]
        spare = self.counts + at * self._room
        table = [self.starts[:-1], self.widths, self.shared, spare, spare + self._room - 8]
        table += [self._lane, levels[:, at], levels[:, at + 1], rows[:, at], rows[:, at + 1]]
        terms = np.arange(len(spare))
        dealt = [self.common + (self.shared - self.common) * one // count for one in (at, at + 1)]
        spans = np.hstack([[terms, *dealt], [terms, levels[:, at], levels[:, at + 1]]])
        return Strip(int(records[at]), int(records[at + 1]), np.column_stack(table), spans.T.copy())

    def block(self, vector: np.ndarray, term: int) -> np.ndarray:
        """A view of one term's part of a vector, by level and component."""
        width, start = self.widths[term], self.starts[term]
        return vector[start : start + self.counts[term] * width].reshape(-1, width)

    def inward(self, source: Floats, vector: Floats) -> None:
        """Copy a vector from the model's order."""
        self._move(source, vector, False)

    def outward(self, vector: Floats, out: Floats | None = None) -> Floats:
        """Copy a vector to the model's order."""
        out = np.empty(self.model_starts[-1]) if out is None else out
        self._move(out, vector, True)
        return out

    def _move(self, theirs: Floats, ours: Floats, outward: bool) -> None:
        def move(spans: Longs2) -> None:
            for term, first, stop in spans[spans[:, 1] < spans[:, 2]].tolist():
                own = self.block(ours, term)[first:stop]
                other = theirs[self.model_starts[term] : self.model_starts[term + 1]]
                _move_rows(
                    other.reshape(-1, own.shape[1]), self.levels[term][first:stop], own, outward
                )

        in_parallel(move, [strip.spans for strip in self.strips])
        move(self.common_spans)

    def _numbers(self) -> list[Indices]:
        """By term: the solver's number for each of the model's levels."""
        return in_parallel(inverse_order, self.levels)

    def data(self, model: Model, earlier: Data | None = None) -> Data:
        """The slots are taken from `earlier`, if that is given."""
        columns = []
        sources: dict[int, tuple[int, Floats]] = {}
        slots: list[tuple[int, Indices]] = []
        for index, term in enumerate(model.terms):
            for one in term.columns:
                if one.values is not None:  # Columns often share one array of values.
                    sources.setdefault(id(one.values), (len(sources), one.values))
                slot = (
                    (-1, term.slots[one.slot][0]) if is_dense(term) else (len(slots) + one.slot, 0)
                )
                row = -1 if one.values is None else sources[id(one.values)][0]
                columns.append((index, *slot, one.component, one.trait, row))
            slots += [] if is_dense(term) else [(index, slot) for slot in term.slots]
        order = self.records
        data = Data(
            order,
            earlier.slots if earlier else np.empty((len(slots), len(order)), np.uint32),
            np.array(columns, np.int64),
            np.empty((len(sources), len(order))),
            np.empty(len(order), np.uint32),
        )
        numbers = [] if earlier else self._numbers()

        def fill(strip: Strip) -> None:
            own = slice(strip.first, strip.stop)
            records = order[own].astype(np.intp)
            model.residual.pattern.take(records, out=data.pattern[own], mode="clip")
            for row, values in sources.values():
                values.take(records, out=data.values[row, own], mode="clip")
            for row, (term, slot) in enumerate([] if earlier else slots):
                numbers[term].take(slot.take(records), out=data.slots[row, own], mode="clip")

        in_parallel(fill, self.strips)
        return data

    def roots(self, model: Model) -> SparseRows:
        """The rows of all terms' roots, one term after another."""
        roots = [whole_root(term) or SparseRows.none() for term in model.terms]
        lengths = [np.diff(one.starts)[order] for one, order in zip(roots, self.rows, strict=True)]
        for own in lengths:
            np.maximum(own, TRIO if own.sum() > 2 * len(own) else 0, out=own)
        starts = np.cumsum(np.concatenate([np.zeros(1, np.uint32), *lengths]), dtype=np.uint32)
        joined = SparseRows(starts, np.empty(starts[-1], np.uint32), np.empty(starts[-1]))
        numbers, cuts = self._numbers(), self._cuts[1]

        def fill(at: int, strip: Strip) -> None:
            for term, root in enumerate(roots):
                rows = self.rows[term][cuts[term, at] : cuts[term, at + 1]]
                copy_rows(root, rows, numbers[term], joined, int(strip.terms[term, ROW]))

        in_parallel(fill, range(len(self.strips)), self.strips)
        return joined


def _all(jobs: Iterable[Callable[[], tuple]]) -> list[tuple]:
    return in_parallel(lambda job: job(), jobs)


def inverse_order(order: Indices) -> Indices:
    numbers = np.empty(len(order), np.uint32)
    numbers[order] = np.arange(len(order), dtype=np.uint32)
    return numbers


@kernel
def _move_rows(theirs: Floats2, order: Indices, ours: Floats2, outward: bool) -> None:
    for row in range(len(order)):
        for column in range(ours.shape[1]):
            if outward:
                theirs[order[row], column] = ours[row, column]
            else:
                ours[row, column] = theirs[order[row], column]


@kernel
def copy_rows(
    source: SparseRows, rows: Indices, numbers: Indices, out: SparseRows, first: int
) -> None:
    """Put some rows in `out` from its row `first` on, with their columns renumbered."""
    starts = out.starts[first:]
    for row in range(len(rows)):
        begin, end = np.int64(source.starts[rows[row]]), np.int64(source.starts[rows[row] + 1])
        for to in range(starts[row], starts[row + 1]):
            at = begin + to - starts[row]
            out.columns[to] = source.columns[min(at, end - 1)]
            out.values[to] = source.values[at] if at < end else 0.0
    # In a loop of its own, so that the reads from far apart can overlap.
    for to in range(starts[0], starts[len(rows)]):
        out.columns[to] = numbers[out.columns[to]]
