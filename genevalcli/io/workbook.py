"""A sheet of an Excel workbook, as delimited text with one line for each of its rows."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection
from datetime import datetime, time
from typing import Any

from genevalcli.errors import InputError, listing, suggestion
from genevalcli.io.delimited import SAMPLE_LINES
from genevalcli.io.files import damaged_file, refuse_unpacked_size
from genevalcli.io.table import match_name

DELIMITER = "\t"


class SeveralSheetsError(InputError):
    def __init__(self, name: str, titles: list[str]) -> None:
        super().__init__(
            f"{name} has several sheets: {listing(titles)}. Say which, with `sheet: NAME` beside "
            "the file's name in the config."
        )
        self.titles = titles


def sheet_as_text(content: bytes, name: str, sheet: str | None, expected: Collection[str]) -> bytes:
    rows = _sheet_rows(content, name, sheet, expected)
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=DELIMITER, lineterminator="\n")
    writer.writerows(row + [""] * (width - len(row)) if row else [] for row in rows)
    return text.getvalue().encode(errors="replace")


def _sheet_rows(
    content: bytes, name: str, sheet: str | None, expected: Collection[str]
) -> list[list[str]]:
    import openpyxl

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        refuse_unpacked_size(sum(part.file_size for part in parts), content, name)
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            for one in book.worksheets:
                one.reset_dimensions()  # Some programs state a size that cuts rows off.
            chosen = _choose(book, name, sheet, {one.casefold() for one in expected})
            return [[_cell_text(cell) for cell in row] for row in chosen.iter_rows()]
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The zip, XML and workbook layers each have their own kinds.
        raise damaged_file(name, "an xlsx workbook", error) from None


def _choose(book: Any, name: str, sheet: str | None, expected: set[str]) -> Any:
    """The sheet that is named, else the only one with the expected columns, else the only one."""
    if sheet is not None:
        titles = [one.title for one in book.worksheets]
        if (title := match_name(sheet, titles)) is None:
            raise InputError(f"{name} has no sheet '{sheet}'. {suggestion(sheet, titles)}")
        return book[title]
    filled = [
        one
        for one in book.worksheets
        if one.sheet_state == "visible" and any(map(any, one.iter_rows(values_only=True)))
    ]

    def has_columns(one: Any) -> bool:
        rows = one.iter_rows(max_row=SAMPLE_LINES, values_only=True)
        return any(
            len(expected & {str(cell).strip().casefold() for cell in row}) > 1 for row in rows
        )

    likely = list(filter(has_columns, filled))
    if len(likely) == 1:
        return likely[0]
    if len(filled) > 1:
        raise SeveralSheetsError(name, [one.title for one in filled])
    return (filled or book.worksheets)[0]


def _cell_text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return f"{value:0{len(cell.number_format)}d}"  # Leading zeros, as the sheet shows them.
    return " ".join(str(value).splitlines())
