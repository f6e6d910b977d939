"""From a pedigree table to a checked, sorted pedigree."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Longs, Longs2
from genevalcli.config.schema import PedigreeSource
from genevalcli.errors import InputError, Key
from genevalcli.io.damage import refuse_damaged
from genevalcli.io.equal_rows import first_of_each
from genevalcli.io.faults import Faults, refuse
from genevalcli.io.hashing import encode_ids
from genevalcli.io.lookalikes import refuse_respelt
from genevalcli.io.stack import Stack
from genevalcli.io.table import Table
from genevalcli.machine import in_background
from genevalcli.pedigree.ancestry import LoopError, parents_first
from genevalcli.pedigree.births import refuse_impossible_births
from genevalcli.pedigree.clones import merge_clones
from genevalcli.pedigree.identities import VERBATIM, refuse_doubtful_ids, refuse_header_as_row
from genevalcli.pedigree.reading import SAMPLES, PedigreeTable, base_codes, read_pedigree


@dataclass(frozen=True)
class Pedigree:
    """Genotypes with parents before progeny. Clones share one genotype."""

    source: PedigreeTable
    ids: pa.Array  # of the genotypes, and then of the further clones
    genotype: Longs  # of each ID
    parents: Longs2  # by genotype: the sire and the dam, or -1 if unknown
    row: Longs  # by genotype: its row of the table, or -1
    coded: Longs2 | None  # by genotype and parent: the group or metafounder written, or -1
    counts: dict[str, int]

    def __len__(self) -> int:
        return len(self.parents)

    def births(self) -> Floats | None:
        """By genotype, as decimal years. None if the config names no column of them."""
        births = self.source.births
        return None if births is None else np.append(births, np.nan)[self.row]

    def origins(self, column: str) -> pa.Array:
        """By genotype, a column that says where unknown parents come from. Null without a row."""
        table = self.source.table
        labels = table.text(column)
        if not self.source.verbatim:
            lacking = np.zeros(len(table) + 1, bool)
            lacking[self.row[(self.parents < 0).any(axis=1)]] = True
            distinct = labels.filter(lacking[:-1]).unique().drop_null()
            otherwise = "if both are meant, set `verbatim: true` under `pedigree`"
            refuse_respelt(table, column, labels, distinct, otherwise)
        return labels.take(pa.array(self.row, mask=self.row < 0))

    def named(self, genotypes: Longs) -> pa.Array:
        """IDs, null for -1."""
        return self.ids.take(pa.array(genotypes, mask=genotypes < 0))

    def where(self, genotype: int) -> str:
        table, row = self.source.table, self.row[genotype]
        return table.where(row) if row >= 0 else table.name


class PedigreeLoader:
    """Reads the table while the caller reads the records, and reports all its faults together."""

    def __init__(
        self, source: PedigreeSource, folder: Path, extra: Mapping[Key, str] | None = None
    ) -> None:
        self._source, self._faults = source, Faults()
        self._table = in_background(partial(read_pedigree, source, folder, extra, self._faults))

    def finish(
        self,
        records: Stack | None = None,
        columns: Collection[str] = (),
        samples: Table | None = None,
    ) -> tuple[Pedigree, dict[str, Longs]]:
        with self._faults:
            return build_pedigree(self._table(), self._source, records, columns, samples)


def build_pedigree(
    read: PedigreeTable,
    source: PedigreeSource,
    records: Stack | None = None,
    columns: Collection[str] = (),
    samples: Table | None = None,
) -> tuple[Pedigree, dict[str, Longs]]:
    """Check and sort a pedigree, and find in it the genotypes that `columns` of `records` name.

    Animals without a row become founders. A record that names no animal gets the index -1.
    `samples` has one column, of the genotyped animals, which are found under the key `SAMPLES`.
    """
    table = read.table
    codes = base_codes(source)
    unknown = [*source.unknown, *codes]
    own_columns = [*read.roles.values(), *filter(None, [source.clone_of])]
    named = [read.ids(column, unknown) for column in own_columns]
    others: list[tuple[Any, str]] = [(records, column) for column in columns] if records else []
    others += [(samples, samples.header[0])] if samples else []
    named += [origin.text(column, unknown) for origin, column in others]
    origins = [*((table, column) for column in own_columns), *others]
    starts = np.cumsum([0, *map(len, named)])
    all_codes, ids = encode_ids(named)
    animal, sires, dams, *rest = np.split(all_codes, starts[1:-1])
    keys = [*columns, *[SAMPLES] * bool(samples)]
    recorded = dict(zip(keys, rest[len(own_columns) - 3 :], strict=True))
    listed = int(animal.max()) + 1
    if not listed:
        raise InputError(f"{table.name} names no animal.")
    in_pedigree = int(all_codes[: starts[len(own_columns)]].max()) + 1
    before_samples = int(all_codes[: starts[-2]].max()) + 1 if samples else len(ids)
    # Each animal's first row. The last entry serves the unknown.
    row = np.full(len(ids) + 1, -1, np.int32)
    row[animal[::-1]] = np.arange(len(table), dtype=np.int32)[::-1]
    row[-1] = -1

    @cache
    def first_places() -> Longs:
        return first_of_each(all_codes + 1)[1:]

    def first_mention(code: int) -> str:
        at = first_places()[code]
        part = int(np.searchsorted(starts, at, "right")) - 1
        return origins[part][0].where(at - starts[part])

    with Faults() as faults:
        faults.check(
            table.refuse,
            (animal < 0) & ((sires >= 0) | (dams >= 0)),
            read.roles["animal"],
            "means unknown, so this row has parents but no animal",
            "Fill in the ID or, if it is a real one, set `pedigree.unknown` without it.",
        )
        if samples:
            fault, remedy = "stands for an unknown parent or a group", "Remove the sample."
            faults.check(samples.refuse, recorded[SAMPLES] < 0, samples.header[0], fault, remedy)
        if not source.verbatim:
            for (origin, column), labels in zip(origins, named, strict=True):
                if origin is not samples:  # Those were checked as they were read.
                    faults.check(refuse_damaged, origin, column, labels, VERBATIM)
            faults.check(refuse_header_as_row, table, named[:3])
            founders = np.flatnonzero(np.append((sires < 0) & (dams < 0), True)[row[:-1]])
            faults.check(refuse_doubtful_ids, ids, listed, founders, first_mention)
        for (origin, column), found in zip(others, recorded.values(), strict=True):
            faults.check(_refuse_strangers, table, origin, column, ids, found, in_pedigree)
        faults.check(_refuse_contradictions, table, ids, animal, sires, dams, row)
        faults.check(refuse_impossible_births, read, row, [sires, dams])
        ortet = np.append(np.arange(len(ids)), -1)
        if source.clone_of:
            ortet, row = merge_clones(
                table, ids, animal, np.column_stack([sires, dams]), rest[0], row
            )
            sires, dams = ortet[sires], ortet[dams]
        if not (source.monoecious or source.selfing_rate or source.kind == "sire-mgs"):
            faults.check(_refuse_both_sexes, table, ids, sires, dams)
        sire, dam = (np.append(parents, -1)[row[:-1]] for parents in (sires, dams))
        try:
            order = parents_first(sire, dam)
        except LoopError as loop:
            raise _loop_fault(table, ids, row, loop.animals) from None

    order, clones = order[ortet[order] == order], order[ortet[order] != order]
    rank = np.full(len(ids) + 1, -1, np.int32)
    rank[order] = np.arange(len(order))
    rank = rank[ortet]
    shown = np.concatenate([order, clones])
    counts = {
        "animals": len(ids),
        "parents_without_a_row": in_pedigree - listed,
        "recorded_animals_added": before_samples - in_pedigree,
        **({"genotyped_animals_added": len(ids) - before_samples} if samples else {}),
        "repeated_pedigree_rows": int((animal >= 0).sum()) - listed,
        "clones": len(clones),
    }
    parents = np.empty((len(order), 2), np.int64)
    parents[:, 0], parents[:, 1] = rank[sire[order]], rank[dam[order]]
    del sire, dam, ortet
    coded = _coded_parents(read, codes, animal, row)[order] if codes else None
    ids = ids if (shown[1:] > shown[:-1]).all() else ids.take(shown)
    pedigree = Pedigree(read, ids, rank[shown], parents, row[order], coded, counts)
    return pedigree, {column: rank[found] for column, found in recorded.items()}


def _coded_parents(read: PedigreeTable, codes: list[str], animal: Longs, row: Longs) -> Longs2:
    written = []
    first = first_of_each(animal + 1)[animal + 1]
    for role in ("sire", "dam"):
        found = (
            pc.index_in(read.ids(read.roles[role], ()), pa.array(codes)).fill_null(-1).to_numpy()
        )
        written.append(np.append(found, -1))
        read.table.refuse(
            (animal >= 0) & (found != found[first]),
            read.roles[role],
            f"differs from the {role} on an earlier row of this animal",
            "Keep the right row.",
        )
    return np.column_stack(written)[row[:-1]]


def _refuse_strangers(
    table: Table, records: Stack | Table, column: str, ids: pa.Array, found: Longs, in_pedigree: int
) -> None:
    if found.max() >= 0 and not ((found >= 0) & (found < in_pedigree)).any():
        place = f"column '{column}' of " * isinstance(records, Stack)
        raise InputError(
            f"No ID in {place}{records.name} (such as '{ids[found.max()]}') is "
            f"in {table.name} (such as '{ids[0]}'). Check that both files use the same IDs."
        )


def _refuse_contradictions(
    table: Table, ids: pa.Array, animal: Longs, sires: Longs, dams: Longs, row: Longs
) -> None:
    first = row[animal]
    clashes = np.flatnonzero((animal >= 0) & ((sires != sires[first]) | (dams != dams[first])))

    def parents(at: int) -> str:
        sire, dam = (f"'{ids[code]}'" if code >= 0 else "unknown" for code in (sires[at], dams[at]))
        return f"sire {sire} and dam {dam}"

    refuse(
        clashes,
        lambda at: (
            f"{table.where(at)}: '{ids[animal[at]]}' has {parents(at)}, but {parents(first[at])} "
            f"on line {table.lines[first[at]]}."
        ),
        "Keep the right row or, if two animals share an ID, rename one.",
    )


def _refuse_both_sexes(table: Table, ids: pa.Array, sires: Longs, dams: Longs) -> None:
    as_sire, as_dam = np.zeros((2, len(ids) + 1), bool)
    as_sire[sires] = as_dam[dams] = True
    both = np.flatnonzero((as_sire & as_dam)[:-1])
    if len(both):
        sire_row, dam_row = (first_of_each(parents + 1)[1:] for parents in (sires, dams))
        refuse(
            both,
            lambda code: (
                f"{table.where(sire_row[code])}: '{ids[code]}' is a sire here and a dam on line "
                f"{table.lines[dam_row[code]]}."
            ),
            "Correct the rows or, if one individual can be both, as in many plants, set "
            "`monoecious: true` under `pedigree`.",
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
