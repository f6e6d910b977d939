"""The reader of any table with a row for each marker."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.config.sources import MISSING_VALUES, TableSource
from genevalcli.errors import InputError
from genevalcli.io.delimited import DelimitedText, trimmed
from genevalcli.io.equal_rows import first_of_each
from genevalcli.io.labels import encode
from genevalcli.io.table import Table, to_flags

# Headings, best first, without letter case or punctuation.
HEADINGS = {
    "marker": ("marker", "snp", "snpid", "snpname", "markerid", "markername", "name", "id", "rs"),
    "chromosome": ("chromosome", "chr", "chrom"),
    "position": ("position", "pos", "bp", "cm"),
    "allele": ("allele", "a1", "alt", "counted"),
    "other_allele": ("otherallele", "a2", "ref"),
    "frequency": ("frequency", "freq", "altfreqs", "af", "p", "maf"),
    "weight": ("weight", "weights", "w"),
}


def read_marker_table(
    source: TableSource,
    folder: Path,
    role: str,
    layouts: Mapping[int, list[str]],
    required: list[str],
    headings: Mapping[str, Sequence[str]] = HEADINGS,
) -> tuple[Table, dict[str, str]]:
    """The table, with its columns renamed to the keys of `headings`, and their own titles.

    Without such headings, the number of columns picks one of the `layouts`.
    """

    def name_columns(text: DelimitedText, line: int) -> list[str] | None:
        row = text.first_rows[line]
        layout = layouts.get(len(trimmed(row)))
        if not layout or not re.fullmatch(
            r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?|NA", row[layout.index(required[-1])]
        ):
            return None
        return layout + [""] * (len(row) - len(layout))

    table = source.read(folder, role, (), select=lambda header: header, name_columns=name_columns)
    plain = {re.sub(r"[\W_]", "", title.casefold()): title for title in table.header}
    titles = {
        name: found[0]
        for name, choices in headings.items()
        if (found := [plain[one] for one in choices if one in plain])
    }
    header = [title for title in table.header if title]
    layout = layouts.get(len(header), [])
    # Unknown headings are taken in the usual order, unless the known ones are out of it.
    placed = {name: title for name, title in zip(layout, header, strict=False) if name}
    if all(placed.get(name) == title for name, title in titles.items()):
        titles = placed
    for name in required + ["marker"] * (len(header) > 1):
        if name not in titles:
            raise InputError(table.no_such_column(name))
    columns = {name: table.columns[title] for name, title in titles.items()}
    return replace(
        table, header=list(columns), columns=columns, missing=tuple(MISSING_VALUES)
    ), titles


def distinct_names(table: Table) -> pa.Array:
    names = table.text("marker")
    table.refuse(to_flags(names.is_null()), "marker", "is no name", "Fill it in.")
    codes, _ = encode(names)
    again = first_of_each(codes)[codes] != np.arange(len(codes))
    table.refuse(again, "marker", "is on an earlier row too", "Keep one row for each marker.")
    return names
