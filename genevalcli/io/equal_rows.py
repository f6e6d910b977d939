"""Rows that equal earlier ones."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Longs
from genevalcli.io.labels import encode

# Fewer rows are compared in less time than it takes to load the kernel that hashes them.
LEAST_HASHED = 20_000


def may_repeat(columns: Sequence[pa.Array]) -> Flags:
    """Every row that equals another and, very rarely, one that does not."""
    if len(columns[0]) < LEAST_HASHED:
        keys = first_equal_row(columns)
    else:
        from genevalcli.io.hashing import row_hashes

        keys = row_hashes(map(_as_text, columns), len(columns[0]))
    ordered = np.sort(keys)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.isin(keys, repeated, kind="sort") if len(repeated) else np.zeros(len(keys), bool)


def first_equal_row(columns: Sequence[pa.Array]) -> Longs:
    """For each row, the first that equals it in every column, which may be itself."""
    groups = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes, distinct = encode(_as_text(column))
        groups, _ = encode(pa.array(groups * len(distinct) + codes))
    return first_of_each(groups)[groups]


def first_of_each(codes: Longs) -> Longs:
    """Where each code first appears."""
    first = np.zeros(codes.max(initial=0) + 1, np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def _as_text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("")
