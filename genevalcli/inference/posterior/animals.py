"""Requests about each animal and each year of birth, and the tables that answer them."""

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.chains.diagnostics import summarise
from genevalcli.compiled import Floats, Longs
from genevalcli.config.schema import Config
from genevalcli.engines.tallies.requests import AnimalRequests
from genevalcli.errors import SettingError, listing, suggestion
from genevalcli.io.labels import cleaned, rows_among
from genevalcli.io.output import with_gaps
from genevalcli.io.table import match_name
from genevalcli.model.births import years_of
from genevalcli.model.building import Description
from genevalcli.model.form import Model

KEYS = ("interval", "above", "top_share", "draws_of", "trend")
# Each year's draws are kept, so a column of IDs taken for years must not pass.
MOST_YEARS = 500
# A suggestion compares the ID with each of these.
MOST_SUGGESTED = 20_000


def animal_table_names(config: Config) -> list[str]:
    asked = config.gibbs
    possible = {
        "animal_posteriors": asked.interval or asked.above is not None or asked.top_share,
        "animal_draws": asked.draws_of,
        "genetic_trend": asked.trend,
    }
    return [name for name, wanted in possible.items() if wanted]


class Animals:
    """Those of the effect that animals are ranked on."""

    def __init__(self, config: Config, model: Model, description: Description) -> None:
        asked = config.gibbs
        if model.merit is None:
            key = next((key for key in KEYS if getattr(asked, key)), "above")
            raise SettingError(
                ("gibbs", key),
                f"`{key}` is about breeding values, and no effect has any. Give an effect a "
                "`relationship` or a `role`, or remove it.",
            )
        effect = description.effects[model.merit]
        self._ids, self._outputs, self._name = effect.levels.labels, effect.outputs, effect.name
        rivals, averages = [np.arange(len(self._ids))], None
        if asked.trend or asked.top_among == "year":
            born = self._born(config, description, "trend" if asked.trend else "top_among")
            dated = np.flatnonzero(np.isfinite(born))
            self._years, year, self._sizes = np.unique(born[dated], False, True, True)
            shape = len(self._years), len(born)
            averages = sp.csr_array((1 / self._sizes[year], (year, dated)), shape=shape)
            if asked.top_among == "year":
                rivals = np.split(averages.indices.astype(np.int64), averages.indptr[1:-1])
        term = model.random[model.merit]
        named = term.outputs[: len(self._outputs)]
        units = np.sqrt(np.diag(named @ term.covariance.start @ named.T))
        self.requests = AnimalRequests(
            effect.levels.shown, asked.interval, np.where(units > 0, units, 1),
            self._limits(asked.above), asked.top_share, rivals, self._chosen(asked.draws_of),
            averages if asked.trend else None,
        )  # fmt: skip
        self.cells = len(self._ids) * len(self._outputs)

    def _born(self, config: Config, description: Description, key: str) -> Floats:
        born, source = years_of(self._ids, description), config.pedigree
        if born is None or not source:
            raise SettingError(
                ("gibbs", key),
                f"`{key}` needs years of birth. Name their column in `pedigree.born`.",
            )
        if not 1 <= (count := len(np.unique(born[np.isfinite(born)]))) <= MOST_YEARS:
            raise SettingError(
                ("gibbs", key),
                f"the levels of '{self._name}' have {count:,} years of birth in '{source.born}', "
                f"and `{key}` takes from 1 to {MOST_YEARS}. Check `pedigree.born`.",
            )
        return born

    def _limits(self, above: float | dict[str, float] | None) -> Floats | None:
        if not isinstance(above, dict):
            return None if above is None else np.full(len(self._outputs), above)
        limits = np.full(len(self._outputs), np.nan)
        for name, value in above.items():
            if (found := match_name(name, self._outputs)) is None:
                raise SettingError(
                    ("gibbs", "above", name),
                    f"'{self._name}' has no component '{name}'. {suggestion(name, self._outputs)}",
                )
            limits[self._outputs.index(found)] = value
        return limits

    def _chosen(self, ids: list[str]) -> Longs:
        if not ids:
            return np.zeros(0, np.int64)
        ids = list(dict.fromkeys(cleaned(pa.array(ids)).to_pylist()))
        rows = rows_among(pa.array(ids), self._ids)
        if unknown := [one for one, row in zip(ids, rows, strict=True) if row < 0]:
            near = suggestion(unknown[0], self._ids[-MOST_SUGGESTED:].to_pylist())
            raise SettingError(
                ("gibbs", "draws_of"),
                f"'{self._name}' has no animal {listing([repr(one) for one in unknown])}. "
                f"{near if near.endswith('?') else 'List IDs as they stand in the results.'}",
            )
        return rows

    def tables(self, tallied: dict[str, np.ndarray]) -> dict[str, pa.Table]:
        tables, columns = {}, {}
        for at, output in enumerate(self._outputs):
            numbers = dict(
                zip(("lower", "median", "upper"), tallied.get("quantiles", ()), strict=False)
            )
            if self.requests.above is not None and np.isfinite(self.requests.above[at]):
                numbers["p_above"] = tallied["above"]
            if "top" in tallied:
                numbers["p_top"] = tallied["top"]
            for kind, values in numbers.items():
                # A running mean leaves rounding in a count over a count.
                own = values[:, at].round(12) if kind.startswith("p_") else values[:, at]
                columns[f"{kind}_{output}"] = with_gaps(own)
        if columns:
            tables["animal_posteriors"] = pa.table({"animal": self._ids} | columns)
        if "series of animals" in tallied:
            tables["animal_draws"] = self._draws(tallied["series of animals"])
        if "series by year" in tallied:
            tables["genetic_trend"] = self._trend(tallied["series by year"])
        return tables

    def _draws(self, series: np.ndarray) -> pa.Table:
        chain, draw, animal = np.indices(series.shape[:3]).reshape(3, -1)
        ids = self._ids.take(self.requests.chosen[animal])
        values = {f"value_{name}": series[..., at].ravel() for at, name in enumerate(self._outputs)}
        return pa.table({"chain": chain + 1, "draw": draw + 1, "animal": ids} | values)

    def _trend(self, series: np.ndarray) -> pa.Table:
        means, variances = series.transpose(2, 4, 3, 0, 1)  # by output, year, chain and draw
        years, sizes = self._years.astype(np.int64), self._sizes
        times = years - sizes @ years / sizes.sum()
        rows: list[tuple[str, str, int | None, int, np.ndarray]] = []
        for output, mean, variance in zip(self._outputs, means, variances, strict=True):
            for name, draws in (
                ("mean", mean),
                ("response", mean - mean[0]),
                ("variance", variance),
            ):
                rows += [(name, output, *one) for one in zip(years, sizes, draws, strict=True)]
            if len(years) > 1:
                slope = np.tensordot(sizes * times / (sizes @ times**2), mean, 1)
                rows.append(("gain_per_year", output, None, sizes.sum(), slope))
        *labels, draws = zip(*rows, strict=True)
        columns = dict(
            zip(("statistic", "trait", "year", "animals"), map(list, labels), strict=True)
        )
        numbers = summarise(np.array(draws))
        return pa.table(columns | {name: with_gaps(one) for name, one in numbers.items()})
