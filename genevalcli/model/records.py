"""The records that enter the model, and an account of those that do not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from genevalcli.compiled import Flags, Flags2, Floats2, Longs
from genevalcli.config.schema import MAX_TRAITS, Config, DataSource
from genevalcli.errors import InputError, Key, SettingError, listing
from genevalcli.io.labels import encode, encode_sorted
from genevalcli.io.stack import Stack
from genevalcli.io.table import Table, match_name, to_flags
from genevalcli.model.data_files import DataFile, Note, Reader, read_data_file
from genevalcli.model.needs import Need, animal_columns, individual_column, needs
from genevalcli.model.screening import used_columns
from genevalcli.model.trait_values import trait_values
from genevalcli.model.traits import Traits
from genevalcli.pedigree.reading import SAMPLES, role_of

if TYPE_CHECKING:
    from genevalcli.genomic.genotypes import Genotypes
    from genevalcli.pedigree.building import Pedigree, PedigreeLoader

ACTIONS = {"drop": "dropped", "own-level": "own level", "omit": "effect omitted"}
# The chance below which values that always agree within an animal are taken to be copies.
COPIED = 1e-8


@dataclass(frozen=True)
class Records:
    table: Stack
    traits: Traits
    response: Floats2  # NaN where missing or dropped; as `TraitValues.numbers`
    limits: dict[int, Floats2]  # by censored trait: the lower and the upper limit of each record
    pedigree: "Pedigree | None"
    animals: dict[str, Longs]  # by column: each record's genotype in the pedigree, or -1
    rows_read: int
    notes: list[Note]
    checksums: dict[str, str]
    genotypes: "Genotypes | None" = None

    @cached_property
    def observed(self) -> Flags2:
        return ~np.isnan(self.response)

    def using(self, traits: Sequence[int]) -> Flags:
        return self.observed[:, traits].any(axis=1)


def read_records(config: Config, folder: Path, reader: Reader = DataSource.read) -> Records:
    required = needs(config)
    columns = used_columns(config, required)
    loader = None
    if config.pedigree:
        from genevalcli.pedigree.building import PedigreeLoader

        loader = PedigreeLoader(config.pedigree, folder, _breed_columns(config))
    sources = config.data_sources.items()
    files = [read_data_file(key, one, columns, folder, reader) for key, one in sources]
    unknown = {column: codes for need in required for column, codes in need.unknown.items()}
    table = Stack([one.table for one in files], unknown=unknown)
    notes = [note for one in files for note in one.notes]
    traits, response, limits, held = _response(config, files, table, notes)

    parental = _parents_from_pedigree(config, required, table)
    for need in required:
        _check_columns(need, files, traits, held, parental)
    pedigree, panel, genotypes = None, None, None
    animals: dict[str, Longs] = {}
    inputs: list[Table | Genotypes] = [*table.tables]
    if config.genotypes:
        from genevalcli.genomic.formats.reading import read_panel
        from genevalcli.model.genotyped import genotypes_of

        panel = read_panel(config.genotypes, folder)
    if loader:
        samples = panel.samples if panel else None
        table, pedigree, animals = _with_pedigree(config, loader, table, parental, samples)
        inputs.append(pedigree.source.table)
    if panel:
        sampled = animals.pop(SAMPLES, None)
        genotypes = genotypes_of(config, folder, table, panel, pedigree, sampled)
        inputs.append(genotypes)

    _apply_missing_rules(table, response, traits, required, notes)
    for trait, absent in zip(traits.names, np.isnan(response).all(axis=0), strict=True):
        if absent:
            reasons = "; ".join(sorted({note.reason for note in notes})) or "it is always missing"
            raise InputError(f"{table.name} leaves no record of '{trait}': {reasons}.")
    used = ~np.isnan(response).all(axis=1)
    records = Records(
        table=table.take(used),
        traits=traits,
        response=response if used.all() else response[used],
        limits={trait: one[:, used] for trait, one in limits.items()},
        pedigree=pedigree,
        animals={column: found[used] for column, found in animals.items()},
        rows_read=sum(one.rows_read for one in files),
        notes=notes,
        checksums={name: digest for one in inputs for name, digest in one.checksums.items()},
        genotypes=genotypes,
    )
    _refuse_copied_traits(config, records)
    return records


def noted(table: Stack, rows: Flags, trait: str | None, action: str, reason: str) -> list[Note]:
    return [
        Note(part.name, part.lines[rows[at]], trait, action, reason)
        for part, at in table.parts()
        if rows[at].any()
    ]


def _response(
    config: Config, files: list[DataFile], table: Stack, notes: list[Note]
) -> tuple[Traits, Floats2, dict[int, Floats2], Flags2]:
    """The traits, their values and limits, and by file and trait whether the file holds it."""
    listed = [trait.name for trait in config.model.traits]
    unsplit = Traits(listed, config.model.traits)
    chosen = [unsplit.select(one.source.traits, (*one.key, "traits")) for one in files]
    names: list[str] = []
    values: list[np.ndarray] = []
    settings, held = [], []
    categories, limits = {}, {}
    empty = np.ones(len(table), bool)
    for index, trait in enumerate(config.model.traits):
        key: Key = ("model", "traits", index)
        holders = [
            index in own and (one.source.traits is not None or one.table.has(trait.columns[0]))
            for one, own in zip(files, chosen, strict=True)
        ]
        if not any(holders) and files[0].table.has(trait.columns[0]):
            raise SettingError(key, f"'{trait.name}' is in no data file's `traits`. Add it to one.")
        holding = list(compress(files, holders)) or files
        for one, column in product(holding, (*trait.columns, trait.split_by)):
            if column and not one.table.has(column):
                raise SettingError(key, one.table.no_such_column(column))
        real = [value for one in holding for value in one.source.real]
        read = trait_values(trait, key, Stack([one.table for one in holding]), real)
        rows = np.repeat(holders, [len(one.table) for one in files])
        numbers = np.full(len(table), np.nan)
        numbers[rows] = read.numbers
        present = ~np.isnan(numbers)
        empty &= ~present
        parts = {trait.name: numbers}
        if trait.split_by:
            codes = np.full(len(table), -1)
            codes[present], labels = encode_sorted(table.take(present).text(trait.split_by))
            if len(names) + len(labels) > MAX_TRAITS or not len(labels):
                raise SettingError(
                    key,
                    f"'{trait.split_by}' has {len(labels):,} values, and a model may have "
                    f"from 1 to {MAX_TRAITS} traits. Split by a coarser column, from `derive`.",
                )
            notes += noted(
                table,
                present & (codes < 0),
                trait.name,
                "dropped",
                f"no value for {trait.split_by}",
            )
            parts = {
                f"{trait.name}_{label}": np.where(codes == code, numbers, np.nan)
                for code, label in enumerate(labels.to_pylist())
            }
        if repeated := [name for name in parts if name in names]:
            raise SettingError(key, f"'{repeated[0]}' is listed twice. Keep one.")
        for at in range(len(names), len(names) + len(parts)):
            if read.categories is not None:
                categories[at] = read.categories
            if read.limits:
                limits[at] = np.full((2, len(table)), np.nan)
                limits[at][:, rows] = read.limits
        names += parts
        values += parts.values()
        settings += [trait] * len(parts)
        held += [holders] * len(parts)
    for one, holds in zip(files, np.any(held, axis=0), strict=True):
        if not holds:
            raise SettingError(
                one.key, f"{one.table.name} has none of the traits {listing(listed)}."
            )
    notes += noted(table, empty, None, "dropped", "no trait has a value")
    return Traits(names, settings, categories), np.column_stack(values), limits, np.array(held).T


def _parents_from_pedigree(config: Config, required: list[Need], table: Stack) -> dict[str, int]:
    """The columns of sires or dams that the pedigree can supply, and which parent each is."""
    animal, source = individual_column(config), config.pedigree
    if source is None or animal not in animal_columns(config):
        return {}
    sides = {}
    for column in {column for need in required if not need.numeric for column in need.columns}:
        role = {source.sire: "sire", source.dam: "dam"}.get(column, role_of(column))
        # The third column is either the dam or her sire, and must not pass for the other.
        mistaken = role == "dam" and (column.lower() == "mgs") != (source.kind == "sire-mgs")
        lacking = not all(part.has(column) for part in table.tables)
        if role in ("sire", "dam") and lacking and not mistaken:
            sides[column] = int(role == "dam")
    return sides


def _check_columns(
    need: Need, files: list[DataFile], traits: Traits, held: Flags2, parental: dict[str, int]
) -> None:
    used = traits.select(need.traits, (*need.key, "traits"))
    for column in need.columns:
        own = match_name(column, set(traits.columns))
        if own in [traits.columns[trait] for trait in used]:
            raise SettingError(
                need.key,
                f"'{own}' cannot explain itself. Limit this term to the other traits with "
                "`traits:`, or remove it.",
            )
        for one, holds in zip(files, held, strict=True):
            if holds[used].any() and not one.table.has(column) and column not in parental:
                elsewhere = any(other.table.has(column) for other in files)
                advice = " Or limit this term to the other files' traits with `traits:`."
                raise SettingError(need.key, one.table.no_such_column(column) + advice * elsewhere)


def _breed_columns(config: Config) -> dict[Key, str]:
    return {
        ("model", "covariates", index): column
        for index, one in enumerate(config.model.covariates)
        if (column := one.heterosis or one.breed_shares)
    }


def _with_pedigree(
    config: Config,
    loader: "PedigreeLoader",
    table: Stack,
    parental: dict[str, int],
    samples: Table | None,
) -> tuple[Stack, "Pedigree", dict[str, Longs]]:
    from genevalcli.pedigree.inheritance import require_sexes
    from genevalcli.pedigree.structure import within_depth

    pedigree, animals = loader.finish(table, animal_columns(config), samples)
    if config.pedigree and config.pedigree.depth:
        pedigree, animals = within_depth(pedigree, animals, config.pedigree.depth)
    added = {}
    for column, side in parental.items():
        require_sexes(pedigree, f"taking '{column}' from the pedigree")
        parents = np.append(pedigree.parents[:, side], -1)[animals[individual_column(config) or ""]]
        added[column] = pedigree.named(parents)
        for part, at in table.parts():
            if column in animals and not part.has(column):
                animals[column][at] = parents[at]
    return replace(table, added=added), pedigree, animals


def _apply_missing_rules(
    table: Stack, response: Floats2, traits: Traits, required: list[Need], notes: list[Note]
) -> None:
    """Blank the traits of records that lack a term's value, where its rule says so."""
    for need in sorted(required, key=lambda need: ("error", *ACTIONS).index(need.missing)):
        lacking = [
            np.isnan(table.numbers(column))
            if need.numeric
            else to_flags(table.text(column).is_null())
            for column in need.columns
        ]
        if not np.any(lacking):
            continue
        used = traits.select(need.traits, need.key)
        affected = np.any(lacking, axis=0)[:, None] & ~np.isnan(response[:, used])
        rows, reason = affected.any(axis=1), f"no value for {need.name}"
        if need.missing == "error":
            fault = f"leaves '{need.name}' without a value, and it has `missing: error`"
            remedy = "Fill it in, or use `missing: drop`."
            if need.insisted:
                fault = f"is missing, and `{need.key[-1]}` needs it on every record"
                remedy = "Fill it in, or leave the row out with `data.keep`."
            for column, absent in zip(need.columns, lacking, strict=True):
                table.refuse(absent & rows, column, fault, remedy)
        elif need.missing == "drop":
            for trait, dropped in zip(used, affected.T, strict=True):
                response[dropped, trait] = np.nan
                notes += noted(table, dropped, traits.names[trait], "dropped", reason)
        else:
            notes += noted(table, rows, None, ACTIONS[need.missing], reason)


