"""Heritabilities, correlations and variances, with their intervals."""

from collections.abc import Iterator

import numpy as np

from genevalcli.errors import counted
from genevalcli.report.blocks import (
    Bar,
    Block,
    Matrix,
    Section,
    Table,
    capitalised,
    decimals,
    fixed,
    number,
)
from genevalcli.report.run import Row, Run, grouped
from genevalcli.results.priors import prior_lines

SHARES = (
    "heritability", "total_heritability", "observed_heritability", "polygenic_heritability",
    "repeatability",
)  # fmt: skip
LIMITS = {"correlation": (-1, 1)} | dict.fromkeys([*SHARES, "variance_ratio"], (0, 1))
MOST_PAIRS, MOST_ROWS, MOST_SHARES = 30, 40, 130


def genetic_parameters(run: Run) -> Section:
    rows = run.rows("genetic_parameters")
    shares = [row for row in rows if row["parameter"] in SHARES and row["effect"]]
    # The variance ratio of an effect with a heritability would only repeat it.
    covered = {row["effect"] for row in shares if row["parameter"].endswith("heritability")}
    shares += [
        row for row in rows if row["parameter"] == "variance_ratio" and row["effect"] not in covered
    ]
    pairs = [row for row in rows if row["parameter"] == "correlation" and row["effect"]]
    usual = [*LIMITS, "phenotypic_variance"]
    others = [row for row in rows if row["parameter"] not in usual or not row["effect"]]
    variances = run.rows("variance_components")
    diagonal = [row for row in variances if row["trait1"] == row["trait2"]]

    blocks: list[Block] = [_introduction(run), *_table("Shares of the variance", shares, (0, 1))]
    blocks += _matrices(run, pairs, shares)
    first = [row for row in pairs if row["effect"] == pairs[0]["effect"]]
    listed = next(one for one in (pairs, first, []) if len(one) <= MOST_PAIRS)
    blocks += _table("Correlations", listed, (-1, 1))
    blocks += _left_out(len(pairs) - len(listed), "correlation", "genetic_parameters")
    listed = variances if len(variances) <= MOST_PAIRS else diagonal
    blocks += _table("Variance components", listed)
    blocks += _left_out(len(variances) - len(listed), "covariance", "variance_components")
    blocks += _table("Other parameters", others)
    if lines := prior_lines(run.record):
        blocks.append(f"Priors. {'. '.join(line.strip(' .') for line in lines[1:])}.")
    return Section("Genetic parameters", blocks)


def _left_out(count: int, noun: str, table: str) -> Iterator[str]:
    if count:
        yield f"Not listed here, for brevity: {counted(count, noun)}. See {table}.csv."


def _introduction(run: Run) -> str:
    if run.record["method"] == "blup":
        text = "The variances were given, not estimated, so these have no intervals."
    elif run.record["method"] == "gibbs":
        text = "Posterior means and SDs, with intervals of highest posterior density."
    elif "lower" in run.tables["genetic_parameters"].column_names:
        text = "Intervals come from the profile likelihood, or with ≈ from ±1.96 standard errors."
    else:
        text = (
            "Intervals are ±1.96 standard errors, which is rough in small data and near a bound. "
        ) + "`inference.intervals` gives better ones." * (run.record["algorithm"] in ("ai", "em"))
    if any(one["type"] not in ("gaussian", "censored") for one in _traits(run)):
        text += " Categories and counts are on their latent scale."
    if curve := run.record.get("nonlinear_curve"):
        return f"{text} The traits here are the parameters of `{curve['formula']}`, or their logs."
    return text + " Curves are averaged over the times of the records." * bool(run.record["curves"])


def _traits(run: Run) -> list[Row]:
    return list(run.record["config"]["model"]["traits"])


