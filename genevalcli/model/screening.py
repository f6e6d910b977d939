"""Values in the records that are probably not what they seem."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats
from genevalcli.config.schema import Config, DataSource
from genevalcli.config.sources import RecordSource
from genevalcli.errors import InputError, SettingError, counted
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.expressions import Expression
from genevalcli.io.faults import Faults, refuse
from genevalcli.io.labels import rows_among
from genevalcli.io.lookalikes import NO_VALUE, matching, refuse_respelt, undecorated
from genevalcli.io.table import Table, match_name, to_flags
from genevalcli.model.needs import Need, animal_columns, individual_column

_NINES = np.array(
    [round(10.0**digits - 10.0**-decimals, 3) for digits in range(1, 10) for decimals in range(4)]
)
SENTINELS = np.concatenate([_NINES, -_NINES, [-1, 888, 8888, -888, -8888, 998, 9998]])
# The gap between a sentinel and the other values, in their standard deviations.
FREQUENT_GAP, SINGLE_GAP = 4, 10


@dataclass(frozen=True)
class UsedColumns:
    traits: list[str]
    numbers: list[str]
    labels: dict[str, Sequence[str]]  # with their further codes for missing
    animals: list[str]  # these are checked against the pedigree
    individual: str | None
    coded: list[str]  # categories, indicators and limits, which their trait's type checks

    @property
    def names(self) -> list[str]:
        return [*self.traits, *self.numbers, *self.labels, *self.animals, *self.coded]


def used_columns(config: Config, required: Sequence[Need]) -> UsedColumns:
    traits, animals = config.model.traits, animal_columns(config)
    labels: dict[str, Sequence[str]] = {one.split_by: () for one in traits if one.split_by}
    for need in required:
        labels |= {
            one: need.unknown[one] for one in need.columns if not (need.numeric or one in animals)
        }
    numbers = [one for need in required if need.numeric for one in need.columns]
    names = [one.name for one in traits if not (one.categorical or one.lower)]
    coded = [column for one in traits for column in one.columns if column not in names]
    return UsedColumns(names, numbers, labels, animals, individual_column(config), coded)


def screen(
    table: Table, source: DataSource, columns: UsedColumns, derive: Mapping[str, Expression]
) -> None:
    """Stop on every doubtful value in the columns of a file that the model uses."""

    def in_file(name: str) -> bool:
        return table.has(name) and not match_name(name, derive)

    traits = [one for one in columns.traits if match_name(one, source.traits or [one])]
    numbers = dict.fromkeys(filter(in_file, [*traits, *columns.numbers]))
    with Faults() as faults:
        for name in numbers:
            faults.check(refuse_sentinels, table, name, source.real)
        for name in filter(in_file, columns.labels):
            labels = table.text(name, columns.labels[name])
            faults.check(refuse_doubtful_labels, table, name, labels, source)
        for expression in derive.values():
            # An expression that names a code, as where(y == -999, NA, y) does, has dealt with it.
            named = [float(one) for one in re.findall(r"-?\d+\.?\d*", expression.text)]
            for name in expression.columns:
                if (
                    name not in numbers
                    and match_name(name, table.columns)
                    and _is_numeric(table, name)
                ):
                    faults.check(refuse_sentinels, table, name, [*source.real, *named])


def refuse_mistyped_labels(table: Table, expression: Expression, source: RecordSource) -> None:
    """Stop on a comparison with text that no row holds, if some hold nearly that."""
    for column, written in expression.labels().items():
        if not match_name(column, table.columns) or match_name(column, source.verbatim):
            continue
        asked, held = pa.array(written), table.text(column).unique().drop_null()
        absent = asked.filter(rows_among(asked, held) < 0)
        others = held.filter(rows_among(held, asked) < 0)
        twins = rows_among(undecorated(absent), undecorated(others))
        for at in np.flatnonzero(twins >= 0):
            raise SettingError(
                expression.key,
                f"no row of {table.name} has '{absent[at]}' in '{column}', but some have "
                f"'{others[twins[at]]}'. Spell it as the file does or, if they differ, give "
                f"`verbatim: [{column}]` under `data`.",
            )


def _is_numeric(table: Table, name: str) -> bool:
    try:
        return len(table.numbers(name)) > 0
    except InputError:
        return False


def refuse_sentinels(table: Table, column: str, real: Sequence[float]) -> None:
    """Stop on a code such as -999, far outside the rest, that the config has not explained."""
    values = table.numbers(column)
    found = np.setdiff1d(sentinels(values), real)

    def describe(code: float) -> str:
        rows, rest = np.flatnonzero(values == code), values[~np.isin(values, found)]
        return (
            f"{table.where(rows[0])}, column '{column}': {code:.12g} is on "
            f"{counted(len(rows), 'row')}, far outside the other values "
            f"({np.nanmin(rest):g} to {np.nanmax(rest):g})."
        )

    codes = ", ".join(f"{code:.12g}" for code in found)
    refuse(
        found,
        describe,
        f"If it means missing, add it to `data.missing` or, for this column alone, give "
        f"`missing_in: {{{column}: [{codes}]}}` under `data`. If it is real, give "
        f"`real: [{codes}]`.",
    )


def sentinels(values: Floats) -> Floats:
    """The customary codes for missing that lie far outside the other values."""
    extremes = [np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)]
    if not np.isin(extremes, SENTINELS).any():
        return np.zeros(0)
    customary = np.isin(values, SENTINELS)
    rest = values[~customary & ~np.isnan(values)]
    if not len(rest) or rest.min() == rest.max():
        return np.zeros(0)
    codes, counts = np.unique(values[customary], return_counts=True)
    gap = np.maximum(rest.min() - codes, codes - rest.max()) / rest.std()
    frequent = (counts > 1) & (gap > FREQUENT_GAP)
    single = (np.abs(codes) >= 99) & (gap > SINGLE_GAP)
    # Among yields of thousands, -999 is close by, but it is the only value below zero.
    wrong_sign = (rest.min() >= 0) & ((codes <= -99) | ((codes <= -9) & (counts > 1)))
    # A scale such as -1, 0, 1 has too few values to have an outside.
    on_a_scale = (np.abs(codes) < 2) & (np.abs(rest).max() < 2)
    return codes[(frequent | single | wrong_sign) & ~on_a_scale]


def refuse_doubtful_labels(
    table: Table, column: str, labels: pa.Array, source: RecordSource
) -> None:
    """Stop on class labels that are placeholders, damaged, or one label spelt in two ways."""
    if match_name(column, source.verbatim):
        return
    otherwise = f"if the labels are as they should be, give `verbatim: [{column}]` under `data`"
    distinct = labels.unique().drop_null()
    # A dash is a level where its opposite is one.
    dashes = "" if matching(distinct, r"\++").any() else "|[-–—]+"
    placeholders = matching(distinct, NO_VALUE + dashes)
    with Faults() as faults:
        if placeholders.any():
            faults.check(
                table.refuse,
                to_flags(pc.is_in(labels, distinct.filter(placeholders))),
                column,
                "looks like a code for missing, not like a level",
                f"Add it to `data.missing` or, {otherwise}.",
            )
        faults.check(refuse_damaged, table, column, labels, otherwise)
        refuse_respelt(table, column, labels, distinct, otherwise)
