"""A user's table: named columns whose rows know their lines."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.errors import LISTED, InputError, listing, suggestion
from genevalcli.io.numbers import AmbiguousNumberError, parse_numbers


def match_name(name: str, header: Collection[str]) -> str | None:
    """The header's spelling of a name. Letter case matters only where it tells two apart."""
    if name in header:
        return name
    alike = [other for other in header if other.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def to_flags(array: pa.Array) -> Flags:
    return array.fill_null(False).to_numpy(zero_copy_only=False, writable=True)


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]  # every column of the source; `columns` holds those that were asked for
    columns: dict[str, pa.Array]  # trimmed text, or numbers with nulls
    lines: Longs
    checksum: str | None = None
    delimiter: str | None = None  # None if the source was not text
    missing: tuple[str, ...] = ("",)
    decimal: str | None = None

    def __len__(self) -> int:
        return len(self.lines)

    def has(self, name: str) -> bool:
        return match_name(name, self.header) is not None

    def no_such_column(self, name: str) -> str:
        advice = suggestion(name, self.header)
        return f"{self.name} has no column '{name}'. {advice} If it has no header, add `columns`."

    def where(self, row: int) -> str:
        return f"{self.name}, {'line' if self.delimiter else 'row'} {self.lines[row]}"

    def take(self, rows: Flags) -> "Table":
        if rows.all():
            return self
        mask = pa.array(rows)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def with_column(self, name: str, values: Floats) -> "Table":
        column = pa.array(values, mask=np.isnan(values))
        header = self.header if name in self.header else [*self.header, name]
        return replace(self, header=header, columns=self.columns | {name: column})

    def text(self, name: str, also_missing: Collection[str] = ()) -> pa.Array:
        """A column as labels, null where missing."""
        column = self._column(name)
        if pa.types.is_floating(column.type):
            whole = pc.and_(pc.equal(pc.floor(column), column), pc.less(pc.abs(column), 2.0**53))
            as_whole = pc.if_else(whole, column, None).cast(pa.int64()).cast(pa.string())
            column = pc.coalesce(as_whole, column.cast(pa.string()))
        column = column.cast(pa.string())
        absent = pc.is_in(column, pa.array(["", *self.missing, *also_missing], pa.string()))
        return pc.if_else(absent, None, column) if absent.true_count else column

    def numbers(self, name: str) -> Floats:
        """A column as finite numbers, NaN where missing."""
        column = self._column(name)
        if pa.types.is_string(column.type):
            column = self.text(name)
            try:
                values = parse_numbers(column, self.delimiter, self.decimal)
            except AmbiguousNumberError as error:
                raise InputError(
                    f"{self.where(error.row)}, column '{name}': '{column[error.row]}' could have "
                    "a decimal mark or a thousands separator. Say which mark is the decimal one, "
                    "with `decimal: ','` or `decimal: '.'` beside the file's name in the config."
                ) from None
        else:
            values = column.cast(pa.float64(), safe=False).fill_null(np.nan).to_numpy().copy()
        self.refuse(
            to_flags(column.is_valid()) & ~(np.abs(values) < 1e100),
            name,
            "is not a number",
            "Correct the value or, if it means missing, add it to `data.missing`.",
        )
        codes = parse_numbers(pa.array(self.missing, pa.string()), None, ".")
        values[np.isin(values, codes)] = np.nan
        return values

    def refuse(self, faulty: Flags, name: str, fault: str, remedy: str) -> None:
        """Stop if any row is faulty, showing the first few with their values."""
        rows = np.flatnonzero(faulty)
        if len(rows):
            column = self._column(name)
            lines = [
                f"{self.where(row)}, column '{name}': '{str(column[row])[:80]}' {fault}."
                for row in rows[:LISTED]
            ]
            raise InputError(listing(lines, len(rows), "\n") + "\n" + remedy)

    def _column(self, name: str) -> pa.Array:
        found = match_name(name, self.header)
        if found is None:
            raise InputError(self.no_such_column(name))
        return self.columns[found]
