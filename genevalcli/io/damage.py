"""IDs and labels that a spreadsheet or R has rewritten, so that several may have become one."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags
from genevalcli.io.dates import MONTHS
from genevalcli.io.faults import Faults
from genevalcli.io.labels import label_starts, may_hold
from genevalcli.io.lookalikes import matching
from genevalcli.io.stack import Stack
from genevalcli.io.table import Table

SPREADSHEET_DIGITS = 15

_MONTH = "(?:" + "|".join(name[:3] for name in MONTHS) + "|sept|mrz|mai|maj|okt|dez|des)"
_DAY, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:19|20)\d\d"
_DATE = (
    rf"{_DAY}(?:-|\. ?){_MONTH}(?:-\d\d|-{_YEAR})?|{_MONTH}-\d\d"
    rf"|{_DAY}[/.]{_DAY}[/.]{_YEAR}|{_YEAR}-[01]\d-[0-3]\d(?: 00:00:00.*)?"
)


def refuse_damaged(table: Table | Stack, column: str, labels: pa.Array, otherwise: str) -> None:
    """Stop on damage in `labels`, the text of a column. `otherwise` says how to keep them."""
    with Faults() as faults:
        for find, fault in (
            (_in_scientific_notation, "is in the scientific notation of a spreadsheet or R"),
            (_cut_to_15_digits, "ends in the zeros that a spreadsheet puts after 15 digits"),
            (_turned_into_dates, "is what a spreadsheet makes of a label that looks like a date"),
            (_with_lost_letters, "has lost a letter in a change of encoding"),
        ):
            if (damaged := find(labels)) is not None:
                remedy = f"Export the file again with this column as text or, {otherwise}."
                faults.check(table.refuse, damaged, column, fault, remedy)


def _in_scientific_notation(labels: pa.Array) -> Flags | None:
    return matching(labels, r"\d(?:[.,]\d+)?e\+\d+") if may_hold(labels, b"+") else None


def _cut_to_15_digits(labels: pa.Array) -> Flags | None:
    lengths = np.diff(label_starts(labels))
    if lengths.max(initial=0) <= SPREADSHEET_DIGITS:
        return None
    cut = matching(labels, rf"[1-9]\d{{{SPREADSHEET_DIGITS - 1}}}0+")
    if not cut.any():
        return None
    # Whole IDs end in k zeros one time in 10^k, so only many of them are evidence.
    long = matching(labels, rf"[1-9]\d{{{SPREADSHEET_DIGITS},}}")
    distinct_cut, distinct_long = (labels.filter(rows).unique() for rows in (cut, long))
    zeros = (np.diff(label_starts(distinct_cut)) - SPREADSHEET_DIGITS).sum()
    everything_cut = len(distinct_cut) == len(distinct_long) and cut.sum() >= 3
    return (
        cut
        if everything_cut or (zeros >= 6 and 2 * len(distinct_cut) > len(distinct_long))
        else None
    )


def _turned_into_dates(labels: pa.Array) -> Flags | None:
    if not may_hold(labels, b"-/."):
        return None
    dated = matching(labels, _DATE)
    # Where nearly all are dates, as test days are, they are meant.
    return dated if dated.sum() < 0.9 * (len(labels) - labels.null_count) else None


def _with_lost_letters(labels: pa.Array) -> Flags | None:
    return matching(labels, ".*(?:\ufffd|ï¿½).*") if may_hold(labels, b"\xbd") else None