def interval(row: Row) -> tuple[float, float] | None:
    """The run's own, or else the normal one, kept within what the parameter can be."""
    if row.get("lower") is not None and row.get("upper") is not None:
        return row["lower"], row["upper"]
    if row["se"] is None or row["estimate"] is None:
        return None
    variance = row.get("parameter", "variance") == "variance" and row["trait1"] == row["trait2"]
    low, high = LIMITS.get(row.get("parameter", ""), (0 if variance else -np.inf, np.inf))
    high = high if row["estimate"] <= high else np.inf  # As a sire model's heritability may be.
    return max(row["estimate"] - 1.96 * row["se"], low), min(
        row["estimate"] + 1.96 * row["se"], high
    )


def traits_of(row: Row) -> str:
    return ", ".join(dict.fromkeys(filter(None, (row["trait1"], row["trait2"]))))


def _table(title: str, rows: list[Row], ends: tuple[int, int] | None = None) -> Iterator[Table]:
    """With `ends`, the estimates are also drawn between them."""
    if not rows:
        return
    named = "parameter" in rows[0] and ends != (-1, 1)
    effects = {row["effect"] for row in rows if row.get("parameter") == "heritability"}
    profiled = any(row.get("lower") is not None for row in rows)
    scale = f"{ends[0]} to {ends[1]}".replace("-", "−") if ends else ""
    cells: list[dict[str, str | Bar]] = []
    for row in rows[: MOST_SHARES if ends else MOST_ROWS]:
        estimate, limits = row["estimate"], interval(row)
        places = 2 if ends else decimals([estimate, *(limits or ())])
        own: dict[str, str | Bar] = {
            "Parameter" if named else "Effect": _parameter(row, effects)
            if named
            else row["effect"],
            "Trait": traits_of(row),
            "Estimate": fixed(estimate, places),
            "SE": number(row["se"], 2),
            "95% interval": "at a bound" * (row.get("status") == "boundary"),
        }
        if limits:
            rough = "≈ " * (profiled and row.get("lower") is None)
            own["95% interval"] = rough + " to ".join(fixed(one, places) for one in limits)
        elif row.get("status") == "given" and any(map(interval, rows)):
            own["95% interval"] = "given"
        if ends:
            own[scale] = "" if estimate is None else Bar(estimate, ends, limits or (estimate,) * 2)
        cells.append(own)
    columns = {name: [own[name] for own in cells] for name in cells[0]}
    note = f"The CSV file has {len(rows) - len(cells):,} more." * (len(rows) > len(cells))
    yield Table.of(title, columns, 2, note, ["SE", scale])


def _parameter(row: Row, with_heritability: set[str]) -> str:
    if not row["effect"]:  # The user's own function.
        return str(row["parameter"])
    plain = row["parameter"] == "repeatability" and "[" not in row["effect"]
    plain |= row["parameter"] in SHARES and with_heritability == {row["effect"]}
    return capitalised(row["parameter"]) + f" ({row['effect']})" * (not plain)


def _matrices(run: Run, pairs: list[Row], shares: list[Row]) -> Iterator[Matrix]:
    """The first effect's correlations, if there are enough for a pattern to show."""
    by_effect = grouped(pairs, "effect")
    effect = next(iter(by_effect), None)
    if effect is None or len(by_effect[effect]) < 3 or effect in run.record["curves"]:
        return
    names = list(
        dict.fromkeys(row[key] for row in by_effect[effect] for key in ("trait1", "trait2"))
    )
    values = {(row["trait1"], row["trait2"]): row["estimate"] for row in by_effect[effect]}
    note = f"Above the diagonal: {effect}."
    if below := by_effect.get("phenotypic", []) * (effect != "phenotypic"):
        values |= {(row["trait2"], row["trait1"]): row["estimate"] for row in below}
        note += " Below it: phenotypic."
    own = grouped(shares, "parameter", "effect").get(("heritability", effect), [])
    values |= {(row["trait1"],) * 2: row["estimate"] for row in own}
    note += " On it: heritability." * bool(own)
    cells = [[values.get((first, second)) for second in names] for first in names]
    yield Matrix("Correlations at a glance", names, cells, note)
