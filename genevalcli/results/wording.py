"""What the summaries of all commands share."""

import textwrap
from pathlib import Path
from typing import Any


def closed(blocks: list[list[str]], record: dict[str, Any], folder: Path | None) -> str:
    """Blocks of lines, then the run's warnings and where its files are."""
    blocks.append(warning_lines(record))
    if folder:
        blocks.append([f"Results are in {folder} ({record['seconds']['total']:.1f} s)."])
    return paragraphs(blocks)


def paragraphs(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)


def wrapped(*sentences: str) -> list[str]:
    return [textwrap.fill(one, 100, subsequent_indent="  ") for one in sentences]


def warning_lines(record: dict[str, Any]) -> list[str]:
    return wrapped(*(f"Warning: {text}" for text in record["warnings"]))


def count_lines(counts: dict[str, Any]) -> list[str]:
    by_trait = ", ".join(f"{trait} {count:,}" for trait, count in counts["observations"].items())
    lines = [
        f"Records: {counts['records_used']:,} used of {counts['records_read']:,} ({by_trait})."
    ]
    lines += outcome_lines(counts)
    for note in counts["notes"]:
        action = note["action"].replace("own level", "given a level of their own")
        scope = f" for {note['trait']}" if note["trait"] else ""
        lines.append(f"  {note['records']:,} {action}{scope}: {note['reason']}")
    if "animals" in counts:
        lines.append(
            f"Pedigree: {counts['animals']:,} animals, {counts['inbred_animals']:,} inbred."
        )
        remarks = {
            "parents_without_a_row": "parents had no row and were added as founders",
            "recorded_animals_added": "recorded animals were not in it and were added as founders",
            "repeated_pedigree_rows": "repeated rows were merged",
            "clones": "clones share the value of their original",
            "groups": "groups stand for unknown parents",
        }
        lines += [f"  {counts[key]:,} {text}" for key, text in remarks.items() if counts[key]]
    return lines


def outcome_lines(counts: dict[str, Any]) -> list[str]:
    return [
        f"  {trait}: " + ", ".join(f"{kind} ({count:,})" for kind, count in kinds.items() if count)
        for trait, kinds in counts.get("outcomes", {}).items()
    ]


def rounded(value: float | None, digits: int = 5) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def aligned(rows: list[list[str]], text_columns: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if at < text_columns else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
