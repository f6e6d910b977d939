"""The base, the indices and the extra columns of one run: checked before it, and applied after."""

from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Floats2
from genevalcli.config.schema import Config
from genevalcli.engines.fit import Estimates, Fit
from genevalcli.engines.tallies.requests import Requests
from genevalcli.errors import Key, SettingError
from genevalcli.io.output import with_gaps
from genevalcli.merit.base import Base, planned_base
from genevalcli.merit.components import components
from genevalcli.merit.index import Index, planned_index
from genevalcli.merit.relatives import parent_averages, progeny_counts
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.random import tally
from genevalcli.results.effect_tables import column_prefixes, genetic_variances
from genevalcli.results.genetic_base import published_values

INDEX_TABLE = "selection_index"


@dataclass(frozen=True)
class Merit:
    """What the config asks for."""

    base: Base | None
    indices: list[Index]
    extra_columns: list[str]

    @classmethod
    def of(cls, config: Config, model: Model, description: Description, folder: Path) -> "Merit":
        names, prefixes = list(components(description)), column_prefixes(description)
        for section in ("base", "index"):
            if getattr(config, section) and not names:
                raise SettingError(
                    (section,),
                    f"`{section}` is about breeding values, and no effect has any. Give one a "
                    "`relationship`, or remove it.",
                )
        if "parent_average" in config.extra_columns and not (names and config.pedigree):
            raise SettingError(
                ("extra_columns",), "`parent_average` needs breeding values and a `pedigree`."
            )
        keyed: dict[Key, Any] = {("index",): config.index} if config.index else {}
        if isinstance(config.index, list):
            keyed = {("index", at): one for at, one in enumerate(config.index)}
        indices = []
        for key, settings in keyed.items():
            indices.append(planned_index(settings, key, model, description, folder))
            if (name := prefixes[indices[-1].effect] + settings.name) in names:
                raise SettingError(key, f"`ebv_{name}` is taken. Give this index another `name`.")
            names.append(name)
        base = planned_base(config.base, names, description, folder) if config.base else None
        return cls(base, indices, list(config.extra_columns))

    @property
    def checksums(self) -> dict[str, str]:
        """Of the files of animals."""
        chosen = [one.candidates for one in self.indices] + [self.base and self.base.chosen]
        return {name: digest for one in chosen if one for name, digest in one.checksums.items()}

    def extended(self, model: Model, description: Description) -> tuple[Model, Description]:
        """With the outputs that the indices need. Those for desired gains have no names."""
        for at in {one.effect for one in self.indices}:
            own = self._in_order_of_rows(at)
            outputs = np.vstack([model.random[at].outputs, *(one.rows for one in own)])
            names = [one.name for one in own if one.mixing is None]
            model, description = _with_outputs(model, description, at, outputs, names)
        return model, description

    def against_base(self, requests: Requests, model: Model) -> Requests:
        """What a sampler measures on each animal is measured from the base in each draw."""
        if not (requests.animals and self.base and model.merit in self.base.rows):
            return requests
        return replace(
            requests, animals=replace(requests.animals, base=self.base.rows[model.merit])
        )

    def after(self, model: Model, description: Description, fit: Fit) -> "Published":
        """Give each index its weights, and its one output. The model must be the extended one."""
        weights: dict[str, Floats] = {}
        responses: dict[str, Floats] = {}
        solutions, prefixes = list(fit.solutions.random), column_prefixes(description)
        for at in {one.effect for one in self.indices}:
            term, every, in_rows = model.random[at], solutions[at], self._in_order_of_rows(at)
            plain = len(term.outputs) - sum(len(one.rows) for one in in_rows)
            firsts = accumulate((len(one.rows) for one in in_rows), initial=plain)
            first_of = {one.name: first for one, first in zip(in_rows, firsts, strict=False)}
            values = every.values[description.effects[at].levels.shown, :plain]
            own, rows, found = [one for one in self.indices if one.effect == at], [], []
            for index in own:
                name, covariances = prefixes[at] + index.name, index.covariances(values)
                weights[name] = index.weights(covariances)
                responses[name] = _responses(covariances, index, weights[name])
                if index.misses(covariances, weights[name]):
                    description.warnings.append(
                        f"No weights give the gains of '{name}', because the candidates' breeding "
                        f"values do not vary independently. {INDEX_TABLE}.csv shows the nearest."
                    )
                rows.append(weights[name] @ term.outputs[index.parts])
                found.append(index.estimates(weights[name], every, first_of[index.name]))
            solutions[at] = _joined(every, plain, found)
            outputs, names = np.vstack([term.outputs[:plain], *rows]), [one.name for one in own]
            model, description = _with_outputs(model, description, at, outputs, names)
        fit = replace(fit, solutions=replace(fit.solutions, random=solutions))
        return Published(self, model, description, fit, weights, responses)

    def _in_order_of_rows(self, at: int) -> list[Index]:
        own = (one for one in self.indices if one.effect == at)
        return sorted(own, key=lambda one: one.mixing is not None)


