"""One evaluation from start to end: config, tables, model, engine, results, files."""

import gc
import hashlib
import json
import logging
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.config.loading import ConfigLike, LoadedConfig, load_config
from genevalcli.config.sampling import PosteriorRequests
from genevalcli.config.schema import Config
from genevalcli.engines.blup import BlupOptions, blup
from genevalcli.engines.fit import Fit
from genevalcli.engines.gibbs.sampling import GibbsOptions, gibbs
from genevalcli.engines.modes.fitting import Curvature, posterior_mode
from genevalcli.engines.modes.laplace import laplace
from genevalcli.engines.reml.fitting import Optimum, RemlOptions, reml
from genevalcli.equations.parts import ranks_for
from genevalcli.errors import ConvergenceWarning, InputError, counted
from genevalcli.inference.posterior.answers import Posterior, posterior_table_names
from genevalcli.inference.requests import Inference
from genevalcli.io.checkpoint import CheckpointFile
from genevalcli.io.folder import claimed
from genevalcli.io.output import (
    check_folder,
    remove_results,
    results_folder,
    unconverged_folder,
    write_record,
    write_tables,
)
from genevalcli.io.parking import parked
from genevalcli.machine import (
    available_threads,
    peak_memory,
    peaks_of_other_ranks,
    release_memory,
    using_threads,
)
from genevalcli.model.building import Description, build_model
from genevalcli.model.forgetting import forget_what_was_modelled, forget_what_was_read
from genevalcli.model.form import Model
from genevalcli.model.records import read_records
from genevalcli.ranks import launched_ranks
from genevalcli.results.collection import Results
from genevalcli.results.earlier import earlier_effects
from genevalcli.results.effect_tables import effect_tables
from genevalcli.results.parameters import Definitions
from genevalcli.results.record import run_record
from genevalcli.results.trait_tables import trait_table_names, trait_tables
from genevalcli.results.variance_tables import monitored, variance_tables

