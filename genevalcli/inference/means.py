"""Adjusted means and their contrasts, as combinations of the fixed effects.

An adjusted mean gives equal weight to the levels of every other class, and sets covariates to
their average over the records. On the records of a curve it is a departure from the curve.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats
from genevalcli.config.schema import Contrast
from genevalcli.errors import Key, SettingError, suggestion
from genevalcli.model.building import Description
from genevalcli.model.fixed import class_columns
from genevalcli.model.fixed_design import TraitDesign
from genevalcli.model.fixed_priors import ShrunkEffect
from genevalcli.model.fixed_settings import MEAN, FixedClass, contains
from genevalcli.model.levels import Levels, class_levels
from genevalcli.model.needs import crossed

MOST_LEVELS = 2000


@dataclass(frozen=True)
class Row:
    labels: dict[str, str]
    trait: int
    weights: Floats | None  # None if a level has no record of the trait
    on_records: bool = False  # under a nonlinear curve, whose parameters are the other traits


def mean_rows(terms: Sequence[str], description: Description) -> list[Row]:
    return [
        Row({"effect": term, "level": level}, trait, weights, on_records)
        for index, term in enumerate(terms)
        for (trait, on_records), means in _means(term, description, ("inference", "means", index))
        for level, weights in means.items()
    ]


def contrast_rows(contrasts: Mapping[str, Contrast], description: Description) -> list[Row]:
    rows = []
    for name, contrast in contrasts.items():
        key = ("inference", "contrasts", name)
        by_trait = dict(_means(contrast.effect, description, key))
        known = list(dict.fromkeys(level for means in by_trait.values() for level in means))
        for level in contrast.levels:
            if level not in known:
                raise SettingError(
                    key, f"'{contrast.effect}' has no level '{level}'. {suggestion(level, known)}"
                )
        for (trait, on_records), means in by_trait.items():
            whole = all(level in means for level in contrast.levels)
            weights = (
                sum(factor * means[level] for level, factor in contrast.levels.items())
                if whole
                else None
            )
            rows.append(Row({"contrast": name}, trait, weights, on_records))
    return rows


def _means(
    term: str, description: Description, key: Key
) -> Iterator[tuple[tuple[int, bool], dict[str, Floats]]]:
    curve = description.first_stage
    designs = [
        (stage, trait, design)
        for stage in ([description, curve.description] if curve else [description])
        for trait, design in enumerate(stage.fixed.designs)
    ]
    names = [one.name for *_, design in designs for one in design.classes if one.name != MEAN]
    if not any(contains(name, term) for name in names):
        for one in description.effects:
            if isinstance(one, ShrunkEffect) and contains(one.source.name, term):
                cause = (
                    "has a prior" if one.source.prior else "has no finite estimate, and is shrunk"
                )
                raise SettingError(
                    key,
                    f"'{one.source.name}' {cause}, so it has no adjusted means. Remove this "
                    "request: fixed_effects.csv has its levels.",
                )
        advice = suggestion(term, names) if names else "Add it to `model.fixed`."
        raise SettingError(key, f"'{term}' is not a fixed class. {advice}")
    for stage, trait, design in designs:
        if any(contains(one.name, term) for one in design.classes):
            target = class_levels(stage.records.table, term, design.rows)
            if len(target.labels) > MOST_LEVELS:
                raise SettingError(
                    key, f"'{term}' has over {MOST_LEVELS:,} levels, which is the limit for means."
                )
            weights = _weights(term, target, design, stage)
            means = dict(zip(target.labels.to_pylist(), weights, strict=True))
            yield (trait, stage is not description), means


def _weights(
    term: str, target: Levels, design: TraitDesign, description: Description
) -> np.ndarray:
    rows = design.rows

    def shares(other: FixedClass) -> np.ndarray:
        """By target level: equal shares for the other's levels that agree with it."""
        common = [one for one in crossed(term) if contains(other.name, one)]
        key = np.zeros(len(rows), int)
        if common:
            key = class_levels(description.records.table, "*".join(common), rows).of_record
        own, others = np.zeros(len(target.labels), int), np.full(len(other.levels.labels), -1)
        own[target.of_record[rows]] = others[other.levels.of_record[rows]] = key[rows]
        agree = own[:, None] == others
        return agree / agree.sum(axis=1, keepdims=True)

    weights = np.zeros((len(target.labels), len(design.counts) + 1))
    weights[:, 0] = 1
    for one, columns in class_columns(design):
        weights[:, 1 + columns] = shares(one)
    for block in design.blocks:
        share = shares(block.within) if block.within else np.ones((len(weights), 1))
        weights[:, 1 + block.columns] = share[:, :, None] * block.working[rows].mean(axis=0)
    return weights
