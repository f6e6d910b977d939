"""One evaluation from start to end: config, tables, model, engine, results, files."""

import logging
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa

from genevalcli.config.loading import ConfigLike, LoadedConfig, load_config
from genevalcli.config.schema import Config
from genevalcli.engines.blup import BlupOptions, blup
from genevalcli.engines.fit import Fit
from genevalcli.engines.gibbs.sampling import GibbsOptions, gibbs
from genevalcli.engines.reml.fitting import Optimum, RemlOptions, reml
from genevalcli.errors import ConvergenceWarning, InputError, counted
from genevalcli.inference.requests import Inference
from genevalcli.io.output import check_folder, results_folder, write_record, write_tables
from genevalcli.machine import available_threads, peak_memory, using_threads
from genevalcli.model.building import build_model
from genevalcli.model.form import Model
from genevalcli.model.records import read_records
from genevalcli.results.collection import Results
from genevalcli.results.effect_tables import effect_tables
from genevalcli.results.parameters import Definitions
from genevalcli.results.record import run_record
from genevalcli.results.variance_tables import monitored, variance_tables

log = logging.getLogger(__name__)


def run(
    config: ConfigLike,
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    threads: int | None = None,
) -> Results:
    """Run the evaluation that a config describes, as `geneval run` does.

    `config` is the path of a YAML file or a dict, in which a DataFrame can stand for any table.
    `overrides` holds `KEY=VALUE` settings. Files are written unless `config` is a dict and no
    output is named. A wrong config or input raises `InputError`; a run that does not converge
    gives a `ConvergenceWarning`.
    """
    if threads is not None and threads < 1:
        raise InputError(f"`threads` cannot be {threads}. Give 1 or more.")
    threads = threads or available_threads()
    clock = _Clock()
    loaded = load_config(config, overrides)
    folder = _output_folder(loaded, output)
    if folder:
        check_folder(folder, _table_names(loaded.config))

    with _thread_limit(threads), loaded.with_lines():
        with clock.stage("read"):
            records = read_records(loaded.config, loaded.folder)
        with clock.stage("model"):
            model, description = build_model(loaded.config, records, loaded.folder)
            definitions = Definitions(model, description, loaded.config.inference.functions)
            inference = Inference(loaded.config, model, description)
        pa.default_memory_pool().release_unused()
        equations = sum(term.levels * term.width for term in model.terms)
        log.info("%s, %s", counted(len(model.response), "record"), counted(equations, "equation"))
        with clock.stage("fit"):
            fit, optimum = _fit(loaded.config, model, definitions)
        with clock.stage("results"):
            further = inference.run(definitions, fit, optimum)
            del optimum
            tables = effect_tables(model, description, fit)
            tables |= (
                variance_tables(definitions, fit.variances, further.intervals) | further.tables
            )

    record = run_record(loaded.config, model, description, fit, tables["variance_components"])
    record["warnings"] += further.warnings

    def finish_record() -> None:
        record.update(threads=threads, ranks=1, seconds=clock.seconds())
        record["peak_memory_bytes"] = peak_memory()

    if folder is None:
        finish_record()
    else:
        if not fit.converged:
            folder = Path(f"{os.path.normpath(folder.absolute())}.unconverged")
        with results_folder(folder, tables) as scratch:
            with clock.stage("write"):
                record["files"] = write_tables(scratch, tables)
            finish_record()
            write_record(scratch, record)
    if not fit.converged:
        warnings.warn(" ".join(fit.warnings), ConvergenceWarning, stacklevel=2)
    return Results(tables, record, folder)


def _fit(config: Config, model: Model, definitions: Definitions) -> tuple[Fit, Optimum | None]:
    final_solve = BlupOptions(**config.blup.model_dump())
    if config.method == "blup":
        return blup(model, final_solve), None
    if config.method == "reml":
        return reml(model, RemlOptions(**config.reml.model_dump()), final_solve)
    settings = GibbsOptions(**config.gibbs.model_dump(exclude={"sampler"}))
    return gibbs(model, settings, partial(monitored, definitions)), None


def _output_folder(loaded: LoadedConfig, output: str | os.PathLike[str] | None) -> Path | None:
    if output is not None:
        return Path(output).expanduser()
    if loaded.file or "output" in loaded.config.model_fields_set:
        return Path(os.path.normpath(loaded.folder / Path(loaded.config.output).expanduser()))
    return None


def _table_names(config: Config) -> list[str]:
    names = ["variance_components", "genetic_parameters", "fixed_effects", "random_effects"]
    effects, inference = config.model.random.values(), config.inference
    optional = {
        "breeding_values": any(one.relationship not in ("none", "dominance") for one in effects),
        "curves": any(one.curve for one in effects),
        "samples": config.method == "gibbs",
        "fixed_tests": inference.tests,
        "adjusted_means": inference.means,
        "contrasts": inference.contrasts,
        "residuals": inference.residuals,
    }
    return [*names, "record_notes", *(name for name, wanted in optional.items() if wanted)]


@contextmanager
def _thread_limit(threads: int) -> Iterator[None]:
    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        with using_threads(threads):
            yield
    finally:
        pa.set_cpu_count(before)


class _Clock:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._stages: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._stages[name] = round(time.perf_counter() - start, 3)

    def seconds(self) -> dict[str, float]:
        return self._stages | {"total": round(time.perf_counter() - self._start, 3)}
