"""The genotype file of a cross: a row for each individual, and a column for each marker."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Bytes2, Flags
from genevalcli.config.qtl import QtlSettings
from genevalcli.config.sources import MISSING_VALUES
from genevalcli.errors import InputError, SettingError, suggestion
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.equal_rows import first_equal_row
from genevalcli.io.faults import Faults, refuse
from genevalcli.io.labels import encode
from genevalcli.io.stack import Stack
from genevalcli.io.table import Table, match_name, to_flags
from genevalcli.pedigree.reading import ROW_NUMBERS, role_of
from genevalcli.qtl.codes import decode

LAYOUT = "It needs a row for each individual, with its ID and then a column for each marker."
MOST_SUGGESTED = 20


@dataclass(frozen=True)
class Typings:
    table: Table
    id: str  # the column
    ids: pa.Array
    markers: dict[str, str]  # the column of each that it has, by its name in the map

    def calls(
        self, markers: list[str], sex_linked: Flags, settings: QtlSettings
    ) -> tuple[Bytes2, list[str]]:
        """By marker and row, and the code of each genotype."""
        table = self.table
        text = pa.concat_arrays(
            [table.columns[self.markers[one]].cast(pa.string()) for one in markers]
        )
        cells, spellings = encode(text.fill_null(""))
        cells = cells.reshape(len(markers), len(table))

        def refuse_cells(faulty: np.ndarray, fault: str, remedy: str) -> None:
            def describe(cell: np.ndarray) -> str:
                row, marker = cell
                return (
                    f"{table.where(row)}: '{self.ids[row]}' has "
                    f"'{str(spellings[cells[marker, row]])[:40]}' at marker '{markers[marker]}', "
                    f"which is {fault}."
                )

            refuse(np.argwhere(faulty.T), describe, remedy)

        return decode(cells, spellings.to_pylist(), sex_linked, settings, refuse_cells)


def read_typings(settings: QtlSettings, folder: Path, genetic_map: Table) -> Typings:
    mapped = genetic_map.text("marker").to_pylist()
    table = settings.genotypes.read(folder, "qtl.genotypes", mapped, select=lambda header: header)
    table = replace(table.without_source(), missing=tuple(MISSING_VALUES))
    markers = {name: name for name in mapped if name in table.columns}
    spare = {name.casefold(): name for name in mapped if name not in markers}
    for title in table.header:  # Letter case matters only where it tells two apart.
        if title not in markers and (name := spare.pop(title.casefold(), None)):
            markers[name] = title
    if not markers:
        raise InputError(
            f"No marker of {genetic_map.name} (such as '{mapped[0]}') heads a column of "
            f"{table.name} (such as '{table.header[-1]}'). {LAYOUT} Use the same names in both."
        )
    taken = set(markers.values())
    others = [one for one in table.header if one not in taken]
    column = _id_column(table, others, settings.id)
    unmapped = [one for one in others if one not in ("", column, *ROW_NUMBERS)]

    def describe(name: str) -> str:
        near = suggestion(name, spare.values()) if len(unmapped) <= MOST_SUGGESTED else ""
        return (
            f"{table.name}, column {table.header.index(name) + 1}: the marker '{name}' is not in "
            f"{genetic_map.name}. {near * near.startswith('Did')}"
        ).strip()

    with Faults() as faults:
        faults.check(refuse, unmapped, describe, "Add it to the map, or remove its column.")
        ids = checked_ids(table, column, "Keep one row for each individual.")
    return Typings(table, column, ids, markers)


def _id_column(table: Table, others: list[str], named: str | None) -> str:
    if named:
        if not (found := match_name(named, others)):
            raise SettingError(("qtl", "id"), table.no_such_column(named))
        return found
    # Row numbers may come first, and pandas and R leave a column of row names without a title.
    titled = [one for one in others if role_of(one) == "animal"]
    leading = [one for one in table.header[:2] if one in others]
    leading.sort(key=lambda one: one in ("", *ROW_NUMBERS))
    if not titled + leading:
        raise InputError(f"{table.name} has no column of IDs. {LAYOUT}")
    return (titled + leading)[0]


def checked_ids(table: Table | Stack, column: str, once: str) -> pa.Array:
    """A column in which each row has an ID of its own. `once` is the remedy for repeats."""
    ids = table.text(column)
    unnamed, first = to_flags(ids.is_null()), first_equal_row([ids])
    with Faults() as faults:
        faults.check(table.refuse, unnamed, column, "is no ID", "Fill it in, or remove the row.")
        faults.check(refuse_damaged, table, column, ids, "if the IDs are meant, rename them")
        refuse(
            np.flatnonzero((first != np.arange(len(ids))) & ~unnamed),
            lambda row: f"{table.where(row)}: '{ids[row]}' is also at {table.where(first[row])}.",
            once,
        )
    return ids
