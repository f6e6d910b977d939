"""Variance components and the genetic parameters that are functions of them.

Every function takes matrices with any leading axes, so one definition serves point estimates,
posterior draws and the derivatives behind standard errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement

import numpy as np

from genevalcli.model.building import Description
from genevalcli.model.form import Covariance, Model
from genevalcli.model.random import EffectMeaning

VARIANCE = "variance"
PHENOTYPIC = "phenotypic"
# A sire passes on half its breeding value, and so a quarter of the genetic variance.
GENETIC_MULTIPLE = {"animal": 1, "sire": 4}


@dataclass(frozen=True)
class Quantity:
    parameter: str
    effect: str
    first: str
    second: str
    value: np.ndarray
    entries: list[tuple[int, int, int]]  # it is at a bound if all these are: matrix, row, column

    @property
    def name(self) -> str:
        traits = [self.first] if self.first == self.second else [self.first, self.second]
        return ":".join([self.parameter, self.effect, *traits])


def quantities(
    model: Model, description: Description, matrices: list[np.ndarray]
) -> list[Quantity]:
    """Every variance and covariance, then every genetic parameter, in the user's units."""
    covariances = model.covariances
    values = [
        one.in_user_units(matrix) * (one.informed if one.estimated else 1)
        for one, matrix in zip(covariances, matrices, strict=True)
    ]
    found = [
        Quantity(VARIANCE, one.effect, *_pair(one, i, j), values[index][..., i, j], [(index, i, j)])
        for index, one in enumerate(covariances)
        for i, j in combinations_with_replacement(range(len(one.components)), 2)
    ]
    with np.errstate(all="ignore"):
        return [*found, *_genetic_parameters(covariances, description, values)]


def heritability_formulas(description: Description) -> dict[str, str]:
    counted = [one.name for one in description.effects if one.in_phenotypic_variance]
    total = " + ".join([*counted, "residual"])
    return {
        one.name: f"{'4 * ' * (one.role == 'sire')}{one.name} / ({total})"
        for one in description.effects
        if one.role
    }


def _pair(covariance: Covariance, row: int, column: int) -> tuple[str, str]:
    return covariance.components[row], covariance.components[column]


def _genetic_parameters(
    covariances: list[Covariance], description: Description, values: list[np.ndarray]
) -> Iterator[Quantity]:
    traits, effects = description.traits, description.effects
    phenotypic = values[-1].copy()
    for effect, matrix in zip(effects, values, strict=False):
        if effect.in_phenotypic_variance:
            phenotypic[(..., *np.ix_(effect.traits, effect.traits))] += matrix

    def share(
        parameter: str, name: str, trait: int, parts: list[EffectMeaning], times: int = 1
    ) -> Quantity:
        entries = [(effects.index(one), *[one.traits.index(trait)] * 2) for one in parts]
        total = sum(values[index][..., i, j] for index, i, j in entries)
        ratio = times * total / phenotypic[..., trait, trait]
        return Quantity(parameter, name, traits[trait], traits[trait], ratio, entries)  # type: ignore[arg-type]

    for effect in effects:
        for trait in effect.traits if effect.role else ():
            yield share(
                "heritability", effect.name, trait, [effect], GENETIC_MULTIPLE[effect.role or ""]
            )
    for trait in range(len(traits)):
        lasting = [one for one in effects if one.individual and trait in one.traits]
        if any(one.repeated for one in lasting):
            yield share("repeatability", "+".join(one.name for one in lasting), trait, lasting)
    for effect in effects:
        for trait in effect.traits:
            yield share("variance_ratio", effect.name, trait, [effect])

    for index, (one, matrix) in enumerate(zip(covariances, values, strict=True)):
        for i, j in combinations(range(len(one.components)), 2):
            if one.informed[i, j] or not one.estimated:
                correlation = _correlation(matrix, i, j)
                yield Quantity(
                    "correlation", one.effect, *_pair(one, i, j), correlation, [(index, i, j)]
                )
    for i, j in combinations(range(len(traits)), 2):
        yield Quantity(
            "correlation", PHENOTYPIC, traits[i], traits[j], _correlation(phenotypic, i, j), []
        )
    for i, name in enumerate(traits):
        yield Quantity("phenotypic_variance", PHENOTYPIC, name, name, phenotypic[..., i, i], [])


def _correlation(matrix: np.ndarray, i: int, j: int) -> np.ndarray:
    ratio = matrix[..., i, j] / np.sqrt(matrix[..., i, i]) / np.sqrt(matrix[..., j, j])
    return ratio if np.iscomplexobj(ratio) else np.clip(ratio, -1, 1)
