"""From the codes that a file has for genotypes to calls."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import combinations

import numpy as np

from genevalcli.compiled import Bytes2, Flags, Longs, Longs2
from genevalcli.config.qtl import QtlSettings
from genevalcli.errors import listing
from genevalcli.qtl.cross import GENOTYPES

# AA, AB, BB, not BB and not AA.
CALLS = np.array([1, 2, 4, 3, 6], np.uint8)
# Where two fit a backcross, as with 1 and 2, they give it the same effect.
CUSTOMARY = [
    ["1", "2", "3", "4", "5"],
    ["0", "1", "2"],
    ["-1", "0", "1"],
    ["A", "H", "B", "D", "C"],
    ["AA", "AB", "BB", "not BB", "not AA"],
]
_ALIASES = {"ba": "ab", "a-": "notbb", "b-": "notaa", "ay": "aa", "by": "bb"}
REMEDY = (
    "Correct the value or, under `qtl`, add a code for no call to `missing`, list the codes of AA, "
    "AB and BB in `codes`, or change `cross`."
)

# Stops if any cell is faulty, given what is wrong with it and the remedy.
Refusal = Callable[[np.ndarray, str, str], None]


def decode(
    cells: Longs2, spellings: list[str], sex_linked: Flags, settings: QtlSettings, refuse: Refusal
) -> tuple[Bytes2, list[str]]:
    """The calls, and the code of each genotype. `cells` are spellings, by marker and individual."""
    missing = {"", *map(_plain, settings.missing)}
    absent = np.array([_plain(one) in missing for one in spellings])
    counts = np.bincount(cells.ravel(), minlength=len(spellings)) * ~absent
    candidates = [settings.codes] if settings.codes else CUSTOMARY
    codes = max(candidates, key=lambda one: counts[_places(spellings, one) >= 0].sum())
    places, typed = np.where(absent, -1, _places(spellings, codes))[cells], ~absent[cells]
    if GENOTYPES[settings.cross] == 3:
        refuse(typed & (places < 0), f"none of the F2's codes {listing(codes)}", REMEDY)
        return CALLS[places] * typed, codes

    # A male's X may be written as a homozygote, so it has a pair of its own.
    calls, names = np.zeros(cells.shape, np.uint8), codes[:2]
    neighbours = [(0, 1), (1, 2)][: len(codes) - 1]
    for markers, pairs in (
        (sex_linked, list(combinations(range(3), 2))),
        (~sex_linked, neighbours),
    ):
        if markers.any():
            own = places[markers]
            tally = np.bincount(own.ravel() + 1, minlength=4)[1:]
            low, high = max(pairs, key=lambda pair: tally[list(pair)].sum())
            calls[markers], names = (own == low) + 2 * (own == high), [codes[low], codes[high]]
    fault = f"impossible in a backcross, whose two genotypes here are {' and '.join(names)}"
    refuse(typed & (calls == 0), fault, f"{REMEDY} An X chromosome must be called X in the map.")
    return calls, names


def _places(spellings: list[str], codes: list[str]) -> Longs:
    """Among the codes, or -1. Letter case counts only where it tells two codes apart."""
    meanings = [_meaning(one) for one in codes]
    known = {one: at for at, one in enumerate(meanings) if meanings.count(one) == 1}
    return np.array(
        [codes.index(one) if one in codes else known.get(_meaning(one), -1) for one in spellings]
    )


def _plain(spelling: str) -> str:
    """1.0 is 1."""
    with suppress(ValueError):
        return f"{float(spelling.replace('−', '-').replace(',', '.')):.15g}"
    return spelling.casefold()


def _meaning(spelling: str) -> str:
    """A/B and BA are AB."""
    plain = re.sub(r"[\s/|]", "", _plain(spelling))
    return _ALIASES.get(plain, plain)
