"""From a pedigree table to a checked, sorted pedigree."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Longs
from genevalcli.config.schema import PedigreeSource
from genevalcli.errors import LISTED, InputError, listing
from genevalcli.io.labels import encode
from genevalcli.io.table import Table, to_flags
from genevalcli.pedigree.ancestry import LoopError, inbreeding, parents_first
from genevalcli.pedigree.identities import refuse_doubtful_ids
from genevalcli.pedigree.reading import ROLE_NAMES

# Beyond this, Mendelian sampling variances vanish in rounding and A has no inverse.
MAX_INBREEDING = 1 - 1e-9


@dataclass(frozen=True)
class Pedigree:
    """Animals with parents before progeny. A parent is an index, or -1 if unknown."""

    ids: pa.Array
    sire: Longs
    dam: Longs
    inbreeding: Floats
    counts: dict[str, int]

    def __len__(self) -> int:
        return len(self.sire)


def build_pedigree(
    table: Table, source: PedigreeSource, records: Table, columns: Collection[str]
) -> tuple[Pedigree, dict[str, Longs]]:
    """Check and sort a pedigree, and find in it the animals that `columns` of `records` name.

    Animals without a row become founders. A record that names no animal gets the index -1.
    """
    named = [table.text(role, source.unknown) for role in ROLE_NAMES]
    nameless = to_flags(named[0].is_null())
    has_parent = to_flags(pc.or_(named[1].is_valid(), named[2].is_valid()))
    table.refuse(
        nameless & has_parent,
        "animal",
        "means unknown, so this row has parents but no animal",
        "Fill in the ID or, if it is a real one, set `pedigree.unknown` without it.",
    )
    named += [records.text(column, source.unknown) for column in columns]
    all_codes, ids = encode(pa.chunked_array(named))
    animal, sires, dams, *recorded = np.split(all_codes, np.cumsum(list(map(len, named)))[:-1])
    listed = int(animal.max()) + 1
    if not listed:
        raise InputError(f"{table.name} names no animal.")
    in_pedigree = int(all_codes[: 3 * len(table)].max()) + 1

    def first_mention(code: int) -> str:
        at = int(np.argmax(all_codes == code))
        if at < 3 * len(table):
            return table.where(at % len(table))
        return records.where((at - 3 * len(table)) % len(records))

    refuse_doubtful_ids(ids, listed, first_mention)
    for column, codes in zip(columns, recorded, strict=True):
        if not ((codes >= 0) & (codes < in_pedigree)).any():
            raise InputError(
                f"No ID in column '{column}' of {records.name} (such as "
                f"'{records.text(column)[0]}') is in {table.name} (such as '{ids[0]}'). "
                "Check that both files use the same IDs."
            )

    row = np.full(len(ids) + 1, -1)  # each animal's first row; the last entry serves the unknown
    row[animal[::-1]] = np.arange(len(table))[::-1]
    row[-1] = -1
    _refuse_contradictions(table, ids, animal, sires, dams, row)
    if not source.monoecious:
        _refuse_both_sexes(table, ids, sires, dams)
    sire, dam = (np.append(parents, -1)[row[:-1]] for parents in (sires, dams))
    try:
        order = parents_first(sire, dam)
    except LoopError as loop:
        raise _loop_fault(table, ids, row, loop.animals) from None

    rank = np.full(len(ids) + 1, -1)
    rank[order] = np.arange(len(ids))
    ids, sire, dam = ids.take(order), rank[sire[order]], rank[dam[order]]
    coefficients = inbreeding(sire, dam)
    if coefficients.max() > MAX_INBREEDING:
        worst = int(coefficients.argmax())
        raise InputError(
            f"{table.where(row[order[worst]])}: '{ids[worst]}' is inbred to within 1e-9 of 1, so "
            "it cannot be told from its parents. Give such a line one ID."
        )
    counts = {
        "animals": len(ids),
        "parents_without_a_row": in_pedigree - listed,
        "recorded_animals_added": len(ids) - in_pedigree,
        "repeated_pedigree_rows": int((animal >= 0).sum()) - listed,
        "inbred_animals": int(np.count_nonzero(coefficients)),
    }
    found = {column: rank[codes] for column, codes in zip(columns, recorded, strict=True)}
    return Pedigree(ids, sire, dam, coefficients, counts), found


def _refuse_contradictions(
    table: Table, ids: pa.Array, animal: Longs, sires: Longs, dams: Longs, row: Longs
) -> None:
    first = row[animal]
    clashes = np.flatnonzero((animal >= 0) & ((sires != sires[first]) | (dams != dams[first])))

    def parents(at: int) -> str:
        sire, dam = (f"'{ids[code]}'" if code >= 0 else "unknown" for code in (sires[at], dams[at]))
        return f"sire {sire} and dam {dam}"

    if len(clashes):
        lines = [
            f"{table.where(at)}: '{ids[animal[at]]}' has {parents(at)}, but {parents(first[at])} "
            f"on line {table.lines[first[at]]}."
            for at in clashes[:LISTED]
        ]
        raise InputError(
            listing(lines, len(clashes), "\n")
            + "\nKeep the right row or, if two animals share an ID, rename one."
        )


def _refuse_both_sexes(table: Table, ids: pa.Array, sires: Longs, dams: Longs) -> None:
    as_sire, as_dam = np.zeros((2, len(ids) + 1), bool)
    as_sire[sires] = as_dam[dams] = True
    both = np.flatnonzero((as_sire & as_dam)[:-1])
    if len(both):
        lines = [
            f"{table.where(int(np.argmax(sires == code)))}: '{ids[code]}' is a sire here and a dam "
            f"on line {table.lines[np.argmax(dams == code)]}."
            for code in both[:LISTED]
        ]
        raise InputError(
            listing(lines, len(both), "\n")
            + "\nCorrect the rows or, if one individual can be both, as in many plants, set "
            "`monoecious: true` under `pedigree`."
        )


def _loop_fault(table: Table, ids: pa.Array, row: Longs, loop: Longs) -> InputError:
    steps = [
        f"  line {table.lines[row[animal]]}: '{ids[animal]}' has the parent '{ids[parent]}'"
        for animal, parent in zip(loop[:50], np.roll(loop, -1), strict=False)
    ]
    if len(loop) > len(steps):
        steps.append(f"  and {len(loop) - len(steps):,} more")
    return InputError(
        "\n".join([f"{table.name}: '{ids[loop[0]]}' is its own ancestor.", *steps])
        + "\nCorrect one of these rows. An ID that was used twice is the usual cause."
    )
