"""The residual's correlation by lag, its SD by time, and the spread of individuals' variances."""

from typing import Any

import numpy as np

from genevalcli.report.blocks import Figure, Gallery, Section, number
from genevalcli.report.plots import Axis, Marks, guide, plot
from genevalcli.report.run import Run

POINTS = 80


def residual_structure(run: Run) -> Section | None:
    structure, figures = run.record.get("residual_structure", {}), []
    if "ar1" in structure:
        figures.append(_by_lag(structure["ar1"]))
    if "sd" in structure:
        figures.append(_by_time(structure["sd"]))
    if "residual_variances" in run.tables:
        figures.append(_of_individuals(run.tables["residual_variances"]["weight"].to_numpy()))
    if not figures:
        return None
    text = "These are the fitted values. The tables of parameters give their errors."
    return Section("Structure of the residual", [text, Gallery(figures)])


def _by_lag(ar1: dict[str, Any]) -> Figure:
    half_life, gap = ar1["half_life"], ar1["mean_gap"]
    lags = np.linspace(0, np.clip(5 * half_life, 3 * gap, 30 * gap), POINTS)
    correlations = 0.5 ** (lags / half_life) if half_life else 1.0 * (lags == 0)
    note = f"It halves in {number(half_life)}. " * bool(half_life)
    note += f"Successive records are {number(gap)} apart on average."
    axes = Axis(f"Lag in {ar1['column']}"), Axis("Correlation", [0, 1])
    title = f"Autocorrelation within {ar1['within']}"
    return plot(title, *axes, [Marks("line", lags, correlations)], note, note=note)


def _by_time(sd: dict[str, Any]) -> Figure:
    times = np.linspace(sd["range"][0], sd["range"][1], POINTS)
    ratios = np.exp(np.polynomial.polynomial.polyval(times - sd["at"], [0, *sd["slope"]]))
    axes = Axis(sd["column"]), Axis(f"Over the SD at {sd['at']:g}", [0])
    description = f"The ratio runs from {number(ratios[0])} to {number(ratios[-1])}."
    return plot("Residual SD", *axes, [guide(1), Marks("line", times, ratios)], description)


def _of_individuals(weights: np.ndarray) -> Figure:
    counts, edges = np.histogram(weights**-0.5, 30)
    axes = Axis("Residual SD over the common one"), Axis("Individuals", [0], whole=True)
    note = "residual_variances.csv lists them."
    return plot("Individuals' SDs", *axes, [Marks("bars", edges, counts)], note, note=note)
