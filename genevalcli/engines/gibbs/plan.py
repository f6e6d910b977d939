"""The model laid out for a single-site sweep: every level in turn, with all that it touches."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Flags2, Floats, Floats2, Floats3, Indices, Indices2, Longs
from genevalcli.equations.design import Design
from genevalcli.linalg.panels import PIN
from genevalcli.model.form import FixedTerm, Model, RandomTerm, Term


class Visits(NamedTuple):
    """A visit draws one level. Its records come in groups that share a residual pattern."""

    term_starts: Longs  # of visits
    single_ends: Longs  # by term: the visits up to here have one record each
    widths: Longs
    traits: Indices2  # by term and component
    value_shift: Longs  # by term: places its entries in `values`
    product_shift: Longs  # and its groups in `products`
    equation: Indices  # by visit: the level's first equation
    group_starts: Indices
    group_pattern: Indices
    products: Floats  # by group: the lower triangle of the sum of values × values
    entry_starts: Indices  # by group
    record: Indices  # by entry
    entry_equation: Indices  # by entry: its level's first equation
    values: Floats  # by entry and component
    own_precision: Floats  # by visit: the diagonal of K⁻¹
    relative_starts: Indices  # by visit: its row of K⁻¹
    relative_equation: Indices
    relative_precision: Floats
    pins: Floats  # by fixed equation


class Patterns(NamedTuple):
    pattern: Indices  # by record
    observed: Flags2
    covariance_of: Longs  # by pattern: its place among all the matrices


class State(NamedTuple):
    effects: Floats
    residuals: Floats2  # by record and trait; meaningless where the trait is missing
    matrices: Floats3
    squares: Floats3  # by matrix: u'K⁻¹u, kept up to date as levels move, or e'e
    weights: Floats  # by record: a Student-t residual's, and otherwise 1
    expected: Floats  # the part of the effects that comes from fixed groups; empty without them


def plan_visits(model: Model, design: Design, sweeping: bool) -> Visits:
    """Only a sweep needs the entries of K⁻¹, which are many where it has a dense block."""
    terms = model.terms
    parts = [
        _term_visits(term, int(start), model.residual.pattern, sweeping)
        for term, start in zip(terms, design.starts, strict=False)
    ]

    def joined(name: str, dtype: type = np.float64) -> np.ndarray:
        return np.concatenate([part[name].ravel() for part in parts]).astype(dtype)

    def starts(lengths: np.ndarray, dtype: type = np.int64) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(lengths)]).astype(dtype)

    def shift(name: str) -> Longs:
        rows, row_lengths = np.array([part[name].shape for part in parts]).T
        return starts(rows * row_lengths)[:-1] - starts(rows)[:-1] * row_lengths

    traits = np.zeros((len(terms), max(term.width for term in terms)), np.uint32)
    for row, term in zip(traits, terms, strict=True):
        for column in term.columns:
            row[column.component] = column.trait
    pins = [term.pinned.ravel() * PIN for term in terms if isinstance(term, FixedTerm)]
    term_starts = starts(np.array([term.levels for term in terms]))
    return Visits(
        term_starts=term_starts,
        single_ends=term_starts[:-1] + joined("singles", np.int64),
        widths=np.array([term.width for term in terms]),
        traits=traits,
        value_shift=shift("values"),
        product_shift=shift("products"),
        equation=joined("equation", np.uint32),
        group_starts=starts(joined("groups"), np.uint32),
        group_pattern=joined("group_pattern", np.uint32),
        products=joined("products"),
        entry_starts=starts(joined("entries"), np.uint32),
        record=joined("record", np.uint32),
        entry_equation=joined("entry_equation", np.uint32),
        values=joined("values"),
        pins=np.concatenate(pins),
        **relatives(
            model if sweeping else replace(model, random=[]), joined("equation", np.uint32)
        ),
    )


def relatives(model: Model, equation: Indices) -> dict[str, np.ndarray]:
    """The fields of `Visits` that hold K⁻¹, given each visit's first equation."""
    fixed = sum(term.levels for term in model.fixed)
    own, lengths = [np.zeros(fixed)], [np.zeros(fixed + 1, np.uint32)]
    equations, values = [np.zeros(0, np.uint32)], [np.zeros(0)]
    for term, start in zip(model.random, model.starts[len(model.fixed) :], strict=False):
        order = (equation[sum(map(len, own)) :][: term.levels] - start) // term.width
        rows = term.relationship.precision[order]
        own.append(term.relationship.precision.diagonal()[order])
        lengths.append(np.diff(rows.indptr))
        equations.append((start + term.width * rows.indices.astype(np.int64)).astype(np.uint32))
        values.append(rows.data)
    return {
        "own_precision": np.concatenate(own),
        "relative_starts": np.cumsum(np.concatenate(lengths)).astype(np.uint32),
        "relative_equation": np.concatenate(equations),
        "relative_precision": np.concatenate(values),
    }


def _term_visits(term: Term, start: int, pattern: Indices, sweeping: bool) -> dict[str, np.ndarray]:
    count, links = len(pattern), np.zeros(term.levels, np.int64)
    if sweeping and isinstance(term, RandomTerm):
        links = np.diff(term.relationship.precision.indptr)
    # Slots that name one level on one record make one entry.
    keys = np.concatenate([slot.astype(np.int64) * count + np.arange(count) for slot in term.slots])
    keys, entry_of = np.unique(keys, return_inverse=True)
    values = np.zeros((len(keys), term.width))
    for column in term.columns:
        entries = entry_of[column.slot * count :][:count]
        values[entries, column.component] += 1.0 if column.values is None else column.values
    used = values.any(axis=1)
    values, (level, record) = values[used], np.divmod(keys[used], count)

    # Any fixed order of visits is valid. Like levels in a row make loop lengths predictable.
    records = np.bincount(level, minlength=term.levels)
    order = np.lexsort((links, records, records != 1))
    visit = np.argsort(order)[level]
    by_group = np.lexsort((pattern[record], visit))
    visit, record, values = visit[by_group], record[by_group], values[by_group]
    first = np.flatnonzero(np.diff(visit, prepend=-1) | np.diff(pattern[record], prepend=0))
    pairs = zip(*np.tril_indices(term.width), strict=True)
    products = [np.add.reduceat(values[:, i] * values[:, j], first) for i, j in pairs]
    return {
        "singles": np.array(np.count_nonzero(records == 1)),
        "equation": start + term.width * order,
        "groups": np.bincount(visit[first], minlength=term.levels),
        "group_pattern": pattern[record[first]],
        "products": np.column_stack(products),
        "entries": np.diff(first, append=len(record)),
        "record": record,
        "entry_equation": start + term.width * order[visit],
        "values": values,
    }


def plan_patterns(model: Model) -> Patterns:
    residual = model.residual
    return Patterns(residual.pattern, residual.observed, residual.covariance_of + len(model.random))
