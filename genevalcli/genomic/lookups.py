"""Products with packed calls, through tables that are indexed by four calls at once.

Four markers' rows are regrouped so that a byte holds one animal's four calls. A product by
markers then reads the byte's entry, and a product by animals adds to it. Either way an entry
holds up to four columns side by side, which are added in one instruction.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from genevalcli.compiled import Floats, Floats2, Floats3, Longs, Longs2, inner, kernel
from genevalcli.compiler import prefetch
from genevalcli.machine import granted_threads, in_parallel

PER_WORD = 32  # animals
_TABLES = 8  # in use at once; they stay in the first-level cache
_BATCH = 4 * _TABLES  # markers
_CHUNK = 32  # words of a row that are regrouped at once
_SLOTS = 264  # for 256 entries; the gap keeps the tables' common entries in different cache sets
_WIDTHS = (1, 2, 4)
_THREADED_FROM = 50_000  # words
_PAIRS, _NIBBLES = 0x3333333333333333, 0x0F0F0F0F0F0F0F0F


def sums_over_markers(words: Longs2, rows: Longs, values: Floats2, effects: Floats2) -> Floats2:
    """By animal and column, the sum over `rows` of the value of its code times the effect."""
    sums = np.empty((words.shape[1] * PER_WORD, effects.shape[1]))
    for first in range(0, effects.shape[1], _WIDTHS[-1]):
        some = effects[:, first : first + _WIDTHS[-1]]
        entries = values[:, :, None] * _widened(some, len(some))[:, None, :]
        part = np.zeros((len(sums), entries.shape[2]))
        _in_shares(_gather, words, rows, entries, part, words.shape[1], 1)
        sums[:, first : first + some.shape[1]] = part[:, : some.shape[1]]
    return sums


def sums_by_code(words: Longs2, columns: Floats2) -> Floats3:
    """By marker, code and column (at most four), the sum over the animals that have the code."""
    padded = _widened(columns, words.shape[1] * PER_WORD)
    sums = np.zeros((len(words), 4, padded.shape[1]))
    _in_shares(_scatter, words, np.arange(len(words)), sums, padded, len(words), _BATCH)
    return sums[:, :, : columns.shape[1]]


def _widened(columns: Floats2, rows: int) -> Floats2:
    wide = np.zeros((rows, next(one for one in _WIDTHS if one >= columns.shape[1])))
    wide[: len(columns), : columns.shape[1]] = columns
    return wide


def _in_shares(
    job: Any, words: Longs2, rows: Longs, by_code: Floats3, vector: Floats2, count: int, step: int
) -> None:
    """No sum crosses a cut, so the digits do not depend on the threads."""
    shares = granted_threads.get() if len(rows) * words.shape[1] >= _THREADED_FROM else 1
    cuts = [-(-count * share // (shares * step)) * step for share in range(shares)] + [count]

    def work(span: tuple[int, int]) -> None:
        job(words, rows, by_code, vector.reshape(-1), span[0], min(span[1], count))

    if shares == 1:
        work((0, count))
    else:
        in_parallel(work, pairwise(cuts))


@intrinsic
def _exchange(
    typing_context: Any, tables: Any, grouped: Any, word: Any, vector: Any, first: Any, width: Any,
    gathering: Any,
) -> Any:  # fmt: skip
    """For one word's animals, add the tables' entries to the vector, or the vector to them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tables, grouped, vector = (
            context.make_array(signature.args[at])(context, builder, arguments[at]).data
            for at in (0, 1, 3)
        )
        word, first, width, gathering = (arguments[at] for at in (2, 4, 5, 6))
        number = ir.IntType(64)
        codes = builder.gep(grouped, [builder.mul(word, number(4))])
        codes = builder.bitcast(codes, cgutils.voidptr_t)

        def one_animal(kind: Any, place: Any, animal: Any, gather: bool) -> None:
            own = builder.gep(builder.bitcast(vector, kind.as_pointer()), [animal])
            total = builder.load(own, align=8)
            for table in range(_TABLES):
                at = builder.add(place, number(table * _CHUNK * PER_WORD))
                code = builder.zext(builder.load(builder.gep(codes, [at])), number)
                slot = builder.add(code, number(table * _SLOTS))
                entry = builder.gep(builder.bitcast(tables, kind.as_pointer()), [slot])
                added = builder.fadd(total, builder.load(entry, align=8))
                if gather:
                    total = added
                else:
                    builder.store(added, entry, align=8)
            if gather:
                builder.store(total, own, align=8)

        for lanes in _WIDTHS:
            kind = ir.VectorType(ir.DoubleType(), lanes)
            for gather in (True, False):
                chosen = builder.and_(
                    builder.icmp_signed("==", width, number(lanes)),
                    gathering if gather else builder.not_(gathering),
                )
                with builder.if_then(chosen), cgutils.for_range(builder, number(8)) as byte:
                    for pair in range(4):
                        animal = builder.add(builder.mul(byte.index, number(4)), number(pair))
                        place = builder.add(byte.index, number(8 * pair))
                        one_animal(kind, place, builder.add(first, animal), gather)

    whole = types.int64
    return types.void(tables, grouped, whole, vector, whole, whole, types.boolean), generate


