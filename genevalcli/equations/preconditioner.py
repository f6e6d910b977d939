"""M⁻¹ = B⁻¹ + ωZ(Z'CZ)⁻¹Z', where B holds the block of C of each level.

The second level deals with what B is slowest at: many animals moving one way, against their herd
classes, their groups or a fixed curve. A column of Z is 1 for one component of all the levels in an
aggregate, which is a period in a region, a group, or a level of a small term.
"""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, block_diag, cho_factor, cho_solve

from genevalcli.compiled import (
    Floats,
    Floats2,
    Floats3,
    Longs,
    Longs2,
    Singles,
    helper,
    inner,
    kernel,
)
from genevalcli.equations.places import Places, is_dense
from genevalcli.equations.products import fold, written_level
from genevalcli.equations.strips import (
    COMPONENT,
    LEVEL,
    ROW,
    ROW_STOP,
    RUN,
    SHARED,
    SLOT,
    SPARE,
    START,
    TERM,
    TRAIT,
    VALUES,
    WIDTH,
    Data,
    Layout,
    Strip,
)
from genevalcli.equations.system import System
from genevalcli.linalg.small import cholesky_in_place, forward_in_place
from genevalcli.machine import in_parallel
from genevalcli.model.form import Model, RandomTerm, Term
from genevalcli.model.relationship import SparseRows
from genevalcli.ranks import Ranks

Shorts = Annotated[NDArray[np.uint16], 1]

# The two levels overlap, and at full weight would raise the largest eigenvalue by 1.
COARSE_WEIGHT = 0.6
# The coarse equations are singular under fixed groups, and get this share of their diagonal.
RIDGE = 1e-8


class Blocks(NamedTuple):
    """B⁻¹ = T'T, with a packed lower triangle T for each level. No rounding makes it indefinite."""

    triangles: Singles
    starts: Longs  # by term
    coarse: Shorts  # the coarse equation of each equation; number 0 stands for none


def coarse_equations(model: Model, layout: Layout, places: Places) -> tuple[Shorts, Longs]:
    """The coarse equation of each equation, and where each term's coarse equations start."""
    starts = np.cumsum([1, *(places.aggregate_counts * layout.widths)])
    coarse = np.zeros(layout.size, np.uint16)
    for at, term in enumerate(model.terms):
        if isinstance(term, RandomTerm) and term.mapping is not None:
            continue
        first = places.aggregates[at][layout.levels[at]] * np.uint16(term.width)
        for component in range(term.width):
            layout.block(coarse, at)[:, component] = first + np.uint16(starts[at] + component)
    for at, fixed in enumerate(model.fixed):
        layout.block(coarse, at)[fixed.pinned[layout.levels[at]]] = 0
    return coarse, starts


