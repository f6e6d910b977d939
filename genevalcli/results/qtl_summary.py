"""The closing summary of a QTL scan."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from genevalcli.errors import counted, listing
from genevalcli.results.qtl_posterior_summary import Row, posterior_blocks
from genevalcli.results.wording import aligned, closed, count_lines, rounded

CROSSES = {"backcross": "a backcross", "f2": "an F2"}
ALGORITHMS = {"em": "EM", "haley-knott": "Haley-Knott regression"}
MOST_PEAKS = 24


def summarise_scan(tables: Mapping[str, pa.Table], record: Row, folder: Path | None) -> str:
    counts = count_lines(record["counts"]) + cross_lines(record["counts"])
    if errors := len(tables["qtl_typing_errors"]):
        counts.append(f"  {counted(errors, 'call')} likely wrong, in qtl_typing_errors.csv")
    notes = [*threshold_lines(tables, record), effect_line(record)]
    notes = [textwrap.fill(one, 100, subsequent_indent="  ") for one in notes]
    blocks = [[scan_line(record), *counts], _peaks(tables), notes]
    return closed(blocks + posterior_blocks(tables, record), record, folder)


def scan_line(record: Row) -> str:
    settings = record["config"]["qtl"]
    return (
        f"Scanned {CROSSES[settings['cross']]} by {ALGORITHMS[settings['algorithm']]} at "
        f"{counted(record['counts']['cross']['positions'], 'position')}, with "
        f"{counted(settings['permutations'], 'permutation')}."
    )


def cross_lines(counts: Row) -> list[str]:
    if not (cross := counts.get("cross")):
        return []
    remarks = {
        "typed_without_a_record": "typed individuals have no record that is used",
        "mapped_without_a_column": "markers of the map are not in the genotypes",
    }
    return [
        f"Genotypes: {counted(cross['markers'], 'marker')} on "
        f"{counted(cross['chromosomes'], 'chromosome')}, {cross['share_typed']:.1%} typed.",
        *(f"  {cross[key]:,} {text}" for key, text in remarks.items() if cross[key]),
    ]


def thresholds(tables: Mapping[str, pa.Table], record: Row) -> dict[str, float]:
    """By trait, at the config's significance. Empty without permutations."""
    level = record["config"]["qtl"]["significance"]
    rows = tables["qtl_thresholds"].to_pylist()
    known = [row for row in rows if row["lod"] is not None]
    return {row["trait"]: row["lod"] for row in known if row["significance"] == level}


def threshold_lines(tables: Mapping[str, pa.Table], record: Row) -> list[str]:
    settings, lines = record["config"]["qtl"], []
    by = "how much is typed" if settings["strata"].lower() == "auto" else settings["strata"]
    for trait, lod in thresholds(tables, record).items():
        sizes = record["qtl"]["strata"][trait]
        within = f", from permutations within strata by {by} ({listing(sizes)})" * (len(sizes) > 1)
        level = f"{100 * settings['significance']:g}%"
        lines.append(f"The {level} genome-wide threshold for {trait} is LOD {lod:.2f}{within}.")
    return lines or ["Without permutations there is no threshold, and any peak may be chance."]


def effect_line(record: Row) -> str:
    codes = [f"'{one}'" for one in record["qtl"]["codes"]]
    if len(codes) == 2:
        return f"The additive effect is genotype {codes[1]} less genotype {codes[0]}."
    return (
        f"The additive effect is half of genotype {codes[2]} less {codes[0]}, and dominance is "
        f"{codes[1]} less their midpoint."
    )


def notable_peaks(tables: Mapping[str, pa.Table]) -> list[Row]:
    """The significant ones, and each trait's highest, in the table's order."""
    rows = tables["qtl_peaks"].to_pylist()
    best = {row["trait"]: row for row in sorted(rows, key=lambda row: row["lod"])}
    return [row for row in rows if row["significant"] or row is best[row["trait"]]]


def _peaks(tables: Mapping[str, pa.Table]) -> list[str]:
    peaks = notable_peaks(tables)
    effects = [name for name in ("additive", "dominance") if name in peaks[0]]
    rows = [["Peaks", "chromosome", "cM", "interval", "LOD", "P"]]
    rows[0] += [*(title for name in effects for title in (name, "se")), "variance", ""]
    for row in peaks[:MOST_PEAKS]:
        sizes = [(rounded(row[name], 4), rounded(row[f"se_{name}"], 3)) for name in effects]
        rows.append(
            [
                f"  {row['trait']}", row["chromosome"], f"{row['position']:.1f}",
                f"{row['lod_lower']:.1f} to {row['lod_upper']:.1f}", f"{row['lod']:.3f}",
                rounded(row["p_value"], 2), *(cell for pair in sizes for cell in pair),
                f"{row['variance_explained']:.1%}",
                "not significant" * (row["significant"] is False),
            ]
        )  # fmt: skip
    more = len(peaks) - MOST_PEAKS
    return aligned(rows, 2) + [f"  and {more:,} more, in qtl_peaks.csv"] * (more > 0)
