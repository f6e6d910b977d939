"""Read and check everything, and predict what a run would need."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from genevalcli.checking import structure
from genevalcli.checking.forecast import forecast_evaluation
from genevalcli.config.loading import ConfigLike, LoadedConfig, load_config
from genevalcli.engines.costs import Forecast, results_cost, what_would_fit
from genevalcli.grants import MEBIBYTE
from genevalcli.jobs import Clock, output_folder, thread_limit
from genevalcli.machine import available_memory, held_memory, peak_memory
from genevalcli.preparation import prepare
from genevalcli.results.priors import prior_record
from genevalcli.results.record import run_counts

FORMAT_VERSION = 1
START_SECONDS = 0.9
# What to ask a scheduler for, as multiples of the predictions. A first run also has to compile.
MEMORY_MARGIN = 1.5
TIME_MARGIN = 2
COMPILING_MINUTES = 2
COMPILING_MEMORY = 500e6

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
    forecast = forecast_evaluation(prepared)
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
