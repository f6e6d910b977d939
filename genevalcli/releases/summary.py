"""Two releases side by side, for a person to read."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from genevalcli.errors import counted
from genevalcli.inference.comparison import comparison_text
from genevalcli.results.wording import warning_lines

SHOWN = 10
FORMATS = {
    "animals": ",", "correlation": ".4f", "regression": ".3f", "base_change": ".3g",
    "genetic_sd": ".3g", "top_overlap": ".0%", "movement": ".2f", "moved": ",",
}  # fmt: skip
MOVED_FORMATS = {
    "old": ".4g", "new": ".4g", "expected": ".4g", "z": ".1f", "rel_old": ".2f", "rel_new": ".2f",
}  # fmt: skip


def summary(tables: Mapping[str, pa.Table], record: dict[str, Any]) -> str:
    counts, moved = record["counts"], tables["moved_animals"][:SHOWN]
    blocks = [
        f"From {record['old']} to {record['new']}: {counted(counts['common'], 'animal')} in both, "
        f"{counts['new']:,} new and {counts['gone']:,} gone.",
        comparison_text(tables["comparison"].select(["trait", *FORMATS]), False, FORMATS)
        + f"The overlap is that of the highest {record['top']:,} among the animals in both.",
        f"{counted(counts['moved'], 'animal') if len(moved) else 'No animal'} moved more than the "
        f"change in reliability explains (|z| > {record['z_limit']:.1f}).",
    ]
    if len(moved):
        causes = ["other parents" if one else "" for one in moved["other_parents"].to_pylist()]
        shown = moved.select(["animal", "trait", *MOVED_FORMATS]).append_column("", [causes])
        blocks[-1] += f" The furthest:\n{comparison_text(shown, False, MOVED_FORMATS).rstrip()}"
    notes = warning_lines(record)
    if record["passed"] is not None:
        notes.append("Every limit is kept." if record["passed"] else "HOLD THIS RELEASE.")
    blocks.append("\n".join(notes + [f"  {text}" for text in record["broken"]]))
    return "\n\n".join(filter(None, blocks))
