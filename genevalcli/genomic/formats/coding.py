"""From the numbers that a table or a text file writes to counts of an allele."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from genevalcli.compiled import Floats, Longs, kernel
from genevalcli.errors import InputError, SettingError
from genevalcli.genomic.calls import ALLELE, NO_CALL, Calls
from genevalcli.io.faults import refuse
from genevalcli.io.labels import cleaned
from genevalcli.io.numbers import parse_numbers
from genevalcli.io.table import to_flags

FAULTY = NO_CALL - 1
RANGES = {"0/1/2": (0, 2), "0/1": (0, 1), "-1/0/1": (-1, 1)}
_Text = Annotated[NDArray[np.uint8], 1]
_MINUS, _POINT, _COMMA, _SPACE, _ZERO = b"-., 0"
_KEY = ("genotypes", "missing")


@dataclass(frozen=True)
class Coding:
    name: str = "0/1/2"
    missing: Sequence[str] = ()
    _spellings: dict[bytes, int] = field(default_factory=dict, init=False)  # those met, as units

    def __post_init__(self) -> None:
        low, high = RANGES[self.name]
        for code in self._missing_numbers:
            if low <= code <= high:
                raise SettingError(
                    _KEY, f"{code:g} is a call in the coding {self.name}, so it cannot be missing."
                )

    @cached_property
    def _missing_numbers(self) -> Floats:
        return _numbers(pa.array(self.missing, pa.string()))

    @cached_property
    def of_bytes(self) -> np.ndarray:
        """The units of each character."""
        units = np.full(256, FAULTY, np.uint16)
        units[33:127] = self.of_text(pa.array([chr(one) for one in range(33, 127)]))
        return units

    def of_numbers(self, numbers: np.ndarray) -> np.ndarray:
        """Units, with NaN as missing."""
        low, high = RANGES[self.name]
        inside = (numbers >= low) & (numbers <= high)
        units = np.where(inside, numbers - low, 0) * (2 * ALLELE / (high - low))
        units = np.rint(units, out=units).astype(np.uint16)
        others = numbers[~inside]
        absent = np.isnan(others) | np.isin(others, self._missing_numbers)
        units[~inside] = np.where(absent, NO_CALL, FAULTY)
        return units

    def of_text(self, cells: pa.Array) -> np.ndarray:
        coded = cells.fill_null("").dictionary_encode()
        spellings = cleaned(coded.dictionary)
        numbers = _numbers(spellings)
        units = self.of_numbers(numbers)
        units[np.isnan(numbers)] = FAULTY
        units[to_flags(pc.is_in(spellings, pa.array(["", *self.missing])))] = NO_CALL
        return units[coded.indices.to_numpy()]

    def of_line(self, content: bytes, delimiter: str, count: int) -> np.ndarray:
        """The first cells of a line, each of which the delimiter follows."""
        numbers, starts = np.empty(count), np.zeros(count + 1, np.int64)
        _parse_plain(np.frombuffer(content, np.uint8).copy(), ord(delimiter), numbers, starts)
        units, odd = self.of_numbers(numbers), np.flatnonzero(np.isnan(numbers))
        spans = zip(starts[odd].tolist(), starts[odd + 1].tolist(), strict=True)
        cells = [content[first : stop - 1] for first, stop in spans]
        if new := list(set(cells).difference(self._spellings)):
            self._spellings.update(zip(new, self.of_text(pa.array(new, pa.string())), strict=True))
        units[odd] = [self._spellings[cell] for cell in cells]
        return units

    def refuse_faulty(
        self, units: np.ndarray, describe: Callable[[int, int], tuple[str, str, str, object]]
    ) -> None:
        """`describe` gives the place, animal, marker and value of an entry of `units`."""

        def sentence(entry: np.ndarray) -> str:
            place, animal, marker, value = describe(*entry)
            return (
                f"{place}: '{animal}' has '{str(value)[:40]}' at marker '{marker}', which is not "
                f"a call or dosage in the coding {self.name}."
            )

        if (faulty := units == FAULTY).any():
            others = " or ".join(f"`coding: {one}`" for one in RANGES if one != self.name)
            refuse(
                np.argwhere(faulty),
                sentence,
                "Correct the value or, under `genotypes`, list the code for no call in `missing`, "
                f"or give {others}. Letters must first be turned into counts of one allele.",
            )

    def refuse_other_coding(self, name: str, calls: Calls) -> None:
        """Calls that span one allele and not two would rescale every variance."""
        least, most = NO_CALL, 0
        # Imputed calls stray a little beyond their coding.
        low, high = ALLELE // 2, 3 * ALLELE // 2
        for at in calls.blocks():
            units = calls.of_markers(at).units()
            least, most = min(least, units.min()), max(most, (units * (units != NO_CALL)).max())
            if least < low and most > high:
                return
        if self.name != "0/1" and least < most:
            absent = RANGES[self.name][int(most <= high)]
            raise InputError(
                f"{name}: the coding is {self.name}, but no call is {absent}. Inbred lines coded "
                "0 and 1 need `coding: 0/1` under `genotypes`. If one kind of homozygote is truly "
                "absent, as in a backcross, set `verbatim: true` there."
            )


def _numbers(text: pa.Array) -> Floats:
    """No call is in thousands, so a comma is always a decimal mark."""
    return parse_numbers(pc.replace_substring(text, ",", "."), None, ".")


@kernel
def _parse_plain(content: _Text, delimiter: int, numbers: Floats, starts: Longs) -> None:
    """Cells such as 2, -1 and 0.25, and NaN for any other. It is far quicker than splitting."""
    at = 0
    for cell in range(len(numbers)):
        while content[at] == _SPACE and delimiter != _SPACE:
            at += 1
        negative = content[at] == _MINUS
        at += 1 if negative else 0
        whole, divisor, digits, marked, plain = 0.0, 1.0, 0, False, True
        while content[np.uint64(at)] != delimiter:
            character = np.int64(content[np.uint64(at)])
            if (character >= _ZERO) & (character <= _ZERO + 9):
                whole, digits = 10 * whole + (character - _ZERO), digits + 1
                divisor *= 10 if marked else 1
            else:
                plain &= ((character == _POINT) | (character == _COMMA)) & (not marked)
                marked = True
            at += 1
        at += 1
        starts[cell + 1] = at
        numbers[cell] = (-whole if negative else whole) / divisor if plain and digits else np.nan
