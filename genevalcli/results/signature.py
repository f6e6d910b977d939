"""What `geneval compare` must know of a fit to tell whether likelihoods can be compared."""

from typing import Any

import numpy as np

from genevalcli.config.schema import Config
from genevalcli.model.building import Description
from genevalcli.model.form import Covariance, Model
from genevalcli.model.needs import crossed, effect_columns
from genevalcli.model.random import RandomEffectOf

FREE = "free"


def fit_signature(config: Config, model: Model, description: Description) -> dict[str, Any]:
    """None of it depends on the order of rows, levels, terms or traits."""
    response, designs = description.records.response, description.fixed.designs
    records, fixed, terms = {}, {}, []
    determinant = description.group_log_determinant
    for trait, (name, design) in enumerate(zip(description.traits, designs, strict=True)):
        values = response[design.rows, trait]
        sizes = np.abs(values - description.means[trait])
        records[name] = [
            len(values),
            float(np.abs(values).mean()),
            float(sizes.mean()),
            float(np.mean(sizes**2)),
        ]
        # The same residual spread means the same span, and the same determinant the same units.
        determinant += design.least_squares.log_determinant + design.log_determinant_shift
        fixed[name] = [int(design.free.sum()), float(description.scales[trait])]
        terms += [f"{name}: {one.name}" for one in design.classes if len(one.levels.labels) > 1]
        terms += [
            f"{name}: {one.name} {label}"
            for block in design.blocks
            for one in block.slopes
            for label in one.labels
        ]
    if model.group_base:
        terms.append(f"groups {description.group_log_determinant:.6g}")

    settings = config.model.residual
    matrices = [
        _effect(one, term.covariance, description)
        for one, term in zip(description.effects, model.random, strict=True)
    ]
    return {
        "records": records,
        "fixed": fixed,
        "fixed_determinant": float(determinant),
        "fixed_terms": sorted(terms),
        "fixed_rank": model.rank,
        "variance_parameters": sum(map(_count, model.covariances)),
        "random": matrices,
        "weights": settings.weights,
        "residual_by": settings.by,
        "residual": [_entries(one) for one in model.residual.covariances],
    }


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
    if relationship == "pedigree" and inheritance:
        kind = inheritance.base.kind if inheritance.base else "fixed"
        relationship = f"pedigree {kind} {np.log(inheritance.mendelian()).sum():.8g}"
    elif relationship not in ("none", "dominance"):
        relationship = f"matrix {effect.levels.relationship.log_determinant:.8g}"
    columns = effect_columns(effect.name, settings)
    spline = curve and curve.shape.spline
    return {
        "name": effect.name,
        "levels": sorted(
            ["*".join(sorted(crossed(name.casefold()))), weight] for name, weight in columns.items()
        ),
        "relationship": relationship,
        "maternal": settings.maternal and settings.maternal.column,
        "curve": settings.curve
        and curve
        and [settings.curve.column, spline or (None if curve.is_polynomial else curve.limits)],
        "spline": bool(spline),
        "entries": _entries(covariance, "" if spline else "_L0"),
        "rank": covariance.rank,
    }
