"""Which records are held out: those from a cut-off on, or each fold in turn."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.config.schema import Config, DataSource
from genevalcli.errors import InputError, check_number, counted
from genevalcli.io.dates import AmbiguousDateError, parse_years
from genevalcli.io.labels import encode_sorted
from genevalcli.io.table import Table, match_name
from genevalcli.model.levels import class_codes
from genevalcli.model.needs import crossed, individual_column
from genevalcli.model.records import Records
from genevalcli.pedigree.births import birth_column

TIME_COLUMNS = ("date", "test_date", "year", "born", "birth_date", "birth_year", "generation")
BIRTH = "birth"
HELD_SHARE = 0.2
FOLDS, MOST_FOLDS = 5, 1000


@dataclass(frozen=True)
class Splits:
    """Each record is held out once at most."""

    forward: bool
    names: list[str]
    fold: Longs  # by record: the split that holds it out, or -1
    description: str
    notes: list[str] = field(default_factory=list)

    @property
    def held(self) -> Flags:
        return self.fold >= 0


@dataclass(frozen=True)
class Splitting:
    """As the command's options say it."""

    time: str | None
    cutoff: str | None
    folds: int | str | None
    by: str | None
    seed: int

    def __post_init__(self) -> None:
        if (self.time or self.cutoff) and not self.forward:
            raise InputError(
                "--time and --cutoff are for forward validation, and --folds and --by for k-fold "
                "validation. Give one kind."
            )
        if isinstance(self.folds, str) and self.by:
            raise InputError(f"The column '{self.folds}' already gives the folds. Remove --by.")
        if not isinstance(self.folds, str):
            check_number("--folds", self.folds, 2, MOST_FOLDS, whole=True)
        check_number("--seed", self.seed, 0, whole=True)

    @property
    def forward(self) -> bool:
        return self.folds is None and self.by is None

    def read(
        self, source: DataSource, folder: Path, role: str, expected: Collection[str], **options: Any
    ) -> Table:
        """A data file, with the columns that may split it."""
        more = crossed(self.folds if isinstance(self.folds, str) else self.by or "")
        if self.forward:
            more = [self.time] if self.time else list(TIME_COLUMNS)
        return source.read(folder, role, [*expected, *filter(None, more)], **options)

    def of(self, config: Config, records: Records) -> Splits:
        if self.forward:
            return _forward(config, records, self.time, self.cutoff)
        if isinstance(self.folds, str):
            return _given_folds(records, self.folds)
        by = self.by or ("animal" if individual_column(config) else "record")
        return _random_folds(_units(config, records, by), by, self.folds or FOLDS, self.seed)


def _forward(config: Config, records: Records, column: str | None, cutoff: str | None) -> Splits:
    times, name = _times(config, records, column)
    known = np.sort(times[~np.isnan(times)])
    if not len(known) or known[0] == known[-1]:
        raise InputError(
            f"All records have the same {name}, so none is later than the others. Name another "
            "column with --time, or use --folds 5."
        )
    first = _default_cutoff(known) if cutoff is None else _parsed(cutoff)
    if not known[0] < first <= known[-1]:
        raise InputError(
            f"--cutoff {cutoff} leaves no record on one side: {name} runs from {known[0]:.6g} to "
            f"{known[-1]:.6g}. Give the first year or date that is to be held out."
        )
    notes = []
    if undated := len(times) - len(known):  # They may well be from after the cut-off.
        notes.append(f"{counted(undated, 'record')} without a {name} went with the later ones.")
    label = cutoff or f"{first:.7g}"
    fold = np.where(times < first, -1, 0)
    held = f"{counted(int((fold == 0).sum()), 'record')} of {len(fold):,} held out"
    description = f"Forward validation, with {held}: {name} from {label} on."
    return Splits(True, [label], fold, description, notes)


def _times(config: Config, records: Records, column: str | None) -> tuple[Floats, str]:
    """A time of recording is the better one, since older animals can have late records too."""
    tables, born = records.table.tables, config.pedigree and config.pedigree.born
    for name in [column] if column else TIME_COLUMNS:
        if all(table.has(name) for table in tables):
            return np.concatenate([table.years(name) for table in tables]), name
    animals = records.animals.get(individual_column(config) or "")
    births = records.pedigree.births() if records.pedigree else None
    if born and births is not None and animals is not None:
        if column is None or match_name(column, [BIRTH, born]):
            return np.append(births, np.nan)[animals], "time of birth"
    elif records.pedigree and animals is not None:
        found = birth_column(records.pedigree.source.table.header)
        if found and (column is None or match_name(column, [BIRTH, found])):
            raise InputError(
                f"Forward validation needs to know which records are late. Add `born: {found}` "
                "under `pedigree`, or name the records' column of years or dates with --time."
            )
    if column:
        _require(records, column, "--time")
    raise InputError(
        "Forward validation needs to know which records are late. Name their column of years or "
        "dates with --time, give `pedigree.born`, or use --folds 5."
    )


