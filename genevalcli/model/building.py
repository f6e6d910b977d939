"""Put the model together from a config and its records."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.config.schema import Config
from genevalcli.model.covariances import CovariancePlan, build_covariance
from genevalcli.model.fixed import FixedEffects, fixed_effects
from genevalcli.model.fixed_design import TraitDesign
from genevalcli.model.form import Model
from genevalcli.model.given import EarlierVariances, given_matrix
from genevalcli.model.groups import GroupsOfTrait, group_warnings, with_group_base
from genevalcli.model.outcomes import (
    censored_outcomes,
    discrete_outcomes,
    refuse_uninformative,
    with_merit,
)
from genevalcli.model.random import RandomEffectOf, random_effect
from genevalcli.model.random_levels import RandomLevels
from genevalcli.model.records import Records
from genevalcli.model.residual import ResidualOf, check_earlier_scale, residual_of
from genevalcli.model.shrinkage import ExtremeLevels, WhyThin, fixed_part, refuse_drifting_groups
from genevalcli.model.units import given_scales, log_jacobian, phenotypic_spread
from genevalcli.model.weighting import weighted
from genevalcli.pedigree.base import late_unknown_parents
from genevalcli.pedigree.inheritance import Inheritance, inheritance_of

if TYPE_CHECKING:
    from genevalcli.model.nonlinear.description import CurveOf

# The share of the phenotypic variance that the random effects start with, together.
START_SHARE = 0.3


@dataclass(frozen=True)
class Description:
    """What the results need beside the model: names, labels, units and counts."""

    records: Records
    inheritance: Inheritance | None
    fixed: FixedEffects
    effects: list[RandomEffectOf]  # the config's, then the fixed effects that have a prior
    residual: ResidualOf
    means: Floats
    scales: Floats
    groups: list[GroupsOfTrait]  # by trait, if there are fixed groups
    checksums: dict[str, str]
    warnings: list[str]
    extreme: list[ExtremeLevels]
    first_stage: "CurveOf | None" = None

    @property
    def traits(self) -> list[str]:
        return self.records.traits.names


class Known(NamedTuple):
    """What was built for other records of the same animals, and need not be built again."""

    inheritance: Inheritance | None
    levels: dict[str, RandomLevels]  # by effect


class Stage(NamedTuple):
    """One of a nonlinear curve's two models, whose response is only a starting value."""

    residual: ResidualOf
    # The SDs and correlations, from the centred response and the fixed designs.
    spread: Callable[[Floats2, list[TraitDesign]], tuple[Floats, Floats2]]
    why_thin: WhyThin | None = None


