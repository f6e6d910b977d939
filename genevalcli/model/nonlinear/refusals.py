"""Records and designs that cannot bear a nonlinear curve."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Longs
from genevalcli.config.nonlinear import TraitCurve
from genevalcli.config.schema import Config
from genevalcli.errors import InputError, SettingError, counted
from genevalcli.io.faults import refuse
from genevalcli.io.labels import encode
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.given import EarlierVariances
from genevalcli.model.needs import effect_columns, individual_column, needs
from genevalcli.model.nonlinear.shapes import KEY, Curve
from genevalcli.model.nonlinear.stages import StageConfigs
from genevalcli.model.nonlinear.starts import Starts
from genevalcli.model.random import check_sums, summary_times
from genevalcli.model.records import Records

# Records this many residual SDs from their curves are refused, if they make most of the variance.
BLUNDER = 10


def check_times(curve: Curve, settings: TraitCurve, records: Records, times: Floats) -> None:
    check_sums(settings.sums, KEY)
    if curve.shape and curve.shape.after_zero:
        fault = f"is not above 0, and `{curve.text}` holds only for such times"
        records.table.refuse(
            times <= 0,
            settings.column,
            fault,
            "Count the first day as 1 in `data.derive`, or leave such rows out with `data.keep`.",
        )
        for time in (*settings.at, *(first for first, _ in settings.sums.values())):
            if time <= 0:
                raise SettingError(KEY, f"{time:g} {fault}. Change it in `at` or `sums`.")
    if (distinct := len(np.unique(times))) < len(curve.names):
        raise InputError(
            f"{records.table.name}, column '{settings.column}': records at "
            f"{counted(distinct, 'time')} are too few for a curve with {len(curve.names)} "
            "parameters. Use a `formula` with fewer, or make each time a trait with `split_by`."
        )


def check_counts(curve: Curve, stages: StageConfigs, records: Records, subject: Longs) -> None:
    """A curve passes through as many records as it has parameters, and leaves no residual."""
    most, varying = np.bincount(subject).max(), int((~curve.common).sum())
    residuals = [one.model.residual for one in (stages.first, stages.second)]
    unknown = all(one.estimate and not one.prior for one in residuals)
    if most <= varying and unknown and stages.first.method != "blup":
        raise InputError(
            f"{records.table.name}: no '{stages.subject}' has more than {counted(most, 'record')}, "
            f"which is too few for a curve in which {varying} parameters vary: the residual cannot "
            "be told from the differences between curves. Make some parameters `common: true`, or "
            "give the residual `variance` with `estimate: false`."
        )


def check_constant(
    config: Config, stages: StageConfigs, records: Records, first_row: Longs, ids: pa.Array
) -> None:
    """What acts on a subject's parameters has one value for it. The arrays are by record."""
    table, trait = records.table, records.traits.names[0]
    for need in needs(config):
        place = need.key[:3]
        if place[1] in ("traits", "residual") or place in stages.places[True].values():
            continue
        for column in need.columns:
            values = table.numbers(column) if need.numeric else encode(table.text(column))[0]

            def describe(row: int, column: str = column) -> str:
                texts, first = table.text(column), first_row[row]
                now, before = (texts[at].as_py() or "" for at in (row, first))
                return (
                    f"{table.where(row)}, column '{column}': {stages.subject} "
                    f"'{ids[row]}' has '{now}', but '{before}' on line "
                    f"{table.lines[first]}."
                )

            remedy = f"list it under `fixed` with `traits: [{trait}]`"
            remedy = remedy if place[1] == "random" else f"give it `traits: [{trait}]`"
            refuse(
                np.flatnonzero(values != values[first_row]),
                describe,
                f"'{need.name}' acts on the parameters of the curve, so it cannot change within a "
                f"curve. Correct it or, for an effect on single records, {remedy}. If an animal "
                "has several curves, say so, as in `subject: animal*lactation`.",
            )


def check_permanent(config: Config, records: Records, subjects: int) -> None:
    """The individual effect is a curve's own, so it does not hold what an animal's curves share."""
    animal = individual_column(config)
    effects = {
        name: one
        for name, one in config.model.random.items()
        if list(effect_columns(name, one)) == [animal]
    }
    genetic = [name for name, one in effects.items() if one.relationship != "none" and one.estimate]
    independent = any(one.relationship == "none" for one in effects.values())
    if not (animal and genetic) or independent or config.method == "blup":
        return
    if len(encode(records.table.text(animal))[1]) < subjects:
        raise SettingError(
            ("model", "random", genetic[0]),
            f"some '{animal}' has several curves, and all that they share would count as its "
            "breeding value. Add its permanent environment under `random`, as "
            f"`pe: {{column: {animal}}}`.",
        )


def check_blunders(config: Config, first: Description, starts: Starts, average: Floats) -> None:
    """A curve bends to reach a slipped decimal point, and a few such decide every variance.

    `average` is the pooled curve, by record.
    """
    noise, records, weights = config.model.residual, first.records, first.residual.weights
    if noise.distribution != "normal" or noise.by or noise.individual:
        return
    squares = first.fixed.designs[0].least_squares.residuals(starts.residuals) ** 2
    squares *= 1 if weights is None else weights[:, 0]
    variance = max(squares.mean(), np.max(noise.variance or 0))
    rows, values = np.flatnonzero(squares > BLUNDER**2 * variance), records.response[:, 0]
    if squares[rows].sum() > squares.sum() / 2:
        refuse(
            rows[np.argsort(-np.abs(values - average)[rows])],
            lambda row: (
                f"{records.table.where(row)}, column '{first.traits[0]}': {values[row]:g} is far "
                f"from the rest of its curve. The average at that time is {average[row]:.4g}."
            ),
            "These few records would outweigh all the others. Correct the value or the time of "
            "each, or of the record that bends its curve. To keep them and have them count for "
            "less, use `residual: {distribution: student-t, df: 4}`.",
        )


def check_series(first: Model, subject: Longs, column: str) -> None:
    series = first.residual.serial and first.residual.serial.series
    if series and (subject != subject[series.previous]).any():
        raise SettingError(
            ("model", "residual", "ar1"),
            f"a series of `ar1` must lie on one curve, but some '{series.within}' has records of "
            f"more than one '{column}'. Remove `within`, or give a finer one.",
        )


def check_summaries(curve: Curve, settings: TraitCurve, pooled: Floats) -> None:
    for times in summary_times(settings.at, settings.sums).values():
        values, gradients = curve.at(times).linearised(pooled)
        for time in times[~np.isfinite(values + gradients.sum(axis=0))]:
            raise SettingError(
                KEY, f"`{curve.text}` is undefined at {time:g}. Change it in `at` or `sums`."
            )


def check_earlier_curve(config: Config, curve: Curve, folder: Path) -> None:
    """Different curves can have parameters of the same names."""
    if source := config.model.variances:
        earlier = EarlierVariances.read(source, folder)
        other = earlier.curves.get(config.model.traits[0].name, curve.definition())
        if other != curve.definition():
            raise SettingError(
                ("model", "variances"),
                f"the variances in {earlier.table.name} are for the curve "
                f"`{other.get('formula')}`, and hold for no other. Use that one.",
            )
