"""The settings that say how to read a table."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from genevalcli.config.types import (
    AnyCase,
    Codes,
    Listed,
    MayBeEmpty,
    Name,
    Names,
    Section,
    TableFile,
    short_for,
)
from genevalcli.errors import SettingError
from genevalcli.io.dates import DateOrder
from genevalcli.io.delimited import MOST_SKIPPED
from genevalcli.io.reading import read_table
from genevalcli.io.table import Table

MISSING_VALUES = ["", "NA", "NaN", "."]


class TableSource(Section):
    file: TableFile
    columns: Names | None = None
    sheet: Name | None = None
    skip_lines: Annotated[int, Field(ge=0, le=MOST_SKIPPED)] = 0
    decimal: Literal[".", ","] | None = None
    dates: Annotated[DateOrder, AnyCase] | None = None

    def read(self, folder: Path, role: str, expected: Collection[str], **options: Any) -> Table:
        """The table, with the `expected` columns. `options` are those of `read_table`."""
        options |= {"columns": self.columns, "sheet": self.sheet, "skip_lines": self.skip_lines}
        table = read_table(self.file, folder=folder, role=role, expected=expected, **options)
        return replace(table, decimal=self.decimal, dates=self.dates)


SideFile = Annotated[TableSource, short_for("file")]


class RecordSource(TableSource):
    missing: Codes = MISSING_VALUES
    missing_in: Annotated[dict[Name, Codes], MayBeEmpty] = {}
    real: Annotated[list[float], Listed] = []
    verbatim: Names = []
    identical_rows: Annotated[Literal["keep", "drop"], AnyCase] | None = None

    def read(self, folder: Path, role: str, expected: Collection[str], **options: Any) -> Table:
        table = super().read(folder, role, expected, **options)
        for key, names in (("missing_in", self.missing_in), ("verbatim", self.verbatim)):
            for name in names:
                if not table.has(name):
                    raise SettingError((role, key), table.no_such_column(name))
        return replace(table, missing=tuple(self.missing), missing_in=self.missing_in)
