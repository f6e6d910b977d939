"""The levels of a random effect, on each record and in their relationship."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Longs
from genevalcli.config.schema import OwnRelationship
from genevalcli.io.labels import rows_among
from genevalcli.io.table import to_flags
from genevalcli.model.dense_relationships import dominance, read_triplets, supplied
from genevalcli.model.levels import class_codes, own_labels
from genevalcli.model.records import Records
from genevalcli.model.relationship import Relationship, RootedRelationship
from genevalcli.pedigree.inheritance import Inheritance


@dataclass(frozen=True)
class Slots:
    """The columns that give an effect's levels, and the records that each must serve."""

    columns: list[str]
    needed: list[Flags]
    omit: bool  # whether a record without a value goes without, or gets a level of its own


@dataclass(frozen=True)
class RandomLevels:
    codes: list[Longs]  # by slot and record; -1 for none
    relationship: Relationship
    labels: pa.Array  # of the levels that are reported
    shown: Longs  # and where those are
    groups: pa.Array | None = None  # the labels of the leading levels, if those are groups
    inheritance: Inheritance | None = None  # of its levels, if they are the pedigree's
    checksums: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def independent_levels(records: Records, slots: Slots) -> RandomLevels:
    codes, labels = class_codes(records.table, slots.columns, slots.needed)
    labels = pa.concat_arrays([labels, give_own_levels(records, slots, codes, len(labels))])
    return RandomLevels(
        codes, Relationship.independent(len(labels)), labels, np.arange(len(labels))
    )


def pedigree_levels(
    records: Records, slots: Slots, inheritance: Inheritance, with_dam: bool
) -> RandomLevels:
    """`with_dam` says that the two slots are an animal and the dam that reared it."""
    pedigree = records.pedigree
    assert pedigree
    animals = [records.animals[column] for column in slots.columns]
    codes = [np.full(len(one), -1) for one in animals]
    dams_of = np.zeros(0, np.int64)
    if with_dam and not slots.omit:
        # A dam unknown to both files is still her progeny's parent, and the same on each record.
        animal, dam = animals
        orphans = slots.needed[1] & (dam < 0) & (animal >= 0) & (pedigree.parents[animal, 1] < 0)
        dams_of, codes[1][orphans] = np.unique(animal[orphans], return_inverse=True)
    waiting = Slots(
        slots.columns,
        [rows & (one < 0) for rows, one in zip(slots.needed, animals, strict=True)],
        slots.omit,
    )
    unrelated = len(give_own_levels(records, waiting, codes, len(dams_of)))

    original, inheritance = inheritance, inheritance.with_founders(dams_of, unrelated)
    groups = inheritance.groups
    first = groups + len(dams_of) + unrelated
    codes = [
        np.where(known >= 0, first + known, np.where(added >= 0, groups + added, -1))
        for known, added in zip(animals, codes, strict=True)
    ]
    relationship = RootedRelationship(*inheritance.root(), inheritance.variances())
    if inheritance.base and inheritance.base.kind == "fixed":
        relationship.groups, relationship.from_groups = groups, inheritance.from_groups
        assert original.base
        sizes = np.bincount(original.base.of_parent.ravel() + 1)[1:]
        relationship.group_sizes = np.append(sizes, 2 * unrelated)[:groups]
    labels = inheritance.base.labels if inheritance.base else None
    shown = first + pedigree.genotype
    return RandomLevels(codes, relationship, pedigree.ids, shown, labels, inheritance)


def dominance_levels(records: Records, slots: Slots) -> RandomLevels:
    pedigree = records.pedigree
    assert pedigree
    genotypes = np.array([records.animals[column] for column in slots.columns])
    known = (genotypes >= 0) & np.array(slots.needed)
    numbered = np.full(genotypes.shape, -1)
    animals, numbered[known] = np.unique(genotypes[known], return_inverse=True)
    codes = list(numbered)
    own = give_own_levels(records, slots, codes, len(animals))
    relationship, first = dominance(pedigree.parents, animals, len(own))
    labels = pa.concat_arrays([pedigree.named(animals), own])
    codes = [np.where(one < 0, -1, first + one) for one in codes]
    return RandomLevels(codes, relationship, labels, first + np.arange(len(labels)))


def supplied_levels(
    records: Records, slots: Slots, source: OwnRelationship, folder: Path
) -> RandomLevels:
    table, ids, lower = read_triplets(source, folder)
    codes = []
    for column, needed in zip(slots.columns, slots.needed, strict=True):
        labels = records.table.text(column)
        codes.append(rows_among(labels, ids))
        records.table.refuse(
            needed & (codes[-1] < 0) & to_flags(labels.is_valid()),
            column,
            f"is not in {table.name}",
            "Add it there, or leave its records out with `data.keep`.",
        )
    unrelated = len(give_own_levels(records, slots, codes, len(ids)))
    relationship = supplied(table.name, lower, bool(source.inverse), unrelated)
    return RandomLevels(codes, relationship, ids, np.arange(len(ids)), checksums=table.checksums)


def give_own_levels(records: Records, slots: Slots, codes: list[Longs], first: int) -> pa.Array:
    """Number the records that need a level and have none from `first` on, and label them."""
    labels = [pa.array([], pa.string())]
    for column, needed, own in zip(slots.columns, slots.needed, codes, strict=True):
        fresh = np.flatnonzero(needed & (own < 0) & (not slots.omit))
        own[fresh] = first + np.arange(len(fresh))
        first += len(fresh)
        labels.append(own_labels(records.table, column, fresh))
    return pa.concat_arrays(labels)
