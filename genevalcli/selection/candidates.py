"""The candidates: who they are, their sexes, and how many matings each may have."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Longs
from genevalcli.config.sources import MISSING_VALUES, TableSource
from genevalcli.errors import InputError, counted, listing
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.equal_rows import first_of_each
from genevalcli.io.faults import Faults
from genevalcli.io.labels import rows_among
from genevalcli.io.table import Table
from genevalcli.model.animal_lists import read_list
from genevalcli.pedigree.sexes import FEMALE, MALE, UNKNOWN, read_sexes
from genevalcli.selection.population import Population
from genevalcli.selection.quotas import Quotas
from genevalcli.selection.request import MOST_MATINGS, Limits

COLUMNS = {"sex": "sex", "gender": "sex", "minmatings": "least", "maxmatings": "most"}


@dataclass(frozen=True)
class Candidates:
    """In the order of their IDs, so that the order of a file settles no tie."""

    rows: Longs  # of the breeding values
    sexes: Longs | None  # None if each can be both sire and dam
    least: Floats  # their own limits on matings, NaN for none
    most: Floats

    def needed_per_dam(self, limits: Limits) -> int:
        """The least limit under which the females can make the matings that were asked for."""
        matings, own = limits.matings or 0, self.most[self.sexes == FEMALE]
        shared = (matings - np.nansum(own)) / max(np.isnan(own).sum(), 1)
        return int(np.ceil(max(shared, matings / (limits.max_dams or np.inf))))

    def quotas(self, limits: Limits) -> Quotas:
        caps = np.array([limits.max_per_sire or MOST_MATINGS, limits.max_per_dam or MOST_MATINGS])
        least = np.nan_to_num(self.least)
        usual = np.maximum(caps.min() if self.sexes is None else caps[self.sexes], least)
        most = np.where(np.isnan(self.most), usual, self.most)
        if self.sexes is None:
            sides, names, each = [np.arange(len(most))], ["candidates"], 2
        else:
            sides = [np.flatnonzero(self.sexes == one) for one in (MALE, FEMALE)]
            names, each = ["males", "females"], 1
        rooms = [most[side].sum() // each for side in sides]
        if limits.max_dams and self.sexes is not None:
            rooms.append(np.sort(most[sides[-1]])[-limits.max_dams :].sum())
        usual_number = max(
            min(np.count_nonzero(most[sides[-1]]) // each, *rooms),
            *(-(-least[side].sum() // each) for side in sides),
        )
        matings = limits.matings or max(int(usual_number), 1)
        most = np.minimum(most, matings)  # Without sexes, more would need selfing.

        for side, name in zip(sides, names, strict=True):
            if not most[side].any():
                raise InputError(
                    f"There are no {name} that may be mated. Add some to the candidates."
                )
            if most[side].sum() < each * matings:
                raise InputError(
                    f"Within their limits the {name} can make {most[side].sum() // each:,.0f} "
                    f"matings, and not {matings:,}. Lower --matings, raise the limits, or add "
                    "candidates."
                )
            if least[side].sum() > each * matings or (least > most).any():
                raise InputError(
                    f"The candidates' `min_matings` do not fit in {counted(matings, 'mating')}. "
                    "Raise --matings, or lower them."
                )
        return Quotas(sides, matings, least.astype(np.int64), most.astype(np.int64))


def choose_candidates(population: Population, listed: Any, born: Collection[int]) -> Candidates:
    """`listed` is a file or a DataFrame. With years as well, a candidate must meet both."""
    if listed is None and not born:
        raise InputError("Name the candidates, with --candidates FILE or --born YEAR.")
    known = _known_sexes(population)
    if listed is None:
        rows, sexes = np.arange(len(known)), known
        least = most = np.full(len(rows), np.nan)
    else:
        rows, sexes, least, most = _read(population, listed, known)
    kept = np.flatnonzero(_born_in(population, born)[rows] if born else rows >= 0)
    if not len(kept):
        raise InputError(f"No listed candidate was born in {listing(list(born))}. Remove --born.")
    kept = kept[pc.sort_indices(population.ids.take(rows[kept])).to_numpy()]
    rows, sexes = rows[kept], sexes[kept]

    unsexed = population.ids.take(rows[sexes == UNKNOWN])
    if len(unsexed) and not (population.monoecious and len(unsexed) == len(rows)):
        raise InputError(
            f"The sex of {counted(len(unsexed), 'candidate')} is unknown: "
            f"{listing(unsexed[:8].to_pylist(), len(unsexed))}. Give it in a column `sex` of the "
            "candidates' file, or name `pedigree.sex` in the config and run it again."
            + " If each can be both sire and dam, give no sexes."
            * population.monoecious
        )
    return Candidates(rows, None if len(unsexed) else sexes, least[kept], most[kept])


def _known_sexes(population: Population) -> Longs:
    """By row of the breeding values: as the run gives them, or as they were used."""
    table = population.table
    sexes = np.full(len(table) + 1, UNKNOWN)
    if table.has("sex"):
        sexes[:-1] = read_sexes(table, "sex")
    if not population.monoecious:
        sexes[population.parents] = [MALE, FEMALE]
    return sexes[:-1]


def _born_in(population: Population, years: Collection[int]) -> np.ndarray:
    if not population.table.has("born"):
        raise InputError(
            f"{population.run.name} has no years of birth. Name their column in `pedigree.born` "
            "and run it again, or use --candidates FILE."
        )
    born = np.floor(population.table.years("born"))
    if absent := [year for year in years if year not in born]:
        present = np.unique(born[~np.isnan(born)]).astype(int)[::-1].tolist()
        raise InputError(
            f"No animal was born in {listing(absent)}. Choose among {listing(present)}."
        )
    return np.isin(born, list(years))


def _meaning(column: str) -> str | None:
    return COLUMNS.get(re.sub(r"[\W_]", "", column.casefold()))


def _read(population: Population, source: Any, known: Longs) -> tuple[Longs, Longs, Floats, Floats]:
    """The rows, the sexes, and the least and most matings."""
    table, animal = read_list(
        TableSource(file=source), Path(), "candidates", population.ids, _meaning
    )
    columns = _further_columns(table, animal)
    ids = table.text(animal)
    rows = rows_among(ids, population.ids)
    sexes = np.append(known, UNKNOWN)[rows]
    with Faults() as faults:
        if (rows < 0).any():
            refuse_damaged(table, animal, ids, "write them as the results do")
        faults.check(
            table.refuse, rows < 0, animal, f"is not in {population.table.name}",
            "Write each ID as it stands there, or remove the row.",
        )  # fmt: skip
        faults.check(
            table.refuse, (rows >= 0) & (first_of_each(rows + 1)[rows + 1] != np.arange(len(rows))),
            animal, "is on an earlier row too", "Keep one row for each candidate.",
        )  # fmt: skip
        if name := columns.get("sex"):
            with faults.noted():
                given = read_sexes(table, name, sexes)
                sexes = np.where(given == UNKNOWN, sexes, given)
        least, most = (_matings(table, columns.get(one)) for one in ("least", "most"))
        table.refuse(
            least > most, columns.get("least", animal), "is above the candidate's `max_matings`",
            "Correct one of the two.",
        )  # fmt: skip
    return rows, sexes, least, most


def _further_columns(table: Table, animal: str) -> dict[str, str]:
    """By meaning. A limit must not go unnoticed for the sake of its header."""
    columns: dict[str, str] = {}
    unnamed = len(table.header) > 1 and not any(table.header[1:])
    others = table.whole_rows(table.lines)[1:] if unnamed and table.whole_rows else []
    if any(pc.any(pc.not_equal(one, "")).as_py() for one in others):
        raise InputError(
            f"{table.name} has several columns and no header. Add one, such as "
            "animal,sex,max_matings."
        )
    for name in table.header:
        if meaning := _meaning(name):
            if columns.setdefault(meaning, name) != name:
                raise InputError(
                    f"{table.name} has both '{columns[meaning]}' and '{name}'. Keep one."
                )
        elif name != animal and re.match(r"(?i)(min|max)(imum)?($|[\W_]|mat)|matings?$", name):
            raise InputError(
                f"{table.name}: the column '{name}' looks like a limit. Call it `min_matings` or "
                "`max_matings` if it is one, and otherwise rename it."
            )
    return columns


def _matings(table: Table, column: str | None) -> Floats:
    if column is None:
        return np.full(len(table), np.nan)
    numbers = replace(table, missing=tuple(MISSING_VALUES)).numbers(column)
    table.refuse(
        (numbers < 0) | (numbers % 1 > 0) | (numbers > MOST_MATINGS),
        column,
        "is not a number of matings",
        f"Give a whole number from 0 to {MOST_MATINGS:,}, or leave it empty.",
    )
    return numbers