@inner
def _sweep(
    words: Longs2, rows: Longs, batch: int, first: int, stop: int, tables: Floats, grouped: Longs,
    vector: Floats, width: int, gathering: bool,
) -> None:  # fmt: skip
    """Pass over one batch of markers, from word `first` to word `stop`."""
    last = len(rows) - 1
    for start in range(first, stop, _CHUNK):
        size = min(_CHUNK, stop - start)
        for table in range(_TABLES):
            at = batch + 4 * table
            row0, row1 = words[rows[min(at, last)]], words[rows[min(at + 1, last)]]
            row2, row3 = words[rows[min(at + 2, last)]], words[rows[min(at + 3, last)]]
            out = grouped[4 * _CHUNK * table :]
            for word in range(size):
                read = np.uint64(start + word)
                a, b, c, d = row0[read], row1[read], row2[read], row3[read]
                swap = ((a >> 2) ^ b) & _PAIRS
                a, b = a ^ (swap << 2), b ^ swap
                swap = ((c >> 2) ^ d) & _PAIRS
                c, d = c ^ (swap << 2), d ^ swap
                swap = ((a >> 4) ^ c) & _NIBBLES
                out[4 * word], out[4 * word + 2] = a ^ (swap << 4), c ^ swap
                swap = ((b >> 4) ^ d) & _NIBBLES
                out[4 * word + 1], out[4 * word + 3] = b ^ (swap << 4), d ^ swap
        more = start + _CHUNK < stop
        next_batch, next_start = (batch, start + _CHUNK) if more else (batch + _BATCH, first)
        for word in range(_CHUNK):  # There are as many words in a chunk as rows in a batch.
            ahead = rows[min(next_batch + word, last)] * words.shape[1] + next_start
            for line in range(0, _CHUNK + 1, 8):
                prefetch(words, ahead + line)
            if word < size:
                animal = PER_WORD * (start + word)
                _exchange(tables, grouped, word, vector, animal, width, gathering)


@kernel
def _gather(
    words: Longs2, rows: Longs, entries: Floats3, sums: Floats, first: int, stop: int
) -> None:
    width = entries.shape[2]
    tables, grouped = np.empty(_TABLES * _SLOTS * width), np.empty(_BATCH * _CHUNK, np.int64)
    halves = np.empty((2, 16))
    for batch in range(0, len(rows), _BATCH):
        for table in range(_TABLES):
            for column in range(width):
                for half in range(2):
                    at = batch + 4 * table + 2 * half
                    for codes in range(16):
                        one = entries[at, codes & 3, column] if at < len(rows) else 0.0
                        other = entries[at + 1, codes >> 2, column] if at + 1 < len(rows) else 0.0
                        halves[half, codes] = one + other
                for high in range(16):
                    slot = np.uint64((table * _SLOTS + 16 * high) * width + column)
                    for low in range(16):
                        tables[slot + np.uint64(low * width)] = halves[0, low] + halves[1, high]
        _sweep(words, rows, batch, first, stop, tables, grouped, sums, width, np.bool_(True))


@kernel
def _scatter(
    words: Longs2, rows: Longs, sums: Floats3, columns: Floats, first: int, stop: int
) -> None:
    width = sums.shape[2]
    tables, grouped = np.empty(_TABLES * _SLOTS * width), np.empty(_BATCH * _CHUNK, np.int64)
    halves = np.empty((2, 16))
    for batch in range(first, stop, _BATCH):
        for slot in range(len(tables)):
            tables[slot] = 0
        start, end = np.int64(0), words.shape[1]
        _sweep(words, rows, batch, start, end, tables, grouped, columns, width, np.bool_(False))
        for table in range(_TABLES):
            for column in range(width):
                for low in range(16):
                    halves[0, low] = 0
                for high in range(16):
                    base, total = np.uint64((table * _SLOTS + 16 * high) * width + column), 0.0
                    for low in range(16):
                        entry = tables[base + np.uint64(low * width)]
                        halves[0, low] += entry
                        total += entry
                    halves[1, high] = total
                at = batch + 4 * table
                for marker in range(min(4, stop - at)):
                    for codes in range(16):
                        code = (codes >> 2 * (marker & 1)) & 3
                        sums[at + marker, code, column] += halves[marker >> 1, codes]
