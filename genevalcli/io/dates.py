"""Years and dates in their usual spellings, as decimal years."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Literal

import numpy as np

from genevalcli.compiled import Floats

DateOrder = Literal["day-first", "month-first", "year-first"]

MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip
TIME_OF_DAY = r"(?i)(T|,?\s+)\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?\s*(Z|UTC|[+-]\d\d:?\d*)?$"
LAST_YEAR = 2200
_PLACES: dict[DateOrder, tuple[int, int, int]] = {  # of the year, the month and the day
    "day-first": (2, 1, 0),
    "month-first": (2, 0, 1),
    "year-first": (0, 1, 2),
}


class AmbiguousDateError(Exception):
    def __init__(self, index: int) -> None:
        self.index = index


def parse_years(spellings: Sequence[str], order: DateOrder | None) -> Floats:
    """Decimal years, NaN for what is no date. Without `order`, the dates must prove theirs."""
    parts = [_parts(text) for text in spellings]
    orders = [order] if order else list(_PLACES)
    if not order and any(len(one) == 3 and not one[1].isdecimal() for one in parts):
        orders.remove(
            "year-first"
        )  # 05-Mar-15 is how spreadsheets and databases put the day first.
    readings = np.array([[_year(one, each) for one in parts] for each in orders], float)
    valid = np.isfinite(readings).sum(axis=1)
    best, *rivals = readings[valid == valid.max()]
    for rival in rivals:
        differ = (rival != best) & ~(np.isnan(rival) & np.isnan(best))
        if differ.any():
            raise AmbiguousDateError(int(differ.argmax()))
    return best


def _parts(text: str) -> list[str]:
    if number := re.fullmatch(r"(-?\d{1,4}(?:[.,]\d+)?)|(\d{4})(\d\d)(\d\d)(?:\.0)?", text, re.A):
        return [part.replace(",", ".") for part in number.groups() if part]
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", "", text.lower())
    parts = re.findall(r"[0-9]+|[^-/.,\s0-9年月日]+", text)
    return parts if len(parts) in (2, 3) and max(map(len, parts)) < 10 else []


def _year(parts: list[str], order: DateOrder) -> float:
    if len(parts) == 1:  # A year, or the number of a generation.
        return float(parts[0]) if float(parts[0]) <= LAST_YEAR else np.nan
    if len(parts) == 2 and any(re.fullmatch(r"\d{4}", part) for part in parts):
        parts = [*sorted(parts, key=lambda part: not re.fullmatch(r"\d{4}", part)), "1"]
    if len(parts) != 3:
        return np.nan
    if re.fullmatch(r"\d{4}", parts[0]):
        order = "year-first"
    elif not parts[0].isdecimal():
        order = "month-first"
    elif not parts[1].isdecimal() and (order == "month-first" or len(parts[2]) == 4):
        order = "day-first"
    year, month, day = (parts[place] for place in _PLACES[order])
    try:
        return _decimal_year(date(_full_year(year), _month(month), int(day)))
    except ValueError:
        return np.nan


def _full_year(text: str) -> int:
    """Two digits are the latest such year that is not in the future."""
    if len(text) == 2:
        this_year = date.today().year
        return this_year - (this_year - int(text)) % 100
    if len(text) != 4 or not 1000 <= int(text) <= LAST_YEAR:
        raise ValueError(text)
    return int(text)


def _month(text: str) -> int:
    named = (at for at, name in enumerate(MONTHS, 1) if len(text) > 2 and name.startswith(text))
    return next(named, None) or int(text)


def _decimal_year(day: date) -> float:
    start = date(day.year, 1, 1)
    return day.year + (day - start) / (date(day.year + 1, 1, 1) - start)