@dataclass(frozen=True)
class Published:
    """A fit whose outputs are those of the results."""

    asked: Merit
    model: Model
    description: Description
    fit: Fit
    weights: dict[str, Floats]  # by index, for its parts
    responses: dict[str, Floats]  # by index, for the effect's components and then for itself

    def complete(self, tables: dict[str, pa.Table]) -> dict[str, Any]:
        """Change and add to the tables, and return additions to the run's record."""
        record: dict[str, Any] = {"genetic_base": None, "indices": {}}
        if "breeding_values" not in tables:
            return record
        sheet = _Sheet(tables["breeding_values"])
        if self.asked.indices:
            tables[INDEX_TABLE], record["indices"] = self._rank(sheet)
        record["genetic_variances"] = {
            name: float(variance)
            for at in column_prefixes(self.description)
            for name, variance in zip(
                self._names(at), genetic_variances(self.model, self.fit, at), strict=True
            )
        }
        shifts: dict[str, float] = {}
        if self.asked.base:
            record["genetic_base"] = self._rebase(self.asked.base, sheet)
            shifts = record["genetic_base"]["shift"]
        if "parent_average" in self.asked.extra_columns:
            self._add_parent_averages(sheet, shifts)
        if "counts" in self.asked.extra_columns:
            self._add_counts(sheet)
        tables["breeding_values"] = pa.table(sheet.columns)
        return record

    def _names(self, at: int) -> list[str]:
        prefix = column_prefixes(self.description)[at]
        return [prefix + one for one in self.description.effects[at].outputs]

    def _values(self, at: int) -> Floats2:
        """By animal."""
        return self.fit.solutions.random[at].values[self.description.effects[at].levels.shown]

    def _genetic_sds(self, at: int) -> Floats:
        return np.sqrt(genetic_variances(self.model, self.fit, at))

    def _rank(self, sheet: "_Sheet") -> tuple[pa.Table, dict[str, Any]]:
        parts, record = [], {}
        for index in self.asked.indices:
            effect, names = self.description.effects[index.effect], self._names(index.effect)
            own = effect.outputs.index(index.name)
            name, rows = names[own], index.candidates.rows
            sds = self._genetic_sds(index.effect)
            # Full sibs without records are equal but for rounding, and share their rank.
            values = np.round(self._values(index.effect)[rows, own] / (sds[own] or 1), 10)
            ranks = np.zeros(len(effect.levels.labels), np.int64)
            ranks[rows] = pc.rank(pa.array(values), "descending", tiebreaker="min")
            sheet.add(f"rank_{name}", effect.levels.labels, pa.array(ranks, mask=ranks == 0))

            listed = [*range(len(names) - len(effect.indices)), own]
            weights, gains = np.full((2, len(listed)), np.nan)
            weights[index.parts] = self.weights[name]
            gains[index.parts] = np.nan if index.mixing is None else index.asked
            numbers = {"weight": weights, "desired_gain": gains, "genetic_sd": sds[listed]}
            numbers["response"] = self.responses[name]
            labels = {"index": [name] * len(listed), "trait": [names[one] for one in listed]}
            parts.append(pa.table(labels | {key: with_gaps(one) for key, one in numbers.items()}))
            by_part = {names[one]: float(weights[one]) for one in index.parts}
            record[name] = {"weights": by_part, "candidates": len(rows)}
        return pa.concat_tables(parts), record

    def _rebase(self, base: Base, sheet: "_Sheet") -> dict[str, Any]:
        shifts, scales, transmitted = (dict[str, float]() for _ in range(3))
        for at in column_prefixes(self.description):
            names, values = self._names(at), self._values(at)
            shifts |= dict(zip(names, base.shifts(at, values).tolist(), strict=True))
            share = self.description.effects[at].genetic_multiple ** 0.5 / 2
            transmitted |= dict.fromkeys(names, share)
            if base.settings.rescale:
                own = base.scales(at, names, values, self._genetic_sds(at))
                scales |= dict(zip(names, own.tolist(), strict=True))
        record, made = base.record(shifts, scales, transmitted), {}
        for name, shift in shifts.items():
            made[f"ebv_{name}"] = shifted = sheet.columns[f"ebv_{name}"].to_numpy() - shift
            made |= published_values(record, name, shifted)
        in_order = sorted(made, key=lambda column: column.startswith("pta_"))
        sheet.columns |= {column: with_gaps(made[column]) for column in in_order}
        return record

    def _add_parent_averages(self, sheet: "_Sheet", shifts: dict[str, float]) -> None:
        description = self.description
        assert description.records.pedigree
        for at in column_prefixes(description):
            values = self.fit.solutions.random[at].values
            averages = parent_averages(description.effects[at], values, description)
            for name, column in zip(self._names(at), averages.T, strict=True):
                shifted = with_gaps(column - shifts.get(name, 0))
                sheet.add(f"pa_{name}", description.records.pedigree.ids, shifted)

    def _add_counts(self, sheet: "_Sheet") -> None:
        if pedigree := self.description.records.pedigree:
            sheet.add("progeny", pedigree.ids, pa.array(progeny_counts(self.description)))
        for at, prefix in column_prefixes(self.description).items():
            effect = self.description.effects[at]
            counts = self._records_per_level(at)[effect.levels.shown].T.astype(np.int64)
            for part, column in zip(effect.parts, counts, strict=True):
                sheet.add(f"records_{prefix}{part.name}", effect.levels.labels, pa.array(column))

    def _records_per_level(self, at: int) -> np.ndarray:
        effect, stage = self.description.effects[at], self.model.first_stage
        if not stage:
            return effect.records_per_level
        slots = [codes[stage.subject] for codes in effect.levels.codes]
        size, direct = effect.levels.relationship.size, len(effect.weights)
        return np.column_stack(
            [
                tally(slots[direct:] if one.maternal else slots[:direct], size)
                for one in effect.parts
            ]
        )


