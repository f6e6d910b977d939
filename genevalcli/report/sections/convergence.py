"""How the search came to its end, or how the chains mixed."""

import numpy as np
import pyarrow as pa

from genevalcli.chains.diagnostics import statistics
from genevalcli.errors import counted
from genevalcli.report.blocks import Block, Figure, Gallery, Section, capitalised, fixed, number
from genevalcli.report.plots import Axis, Marks, plot
from genevalcli.report.run import Row, Run
from genevalcli.report.sections.parameters import traits_of
from genevalcli.results.formulas import VARIANCE, Quantity
from genevalcli.results.summary import verdict_lines

TITLES = {
    "REML start": "REML: search for a start",
    "REML iteration": "REML",
    "Laplace iteration": "Laplace's approximation",
    "Reweighting round": "Posterior mode",
    "Solver iteration": "Iterative solver",
}
QUANTITIES = {
    "log-likelihood": "Change in the log-likelihood",
    "error": "Bound on the error",
    "step": "Next step, in standard errors",
}
MOST_POINTS, MOST_DOTTED, MOST_BARS = 400, 30, 100
MOST_TRACED, SLOWEST, MOST_CHAINS, ALL_DRAWS = 18, 2, 5, 1200
# Of heritabilities, variances and correlations, which are traced first.
ORDER = ("heritability", VARIANCE, "correlation")
FURTHER = (
    "threshold", "degrees_of_freedom", "autocorrelation", "log_sd_slope", "allele_frequency",
    "additive_effect", "dominance_effect", "median",
)  # fmt: skip


def convergence(run: Run) -> Section:
    text = " ".join(verdict_lines(run.record))
    figures = [_course(*key, course) for key, course in run.courses.items() if len(course) > 1]
    if run.record.get("solver") == "direct" and "estimates" not in run.record:
        text += " The equations were factorised, so their solution is exact."
    blocks = _chains(run, text) if "samples" in run.tables else [text]
    return Section("Convergence", [*blocks, Gallery(figures)])


def _course(label: str, quantity: str, course: dict[int, float]) -> Figure:
    steps, values = np.array(list(course.items())).T
    note = f"It ended at {values[-1]:.2g}."
    if quantity == "log-likelihood":
        note = f"From {fixed(values[0], 3)} to {fixed(values[-1], 3)}."
        steps, values = steps[1:], np.abs(np.diff(values))
    kept = _evenly(len(steps), MOST_POINTS)
    marks = [Marks("line", steps[kept], values[kept])]
    marks += [Marks("dots", steps, values, "c0 large")] * (len(steps) <= MOST_DOTTED)
    axes = Axis("Iteration", whole=True), Axis(QUANTITIES[quantity], log=True)
    return plot(TITLES.get(label, label), *axes, marks, note, note=note)


def _evenly(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _chains(run: Run, text: str) -> list[Block]:
    rows = [row | {"parameter": VARIANCE} for row in run.rows("variance_components")]
    rows = [
        row | {"name": _name(row), "title": _title(row)}
        for row in rows + run.rows("genetic_parameters")
        if row["ess"] is not None
    ]
    usual = [
        row
        for parameter in ORDER
        for row in rows
        if row["parameter"] == parameter
        and (parameter != VARIANCE or row["trait1"] == row["trait2"])
    ]
    usual += [row for row in rows if row["parameter"] in FURTHER]
    return chain_blocks(run, text, rows, usual)


def chain_blocks(run: Run, text: str, rows: list[Row], usual: list[Row]) -> list[Block]:
    """Traces of the `usual` and the slowest rows. Each has a `title`, and its `name` in samples."""
    from genevalcli.chains.pool import LEAST_ESS, WORST_RHAT

    samples = run.tables["samples"]
    text += f" The first {run.record['burn_in']:,} of each "
    text += f"were burn-in, and {counted(len(samples), 'draw')} were kept."
    if not rows:
        return [f"{text} Every variance was given, so there are no traces."]
    slowest = sorted(rows, key=lambda row: row["ess"])[:SLOWEST]
    text += (
        f" The smallest effective size is {slowest[0]['ess']:,.0f} ({LEAST_ESS} is needed), and "
        f"the largest R-hat is {max(row['rhat'] or 1 for row in rows):.3f} (at most {WORST_RHAT}). "
        "Chains that have mixed overlap, with no drift."
    )
    # In a run that failed, what failed comes first.
    ordered = [*usual[: MOST_TRACED - SLOWEST], *slowest]
    chosen = {
        row["name"]: row for row in (ordered if run.record["converged"] else slowest + ordered)
    }
    figures = [one for row in chosen.values() for one in _trace_and_density(samples, row)]
    return [text, Gallery(figures, 10, paired=True)]


def _title(row: Row) -> str:
    kind = row["parameter"]
    kind = "covariance" if kind == VARIANCE and row["trait1"] != row["trait2"] else kind
    title = f"{capitalised(kind)} ({row['effect']})" if row["effect"] else kind
    return title + f": {traits_of(row)}" * bool(row["trait1"])


def _name(row: Row) -> str:
    return Quantity(row["parameter"], row["effect"], row["trait1"], row["trait2"], np.zeros(0)).name


def _trace_and_density(samples: pa.Table, row: Row) -> tuple[Figure, Figure]:
    title, chains = row["title"], samples["chain"][-1].as_py()
    draws = samples[row["name"]].to_numpy().reshape(chains, -1)
    iterations = samples["iteration"].to_numpy()[: draws.shape[1]]
    shown = draws[:MOST_CHAINS]
    kept = _evenly(len(iterations), min(MOST_POINTS, ALL_DRAWS // len(shown)))

    marks = [
        Marks("line", iterations[kept], own[kept], f"c{at} trace") for at, own in enumerate(shown)
    ]
    note = f"Effective size {row['ess']:,.0f}" + f", R-hat {fixed(row['rhat'], 3)}" * bool(
        row["rhat"]
    )
    axes = Axis("Iteration", whole=True), Axis("Trace: a colour for each chain")
    trace = plot(title, *axes, marks, "The draws of each chain.", note=f"{note}.")

    mean, low, high = (number(row[key]) for key in ("estimate", "lower", "upper"))
    values = draws[np.isfinite(draws)]
    if np.ptp(values) <= MOST_BARS and not (values % 1).any():
        edges = np.arange(values.min() - 0.5, values.max() + 1)
        marks = [Marks("bars", edges, np.histogram(values, edges)[0] / len(values))]
        note = f"Mean {mean}; 95% from {low} to {high}."
        axes = Axis("Value", whole=True), Axis("Posterior probability", [0])
        return trace, plot(title, *axes, marks, "The posterior probabilities.", note=note)
    grid, density, _ = statistics().kde(values)
    grid, density = (one[_evenly(len(grid), 128)] for one in (grid, density))
    inside = (grid >= row["lower"]) & (grid <= row["upper"])
    marks = [Marks("band", grid[inside], density[inside]), Marks("line", grid, density)]
    note = f"Mean {mean}; 95% (shaded) from {low} to {high}."
    axes = Axis("Value"), Axis("Posterior density", [0])
    return trace, plot(title, *axes, marks, "The posterior density.", note=note)