class Preconditioner:
    def __init__(
        self,
        system: System,
        layout: Layout,
        data: Data,
        roots: SparseRows,
        loadings: Floats3,
        aggregated: tuple[Shorts, Longs],
        ranks: Ranks,
    ) -> None:
        coarse, firsts = aggregated
        self.size = size = int(firsts[-1])
        terms, strips = system.model.terms, layout.strips
        # For this the table of terms is restated, with each level's block in place of its vector.
        cells = layout.widths * (layout.widths + 1) // 2
        places = np.append(0, np.cumsum(np.diff(layout.starts) // layout.widths * (cells + 1)))
        sums = np.zeros(places[-1])
        pairs = np.array(list(_meeting_columns(terms)))
        mapped = [isinstance(term, RandomTerm) and term.mapping is not None for term in terms]
        columns = data.columns[~np.array(mapped)[data.columns[:, TERM]]]

        def summed(strip: Strip) -> Floats3:
            matrices = np.zeros((2, size, size))
            _add_blocks(data, strip, system.precisions, pairs, places, sums)
            _add_coarse(data, columns, strip, system.precisions, coarse, matrices[0])
            _add_priors(roots, strip, coarse, places, sums, matrices[1])
            return matrices

        of_records, of_priors = ranks.sum(sum(in_parallel(summed, strips)))
        for strip in strips:
            table = strip.terms.copy()
            table[:, START], table[:, WIDTH] = places[:-1], cells + 1
            fold(table, sums)
        for at, count in enumerate(layout.common):
            common = sums[places[at] : places[at] + count * (cells[at] + 1)]
            common[:] = ranks.sum(common)
        for at in layout.opaque:
            term = terms[at]
            assert isinstance(term, RandomTerm)
            own = sums[places[at] : places[at + 1]].reshape(-1, cells[at] + 1)
            own[: term.levels, -1] = term.relationship.precision_diagonal
            span = slice(firsts[at], firsts[at + 1])
            aggregates = (layout.block(coarse, at)[:, 0] - firsts[at]) // term.width
            of_priors[span, span] = np.kron(_coarse_precision(term, aggregates), np.eye(term.width))

        starts = np.append(0, np.cumsum(layout.counts * cells))
        self.blocks = Blocks(np.empty(starts[-1], np.float32), starts, coarse)
        in_parallel(
            lambda spans: _invert_blocks(
                strips[0].terms, spans, len(system.model.fixed), loadings, places, sums, self.blocks
            ),
            [layout.common_spans, *(strip.spans for strip in strips)],
        )

        counts = np.diff(firsts) // layout.widths
        loading = block_diag(0, *map(np.kron, map(np.eye, counts), system.loadings))
        matrix = loading.T @ (of_records + of_records.T) @ loading + of_priors
        self._live = 1 + np.flatnonzero(np.diag(matrix)[1:] > 0)
        self._factor = _ridged_factor(matrix[np.ix_(self._live, self._live)])

    def coarse_solution(self, sums: Floats) -> Floats:
        solution = np.zeros(self.size)
        if len(self._live):
            solution[self._live] = cho_solve(self._factor, sums[self._live], check_finite=False)
        return COARSE_WEIGHT * solution


def _ridged_factor(matrix: Floats2) -> tuple[Floats2, bool]:
    ridge = RIDGE
    while True:
        try:
            return cho_factor(matrix + np.diag(ridge * np.diag(matrix)))
        except LinAlgError:
            ridge *= 100


def _coarse_precision(term: RandomTerm, aggregates: Longs) -> Floats2:
    """Z'K⁻¹Z, from products alone."""
    count = int(aggregates.max()) + 1
    matrix = np.empty((count, count))
    for aggregate in range(count):
        image = np.zeros((term.levels, 1))
        term.relationship.add_product(1.0 * (aggregates == aggregate)[:, None], image)
        matrix[aggregate] = np.bincount(aggregates, image[:, 0], count)
    return matrix


def _meeting_columns(terms: list[Term]) -> Iterator[tuple[int, int]]:
    """The pairs of columns that can name one level on one record, for its lower triangle."""
    first = 0
    for term in terms:
        sets: dict[int, list[tuple[int, int]]] = {}
        for at, one in enumerate(term.columns, first):
            level = int(term.slots[one.slot][0]) if is_dense(term) else 0
            sets.setdefault(level, []).append((at, one.component))
        for members in sets.values():
            for (this, row), (that, column) in product(members, repeat=2):
                if row >= column:
                    yield this, that
        first += len(term.columns)


@helper
def _value(data: Data, row: int, record: int) -> float:
    return 1.0 if row < 0 else data.values[row, record]


@helper
def _level(data: Data, slot: int, level: int, record: int) -> int:
    return level if slot < 0 else np.int64(data.slots[slot, record])


@kernel
def _add_blocks(
    data: Data, strip: Strip, precisions: Floats3, pairs: Longs2, places: Longs, sums: Floats
) -> None:
    """Each level has room for a packed triangle of W'R⁻¹W, and then for its diagonal of K⁻¹."""
    columns, terms = data.columns, strip.terms
    for first in range(strip.first, strip.stop, RUN):
        for pair in range(len(pairs)):
            this, that = pairs[pair, 0], pairs[pair, 1]
            term, row = columns[this, TERM], columns[this, COMPONENT]
            width, shared, spare = terms[term, WIDTH], terms[term, SHARED], terms[term, SPARE]
            size = np.uint64(width * (width + 1) // 2 + 1)
            start = np.uint64(places[term] + row * (row + 1) // 2 + columns[that, COMPONENT])
            slot, other, constant = columns[this, SLOT], columns[that, SLOT], columns[this, LEVEL]
            left, right = columns[this, VALUES], columns[that, VALUES]
            trait, partner = columns[this, TRAIT], columns[that, TRAIT]
            for record in range(np.uint64(first), np.uint64(min(first + RUN, strip.stop))):
                level = _level(data, slot, constant, record)
                if slot == other or level == data.slots[other, record]:
                    weight = precisions[data.pattern[record], trait, partner]
                    weight *= _value(data, left, record) * _value(data, right, record)
                    sums[start + written_level(level, shared, spare) * size] += weight


@kernel
def _add_coarse(
    data: Data, columns: Longs2, strip: Strip, precisions: Floats3, coarse: Shorts, half: Floats2
) -> None:
    """Z'W'R⁻¹WZ is `half` plus its transpose."""
    terms = strip.terms
    equations, values = np.zeros((len(columns), RUN), np.uint32), np.zeros((len(columns), RUN))
    for first in range(strip.first, strip.stop, RUN):
        patterns = data.pattern[first : min(first + RUN, strip.stop)]
        for this in range(len(columns)):
            term, slot, row = columns[this, TERM], columns[this, SLOT], columns[this, VALUES]
            start, width = terms[term, START] + columns[this, COMPONENT], terms[term, WIDTH]
            for at in range(len(patterns)):
                level = _level(data, slot, columns[this, LEVEL], np.uint64(first + at))
                equations[this, at] = coarse[np.uint64(start + level * width)]
                values[this, at] = _value(data, row, np.uint64(first + at))
            for that in range(this + 1):
                trait, partner = columns[this, TRAIT], columns[that, TRAIT]
                share = 0.5 if this == that else 1.0
                if slot < 0 and columns[that, SLOT] < 0:
                    total = 0.0
                    for at in range(len(patterns)):
                        weight = precisions[patterns[at], trait, partner]
                        total += weight * values[this, at] * values[that, at]
                    half[equations[this, 0], equations[that, 0]] += share * total
                    continue
                for at in range(len(patterns)):
                    weight = share * precisions[patterns[at], trait, partner]
                    weight *= values[this, at] * values[that, at]
                    half[equations[this, at], equations[that, at]] += weight


@kernel
def _add_priors(
    roots: SparseRows, strip: Strip, coarse: Shorts, places: Longs, sums: Floats, matrix: Floats2
) -> None:
    starts, columns, values = roots
    for index in range(len(strip.terms)):
        term = strip.terms[index]
        start, width, shared, spare = term[START], term[WIDTH], term[SHARED], term[SPARE]
        size = width * (width + 1) // 2 + 1
        first, stop = len(matrix), 0
        own = np.zeros(matrix.shape)
        for row in range(term[ROW], term[ROW_STOP]):
            for this in range(starts[row], starts[row + 1]):
                level, total = columns[this], 0.0
                aggregate = coarse[np.uint64(start + level * width)]
                first, stop = min(first, aggregate), max(stop, aggregate + 1)
                for that in range(starts[row], starts[row + 1]):
                    other = coarse[np.uint64(start + columns[that] * width)]
                    own[aggregate, other] += values[this] * values[that]
                    total += values[that] if columns[that] == level else 0.0
                written = np.int64(written_level(level, shared, spare))
                sums[places[index] + (written + 1) * size - 1] += values[this] * total
        for row in range(max(first, 1), stop, width):
            for column in range(first, stop, width):
                for component in range(width):
                    matrix[row + component, column + component] += own[row, column]


@inner
def _invert_block(
    packed: Floats, loading: Floats2, width: int, free: Shorts, work: Floats3, out: Singles
) -> None:
    """T for Λ'DΛ + kI. A component whose entry of `free` is 0 is left out."""
    half, block, inverse = work[0], work[1], work[2]
    for row in range(width):
        for column in range(width):
            total = 0.0
            for middle in range(width):
                high, low = max(row, middle), min(row, middle)
                total += packed[high * (high + 1) // 2 + low] * loading[middle, column]
            half[row, column] = total
    for row in range(width):
        for column in range(row + 1):
            total = packed[width * (width + 1) // 2] if row == column else 0.0
            for middle in range(width):
                total += loading[middle, row] * half[middle, column]
            held = len(free) and not (free[row] and free[column])
            block[row, column] = (1.0 if row == column else 0.0) if held else total
    cholesky_in_place(block, width)
    for column in range(width):
        for row in range(width):
            inverse[0, row] = 1.0 if row == column and (not len(free) or free[row]) else 0.0
        forward_in_place(block, inverse, 0, width)
        for row in range(column, width):
            out[row * (row + 1) // 2 + column] = inverse[0, row]


@kernel
def _invert_blocks(
    terms: Longs2,
    spans: Longs2,
    fixed: int,
    loadings: Floats3,
    places: Longs,
    sums: Floats,
    blocks: Blocks,
) -> None:
    work = np.zeros((3, loadings.shape[1], loadings.shape[1]))
    for span in range(len(spans)):
        term = spans[span, 0]
        start, width, loading = terms[term, START], terms[term, WIDTH], loadings[term]
        size = width * (width + 1) // 2
        for level in range(spans[span, 1], spans[span, 2]):
            packed = sums[places[term] + level * (size + 1) :]
            out = blocks.triangles[blocks.starts[term] + level * size :]
            free = blocks.coarse[start + level * width :][: width if term < fixed else 0]
            if width == 1 and term >= fixed:
                out[0] = 1 / np.sqrt(packed[0] * loading[0, 0] ** 2 + packed[1])
            else:
                _invert_block(packed, loading, width, free, work, out)
