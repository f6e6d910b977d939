"""Read a config's tables and put the model together."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags2, Floats, Floats2, Longs
from genevalcli.config.schema import Config
from genevalcli.errors import InputError, SettingError
from genevalcli.io.table import Table
from genevalcli.model.covariances import build_covariance, given_matrix, phenotypic_correlations
from genevalcli.model.fixed import TraitDesign, fixed_effects, trait_designs
from genevalcli.model.form import (
    RANDOM_FLOOR,
    RESIDUAL_FLOOR,
    Column,
    Covariance,
    Model,
    RandomTerm,
    Residual,
)
from genevalcli.model.random import EffectMeaning, informed_pairs, levels_and_relationship, meanings
from genevalcli.model.records import Note, Records, TermUse, read_records
from genevalcli.model.uses import term_uses
from genevalcli.pedigree.building import Pedigree, build_pedigree
from genevalcli.pedigree.reading import read_pedigree

# The share of the phenotypic variance that the random effects start with, together.
START_SHARE = 0.3
RESIDUAL_KEY = ("model", "residual")


@dataclass(frozen=True)
class Inputs:
    records: Records
    fixed: list[TermUse]
    random: list[TermUse]
    pedigree: Pedigree | None
    animals: dict[str, Longs]  # by column: each record's place in the pedigree
    checksums: dict[str, str]


@dataclass(frozen=True)
class Description:
    """What the results need beside the numbers: names, labels and counts."""

    traits: list[str]
    fixed_labels: pa.Table
    effects: list[EffectMeaning]
    pedigree: Pedigree | None
    notes: list[Note]
    rows_read: int
    checksums: dict[str, str]
    warnings: list[str]


def read_inputs(config: Config, folder: Path) -> Inputs:
    fixed, random = term_uses(config)
    records = read_records(config, fixed + random, folder)
    tables: list[Table] = [records.table]
    pedigree = None
    animals: dict[str, Longs] = {}
    if config.pedigree:
        tables.append(read_pedigree(config.pedigree, folder))
        columns = [
            use.columns[0]
            for use, settings in zip(random, config.model.random.values(), strict=True)
            if settings.relationship == "pedigree"
        ]
        pedigree, animals = build_pedigree(
            tables[-1], config.pedigree, records.table, list(dict.fromkeys(columns))
        )
    checksums = {table.name: table.checksum for table in tables if table.checksum}
    return Inputs(records, fixed, random, pedigree, animals, checksums)


def build_model(config: Config, inputs: Inputs) -> tuple[Model, Description]:
    records, settings = inputs.records, config.model
    traits = [trait.name for trait in settings.traits]
    observed = records.observed
    means = np.nanmean(records.response, axis=0)
    centred = records.response - means
    designs = trait_designs(records, inputs.fixed)
    freedom = np.array([one.rows.sum() - (~one.least_squares.dependent).sum() for one in designs])
    if config.method == "blup":
        scales, correlations = _given_scales(config, inputs.random), np.eye(len(traits))
    else:
        scales, correlations = _phenotypic_spread(records, centred, designs, freedom, traits)
    fixed = fixed_effects(designs, traits, means, scales)

    random, levels = [], []
    for use, effect in zip(inputs.random, settings.random.values(), strict=True):
        related = effect.relationship == "pedigree"
        animals = inputs.animals[use.columns[0]] if related else None
        level, relationship = levels_and_relationship(records, use, inputs.pedigree, animals)
        covariance = build_covariance(
            effect,
            use.key,
            config.method,
            components=[traits[trait] for trait in use.traits],
            scales=scales[use.traits],
            guess=correlations[np.ix_(use.traits, use.traits)] * START_SHARE / len(inputs.random),
            informed=informed_pairs(level, observed[:, use.traits], related),
            floor=RANDOM_FLOOR,
        )
        columns = [Column(0, component, trait) for component, trait in enumerate(use.traits)]
        shape = (use.name, len(level.labels), len(columns), [level.of_record], columns)
        random.append(RandomTerm(*shape, relationship, covariance))
        levels.append(level)

    guess = correlations * (1 - START_SHARE if random else 1)
    model = Model(
        response=np.nan_to_num(centred / scales),
        fixed=fixed.terms,
        random=random,
        residual=_residual(config, observed, scales, guess),
        fixed_report=fixed.report,
        log_likelihood_shift=-float(freedom @ np.log(scales)) - fixed.log_determinant_shift / 2,
    )
    description = Description(
        traits=traits,
        fixed_labels=fixed.labels,
        effects=meanings(settings.random, inputs.random, levels, observed),
        pedigree=inputs.pedigree,
        notes=records.notes,
        rows_read=records.rows_read,
        checksums=inputs.checksums,
        warnings=fixed.warnings,
    )
    return model, description


def _given_scales(config: Config, random: list[TermUse]) -> Floats:
    """Each trait's phenotypic SD by the given variances."""
    traits = [trait.name for trait in config.model.traits]
    totals = np.zeros(len(traits))
    parts = [(use.key, use.traits) for use in random] + [(RESIDUAL_KEY, list(range(len(traits))))]
    settings = [*config.model.random.values(), config.model.residual]
    for (key, indices), one in zip(parts, settings, strict=True):
        matrix = given_matrix(one, [traits[index] for index in indices], key, "blup")
        totals[indices] += np.diag(np.asarray(matrix))
    if not totals.all():
        raise SettingError(
            RESIDUAL_KEY, f"every variance of '{traits[totals.argmin()]}' is 0. Give real ones."
        )
    return np.sqrt(totals)


def _phenotypic_spread(
    records: Records,
    centred: Floats2,
    designs: list[TraitDesign],
    freedom: Longs,
    traits: list[str],
) -> tuple[Floats, Floats2]:
    """The SDs and correlations that are left after the fixed effects."""
    residuals = np.full(centred.shape, np.nan)
    for trait, design in enumerate(designs):
        residuals[design.rows, trait] = design.least_squares.residuals(centred[design.rows, trait])
    scales = np.sqrt(np.nansum(residuals**2, axis=0) / np.maximum(freedom, 1))
    noise = 1e-7 * np.nanmax(np.abs(centred), axis=0) + 1e-14 * np.nanmax(
        np.abs(records.response), axis=0
    )
    for trait, name in enumerate(traits):
        if freedom[trait] < 1 or scales[trait] <= noise[trait]:
            cause = (
                "have an equation for every record" if freedom[trait] < 1 else "leave it constant"
            )
            raise InputError(
                f"{records.table.name}: no variance of '{name}' can be estimated, because the mean "
                f"and fixed effects {cause}. Check the column, or fit fewer fixed effects."
            )
    return scales, phenotypic_correlations(residuals)


def _residual(config: Config, observed: Flags2, scales: Floats, guess: Floats2) -> Residual:
    keys = observed @ (1 << np.arange(observed.shape[1]))
    distinct = np.sort(pa.array(keys).unique().to_numpy())
    patterns = (distinct[:, None] >> np.arange(observed.shape[1]) & 1).astype(bool)
    covariance: Covariance = build_covariance(
        config.model.residual,
        RESIDUAL_KEY,
        config.method,
        components=[trait.name for trait in config.model.traits],
        scales=scales,
        guess=guess,
        informed=patterns.T @ patterns,
        floor=RESIDUAL_FLOOR,
    )
    pattern = np.searchsorted(distinct, keys).astype(np.uint32)
    return Residual([covariance], pattern, patterns, np.zeros(len(patterns), np.int64))
