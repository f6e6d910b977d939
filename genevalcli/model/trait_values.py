"""A trait's columns as numbers: measurements, codes of categories, counts, and limits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from genevalcli.compiled import Floats
from genevalcli.config.schema import MAX_CATEGORIES, Trait
from genevalcli.errors import Key, SettingError, listing
from genevalcli.io.labels import encode
from genevalcli.io.lookalikes import NO_VALUE, matching
from genevalcli.io.stack import Stack
from genevalcli.io.table import Table, match_name
from genevalcli.model.screening import refuse_sentinels

LARGEST_COUNT = 1e9
_WORDS = {"true": 1.0, "false": 0.0}
_FLAGS = {1.0: 1.0, "yes": 1.0, "y": 1.0, "t": 1.0, 0.0: 0.0, "no": 0.0, "n": 0.0, "f": 0.0}


@dataclass(frozen=True)
class TraitValues:
    numbers: Floats  # NaN where missing; a category's code; a point within a record's limits
    categories: list[str] | None = None
    limits: tuple[Floats, Floats] | None = None


def trait_values(trait: Trait, key: Key, table: Stack, real: Sequence[float]) -> TraitValues:
    """`table` has the files that hold the trait, and `real` the values that are no sentinels."""
    if trait.categorical:
        return _categories(trait, key, table, real)
    if trait.type == "censored":
        lower, upper = _flagged(trait, table) if trait.indicator else _bounded(trait, table, real)
        ends = np.where(np.isinf([lower, upper]), np.nan, [lower, upper])
        return TraitValues((np.fmin(*ends) + np.fmax(*ends)) / 2, limits=(lower, upper))
    numbers = table.numbers(trait.name)
    if trait.type == "count":
        table.refuse(
            (numbers < 0) | (numbers % 1 > 0) | (numbers > LARGEST_COUNT),
            trait.name,
            "is not a count",
            "Give a whole number from 0 up. For a rate, give the count and an `exposure` column.",
        )
    return TraitValues(numbers)


def _meaning(label: str) -> str | float:
    """What a label stands for, so that 1.0 is 1, and Yes is yes."""
    with suppress(ValueError):
        if np.isfinite(number := float(label.replace(",", "."))):
            return number
    return _WORDS.get(label.casefold(), label.casefold())


def _categories(trait: Trait, key: Key, table: Stack, real: Sequence[float]) -> TraitValues:
    codes, distinct = encode(table.text(trait.name))
    labels: list[str] = distinct.to_pylist()
    remedy = "Correct it, or add it to `data.missing` if it means no record."
    if trait.categories:
        categories = trait.categories
        remedy = "Correct it, list it in `categories`, or add it to `data.missing`."
    elif trait.case:
        if _meaning(trait.case) not in map(_meaning, labels):
            raise SettingError(
                (*key, "case"),
                f"no record of '{trait.name}' is '{trait.case}'. It holds {listing(labels)}.",
            )
        commonest = np.argsort(-np.bincount(codes + 1)[1:], kind="stable")
        usable = commonest[~matching(distinct, NO_VALUE)[commonest]]
        others = [labels[at] for at in usable if _meaning(labels[at]) != _meaning(trait.case)]
        categories = [others[0] if others else f"not {trait.case}", trait.case]
    elif trait.type == "binary":
        categories = ["0", "1"]
        remedy = f"Name the value that counts as 1 with `case`. Or else: {remedy.lower()}"
    else:
        categories = _numbered_categories(trait, key, table, labels, real)

    # Where only their spelling tells two listed categories apart, it must be exact.
    meanings = list(map(_meaning, categories))
    if len(set(categories)) < len(categories):
        raise SettingError((*key, "categories"), "a category is listed twice. Keep one.")
    known = {one: at for at, one in enumerate(meanings) if meanings.count(one) == 1}
    code_of = [
        categories.index(one) if one in categories else known.get(_meaning(one), -1)
        for one in labels
    ]
    numbers = np.array([*code_of, np.nan])[codes]
    table.refuse(numbers < 0, trait.name, f"is not one of {listing(categories)}", remedy)
    return TraitValues(numbers, categories)


def _numbered_categories(
    trait: Trait, key: Key, table: Stack, labels: list[str], real: Sequence[float]
) -> list[str]:
    by_meaning = {_meaning(label): label for label in labels}
    if any(isinstance(one, str) for one in by_meaning):
        raise SettingError(
            key,
            f"the order of the categories of '{trait.name}' ({listing(labels)}) is unknown. List "
            "them from the lowest to the highest, as `categories: [...]`.",
        )
    if len(by_meaning) > MAX_CATEGORIES:
        raise SettingError(
            key,
            f"'{trait.name}' has {len(by_meaning):,} values, and the limit is {MAX_CATEGORIES} "
            "categories. Remove `type` to analyse it as a measurement.",
        )
    for part in table.tables:
        refuse_sentinels(part, trait.name, real)
    return [f"{one:.12g}" for one in sorted(by_meaning)]


def _flagged(trait: Trait, table: Stack) -> tuple[Floats, Floats]:
    assert trait.indicator
    values = table.numbers(trait.name)
    codes, labels = encode(table.text(trait.indicator))
    flags = [_FLAGS.get(_meaning(label), np.nan) for label in labels.to_pylist()]
    censored = np.array([*flags, np.nan])[codes]
    table.refuse(
        np.isnan(censored) & ~np.isnan(values),
        trait.indicator,
        f"does not say whether '{trait.name}' is censored",
        "Give 1 or yes where the value is only a limit, and 0 or no where it is exact.",
    )
    open_end = (censored == 1) & ~np.isnan(values)
    if trait.side == "right":
        return values, np.where(open_end, np.inf, values)
    return np.where(open_end, -np.inf, values), values


def _bounded(trait: Trait, table: Stack, real: Sequence[float]) -> tuple[Floats, Floats]:
    assert trait.lower and trait.upper
    lower, upper = (
        np.concatenate([_limit(part, column, sign, real) for part in table.tables])
        for column, sign in ((trait.lower, -1), (trait.upper, 1))
    )
    table.refuse(
        lower > upper,
        trait.lower,
        f"is above the record's '{trait.upper}'",
        "Correct the limits. Leave a limit empty where that side is open.",
    )
    return lower, upper


def _limit(table: Table, column: str, sign: int, real: Sequence[float]) -> Floats:
    """An open side is empty, or infinite as R writes it."""
    name = match_name(column, table.header) or column
    is_open = matching(table.text(name), ("-" if sign < 0 else "[+]?") + "inf(inity)?")
    finite = replace(
        table, columns=table.columns | {name: pc.if_else(is_open, None, table.columns[name])}
    )
    refuse_sentinels(finite, name, real)
    return np.nan_to_num(finite.numbers(name), nan=sign * np.inf)
