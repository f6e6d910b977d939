"""One validation from start to end."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from genevalcli.checkpoints import NO_CHECKPOINTS
from genevalcli.config.loading import ConfigLike, load_config
from genevalcli.errors import ConvergenceWarning, InputError, check_number
from genevalcli.evaluation import fit_model
from genevalcli.io.output import with_gaps
from genevalcli.jobs import Clock, output_folder, thread_limit
from genevalcli.model.needs import individual_column
from genevalcli.model.records import read_records
from genevalcli.preparation import Prepared, prepare_model
from genevalcli.results.accounts import inputs_record
from genevalcli.results.effect_tables import column_prefixes
from genevalcli.results.findings import Findings, publishing
from genevalcli.validation.focal import Focal, Validated, validated_effects
from genevalcli.validation.intervals import statistics_table
from genevalcli.validation.lr import lr_statistics
from genevalcli.validation.partial import partial_model
from genevalcli.validation.predictive import predictive_statistics
from genevalcli.validation.replicates import Replicates, Values
from genevalcli.validation.settings import (
    bare_config,
    estimating_again,
    has_seen_the_records,
    refuse_unsupported,
)
from genevalcli.validation.splits import Splits, Splitting
from genevalcli.validation.variances import Estimated, variances_by_fold
from genevalcli.validation.verdict import summary, verdict

TABLES = ("validation", "focal_animals", "held_out_records", "partial_variances")
# Simulated sets: by default fewer in a large model, where they cost much and intervals are narrow.
REPLICATES, FEWER, LARGE = 100, 30, 200_000
FEWEST_REPLICATES = 10

log = logging.getLogger(__name__)


def validate(
    config: ConfigLike,
    *,
    time: str | None = None,
    cutoff: str | float | None = None,
    folds: int | str | None = None,
    by: str | None = None,
    focal: Focal | None = None,
    keep_variances: bool = False,
    replicates: int | None = None,
    seed: int = 1,
    output: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    threads: int | None = None,
) -> Findings:
    """Test the evaluation that a config describes on held-out records, as `geneval validate` does.

    By default the records whose `time` is `cutoff` or later are held out. With `folds` (a number,
    or a column that holds them) or `by` (record, animal, family or a column), each fold is in turn.
    `focal` is young, recorded, sires or genotyped, or a file, DataFrame or list of IDs.
    The result has the tables `validation`, `focal_animals`, `held_out_records` and, if any are
    estimated, `partial_variances`. Its `run["passed"]` is the verdict.
    """
    clock = Clock()
    splitting = Splitting(time, None if cutoff is None else str(cutoff), folds, by, seed)
    check_number("--replicates", replicates, FEWEST_REPLICATES, whole=True)
    loaded = load_config(config, overrides)
    loaded.require_evaluation("validate")
    folder = output_folder(loaded, output)
    if folder and output is None:
        folder = Path(f"{folder if folder.name else folder.absolute()}.validation")

    with thread_limit(threads), loaded.with_lines():
        refuse_unsupported(loaded.config)
        settings = bare_config(loaded.config)
        with clock.stage("read"):
            records = read_records(settings, loaded.folder, splitting.read)
        splits = splitting.of(settings, records)
        notes = list(splits.notes)
        if has_seen_the_records(settings, records, loaded.folder):
            seen = (
                "`model.variances` come from a run on the data file that has the held-out records"
            )
            if keep_variances:
                notes.append(f"{seen}, which flatters the results.")
            else:
                notes.append(f"{seen}, so they were estimated again. --keep-variances keeps them.")
                settings = estimating_again(settings)
        elif settings.model.variances and settings.method == "blup":
            notes.append(
                "`model.variances` are used as given. If they were estimated with the held-out "
                "records, that flatters the results: validate with `method: reml` instead."
            )
        with clock.stage("model"):
            whole = prepare_model(settings, records, loaded.folder)
            effects, focal_words = validated_effects(whole, splits, focal)
        count = replicates or (REPLICATES if whole.model.starts[-1] <= LARGE else FEWER)

        @lru_cache(maxsize=1)
        def without_fold(fold: int) -> Prepared:
            return partial_model(whole, splits.fold != fold, loaded.folder)

        with publishing("validate", folder, TABLES, whole.inputs) as publish:
            with clock.stage("variances"):
                fits = _partial_fits(splits, without_fold)
                estimated = [one.estimated for one in fits]
                if not splits.forward or _needs_sampling(whole):
                    fits.append(_fit(whole))
            # The LR method compares at one set of variances. Folds lack records that selection
            # used, so the whole data are the better source for their simulated sets.
            assumed = fits[0 if splits.forward else -1].estimated
            with clock.stage("fit"):
                found = Replicates(whole, effects, splits, assumed, count, seed)
                if splits.forward:
                    found.add_whole(fits[-1].sampled)
                for fold in reversed(range(len(estimated))):  # The last model is still in hand.
                    found.add(fold, without_fold(fold), estimated[fold], fits[fold].sampled)
            rows = chain(
                lr_statistics(effects, found) if splits.forward else (),
                predictive_statistics(whole, effects, splits, found),
            )
            tables = {
                "validation": statistics_table(rows),
                "focal_animals": _focal_animals(effects, splits, found),
                "held_out_records": _held_out_records(whole, splits, found),
            }
            if estimating := any(one.matrices for one in estimated):
                tables["partial_variances"] = variances_by_fold(splits.names, estimated)
            passed, sentences = verdict(tables["validation"])
            converged = found.converged and all(one.converged for one in fits)
            notes += [text for one in fits for text in one.warnings]
            record = {
                "converged": converged,
                "passed": passed if converged else None,
                "verdict": sentences,
                "design": splits.description,
                "focal": focal_words,
                "variances": "estimated from the kept records" if estimating else "as given",
                "warnings": list(dict.fromkeys(notes)),
                "replicates": count,
                "seed": seed,
                **inputs_record(loaded.config, whole.description.checksums),
                "seconds": clock.seconds(),
            }
            findings = publish(tables, record, summary(tables["validation"], record))
    if not converged:
        warnings.warn("A fit of the validation did not converge.", ConvergenceWarning, stacklevel=2)
    return findings


class _Fitted(NamedTuple):
    estimated: Estimated
    sampled: Values | None  # where no equations at fixed variances give the breeding values
    converged: bool
    warnings: list[str]


def _partial_fits(splits: Splits, without_fold: Callable[[int], Prepared]) -> list[_Fitted]:
    fits = []
    for fold, name in enumerate(splits.names):
        with _without("the held-out records" if splits.forward else f"fold {name}"):
            log.info("Partial model %d of %d", fold + 1, len(splits.names))
            prepared = without_fold(fold)
            fits.append(_fit(prepared))
        if not fold:  # The other folds would say the same with other numbers.
            fits[0].warnings[:0] = prepared.description.warnings
    return fits


def _needs_sampling(prepared: Prepared) -> bool:
    return any(one.marker_model for one in prepared.config.model.random.values())


def _fit(prepared: Prepared) -> _Fitted:
    model, sampling = prepared.model, _needs_sampling(prepared)
    if not (sampling or any(one.estimated for one in model.covariances)):
        return _Fitted(Estimated({}, {}), None, True, [])
    fit = fit_model(prepared, NO_CHECKPOINTS)[0]
    values = [
        fit.solutions.random[at].values[:, : model.random[at].width]
        for at in column_prefixes(prepared.description)
    ]
    estimated = Estimated.of(model, fit.variances)
    return _Fitted(estimated, values if sampling else None, fit.converged, list(fit.warnings))


@contextmanager
def _without(held: str) -> Iterator[None]:
    """Say that a fault is in the partial data, since a run on all the records would not have it."""
    try:
        yield
    except InputError as error:
        error.args = (f"Without {held}, the model cannot be fitted: {error}",)
        raise


def _focal_animals(effects: list[Validated], splits: Splits, found: Replicates) -> pa.Table:
    parts = []
    for at, effect in enumerate(effects):
        for fold, name in enumerate(splits.names):
            rows, flags = effect.chosen[fold]
            ids = effect.effect.levels.labels.take(effect.rows[rows])
            columns = {"animal": ids, "fold": pa.repeat(name, len(ids))}
            kinds = {"partial": found.partial[fold], "whole": found.whole}
            for trait, output, own in zip(
                effect.names, found.outputs[fold][at], flags.T, strict=True
            ):
                for kind, cases in kinds.items():
                    if cases:
                        values = np.where(own, cases[at].real @ output, np.nan)
                        columns[f"{kind}_{trait}"] = with_gaps(values)
            parts.append(pa.table(columns))
    return pa.concat_tables(parts, promote_options="default")


def _held_out_records(whole: Prepared, splits: Splits, found: Replicates) -> pa.Table:
    records, held = whole.description.records, splits.held
    table = records.table.take(held)
    columns = {"file": table.files, "line": pa.array(table.lines)}
    if individual := individual_column(whole.config):
        columns["animal"] = table.text(individual)
    columns["fold"] = pa.array(splits.names).take(splits.fold[held])
    for trait, name in enumerate(records.traits.names):
        values = records.response[held, trait]
        columns[f"observed_{name}"] = with_gaps(values)
        predicted = np.where(np.isnan(values), np.nan, found.predictions[:, trait])
        columns[f"predicted_{name}"] = with_gaps(predicted)
    return pa.table(columns)
