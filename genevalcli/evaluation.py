"""The evaluation of a mixed model: from its prepared inputs, through an engine, to its tables."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from genevalcli.checkpoints import Checkpoints
from genevalcli.config.loading import LoadedConfig
from genevalcli.engines.blup import blup
from genevalcli.engines.fit import Fit
from genevalcli.engines.modes.fitting import Curvature, posterior_mode
from genevalcli.engines.reml.fitting import Optimum, reml
from genevalcli.equations.lending import genotypes_lent, to_lend
from genevalcli.equations.parts import ranks_for
from genevalcli.errors import counted
from genevalcli.io.parking import parked
from genevalcli.jobs import Clock, Done, checkpoint_identity
from genevalcli.machine import release_memory
from genevalcli.merit.publishing import Published
from genevalcli.preparation import Prepared, blup_options, prepare, reml_options, unasked_files
from genevalcli.progress import recorded_courses
from genevalcli.report.checks import with_checks
from genevalcli.report.run import Run
from genevalcli.results.earlier import earlier_effects
from genevalcli.results.effect_tables import effect_tables
from genevalcli.results.record import run_record
from genevalcli.results.trait_tables import trait_tables
from genevalcli.results.variance_tables import monitored, variance_tables

# From this many equations on, rank 0 keeps the whole model on disk while it works on its part.
LEAST_PARKED = 1_000_000
OTHER_FORM = "a run that chose another genomic form, with other memory or ranks"

log = logging.getLogger(__name__)


class Evaluation:
    """A `Job`."""

    def __init__(self, loaded: LoadedConfig, folder: Path | None, clock: Clock) -> None:
        prepared = prepare(loaded, folder, clock)
        splitting = ranks_for(prepared.model) > 1 and loaded.config.method != "gibbs"
        splitting |= bool(to_lend(prepared.model))
        if splitting and prepared.model.starts[-1] >= LEAST_PARKED:
            prepared = parked(prepared)
            gc.collect()
            release_memory()
        self._prepared, self._clock = prepared, clock
        self.inputs, self.unasked_files = prepared.inputs, unasked_files(loaded.config)

    def identity(self) -> dict[str, str]:
        """Limits, and what is asked of the results, may change."""
        prepared, config = self._prepared, self._prepared.config
        inputs = list(prepared.description.checksums.values())
        # Only a sampler's totals depend on the base and the indices.
        sampled = config.method == "gibbs"
        inputs += prepared.merit.checksums.values() if sampled else []
        unused = [key for key in ("base", "index") if not (sampled and getattr(config, key))]
        free: dict[str, Any] = {
            section: {"max_iterations", "start"} for section in ("blup", "reml")
        }
        free |= dict.fromkeys([*unused, "extra_columns", "solutions", "inference", "markers"], True)
        # `core: auto` goes by the memory and the ranks, and each form has its own levels and draws.
        random = prepared.model.random
        forms = [(own.form, one.levels) for one in random if (own := one.relationship.genomic)]
        return checkpoint_identity(config, inputs, free, {OTHER_FORM: forms} if forms else {})

    def share_of_a_rank(self) -> Callable[[Checkpoints], object] | None:
        if self._prepared.config.method != "gibbs":
            return None
        from genevalcli.engines.gibbs.sampling import gibbs

        return partial(gibbs, self._prepared.model, self._prepared.sampling, None)

    def perform(self, checkpoints: Checkpoints) -> Done:
        prepared, config = self._prepared, self._prepared.config
        with recorded_courses() as courses:
            published, tables, record = _evaluate(prepared, checkpoints, self._clock)
        fit = published.fit
        run, write_more = Run(tables, record, courses), None
        if config.report:
            with self._clock.stage("report"):
                run = with_checks(run, published.model, published.description, fit, prepared.births)
        if config.solutions:
            from genevalcli.blupf90.solutions import SolutionsWriter

            writer = SolutionsWriter(config, prepared.description)
            write_more = partial(writer.write, solutions=fit.solutions)
        return Done(run, " ".join(fit.warnings), write_more)


def _evaluate(
    prepared: Prepared, checkpoints: Checkpoints, clock: Clock
) -> tuple[Published, dict[str, pa.Table], dict[str, Any]]:
    model, description, definitions = prepared.model, prepared.description, prepared.definitions
    equations = int(model.starts[-1])
    records = len((model.first_stage.model if model.first_stage else model).response)
    log.info("%s, %s", counted(records, "record"), counted(equations, "equation"))
    with clock.stage("fit"), genotypes_lent(model):
        fit, optimum = fit_model(prepared, checkpoints)
    with clock.stage("results"):
        if model.first_stage:
            from genevalcli.merit.nonlinear import after_curves

            published = after_curves(prepared.merit, model, description, fit)
        else:
            published = prepared.merit.after(model, description, fit)
        markers = prepared.markers.run(
            published.model, published.description, published.fit, optimum
        )
        further = prepared.inference.run(definitions, fit, optimum)
        del optimum
        sampled = prepared.posterior.answer(fit, further)
        model, description, fit = published.model, published.description, published.fit
        tables = effect_tables(model, description, fit)
        ranked = published.complete(tables)
        tables |= prepared.births.tables(tables.get("breeding_values")) if prepared.births else {}
        tables |= trait_tables(model, description, fit, tables)
        tables |= variance_tables(definitions, fit.variances, further.intervals) | further.tables
        tables |= genotypes.tables if (genotypes := description.records.genotypes) else {}
        tables |= markers.tables
    record = run_record(prepared.config, model, description, fit, tables["variance_components"])
    if model.first_stage:
        from genevalcli.results.nonlinear.tables import curve_record, curve_tables

        tables |= curve_tables(model, description, fit, tables)
        record |= curve_record(description)
    record["warnings"] += further.warnings
    if model.major_gene:
        from genevalcli.results.segregation.findings import add_findings

        add_findings(model, description, fit, tables, record)
    record["checksums"] |= {name: f"sha256:{one}" for name, one in prepared.merit.checksums.items()}
    return published, tables, record | sampled | ranked | markers.record


def fit_model(
    prepared: Prepared, checkpoints: Checkpoints
) -> tuple[Fit, Optimum | Curvature | None]:
    model, method = prepared.model, prepared.config.method
    solving, searching = blup_options(prepared.config), reml_options(prepared.config)
    if prepared.start:
        solving = replace(
            solving, start=partial(earlier_effects, prepared.start, model, prepared.description)
        )
    if model.first_stage and method != "gibbs":
        from genevalcli.engines.nonlinear.mode import curve_mode
        from genevalcli.engines.nonlinear.two_step import two_step

        if method == "reml":
            return two_step(model, searching, solving, checkpoints)
        return curve_mode(model, solving, checkpoints=checkpoints)
    if method == "blup" and not model.gaussian:
        return posterior_mode(model.whitened(), solving, checkpoints=checkpoints)
    if method == "reml" and not model.gaussian:
        from genevalcli.engines.modes.laplace import laplace

        return laplace(model, searching, solving, checkpoints)
    if method == "blup":
        return blup(model, solving, checkpoints=checkpoints), None
    if method == "reml":
        return reml(model, searching, solving, checkpoints)
    from genevalcli.engines.gibbs.sampling import gibbs

    monitor = partial(monitored, prepared.definitions)
    return gibbs(model, prepared.sampling, monitor, checkpoints), None
