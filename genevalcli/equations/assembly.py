"""What the records add to the equations, from sums that do not depend on the variances.

Records that share a pattern and a pair of levels form a group, which keeps the sums of products of
its design values. Assembly scales those sums into the group's block of C, and the traces read the
same blocks of C⁻¹.
"""

from copy import copy
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import (
    Floats,
    Floats2,
    Floats3,
    Indices,
    Indices2,
    Ints,
    Longs,
    Longs2,
    helper,
    kernel,
)
from genevalcli.equations.design import Design
from genevalcli.linalg.schedule import spread
from genevalcli.linalg.small import short_loops
from genevalcli.linalg.symbolic import Analysis, offsets
from genevalcli.model.form import RandomTerm


class Grouping(NamedTuple):
    """The groups of each pair of slots, and where their blocks lie in the factor."""

    slots: Longs2  # each one's width, whether it is random, features, first and end column
    columns: Longs2  # slot by slot: component, trait, feature, and number in the design
    pairs: Longs2  # the two slots, the first and end group, and where their sums begin
    places: Longs  # of each group's block
    sides: Ints  # 1 if the first slot runs down the block, -1 if along it, 0 on the diagonal
    strides: Ints  # between the block's rows
    pattern: Indices


class RecordSums:
    """A slot's features are the distinct arrays of values among its columns."""

    def __init__(self, design: Design, analysis: Analysis, pattern: Indices, threads: int) -> None:
        self.design, self.pattern, self._threads = design, pattern, threads
        columns, terms = design.columns, [design.terms[term] for term in design.slot_term]
        self._features, slots = [], []
        listed: list[tuple[int, ...]] = []
        for slot, term in enumerate(terms):
            own = np.flatnonzero(columns.slot == slot)
            features, feature = np.unique(columns.value_row[own], return_inverse=True)
            self._features.append(features)
            span = len(listed), len(listed) + len(own)
            slots.append((term.width, isinstance(term, RandomTerm), len(features), *span))
            listed += zip(columns.component[own], columns.trait[own], feature, own, strict=True)

        # The slot with more levels leads, since it is mostly eliminated first.
        ranked = np.argsort([term.levels for term in terms], kind="stable")
        leads = [(ranked[rank], ranked[: rank + 1]) for rank in range(len(ranked))][::-1]
        found = spread(partial(self._groups, analysis), leads, threads)
        self._group_of, places, sides, strides, patterns = zip(
            *(groups for lead in found for groups in lead), strict=True
        )
        pairs = np.array([(lead, other) for lead, others in leads for other in others])
        counts, features = np.array([len(one) for one in places]), np.array(slots)[pairs, 2]
        groups, self._starts = offsets(counts), offsets(counts * features.prod(axis=1))
        self._grouping = Grouping(
            np.array(slots, np.int64),
            np.array(listed, np.int64),
            np.column_stack([pairs, groups[:-1], groups[1:], self._starts[:-1]]),
            *map(np.concatenate, (places, sides, strides, patterns)),
        )
        sample = self._grouping.places[:: max(1, groups[-1] // 10_000)]
        cuts = np.quantile(sample, np.arange(1, threads) / threads).astype(np.int64)
        self._ranges = list(pairwise([0, *cuts, analysis.stored]))
        self._sums = np.empty(self._starts[-1])
        self._sum_up(None)

    def serves(self, design: Design, pattern: Indices) -> bool:
        """Whether a design differs from its own in nothing but its values."""
        own, other = (*self.design.columns[:-1], self.pattern), (*design.columns[:-1], pattern)
        return all(map(np.array_equal, own, other))

    def of_design(self, design: Design, weights: Floats | None) -> "RecordSums":
        """The sums of a design that it serves. Finding the groups again would cost far more."""
        other = copy(self)
        other.design, other._sums = design, np.empty(len(self._sums))
        other._sum_up(weights)
        return other

    def weigh(self, weights: Floats | None) -> None:
        """Let each record's sums be multiplied by its weight."""
        if weights is not None or self._weighted:
            self._sum_up(weights)

    def _sum_up(self, weights: Floats | None) -> None:
        self._weighted = weights is not None
        given = np.empty(0) if weights is None else np.ascontiguousarray(weights, float)

        def run(pair: int) -> None:
            a, b = self._grouping.pairs[pair, :2]
            own = self._sums[self._starts[pair] : self._starts[pair + 1]]
            features = self._features[a], self._features[b]
            _sum_up(self._group_of[pair], self.design.columns.values, *features, given, own)
            if a == b:  # Every block is used with its transpose.
                own /= 2

        spread(run, range(len(self._group_of)), self._threads)

    def assemble(self, loadings: list[Floats2], precisions: Floats3, values: Floats) -> None:
        """Add each record's B'PB to the factor's values."""
        given = self._grouping, self._sums, self._padded(loadings), precisions, values
        spread(lambda places: _assemble(*given, *places), self._ranges, self._threads)

    def traces(
        self, loadings: list[Floats2], precisions: Floats3, values: Floats
    ) -> tuple[Floats3, Floats2]:
        """With C⁻¹ in `values`: see `DirectEquations.traces`."""
        padded = self._padded(loadings)

        def run(places: tuple[int, int]) -> tuple[Floats3, Floats2]:
            by_pattern = np.zeros(precisions.shape)
            by_column = np.zeros((len(self._grouping.columns), padded.shape[1]))
            given = self._grouping, self._sums, padded, precisions, values
            _trace(*given, *places, by_pattern, by_column)
            return by_pattern + by_pattern.mT, by_column

        by_pattern, by_column = zip(*spread(run, self._ranges, self._threads), strict=True)
        return np.sum(by_pattern, axis=0), np.sum(by_column, axis=0)

    def _padded(self, loadings: list[Floats2]) -> Floats3:
        """Λ of each slot."""
        widest = max(map(len, loadings))
        padded = np.zeros((len(self.design.slot_term), widest, widest))
        for slot, term in enumerate(self.design.slot_term):
            padded[slot, : len(loadings[term]), : len(loadings[term])] = loadings[term]
        return padded

    def _groups(self, analysis: Analysis, slots: tuple[int, Longs]) -> list[tuple[np.ndarray, ...]]:
        (lead, others), first, position = slots, self.design.columns.first, analysis.position
        order = np.argsort(position[first[lead]] * (int(self.pattern.max()) + 1) + self.pattern)
        found = []
        for other in others:
            group_of, member = _group(first, lead, other, self.pattern, order, self.design.size)
            these, those = (first[slot][member].astype(np.int64) for slot in (lead, other))
            sides = np.sign(position[these] - position[those]).astype(np.int32)
            strides = analysis.strides[np.where(sides > 0, those, these)]
            places = analysis.locate(these, those)
            found.append((group_of, places, sides, strides, self.pattern[member]))
        return found


@kernel
def _group(
    first: Indices2, lead: int, other: int, pattern: Indices, order: Longs, equations: int
) -> tuple[Indices, Longs]:
    """Each record's group and a member of each, from records in order of lead level and pattern."""
    group_of, member = np.empty(len(order), np.uint32), np.empty(len(order), np.int64)
    latest = np.zeros(equations, np.int64)  # one more than the last group of each other level
    count = run_start = 0
    level = kind = -1
    for record in order:
        if first[lead, record] != level or pattern[record] != kind:
            run_start, level, kind = count, np.int64(first[lead, record]), np.int64(pattern[record])
        if latest[first[other, record]] <= run_start:
            member[count] = record
            count += 1
            latest[first[other, record]] = count
        group_of[record] = latest[first[other, record]] - 1
    return group_of, member[:count]


@kernel
def _sum_up(
    group_of: Indices, values: Floats2, these: Longs, those: Longs, weights: Floats, sums: Floats
) -> None:
    for at in range(len(sums)):
        sums[at] = 0.0
    size = len(these) * len(those)
    for cell in range(size):
        this, that = these[cell // len(those)], those[cell % len(those)]
        for record in range(len(group_of)):
            product = weights[record] if len(weights) else 1.0
            product *= values[this, record] if this >= 0 else 1.0
            product *= values[that, record] if that >= 0 else 1.0
            sums[np.uint64(group_of[record] * size + cell)] += product


@helper
def _place(grouping: Grouping, group: int, i: int, j: int) -> np.uint64:
    """Of the entry between component i of the first slot and j of the second."""
    along = grouping.sides[group] < 0 or (grouping.sides[group] == 0 and j > i)
    line, cell = (j, i) if along else (i, j)
    return np.uint64(grouping.places[group] + line * grouping.strides[group] + cell)


@kernel
def _assemble(
    grouping: Grouping,
    sums: Floats,
    loadings: Floats3,
    precisions: Floats3,
    values: Floats,
    low: int,
    high: int,
) -> None:
    """For the blocks that begin between two places."""
    short_loops()
    slots, columns, places = grouping.slots, grouping.columns, grouping.places
    widest = loadings.shape[1]
    plain, half = np.zeros((widest, widest)), np.zeros((widest, widest))
    for pair in range(len(grouping.pairs)):
        a, b, begin, end, at = _five(grouping.pairs, pair)
        rows, loaded_a, features_a, first_a, end_a = _five(slots, a)
        cells, loaded_b, features_b, first_b, end_b = _five(slots, b)
        if rows == cells == end_a - first_a == end_b - first_b == 1:
            scale = loadings[a, 0, 0] * loadings[b, 0, 0]
            precision = precisions[:, columns[first_a, 1], columns[first_b, 1]]
            for group in range(np.uint64(begin), np.uint64(end)):
                if low <= places[group] < high:
                    term = sums[np.uint64(at - begin) + group] * precision[grouping.pattern[group]]
                    twice = 2.0 if grouping.sides[group] == 0 else 1.0
                    values[np.uint64(places[group])] += twice * scale * term
            continue

        for group in range(begin, end):
            if not low <= places[group] < high:
                continue
            own, kind = at + (group - begin) * features_a * features_b, grouping.pattern[group]
            for this in range(np.uint64(first_a), np.uint64(end_a)):
                i, trait = np.uint64(columns[this, 0]), np.uint64(columns[this, 1])
                line = own + columns[this, 2] * features_b
                for that in range(np.uint64(first_b), np.uint64(end_b)):
                    plain[i, np.uint64(columns[that, 0])] += (
                        sums[np.uint64(line + columns[that, 2])]
                        * precisions[kind, trait, np.uint64(columns[that, 1])]
                    )
            for i in range(np.uint64(rows)):
                for j in range(np.uint64(cells)):
                    half[i, j] = _dot(plain, i, loadings[b], j, cells) if loaded_b else plain[i, j]
            for i in range(np.uint64(rows)):
                for j in range(np.uint64(cells)):
                    term = _dot(half.T, j, loadings[a], i, rows) if loaded_a else half[i, j]
                    twice = 2.0 if grouping.sides[group] == 0 and i == j else 1.0
                    values[_place(grouping, group, np.int64(i), np.int64(j))] += twice * term
                    plain[i, j] = 0.0


@kernel
def _trace(
    grouping: Grouping,
    sums: Floats,
    loadings: Floats3,
    precisions: Floats3,
    values: Floats,
    low: int,
    high: int,
    by_pattern: Floats3,
    by_column: Floats2,
) -> None:
    """With Z a block of the inverse, its part in the records' B C⁻¹ B' is Λa Z Λb'."""
    short_loops()
    slots, columns, places = grouping.slots, grouping.columns, grouping.places
    widest = loadings.shape[1]
    inverse, both = np.zeros((widest, widest)), np.zeros((widest, widest))
    left, right = np.zeros((widest, widest)), np.zeros((widest, widest))
    for pair in range(len(grouping.pairs)):
        a, b, begin, end, at = _five(grouping.pairs, pair)
        rows, loaded_a, features_a, first_a, end_a = _five(slots, a)
        cells, loaded_b, features_b, first_b, end_b = _five(slots, b)
        if rows == cells == end_a - first_a == end_b - first_b == 1:
            this, that, total = columns[first_a, 1], columns[first_b, 1], 0.0
            for group in range(begin, end):
                if low <= places[group] < high:
                    term, kind = (
                        sums[at + group - begin] * values[places[group]],
                        grouping.pattern[group],
                    )
                    by_pattern[kind, this, that] += term * loadings[a, 0, 0] * loadings[b, 0, 0]
                    total += term * precisions[kind, this, that]
            by_column[columns[first_a, 3], 0] += loaded_a * total * loadings[b, 0, 0]
            by_column[columns[first_b, 3], 0] += loaded_b * total * loadings[a, 0, 0]
            continue

        for group in range(begin, end):
            if not low <= places[group] < high:
                continue
            own, kind = at + (group - begin) * features_a * features_b, grouping.pattern[group]
            for i in range(np.uint64(rows)):
                for j in range(np.uint64(cells)):
                    inverse[i, j] = values[_place(grouping, group, np.int64(i), np.int64(j))]
            for i in range(np.uint64(rows)):
                for j in range(np.uint64(cells)):
                    left[i, j] = right[i, j] = inverse[i, j]
                    if loaded_a:
                        left[i, j] = _dot(loadings[a], i, inverse, j, rows)
                    if loaded_b:
                        right[i, j] = _dot(inverse, i, loadings[b].T, j, cells)
            for i in range(np.uint64(rows)):
                for j in range(np.uint64(cells)):
                    both[i, j] = _dot(left, i, loadings[b].T, j, cells) if loaded_b else left[i, j]
            for this in range(np.uint64(first_a), np.uint64(end_a)):
                i, trait = np.uint64(columns[this, 0]), np.uint64(columns[this, 1])
                for that in range(np.uint64(first_b), np.uint64(end_b)):
                    j, other = np.uint64(columns[that, 0]), np.uint64(columns[that, 1])
                    term = sums[np.uint64(own + columns[this, 2] * features_b + columns[that, 2])]
                    by_pattern[kind, trait, other] += term * both[i, j]
                    term *= precisions[kind, trait, other]
                    for k in range(np.uint64(rows * loaded_a)):
                        by_column[np.uint64(columns[this, 3]), k] += term * right[k, j]
                    for k in range(np.uint64(cells * loaded_b)):
                        by_column[np.uint64(columns[that, 3]), k] += term * left[i, k]


@helper
def _five(table: Longs2, row: int) -> tuple[int, int, int, int, int]:
    return table[row, 0], table[row, 1], table[row, 2], table[row, 3], table[row, 4]


@helper
def _dot(left: Floats2, row: np.uint64, right: Floats2, column: np.uint64, length: int) -> float:
    short_loops()
    total = 0.0
    for k in range(np.uint64(length)):
        total += left[row, k] * right[k, column]
    return total
