"""A finished evaluation, read back from its folder or taken from `genevalcli.run`."""

import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np

from genevalcli.config.sources import MISSING_VALUES, TableSource
from genevalcli.errors import InputError
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.equal_rows import first_equal_row, may_repeat
from genevalcli.io.faults import Faults, refuse
from genevalcli.io.files import home_expanded, read_bytes
from genevalcli.io.lookalikes import matching
from genevalcli.io.output import RECORD
from genevalcli.io.table import Table, match_name, to_flags
from genevalcli.results.collection import Results

if TYPE_CHECKING:
    from pandas import DataFrame

# A results folder, what `genevalcli.run` returned, or just a table of breeding values.
RunLike: TypeAlias = Union[str, os.PathLike[str], Results, "DataFrame"]
VALUES = "breeding_values"
AS_WRITTEN = "Use the file as geneval wrote it."
NUMBERS = r"(ebv|se|rel)_.*|estimate|se|inbreeding|index"


def read_record(folder: Path) -> dict[str, Any]:
    """The run.json of an evaluation, by any version."""
    content, record = read_bytes(folder / RECORD), None
    with suppress(json.JSONDecodeError, UnicodeDecodeError):
        record = json.loads(content)
    if isinstance(record, dict):
        _refuse_other_work(record, str(folder))
        if record.keys() >= {"method", "converged", "priors"}:
            return record
    raise InputError(f"{folder / RECORD} is not the record of a geneval run.")


def _refuse_other_work(record: dict[str, Any], name: str) -> None:
    if command := record.get("command"):
        raise InputError(
            f"{name} holds the results of `geneval {command}`. Name those of `geneval run`."
        )
    if record.get("method") == "qtl":
        raise InputError(
            f"{name}: a QTL scan has no breeding values, variances or likelihood to work on. Name "
            "the results of a run with `method: blup`, `reml` or `gibbs`."
        )


@dataclass(frozen=True)
class FinishedRun:
    """Its tables go through the common reader, so a spreadsheet may have saved them again."""

    name: str
    record: dict[str, Any]  # empty for a lone table of breeding values
    tables: Any  # by name: a path or a DataFrame
    folder: Path | None = None

    @classmethod
    def open(cls, source: RunLike, name: str = "the results") -> "FinishedRun":
        """`name` is what messages call a source that has no path."""
        if isinstance(source, Results):
            _refuse_other_work(source.run, str(source.folder or name))
            return cls(str(source.folder or name), source.run, source, source.folder)
        if not isinstance(source, str | os.PathLike):
            return cls(name, {}, {VALUES: source})
        path = home_expanded(source)
        if path.is_file():
            return cls(str(path), {}, {VALUES: path})
        record = read_record(path)
        files = {Path(one).stem: path / Path(one).name for one in record.get("files", ())}
        return cls(str(path), record, files, path)

    def has(self, table: str) -> bool:
        return table in list(self.tables)

    def table(self, name: str, columns: Collection[str], pattern: str | None = None) -> Table:
        """With these columns, and any others whose whole name matches `pattern`."""
        if not self.has(name):
            raise InputError(f"{self.name} has no {name}.csv. Name a run that wrote one.")

        def select(header: list[str]) -> list[str]:
            named = filter(None, (match_name(one, header) for one in columns))
            return [
                *named,
                *(one for one in header if pattern and re.fullmatch(pattern, one, re.I)),
            ]

        source = TableSource(file=self.tables[name])
        table = source.read(Path(), name.replace("_", " "), columns, select=select)
        for column in columns:
            if not table.has(column):
                raise InputError(table.no_such_column(column).partition(" If it has no header")[0])
        # R writes an empty number as NA, but a label of that name is real.
        numeric = [one for one in table.columns if re.fullmatch(NUMBERS, one, re.I)]
        return replace(table, missing_in=dict.fromkeys(numeric, MISSING_VALUES))

    def breeding_values(self, columns: Collection[str] = (), pattern: str | None = None) -> Table:
        """As `table`, with the column `animal`, in which each row has an ID of its own."""
        table = self.table(VALUES, ["animal", *columns], pattern).without_source()
        if not self.as_written(VALUES, table):
            _refuse_doubtful_ids(table)
        return table

    def as_written(self, name: str, table: Table) -> bool:
        """Whether a table is, byte for byte, what the run wrote."""
        written = self.record.get("file_checksums", {}).get(f"{name}.csv")
        return isinstance(self.tables, Results) or written == f"sha256:{table.checksum}"

    def variances(self) -> dict[tuple[str, str, str], float]:
        """By effect and two components, in either order. Empty for a lone table."""
        if not self.has("variance_components"):
            return {}
        keys = ("effect", "trait1", "trait2")
        table = self.table("variance_components", [*keys, "estimate"])
        rows = zip(*(table.text(one).to_pylist() for one in keys), strict=True)
        found = dict(zip(rows, table.numbers("estimate").tolist(), strict=True))
        return {(effect, b, a): one for (effect, a, b), one in found.items()} | found


def _refuse_doubtful_ids(table: Table) -> None:
    ids, otherwise = table.text("animal"), "use the file as geneval wrote it"
    unnamed = to_flags(ids.is_null())
    rows = np.flatnonzero(may_repeat([ids]) & ~unnamed)
    pairs = np.column_stack([rows, rows[first_equal_row([ids.take(rows)])]])
    with Faults() as faults:
        faults.check(table.refuse, unnamed, "animal", "names no animal", "Remove the row.")
        totals = matching(ids, "(?:grand )?totals?:?")
        faults.check(table.refuse, totals, "animal", "is a spreadsheet's sum", "Remove the row.")
        faults.check(refuse_damaged, table, "animal", ids, otherwise)
        refuse(
            pairs[pairs[:, 0] != pairs[:, 1]],
            lambda pair: (
                f"{table.where(pair[0])}: '{ids[pair[0]]}' is also on line {table.lines[pair[1]]}."
            ),
            f"Keep one row for each animal, or {otherwise}.",
        )
