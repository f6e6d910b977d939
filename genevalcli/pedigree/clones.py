"""Clones and identical twins, which share one genotype."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Longs, Longs2
from genevalcli.errors import InputError
from genevalcli.io.table import Table


def merge_clones(
    table: Table, ids: pa.Array, animal: Longs, parents: Longs2, clone_of: Longs, row: Longs
) -> tuple[Longs, Longs]:
    """The original of every ID, and `row` with each original's row chosen among its clones'.

    Any of a clone's rows may give the parents, and those that do must agree.
    """
    ortet = np.append(np.arange(len(ids)), -1)
    cloned = np.flatnonzero((animal >= 0) & (clone_of >= 0))
    ortet[animal[cloned]] = clone_of[cloned]
    direct = ortet.copy()
    for _ in range(len(ids).bit_length()):  # A clone of a clone.
        ortet = ortet[ortet]
    faulty = (direct[animal[cloned]] != clone_of[cloned]) | (direct[ortet] != ortet)[animal[cloned]]
    if faulty.any():
        at = cloned[faulty.argmax()]
        raise InputError(
            f"{table.where(at)}: '{ids[animal[at]]}' has no single original, because its rows "
            "disagree or the clones form a circle. Name one original for them all."
        )

    rows = np.flatnonzero(animal >= 0)
    original, parents = ortet[animal[rows]], ortet[parents[rows]]
    known = (parents >= 0).sum(axis=1)
    # Later assignments win: the row with most parents, and among those the original's own.
    preferred = np.lexsort((original == animal[rows], known))
    best = np.full(len(row), -1)
    best[original[preferred]] = preferred
    clashes = ((parents >= 0) & (parents != parents[best[original]])).any(axis=1)
    if clashes.any():
        at = clashes.argmax()
        raise InputError(
            f"{table.where(rows[at])}: '{ids[animal[rows[at]]]}' has other parents than its clone "
            f"on line {table.lines[rows[best[original[at]]]]}. Give the same ones, or none."
        )
    return ortet, np.where(best >= 0, rows[best], row)
