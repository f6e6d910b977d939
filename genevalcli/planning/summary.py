"""What a design would give, for a person to read."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from genevalcli.errors import counted
from genevalcli.results.summary import MOST_ROWS
from genevalcli.results.wording import aligned

FORMATS = {
    "assumed": ".4g", "se": ".3g", "detectable": ".3g", "difference": ".4g", "power": ".0%",
    "count": ",", "accuracy": ".3f", "replicates_se": ".3g", "replicates_power": ".0%",
    "replicates_accuracy": ".3f",
}  # fmt: skip


def summary(tables: Mapping[str, pa.Table], record: dict[str, Any]) -> str:
    source = f"the expected information ({record['information']})"
    if count := record["replicates"]:
        source += f", and from REML on {counted(count, 'replicate')}"
    blocks = [
        [
            f"A design of {counted(record['counts']['records_used'], 'record')}. Errors are from "
            f"{source}.",
            "Power is that of a test at 5%. A detectable difference has a power of 80%.",
        ]
    ]
    shown = [
        row
        for row in tables["precision"].to_pylist()
        if row["parameter"] not in ("variance_ratio", "phenotypic_variance")
        and (row["parameter"] != "variance" or row["trait1"] == row["trait2"])
    ]
    for row in shown:
        row["parameter"] += f" ({row['effect']})" if row["effect"] else ""
        row["trait"] = ", ".join(dict.fromkeys((row["trait1"] or "", row["trait2"] or "")))
    blocks.append(_block("Parameters", shown[: 2 * MOST_ROWS], "parameter", "trait"))
    if "contrasts" in tables:
        blocks.append(_block("Contrasts", tables["contrasts"].to_pylist(), "contrast", "trait"))
    if "accuracy" in tables:
        rows = tables["accuracy"][:MOST_ROWS].to_pylist()
        blocks.append(_block("Breeding values", rows, "trait", "animals"))
    warnings = [f"Warning: {text}" for text in record["warnings"]]
    blocks.append([textwrap.fill(one, 100, subsequent_indent="  ") for one in warnings])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _block(title: str, rows: list[dict[str, Any]], first: str, second: str) -> list[str]:
    names = [name for name in FORMATS if any(row.get(name) is not None for row in rows)]
    lines = [[title, "", *(name.replace("replicates_", "replicates' ") for name in names), ""]]
    for row in rows:
        cells = ["" if row[name] is None else format(row[name], FORMATS[name]) for name in names]
        lines.append([f"  {row[first]}", row[second], *cells, row.get("note") or ""])
    return aligned(lines, 2)
