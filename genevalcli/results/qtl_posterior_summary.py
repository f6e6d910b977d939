"""The posterior of a cross's loci, in words, for the closing summary and the report."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from genevalcli.errors import counted
from genevalcli.results.wording import aligned, rounded

# Rows with less of the posterior than this are left to the files.
NOTABLE = 0.01
MOST_CHROMOSOMES = 8
BOUNDS = {None: "", "lower": "over ", "upper": "under "}

Row = dict[str, Any]


def sample_name(parameter: str, chromosome: str | None, trait: str) -> str:
    return ":".join(filter(None, (parameter, chromosome, trait)))


def chains_line(record: Row) -> str:
    kind = record["config"]["qtl"]["posterior"]["loci"].replace("unknown", "any number of")
    return (
        f"The sampler of {kind} QTL {'converged' if record['converged'] else 'DID NOT CONVERGE'}, "
        f"with {counted(record['config']['gibbs']['chains'], 'chain')} of "
        f"{counted(record['iterations'], 'iteration')}."
    )


def posterior_blocks(tables: Mapping[str, pa.Table], record: Row) -> list[list[str]]:
    if "qtl_posterior" not in record:
        return []
    blocks = [[chains_line(record)]]
    for trait in record["qtl_posterior"]:
        lines = [evidence_line(tables, record, trait), prior_line(record, trait)]
        blocks.append([textwrap.fill(one, 100, subsequent_indent="  ") for one in lines])
        for columns in (number_columns(tables, trait), chromosome_columns(tables, trait)):
            rows = [[f"  {first}", *rest] for first, *rest in zip(*columns.values(), strict=True)]
            blocks.append(aligned([list(columns), *rows], 1) if rows else [])
    return blocks


def evidence_line(tables: Mapping[str, pa.Table], record: Row, trait: str) -> str:
    found = {
        row["parameter"]: row
        for row in rows_of(tables, "qtl_parameters", trait)
        if not row["chromosome"]
    }
    factor, sentences = record["qtl_posterior"][trait]["log10_bayes_factor"], []
    if loci := found.get("loci"):
        sentences.append(f"{trait} has {loci['estimate']:.1f} QTL on average.")
    if share := found.get("variance_explained"):
        sentences.append(
            f"{'They explain' if loci else f'The QTL of {trait} explains'} {share['estimate']:.1%} "
            f"of the variance (95% from {share['lower'] or 0:.1%} to {share['upper'] or 0:.1%})."
        )
    if factor["value"] is not None:
        error = f" ± {factor['mcse']:.3f}" if factor["mcse"] else ""
        sentences.append(
            f"The log10 Bayes factor for {'any' if loci else 'one'} QTL against none is "
            f"{BOUNDS[factor['bound']]}{factor['value']:.2f}{error}."
        )
    return " ".join(sentences)


def prior_line(record: Row, trait: str) -> str:
    settings, priors = (
        record["config"]["qtl"]["posterior"],
        record["qtl_posterior"][trait]["priors"],
    )
    shown = [f"{name} {rounded(value, 3)}" for name, value in priors.items()]
    if settings["loci"] == "unknown":
        shown.insert(0, f"expected_loci {settings['expected_loci']:g}")
    scale = ", on normal scores in the trait's units" * record["config"]["qtl"]["normal_scores"]
    return f"Priors{scale}: {', '.join(shown)}. Bayes factors depend on those of the effects."


def rows_of(tables: Mapping[str, pa.Table], name: str, trait: str) -> list[Row]:
    rows = tables[name].to_pylist() if name in tables else []
    return [row for row in rows if row["trait"] == trait]


def number_columns(tables: Mapping[str, pa.Table], trait: str) -> dict[str, list[str]]:
    rows = rows_of(tables, "qtl_number", trait)
    notable = [row["loci"] for row in rows if row["posterior"] >= NOTABLE] or [0]
    rows = rows[max(notable[0] - 1, 0) : notable[-1] + 1]
    return {
        "Number of QTL": [str(row["loci"]) for row in rows],
        "prior": [f"{row['prior']:.3f}" for row in rows],
        "posterior": [f"{row['posterior']:.3f}" for row in rows],
        "Bayes factor over one fewer": list(map(_factor, rows)),
    }


def _likeliest_chromosomes(tables: Mapping[str, pa.Table], trait: str) -> list[Row]:
    """The first, and any others that the records make likelier to hold a locus."""
    rows = sorted(rows_of(tables, "qtl_chromosomes", trait), key=lambda row: -row["probability"])
    return rows[:1] + [row for row in rows[1:] if row["probability"] > max(row["prior"], NOTABLE)]


def chromosome_columns(
    tables: Mapping[str, pa.Table], trait: str, most: int = MOST_CHROMOSOMES
) -> dict[str, list[str]]:
    rows = _likeliest_chromosomes(tables, trait)[:most]

    def with_interval(row: Row, name: str) -> str:
        values = [row[f"{name}{end}"] for end in ("", "_lower", "_upper")]
        if None in values:
            return ""
        texts = [f"{one:.1f}" if name == "position" else rounded(one, 3) for one in values]
        return "{} ({} to {})".format(*texts)

    titles = {"position": "cM (95%)", "additive": "additive (95%)", "dominance": "dominance (95%)"}
    return {
        "Chromosome": [row["chromosome"] for row in rows],
        "P(QTL)": [f"{row['probability']:.3f}" for row in rows],
        "Bayes factor": list(map(_factor, rows)),
    } | {
        title: [with_interval(row, name) for row in rows]
        for name, title in titles.items()
        if name in rows[0]
    }


def _factor(row: Row) -> str:
    value, error, bound = (row[f"bayes_factor{end}"] for end in ("", "_mcse", "_bound"))
    return BOUNDS[bound] + " ± ".join(filter(None, [rounded(value, 3), rounded(error, 2)]))
