"""Which fixed effects get a prior: those that the user gives one, and those that would drift."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.compiled import Longs
from genevalcli.config.schema import Config
from genevalcli.errors import InputError, SettingError, counted, listing
from genevalcli.model.fixed import class_columns, slope_columns
from genevalcli.model.fixed_design import TraitDesign, trait_designs
from genevalcli.model.fixed_priors import ShrunkEffect, shrunk_effect
from genevalcli.model.fixed_settings import MEAN, FixedClass, Slopes, fixed_settings, with_mean
from genevalcli.model.form import Covariance, RandomTerm
from genevalcli.model.groups import group_columns
from genevalcli.model.records import Records
from genevalcli.model.separation import Bounds, drifting_direction

# Groups are tested together with the fixed effects up to this many records times squared groups.
MOST_GROUP_PRODUCTS = 1e8

_Fixed = TypeVar("_Fixed", FixedClass, Slopes)
# Says why the records cannot determine a class's effects on a nonlinear curve, if they cannot.
WhyThin = Callable[[FixedClass], str | None]


@dataclass(frozen=True)
class ExtremeLevels:
    """Levels of a class whose records of one trait all have the same `value`."""

    effect: str
    trait: int
    value: str
    labels: pa.Array
    records: Longs


@dataclass(frozen=True)
class FixedPart:
    designs: list[TraitDesign]  # of the effects that keep their flat prior
    shrunk: list[ShrunkEffect]
    extreme: list[ExtremeLevels]
    thin: dict[str, str]  # by class: why it was shrunk, if that was for a nonlinear curve

    def warnings(self, traits: list[str], covariances: list[Covariance]) -> list[str]:
        """`covariances` are those of the shrunk effects."""
        found = []
        for effect, covariance in zip(self.shrunk, covariances, strict=True):
            name = effect.source.name
            first_parts = {part.trait: at for at, part in reversed(list(enumerate(effect.parts)))}
            causes = {
                at: f"For {traits[trait]}, {self._why_drifting(name, trait)}"
                for trait, at in sorted(first_parts.items())
            }
            if name in self.thin:
                causes = {0: self.thin[name]}
            for at, cause in () if effect.source.prior else causes.items():
                prior = "whose variance is estimated"
                if isinstance(effect.source, Slopes) or (
                    name in self.thin and not covariance.estimated
                ):
                    prior = "that is weak"
                elif not covariance.estimated:
                    prior = (
                        f"with variance {covariance.in_user_units(covariance.start)[at, at]:.3g}"
                    )
                found.append(
                    f"{cause}, so {name} has no finite estimate as a fixed effect. It was shrunk "
                    f"by a normal prior {prior}. To choose another, give it a `prior`, or make it "
                    "random."
                )
        return found

    def _why_drifting(self, name: str, trait: int) -> str:
        causes = [
            f"every record is {one.value} in {counted(len(one.labels), 'level')} of "
            f"{name} ({listing(one.labels[:20].to_pylist(), len(one.labels))})"
            for one in self.extreme
            if (one.effect, one.trait) == (name, trait)
        ]
        return ", and ".join(causes) or (
            f"{name}, alone or with other fixed effects, predicts some records perfectly"
        )


def fixed_part(config: Config, records: Records, why_thin: WhyThin | None = None) -> FixedPart:
    classes, slopes = fixed_settings(config, records)
    terms: list[FixedClass | Slopes] = [*classes, *(one for one in slopes if one.labels)]
    thin = {one.name: why for one in classes if why_thin and (why := why_thin(one))}
    shrunk = {one: set(one.traits if one.prior or one.name in thin else ()) for one in terms}
    bounded = {
        trait: bounds
        for trait in range(len(records.traits))
        if (bounds := Bounds.of(records, trait))
    }
    extreme = []
    for one in classes:
        for trait in sorted(set(bounded) & set(one.traits) - shrunk[one]):
            if found := _extreme_levels(one, trait, bounded[trait]):
                extreme += found
                shrunk[one].add(trait)

    def flat(terms: list[_Fixed]) -> list[_Fixed]:
        left = {one: [t for t in one.traits if t not in shrunk.get(one, ())] for one in terms}
        return [replace(one, traits=traits) for one, traits in left.items() if traits]

    while True:
        designs = trait_designs(records.observed, with_mean(flat(classes), records), flat(slopes))
        drifting = {trait: _drifting_terms(designs[trait], one) for trait, one in bounded.items()}
        bounded = {trait: one for trait, one in bounded.items() if drifting[trait]}
        if not bounded:
            break
        for trait in bounded:
            for term in terms:
                if term.name in drifting[trait] and trait in term.traits:
                    shrunk[term].add(trait)

    effects: list[ShrunkEffect] = []
    for term, traits in shrunk.items():
        if traits:
            name = term.name
            if name in [*config.model.random, *(one.name for one in effects)]:
                name += f" (fixed, {records.traits.names[min(traits)]})"
            effects.append(shrunk_effect(term, sorted(traits), name, records))
    return FixedPart(designs, effects, extreme, thin)


def _extreme_levels(one: FixedClass, trait: int, bounds: Bounds) -> list[ExtremeLevels]:
    labels, found = one.levels.labels, []
    below, above, records = (
        np.bincount(one.levels.of_record[rows], minlength=len(labels))
        for rows in (bounds.below, bounds.above, bounds.below | bounds.above)
    )
    for bounding, value in ((below, bounds.lowest), (above, bounds.highest)):
        if len(levels := np.flatnonzero((bounding == 0) & (records > 0))):
            found.append(
                ExtremeLevels(one.name, trait, value, labels.take(levels), records[levels])
            )
    return found


def _drifting_terms(design: TraitDesign, bounds: Bounds) -> list[str]:
    terms = [(one.name, columns) for one, columns in class_columns(design) if one.name != MEAN]
    terms += [(one.name, columns.ravel()) for one, columns in slope_columns(design)]
    if not terms:
        return []
    direction = drifting_direction(design.matrix[:, design.free], design.rows, bounds)
    if direction is None:
        return []
    coefficients, matrix = design.to_working[:, design.free] @ direction, design.working_matrix()
    sizes = [np.ptp(matrix[:, 1 + columns] @ coefficients[1 + columns]) for _, columns in terms]
    return [name for (name, _), size in zip(terms, sizes, strict=True) if size >= max(sizes) / 20]


def refuse_drifting_groups(
    term: RandomTerm, labels: pa.Array | None, designs: list[TraitDesign], records: Records
) -> None:
    """Fixed groups are fixed effects too, but breeding values would inherit any prior of ours."""
    remedy = "Use `random: true` under `pedigree.groups`, or merge groups."
    for trait, design in enumerate(designs):
        bounds, name = Bounds.of(records, trait), records.traits.names[trait]
        components = sorted({one.component for one in term.columns if one.trait == trait})
        if not (bounds and components and labels):
            continue
        shares = term.relationship.from_groups(np.eye(term.relationship.groups))
        columns = [group_columns(term, shares, one, design.rows) for one in components]
        for matrix in columns:
            below, above = (matrix[one[design.rows]].any(0) for one in (bounds.below, bounds.above))
            if len(extreme := np.flatnonzero(below != above)):
                raise SettingError(
                    ("pedigree", "groups"),
                    f"the records of '{name}' on the descendants of the group "
                    f"{listing(labels.take(extreme).to_pylist())} are all at one end of the scale, "
                    f"so a fixed group has no finite estimate. {remedy}",
                )
        matrix = np.hstack(columns)
        if matrix.size * matrix.shape[1] <= MOST_GROUP_PRODUCTS:
            both = sp.hstack([design.matrix[:, design.free], matrix], format="csr")
            if drifting_direction(both, design.rows, bounds) is not None:
                raise InputError(
                    f"Together with the fixed effects, the groups predict some records of '{name}' "
                    f"perfectly, so they have no finite estimates. {remedy}"
                )
