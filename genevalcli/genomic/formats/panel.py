"""What every format is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Longs
from genevalcli.errors import InputError
from genevalcli.genomic.calls import Calls
from genevalcli.io.faults import refuse
from genevalcli.io.labels import cleaned, encode, rows_among
from genevalcli.io.table import Table
from genevalcli.machine import require_memory

ID = "animal"
_DETAILS = ("chromosome", "position", "allele", "other_allele")


@dataclass(frozen=True)
class Panel:
    """Genotypes as the file has them. An ID may have several samples."""

    samples: Table  # their IDs, in the column `ID`, and their lines
    calls: Calls
    table: pa.Table  # marker, chromosome, position, allele (the one counted), other_allele
    named: bool = True  # False if the markers are only numbered, from 1
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def ids(self) -> pa.Array:
        return self.samples.text(ID)


def sample_table(name: str, ids: Sequence[str], lines: Sequence[int] | None = None) -> Table:
    if not ids:
        raise InputError(f"{name} has no animals.")
    places = np.arange(1, len(ids) + 1) if lines is None else np.array(lines, np.int64)
    columns = {ID: cleaned(pa.array(ids, pa.string()))}
    return Table(name, [ID], columns, places, delimiter=None if lines is None else " ")


def marker_table(name: str, markers: Sequence[str], **known: Any) -> pa.Table:
    """Columns that are not `known` are null."""
    if not markers:
        raise InputError(f"{name} has no markers.")
    names = cleaned(pa.array(markers, pa.string()))
    codes, distinct = encode(names)
    refuse(
        np.flatnonzero(np.bincount(codes) > 1),
        lambda code: (
            f"{name}: markers {' and '.join(map(str, np.flatnonzero(codes == code)[:2] + 1))}"
            f" are both called '{distinct[code]}'."
        ),
        "Give each marker a name of its own, or remove the repeats.",
    )
    columns = {"marker": names}
    for column in _DETAILS:
        kind = pa.int64() if column == "position" else pa.string()
        columns[column] = (
            pa.array(known[column], kind) if column in known else pa.nulls(len(names), kind)
        )
    return pa.table(columns)


def table_of_rows(name: str, rows: Sequence[tuple[str, str, int, str, str]]) -> pa.Table:
    """From each marker's name, chromosome, position, counted allele and other allele."""
    names, *columns = list(zip(*rows, strict=True)) or [()] * 5
    return marker_table(name, names, **dict(zip(_DETAILS, columns, strict=True)))


def places_among(names: pa.Array, owner: str, among: pa.Array, other: str, remedy: str) -> Longs:
    """Where each of one file's markers stands among another's, or -1. Some must be in both."""
    places = rows_among(names, among)
    if (places < 0).all():
        raise InputError(
            f"No marker of {other} (such as '{among[0]}') is among those of {owner} (such as "
            f"'{names[0]}'). {remedy}"
        )
    return places


def add_block(parts: list[Calls], units: np.ndarray, name: str) -> None:
    """Keep markers by animals, and make sure of the room to join the parts."""
    parts.append(Calls.from_units(units))
    require_memory(
        sum(part.data.nbytes for part in parts),
        f"Reading {name}",
        "A PLINK .bed file needs half the memory of other calls, and a 16th of that of dosages.",
    )


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]
