"""The findings of a check, for a person."""

from typing import Any

from genevalcli.errors import counted, listing
from genevalcli.machine import memory_text
from genevalcli.model.genomic_forms import form_text
from genevalcli.results.genotype_summary import genotype_lines
from genevalcli.results.priors import prior_lines
from genevalcli.results.qtl_summary import cross_lines
from genevalcli.results.wording import aligned, outcome_lines


def summarise_check(found: dict[str, Any]) -> str:
    counts = found["counts"]
    if found["method"] == "qtl":
        parts, size = [cross_lines(counts)], counted(counts["cross"]["positions"], "position")
    else:
        parts = [_pedigree(found["pedigree"]), genotype_lines(counts), _classes(found)]
        parts, size = [*parts, prior_lines(found)], counted(counts["equations"], "equation")
    parts = [_records(counts), *parts, _warnings(found), _prediction(found, size)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _records(counts: dict[str, Any]) -> list[str]:
    lines = [f"Records: {counts['records_read']:,} read, {counts['records_used']:,} used"]
    lines += [
        f"  {trait}: {counted(number, 'observation')}"
        for trait, number in counts["observations"].items()
    ]
    lines += outcome_lines(counts)
    for note in counts["notes"]:
        trait = f" for {note['trait']}" if note["trait"] else ""
        lines.append(f"  {note['records']:,} {note['action']}{trait}: {note['reason']}")
    return lines


def _pedigree(pedigree: dict[str, Any] | None) -> list[str]:
    if not pedigree:
        return []
    return [
        f"Pedigree: {counted(pedigree['animals'], 'animal')}, "
        f"{counted(pedigree['generations'], 'generation')} deep, "
        f"mean inbreeding {pedigree['mean_inbreeding']:.4f}",
        f"  parents known: both for {pedigree['both_parents_known']:,}, "
        f"one for {pedigree['one_parent_known']:,}, none for {pedigree['founders']:,}",
        f"  generations known on average: {pedigree['mean_equivalent_generations']:.1f} "
        f"equivalent, {pedigree['mean_complete_generations']:.1f} complete",
    ]


def _classes(found: dict[str, Any]) -> list[str]:
    keys = ["levels", "smallest", "median", "largest", "single_record_levels"]
    rows = [["Records per level", "levels", "fewest", "median", "most", "with one"]]
    rows += [
        [f"  {name} ({kind})", *(f"{sizes[key]:,.10g}" for key in keys)]
        for kind in ("fixed", "random")
        for name, sizes in found[kind].items()
    ]
    return aligned(rows, 1) if len(rows) > 1 else []


def _warnings(found: dict[str, Any]) -> list[str]:
    disconnected = [
        f"'{name}' falls into {one['connected_sets']:,} sets that share no relatives, and breeding "
        "values compare only within a set. Disconnected from the largest, with "
        f"{counted(one['disconnected_records'], 'record')}: "
        f"{listing(one['first_disconnected'], one['disconnected_levels'])}."
        for name, one in found.get("fixed", {}).items()
        if one.get("disconnected_levels")
    ]
    return [f"Warning: {text}" for text in disconnected + found["warnings"]]


def _prediction(found: dict[str, Any], size: str) -> list[str]:
    iterations = found["assumed_iterations"]
    return [
        *(form_text(name, **one) for name, one in found.get("genomic", {}).items()),
        f"Method: {found['method']} ({found['solver']}), {size}",
        f"Expected memory: {memory_text(found['memory_bytes'])}, "
        f"of {memory_text(found['available_memory_bytes'])} available here",
        f"Expected time: {_duration(found['seconds'])} on {counted(found['threads'], 'thread')}"
        + (f", assuming {counted(iterations, 'iteration')}" if iterations else ""),
        f"Ask a scheduler for {found['request_megabytes']} MB and {found['request_minutes']} min.",
    ]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
