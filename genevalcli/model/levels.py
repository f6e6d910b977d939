"""The level of a class on each record."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Indices, Longs
from genevalcli.io.labels import encode_sorted
from genevalcli.io.stack import Stack
from genevalcli.model.needs import crossed


@dataclass(frozen=True)
class Levels:
    of_record: Indices
    labels: pa.Array


def class_codes(
    table: Stack, terms: Sequence[str], needed: Sequence[Flags]
) -> tuple[list[Longs], pa.Array]:
    """One sorted set of levels for several columns, each of which may be a cross.

    A record gets the code -1 where it has no value or does not need one.
    """
    parts = [table.take(rows) for rows in needed]
    codes, labels = None, None
    for columns in zip(*map(crossed, terms), strict=False):
        texts = [part.text(column) for part, column in zip(parts, columns, strict=True)]
        inner, inner_labels = encode_sorted(pa.concat_arrays(texts))
        if codes is None or labels is None:
            codes, labels = inner, inner_labels
            continue
        known = (codes >= 0) & (inner >= 0)
        pairs, codes[known] = np.unique(
            (codes * len(inner_labels) + inner)[known], return_inverse=True
        )
        codes[~known] = -1
        first, second = np.divmod(pairs, max(len(inner_labels), 1))
        labels = pc.binary_join_element_wise(labels.take(first), inner_labels.take(second), "*")
    spread = np.full((len(terms), len(table)), -1)
    spread[np.array(needed)] = codes
    return list(spread), labels


def class_levels(table: Stack, term: str, needed: Flags) -> Levels:
    """The levels of one class, with a fresh one for each record that needs it and has none."""
    (codes,), labels = class_codes(table, [term], [needed])
    fresh = np.flatnonzero((codes < 0) & needed)
    codes[fresh] = len(labels) + np.arange(len(fresh))
    return Levels(as_slot(codes), pa.concat_arrays([labels, own_labels(table, term, fresh)]))


def as_slot(codes: Longs) -> Indices:
    # A record without a level gives the term no weight, so any level will do.
    return np.maximum(codes, 0).astype(np.uint32)


def own_labels(table: Stack, column: str, rows: Longs) -> pa.Array:
    if not len(rows):
        return pa.array([], pa.string())
    place = pa.array(table.lines[rows]).cast(pa.string())
    if len(table.tables) > 1:
        place = pc.binary_join_element_wise(place, table.files.take(rows), " of ")
    return pc.binary_join_element_wise(f"(no {column} on line ", place, ")", "")
