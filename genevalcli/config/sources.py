"""The settings that say how to read a table."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from genevalcli.config.types import Codes, Names, Section
from genevalcli.io.reading import read_table
from genevalcli.io.table import Table

MISSING_VALUES = ["", "NA", "NaN", "."]


class TableSource(Section):
    file: Any  # a path or, from Python, a DataFrame
    columns: Names | None = None
    decimal: Literal[".", ","] | None = None

    def read(self, folder: Path, role: str, expected: Collection[str], **options: Any) -> Table:
        """The table, with the `expected` columns. `options` are those of `read_table`."""
        table = read_table(
            self.file, folder=folder, role=role, columns=self.columns, expected=expected, **options
        )
        return replace(table, decimal=self.decimal)


class RecordSource(TableSource):
    missing: Codes = MISSING_VALUES
