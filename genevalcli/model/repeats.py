"""Rows of the records that are identical in every column of their file."""

import numpy as np

from genevalcli.compiled import Longs
from genevalcli.config.sources import RecordSource
from genevalcli.io.equal_rows import first_equal_row, may_repeat
from genevalcli.io.faults import refuse
from genevalcli.io.table import Table, to_flags


def identical_rows(table: Table, animal: str | None, source: RecordSource) -> Longs:
    """The rows that repeat an earlier one.

    Two eggs can weigh the same, so repeats can be records. But where no other row repeats an
    `animal`, they are more likely a slip, and the config must say which is meant.
    """
    rows = np.flatnonzero(may_repeat(list(table.columns.values())))
    if not len(rows) or table.whole_rows is None:
        return rows[:0]
    originals = rows[first_equal_row(table.whole_rows(table.lines[rows]))]
    pairs = np.column_stack([rows, originals])[rows != originals]
    if len(pairs) and animal and source.identical_rows is None:
        _refuse_if_the_only_repeats(table, animal, pairs)
    return pairs[:, 0]


def _refuse_if_the_only_repeats(table: Table, animal: str, pairs: Longs) -> None:
    ids = table.text(animal)
    named = to_flags(ids.is_valid())
    pairs = pairs[named[pairs[:, 0]]]
    if len(ids.drop_null().unique()) + len(pairs) == named.sum():
        refuse(
            pairs,
            lambda pair: (
                f"{table.where(pair[0])}: the row of '{ids[pair[0]]}' is identical to line "
                f"{table.lines[pair[1]]}."
            ),
            "No animal has two different records, so these may be copies. Say which is meant, "
            "with `identical_rows: drop` or `identical_rows: keep` under `data`.",
        )
