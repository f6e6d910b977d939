"""Settings that are each valid but do not go together."""

from genevalcli.config.major_gene_conflicts import major_gene_conflicts
from genevalcli.config.marker_model_conflicts import marker_model_conflicts
from genevalcli.config.monte_carlo_conflicts import monte_carlo_conflicts
from genevalcli.config.nonlinear_conflicts import nonlinear_conflicts
from genevalcli.config.qtl_conflicts import qtl_conflicts
from genevalcli.config.schema import (
    Config,
    OwnRelationship,
    PedigreeSource,
    RandomEffect,
    ReducedRank,
    Shape,
)
from genevalcli.config.serial_conflicts import serial_conflicts
from genevalcli.config.trait_conflicts import trait_conflicts
from genevalcli.config.types import Faults
from genevalcli.errors import Key


def conflicts(config: Config) -> Faults:
    if unscannable := list(qtl_conflicts(config)):  # Other advice would then mislead.
        yield from unscannable
        return
    yield from _pedigree_use(config)
    yield from _genotype_use(config)
    yield from marker_model_conflicts(config)
    yield from major_gene_conflicts(config)
    if config.pedigree:
        yield from _pedigree(config.pedigree)
    for index, one in enumerate(config.model.covariates):
        key = ("model", "covariates", index)
        if [one.column, one.heterosis, one.breed_shares].count(None) != 2:
            yield key, "a covariate needs one of `column`, `heterosis` and `breed_shares`."
        if one.missing == "own-level":
            yield (*key, "missing"), "a covariate has no levels. Use drop or error."
        if 0 in (one.degree, one.legendre):
            yield key, "a covariate of order 0 is the mean. Give an order of 1 or more."
        if one.breed_shares and any((one.degree, one.legendre, one.spline, one.range)):
            yield key, "`breed_shares` are fitted as they are. Remove the curve."
        yield from _shape(one, key)
    for name, effect in config.model.random.items():
        yield from _random_effect(name, effect)
    residual = config.model.residual
    if isinstance(residual.variance, dict) and not residual.by:
        yield ("model", "residual", "variance"), "a variance for each class needs `by: COLUMN`."
    yield from serial_conflicts(config)
    yield from trait_conflicts(config)
    yield from nonlinear_conflicts(config)
    yield from _method(config)


def _pedigree_use(config: Config) -> Faults:
    model = config.model
    kinds = [one.relationship for one in model.random.values()]
    users = [name for name, one in model.random.items() if one.on_pedigree]
    if users and not config.pedigree:
        yield (
            ("model", "random", users[0], "relationship"),
            f"the effect '{users[0]}' needs a pedigree. Add `pedigree: FILE`.",
        )
    if config.pedigree and not users and "genomic" not in kinds:
        yield (
            ("pedigree",),
            "no effect uses the pedigree, so it would change nothing. Add "
            "`relationship: pedigree` to the genetic effect, or remove `pedigree`.",
        )
    if config.pedigree and "pedigree" not in kinds and "single-step" not in kinds:
        if "genomic" in kinds:
            if config.pedigree.groups:
                yield (
                    ("pedigree", "groups"),
                    "`relationship: genomic` has no groups, since genotypes show where an animal "
                    "comes from. Use `single-step`, or remove them.",
                )
        elif users:
            for name in ("groups", "metafounders", "selfing_rate"):
                if getattr(config.pedigree, name):
                    yield (
                        ("pedigree", name),
                        f"dominance does not use `{name}`. Add an additive effect, or remove it.",
                    )
            if not config.pedigree.inbreeding:
                yield (
                    ("pedigree", "inbreeding"),
                    "this applies only to an additive effect. Remove it.",
                )
    if config.pedigree and config.pedigree.kind == "sire-mgs" and "dominance" in kinds:
        yield (
            ("pedigree", "kind"),
            "dominance needs both parents, which `sire-mgs` does not give. Remove that effect.",
        )
    for index, one in enumerate(model.covariates):
        if not users and (one.heterosis or one.breed_shares):
            yield (
                ("model", "covariates", index),
                "breeds are traced through the pedigree, so this needs an effect with "
                "`relationship: pedigree`.",
            )
    if config.pedigree and config.pedigree.depth:
        traced = {
            "metafounders": config.pedigree.metafounders,
            "breeds": any(one.heterosis or one.breed_shares for one in model.covariates),
        }
        for name in filter(traced.get, traced):
            yield (
                ("pedigree", "depth"),
                f"{name} are traced from the founders, which `depth` may cut off. Remove it.",
            )


def _genotype_use(config: Config) -> Faults:
    effects = config.model.random
    users = [name for name, one in effects.items() if one.genomic]
    if users and not config.genotypes:
        yield (
            ("model", "random", users[0], "relationship"),
            f"the effect '{users[0]}' needs genotypes. Add `genotypes: FILE`.",
        )
    if not config.genotypes:
        related = config.pedigree and config.pedigree.metafounders
        if related and related.gamma == "estimate":
            yield (
                ("pedigree", "metafounders"),
                "give `gamma`, or add `genotypes` for it to be estimated from.",
            )
        return
    if not users:
        yield (
            ("genotypes",),
            "no effect uses the genotypes, so they would change nothing. Give the genetic effect "
            "`relationship: single-step` or `genomic`, or remove `genotypes`.",
        )
    if (
        config.genotypes.tune
        and "tune" in config.genotypes.model_fields_set
        and not config.pedigree
    ):
        yield ("genotypes", "tune"), "G is tuned to a pedigree. Add one, or remove `tune`."
    additive = any(effects[name].genetic for name in users)
    if additive and config.pedigree and not config.pedigree.inbreeding:
        yield (
            ("pedigree", "inbreeding"),
            "genotypes show inbreeding, so a pedigree that ignores it cannot be matched with "
            "them. Remove this.",
        )


