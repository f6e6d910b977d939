"""Genetic trend and generation intervals, by year of birth and sex."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Floats2, Longs, Longs2
from genevalcli.config.schema import Config, PedigreeSource
from genevalcli.io.output import with_gaps
from genevalcli.model.records import Records
from genevalcli.pedigree.building import Pedigree
from genevalcli.pedigree.sexes import LETTERS, sex_letters, sexes_of
from genevalcli.pedigree.structure import parent_ages

ALL = "all"
SEXES = (ALL, *LETTERS)
# Longer pedigrees also get the gain over this many last years.
RECENT_YEARS = 10


def trend_table_names(config: Config) -> list[str]:
    dated = config.pedigree and config.pedigree.born
    return ["trend", "yearly_gain", "generation_intervals"] if dated else []


class Cohorts:
    """Animals by year and sex. Sums have a row for all animals, and one for each sex."""

    def __init__(self, times: Floats, sexes: Longs) -> None:
        dated = np.isfinite(times)
        first = np.floor(times[dated].min()) if dated.any() else 0
        # Cohort 0 takes the animals without a year, and row 0 those without a sex.
        cohort = np.where(dated, times - (first - 1), 0).astype(np.int64)
        self.years = int(first) + np.arange(cohort.max(initial=0))
        self._cells = cohort + (len(self.years) + 1) * (sexes.astype(np.int64) + 1)

    def sums(self, values: np.ndarray) -> Floats2:
        size = len(SEXES) * (len(self.years) + 1)
        sums = np.bincount(self._cells, values, size).reshape(len(SEXES), -1)[:, 1:].astype(float)
        sums[0] = sums.sum(axis=0)
        return sums

    def totals(self, values: Floats) -> tuple[Floats2, Floats2]:
        """The number of values that exist, and their sum."""
        known = np.isfinite(values)
        return self.sums(known), self.sums(np.where(known, values, 0))

    def means(self, values: Floats) -> Floats2:
        return _ratio(*self.totals(values)[::-1])


@dataclass(frozen=True)
class Births:
    """The dates and sexes of a pedigree's genotypes, which are checked before the fit."""

    source: PedigreeSource
    pedigree: Pedigree
    dates: Floats | None
    sexes: Longs

    @classmethod
    def of(cls, config: Config, records: Records) -> "Births | None":
        source, pedigree = config.pedigree, records.pedigree
        if not (source and pedigree):
            return None
        return cls(source, pedigree, pedigree.births(), sexes_of(pedigree, source))

    def tables(self, values: pa.Table | None) -> dict[str, pa.Table]:
        """The new tables, and the breeding values with `born` and `sex` where those were named."""
        tables = {} if values is None else {"breeding_values": self._labelled(values)}
        if self.dates is not None:
            cohorts = Cohorts(self.dates, self.sexes)
            if values is not None:
                tables["trend"] = trend_table(cohorts, values[: len(self.pedigree)])
                tables["yearly_gain"] = gain_table(tables["trend"])
            tables["generation_intervals"] = interval_table(
                cohorts, self.pedigree.parents, self.dates, self.source.kind == "sire-mgs"
            )
        return tables

    def _labelled(self, values: pa.Table) -> pa.Table:
        columns = {}
        if self.dates is not None:
            columns["born"] = with_gaps(np.floor(self.dates)).cast(pa.int64())
        if self.source.sex:
            columns["sex"] = sex_letters(self.sexes)
        # The pedigree's IDs come first, and then any that only a relationship has.
        others = pa.nulls(len(values) - len(self.pedigree.ids), pa.int64())
        for name, column in columns.items():
            rows = pa.concat_arrays([pa.array(self.pedigree.genotype, pa.int64()), others])
            values = values.append_column(name, column.take(rows))
        return values


def components_of(values: pa.Table) -> list[str]:
    return [name.removeprefix("ebv_") for name in values.column_names if name.startswith("ebv_")]


