"""A file that lists some animals."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from genevalcli.compiled import Longs
from genevalcli.config.sources import TableSource
from genevalcli.io.delimited import DelimitedText
from genevalcli.io.header import shape
from genevalcli.io.labels import cleaned, rows_among
from genevalcli.io.table import Table, to_flags
from genevalcli.pedigree.reading import ROLE_NAMES, role_of


class AnimalList(NamedTuple):
    rows: Longs
    name: str  # of the file
    checksums: dict[str, str]


def read_list(
    source: TableSource,
    folder: Path,
    role: str,
    ids: pa.Array,
    also: Callable[[str], object] = lambda _: False,
) -> tuple[Table, str]:
    """The table, and its column whose header says `animal` or `id`, or else its first.

    `ids` tell a first row from a header, and `also` picks further columns by their names.
    """

    def column(header: list[str]) -> str:
        return next((one for one in header if role_of(one) == "animal"), header[0])

    def select(header: list[str]) -> list[str]:
        return [column(header), *filter(also, header)]

    def name_columns(text: DelimitedText, line: int) -> list[str] | None:
        first, *others = text.first_rows[line]
        if any(role_of(cell) == "animal" for cell in (first, *others)):
            return None
        # One that only looks like the IDs below it is a mistyped ID, and no header.
        alike = shape(first) in {shape(row[0]) for row in text.first_rows[line + 1 :] if row}
        headless = alike or ids.index(cleaned(pa.array([first]))[0]).as_py() >= 0
        return ["animal", *[""] * len(others)] if headless else None

    names = ROLE_NAMES["animal"]
    table = source.read(folder, role, names, select=select, name_columns=name_columns)
    return table, column(table.header)


def read_animals(
    source: TableSource, folder: Path, role: str, ids: pa.Array, fault: str, remedy: str
) -> AnimalList:
    """The rows among `ids` of the animals in a list."""
    table, column = read_list(source, folder, role, ids)
    listed = table.text(column)
    rows = rows_among(listed, ids)
    table.refuse((rows < 0) & to_flags(listed.is_valid()), column, fault, remedy)
    return AnimalList(rows[rows >= 0], Path(table.name).name, table.checksums)
