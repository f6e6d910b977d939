"""What the `genetic_base` of a run's record does to its breeding values."""

from typing import Any

import numpy as np

from genevalcli.compiled import Floats


def base_shifts(record: dict[str, Any]) -> dict[str, float]:
    """By component: what a run's `base` took from the model's solutions to give `ebv_X`."""
    return (record.get("genetic_base") or {}).get("shift", {})


def published_values(base: dict[str, Any] | None, name: str, values: Floats) -> dict[str, Floats]:
    """A component's `rbv_` and `pta_` columns, from its `ebv_` and the record's `genetic_base`."""
    base, columns = base or {}, {}
    if name in base.get("scale", ()):
        columns[f"rbv_{name}"] = base["mean"] + (base["scale"][name] or np.nan) * values
    if name in base.get("transmitting", ()):
        columns[f"pta_{name}"] = base["transmitting"][name] * values
    return columns
