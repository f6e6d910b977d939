"""What `geneval compare` must know of a fit to tell whether likelihoods can be compared."""

import re
from typing import Any

import numpy as np

from genevalcli.config.schema import Config
from genevalcli.model.building import Description
from genevalcli.model.fixed_settings import MEAN, Slopes
from genevalcli.model.form import Covariance, Model
from genevalcli.model.needs import crossed, effect_columns
from genevalcli.model.random import RandomEffectOf
from genevalcli.results.structure import structure_signature
from genevalcli.results.trait_tables import outcome_counts

FREE = "free"


def fit_signature(config: Config, model: Model, description: Description) -> dict[str, Any]:
    """None of it depends on the order of rows, levels, terms or traits."""
    response, designs = description.records.response, description.fixed.designs
    records, fixed = {}, {}
    terms: list[list[Any]] = []  # trait, the columns of a class, and a function within it
    determinant = sum(one.log_determinant for one in description.groups)
    for trait, (name, design) in enumerate(zip(description.traits, designs, strict=True)):
        values = response[design.rows, trait]
        sizes = np.abs(values - values.mean())
        records[name] = [
            len(values),
            float(np.abs(values).mean()),
            float(sizes.mean()),
            float(np.mean(sizes**2)),
        ]
        # The same residual spread means the same span, and the same determinant the same units.
        determinant += design.least_squares.log_determinant + design.log_determinant_shift
        fixed[name] = [int(design.free.sum()), float(description.scales[trait])]
        terms += [[name, _columns(one.name), None] for one in design.classes if one.name != MEAN]
        terms += [
            [name, _columns(one.within.name) if one.within else [], function]
            for block in design.blocks
            for one in block.slopes
            for function in _functions(one)
        ]
    if description.groups:
        terms.append([None, [], f"groups {config.pedigree and config.pedigree.groups}"])

    settings, categories = config.model.residual, description.records.traits.categories
    structure = structure_signature(model, FREE)
    matrices = [
        _effect(one, term.covariance, description)
        for one, term in zip(description.effects, model.random, strict=True)
    ]
    return {
        "records": records,
        "outcomes": _outcomes(model, description),
        "fixed": fixed,
        "fixed_determinant": float(determinant),
        "fixed_terms": terms,
        "fixed_rank": model.rank + sum(len(one) - 2 for one in categories.values()),
        "variance_parameters": sum(map(_count, model.covariances))
        + sum(one["values"].count(FREE) for one in structure.values()),
        "residual_structure": structure,
        "random": matrices,
        "weights": settings.weights,
        "residual_by": settings.by,
        "residual": [_entries(one) for one in model.residual.covariances],
    }


def _outcomes(model: Model, description: Description) -> dict[str, Any]:
    """How each trait that is not plainly Gaussian was read."""
    counts, found = outcome_counts(description), {}
    for one in model.outcomes:
        name, link = (
            description.traits[one.trait],
            description.records.traits.settings[one.trait].link,
        )
        found[name] = [type(one).__name__, link, list(counts[name].values())]
    return found


def _columns(term: str) -> list[str]:
    return sorted(crossed(term.casefold()))


def _functions(slopes: Slopes) -> list[str]:
    """Powers and Legendre polynomials of one order have one span, and so one name."""
    column = slopes.name.partition(" within ")[0].casefold()
    return [f"{column} {re.sub(r'^L', '^', label or '^1')}" for label in slopes.labels]


def _count(covariance: Covariance) -> int:
    free = int(np.triu(covariance.free & covariance.informed).sum())
    lacking = len(covariance.components) - (covariance.rank or len(covariance.components))
    return free - lacking * (lacking + 1) // 2


def _entries(covariance: Covariance, ending: str = "") -> dict[str, Any]:
    """Each entry that is free or held away from zero. A curve's height is named as its trait is."""
    names = [name.removesuffix(ending) for name in covariance.components]
    values = covariance.in_user_units(covariance.start)
    return {
        "\t".join(sorted((names[i], names[j]))): FREE
        if covariance.free[i, j]
        else float(f"{values[i, j]:.8g}")
        for i, j in np.argwhere(np.triu(covariance.informed & (covariance.free | (values != 0))))
    }


def _effect(
    effect: RandomEffectOf, covariance: Covariance, description: Description
) -> dict[str, Any]:
    settings, curve, inheritance = effect.settings, effect.curve, description.inheritance
    relationship: object = settings.relationship
    genotyped = effect.levels.relationship.genomic
    if relationship in ("pedigree", "single-step") and inheritance:
        kind = inheritance.base.kind if inheritance.base else "fixed"
        relationship = f"pedigree {kind} {np.log(inheritance.mendelian()).sum():.8g}"
    if genotyped:  # A fingerprint that needs one product, and no order of the animals.
        own = genotyped.matrix.diagonal()[:, None] ** 2
        relationship = f"{relationship} {np.vdot(own, genotyped.matrix.times(own)):.7g}"
    elif settings.genetic and not settings.on_pedigree:
        relationship = f"matrix {effect.levels.relationship.log_determinant:.8g}"
    columns = effect_columns(effect.name, settings)
    # An unstructured matrix is the same model in any basis of the same span.
    definition = curve.definition() if curve else None
    any_basis = bool(covariance.free.all())
    if definition and any_basis:
        definition = {"spline": definition.get("spline")}
    given = settings.curve and settings.curve.columns
    has_height = not given and (any_basis or not (curve and curve.shape.spline))
    response = np.nan_to_num(description.records.response - description.means)
    codes = effect.levels.codes[0] + 1
    return {
        "name": effect.name,
        "levels": sorted([_columns(name), weight] for name, weight in columns.items()),
        # A fingerprint of which records share a level.
        "grouping": {
            part.name: float(np.sum(np.bincount(codes, response[:, part.trait]) ** 2))
            for part in effect.parts
            if not part.maternal and len(columns) == 1
        },
        "relationship": relationship,
        "maternal": settings.maternal and settings.maternal.column,
        "curve": settings.curve and [settings.curve.column or settings.curve.columns, definition],
        "entries": _entries(covariance, "_L0" if has_height else ""),
        "rank": covariance.rank,
    }
