"""Parameters along a curve, and the best animals' own random regressions."""

from collections.abc import Iterator

import numpy as np

from genevalcli.config.schema import DOMINANCE, Shape
from genevalcli.model.curves import Basis
from genevalcli.report.blocks import Figure, Gallery, Matrix, Section, number
from genevalcli.report.plots import Axis, Marks, guide, plot
from genevalcli.report.run import Row, Run, column, grouped
from genevalcli.report.sections.animals import extremes
from genevalcli.report.sections.parameters import interval

MOST_TRAITS, MOST_MATRICES, MOST_TIMES, ANIMALS = 20, 3, 11, 5


def curves(run: Run) -> Section | None:
    rows = grouped(run.rows("curves"), "parameter")
    if not rows:
        return None
    effects = run.record["config"]["model"]["random"]
    variances = grouped(rows["variance"], "trait1")
    nonlinear = run.record.get("nonlinear_curve")
    time = Axis((nonlinear or effects[rows["variance"][0]["effect"]]["curve"])["column"])
    shares = grouped(rows.get("heritability", []), "trait1")
    genetic = next((name for name, one in effects.items() if _is_genetic(one)), "")
    figures = []
    for trait, own in list(variances.items())[:MOST_TRAITS]:
        if trait in shares:
            figures.append(_along(trait, time, "Heritability", shares[trait]))
        figures.append(_along(trait, time, "Variance", own))
        if not nonlinear and (times := column(grouped(own, "effect").get(genetic, []), "time1")):
            figures += _best_curves(run, trait, time, genetic, times)
    text = "Bands are 95% intervals." * (run.record["method"] != "blup")
    if nonlinear:
        text += " `curve` is all that subjects' curves differ by, without the residual."
    text += " curves.csv has the numbers."
    return Section("Curves", [text, Gallery(figures, 9), *_matrices(rows.get("correlation", []))])


def _is_genetic(effect: Row) -> bool:
    return effect["relationship"] not in ("none", *DOMINANCE)


def _along(trait: str, time: Axis, name: str, rows: list[Row]) -> Figure:
    marks = []
    # Where residual classes meet, a time has a heritability for each: the line steps there.
    lines = grouped(rows, "effect") if name == "Variance" else {"": rows}
    for at, (effect, own) in enumerate(lines.items()):
        times, style = column(own, "time1"), f"c{at % 5}"
        low, high = np.array([interval(row) or (np.nan, np.nan) for row in own]).T
        marks.append(Marks("band", times, high, style, low=low))
        marks.append(Marks("line", times, column(own, "estimate"), style, effect))
    first, *_, last = column(next(iter(lines.values())), "estimate")
    description = f"{name} along the curve, from {number(first)} to {number(last)}."
    return plot(trait, time, Axis(name, [0]), marks, description)


def _best_curves(
    run: Run, trait: str, time: Axis, effect: str, times: list[float]
) -> Iterator[Figure]:
    settings = run.record["config"]["model"]["random"][effect]["curve"]
    limits = run.record["curves"][effect].get("range")
    shape = Shape(
        **{
            key: settings[key]
            for key in ("degree", "legendre", "spline")
            if settings[key] is not None
        }
    )
    low, high = limits or (min(times), max(times))
    along = np.linspace(min(times), max(times), 60)
    functions, values = Basis(shape, (low, high))(along), run.tables["breeding_values"]
    coefficients = np.column_stack(
        [values[f"ebv_{trait}_L{order}"].to_numpy() for order in range(functions.shape[1])]
    )
    best = extremes(coefficients @ functions.mean(axis=0), ANIMALS)
    marks = [
        Marks("line", along, functions @ coefficients[row], f"c{at}", str(values["animal"][row]))
        for at, row in enumerate(best)
    ]
    name = f"Breeding value: the {len(best)} highest on average"
    yield plot(trait, time, Axis(name), [guide(0), *marks], "Those animals' genetic curves.")


def _matrices(rows: list[Row]) -> Iterator[Matrix]:
    within = grouped([row for row in rows if row["trait1"] == row["trait2"]], "effect", "trait1")
    chosen = [key for key in within if key[0] == next(iter(within))[0]]
    for effect, trait in chosen[:MOST_MATRICES]:
        values = {(row["time1"], row["time2"]): row["estimate"] for row in within[effect, trait]}
        times = sorted({time for pair in values for time in pair})
        times = times[:: -(-len(times) // MOST_TIMES)]
        cells = [[values.get((min(a, b), max(a, b))) for b in times] for a in times]
        title = f"{trait}: correlations of {effect} between times"
        yield Matrix(title, [f"{one:.4g}" for one in times], cells)
