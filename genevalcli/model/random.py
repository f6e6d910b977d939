"""Random effects: their levels, their relationships, and what they mean to a breeder."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags2, Longs
from genevalcli.config.schema import RandomEffect
from genevalcli.model.levels import Levels, class_levels, with_own_levels
from genevalcli.model.records import Records, TermUse
from genevalcli.model.relationship import Relationship
from genevalcli.pedigree.ancestry import inverse_root, mendelian_variances
from genevalcli.pedigree.building import Pedigree
from genevalcli.pedigree.reading import role_of


@dataclass(frozen=True)
class EffectMeaning:
    """What the results need to know about a random effect."""

    name: str
    labels: pa.Array
    traits: list[int]
    on_pedigree: bool
    role: str | None  # `animal` or `sire` if the effect has a heritability
    individual: bool  # whether its levels are the recorded individuals
    repeated: bool  # whether any level has several records of one trait
    in_phenotypic_variance: bool


def levels_and_relationship(
    records: Records, use: TermUse, pedigree: Pedigree | None, animals: Longs | None
) -> tuple[Levels, Relationship]:
    """`animals` gives each record's place in the pedigree, if the effect uses one."""
    if pedigree is None or animals is None:
        levels = class_levels(records, use)
        return levels, Relationship.independent(len(levels.labels))

    levels = with_own_levels(records, use, animals, pedigree.ids)
    # A record that names no animal belongs to a founder of its own.
    founders = (0, len(levels.labels) - len(pedigree))
    sire, dam = (np.pad(one, founders, constant_values=-1) for one in (pedigree.sire, pedigree.dam))
    inbreeding = np.pad(pedigree.inbreeding, founders)
    mendelian = mendelian_variances(sire, dam, inbreeding)
    root = inverse_root(sire, dam, mendelian)
    return levels, Relationship(root, float(np.log(mendelian).sum()), 1 + inbreeding)


def informed_pairs(levels: Levels, observed: Flags2, related: bool) -> Flags2:
    """The pairs of traits whose covariance the records bear on: those that share a level."""
    if related:
        return np.ones((observed.shape[1],) * 2, bool)
    seen = 1.0 * (_records_per_level(levels, observed) > 0)
    return seen.T @ seen > 0


def meanings(
    settings: dict[str, RandomEffect], uses: list[TermUse], levels: list[Levels], observed: Flags2
) -> list[EffectMeaning]:
    roles = [role_of(use.columns[0]) if len(use.columns) == 1 else None for use in uses]
    related = [one.relationship == "pedigree" for one in settings.values()]
    animal_columns = {
        use.columns[0]
        for use, one, role, on_pedigree in zip(uses, settings.values(), roles, related, strict=True)
        if one.role == "animal" or (on_pedigree and role in ("animal", None) and not one.role)
    }
    found: list[EffectMeaning] = []
    for use, one, level, role, on_pedigree in zip(
        uses, settings.values(), levels, roles, related, strict=True
    ):
        heritable: str | None
        if one.role:
            heritable = one.role
        elif role == "sire" and not animal_columns:
            heritable = "sire"
        else:
            heritable = "animal" if on_pedigree and use.columns[0] in animal_columns else None
        individual = len(use.columns) == 1 and (
            role == "animal" or use.columns[0] in animal_columns or use.name.lower() == "pe"
        )
        found.append(
            EffectMeaning(
                name=use.name,
                labels=level.labels,
                traits=use.traits,
                on_pedigree=on_pedigree,
                role=heritable,
                individual=individual,
                repeated=bool(_records_per_level(level, observed[:, use.traits]).max() > 1),
                in_phenotypic_variance=one.in_phenotypic_variance,
            )
        )
    return found


def _records_per_level(levels: Levels, observed: Flags2) -> np.ndarray:
    size = len(levels.labels)
    return np.column_stack(
        [np.bincount(levels.of_record[rows], minlength=size) for rows in observed.T]
    )
