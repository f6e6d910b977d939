"""The closing summary, for a person to read at a glance."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import counted
from genevalcli.results.genotype_summary import genotype_lines
from genevalcli.results.marker_summary import marker_lines
from genevalcli.results.priors import prior_lines
from genevalcli.results.wording import aligned, closed, count_lines, rounded

TOP_ANIMALS = 5
MOST_ROWS = 24


def summarise_run(
    tables: Mapping[str, pa.Table], record: dict[str, Any], folder: Path | None
) -> str:
    blocks = [
        verdict_lines(record) + count_lines(record["counts"]) + genotype_lines(record["counts"])
    ]
    if curve := record.get("nonlinear_curve"):
        blocks[0].append(
            f"Curve: {curve['formula']} in {curve['column']}, for "
            f"{counted(curve['subjects'], 'subject')}."
        )
    blocks.append(_estimates("Variance components", tables["variance_components"].to_pylist()))
    headline = [
        row | {"effect": row["parameter"] + (f" ({row['effect']})" if row["effect"] else "")}
        for row in tables["genetic_parameters"].to_pylist()
        if row["parameter"] not in ("variance_ratio", "phenotypic_variance")
    ]
    blocks.append(_estimates("Genetic parameters", headline))
    if "fixed_tests" in tables:
        blocks.append(_tests(tables["fixed_tests"]))
    if "major_gene" in record:
        from genevalcli.results.segregation.summary import gene_lines

        blocks.append(gene_lines(record["major_gene"]))
    blocks.append(prior_lines(record))
    if "breeding_values" in tables:
        index = next(iter(record.get("indices", ())), None)
        summaries = curve["summaries"] if curve else []
        blocks.append(_top_animals(tables["breeding_values"], index, summaries))
        if chosen := (record.get("genetic_base") or {}).get("description"):
            blocks[-1].append(f"  The base is {chosen}.")
        elif record["counts"].get("groups"):
            blocks[-1].append(f"  The base is {record['base']}.")
    blocks.append(marker_lines(tables, record))
    return closed(blocks, record, folder)


def verdict_lines(record: dict[str, Any]) -> list[str]:
    ending = "converged" if record["converged"] else "DID NOT CONVERGE"
    iterations = counted(record["iterations"], "iteration")
    if record["method"] == "reml":
        name = "REML" if record["likelihood"] == "restricted" else "Maximum likelihood"
        name += " by Laplace's approximation" * (record["algorithm"] == "laplace")
        name += " with priors" * bool(record["priors"])
        if sampled := record.get("monte_carlo"):
            error = sampled["error_in_standard_errors"]
            end = f"; its error is at most {error:.2f} of a standard error" if error else ""
            name = f"Monte Carlo {name}"
        else:
            end = f"; log-likelihood {record['log_likelihood']:.4f}"
        lines = [f"{name} {ending} in {iterations}{end}."]
        return lines + ["Reliabilities are approximate."] * (record["reliability"] == "approximate")
    if record["method"] == "gibbs":
        chains = counted(record["config"]["gibbs"]["chains"], "chain")
        return [f"Gibbs sampling {ending}, with {chains} of {iterations}."]
    reliabilities = record["reliability"].replace("none", "no")
    if "estimates" in record:
        return [f"The posterior mode {ending} in {iterations}, with {reliabilities} reliabilities."]
    how = "solved directly" if record["solver"] == "direct" else f"{ending} in {iterations}"
    return [f"BLUP {how}, with {reliabilities} reliabilities."]


def _estimates(title: str, rows: list[dict[str, Any]]) -> list[str]:
    if len(rows) > MOST_ROWS:
        rows = [row for row in rows if row["trait1"] == row["trait2"]]
    if not rows:
        return []
    digits = {"estimate": 5, "se": 3, "lower": 4, "upper": 4, "ess": 3, "rhat": 4}
    shown = [name for name in digits if any(row.get(name) is not None for row in rows)]
    lines = [[title, "", *shown, ""]]
    for row in rows:
        traits = ", ".join(dict.fromkeys((row["trait1"] or "", row["trait2"] or "")))
        status = row.get("status", "").replace("estimated", "")
        lines.append(
            [f"  {row['effect']}", traits, *(rounded(row[n], digits[n]) for n in shown), status]
        )
    return aligned(lines, 2)


def _tests(table: pa.Table) -> list[str]:
    digits = {"df": 6, "denominator_df": 4, "f": 4, "p_value": 2}
    rows = [
        [
            f"  {row['effect']}",
            row["trait"],
            *(rounded(row[name], size) for name, size in digits.items()),
        ]
        for row in table[:MOST_ROWS].to_pylist()
    ]
    return aligned([["Tests of fixed effects", "", *digits], *rows], 2)


def _top_animals(values: pa.Table, index: str | None, summaries: list[str]) -> list[str]:
    names = [one.removeprefix("ebv_") for one in values.column_names if one.startswith("ebv_")]
    name = index or [names[0], *(one for one in summaries if one in names)][-1]
    if index:
        values = values.filter(values[f"rank_{index}"].is_valid())
    elif name.endswith("_L0"):
        # The coefficients of a curve mean little, so its last summary is shown if there is one.
        own = [one for one in names if one.startswith(name.removesuffix("L0"))]
        name = [one for one in own if not re.search(r"_L[1-9]\d*$", one)][-1]
    shown = [f"{kind}_{name}" for kind in ("ebv", "se", "rel")]
    best = values.take(pc.select_k_unstable(values, TOP_ANIMALS, [(shown[0], "descending")]))
    shown = [name for name in shown if best[name].null_count == 0]
    rows = [
        [f"  {row['animal']}", *(rounded(row[n], 4) for n in shown)] for row in best.to_pylist()
    ]
    return aligned([["Highest breeding values", *shown], *rows], 1)
