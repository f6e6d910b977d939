"""All that a report is made from."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from genevalcli.progress import Courses

if TYPE_CHECKING:
    from genevalcli.report.curve_fits import CurveFits
    from genevalcli.report.residuals import BinnedCheck, NormalCheck

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """The tables and the record, and the little that only the fit itself could give."""

    tables: dict[str, pa.Table]
    record: dict[str, Any]
    courses: Courses = field(default_factory=dict)
    residuals: "Sequence[NormalCheck | BinnedCheck] | None" = None
    by_generation: pa.Table | None = None  # the trend, where there are no years of birth
    curve_fits: "CurveFits | None" = None

    def rows(self, table: str) -> list[Row]:
        """Empty if the run has no such table."""
        return self.tables[table].to_pylist() if table in self.tables else []

    @property
    def indices(self) -> list[str]:
        return list(self.record.get("indices") or ())

    @property
    def components(self) -> list[str]:
        """Those worth a breeder's look: indices first, and of a curve its summaries or height."""
        from genevalcli.results.trend import components_of

        if "breeding_values" not in self.tables:
            return []
        names = components_of(self.tables["breeding_values"])
        if "curves" in self.tables:
            shape = [one for one in names if re.search(r"_L[1-9]\d*$", one)]
            names = [one for one in names if one not in shape]
            names.sort(key=lambda one: one.endswith("_L0"))
        summaries = self.record.get("nonlinear_curve", {}).get("summaries", [])
        names.sort(key=lambda one: one not in summaries)
        return list(dict.fromkeys([*self.indices, *names]))


def grouped(rows: Sequence[Row], *keys: str) -> dict[Any, list[Row]]:
    """By one key's value, or by a tuple of several, in order of appearance."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        values = tuple(row[key] for key in keys)
        groups.setdefault(values if len(keys) > 1 else values[0], []).append(row)
    return groups


def column(rows: Sequence[Row], name: str) -> list[float]:
    return [float("nan") if row.get(name) is None else row[name] for row in rows]
