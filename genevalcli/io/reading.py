"""The one way in for every table: a file or a DataFrame becomes a `Table`."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import InputError
from genevalcli.io.delimited import DelimitedText, trimmed
from genevalcli.io.files import decode, read_bytes
from genevalcli.io.labels import unguard
from genevalcli.io.table import Table, match_name, to_flags

# Chooses the columns to keep, given the header.
Selector = Callable[[list[str]], Collection[str]]
# Given the line that was taken for a header, names the columns if it is really the first row.
Namer = Callable[[DelimitedText, int], list[str] | None]


def read_table(
    source: Any,
    *,
    folder: Path,
    role: str,
    columns: Sequence[str] | None,
    expected: Collection[str],
    select: Selector | None = None,
    name_columns: Namer | None = None,
) -> Table:
    """Read a path or a DataFrame.

    `columns` names the columns of a file without a header. Otherwise the header is the first line
    with the most `expected` names. Only those columns are kept, unless `select` chooses others.
    """

    def kept(name: str, header: list[str]) -> list[int]:
        names = select(header) if select else [match_name(one, header) for one in expected]
        for one in filter(None, names):
            if header.count(one) > 1:
                raise InputError(f"{name} has two columns called '{one}'. Rename one of them.")
        return [index for index, one in enumerate(header) if one in names] or [0]

    if isinstance(source, str | os.PathLike):
        table = _read_text(
            folder / Path(source).expanduser(), columns, expected, name_columns, kept
        )
    elif hasattr(source, "iloc"):
        table = _from_frame(source, f"the {role} DataFrame", columns, kept)
    else:
        raise InputError(f"`{role}` must be a file name, not '{str(source)[:80]}'.")
    if not len(table):
        raise InputError(f"{table.name} has no rows.")
    return table


def _read_text(
    path: Path,
    columns: Sequence[str] | None,
    expected: Collection[str],
    name_columns: Namer | None,
    kept: Callable[[str, list[str]], list[int]],
) -> Table:
    name, content = os.path.normpath(path), read_bytes(path)
    checksum = hashlib.sha256(content).hexdigest()
    text = DelimitedText.sniff(name, decode(content, name))
    del content
    header, skip = _header(text, columns, expected)
    if columns is None and name_columns and (names := name_columns(text, skip - 1)):
        header, skip = names, skip - 1
    wanted = kept(name, header)
    cells, lines = text.cells(skip, len(header), wanted)
    by_name = {header[index]: _cleaned(column) for index, column in zip(wanted, cells, strict=True)}
    table = Table(name, header, by_name, lines, checksum, text.delimiter)

    empty = np.ones(len(table), bool)
    repeated_header = np.full(len(table), len(by_name) > 1)
    for title, column in by_name.items():
        if empty.any():
            empty &= to_flags(pc.equal(column, ""))
        if repeated_header.any():
            repeated_header &= to_flags(pc.equal(column, title))
    return table.take(~(empty | repeated_header))


def _header(
    text: DelimitedText, columns: Sequence[str] | None, expected: Collection[str]
) -> tuple[list[str], int]:
    """The names of the columns, and the number of lines before the first row."""
    rows = text.first_rows
    if not any(map(any, rows)):
        raise InputError(f"{text.name} is empty.")
    names = {name.casefold() for name in columns or expected}
    matches = [len(names & {cell.casefold() for cell in row}) for row in rows]
    widths = sorted(len(trimmed(row)) for row in rows if any(row))
    least = min(widths[len(widths) // 2], 2)
    first_full = next(index for index, row in enumerate(rows) if sum(map(bool, row)) >= least)

    if columns is None:
        index = matches.index(max(matches)) if max(matches) >= min(2, len(names)) else first_full
        return rows[index], index + 1
    width = len(trimmed(rows[first_full]))
    if not width <= len(columns) <= len(rows[first_full]):
        raise InputError(
            f"{text.name}, line {first_full + 1}: {width} values, but `columns` gives "
            f"{len(columns)} names. Name every column, in order."
        )
    return list(columns), first_full + (matches[first_full] > len(columns) / 2)


def _cleaned(column: pa.Array) -> pa.Array:
    return unguard(pc.utf8_trim_whitespace(column))


def _from_frame(
    frame: Any,
    name: str,
    columns: Sequence[str] | None,
    kept: Callable[[str, list[str]], list[int]],
) -> Table:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    header = list(columns or (str(title).strip() for title in frame.columns))
    if len(header) != frame.shape[1]:
        raise InputError(f"{name} has {frame.shape[1]} columns, but `columns` has {len(header)}.")
    by_name = {header[index]: _from_series(frame.iloc[:, index]) for index in kept(name, header)}
    return Table(name, header, by_name, np.arange(1, len(frame) + 1))


def _from_series(series: Any) -> pa.Array:
    try:
        column = pa.chunked_array([pa.array(series)]).combine_chunks()
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):  # Mixed numbers and text.
        whole = series.map(lambda cell: int(cell) if _is_whole(cell) else cell)
        column = pa.array(whole.map(str).where(series.notna(), None).tolist(), pa.string())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        return column
    if pa.types.is_floating(column.type):
        return column.cast(pa.float64())
    return _cleaned(column.cast(pa.string()))


def _is_whole(cell: object) -> bool:
    return isinstance(cell, float) and cell.is_integer()
