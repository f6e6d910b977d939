"""From a config and its three kinds of file to a `Cross`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Bytes2, Floats2, Longs
from genevalcli.config.qtl import QtlSettings
from genevalcli.config.schema import Config, DataSource
from genevalcli.errors import InputError, SettingError, counted, listing
from genevalcli.io.faults import refuse
from genevalcli.io.labels import encode_sorted, rows_among
from genevalcli.io.lookalikes import undecorated
from genevalcli.io.stack import Stack
from genevalcli.io.table import Table, match_name
from genevalcli.model.records import Records, noted, read_records
from genevalcli.pedigree.reading import role_of
from genevalcli.qtl import maps, misreadings
from genevalcli.qtl.cross import GENOTYPES, Chromosome, Cross, CrossTrait
from genevalcli.qtl.typings import Typings, checked_ids, read_typings

MOST_FIXED = 1000
LEAST_FREEDOM = 3
ONCE = "A scan takes one record of each individual. Give their mean, or choose with `data.keep`."


@dataclass(frozen=True)
class Inputs:
    cross: Cross
    records: Records
    codes: list[str]  # the file's, by genotype
    checksums: dict[str, str]
    counts: dict[str, Any]
    warnings: list[str]


def read_cross(config: Config, folder: Path) -> Inputs:
    settings = config.qtl
    assert settings
    whole_map, in_cm = maps.read_map(settings, folder)
    typings = read_typings(settings, folder, whole_map)
    records, column = _records(config, settings, folder, typings)
    individual, ids = encode_sorted(records.table.text(column))
    rows = _rows_of_typings(records.table, column, individual, ids, typings)
    warnings = []
    if (untyped := rows < 0).any():
        notes = noted(records.table, untyped[individual], None, "kept", "no row of genotypes")
        records = replace(records, notes=records.notes + notes)
        warnings.append(
            f"{typings.table.name} has no row for {counted(untyped.sum(), 'recorded individual')} "
            f"({listing(ids.filter(untyped).to_pylist())}). They count as untyped at every marker."
        )

    typed = np.array([one in typings.markers for one in whole_map.text("marker").to_pylist()])
    genetic_map = maps.placed(whole_map.take(typed), settings)
    kinds = maps.inheritance(encode_sorted(genetic_map.text("chromosome"))[1].to_pylist())
    sexes = _sexes(records.table, settings, individual)
    left_out = _left_out(kinds, settings, sexes)
    warnings += [
        f"Chromosome {name} is left out, because {reason} `skip_chromosomes: [{name}]` under "
        "`qtl` silences this."
        for name, reason in left_out.items()
    ]
    genetic_map = genetic_map.take(~maps.on_chromosomes(genetic_map, list(left_out)))
    if not len(genetic_map):
        raise InputError(" ".join([f"{whole_map.name} leaves nothing to scan.", *warnings]))
    chromosomes, codes = _chromosomes(genetic_map, kinds, typings, rows, settings)
    calls = np.vstack([one.calls for one in chromosomes])
    if not calls.any():
        raise InputError(f"{typings.table.name} has no call for any individual with a record.")

    traits = _traits(config, records, individual, calls)
    cross = Cross(GENOTYPES[settings.cross], settings.error_rate, chromosomes, ids, traits)
    if not settings.codes:
        misreadings.refuse_other_ratios(cross, codes, typings.table.name)
    misreadings.refuse_reversed_markers(cross, typings.table.name)
    distorted = maps.listed_chromosomes(whole_map.take(typed), settings, "distorted_chromosomes")
    for one in chromosomes:
        if kinds[one.name] == "autosomal" and one.name not in distorted:
            misreadings.refuse_sex_linkage(cross, one, sexes, codes, typings.table.name)
    warnings += misreadings.map_scale_warnings(cross, whole_map.name, in_cm)
    counts = {
        "individuals": len(ids),
        "typed_without_a_record": len(typings.ids) - int((~untyped).sum()),
        "chromosomes": len(chromosomes),
        "markers": len(calls),
        "mapped_without_a_column": int((~typed).sum()),
        "share_typed": round(float(np.mean(calls > 0)), 4),
    }
    files = {one.name: one.checksum for one in (typings.table, whole_map) if one.checksum}
    return Inputs(cross, records, codes, records.checksums | files, counts, warnings)


def _records(
    config: Config, settings: QtlSettings, folder: Path, typings: Typings
) -> tuple[Records, str]:
    """The records, and their column of IDs."""
    named = {"sex": settings.sex, "strata": settings.strata_column}
    further = [settings.sex or "sex", *filter(None, [settings.strata_column])]

    def id_column(header: list[str]) -> str:
        titled = [one for one in header if role_of(one) == "animal" and not settings.id]
        return match_name(typings.id, header) or next(iter(titled), typings.id)

    def read(
        source: DataSource, home: Path, role: str, used: Collection[str], **more: Any
    ) -> Table:
        def select(header: list[str]) -> list[str]:
            return [match_name(one, header) or one for one in (*used, *further, id_column(header))]

        table = source.read(home, role, [*used, typings.id or "id"], select=select, **more)
        if not table.has(id_column(table.header)):
            advice = "The records and the genotypes need a column of IDs with the same title."
            raise SettingError(("qtl", "id"), f"{table.no_such_column(typings.id)} {advice}")
        return table

    records = read_records(config, folder, read)
    first = records.table.tables[0]
    for key, name in named.items():
        if name and not records.table.has(name):
            raise SettingError(("qtl", key), first.no_such_column(name))
    column = id_column(first.header)
    for rows in records.observed.T:
        checked_ids(records.table.take(rows), column, ONCE)
    return records, column


def _rows_of_typings(
    table: Stack, column: str, individual: Longs, ids: pa.Array, typings: Typings
) -> Longs:
    """By individual, or -1."""
    rows, other = rows_among(ids, typings.ids), typings.table
    unclaimed = np.setdiff1d(np.arange(len(other)), rows)
    alike = rows_among(undecorated(ids), undecorated(typings.ids.take(unclaimed)))

    def describe(record: int) -> str:
        row = unclaimed[alike[individual[record]]]
        return (
            f"{table.where(record)}, column '{column}': '{ids[individual[record]]}' looks like "
            f"'{typings.ids[row]}' at {other.where(row)}, but would be another individual."
        )

    doubtful = np.flatnonzero(((rows < 0) & (alike >= 0))[individual])
    refuse(doubtful, describe, "Spell each ID the same way in both files.")
    if (rows < 0).all():
        raise InputError(
            f"No ID in column '{column}' of {table.name} (such as '{ids[0]}') is in {other.name} "
            f"(such as '{typings.ids[0]}'). Check that both files use the same IDs."
        )
    return rows


def _sexes(records: Stack, settings: QtlSettings, individual: Longs) -> dict[str, Longs]:
    """The individuals of each. Those of a record that gives none are under the empty name."""
    if not records.has(column := settings.sex or "sex"):
        return {"": individual}
    sexes, names = encode_sorted(pc.utf8_upper(records.text(column).fill_null("")))
    return {name: np.unique(individual[sexes == at]) for at, name in enumerate(names.to_pylist())}


def _left_out(
    kinds: dict[str, str], settings: QtlSettings, sexes: Collection[str]
) -> dict[str, str]:
    """The chromosomes that this model does not describe, with the reason."""
    reasons = {"none": "it has no linkage map."}
    if settings.cross == "f2":
        reasons["sex"] = "its genotypes in an F2 depend on sex and on the direction of the cross."
    elif "" in sexes:
        reasons["sex"] = (
            "it can be scanned only within one sex, and not every record gives one. Add a column "
            "`sex`, or name yours in `qtl.sex`."
        )
    elif len(sexes) > 1:
        reasons["sex"] = "its genotypes differ between the sexes. Scan each, with `data.keep`."
    return {name: reasons[kind] for name, kind in kinds.items() if kind in reasons}


def _chromosomes(
    genetic_map: Table, kinds: dict[str, str], typings: Typings, rows: Longs, settings: QtlSettings
) -> tuple[list[Chromosome], list[str]]:
    chromosome, labels = encode_sorted(genetic_map.text("chromosome"))
    positions, markers = genetic_map.numbers("position").round(6), genetic_map.text("marker")
    order = np.lexsort((encode_sorted(markers)[0], positions, chromosome))
    chromosome, positions, names = chromosome[order], positions[order], labels.to_pylist()
    sex_linked = np.array([kinds[one] == "sex" for one in names])[chromosome]
    markers = markers.take(order)
    calls, codes = typings.calls(markers.to_pylist(), sex_linked, settings)
    calls = calls[:, rows] * (rows >= 0)
    chromosomes = []
    for at, name in enumerate(names):
        own = chromosome == at
        morgans = maps.haldane_morgans(positions[own], settings.map_function)
        listed = markers.filter(own).to_pylist()
        chromosomes.append(Chromosome(name, listed, positions[own], morgans, calls[own]))
    return chromosomes, codes


def _traits(config: Config, records: Records, individual: Longs, calls: Bytes2) -> list[CrossTrait]:
    assert config.qtl
    patterns = np.ascontiguousarray(calls.T).view(f"V{len(calls)}").ravel()
    rank = np.unique(patterns, return_inverse=True)[1]
    traits, genotypes = [], GENOTYPES[config.qtl.cross]
    for at, basis in enumerate(_bases(config, records)):
        name, rows = records.traits.names[at], np.flatnonzero(records.observed[:, at])
        who, response = individual[rows], records.response[rows, at]
        trait = CrossTrait(name, who, rows, response, basis)
        needed = basis.shape[1] + genotypes - 1 + LEAST_FREEDOM
        if len(rows) < needed:
            raise InputError(
                f"{records.table.name} has {counted(len(rows), 'record')} of '{name}', and this "
                f"model needs at least {needed:,}. Add records, or fit fewer fixed effects."
            )
        if trait.residuals.std() <= 1e-7 * response.std() + 1e-14 * np.abs(response).max():
            raise InputError(
                f"{records.table.name}: the mean and fixed effects leave '{name}' constant. Check "
                "the column, or fit fewer fixed effects."
            )
        mixture = config.qtl.algorithm == "em" or config.qtl.posterior
        if mixture and (values := len(np.unique(response))) <= genotypes:
            raise InputError(
                f"{records.table.name}: '{name}' has only {values} values, which a mixture of "
                "normals fits exactly at any position. Under `qtl`, give `algorithm: haley-knott` "
                "and no `posterior`."
            )
        # IDs decide only among records that are alike in everything else.
        sizes = (trait.residuals / trait.residuals.std()).round(9)
        order = np.lexsort((who, sizes, response, rank[who]))
        traits.append(CrossTrait(name, who[order], rows[order], response[order], basis[order]))
    return traits


def _bases(config: Config, records: Records) -> list[Floats2]:
    """By trait, on its own records."""
    if not (config.model.fixed or config.model.covariates):  # Then SciPy and numba stay unloaded.
        return [np.full((count, 1), count**-0.5) for count in records.observed.sum(axis=0)]
    from genevalcli.model.fixed_design import trait_designs
    from genevalcli.model.fixed_settings import fixed_settings, with_mean

    classes, slopes = fixed_settings(config, records)
    designs = trait_designs(records.observed, with_mean(classes, records), slopes)
    if (most := max(one.free.sum() for one in designs)) > MOST_FIXED:
        raise SettingError(
            ("model", "fixed"),
            f"the fixed effects have {most:,} equations, and a scan takes at most {MOST_FIXED:,}. "
            "Is a class really a covariate?",
        )
    return [np.linalg.qr(one.matrix[:, one.free].toarray())[0] for one in designs]
