"""What the page opens with: can this run be trusted, and what went into it."""

from dataclasses import dataclass

from genevalcli.errors import counted, listing
from genevalcli.report.blocks import fixed
from genevalcli.report.run import Run
from genevalcli.results.genotype_summary import genotype_lines
from genevalcli.results.qtl_summary import cross_lines, scan_line
from genevalcli.results.summary import verdict_lines
from genevalcli.results.wording import count_lines

MOST_NAMED = 3


@dataclass(frozen=True)
class Verdict:
    kind: str
    title: str
    state: str  # good, check or bad
    headline: str
    how: str
    figures: list[tuple[str, str]]
    attention: list[str]
    counts: list[tuple[str, list[str]]]  # a sentence, and the remarks under it
    version: str


def verdict(run: Run, found: list[str]) -> Verdict:
    """`found` is what the other sections want looked at."""
    record, counts = run.record, run.record["counts"]
    attention, traits = [*record["warnings"], *found], list(counts["observations"])
    scan = record["method"] == "qtl"
    ended = "Finished" if scan else "Converged"
    state, headline = "good", f"{ended}, with no warnings"
    if not record["converged"]:
        state, headline = "bad", "Did not converge: do not select on these results"
    elif attention:
        state, headline = "check", f"{ended}, with {counted(len(attention), 'point')} to check"

    figures = [
        (f"{counts['records_used']:,}", "records used"),
        (f"{counts['records_dropped']:,}", "records left out"),
    ]
    if run.components:  # In GBLUP, the pedigree's animals without genotypes have no values.
        values = run.tables["breeding_values"]
        lacking = min(values[f"ebv_{name}"].null_count for name in run.components)
        figures.append((f"{len(values) - lacking:,}", "animals evaluated"))
    if genotypes := counts.get("genotypes"):
        figures.append((f"{genotypes['animals']:,}", "genotyped"))
    if scan and record["config"]["qtl"]["permutations"]:
        peaks = sum(row["significant"] for row in run.rows("qtl_peaks"))
        figures.append((str(peaks), "significant peak" + "s" * (peaks != 1)))
    shares = [row for row in run.rows("genetic_parameters") if row["parameter"] == "heritability"]
    if len(shares) == 1:
        given = " (given)" * (record["method"] == "blup")
        figures.append((fixed(shares[0]["estimate"]), f"heritability{given}"))
    elif len(traits) > 1:
        figures.append((str(len(traits)), "traits"))

    lines: list[tuple[str, list[str]]] = []
    for line in count_lines(counts) + genotype_lines(counts) + cross_lines(counts):
        if line.startswith(" "):
            lines[-1][1].append(line.strip())
        else:
            lines.append((line, []))
    if counts["notes"]:
        lines[0][1].append("record_notes.csv gives the line of each.")
    return Verdict(
        kind="QTL scan" if scan else "Genetic evaluation",
        title=listing(traits[:MOST_NAMED], len(traits)).replace(", and ", " and "),
        state=state,
        headline=headline,
        how=scan_line(record) if scan else " ".join(verdict_lines(record)),
        figures=figures,
        attention=attention,
        counts=lines,
        version=record["versions"]["geneval"],
    )
