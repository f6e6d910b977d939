"""The records that enter the model, and an account of those that do not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Flags2, Floats2, Longs
from genevalcli.config.schema import Config, DataSource, ModelSettings
from genevalcli.errors import InputError, Key, SettingError, suggestion
from genevalcli.io.expressions import Expression
from genevalcli.io.table import Table, match_name, to_flags


@dataclass(frozen=True)
class Note:
    """Records that were dropped, or given a level of their own, for one reason."""

    file: str
    lines: Longs
    trait: str | None  # None for the whole record
    action: str
    reason: str


@dataclass(frozen=True)
class TermUse:
    """What a fixed or random term needs of each record."""

    key: Key
    name: str
    columns: list[str]
    traits: list[int]
    missing: str
    numeric: bool = False
    unknown: Sequence[str] = ()  # further codes for missing, in a column of animals


@dataclass(frozen=True)
class Records:
    table: Table
    response: Floats2  # NaN where missing or dropped
    rows_read: int
    notes: list[Note] = field(default_factory=list)

    @property
    def observed(self) -> Flags2:
        return ~np.isnan(self.response)


def crossed(term: str) -> list[str]:
    return [part.strip() for part in term.split("*")]


def trait_indices(model: ModelSettings, wanted: Sequence[str] | None, key: Key) -> list[int]:
    names = [trait.name for trait in model.traits]
    if wanted is None:
        return list(range(len(names)))
    if not wanted:
        raise SettingError((*key, "traits"), "`traits` is empty. List some, or remove the key.")
    for name in wanted:
        if match_name(name, names) is None:
            advice = suggestion(name, names)
            raise SettingError((*key, "traits"), f"'{name}' is not in `model.traits`. {advice}")
    return sorted({names.index(match_name(name, names) or "") for name in wanted})


def read_records(config: Config, uses: Sequence[TermUse], folder: Path) -> Records:
    source, traits = config.data, [trait.name for trait in config.model.traits]
    derive = {
        name: Expression(text, ("data", "derive", name)) for name, text in source.derive.items()
    }
    keep = Expression(source.keep, ("data", "keep")) if source.keep else None
    needed = list(_columns_needed(traits, uses, derive, keep))
    table = source.read(folder, "data", [name for _, name, _ in needed])
    table = replace(table, missing=tuple(source.missing))
    for key, name, derived in needed:
        if not table.has(name) and match_name(name, derived) is None:
            raise SettingError(key, table.no_such_column(name))

    notes: list[Note] = []
    rows_read = len(table)
    if keep:
        table = _filter(table, source, derive, keep, notes)
    for name, expression in derive.items():
        values = expression.evaluate(table)
        table.refuse(
            np.isinf(values),
            next(iter(expression.columns or table.columns)),
            f"leaves `{name}: {source.derive[name]}` undefined",
            "Correct the value, leave the row out with `data.keep`, or use where(TEST, VALUE, NA).",
        )
        table = table.with_column(name, values)

    response = np.column_stack([table.numbers(trait) for trait in traits])
    empty = np.isnan(response).all(axis=1)
    if empty.any():
        notes.append(Note(table.name, table.lines[empty], None, "dropped", "no trait has a value"))
    _apply_missing_rules(table, response, traits, uses, notes)
    for trait, absent in zip(traits, np.isnan(response).all(axis=0), strict=True):
        if absent:
            reasons = "; ".join(sorted({note.reason for note in notes})) or "it is always missing"
            raise InputError(f"{table.name} leaves no record of '{trait}': {reasons}.")
    used = ~np.isnan(response).all(axis=1)
    return Records(table.take(used), response[used], rows_read, notes)


def _columns_needed(
    traits: list[str],
    uses: Sequence[TermUse],
    derive: dict[str, Expression],
    keep: Expression | None,
) -> Iterator[tuple[Key, str, list[str]]]:
    """Each column named, with its setting and the derived columns that exist by then."""
    derived = list(derive)
    for index, trait in enumerate(traits):
        yield ("model", "traits", index), trait, derived
    for use in uses:
        yield from ((use.key, column, derived) for column in use.columns)
    for index, (name, expression) in enumerate(derive.items()):
        yield from ((("data", "derive", name), one, derived[:index]) for one in expression.columns)
    if keep:
        yield from ((("data", "keep"), column, derived) for column in keep.columns)


def _filter(
    table: Table,
    source: DataSource,
    derive: dict[str, Expression],
    keep: Expression,
    notes: list[Note],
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
                Note(table.name, table.lines[rows], None, "dropped", f"`{source.keep}` {reason}")
            )
    kept = ~undecided & (verdict != 0)
    if not kept.any():
        raise SettingError(("data", "keep"), f"`{source.keep}` keeps no row of {table.name}.")
    return table.take(kept)


def _apply_missing_rules(
    table: Table, response: Floats2, traits: list[str], uses: Sequence[TermUse], notes: list[Note]
) -> None:
    """Blank the traits of records that lack a term's value, where its rule says so."""
    for use in sorted(uses, key=lambda use: ("error", "drop", "own-level").index(use.missing)):
        lacking = _lacking(table, use)
        if not lacking.any():
            continue
        affected = lacking[:, None] & ~np.isnan(response[:, use.traits])
        rows = affected.any(axis=1)
        reason = f"no value for {use.name}"
        if use.missing == "error" and rows.any():
            column = next(one for one in use.columns if (_lacking(table, use, one) & rows).any())
            table.refuse(
                _lacking(table, use, column) & rows,
                column,
                f"is missing, and '{use.name}' has `missing: error`",
                "Fill in the value, or use `missing: drop`.",
            )
        if use.missing == "drop":
            for trait, dropped in zip(use.traits, affected.T, strict=True):
                response[dropped, trait] = np.nan
                if dropped.any():
                    lines = table.lines[dropped]
                    notes.append(Note(table.name, lines, traits[trait], "dropped", reason))
        elif rows.any():
            notes.append(Note(table.name, table.lines[rows], None, "own level", reason))


def _lacking(table: Table, use: TermUse, only: str | None = None) -> Flags:
    lacking = np.zeros(len(table), bool)
    for column in [only] if only else use.columns:
        if use.numeric:
            lacking |= np.isnan(table.numbers(column))
        else:
            labels: pa.Array = table.text(column, use.unknown)
            lacking |= to_flags(labels.is_null())
    return lacking
