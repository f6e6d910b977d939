"""The data files: read, filtered, and given their derived columns."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from genevalcli.compiled import Longs
from genevalcli.config.schema import DataSource
from genevalcli.errors import Key, SettingError
from genevalcli.io.expressions import Expression
from genevalcli.io.faults import Faults
from genevalcli.io.table import Table, match_name
from genevalcli.model.repeats import identical_rows
from genevalcli.model.screening import UsedColumns, refuse_mistyped_labels, screen

# `DataSource.read`, or a stand-in that takes its arguments and reads more or changes what it read.
Reader = Callable[..., Table]


@dataclass(frozen=True)
class Note:
    """Records that were dropped, or given a level of their own, for one reason."""

    file: str
    lines: Longs
    trait: str | None  # None for the whole record
    action: str
    reason: str


@dataclass(frozen=True)
class DataFile:
    key: Key
    source: DataSource
    table: Table
    rows_read: int
    notes: list[Note]


def read_data_file(
    key: Key,
    source: DataSource,
    columns: UsedColumns,
    folder: Path,
    reader: Reader = DataSource.read,
) -> DataFile:
    """One file, screened, with those of the `columns` that it has."""
    with Faults() as faults:
        return _read(key, source, columns, folder, reader, faults)


def _read(
    key: Key, source: DataSource, columns: UsedColumns, folder: Path, reader: Reader, faults: Faults
) -> DataFile:
    derive = {
        name: Expression(text, (*key, "derive", name)) for name, text in source.derive.items()
    }
    keep = Expression(source.keep, (*key, "keep")) if source.keep else None
    expressions = [*derive.values(), *filter(None, [keep])]
    inputs = [name for one in expressions for name in one.columns]
    table = reader(source, folder, "data", [*columns.names, *inputs], faults=faults)
    for index, expression in enumerate(expressions):
        for name in expression.columns:
            if not table.has(name) and match_name(name, list(derive)[:index]) is None:
                raise SettingError(expression.key, table.no_such_column(name))
        refuse_mistyped_labels(table, expression, source)

    notes: list[Note] = []
    rows_read = len(table)
    if keep:
        table = _filter(table, derive, keep, notes)
    faults.check(screen, table, source, columns, derive)
    with faults.noted():
        table = _without_copies(table, source, columns.individual, notes).without_source()
    for name, expression in derive.items():
        values = expression.evaluate(table)
        table.refuse(
            np.isinf(values),
            next(iter(expression.columns or table.columns)),
            f"leaves `{name}: {expression.text}` undefined",
            "Correct the value, leave the row out with `data.keep`, or use where(TEST, VALUE, NA).",
        )
        table = table.with_column(name, values)
    return DataFile(key, source, table, rows_read, notes)


def _without_copies(
    table: Table, source: DataSource, animal: str | None, notes: list[Note]
) -> Table:
    """Count the identical rows, and drop them if the config says so."""
    copies = identical_rows(table, animal if animal and table.has(animal) else None, source)
    drop = source.identical_rows == "drop"
    if len(copies):
        action = "dropped" if drop else "kept"
        notes.append(
            Note(table.name, table.lines[copies], None, action, "identical to an earlier row")
        )
    kept = np.ones(len(table), bool)
    kept[copies] = not drop
    return table.take(kept)


def _filter(
    table: Table, derive: dict[str, Expression], keep: Expression, notes: list[Note]
) -> Table:
    """Apply `keep`. Derived columns are checked later, since it may remove their bad rows."""
    wanted = set(keep.columns)
    for name in reversed(derive):
        if match_name(name, wanted):
            wanted.update(derive[name].columns)
    extended = table
    for name, expression in derive.items():
        if match_name(name, wanted):
            values = expression.evaluate(extended)
            extended = extended.with_column(name, np.where(np.isinf(values), np.nan, values))
    verdict = keep.evaluate(extended)
    undecided = ~np.isfinite(verdict)
    for rows, reason in ((verdict == 0, "is false"), (undecided, "has no value")):
        if rows.any():
            notes.append(
                Note(table.name, table.lines[rows], None, "dropped", f"`{keep.text}` {reason}")
            )
    kept = ~undecided & (verdict != 0)
    if not kept.any():
        raise SettingError(keep.key, f"`{keep.text}` keeps no row of {table.name}.")
    return table.take(kept)
