"""Hashes of rows, and equal IDs found by hashing."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from genevalcli.compiled import Ints, Longs, helper, kernel
from genevalcli.errors import InputError
from genevalcli.io.labels import label_starts, raw_bytes
from genevalcli.machine import in_parallel

_Bytes = Annotated[NDArray[np.uint8], 1, "read-only"]
_Starts = Annotated[NDArray[np.int32], 1, "read-only"]
_Text = Annotated[NDArray[np.uint8], 1]
_FNV_PRIME = 1099511628211
_SCATTER = 0x2545F4914F6CDD1D  # any odd number with its bits well mixed
_LOW = 2**32 - 1
_NULL, _PENDING = -1, -2
# Labels are looked up this many at a time, so that their reads from memory overlap.
_BATCH = 128


class _Register(NamedTuple):
    """The distinct labels so far."""

    slots: Longs  # 0 if empty; else 31 bits of a label's hash, and its code plus 1
    starts: Ints
    text: _Text
    count: Longs  # one number


def encode_ids(columns: Sequence[pa.Array]) -> tuple[Ints, pa.Array]:
    """As `encode` on the columns end to end, for millions of labels that are mostly in the first.

    It takes a quarter of the time and memory of Arrow's own, which waits on each read in turn.
    """
    labels, length = sum(map(len, columns)), sum(len(raw_bytes(one)) for one in columns)
    codes, size = np.empty(labels, np.int32), 2 * len(columns[0]) + 16
    parts = np.split(codes, np.cumsum([len(one) for one in columns[:-1]], dtype=int))
    while size < 8 * labels + 64:
        # What is never written of these takes no memory.
        starts, text = np.zeros(labels + 1, np.int32), np.empty(min(length, 2**31 - 1), np.uint8)
        register = _Register(np.zeros(size, np.int64), starts, text, np.zeros(1, np.int64))
        if _fill(register, columns, parts):
            count = int(register.count[0])
            buffers = [None, pa.py_buffer(starts[: count + 1]), pa.py_buffer(text[: starts[count]])]
            return codes, pa.Array.from_buffers(pa.string(), count, buffers)
        size *= 3
    raise InputError("The distinct IDs hold over 2 GB of text, which is the limit. Shorten them.")


def _fill(register: _Register, columns: Sequence[pa.Array], parts: list[Ints]) -> bool:
    """False if the register is too small."""

    def look_up(column: pa.Array, codes: Ints, adding: bool) -> bool:
        content = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        return _look_up(content, label_starts(column), register, codes, adding)

    for column, codes in zip(columns, parts, strict=True):
        np.subtract(_NULL, column.is_valid().to_numpy(zero_copy_only=False), out=codes)
    if not look_up(columns[0], parts[0], True):
        return False
    in_parallel(look_up, columns[1:], parts[1:], repeat(False))
    return all(map(look_up, columns[1:], parts[1:], repeat(True)))


def row_hashes(columns: Iterable[pa.Array], rows: int) -> Longs:
    """Of columns of text without nulls."""
    hashes = np.ones(rows, np.int64)
    for text in columns:
        _mix(np.frombuffer(text.buffers()[2] or b"", np.uint8), label_starts(text), hashes)
    return hashes


@helper
def _mixed(content: _Bytes, starts: _Starts, row: int, mixed: int) -> int:
    for at in range(np.uint32(starts[row]), np.uint32(starts[row + 1])):
        mixed = (mixed ^ content[at]) * _FNV_PRIME
    return (mixed ^ (mixed >> 32)) * _SCATTER


@kernel
def _mix(content: _Bytes, starts: _Starts, hashes: Longs) -> None:
    for row in range(len(hashes)):
        hashes[row] = _mixed(content, starts, row, hashes[row])


@helper
def _is_label(content: _Bytes, first: int, stop: int, register: _Register, code: int) -> bool:
    start = register.starts[code]
    if register.starts[code + 1] - start != stop - first:
        return False
    at = 0
    while at < stop - first and content[first + at] == register.text[start + at]:
        at += 1
    return at == stop - first


@kernel
def _look_up(
    content: _Bytes, starts: _Starts, register: _Register, codes: Ints, adding: bool
) -> bool:
    """Give the pending rows their codes. False if the register is full."""
    slots, ends, text, count = register
    work = np.zeros((4, _BATCH), np.int64)
    rows, tags, places, touched = work[0], work[1], work[2], work[3]
    for first in range(0, len(codes), _BATCH):
        size = 0
        for row in range(first, min(first + _BATCH, len(codes))):
            if codes[row] == _PENDING:
                tag = np.int64(_mixed(content, starts, row, np.int64(1))) >> 33 & _LOW // 2
                rows[size], tags[size], places[size] = row, tag, tag * len(slots) >> 31
                size += 1
        # These reads only bring into the cache what the search will need.
        for at in range(size):
            slot = slots[places[at]]
            touched[at] = (slot & _LOW) - 1 if slot and slot >> 32 == tags[at] else 0
        for at in range(size):
            touched[at] = ends[touched[at]]
        for at in range(size):
            touched[at] = text[touched[at]] if touched[at] < len(text) else 0

        for at in range(size):
            row, place = rows[at], places[at]
            begin, end = starts[row], starts[row + 1]
            while slots[place] and codes[row] == _PENDING:
                code, alike = (slots[place] & _LOW) - 1, slots[place] >> 32 == tags[at]
                if alike and _is_label(content, begin, end, register, code):
                    codes[row] = code
                place = place + 1 if place + 1 < len(slots) else 0
            if adding and codes[row] == _PENDING:
                code = count[0]
                if code > 0.8 * len(slots) or ends[code] + end - begin > len(text):
                    return False
                for offset in range(end - begin):
                    text[ends[code] + offset] = content[begin + offset]
                ends[code + 1], codes[row] = ends[code] + end - begin, code
                slots[place], count[0] = tags[at] << 32 | code + 1, code + 1
    return True
