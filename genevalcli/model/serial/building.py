"""A residual's structure in time, from its settings and the records."""

from typing import Any

import numpy as np

from genevalcli.compiled import Floats, Indices, Longs
from genevalcli.config.schema import Config
from genevalcli.config.serial import Ar1Settings, SdSettings
from genevalcli.errors import SettingError
from genevalcli.io.faults import refuse
from genevalcli.model.levels import class_levels
from genevalcli.model.needs import series_column
from genevalcli.model.records import Records
from genevalcli.model.serial.form import Serial, Series, Tabulated, Trend

KEY = ("model", "residual")
START_ODDS = 0.5
# A gap under this share of the usual one is the rounding of one time.
SAME_TIME = 1e-6


def serial_of(
    config: Config, records: Records, class_of: Indices, earlier: dict[str, Any]
) -> Serial:
    """`earlier` is the `residual_structure` of the run that gave `model.variances`."""
    settings = config.model.residual
    series, trend, classes = None, None, None
    start: list[float] = []
    free: list[bool] = []

    def estimated(own: bool | None) -> bool:
        return config.method != "blup" and (settings.estimate if own is None else own)

    if ar1 := settings.ar1:
        series, free = _series(ar1, series_column(config), records), [estimated(ar1.estimate)]
        start = [_odds(ar1, series, free[0], earlier.get("ar1"))]
        if (class_of != class_of[series.previous]).any():
            classes = class_of
    if len(records.traits.names) > 1 and (settings.sd or classes is not None):
        raise SettingError(
            (*KEY, "sd" if settings.sd else "by"),
            "with several traits, `sd`, and classes that change within a series of `ar1`, would "
            "need a course for each trait. Analyse the traits apart, or use `weights`.",
        )
    if sd := settings.sd:
        trend, slopes = _trend(sd, records, estimated(sd.estimate), earlier.get("sd"))
        start += slopes.tolist()
        free += [estimated(sd.estimate)] * len(slopes)
    if config.method == "reml" and config.reml.algorithm != "ai":
        raise SettingError(
            ("reml", "algorithm"),
            "only `algorithm: ai` takes a residual with `ar1` or `sd`. Remove `algorithm`.",
        )
    return Serial(series, trend, np.array(start), np.array(free), classes)


def _series(settings: Ar1Settings, within: str, records: Records) -> Series:
    table, column = records.table, settings.column
    times, levels = table.numbers(column), class_levels(table, within, np.ones(len(table), bool))
    order = np.lexsort((times, levels.of_record))
    linked = np.flatnonzero(np.diff(levels.of_record[order]) == 0)
    later, previous = order[linked + 1], np.arange(len(order))
    previous[later] = order[linked]
    if not len(later):
        raise SettingError(
            (*KEY, "ar1"),
            f"no two records have the same '{within}', so there is no series. Give another "
            "`within`, or remove `ar1`.",
        )

    def refuse_pairs(faulty: Longs, fault: str, remedy: str) -> None:
        def describe(row: int) -> str:
            return (
                f"{table.where(row)}: the record of '{levels.labels[levels.of_record[row]]}' at "
                f"{column} {times[row]:.12g} {fault} {table.where(previous[row])}."
            )

        refuse(np.sort(faulty), describe, remedy)

    gaps = times - times[previous]
    refuse_pairs(
        later[gaps[later] <= SAME_TIME * np.median(gaps[later])],
        "has the same time as the one on",
        "Under `ar1` two records at one time would have to be equal. Correct the time, keep one "
        f"record or their mean, or give a finer `within`, such as {within}*lactation.",
    )
    refuse_pairs(
        np.flatnonzero((records.observed != records.observed[previous]).any(axis=1)),
        "has other traits than the one before it, on",
        "Under `ar1` all the records of a series need the same traits. Analyse the traits apart, "
        "or leave such rows out with `data.keep`.",
    )
    usual, follows = Tabulated.of(gaps[later]), gaps > 0
    gaps[~follows] = usual.points[0]
    return Series(column, within, settings.lag, order, previous, follows, gaps, usual)


def _odds(
    settings: Ar1Settings, series: Series, estimated: bool, earlier: dict[str, Any] | None
) -> float:
    with np.errstate(divide="ignore"):
        if settings.rho is not None:
            given = series.odds(-np.log(settings.rho) / settings.lag)
        elif earlier and _same_column(earlier, settings.column):
            given = series.odds(np.log(2) / np.float64(earlier["half_life"]))
        elif estimated:
            return START_ODDS
        else:
            raise SettingError(
                (*KEY, "ar1"),
                "the autocorrelation is not estimated here, so it must be known. Add `rho:`, or "
                f"take `model.variances` from the folder of a run with `ar1` on '{series.column}'.",
            )
    return float(np.clip(given, 0.02, 1e3)) if estimated else given


def _trend(
    settings: SdSettings, records: Records, estimated: bool, earlier: dict[str, Any] | None
) -> tuple[Trend, Floats]:
    """And its coefficients."""
    key, column = (*KEY, "sd"), settings.column
    times, at, slopes = records.table.numbers(column), settings.at, settings.slope
    low, high, usual = times.min(), times.max(), Tabulated.of(times)
    if (
        not slopes
        and earlier
        and _same_column(earlier, column)
        and at in (None, earlier["at"])
        and settings.degree in (None, len(earlier["slope"]))
        and (low <= earlier["at"] <= high or not estimated)
    ):
        at, slopes = earlier["at"], earlier["slope"]
    if not (slopes or estimated):
        raise SettingError(
            key,
            "the course of the SD is not estimated here, so it must be known. Add `slope:` and "
            "`at:`, or take `model.variances` from the folder of a run with the same `sd`.",
        )
    degree = len(slopes) if slopes else settings.degree or 1
    at = (low + high) / 2 if at is None else at
    if estimated and len(usual.points) <= degree:
        raise SettingError(
            key, f"'{column}' has too few values for an SD of degree {degree}. Lower or remove it."
        )
    if estimated and not low <= at <= high:
        raise SettingError(
            (*key, "at"),
            f"the variance is estimated at this time, so it must lie among the records' ({low:g} "
            f"to {high:g}). Change it, or remove it for their middle.",
        )
    trend = Trend(column, float(at), float(high - low) / 2 or 1.0, degree, times, usual)
    coefficients = trend.units * (slopes or 0.0)
    if np.abs(coefficients @ trend.powers(usual.points)).max() > 10:
        raise SettingError(
            (*key, "slope"),
            "this changes the SD over 20,000-fold within the records' times. A slope is the "
            f"change in the log of the SD for one unit of '{column}'. Check it, and `at`.",
        )
    return trend, np.clip(coefficients, -4, 4) if estimated else coefficients


def _same_column(earlier: dict[str, Any], column: str) -> bool:
    return bool(earlier["column"].casefold() == column.casefold())
