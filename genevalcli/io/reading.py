"""The one way in for every table: a file or a DataFrame becomes a `Table`."""

import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags
from genevalcli.errors import InputError
from genevalcli.io import workbook
from genevalcli.io.delimited import DelimitedText, refuse_too_many_columns
from genevalcli.io.faults import Faults
from genevalcli.io.files import GZIP, decode, gunzip, located, read_bytes
from genevalcli.io.header import find_header
from genevalcli.io.labels import cleaned
from genevalcli.io.table import Table, match_name, to_flags
from genevalcli.io.typed import TypedColumns, frame_columns, parquet_columns

# Chooses the columns to keep, given the header.
Selector = Callable[[list[str]], Collection[str]]
# Given the line that was taken for a header, names the columns if it is really the first row.
Namer = Callable[[DelimitedText, int], list[str] | None]

PARQUET, ZIP = b"PAR1", b"PK\x03\x04"
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
}


def read_table(
    source: Any,
    *,
    folder: Path,
    role: str,
    columns: Sequence[str] | None,
    expected: Collection[str],
    select: Selector | None = None,
    name_columns: Namer | None = None,
    sheet: str | None = None,
    skip_lines: int = 0,
    faults: Faults | None = None,
) -> Table:
    """Read a path or a DataFrame.

    `columns` names the columns of a file without a header. Otherwise the header is the first line
    with the most `expected` names. Only those columns are kept, unless `select` chooses others.
    With `faults`, rows of the wrong length are noted there, and the others are returned.
    """
    request = _Request(columns, expected, select, name_columns, sheet, skip_lines, faults)
    if isinstance(source, str | os.PathLike):
        path = located(folder, source)
        content = read_bytes(path)
        with ThreadPoolExecutor(1) as pool:
            digest = pool.submit(hashlib.sha256, content)
            table = _from_bytes(content, str(path), request)
        table = replace(table, checksum=digest.result().hexdigest())
    elif hasattr(source, "iloc"):
        table = _from_typed(frame_columns(source, f"the {role} DataFrame"), request)
    else:
        raise InputError(f"`{role}` must be a file name, not '{str(source)[:80]}'.")
    if not len(table):
        raise InputError(f"{table.name} has no rows.")
    return table


@dataclass(frozen=True)
class _Request:
    columns: Sequence[str] | None
    expected: Collection[str]
    select: Selector | None
    name_columns: Namer | None
    sheet: str | None
    skip_lines: int
    faults: Faults | None

    def wanted(self, name: str, header: list[str]) -> list[int]:
        if self.select:
            names = set(self.select(header))
        else:
            names = set(filter(None, (match_name(one, header) for one in self.expected)))
        found = [index for index, one in enumerate(header) if one in names]
        seen: set[str] = set()
        for title in filter(None, (header[index] for index in found)):
            if title in seen:
                raise InputError(f"{name} has two columns called '{title}'. Rename one of them.")
            seen.add(title)
        return found or [0]


def _from_bytes(content: bytes, name: str, request: _Request) -> Table:
    """The kind of file is told by how it starts, since names are often wrong."""
    if content.startswith(GZIP):
        content = gunzip(content, name)
    if content.startswith(ZIP):
        content = workbook.sheet_as_text(content, name, request.sheet, request.expected)
        text = DelimitedText.sniff(name, content, (), workbook.DELIMITER, request.skip_lines)
        return replace(_from_text(text, request), delimiter=None)
    if request.sheet is not None:
        raise InputError(f"{name} is not an xlsx workbook, so it has no sheets. Remove `sheet`.")
    if content.startswith(PARQUET) and b"\0" in content:
        return _from_typed(parquet_columns(content, name), request)
    refuse_unread_kinds(content, name)
    content = decode(content, name)
    text = DelimitedText.sniff(name, content, request.expected, None, request.skip_lines)
    return _from_text(text, request)


def refuse_unread_kinds(content: bytes, name: str) -> None:
    for start, kind in _NOT_READ.items():
        if content.startswith(start):
            raise InputError(f"{name} is {kind}. Save it as CSV, gzipped CSV, xlsx or Parquet.")


def _from_text(text: DelimitedText, request: _Request) -> Table:
    header, skip = find_header(text, request.columns, request.expected)
    namer = request.name_columns if request.columns is None else None
    if namer and (names := namer(text, skip - 1)):
        header, skip = names, skip - 1
    wanted = request.wanted(text.name, header)
    cells, lines, uneven = text.cells(skip, len(header), wanted)
    if uneven:
        if request.faults is None or not len(lines):
            raise uneven
        with request.faults.noted():
            raise uneven

    @cache
    def every_column() -> tuple[list[pa.Array], np.ndarray]:
        cells, lines, _ = text.cells(skip, len(header), range(len(header)))
        return list(map(cleaned, cells)), lines

    def whole_rows(asked: np.ndarray) -> list[pa.Array]:
        cells, lines = every_column()
        return [column.take(np.searchsorted(lines, asked)) for column in cells]

    by_name = {header[index]: cleaned(column) for index, column in zip(wanted, cells, strict=True)}
    table = Table(text.name, header, by_name, lines, None, text.delimiter, whole_rows=whole_rows)
    empty = _rows_of(table, lambda _, column: pc.equal(column, ""))
    if empty.any():  # A row with values only in other columns is a record, to be counted.
        others = [to_flags(pc.equal(column, "")) for column in whole_rows(lines[empty])]
        empty[empty] = np.all(others, axis=0)
        every_column.cache_clear()
    return table.take(~(empty | _repeated_headers(table)))


def _repeated_headers(table: Table) -> Flags:
    def is_title(title: str, column: pa.Array) -> pa.Array:
        return pc.equal(pc.ascii_lower(column), pc.ascii_lower(title))

    return _rows_of(table, is_title) if len(table.columns) > 1 else np.zeros(len(table), bool)


def _rows_of(table: Table, test: Callable[[str, pa.Array], pa.Array]) -> Flags:
    """The rows in which every cell passes a test."""
    rows = np.ones(len(table), bool)
    for title, column in table.columns.items():
        if rows.any():
            rows &= to_flags(test(title, column))
    return rows


def _from_typed(typed: TypedColumns, request: _Request) -> Table:
    header, name = list(request.columns or typed.header), typed.name
    if request.skip_lines:
        raise InputError(f"{name} has no lines to skip. Remove `skip_lines`.")
    if len(header) != len(typed.header):
        raise InputError(
            f"{name} has {len(typed.header)} columns, but `columns` has {len(header)}."
        )
    if not header:
        raise InputError(f"{name} is empty.")
    refuse_too_many_columns(name, len(header))
    wanted = request.wanted(name, header)
    by_name = dict(zip((header[index] for index in wanted), typed.cells(wanted), strict=True))

    def whole_rows(lines: np.ndarray) -> list[pa.Array]:
        return [column.take(lines - 1) for column in typed.cells(range(len(header)))]

    return Table(name, header, by_name, np.arange(1, typed.rows + 1), whole_rows=whole_rows)
