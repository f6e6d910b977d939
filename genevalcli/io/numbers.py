"""Numbers as people and spreadsheets write them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats

_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class AmbiguousNumberError(Exception):
    def __init__(self, row: int) -> None:
        self.row = row


def parse_numbers(text: pa.Array, delimiter: str | None, decimal: str | None) -> Floats:
    """The values of a text column, NaN where a cell is null or is not a number."""
    if decimal == "." or (decimal is None and delimiter != ";"):
        with suppress(pa.ArrowInvalid):
            return _floats(text)
    text = pc.replace_substring(text, "−", "-")
    mark = decimal or _decimal_mark(text, delimiter)
    other = "," if mark == "." else "."
    separator = rf"[{other}'’ \x{{a0}}\x{{202f}}]"
    grouped = rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$"
    ungrouped = pc.replace_substring_regex(text, separator, "")
    text = pc.if_else(pc.match_substring_regex(text, grouped), ungrouped, text)
    text = pc.if_else(pc.match_substring(text, other), None, pc.replace_substring(text, mark, "."))
    return _floats(pc.if_else(pc.match_substring_regex(text, _PLAIN), text, None))


def _floats(text: pa.Array) -> Floats:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)


def _decimal_mark(text: pa.Array, delimiter: str | None) -> str:
    """The mark that the column proves to be decimal. `1,234` alone proves nothing."""
    proofs, doubts = {}, {}
    for mark in ".,":
        last = pc.match_substring_regex(text, rf"^[^{mark}]*[{mark}]\d+([eE][+-]?\d+)?$")
        doubts[mark] = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
        proofs[mark] = last.true_count - doubts[mark].true_count
    if any(proofs.values()):
        mark = max(proofs, key=proofs.__getitem__)
        # One value such as 12,345 among 12.5 and 13.1 is as likely a slip as twelve thousand.
        doubtful = doubts["," if mark == "." else "."]
        both_marks = pc.match_substring_regex(text, r"\d[.,]\d{3}[.,]\d").true_count
        if both_marks or not doubtful.true_count:
            return mark
    else:
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        mark = "," if delimiter == ";" else "."
        doubtful = doubts["," if mark == "." else "."]
        if not doubtful.true_count:
            return mark
    raise AmbiguousNumberError(int(np.argmax(doubtful.fill_null(False).to_numpy(False))))