# From this many equations on, rank 0 keeps the whole model on disk while it works on its part.
LEAST_PARKED = 1_000_000
IDLE_RANKS = (
    "One of the {} ranks did all the work. Ranks share only Gibbs chains, Monte Carlo REML, and "
    "`solver: pcg` on Gaussian traits with independent or pedigree effects."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """Everything read and checked, and nothing solved."""

    config: Config
    model: Model
    description: Description
    definitions: Definitions
    inference: Inference
    posterior: Posterior
    start: Path | None  # the earlier results that the iterative solver starts from

    @property
    def inputs(self) -> list[str]:
        return list(self.description.checksums)

    @property
    def sampling(self) -> GibbsOptions:
        return replace(engine_options(self.config)[2], requests=self.posterior.requests)


def run(
    config: ConfigLike,
    *,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    threads: int | None = None,
    resume: bool = False,
) -> Results:
    """Run the evaluation that a config describes, as `geneval run` does.

    `config` is the path of a YAML file or a dict, in which a DataFrame can stand for any table.
    `overrides` holds `KEY=VALUE` settings. Files are written unless `config` is a dict and no
    output is named. `resume` goes on from the checkpoint in the output folder, if there is one.
    A wrong config or input raises `InputError`; a run that does not converge gives a
    `ConvergenceWarning`.
    """
    clock = Clock()
    loaded = load_config(config, overrides)
    folder = output_folder(loaded, output)
    if resume and not folder:
        raise InputError("`resume` needs the folder that holds the checkpoint. Give `output`.")

    with thread_limit(threads) as threads, loaded.with_lines(), ExitStack() as held:
        if folder:
            held.enter_context(claimed(folder))
        prepared = prepare(loaded, folder, clock)
        splitting = ranks_for(prepared.model) > 1 and loaded.config.method != "gibbs"
        if splitting and prepared.model.starts[-1] >= LEAST_PARKED:
            prepared = parked(prepared)
            gc.collect()
            release_memory()
        checkpoints = NO_CHECKPOINTS
        if folder:
            checkpoints = file = CheckpointFile(folder, partial(_identity, prepared))
            held.enter_context(file.in_use(resume))
        ranks = launched_ranks.get()
        if ranks.waiting and loaded.config.method == "gibbs":
            shared = prepared.model, prepared.sampling, folder, _identity(prepared)
            job = partial(_sample_beside, *shared)
            ranks.assign(job, lambda _: resume)
        fit, tables, record = _evaluate(prepared, checkpoints, clock)
        peaks = peaks_of_other_ranks()
        if ranks.size > 1 and not peaks:
            record["warnings"].append(IDLE_RANKS.format(ranks.size))

        def finish_record() -> None:
            record.update(threads=threads, ranks=1 + len(peaks), seconds=clock.seconds())
            record["peak_memory_bytes"] = max([peak_memory(), *peaks])
            if peaks:
                record["peak_memory_bytes_by_rank"] = [peak_memory(), *peaks]

        if folder is None:
            finish_record()
        else:
            if not fit.converged:
                folder = unconverged_folder(folder)
                held.enter_context(claimed(folder))
            with results_folder(folder, prepared.inputs) as draft:
                with clock.stage("write"):
                    record["files"] = write_tables(draft, tables)
                finish_record()
                write_record(draft, record)
            if fit.converged:
                remove_results(unconverged_folder(folder), prepared.inputs)
    if not fit.converged:
        warnings.warn(" ".join(fit.warnings), ConvergenceWarning, stacklevel=2)
    return Results(tables, record, folder)


def prepare(loaded: LoadedConfig, folder: Path | None, clock: "Clock") -> Prepared:
    config = loaded.config
    with clock.stage("read"):
        records = read_records(config, loaded.folder)
        forget_what_was_read(config, records)
    with clock.stage("model"):
        model, description = build_model(config, records, loaded.folder)
        definitions = Definitions(model, description, config.inference.functions)
        inference = Inference(config, model, description)
        posterior = Posterior(config, model, description, loaded.folder)
    start = loaded.folder / Path(config.blup.start).expanduser() if config.blup.start else None
    prepared = Prepared(config, model, description, definitions, inference, posterior, start)
    if folder:
        check_folder(folder, _table_names(config), prepared.inputs)
    forget_what_was_modelled(config, records, model)
    return prepared


def _evaluate(
    prepared: Prepared, checkpoints: Checkpoints, clock: "Clock"
) -> tuple[Fit, dict[str, pa.Table], dict[str, Any]]:
    model, description, definitions = prepared.model, prepared.description, prepared.definitions
    equations = int(model.starts[-1])
    log.info("%s, %s", counted(len(model.response), "record"), counted(equations, "equation"))
    with clock.stage("fit"):
        fit, optimum = _fit(prepared, checkpoints)
    with clock.stage("results"):
        further = prepared.inference.run(definitions, fit, optimum)
        del optimum
        sampled = prepared.posterior.answer(fit, further)
        tables = effect_tables(model, description, fit)
        tables |= trait_tables(model, description, fit, tables)
        tables |= variance_tables(definitions, fit.variances, further.intervals) | further.tables
    record = run_record(prepared.config, model, description, fit, tables["variance_components"])
    record["warnings"] += further.warnings
    return fit, tables, record | sampled


def _sample_beside(
    model: Model, options: GibbsOptions, folder: Path | None, identity: dict[str, str], resume: bool
) -> None:
    """Run another rank's share of the chains. Only rank 0 judges their draws."""
    assert folder
    file = CheckpointFile(folder, lambda: identity, launched_ranks.get().rank)
    with file.in_use(resume):
        gibbs(model, options, lambda _: ([], np.zeros((0, 0, 0))), file)


def engine_options(config: Config) -> tuple[BlupOptions, RemlOptions, GibbsOptions]:
    return (
        BlupOptions(**config.blup.model_dump(exclude={"start"})),
        RemlOptions(**config.reml.model_dump()),
        GibbsOptions(
            solver=config.blup.solver,
            set_length=config.gibbs.set_length(),
            **config.gibbs.model_dump(exclude={"iterations", *PosteriorRequests.model_fields}),
        ),
    )


def _fit(prepared: Prepared, checkpoints: Checkpoints) -> tuple[Fit, Optimum | Curvature | None]:
    model, method = prepared.model, prepared.config.method
    (solving, searching, _), sampling = engine_options(prepared.config), prepared.sampling
    if prepared.start:
        solving = replace(
            solving, start=partial(earlier_effects, prepared.start, model, prepared.description)
        )
    if method == "blup" and not model.gaussian:
        return posterior_mode(model, solving, checkpoints=checkpoints)
    if method == "reml" and not model.gaussian:
        return laplace(model, searching, solving, checkpoints)
    if method == "blup":
        return blup(model, solving, checkpoints=checkpoints), None
    if method == "reml":
        return reml(model, searching, solving, checkpoints)
    return gibbs(model, sampling, partial(monitored, prepared.definitions), checkpoints), None


def _identity(prepared: Prepared) -> dict[str, str]:
    """What a checkpoint depends on. Limits, and what is asked of the results, may change."""
    inputs = list(prepared.description.checksums.values())

    def note_frame(frame: Any) -> None:
        from pandas.util import hash_pandas_object

        rows = hash_pandas_object(frame, index=False).to_numpy()
        inputs.append(f"{list(frame.columns)} {hashlib.sha256(rows).hexdigest()}")

    free: dict[str, Any] = dict.fromkeys(["output", "report", "inference"], True)
    free |= {section: {"max_iterations", "start"} for section in ("blup", "reml")}
    free["gibbs"] = {"max_minutes", "score_draws"}
    settings = prepared.config.model_dump(mode="json", exclude=free, fallback=note_frame)
    return {
        subject: hashlib.sha256(json.dumps(content).encode()).hexdigest()
        for subject, content in {"another model": settings, "other inputs": inputs}.items()
    }


def output_folder(loaded: LoadedConfig, output: str | os.PathLike[str] | None) -> Path | None:
    if output is not None:
        return Path(output).expanduser()
    if loaded.file or "output" in loaded.config.model_fields_set:
        return Path(os.path.normpath(loaded.folder / Path(loaded.config.output).expanduser()))
    return None


def _table_names(config: Config) -> list[str]:
    names = ["variance_components", "genetic_parameters", "fixed_effects", "random_effects"]
    effects, inference = config.model.random.values(), config.inference
    optional = {
        "breeding_values": any(one.genetic for one in effects),
        "curves": any(one.curve for one in effects),
        "samples": config.method == "gibbs",
        "fixed_tests": inference.tests,
        "adjusted_means": inference.means,
        "contrasts": inference.contrasts,
        "residuals": inference.residuals,
    }
    names += trait_table_names(config) + posterior_table_names(config)
    return [*names, "record_notes", *(name for name, wanted in optional.items() if wanted)]


@contextmanager
def thread_limit(threads: int | None) -> Iterator[int]:
    """Yield the number of threads that the work inside may use."""
    if threads is not None and threads < 1:
        raise InputError(f"`threads` cannot be {threads}. Give 1 or more.")
    threads = threads or available_threads()
    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        with using_threads(threads):
            yield threads
    finally:
        pa.set_cpu_count(before)


class Clock:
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
