"""Labels that differ by accident, and labels that stand for no value."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Longs
from genevalcli.io.faults import refuse
from genevalcli.io.labels import may_hold, raw_bytes
from genevalcli.io.table import Table, to_flags

# What databases, spreadsheets, R and Python write for nothing.
NO_VALUE = (
    r"#?n[/.]?a\.?|<na>|nan|null|\(null\)|\\n|missing|unk|unknown|-9{2,}(?:[.,]0*)?|\?+"
    r"|#\w[\w/]*[!?]|#nv|#{3,}"
)
_DECORATION = r"^['0]+|'$|[.,]0+$|[\s\pZ\pC]"
# UTF-8 that was read as Windows-1252: a lead byte, then a continuation byte.
_MOJIBAKE = r"[Â-ß][\x{80}-\x{bf}€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"


def matching(labels: pa.Array, pattern: str) -> Flags:
    """The labels that match a pattern from end to end, in any letter case."""
    return to_flags(pc.match_substring_regex(labels, f"(?i)^(?:{pattern})$"))


def undecorated(labels: pa.Array) -> pa.Array:
    """Labels without letter case, leading zeros, `.0`, spaces, and faults of encoding."""
    content = raw_bytes(labels)
    if content.max(initial=0) > 127:
        labels = pc.utf8_lower(pc.utf8_normalize(_without_mojibake(labels), "NFKC"))
    else:
        labels = pc.ascii_lower(labels)
    if content.view(np.int8).min(initial=127) <= ord(" ") or may_hold(labels, b"'.,"):
        labels = pc.replace_substring_regex(labels, _DECORATION, "")
    return pc.ascii_ltrim(labels, "0")


def earlier_twins(cores: pa.Array, start: int = 0) -> tuple[Longs, Longs]:
    """The labels from `start` on whose core an earlier label has too, and that earlier label."""
    group = pc.index_in(cores, cores[start:]).fill_null(-1).to_numpy()
    members = np.flatnonzero(group >= 0)[::-1]
    first = np.zeros(len(cores) - start, np.int64)
    first[group[members]] = members
    later = np.arange(start, len(cores))
    earlier = first[group[start:]]
    return later[earlier != later], earlier[earlier != later]


def refuse_respelt(
    table: Table, column: str, labels: pa.Array, distinct: pa.Array, otherwise: str
) -> None:
    """Stop on a class label that is spelt in two ways. `otherwise` says how to keep both."""
    twins = np.column_stack(earlier_twins(undecorated(distinct)))
    first_row = pc.index_in(distinct, labels).to_numpy() if len(twins) else np.zeros(0, int)

    def describe(pair: Longs) -> str:
        code, other = pair
        return (
            f"{table.where(first_row[code])}, column '{column}': '{distinct[code]}' looks like "
            f"'{distinct[other]}' on line {table.lines[first_row[other]]}, but would be "
            "another level."
        )

    refuse(twins, describe, f"Spell each label one way or, {otherwise}.")


def _without_mojibake(labels: pa.Array) -> pa.Array:
    garbled = pc.match_substring_regex(labels, _MOJIBAKE)
    mended = [re.sub(r"[^\x00-\x7f]+", _mend, one) for one in labels.filter(garbled).to_pylist()]
    return pc.replace_with_mask(labels, garbled, pa.array(mended, pa.string()))


def _mend(run: re.Match[str]) -> str:
    with suppress(UnicodeError):
        return b"".join(c.encode("latin1" if c <= "ÿ" else "cp1252") for c in run[0]).decode()
    return run[0]