def _default_cutoff(times: Floats) -> float:
    """Whole years, where there are a few, so that no season or contemporary group is cut."""
    years = np.unique(np.floor(times))
    starts = (years if len(years) > 2 else np.unique(times))[1:]
    held = 1 - np.searchsorted(times, starts) / len(times)
    return float(starts[np.abs(np.log(held / HELD_SHARE)).argmin()])


def _parsed(cutoff: str) -> float:
    try:
        value = parse_years([cutoff], None)[0]
    except AmbiguousDateError:
        value = np.nan
    if np.isnan(value):
        raise InputError(
            f"--cutoff {cutoff} is not plainly a year or a date. Write it as 2022 or 2022-07-01."
        )
    return float(value)


def _require(records: Records, column: str, option: str) -> None:
    for table in records.table.tables:
        if not table.has(column) and column not in records.table.added:
            fault = table.no_such_column(column).partition(" If it has no header")[0]
            raise InputError(f"{option}: {fault}")


def _codes(records: Records, term: str, option: str) -> tuple[Longs, pa.Array]:
    for column in crossed(term):
        _require(records, column, option)
    (codes,), labels = class_codes(records.table, [term], [np.ones(len(records.table), bool)])
    return codes, labels


def _given_folds(records: Records, column: str) -> Splits:
    fold, labels = _codes(records, column, "--folds")
    never = int((fold < 0).sum())
    if not 2 - bool(never) <= len(labels) <= MOST_FOLDS:
        raise InputError(
            f"--folds {column}: it has {counted(len(labels), 'value')}, and from 2 to "
            f"{MOST_FOLDS:,} are needed. `--by {column}` puts many values in a few folds."
        )
    notes = [f"{counted(never, 'record')} without a {column} stayed in every fit."] * bool(never)
    description = f"Validation in {counted(len(labels), 'fold')}, one for each {column}."
    return Splits(False, labels.to_pylist(), fold, description, notes)


def _units(config: Config, records: Records, by: str) -> Longs:
    """A number for each set of records that stays together, in an order free of the rows'."""
    individual, table, pedigree = individual_column(config), records.table, records.pedigree
    animals = records.animals.get(individual or "")
    word = None if table.has(by) else by.lower()
    if word == "record":
        order = _codes(records, individual, "--by")[0] if individual else np.zeros(len(table))
        codes = np.argsort(np.argsort(order, kind="stable"))
    elif pedigree and animals is not None and (word == "animal" or by == individual):
        codes = encode_sorted(pedigree.named(animals))[0]  # Clones stay together.
    elif word == "animal" and individual:
        codes = _codes(records, individual, "--by")[0]
    elif word in ("family", "sire", "dam") and pedigree and animals is not None:
        sire, dam = np.vstack([pedigree.parents, [-1, -1]])[animals].T
        parent = {"sire": sire, "dam": dam}.get(word, np.where(sire < 0, dam, sire))
        codes = encode_sorted(pedigree.named(np.where(parent < 0, animals, parent)))[0]
    else:
        codes = _codes(records, "sire" if word == "family" and table.has("sire") else by, "--by")[0]
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return codes


def _random_folds(units: Longs, by: str, count: int, seed: int) -> Splits:
    sizes = np.bincount(units)
    if len(sizes) < count:
        raise InputError(
            f"--by {by} gives {counted(len(sizes), 'set')} of records, which cannot fill {count} "
            "folds. Give fewer with --folds, or split by a finer column."
        )
    # Each round deals one unit to every fold, largest first, so that the folds end up alike.
    order = np.random.default_rng(seed).permutation(len(sizes))
    rounds = np.argsort(np.argsort(-sizes[order], kind="stable")) // count
    turn, place = np.divmod(np.argsort(np.argsort(rounds, kind="stable")), count)
    fold = np.empty(len(sizes), np.int64)
    fold[order] = np.where(turn % 2, count - 1 - place, place)
    names = [str(number + 1) for number in range(count)]
    return Splits(False, names, fold[units], f"Validation in {count} random folds, by {by}.")
