"""What `geneval pedigree` prints."""

from pathlib import Path
from typing import Any

from genevalcli.errors import counted


def summarise(record: dict[str, Any], folder: Path) -> str:
    counts, found = record["counts"], record["pedigree"]
    lines = [
        f"{counted(counts['animals'], 'animal')}: {counted(found['founders'], 'founder')}, "
        f"{counted(found['sires'], 'sire')} and {counted(found['dams'], 'dam')}, up to "
        f"{counted(found['generations'], 'generation')} deep."
    ]
    for key, noun, action in (
        ("parents_without_a_row", "parent", "without a row added as founders"),
        ("repeated_pedigree_rows", "repeated row", "merged"),
        ("animals_pruned", "animal", "pruned"),
    ):
        if counts.get(key):
            lines.append(f"{counted(counts[key], noun)} {action}.")
    lines += [
        f"Inbreeding: mean {found['mean_inbreeding']:.4f}, highest {found['max_inbreeding']:.4f}; "
        f"{counted(found['inbred_animals'], 'animal')} inbred.",
        f"For the {counted(found['reference_animals'], 'animal')} {found['reference_population']}: "
        f"{found['equivalent_generations']:.2f} equivalent generations; {_rate(found, '')}.",
    ]
    if "generation_interval" in found:
        lines.append(
            f"From the trend over births, at {found['generation_interval']:.2f} years a "
            f"generation: {_rate(found, '_from_trend')}."
        )
    return "\n".join([*lines, f"Wrote {', '.join(record['files'])} to {folder}."])


def _rate(found: dict[str, Any], suffix: str) -> str:
    rate, size = found[f"rate_of_inbreeding{suffix}"], found[f"effective_size{suffix}"]
    if rate is None:
        return "too shallow for a rate of inbreeding"
    ending = f"effective size {size:,.1f}" if size else "so no effective size"
    return f"rate of inbreeding {rate:.3%} a generation, {ending}"