def build_model(
    config: Config,
    records: Records,
    folder: Path,
    known: Known | None = None,
    stage: Stage | None = None,
) -> tuple[Model, Description]:
    if config.model.curve and not stage:
        from genevalcli.model.nonlinear.building import build_stages

        return build_stages(config, records, folder, known)
    traits, observed = records.traits.names, records.observed
    inheritance, warnings = None, []
    if config.pedigree and records.pedigree:
        inheritance = known.inheritance if known else inheritance_in(config, records)
        warnings += late_unknown_parents(
            records.pedigree, config.pedigree, not config.model.major_gene
        )
    if genotypes := records.genotypes:
        if inheritance and not known:
            from genevalcli.genomic.agreement import with_agreement

            genotypes = with_agreement(genotypes, inheritance)
        records, warnings = replace(records, genotypes=genotypes), warnings + genotypes.warnings
    refuse_uninformative(records)
    part = fixed_part(config, records, stage.why_thin if stage else None)
    designs = part.designs
    offsets = sum((one.offset for one in part.shrunk), np.zeros((1, len(traits))))
    outcomes, latent = discrete_outcomes(records, offsets)
    unitless = [one.trait for one in outcomes]
    levels = known.levels if known else {}
    effects = [
        random_effect(config, name, records, inheritance, folder, levels.get(name))
        for name in config.model.random
    ]
    warnings += [text for one in effects for text in one.levels.warnings]
    residual = stage.residual if stage else residual_of(config, records)
    source = config.model.variances
    earlier = EarlierVariances.read(source, folder) if source else None

    def plans(scales: Floats, correlations: Floats2) -> list[CovariancePlan]:
        random = [one.plan(scales, correlations, START_SHARE / len(effects)) for one in effects]
        found = random + residual.plans(scales, correlations * (1 - START_SHARE * bool(effects)))
        # A curve's parameters can be nearly collinear, and a prior that denied it would be strong.
        return (
            [replace(one, leaning=one.guess / one.guess[0, 0]) for one in found] if stage else found
        )

    unscaled = plans(np.ones(len(traits)), np.eye(len(traits)))
    given = [given_matrix(plan, config.method, earlier) for plan in unscaled]
    if earlier:
        warnings += earlier.unused(unscaled, given)
        earlier.check_gene(bool(config.model.major_gene))
        earlier.check_types(config.model.traits)
        check_earlier_scale(records, given[len(effects) :])
    means = np.array([np.nanmean(column) for column in latent.T])
    means[unitless] = 0
    centred = np.subtract(latent, means, out=latent)
    if stage:
        scales, correlations = stage.spread(centred, designs)
    elif config.method == "blup":
        scales, correlations = given_scales(effects, unscaled, given, traits), np.eye(len(traits))
    else:
        scales, correlations = phenotypic_spread(records, centred, designs)
    scales[unitless] = 1
    outcomes += censored_outcomes(records, means + offsets, scales, residual.weights)
    covariances = [
        build_covariance(plan, config.method, matrix, bool(unitless))
        for plan, matrix in zip(plans(scales, correlations), given, strict=True)
    ]
    shrunk = [one.covariance(scales, config.method, earlier, bool(unitless)) for one in part.shrunk]
    warnings += part.warnings(traits, shrunk)
    covariances[len(effects) : len(effects)] = shrunk
    effects += part.shrunk
    random = [one.term(covariance) for one, covariance in zip(effects, covariances, strict=False)]
    ranked = [at for at, one in enumerate(effects) if one.role]
    ranked += [at for at, one in enumerate(effects) if one.genetic]
    if ranked:
        outcomes = [with_merit(one, random[ranked[0]]) for one in outcomes]

    fixed = fixed_effects(designs, traits, means, scales)
    ranks = np.array([one.free.sum() for one in designs])
    model = Model(
        response=np.nan_to_num(np.divide(centred, scales, out=centred), copy=False),
        fixed=fixed.terms,
        random=random,
        residual=residual.form(covariances[len(effects) :], records, earlier),
        fixed_report=fixed.report,
        log_likelihood_shift=log_jacobian(observed, outcomes, scales, residual.weights),
        restricted_shift=ranks @ np.log(scales)
        - sum(one.log_determinant_shift for one in designs) / 2,
        outcomes=sorted(outcomes, key=lambda one: one.trait),
        merit=ranked[0] if ranked else None,
    )
    groups: list[GroupsOfTrait] = []
    if len(model.group_equations):
        for effect, term in zip(effects, model.random, strict=True):
            if term.relationship.groups:
                refuse_drifting_groups(term, effect.levels.groups, designs, records)
        shown = [one.levels.shown for one in effects]
        model, groups = with_group_base(model, fixed, scales, shown)
        warnings += group_warnings(traits, groups)
    if residual.weights is not None:
        model = weighted(model, np.sqrt(residual.weights))

    checksums = records.checksums | {
        name: one for effect in effects for name, one in effect.levels.checksums.items()
    }
    checksums |= earlier.table.checksums if earlier else {}
    description = Description(
        records, inheritance, fixed, effects, residual, means, scales, groups,
        checksums, warnings + fixed.warnings, part.extreme,
    )  # fmt: skip
    return model, description


def inheritance_in(config: Config, records: Records) -> Inheritance:
    assert config.pedigree and records.pedigree
    gamma = records.genotypes.gamma if records.genotypes else None
    return inheritance_of(records.pedigree, config.pedigree, gamma)