def trend_table(cohorts: Cohorts, values: pa.Table) -> pa.Table:
    """`values` has the breeding values of the cohorts' animals, in their order."""

    def means(name: str) -> Floats2:
        if name not in values.column_names or values[name].null_count == len(values):
            return np.full((len(SEXES), len(cohorts.years)), np.nan)
        return cohorts.means(values[name].to_numpy())

    names, inbreeding, parts = components_of(values), means("inbreeding"), []
    rescaled = [
        kind for kind in ("rbv", "pta") if any(f"{kind}_{n}" in values.column_names for n in names)
    ]
    for name in names:
        own = values[f"ebv_{name}"].to_numpy()
        counts, sums = cohorts.totals(own)
        mean = _ratio(sums, counts)
        squares = np.maximum(cohorts.sums(np.nan_to_num(own) ** 2) - sums * mean, 0)
        numbers = {
            "ebv": mean,
            "sd": np.sqrt(_ratio(squares, counts - 1)),
            **{kind: means(f"{kind}_{name}") for kind in rescaled},
            "rel": means(f"rel_{name}"),
            "inbreeding": inbreeding,
        }
        sex, year = cells = np.nonzero(counts)
        columns = {
            "trait": pa.repeat(name, len(sex)),
            "sex": pa.array(SEXES).take(sex),
            "year": cohorts.years[year],
            "animals": counts[cells].astype(np.int64),
        }
        parts.append(
            pa.table(columns | {key: with_gaps(one[cells]) for key, one in numbers.items()})
        )
    return pa.concat_tables(parts)


def gain_table(trend: pa.Table) -> pa.Table:
    """The slope of breeding value on year over the animals, which their yearly means give."""
    lines: dict[tuple[str, str], list[tuple[int, int, float]]] = {}
    for row in trend.select(["trait", "sex", "year", "animals", "ebv"]).to_pylist():
        lines.setdefault((row["trait"], row["sex"]), []).append(tuple(row.values())[2:])
    whole = pa.int64()
    schema = pa.schema(
        {"trait": pa.string(), "sex": pa.string(), "first_year": whole, "last_year": whole}
        | {"animals": whole, "gain_per_year": pa.float64()}
    )
    rows = []
    for key, line in lines.items():
        recent = [one for one in line if one[0] > line[-1][0] - RECENT_YEARS]
        for span in [line, recent] if recent != line else [line]:
            years, sizes, means = map(np.array, zip(*span, strict=True))
            if len(years) > 1:
                times = years - sizes @ years / sizes.sum()
                slope = (sizes * times) @ means / (sizes @ times**2)
                cells = (*key, years[0], years[-1], sizes.sum(), slope)
                rows.append(dict(zip(schema.names, cells, strict=True)))
    return pa.Table.from_pylist(rows, schema)


def interval_table(cohorts: Cohorts, parents: Longs2, dates: Floats, grandsires: bool) -> pa.Table:
    """Parents' mean ages at the birth of all their progeny, and of those that became parents."""
    bred = np.bincount(parents.ravel() + 1, minlength=len(parents) + 1)[1:] > 0
    paths: dict[str, np.ndarray] = {}  # by all progeny or breeders, count or mean age, and year
    roles = "sire", "mgs" if grandsires else "dam"
    for role, ages in zip(roles, parent_ages(parents, dates, grandsires), strict=True):
        totals = np.array([cohorts.totals(one) for one in (ages, np.where(bred, ages, np.nan))])
        totals = np.concatenate([totals.sum(axis=-1, keepdims=True), totals], axis=-1)
        totals[:, 1] = _ratio(totals[:, 1], totals[:, 0])
        for at, progeny in enumerate(("progeny", "son", "daughter")):
            paths[f"{role}-{progeny}"] = totals[:, :, at]
    both = np.array([own for name, own in paths.items() if name.endswith("progeny")])
    four = np.array([own for name, own in paths.items() if not name.endswith("progeny")])
    known = (both[:, :, 0] > 0).sum(axis=0)
    means = {
        ALL: _ratio(np.nansum(both[:, :, 1], axis=0), known),
        "four paths": four[:, :, 1].mean(axis=0),
    }
    for (name, mean), members in zip(means.items(), (both, four), strict=True):
        paths[name] = np.stack([members[:, :, 0].sum(axis=0), mean], axis=1)

    years, parts = pa.array([None, *cohorts.years.tolist()], pa.int64()), []
    for name, ((births, interval), (breeders, selected)) in paths.items():
        columns = {
            "path": pa.repeat(name, len(years)),
            "year": years,
            "births": births.astype(np.int64),
            "interval": with_gaps(interval),
            "breeders": breeders.astype(np.int64),
            "interval_of_breeders": with_gaps(selected),
        }
        parts.append(pa.table(columns).filter(np.isfinite(interval)))
    return pa.concat_tables(parts)


def _ratio(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0)