def _refuse_copied_traits(config: Config, records: Records) -> None:
    """Stop if a trait has one value on all rows of each animal while other traits vary."""
    column = individual_column(config)
    if column is None or len(records.traits) < 2:
        return
    animal = records.animals.get(column)
    if animal is None:
        animal, _ = encode(records.table.text(column))
    order = np.argsort(animal, kind="stable")
    for trait, name in enumerate(records.traits.names):
        rows = order[records.observed[order, trait] & (animal[order] >= 0)]
        again = np.flatnonzero(animal[rows[1:]] == animal[rows[:-1]])
        later, earlier = records.response[rows[again + 1]], records.response[rows[again]]
        if not len(again) or (later != earlier)[:, trait].any():
            continue
        _, counts = np.unique(records.response[rows, trait], return_counts=True)
        by_chance = np.sum((counts / len(rows)) ** 2) ** len(again)
        if by_chance < COPIED and not np.array_equal(later, earlier, equal_nan=True):
            first = rows[again[0]]
            raise InputError(
                f"{records.table.where(rows[again[0] + 1])}: '{name}' has the same value on every "
                f"row of each animal (here {records.response[first, trait]:g}, as on line "
                f"{records.table.lines[first]}), so one record would count several times. Keep it "
                "on one row, or in a file of its own: `data: [{file: ..., traits: [...]}, ...]`."
            )