class _Sheet:
    """The columns of breeding_values.csv, whose rows may be more than one effect's animals."""

    def __init__(self, table: pa.Table) -> None:
        self.columns = dict(zip(table.column_names, table.columns, strict=True))

    def add(self, name: str, ids: pa.Array, column: pa.Array) -> None:
        animals = self.columns["animal"]
        same = animals.equals(pa.chunked_array([ids]))
        self.columns[name] = column if same else column.take(pc.index_in(animals, ids))


def _responses(covariances: Floats2, index: Index, weights: Floats) -> Floats:
    """To selection on the index with an intensity of 1: in each component, and in the index."""
    with_index = covariances[:, index.parts] @ weights
    sd = np.sqrt(max(with_index[index.parts] @ weights, 0))
    return np.append(with_index / (sd or np.inf), sd)


def _joined(every: Estimates, plain: int, indices: list[Estimates]) -> Estimates:
    values = np.column_stack([every.values[:, :plain], *(one.values for one in indices)])
    if every.error_variances is None:
        return Estimates(values, None)
    errors = [one.error_variances for one in indices if one.error_variances is not None]
    return Estimates(values, np.column_stack([every.error_variances[:, :plain], *errors]))


def _with_outputs(
    model: Model, description: Description, at: int, outputs: Floats2, names: list[str]
) -> tuple[Model, Description]:
    random, effects = list(model.random), list(description.effects)
    random[at] = replace(random[at], outputs=outputs)
    effects[at] = replace(effects[at], indices=names)
    return replace(model, random=random), replace(description, effects=effects)
