"""The level of a class on each record."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Indices, Longs
from genevalcli.io.labels import encode_sorted
from genevalcli.io.table import Table
from genevalcli.model.records import Records, TermUse


@dataclass(frozen=True)
class Levels:
    of_record: Indices
    labels: pa.Array


def class_levels(records: Records, use: TermUse) -> Levels:
    """Sorted levels of one column or of several crossed, among the records that need them."""
    needed = records.observed[:, use.traits].any(axis=1)
    table = records.table.take(needed)
    codes, labels = encode_sorted(table.text(use.columns[0], use.unknown))
    for column in use.columns[1:]:
        inner, inner_labels = encode_sorted(table.text(column))
        known = (codes >= 0) & (inner >= 0)
        pairs, codes[known] = np.unique(
            (codes * len(inner_labels) + inner)[known], return_inverse=True
        )
        codes[~known] = -1
        first, second = np.divmod(pairs, len(inner_labels))
        labels = pc.binary_join_element_wise(labels.take(first), inner_labels.take(second), "*")
    all_codes = np.full(len(needed), -1)
    all_codes[needed] = codes
    return with_own_levels(records, use, all_codes, labels)


def with_own_levels(records: Records, use: TermUse, codes: Longs, labels: pa.Array) -> Levels:
    """Give a fresh level to each record that needs one and has the code -1."""
    lacking = codes < 0
    if lacking.any():
        fresh = np.flatnonzero(lacking & records.observed[:, use.traits].any(axis=1))
        # A record that does not use the term gives it no weight, so any level will do.
        codes = np.maximum(codes, 0)
        codes[fresh] = len(labels) + np.arange(len(fresh))
        labels = pa.concat_arrays([labels, _own_labels(records.table, fresh)])
    return Levels(codes.astype(np.uint32), labels)


def _own_labels(table: Table, rows: Longs) -> pa.Array:
    lines = pa.array(table.lines[rows]).cast(pa.string())
    return pc.binary_join_element_wise("(missing on line ", lines, ")", "")
