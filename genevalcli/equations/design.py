"""The design matrix W, applied straight from the data."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Floats3, Indices, Indices2, Longs, kernel
from genevalcli.model.form import Model, Residual

# Records are taken in runs that stay in cache while each column passes over them.
RUN = 2048


class Columns(NamedTuple):
    """The columns of all terms, as arrays."""

    first: Indices2  # by slot and record: the first equation of the level
    slot: Longs
    component: Longs
    trait: Longs
    value_row: Longs  # the column's row of `values`, or -1 for ones
    values: Floats2


class Design:
    def __init__(self, model: Model) -> None:
        self.terms = terms = model.terms
        self.shape = model.response.shape
        self.starts = model.starts
        self.size = int(self.starts[-1])
        self.fixed_size = int(self.starts[len(model.fixed)])
        self.pinned = np.flatnonzero(np.concatenate([term.pinned.ravel() for term in model.fixed]))
        self.slot_term = np.repeat(np.arange(len(terms)), [len(term.slots) for term in terms])

        self._counted: tuple[Indices | None, Longs] = None, np.zeros(0, np.int64)

    @cached_property
    def columns(self) -> Columns:
        terms = self.terms
        first = [
            np.uint32(start) + slot * np.uint32(term.width)
            for start, term in zip(self.starts, terms, strict=False)
            for slot in term.slots
        ]
        values: list[Floats] = []
        rows = []
        value_rows = {id(None): -1}  # Columns often share one array of values.
        for index, term in enumerate(terms):
            first_slot = np.searchsorted(self.slot_term, index)
            for column in term.columns:
                if column.values is not None and id(column.values) not in value_rows:
                    value_rows[id(column.values)] = len(values)
                    values.append(column.values)
                place = (first_slot + column.slot, column.component, column.trait)
                rows.append((*place, value_rows[id(column.values)]))
        slot, component, trait, value_row = np.array(rows, np.int64).T.copy()
        stacked = np.array(values).reshape(-1, self.shape[0])
        return Columns(np.array(first), slot, component, trait, value_row, stacked)

    def pattern_counts(self, residual: Residual) -> Longs:
        """The records with each pattern. They are kept, since samplers ask at every step."""
        pattern, counts = self._counted
        if pattern is not residual.pattern or len(counts) != len(residual.observed):
            counts = np.bincount(residual.pattern, minlength=len(residual.observed))
            self._counted = residual.pattern, counts
        return counts

    def block(self, vector: Floats, term: int) -> Floats2:
        """A view of one term's part of a vector, by level and component."""
        part = vector[self.starts[term] : self.starts[term + 1]]
        return part.reshape(-1, self.terms[term].width)

    def expand(self, effects: Floats) -> Floats2:
        """W times the effects, by record and trait."""
        by_record = np.zeros(self.shape)
        _apply(self.columns, effects, by_record, False)
        return by_record

    def collect(self, by_record: Floats2) -> Floats:
        """W' times values that are given by record and trait."""
        sums = np.zeros(self.size)
        _apply(self.columns, sums, by_record, True)
        return sums


def design_matrix(model: Model) -> sp.csr_array:
    """W written out, with a row for each trait and then record."""
    records, starts = len(model.response), model.starts
    if not model.terms:
        return sp.csr_array((model.response.size, 0))
    entries = [
        (
            np.ones(records) if one.values is None else one.values,
            one.trait * records + np.arange(records),
            start + term.width * term.slots[one.slot].astype(np.int64) + one.component,
        )
        for start, term in zip(starts, model.terms, strict=False)
        for one in term.columns
    ]
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    kept = values != 0
    places = rows[kept].astype(np.int32), columns[kept].astype(np.int32)
    return sp.csr_array((values[kept], places), (model.response.size, starts[-1]))


@kernel
def _apply(columns: Columns, vector: Floats, by_record: Floats2, transposed: bool) -> None:
    for start in range(0, len(by_record), RUN):
        stop = min(start + RUN, len(by_record))
        for column in range(len(columns.slot)):
            first = columns.first[columns.slot[column], start:stop]
            entries = vector[columns.component[column] :]
            cells = by_record[start:stop, columns.trait[column]]
            row = columns.value_row[column]
            for record in range(stop - start):
                value = 1.0 if row < 0 else columns.values[row, np.uint64(start + record)]
                if transposed:
                    entries[first[record]] += value * cells[record]
                else:
                    cells[record] += value * entries[first[record]]


@kernel
def multiply_blocks(matrices: Floats3, which: Indices, vectors: Floats2, out: Floats2) -> None:
    """out[i] = matrices[which[i]] @ vectors[i], for small square matrices."""
    size = vectors.shape[1]
    if size == 1:
        for row in range(len(vectors)):
            out[row, 0] = matrices[which[row], 0, 0] * vectors[row, 0]
        return
    for row in range(len(vectors)):
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += matrices[which[row], i, j] * vectors[row, j]
            out[row, i] = total
