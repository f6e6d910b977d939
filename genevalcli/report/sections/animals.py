"""The animals at the ends of each ranking."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Longs
from genevalcli.report.blocks import Bar, Block, Gallery, Section, Table, decimals, fixed, number
from genevalcli.report.run import Row, Run, column, grouped

HIGHEST, LOWEST, ON_INDEX, MOST_PARTS = 10, 3, 20, 5
IDENTITY = ("animal", "sex", "born", "sire")
MINOR = ("Sire", "SE", "PTA", "Progeny", "Records")


def extremes(values: Floats, count: int) -> Longs:
    """The rows of the highest values, best first. Of equal ones the earlier comes first."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(0, np.int64)
    at = max(len(known) - count, 0)
    rows = np.flatnonzero(values >= np.partition(known, at)[at])
    return rows[np.argsort(-values[rows], kind="stable")[:count]]


def base_sentence(run: Run) -> str:
    base = (run.record.get("genetic_base") or {}).get("description") or run.record["base"]
    return f"The base is {base}." if base else ""


def top_animals(run: Run) -> Section | None:
    if not run.components:
        return None
    values = run.tables["breeding_values"]
    blocks: list[Block] = [
        f"Estimated breeding values (EBV). {base_sentence(run)} Whether high or low is better "
        "depends on the trait. breeding_values.csv has every animal."
    ]
    for name in run.indices:
        blocks += _on_index(run, values, name)
    traits = [_on_trait(values, name) for name in run.components if name not in run.indices]
    return Section("Top animals", [*blocks, Gallery(traits, 4)])


def _on_index(run: Run, values: pa.Table, name: str) -> Iterator[Table]:
    index = run.record["indices"][name]
    best = values.take(extremes(-1.0 * values[f"rank_{name}"].to_numpy(), ON_INDEX)).to_pylist()
    parts = {
        f"EBV {one}": _alike(best, f"ebv_{one}") for one in list(index["weights"])[:MOST_PARTS]
    }
    columns = {
        "Rank": [f"{row[f'rank_{name}']:,}" for row in best],
        **_columns(best, name),
        **parts,
    }
    note = f"The best of {index['candidates']:,} candidates."
    yield Table.of(name, columns, 1 + len(IDENTITY), note, [*MINOR, "Born", *parts])

    own = grouped(run.rows("selection_index"), "index")[name]
    keys = {"weight": "Weight", "desired_gain": "Desired gain", "genetic_sd": "Genetic SD"}
    columns = {"Trait": [row["trait"] for row in own]} | {
        title: [number(row[key]) for row in own]
        for key, title in (keys | {"response": "Response"}).items()
    }
    note = "The response is what selecting candidates with an intensity of 1 should gain."
    yield Table.of(f"{name}: weights and expected response", columns, 1, note)


def _on_trait(values: pa.Table, name: str) -> Table:
    own = values[f"ebv_{name}"].to_numpy()
    best = extremes(own, HIGHEST)
    worst = [row for row in extremes(-own, LOWEST)[::-1] if row not in best]
    shown = values.take(np.array([*best, *worst], np.int64)).to_pylist()
    table = Table.of(name, _columns(shown, name), len(IDENTITY), minor=MINOR)
    if np.isfinite(own).sum() == len(shown):
        return table
    return replace(table, rows=[*table.rows[: len(best)], None, *table.rows[len(best) :]])


def _columns(rows: list[Row], name: str) -> dict[str, Sequence[str | Bar]]:
    places = decimals(column(rows, f"ebv_{name}"))
    return {
        **{
            key.capitalize(): ["" if row.get(key) is None else str(row[key]) for row in rows]
            for key in IDENTITY
        },
        "EBV": _alike(rows, f"ebv_{name}"),
        "SE": [fixed(one, places) for one in column(rows, f"se_{name}")],
        "RBV": _alike(rows, f"rbv_{name}"),
        "PTA": _alike(rows, f"pta_{name}"),
        "Reliability": [
            Bar(one, text=fixed(one)) if np.isfinite(one) else ""
            for one in column(rows, f"rel_{name}")
        ],
        "Progeny": [fixed(one, 0) for one in column(rows, "progeny")],
        "Records": [fixed(one, 0) for one in column(rows, f"records_{name}")],
    }


def _alike(rows: list[Row], name: str) -> list[str]:
    values = column(rows, name)
    return [fixed(one, decimals(values)) for one in values]
