"""Read and check everything, and predict what a run would need."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from genevalcli.checking import structure
from genevalcli.config.loading import ConfigLike, LoadedConfig, load_config
from genevalcli.engines.blup import forecast_blup
from genevalcli.engines.costs import (
    Cost,
    Forecast,
    diagonal_cost,
    reml_cost,
    results_cost,
    what_would_fit,
)
from genevalcli.engines.gibbs.sampling import forecast_gibbs
from genevalcli.engines.modes.fitting import forecast_mode
from genevalcli.engines.modes.laplace import forecast_laplace
from genevalcli.engines.reml.dense import CHOLESKY, EIGEN, dense_cost
from genevalcli.engines.reml.fitting import forecast_reml, prunes, solves_again
from genevalcli.engines.reml.identification import identification
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.equations.system import System
from genevalcli.grants import MEBIBYTE
from genevalcli.jobs import Clock, output_folder, thread_limit
from genevalcli.machine import available_memory, held_memory, peak_memory
from genevalcli.preparation import (
    Prepared,
    blup_options,
    prepare,
    reml_options,
)
from genevalcli.results.priors import prior_record
from genevalcli.results.record import run_counts

FORMAT_VERSION = 1
START_SECONDS = 0.9
# What to ask a scheduler for, as multiples of the predictions. A first run also has to compile.
MEMORY_MARGIN = 1.5
TIME_MARGIN = 2
COMPILING_MINUTES = 2
COMPILING_MEMORY = 500e6
# Rounds of REML that cost as much as tests, means or residuals, and as one variance's interval.
INFERENCE_ROUNDS = 2
INTERVAL_ROUNDS = 25

# The whole run's forecast, what to do if it does not fit, and what else was found.
Survey = tuple[Forecast, str, dict[str, Any]]


def check(
    config: ConfigLike,
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    threads: int | None = None,
) -> dict[str, Any]:
    """What `geneval check --json` prints. It writes nothing, and raises what `run` would."""
    wall, processor = time.perf_counter(), time.process_time()
    loaded = load_config(config, overrides)
    with thread_limit(threads) as threads, loaded.with_lines():
        survey = _survey_scan if loaded.config.method == "qtl" else _survey_model
        forecast, remedy, details = survey(loaded, output_folder(loaded, output))

    # A run starts with this same work, so that much is measured and not predicted.
    # The processor's time is the truer one on a busy login node.
    measured = min(time.perf_counter() - wall, time.process_time() - processor)
    seconds = START_SECONDS + measured + forecast.cost.elapsed(threads)
    needed = held_memory() + forecast.cost.memory
    memory, fits = max(peak_memory(), needed), needed <= available_memory()
    return {
        "format_version": FORMAT_VERSION,
        "method": loaded.config.method,
        "solver": forecast.solver,
        "threads": threads,
        "assumed_iterations": forecast.iterations,
        "memory_bytes": int(memory),
        "seconds": round(seconds, 1),
        "request_megabytes": math.ceil((MEMORY_MARGIN * memory + COMPILING_MEMORY) / MEBIBYTE),
        "request_minutes": math.ceil(TIME_MARGIN * seconds / 60) + COMPILING_MINUTES,
        "available_memory_bytes": available_memory(),
        "fits": bool(fits),
        "warnings": forecast.warnings
        + ([] if fits else [f"{forecast.job} would be refused here. {remedy}"]),
        **details,
    }


def _survey_scan(loaded: LoadedConfig, folder: Path | None) -> Survey:
    from genevalcli.qtl.forecast import forecast_scan
    from genevalcli.qtl.job import COARSER, QtlJob

    job = QtlJob(loaded, folder, Clock())
    return forecast_scan(job), COARSER, {"counts": job.counts}


def _survey_model(loaded: LoadedConfig, folder: Path | None) -> Survey:
    prepared = prepare(loaded, folder, Clock())
    description = prepared.description
    forecast = _with_diagonals(prepared, _forecast(prepared)).in_full(prepared.model)
    whole = replace(
        forecast,
        cost=forecast.cost.then(results_cost(prepared.model)),
        warnings=description.warnings + forecast.warnings,
    )
    return (
        whole,
        what_would_fit(forecast),
        {
            "counts": run_counts(prepared.model, description),
            "fixed": structure.fixed_classes(description),
            "random": structure.random_effects(description),
            "pedigree": structure.pedigree_structure(loaded.config, description),
            "genomic": structure.genomic_forms(description),
            **prior_record(prepared.model, description, loaded.config.method == "gibbs"),
        },
    )


def _with_diagonals(prepared: Prepared, forecast: Forecast) -> Forecast:
    """Those of a dense H, which any reliabilities need."""
    config, cost = prepared.config, forecast.cost
    for term in prepared.model.random:
        if term.relationship.listed and (
            config.method == "gibbs" or config.blup.reliability != "none"
        ):
            cost = cost.then(diagonal_cost(term))
    return replace(forecast, cost=cost)


def _forecast(prepared: Prepared) -> Forecast:
    config, model = prepared.config, prepared.model
    solving, searching = blup_options(config), reml_options(config)
    if config.method == "gibbs":
        forecast = forecast_gibbs(model, prepared.sampling)
        scoring = prepared.posterior.cost(forecast.analysis)
        forecast = replace(forecast, cost=forecast.cost.then(scoring))
        if forecast.solver == "collapsed":  # It checks the model with the equations that it has.
            return forecast
        return replace(forecast, cost=identification(model)[1].then(forecast.cost))

    if curved := model.first_stage:
        from genevalcli.engines.nonlinear.linearising import Stages
        from genevalcli.engines.nonlinear.mode import forecast_curve_mode
        from genevalcli.engines.nonlinear.two_step import forecast_two_step

        model = Stages(model).linearised(model.response)
    whitened = model.whitened()
    design = Design(whitened)
    system = System(whitened, design, [one.start for one in model.covariances])
    if curved and config.method == "blup":
        forecast = forecast_curve_mode(prepared.model, solving)
    elif curved:
        forecast = forecast_two_step(prepared.model, searching, solving)
    elif not model.gaussian:
        forecast = (forecast_mode if config.method == "blup" else forecast_laplace)(system, solving)
    elif config.method == "blup":
        forecast = forecast_blup(system, solving)
    else:
        forecast = forecast_reml(model, design, searching)
        if solves_again(searching, solving) or prunes(model):
            final = forecast_blup(system, solving).cost
            forecast = replace(forecast, cost=forecast.cost.then(final), inverts_genomic=True)

    asked = config.inference
    rounds = INFERENCE_ROUNDS * any([asked.tests, asked.residuals, asked.means, asked.contrasts])
    if asked.intervals:
        rounds += INTERVAL_ROUNDS * sum(int(one.free.sum()) for one in model.covariances)
    if not rounds:
        return forecast
    if forecast.solver in (CHOLESKY, EIGEN):
        profiles = dense_cost(model, EIGEN, rounds) if asked.intervals else Cost(0, 0)
        return replace(forecast, cost=forecast.cost.then(profiles))
    further = reml_cost(model, forecast.analysis or analyse_equations(model, design), rounds)
    return replace(forecast, cost=forecast.cost.then(further))
