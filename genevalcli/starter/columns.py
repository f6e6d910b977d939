"""A guess at the part that each column of the records plays in a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import InputError, counted
from genevalcli.io.labels import encode_sorted
from genevalcli.io.lookalikes import NO_VALUE, matching
from genevalcli.io.table import Table, match_name
from genevalcli.model.screening import sentinels
from genevalcli.pedigree.reading import ROW_NUMBERS, role_of

_CLASS_WORDS = {
    "herd", "flock", "farm", "hys", "hy", "htd", "cg", "group", "year", "byear", "season", "month",
    "sex", "gender", "parity", "lact", "lactation", "breed", "line", "block", "rep", "site",
    "trial", "pen", "batch", "hatch", "tank", "treatment", "generation", "gen", "location", "type",
}  # fmt: skip
_COVARIATE_WORDS = {"age", "damage", "dim", "day", "days"}
_LABEL_WORDS = {"id", "tag", "name", "code", "litter", "family", "plot", "date", "dob", "born"}
# A column of whole numbers with fewer values than this is as likely a code as a measure.
FEW_VALUES = 10
# Categories need this many records each, on average. In a tiny file every column has few values.
CATEGORY_RECORDS = 5
_CASES = r"y|yes|t|true|pos|positive|sick|dead|died|affected"


@dataclass
class Guess:
    animal: str | None
    traits: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    covariates: list[str] = field(default_factory=list)
    measures: list[str] = field(default_factory=list)
    scores: list[str] = field(default_factory=list)
    unused: dict[str, str] = field(default_factory=dict)  # with the reason
    missing_in: dict[str, list[str]] = field(default_factory=dict)
    types: dict[str, dict[str, object]] = field(default_factory=dict)  # of categorical traits


def guess_columns(table: Table, ids: pa.Array | None, traits: Sequence[str]) -> Guess:
    """`ids` are the pedigree's animals, and `traits` are those that the user named."""
    for name in traits:
        if not table.has(name):
            raise InputError(table.no_such_column(name))
    guess = Guess(_animal_column(table, ids))
    for name in table.columns:
        if name != guess.animal:
            _place(table, name, guess, bool(match_name(name, traits)))

    candidates = guess.measures + guess.scores
    guess.traits = [name for name in candidates if match_name(name, traits)] or candidates[:1]
    if not guess.traits:
        reasons = "".join(f" '{name}' {why}." for name, why in list(guess.unused.items())[:8])
        raise InputError(
            f"No column of {table.name} looks like a trait.{reasons} Name one with --trait."
        )
    for name in candidates:
        if name not in guess.traits:
            guess.unused[name] = "could be a trait" + (", or a class" * (name in guess.scores))
    for name in guess.unused:
        guess.missing_in.pop(name, None)
    for name in guess.traits:
        if found := _categorical(table.text(name, guess.missing_in.get(name, ()))):
            guess.types[name] = found
    return guess


def _categorical(labels: pa.Array) -> dict[str, object] | None:
    """The settings of a trait that has a few words or whole numbers."""
    labels = labels.drop_null()
    codes, distinct = encode_sorted(labels)
    if not 2 <= len(distinct) < min(FEW_VALUES, len(labels) / CATEGORY_RECORDS + 1):
        return None
    numeric = matching(distinct, r"[-+]?[\d.,]+")
    if numeric.any() and not matching(distinct, r"-?\d+([.,]0*)?").all():
        return None
    names = distinct.to_pylist()
    if numeric.all():
        names.sort(key=lambda one: float(one.replace(",", ".")))
        binary = {"type": "binary", "case": names[1]}
        return binary if len(names) == 2 else {"type": "ordinal", "categories": names}
    # Failing a word that says so, the case is the rarer value, and the commonest is the lowest.
    order = np.lexsort([-np.bincount(codes), matching(distinct, _CASES)])
    if len({one.casefold() for one in names}) == 2:
        return {"type": "binary", "case": names[order[-1]]}
    return {"type": "ordinal", "categories": [names[at] for at in order]}


def _place(table: Table, name: str, guess: Guess, is_trait: bool) -> None:
    labels = table.text(name)
    distinct = labels.unique().drop_null()
    placeholders = distinct.filter(matching(distinct, NO_VALUE)).to_pylist()
    levels = len(distinct) - len(placeholders)
    not_numbers = [code for code in placeholders if not code.startswith("-9")]
    values, problem = _numbers(table, name, not_numbers)
    measured = values is not None and bool(np.nansum(values % 1))
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    if is_trait:
        guess.measures.append(name)
    elif role_of(name) or name in ROW_NUMBERS or levels < 2:
        guess.unused[name] = "never varies" if levels < 2 else "holds IDs"
    elif words & _COVARIATE_WORDS and values is not None and (len(words) < 2 or not measured):
        guess.covariates.append(name)
    elif values is not None and (measured or not words & (_CLASS_WORDS | _LABEL_WORDS)):
        (guess.measures if measured or levels >= FEW_VALUES else guess.scores).append(name)
    elif levels == 2 and matching(distinct, _CASES).any() and not words & _CLASS_WORDS:
        guess.scores.append(name)
    elif problem and not words & _CLASS_WORDS:
        guess.unused[name] = problem
    elif levels > max(2, len(table) / 3) or labels.null_count > len(table) / 5:
        guess.unused[name] = f"has {counted(levels, 'level')} and {labels.null_count:,} gaps"
    elif words & _LABEL_WORDS and not words & _CLASS_WORDS:
        guess.unused[name] = f"has {counted(levels, 'level')}, and may suit a random effect"
    else:
        guess.fixed.append(name)
    if values is not None and name not in guess.fixed:
        placeholders = not_numbers + [f"{code:.12g}" for code in sentinels(values)]
    if placeholders:
        guess.missing_in[name] = placeholders


def _numbers(table: Table, name: str, placeholders: list[str]) -> tuple[np.ndarray | None, str]:
    """The column's values or, if it is nearly a column of numbers, what stands in the way."""
    try:
        return replace(table, missing_in={name: placeholders}).numbers(name), ""
    except InputError as error:
        numeric = matching(table.text(name).drop_null(), r"[-+]?[\d.,]+").mean() > 0.8
        return None, f"has a fault ({str(error).splitlines()[0]})" if numeric else ""


def _animal_column(table: Table, ids: pa.Array | None) -> str | None:
    """The column that says it holds animals, or else the one that names most of the pedigree's."""
    named = [name for name in table.columns if role_of(name) == "animal"]
    if ids is None:
        return named[0] if named else None
    found = {
        name: pc.is_in(table.text(name).unique(), ids).true_count
        for name in table.columns
        if role_of(name) != "dam"
    }
    best = max(found, key=lambda name: (name in named and found[name] > 0, found[name]), default="")
    if not found.get(best):
        raise InputError(
            f"No column of {table.name} holds the pedigree's IDs (such as '{ids[0]}'). Check that "
            "both files use the same IDs."
        )
    return best
