"""A nonlinear curve's two models, each put together by the ordinary builder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Floats, Floats2, Longs
from genevalcli.config.schema import Config, Trait
from genevalcli.errors import InputError, Key, SettingError, counted
from genevalcli.model.building import Description, Known, Stage, build_model
from genevalcli.model.fixed_design import TraitDesign
from genevalcli.model.form import Model
from genevalcli.model.levels import class_levels
from genevalcli.model.nonlinear.average import average_of
from genevalcli.model.nonlinear.description import CurveOf
from genevalcli.model.nonlinear.form import FirstStage
from genevalcli.model.nonlinear.individual import IndividualOf
from genevalcli.model.nonlinear.pooled import pooled_fit
from genevalcli.model.nonlinear.record_effects import refuse_following_time, without_mean
from genevalcli.model.nonlinear.refusals import (
    check_blunders,
    check_constant,
    check_counts,
    check_earlier_curve,
    check_permanent,
    check_series,
    check_summaries,
    check_times,
)
from genevalcli.model.nonlinear.shapes import Curve, curve_of
from genevalcli.model.nonlinear.stages import StageConfigs, stages_of
from genevalcli.model.nonlinear.starts import Starts, fenced, individual_fits
from genevalcli.model.nonlinear.thin_levels import ThinLevels
from genevalcli.model.records import Records
from genevalcli.model.residual import residual_of
from genevalcli.model.traits import Traits


def build_stages(
    config: Config, records: Records, folder: Path, known: Known | None
) -> tuple[Model, Description]:
    """The second stage, which holds the first."""
    settings = config.model.curve
    assert settings
    curve = curve_of(settings)
    stages = stages_of(config, curve)
    times, values = records.table.numbers(settings.column), records.response[:, 0]
    subject, ids, first_rows = _numbered(records, stages.subject)
    check_times(curve, settings, records, times)
    check_counts(curve, stages, records, subject)
    check_constant(config, stages, records, first_rows[subject], ids.take(subject))
    check_permanent(config, records, len(ids))
    check_earlier_curve(config, curve, folder)
    if config.model.residual.distribution != "normal":
        values = fenced(times, values, subject)
    pooled = pooled_fit(curve, times, values, records.table.name)
    check_summaries(curve, settings, pooled)
    starts = individual_fits(curve, pooled, times, values, subject)

    with _in_users_places(stages.places[True]):
        first, of_records, factors = _first_stage(stages.first, records, starts, folder)
    if first.fixed:
        gradients = curve.at(times).linearised(pooled)[1]
        refuse_following_time(of_records.fixed.designs[0], gradients, settings.column)
    check_blunders(config, of_records, starts, curve.at(times).values(pooled))
    check_series(first, subject, stages.subject)
    with _in_users_places(stages.places[False]):
        subjects = _subjects(records, curve, starts.theta, first_rows)
        thin = ThinLevels(curve, starts, times, subject)
        model, description = _second_stage(stages, subjects, curve, starts, thin, folder, known)
    origins = starts.theta - model.response * description.scales
    stage = FirstStage(
        model=first,
        subject=subject.astype(np.uint32),
        common=curve.common,
        formula=curve.at(times, subject),
        origins=origins,
        scales=description.scales,
        factors=factors,
        average=average_of(model, description.scales, origins),
    )
    description = replace(
        description,
        first_stage=CurveOf(of_records, settings, curve, times, ids),
        warnings=description.warnings + of_records.warnings,
    )
    return replace(model, first_stage=stage), description


def _numbered(records: Records, term: str) -> tuple[Longs, pa.Array, Longs]:
    """Each record's subject, and their IDs and first rows, in the order of those rows."""
    levels = class_levels(records.table, term, np.ones(len(records.table), bool))
    first_rows = np.unique(levels.of_record, return_index=True)[1]
    order = np.argsort(first_rows)
    return np.argsort(order)[levels.of_record], levels.labels.take(order), first_rows[order]


@contextmanager
def _in_users_places(places: dict[Key, Key]) -> Iterator[None]:
    """A stage lists only its own terms, so a fault in one must be traced to the user's list."""
    try:
        yield
    except SettingError as error:
        error.key = (*places.get(error.key[:3], error.key[:3]), *error.key[3:])
        raise


def _first_stage(
    config: Config, records: Records, starts: Starts, folder: Path
) -> tuple[Model, Description, Floats | float]:
    """Also what takes each record to internal units, in which the residual SD is near 1."""

    def spread(centred: Floats2, designs: list[TraitDesign]) -> tuple[Floats, Floats2]:
        _check_freedom(designs[0], records, "record")
        left = designs[0].least_squares.residuals(centred[:, 0])
        explained = np.mean(centred**2) - np.mean(left**2)
        return np.sqrt([starts.variance - explained]), np.eye(1)

    plain = replace(records, pedigree=None, genotypes=None, animals={})
    stage = Stage(residual_of(config, plain), spread)
    left = replace(plain, response=starts.residuals[:, None])
    model, description = build_model(config, left, folder, stage=stage)
    weights = description.residual.weights
    roots = 1.0 if weights is None else np.sqrt(weights[:, 0])
    factors, fixed = roots / description.scales[0], without_mean(description.fixed, roots)
    response = (records.response[:, 0] * factors)[:, None]
    model = replace(
        model,
        response=response,
        fixed=fixed.terms,
        fixed_report=fixed.report,
        restricted_shift=fixed.report.matrix.shape[1] * np.log(description.scales[0]),
    )
    return model, replace(description, records=plain, fixed=fixed, means=np.zeros(1)), factors


def _subjects(records: Records, curve: Curve, theta: Floats2, first_rows: Longs) -> Records:
    """One record for each subject, of its parameters."""
    rows: Flags = np.zeros(len(records.table), bool)
    rows[first_rows] = True
    return replace(
        records,
        table=records.table.take(rows),
        traits=Traits(curve.names, [Trait(name=name) for name in curve.natural_names]),
        response=theta,
        animals={column: found[rows] for column, found in records.animals.items()},
    )


def _second_stage(
    stages: StageConfigs,
    subjects: Records,
    curve: Curve,
    starts: Starts,
    thin: ThinLevels,
    folder: Path,
    known: Known | None,
) -> tuple[Model, Description]:
    def spread(centred: Floats2, designs: list[TraitDesign]) -> tuple[Floats, Floats2]:
        left = np.empty(centred.shape)
        for at, design in enumerate(designs):
            freedom = 1 if curve.common[at] else _check_freedom(design, subjects, stages.subject)
            left[:, at] = design.least_squares.residuals(centred[:, at]) / np.sqrt(freedom)
        covariance = left.T @ left + starts.uncertainty
        scales = np.sqrt(np.diag(covariance))
        return scales, covariance / np.outer(scales, scales)

    plain = residual_of(stages.second, subjects)
    residual = IndividualOf(**vars(replace(plain, name=stages.individual)), curve=curve)
    known = known and Known(known.inheritance, {})  # Its levels are for other subjects.
    return build_model(stages.second, subjects, folder, known, Stage(residual, spread, thin))


def _check_freedom(design: TraitDesign, records: Records, unit: str) -> int:
    count = len(records.table)
    if (freedom := count - int(design.free.sum())) < 1:
        raise InputError(
            f"{records.table.name}: the mean and fixed effects have an equation for every {unit} "
            f"({counted(count, 'equation')}), which leaves nothing to vary. Fit fewer, or add "
            "records."
        )
    return freedom
