"""Files with a row for each marker: the map, allele frequencies and weights."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.config.sources import TableSource
from genevalcli.errors import InputError, counted, listing
from genevalcli.genomic.formats.marker_tables import distinct_names, read_marker_table
from genevalcli.genomic.formats.panel import Panel, numbered, places_among
from genevalcli.io.table import Table, to_flags

# Without known headings, the number of columns says what they are.
_MAPS = {
    3: ["marker", "chromosome", "position"],
    4: ["chromosome", "marker", "", "position"],
    6: ["chromosome", "marker", "", "position", "allele", "other_allele"],
}


def with_map(panel: Panel, source: TableSource, folder: Path) -> Panel:
    """Markers that are only numbered take their names from the map, in its order."""
    table, _ = read_marker_table(source, folder, "map", _MAPS, ["chromosome", "position"])
    columns = dict(zip(panel.table.column_names, panel.table.columns, strict=True))
    if panel.named:
        rows = _rows_of_markers(panel, table)
    else:
        rows, columns["marker"] = _in_order(panel, table), distinct_names(table)
    chosen = pa.array(rows, mask=rows < 0)
    positions = table.numbers("position")
    known = positions[~np.isnan(positions)]
    whole = (known == known.round()).all() and np.abs(known).max(initial=0) < 2**53
    found = {
        "position": pa.array(positions, from_pandas=True).cast("int64" if whole else "float64")
    }
    for name in ("chromosome", "allele", "other_allele"):
        # The genotype file alone knows which allele it counts.
        if table.has(name) and (name == "chromosome" or columns[name].null_count):
            found[name] = table.text(name)
    columns |= {name: column.take(chosen) for name, column in found.items()}
    checksums = panel.checksums | table.checksums
    return replace(panel, table=pa.table(columns), named=True, checksums=checksums)


def read_frequencies(
    panel: Panel, needed: Flags, source: TableSource, folder: Path
) -> tuple[Floats, dict[str, str]]:
    """Of the allele that the genotypes count, and the file's checksum."""
    table, rows = _values(panel, needed, source, folder, "frequency")
    values = table.numbers("frequency")
    table.refuse((values < 0) | (values > 1), "frequency", "is not from 0 to 1", "Correct it.")
    frequencies = values[rows]
    if table.has("allele") and not panel.table["allele"].null_count:
        given = pc.utf8_upper(table.text("allele").take(np.maximum(rows, 0)))
        same, other = (
            to_flags(pc.equal(given, pc.utf8_upper(panel.table[name].combine_chunks())))
            for name in ("allele", "other_allele")
        )
        faulty = np.zeros(len(table), bool)
        faulty[rows[needed & ~same & ~other]] = True
        table.refuse(
            faulty, "allele", "is neither of the marker's alleles", "Use the genotypes' strand."
        )
        frequencies = np.where(same, frequencies, 1 - frequencies)
    return frequencies, table.checksums


def read_weights(
    panel: Panel, needed: Flags, source: TableSource, folder: Path
) -> tuple[Floats, dict[str, str]]:
    table, rows = _values(panel, needed, source, folder, "weight")
    values = table.numbers("weight")
    table.refuse(values < 0, "weight", "is negative", "Give weights of 0 or more.")
    return values[rows], table.checksums


def _values(
    panel: Panel, needed: Flags, source: TableSource, folder: Path, column: str
) -> tuple[Table, Longs]:
    table, _ = read_marker_table(
        source, folder, column, {1: [column], 2: ["marker", column]}, [column]
    )
    rows = _rows_of_markers(panel, table) if table.has("marker") else _in_order(panel, table)
    lacking = np.flatnonzero(needed & np.isnan(np.append(table.numbers(column), np.nan)[rows]))
    if len(lacking):
        names = panel.table["marker"].take(lacking[:10]).to_pylist()
        raise InputError(
            f"{table.name} has no {column} for {counted(len(lacking), 'marker')} of the genotypes: "
            f"{listing(names, len(lacking))}. Give one for each."
        )
    return table, rows


def _rows_of_markers(panel: Panel, table: Table) -> Longs:
    """By name, or by the numbers from 1 that BLUPF90 gives them. -1 where there is no row."""
    names, own = distinct_names(table), panel.table["marker"]
    numbers = pa.array(numbered(len(own)))
    by_number = len(names) == len(own) and not pc.index_in(numbers, names).null_count
    if by_number and pc.index_in(own, names).null_count:
        own = numbers
    remedy = "Use the same names, and give a `map` if the genotypes have none."
    return places_among(own, "the genotypes", names, table.name, remedy)


def _in_order(panel: Panel, table: Table) -> Longs:
    if len(table) != len(panel.table):
        raise InputError(
            f"{table.name} has {counted(len(table), 'row')} for {len(panel.table):,} markers. "
            "Without names on both sides they are matched in order, so give a row for each."
        )
    return np.arange(len(table))
