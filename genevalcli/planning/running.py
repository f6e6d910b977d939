"""From a planned design to simulated records, and to what an analysis of them could show."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats2
from genevalcli.config.loading import ConfigLike, load_config
from genevalcli.engines.reml.identification import refuse_unidentified
from genevalcli.equations.system import System
from genevalcli.errors import InputError, check_number, counted
from genevalcli.io.files import home_expanded
from genevalcli.io.output import with_gaps
from genevalcli.io.table import match_name
from genevalcli.jobs import Clock, thread_limit
from genevalcli.model.fixed_priors import ShrunkEffect
from genevalcli.planning.accuracy import Accuracy
from genevalcli.planning.contrasts import Contrasts
from genevalcli.planning.design import Plan, read_plan
from genevalcli.planning.information import Information
from genevalcli.planning.precision import Precision
from genevalcli.planning.replicates import default_count, fit_replicates
from genevalcli.planning.summary import summary
from genevalcli.results.accounts import inputs_record
from genevalcli.results.findings import Findings, publishing
from genevalcli.results.record import run_counts
from genevalcli.validation.replicates import response_units

TABLES = ("precision", "contrasts", "accuracy", "reliabilities", "true_breeding_values")


def simulate_design(
    config: ConfigLike,
    *,
    differences: Mapping[str, float] | None = None,
    replicates: int | None = None,
    seed: int = 1,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    threads: int | None = None,
) -> Findings:
    """Simulate records on a planned design, as `geneval simulate CONFIG` does.

    The config's variances are taken as true, and its records need no values. `differences` gives
    true sizes to its `inference.contrasts`, by NAME or NAME.TRAIT. The result has the tables
    `records` (or `records_1` and so on), `precision` and, where they apply, `contrasts`,
    `accuracy`, `reliabilities` and `true_breeding_values`. Files are written only with `output`.
    """
    clock = Clock()
    check_number("--seed", seed, 0, whole=True)
    check_number("--replicates", replicates, 0, whole=True)
    if replicates == 1:
        raise InputError(f"--replicates cannot be {replicates}. Give 2 or more, or 0 for none.")
    loaded = load_config(config, overrides)
    loaded.require_evaluation("simulate CONFIG")
    folder = None if output is None else home_expanded(output)
    with thread_limit(threads), loaded.with_lines():
        with clock.stage("read"):
            plan = read_plan(loaded.config, loaded.folder)
        prepared, numbered = plan.prepared, range(1, len(plan.tables) + 1)
        names = [f"records_{at}" for at in numbered] if len(numbered) > 1 else ["records"]
        contrasts = Contrasts(prepared, differences or {})
        with publishing("simulate", folder, [*names, *TABLES], prepared.inputs) as publish:
            written, sampled, repeated = np.random.default_rng(seed).spawn(3)
            with clock.stage("information"):
                information = Information(prepared.model, sampled)
                likelihood = information.likelihood
                refuse_unidentified(likelihood, likelihood.evaluate(likelihood.parameters.start))
                precision = Precision(prepared.definitions, information, plan.matrices)
                theta = likelihood.parameters.vector(plan.matrices)
                assumed = System(prepared.model, likelihood.design, plan.matrices)
                truth, response = information.simulator.records(assumed, written)
                likelihood = information.on(response)
                accuracy = Accuracy(prepared, likelihood, likelihood.evaluate(theta))
            count, found = default_count(information) if replicates is None else replicates, None
            warnings = list(plan.notes)
            if count:
                with clock.stage("replicates"):
                    generators = repeated.spawn(count)
                    found = fit_replicates(information, assumed, accuracy, contrasts, generators)
                if found.unconverged:
                    warnings.append(f"{counted(found.unconverged, 'replicate')} did not converge.")

            tables = dict(zip(names, _records(plan, response, contrasts.planted()), strict=True))
            tables["precision"] = precision.table(found.matrices if found else None)
            if contrasts.rows:
                tables["contrasts"] = contrasts.table(
                    likelihood,
                    likelihood.evaluate(theta),
                    precision.variances,
                    found.contrast_errors if found else None,
                )
            if true := accuracy.values(assumed, truth):
                tables["accuracy"] = accuracy.table(found.squares if found else None)
                tables["reliabilities"] = accuracy.reliabilities()
                tables["true_breeding_values"] = accuracy.by_animal(true)
            record = {
                "converged": True,
                "information": "sampled" if information.sampled else "exact",
                "replicates": count,
                "seed": seed,
                "warnings": warnings + precision.warnings(),
                "counts": run_counts(prepared.model, prepared.description),
                **inputs_record(loaded.config, prepared.description.checksums),
                "seconds": clock.seconds(),
            }
            return publish(tables, record, summary(tables, record))


def _records(plan: Plan, response: Floats2, planted: Floats2) -> list[pa.Table]:
    """The user's files with values in them. A record that the model drops gets none."""
    description = plan.prepared.description
    records = description.records
    values = response * response_units(plan.prepared) + planted
    values += sum(one.offset for one in description.effects if isinstance(one, ShrunkEffect))
    tables = []
    for table, (used, at) in zip(plan.tables, records.table.parts(), strict=True):
        columns = {name: one for name, one in table.columns.items() if name}
        rows = np.searchsorted(table.lines, used.lines)
        for name in dict.fromkeys(records.traits.columns):
            if (column := match_name(name, columns)) is not None:
                own = records.observed[at] & (np.array(records.traits.columns) == name)
                filled = np.full(len(table), np.nan)
                filled[rows] = np.where(own.any(axis=1), np.sum(values[at] * own, axis=1), np.nan)
                columns[column] = with_gaps(filled)
        tables.append(pa.table(columns))
    return tables
