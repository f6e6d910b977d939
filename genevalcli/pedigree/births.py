"""The order of births in a pedigree."""

import re
from collections.abc import Sequence

import numpy as np

from genevalcli.compiled import Longs
from genevalcli.io.faults import refuse
from genevalcli.pedigree.reading import PedigreeTable


def birth_column(header: Sequence[str]) -> str | None:
    """The first column whose name says that it holds years or dates of birth."""
    names = r"born|[yd]ob|b?year|birth(year|date)?|(year|date)ofbirth"
    return next(
        (one for one in header if re.fullmatch(names, re.sub(r"[\W_]", "", one.lower()))), None
    )


def refuse_impossible_births(read: PedigreeTable, row: Longs, parents: list[Longs]) -> None:
    """Stop if an animal is born before its parent.

    Each of `parents` has an entry for each row of the table. `row` gives each animal's row or -1,
    and ends in a -1 for the unknown parent.
    """
    table, years = read.table, read.births
    if years is None:
        return
    cases = []
    for role, codes in enumerate(parents):
        parent_row = row[codes]
        parent_born = np.append(years, np.nan)[parent_row]
        early = np.flatnonzero(years < parent_born)
        # A bare year may be any day of that year.
        early = early[(years[early] % 1 > 0) | (years[early] + 1 <= parent_born[early])]
        cases.append(np.column_stack([early, parent_row[early], np.full(len(early), role)]))
    animal, born = read.ids(read.roles["animal"], ()), table.text(read.born or "")

    def describe(case: Longs) -> str:
        own, parent, role = case
        return (
            f"{table.where(own)}: '{animal[own]}' is born in {born[own]}, before its "
            f"{('sire', 'dam')[role]} '{animal[parent]}' ({born[parent]}, on line "
            f"{table.lines[parent]})."
        )

    found = np.concatenate(cases)
    refuse(
        found[np.argsort(found[:, 0], kind="stable")],
        describe,
        "Correct the date or the parent, or leave the date empty. An ID that was used twice is "
        "a common cause.",
    )
