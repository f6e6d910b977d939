"""IDs that are probably not what they seem."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import LISTED, InputError, listing
from genevalcli.io.labels import encode
from genevalcli.io.table import to_flags

_PLACEHOLDER = (
    r"(?i)^(0+([.,]0*)?|-[19]+|[-_.*?–—]+|#?n/?a|<na>|nan|null|\\n|none|nil|missing|unk|unknown"
    r"|#\w+[!?])$"
)


def refuse_doubtful_ids(ids: pa.Array, listed: int, where: Callable[[int], str]) -> None:
    """Stop on an ID without a pedigree row that looks like a placeholder or like another ID.

    The first `listed` IDs have rows, and `where` gives the first mention of any.
    """
    if listed == len(ids):
        return
    placeholders = listed + np.flatnonzero(
        to_flags(pc.match_substring_regex(ids[listed:], _PLACEHOLDER))
    )
    if len(placeholders):
        lines = [
            f"{where(code)}: '{ids[code]}' looks like a code for unknown, not like an animal."
            for code in placeholders[:LISTED]
        ]
        raise InputError(
            listing(lines, len(placeholders), "\n")
            + "\nAdd it to `pedigree.unknown` or, if it is an animal, give it a pedigree row."
        )

    core, _ = encode(_without_decoration(ids))
    first = np.empty(core.max() + 1, np.int64)
    first[core[::-1]] = np.arange(len(ids))[::-1]
    twins = listed + np.flatnonzero(first[core[listed:]] != np.arange(listed, len(ids)))
    if len(twins):
        lines = [
            f"{where(code)}: '{ids[code]}' has no pedigree row, but looks like "
            f"'{ids[first[core[code]]]}' ({where(first[core[code]])})."
            for code in twins[:LISTED]
        ]
        raise InputError(
            listing(lines, len(twins), "\n")
            + "\nSpell each ID one way (spreadsheets drop leading zeros) or, if these are "
            "different animals, give each a pedigree row."
        )


def _without_decoration(ids: pa.Array) -> pa.Array:
    """IDs without what differs by accident: letter case, leading zeros, `.0` and spaces."""
    return pc.replace_substring_regex(pc.utf8_lower(ids), r"^['0]+|[.,]0+$|[\s\pZ\pC]", "")
