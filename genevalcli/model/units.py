"""The scale of each trait's internal units, and what that does to a likelihood."""

import numpy as np

from genevalcli.compiled import Flags2, Floats, Floats2
from genevalcli.errors import InputError, SettingError
from genevalcli.model.covariances import CovariancePlan, phenotypic_correlations
from genevalcli.model.fixed_design import TraitDesign
from genevalcli.model.form import Limits, Outcome
from genevalcli.model.random import RandomEffectOf
from genevalcli.model.records import Records
from genevalcli.model.residual import KEY


def given_scales(
    effects: list[RandomEffectOf],
    plans: list[CovariancePlan],
    given: list[Floats2 | None],
    traits: list[str],
) -> Floats:
    """Roughly each trait's phenotypic SD, by the given variances."""
    variances = [
        np.diag(plan.internal(np.asarray(one))) * np.diag(plan.informed)
        for plan, one in zip(plans, given, strict=True)
    ]
    totals = np.max(variances[len(effects) :], axis=0)
    for effect, own in zip(effects, variances, strict=False):
        for part in effect.parts:
            totals[part.trait] += own[part.components].sum()
    if not (totals > 0).all():
        raise SettingError(
            KEY, f"every variance of '{traits[totals.argmin()]}' is 0. Give real ones."
        )
    return np.sqrt(totals)


def phenotypic_spread(
    records: Records, centred: Floats2, designs: list[TraitDesign]
) -> tuple[Floats, Floats2]:
    """The SDs and correlations that are left after the fixed effects."""
    freedom = records.observed.sum(axis=0) - [one.free.sum() for one in designs]
    residuals = np.full(centred.shape, np.nan)
    for trait, design in enumerate(designs):
        residuals[design.rows, trait] = design.least_squares.residuals(centred[design.rows, trait])
    scales = np.sqrt(np.nansum(residuals**2, axis=0) / np.maximum(freedom, 1))
    noise = 1e-7 * np.nanmax(np.abs(centred), axis=0) + 1e-14 * np.nanmax(
        np.abs(records.response), axis=0
    )
    for trait, name in enumerate(records.traits.names):
        if freedom[trait] < 1 or scales[trait] <= noise[trait]:
            cause = (
                "have an equation for every record" if freedom[trait] < 1 else "leave it constant"
            )
            raise InputError(
                f"{records.table.name}: no variance of '{name}' can be estimated, because the mean "
                f"and fixed effects {cause}. Check the column, or fit fewer fixed effects."
            )
    return scales, phenotypic_correlations(residuals)


def log_jacobian(
    observed: Flags2, outcomes: list[Outcome], scales: Floats, weights: Floats2 | None
) -> float:
    """From internal units to the user's. A probability has no units."""
    total = -observed.sum(axis=0) @ np.log(scales)
    for one in outcomes:
        if isinstance(one, Limits):
            censored = observed[:, one.trait] & (one.lower < one.upper)
            total += censored.sum() * np.log(scales[one.trait])
            # The logs of all the weights sum to zero.
            total -= 0 if weights is None else np.log(weights[censored, one.trait]).sum() / 2
    return float(total)
