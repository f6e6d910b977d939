"""What the closing summary says of the markers' effects."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.results.wording import wrapped

MOST_TRAITS = 6


def marker_lines(tables: Mapping[str, pa.Table], record: dict[str, Any]) -> list[str]:
    if not (markers := record.get("markers")):
        return []
    if not markers["tests"]:
        return wrapped(f"Marker effects have no p-values: {markers['why_untested']}")
    table, threshold = tables["marker_effects"], markers["threshold"]
    lines = [f"Markers with p < {threshold:.2g}, which is 0.05 over their number"]
    for trait in list(markers["inflation"])[:MOST_TRAITS]:
        own = table.filter(pc.equal(table["trait"], trait))
        best = own.take([pc.index(own["p_value"], pc.min(own["p_value"])).as_py()]).to_pylist()[0]
        passed = pc.sum(pc.less(own["p_value"], threshold)).as_py()
        lines.append(
            f"  {trait}: {passed:,}; the least p is {best['p_value']:.2g}, at {best['marker']}"
        )
    return lines
