"""A user's table: named columns whose rows know their lines."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.errors import InputError, suggestion
from genevalcli.io.dates import TIME_OF_DAY, AmbiguousDateError, DateOrder, parse_years
from genevalcli.io.faults import refuse
from genevalcli.io.labels import encode, label_starts, may_hold
from genevalcli.io.numbers import AmbiguousNumberError, parse_numbers

UNKNOWN_DATES = ("NA", "NaN", "NaT", ".", "0000-00-00", "00000000", "00/00/0000", "00.00.0000")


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
    dates: DateOrder | None = None
    missing_in: Mapping[str, list[str]] = field(default_factory=dict)  # further codes, by column
    # Every column of the source, at the given lines. It is parsed only if this is called.
    whole_rows: Callable[[Longs], list[pa.Array]] | None = None
    _numbers: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def checksums(self) -> dict[str, str]:
        """Its entry among a run's inputs. A DataFrame has none."""
        return {self.name: self.checksum} if self.checksum else {}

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

    def keep_only(self, names: Iterable[str]) -> None:
        """Free the other columns, in place, so that every holder of the table lets them go."""
        kept = {match_name(name, self.header) for name in names}
        for held in (self.columns, self._numbers):
            for name in [one for one in held if match_name(one, self.header) not in kept]:
                del held[name]

    def without_source(self) -> "Table":
        """Without the bytes of its file, which `whole_rows` holds."""
        table = replace(self, whole_rows=None)
        table._numbers.update(self._numbers)
        return table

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
        return _with_nulls(column, ["", *self._missing_codes(name), *also_missing])

    def numbers(self, name: str) -> Floats:
        """A column as finite numbers, NaN where missing."""
        if name not in self._numbers:
            self._numbers[name] = self._parsed_numbers(name)
        return self._numbers[name].copy()

    def years(self, name: str) -> Floats:
        """A column of years or dates as decimal years, NaN where missing. 2015 is 2015.0."""
        text = self.text(name, UNKNOWN_DATES)
        if may_hold(text, b":"):
            text = pc.replace_substring_regex(text, TIME_OF_DAY, "")
        codes, spellings = encode(text)
        try:
            years = parse_years(spellings.to_pylist(), self.dates)
        except AmbiguousDateError as error:
            raise InputError(
                f"{self.where(int(np.argmax(codes == error.index)))}, column '{name}': "
                f"'{spellings[error.index]}' can be read as two dates, and the column does not "
                "settle which. Give `dates: day-first`, `month-first` or `year-first` beside the "
                "file's name in the config."
            ) from None
        faulty = np.isnan(years)
        if (years >= 1000).any():  # Among calendar years, 0 means unknown and 15 is a slip.
            faulty |= (years < 1000) & (years != 0)
            years[years == 0] = np.nan
        self.refuse(
            np.append(faulty, False)[codes],
            name,
            "is not a year, or a date in the column's order of day and month",
            "Write it as 2015 or 2015-03-24, or leave it empty. A spreadsheet shows a date as a "
            "number such as 42087 until the column is formatted as dates.",
        )
        return np.append(years, np.nan)[codes]

    def _missing_codes(self, name: str) -> list[str]:
        return [*self.missing, *self.missing_in.get(match_name(name, self.missing_in) or "", ())]

    def _parsed_numbers(self, name: str) -> Floats:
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
            "Correct the value. In the records, a code for missing can be added to `data.missing`.",
        )
        codes = parse_numbers(pa.array(self._missing_codes(name), pa.string()), None, ".")
        values[np.isin(values, codes[~np.isnan(codes)])] = np.nan
        return values

    def refuse(self, faulty: Flags, name: str, fault: str, remedy: str) -> None:
        """Stop if any row is faulty, showing the first few with their values."""

        def describe(row: int) -> str:
            value = str(self._column(name)[row])[:80]
            return f"{self.where(row)}, column '{name}': '{value}' {fault}."

        refuse(np.flatnonzero(faulty), describe, remedy)

    def _column(self, name: str) -> pa.Array:
        found = match_name(name, self.header)
        if found is None:
            raise InputError(self.no_such_column(name))
        return self.columns[found]


def _with_nulls(text: pa.Array, codes: Collection[str]) -> pa.Array:
    """Null for the codes. Only cells as short as a code are looked up, and none is copied."""
    longest = max(len(code.encode()) for code in codes)
    short = np.flatnonzero(np.diff(label_starts(text)) <= longest)
    if not len(short):
        return text
    is_code = to_flags(pc.is_in(text.take(short), pa.array(codes, pa.string())))
    if not is_code.any():
        return text
    valid = to_flags(text.is_valid())
    valid[short[is_code]] = False
    bits = pa.py_buffer(np.packbits(np.pad(valid, (text.offset, 0)), bitorder="little"))
    return pa.Array.from_buffers(text.type, len(text), [bits, *text.buffers()[1:]], -1, text.offset)
