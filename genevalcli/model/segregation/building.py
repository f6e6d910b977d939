"""Add a major gene to a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.config.major_gene_conflicts import KEY
from genevalcli.config.schema import Config
from genevalcli.errors import SettingError
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.segregation.families import families_of
from genevalcli.model.segregation.form import (
    ADDITIVE,
    CURVATURE,
    DOMINANCE,
    FREQUENCY,
    SKEW,
    MajorGene,
)

DEGREES = {"free": None, "additive": 0.0, "dominant": 1.0, "recessive": -1.0}
FEWEST_VALUES = 10


def with_major_gene(
    config: Config, model: Model, description: Description, folder: Path
) -> tuple[Model, Description]:
    settings = config.model.major_gene
    assert settings
    term, unit = _polygenic(model, description), float(description.scales[0])
    effect, typings = description.effects[term], None
    assert effect.levels.inheritance
    if settings.genotypes:
        from genevalcli.model.segregation.typings import read_typings

        typings, warnings, checksums = read_typings(config, effect, folder)
        description = replace(
            description,
            warnings=description.warnings + warnings,
            checksums=description.checksums | checksums,
        )

    fit, weights = description.fixed.designs[0].least_squares, description.residual.weights
    roots = 1.0 if weights is None else np.sqrt(weights[:, 0])
    _refuse_scores(values := model.response[:, 0] / roots)
    departure = roots * fit.residuals(values)
    mean = np.zeros(model.starts[len(model.fixed)])
    mean[description.fixed.equations[0]] = fit.solve(np.ones(len(departure)))

    prior = settings.prior
    given = {
        ADDITIVE: settings.additive and settings.additive / unit,
        DOMINANCE: settings.dominance and settings.dominance / unit,
        FREQUENCY: settings.frequency,
        SKEW: settings.skew,
        CURVATURE: settings.curvature,
    }
    gene = MajorGene(
        term=term,
        families=families_of(model, term, effect.levels.inheritance, departure, typings),
        mean=mean,
        unit=unit,
        held={place: one for place, one in given.items() if one is not None},
        degree=DEGREES[settings.action],
        effect_sds=((prior.additive_sd or unit) / unit, (prior.dominance_sd or unit) / unit),
        frequency_counts=(prior.frequency[0], prior.frequency[1]),
        chance_present=prior.present if settings.additive is None and not settings.dominance else 1,
        typings=typings,
    )
    return replace(model, major_gene=gene), description


def _refuse_scores(values: Floats) -> None:
    distinct = len(np.unique(values.round(9)))
    if distinct < min(FEWEST_VALUES, len(values) / 4):
        raise SettingError(
            KEY,
            f"the trait has only {distinct} different values, and such clusters would pass for "
            f"genotypes. A major gene needs a measured trait with {FEWEST_VALUES} or more.",
        )


def _polygenic(model: Model, description: Description) -> int:
    term = model.merit
    effect = None if term is None else description.effects[term]
    if term is None or not (
        effect and effect.role == "animal" and effect.settings.relationship == "pedigree"
    ):
        raise SettingError(
            KEY,
            "a major gene needs the polygenic effect of each recorded animal beside it. Add "
            "`animal: {relationship: pedigree}` as the first genetic effect under `random`.",
        )
    if len(model.random[term].columns) > 1 or effect.curve or effect.weights[0] != 1:
        raise SettingError(
            effect.key,
            "a major gene acts on an animal's own records, all alike, so its polygenic effect can "
            "have no `maternal`, `curve` or `columns`. Give those to a second effect.",
        )
    return term