def _pedigree(pedigree: PedigreeSource) -> Faults:
    groups, key = pedigree.groups, ("pedigree", "groups")
    if groups and bool(groups.by) == bool(groups.codes):
        yield key, "groups need either `by: COLUMN` or `codes: [...]`."
    if groups and groups.breaks and not (groups.by and groups.breaks == sorted(set(groups.breaks))):
        yield (*key, "breaks"), "`breaks` must rise, and goes with `by`."
    if groups and groups.codes and not groups.by_sex:
        yield (*key, "by_sex"), "`by_sex` goes with `by`. Remove it."
    others = {
        "`groups`": groups,
        "`kind: sire-mgs`": pedigree.kind == "sire-mgs",
        "`selfing_rate`": pedigree.selfing_rate,
        "`inbreeding: false`": not pedigree.inbreeding,
    }
    for name in (name for name, used in others.items() if used and pedigree.metafounders):
        yield (
            ("pedigree", "metafounders"),
            f"metafounders say what unknown sires and dams are and how inbred, and {name} says "
            "otherwise. Keep one.",
        )
    if groups and groups.codes and pedigree.kind == "sire-mgs":
        yield key, "codes cannot name the groups of the granddams in `sire-mgs`. Use `by: COLUMN`."
    if pedigree.selfing_rate and pedigree.kind == "sire-mgs":
        yield ("pedigree", "selfing_rate"), "selfing needs dams, which `sire-mgs` does not have."


def _shape(shape: Shape, key: Key) -> Faults:
    if [shape.degree, shape.legendre, shape.spline].count(None) < 2:
        yield key, "give only one of `degree`, `legendre` and `spline`."
    for name, values in (("range", shape.range), ("spline", shape.spline)):
        if values and values != sorted(set(values)):
            yield (*key, name), f"the numbers in `{name}` must rise."
    if shape.range and shape.spline:
        yield (*key, "range"), "a spline's range is its first and last knot. Remove `range`."


def _random_effect(name: str, effect: RandomEffect) -> Faults:
    key = ("model", "random", name)
    if name.lower().partition("[")[0] in ("residual", "phenotypic"):
        yield key, f"'{name}' has a meaning in the results. Rename it."
    if effect.column and effect.columns:
        yield (*key, "columns"), "give `column` or `columns`, not both."
    if effect.columns and not any(effect.columns.values()):
        yield (*key, "columns"), "every weight is 0. Give at least one that is not."
    own = effect.relationship
    if effect.distribution != "normal" and own not in ("none", "pedigree"):
        yield (
            (*key, "distribution"),
            "heavy tails belong to independent levels or Mendelian sampling terms, which only "
            "`relationship: none` and `pedigree` have. Remove `distribution`.",
        )
    if isinstance(own, OwnRelationship) and (own.matrix is None) == (own.inverse is None):
        yield (*key, "relationship"), "give either `matrix: FILE` or `inverse: FILE`."
    if isinstance(effect.structure, ReducedRank) and (effect.hold or effect.prior):
        yield (
            (*key, "structure"),
            "the entries of a matrix of reduced rank depend on each other, so they cannot be held "
            "singly or have an inverse Wishart prior. Remove `hold` and `prior`.",
        )
    if curve := effect.curve:
        yield from _shape(curve, (*key, "curve"))
        if not (curve.column or curve.columns):
            yield (*key, "curve"), "a curve needs `column`, or `columns` that hold its functions."
        if curve.columns and curve.model_dump(exclude={"columns"}, exclude_defaults=True):
            yield (*key, "curve"), "`columns` are fitted as they are. Remove the other keys."


def _method(config: Config) -> Faults:
    if (config.blup.solver, config.blup.reliability) == ("pcg", "exact"):
        yield (
            ("blup", "reliability"),
            "exact reliabilities need the direct solver. Use `solver: auto`, or "
            "`reliability: none`.",
        )
    gibbs = config.gibbs
    if length := gibbs.set_length():
        burn_in, thin, draws = length
        if draws < 4:
            yield (
                ("gibbs", "iterations"),
                f"{gibbs.iterations} iterations, with {burn_in} of burn-in and one in {thin} "
                "kept, leave under 4 draws. Raise `iterations`, which includes the burn-in.",
            )
    if config.method == "reml" and config.reml.algorithm == "monte-carlo":
        yield from monte_carlo_conflicts(config)
    for name in config.inference.needing_factor:
        key = ("inference", name)
        if name == "intervals":
            if config.method != "reml":
                yield (
                    key,
                    "profile intervals need `method: reml`. Gibbs sampling always gives HPD "
                    "intervals.",
                )
        elif config.model.major_gene:
            yield key, f"`{name}` are not made beside a major gene. See `fixed_effects.csv`."
        elif config.method == "gibbs":
            yield (
                key,
                f"`{name}` hold for one value of the variances, so they need `method: reml` or "
                "`blup`. Use `model.variances` to take the variances from this run.",
            )
        elif config.blup.solver == "pcg":
            yield key, f"`{name}` need the direct solver. Use `solver: auto`."
