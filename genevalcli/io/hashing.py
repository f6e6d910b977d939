"""Equal rows, found without building a table of the distinct ones."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
from numba import types
from numpy.typing import NDArray

from genevalcli.compiled import Flags, Longs, kernel
from genevalcli.io.labels import encode, label_starts

_Bytes = Annotated[NDArray[np.uint8], types.Array(types.uint8, 1, "C", readonly=True)]
_Starts = Annotated[NDArray[np.int32], types.Array(types.int32, 1, "C", readonly=True)]
_FNV_PRIME = 1099511628211


def may_repeat(columns: Sequence[pa.Array]) -> Flags:
    """Every row that equals another and, very rarely, one that does not."""
    hashes = np.ones(len(columns[0]), np.int64)
    for column in columns:
        text = _as_text(column)
        _mix(np.frombuffer(text.buffers()[2] or b"", np.uint8), label_starts(text), hashes)
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    return np.isin(hashes, repeated, kind="sort") if len(repeated) else np.zeros(len(hashes), bool)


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


@kernel
def _mix(content: _Bytes, starts: _Starts, hashes: Longs) -> None:
    for row in range(len(hashes)):
        mixed = hashes[row]
        for at in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
            mixed = (mixed ^ content[at]) * _FNV_PRIME
        hashes[row] = (mixed ^ (mixed >> 32)) * _FNV_PRIME
