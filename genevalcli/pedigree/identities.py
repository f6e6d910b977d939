"""IDs that are probably not what they seem."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Longs
from genevalcli.errors import InputError
from genevalcli.io.faults import Faults, refuse
from genevalcli.io.labels import may_hold
from genevalcli.io.lookalikes import NO_VALUE, earlier_twins, matching, undecorated
from genevalcli.io.table import Table

VERBATIM = "if the IDs are as they should be, set `verbatim: true` under `pedigree`"

UNKNOWN = rf"{NO_VALUE}|00+|0[.,]0*|-[19](?:[.,]0*)?|[-_.*–—]+|none|nil|not known"
_HEADING = (
    r"(?:animal|sire|dam|father|mother)(?:[ _.]?id)?|id|(?:grand )?totals?:?|\(\d+ rows?.*\)|# .*"
)

Where = Callable[[int], str]


def refuse_doubtful_ids(ids: pa.Array, listed: int, founders: Longs, where: Where) -> None:
    """Stop on an ID that looks like a placeholder, a heading, or another ID.

    The first `listed` IDs have rows, `founders` have no known parent, and `where` gives the first
    mention of any.
    """
    with Faults() as faults:
        faults.check(_refuse_non_animals, ids, listed, founders, where)
        if listed < len(ids):
            faults.check(_refuse_twins, ids, listed, where)


def _refuse_non_animals(ids: pa.Array, listed: int, founders: Longs, where: Where) -> None:
    """A row of its own proves nothing: programs add one for every parent that they meet."""
    suspects = founders[matching(ids.take(founders), f"{UNKNOWN}|{_HEADING}|0")]
    names = ids.take(suspects)
    unknown = matching(names, UNKNOWN) | (matching(names, "0") & (suspects >= listed))
    with Faults() as faults:
        faults.check(
            refuse,
            suspects[unknown],
            lambda code: (
                f"{where(code)}: '{ids[code]}' looks like a code for unknown, not like an animal."
            ),
            f"Add it to `pedigree.unknown` or, {VERBATIM}.",
        )
        refuse(
            suspects[matching(names, _HEADING)],
            lambda code: f"{where(code)}: '{ids[code]}' looks like a heading, not like an animal.",
            f"Remove the line or, {VERBATIM}.",
        )


def id_cores(ids: pa.Array) -> pa.Array:
    """What is left of IDs without the changes that programs make to them."""
    cores = undecorated(ids)
    if may_hold(cores, b"x"):  # R's make.names turns 12-3 into X12.3.
        cores = pc.replace_substring_regex(cores, r"^x0*(\d)", r"\1")
    if may_hold(cores, b"."):
        cores = pc.replace_substring_regex(cores, r"[-/]", ".")
    if may_hold(cores, b"?"):  # A letter that a code page lacked.
        cores = pc.replace_substring_regex(cores, r"[^\x00-\x7f]", "?")
    return cores


def _refuse_twins(ids: pa.Array, listed: int, where: Where) -> None:
    twins = np.column_stack(earlier_twins(id_cores(ids), listed))

    def describe(pair: Longs) -> str:
        code, other = pair
        return (
            f"{where(code)}: '{ids[code]}' has no pedigree row, but looks like '{ids[other]}' "
            f"({where(other)})."
        )

    refuse(
        twins,
        describe,
        "Spell each ID one way (spreadsheets drop leading zeros, and R adds X or .0) or, if these "
        "are different animals, give each a pedigree row.",
    )


def refuse_header_as_row(table: Table, columns: Sequence[pa.Array]) -> None:
    """Stop on a first row of three words above IDs that are not words."""
    animal, sire, dam = (column[:50] for column in columns)
    words = (  # Arrow would take milliseconds to compile a pattern of all the letters.
        [bool(re.fullmatch(r"[^\W\d_](?:[^\W\d]|[ .])+", one or "")) for one in column.to_pylist()]
        for column in (animal, sire, dam)
    )
    if len(animal) > 5 and all(one[0] and sum(one) == 1 for one in words):
        raise InputError(
            f"{table.where(0)}: `{animal[0]} {sire[0]} {dam[0]}` looks like a heading, not like an "
            f"animal. Remove the line or `columns` or, {VERBATIM}."
        )
