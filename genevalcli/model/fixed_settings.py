"""The classes and covariates that a config asks for, as values on the records."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats2
from genevalcli.config.schema import Config, Covariate, NormalPrior
from genevalcli.errors import Key, SettingError
from genevalcli.model.curves import Basis
from genevalcli.model.levels import Levels, class_levels
from genevalcli.model.needs import crossed, individual_column
from genevalcli.model.records import Records
from genevalcli.pedigree.breeds import breed_composition

MEAN = "mean"


@dataclass(frozen=True, eq=False)
class FixedClass:
    name: str
    levels: Levels
    traits: list[int]
    key: Key = ("model", "fixed")
    prior: NormalPrior | None = None


@dataclass(frozen=True, eq=False)
class Slopes:
    """One entry of `covariates`: some functions, fitted once or within each level of a class."""

    name: str
    labels: list[str | None]
    values: Floats2  # by record and function, as the user defined them
    stable: Floats2  # the same, safe to compute with: [1, values] @ change
    change: Floats2
    within: FixedClass | None
    traits: list[int]
    key: Key = ("model", "covariates")
    prior: NormalPrior | None = None


def fixed_settings(config: Config, records: Records) -> tuple[list[FixedClass], list[Slopes]]:
    def fixed_class(term: str, traits: list[int]) -> FixedClass:
        return FixedClass(term, class_levels(records.table, term, records.using(traits)), traits)

    classes: list[FixedClass] = []
    slopes: list[Slopes] = []
    for index, one in enumerate(config.model.fixed):
        key: Key = ("model", "fixed", index)
        traits = records.traits.select(one.traits, key)
        classes.append(replace(fixed_class(one.term, traits), key=key, prior=one.prior))
        _refuse_repeat(classes, key)
    for index, covariate in enumerate(config.model.covariates):
        key = ("model", "covariates", index)
        traits = records.traits.select(covariate.traits, key)
        within = fixed_class(covariate.within, traits) if covariate.within else None
        own = _slopes(config, records, covariate, key, within, traits)
        slopes.append(replace(own, key=key, prior=covariate.prior))
        _refuse_repeat([*classes, *slopes], key)
        # A curve within a class has a height of its own there, where a nested slope need not.
        if within and (covariate.legendre or covariate.spline):
            lacking = [
                trait
                for trait in traits
                if not any(
                    trait in other.traits and contains(other.name, within.name) for other in classes
                )
            ]
            classes += [fixed_class(within.name, lacking)] if lacking else []
    return classes, slopes


def with_mean(classes: list[FixedClass], records: Records) -> list[FixedClass]:
    """A class carries the mean, so a trait without any gets one with a single level."""
    unclassed = [t for t in range(len(records.traits)) if not any(t in c.traits for c in classes)]
    if not unclassed:
        return classes
    one_level = Levels(np.zeros(len(records.table), np.uint32), pa.array([""]))
    return [*classes, FixedClass(MEAN, one_level, unclassed)]


def contains(term: str, other: str) -> bool:
    """Whether one class crosses all the columns of another."""
    return set(crossed(term.casefold())) >= set(crossed(other.casefold()))


def _refuse_repeat(terms: Sequence[FixedClass | Slopes], key: Key) -> None:
    name, traits = terms[-1].name, set(terms[-1].traits)
    if any(other.name == name and traits & set(other.traits) for other in terms[:-1]):
        raise SettingError(key, f"'{name}' is in the fixed part twice. Keep one.")


def _slopes(
    config: Config,
    records: Records,
    covariate: Covariate,
    key: Key,
    within: FixedClass | None,
    traits: list[int],
) -> Slopes:
    rows = records.using(traits)
    suffix = f" within {within.name}" if within else ""
    name = covariate.column or ("heterosis" if covariate.heterosis else "breed_shares")
    if covariate.column:
        numbers = records.table.numbers(covariate.column)
    else:
        assert records.pedigree
        animals = records.animals[individual_column(config) or ""][rows]
        column = covariate.heterosis or covariate.breed_shares or ""
        breeds, shares, heterosis = breed_composition(records.pedigree, column, animals)
        numbers = np.zeros(len(rows))
        numbers[rows] = heterosis
        if covariate.breed_shares:  # They sum to one, so the first breed is the reference.
            present = np.flatnonzero(shares.any(axis=0))[1:]
            values = np.zeros((len(rows), len(present)))
            values[rows] = shares[:, present]
            change = np.eye(len(present) + 1)[:, 1:]
            return Slopes(
                name + suffix,
                breeds.take(present).to_pylist(),
                values,
                values,
                change,
                within,
                traits,
            )

    basis = Basis.fitted(covariate, name, numbers, rows, records.table, key)
    numbers = np.where(rows, numbers, basis.limits[0])
    stable, change = basis.stable(numbers)
    plain = basis.is_polynomial and len(basis) == 2
    labels: list[str | None] = [None] if plain else [*basis.labels()[1:]]
    values, stable = basis(numbers)[:, 1:].copy(), stable[:, 1:].copy()
    return Slopes(name + suffix, labels, values, stable, change[:, 1:], within, traits)
