"""An earlier run's effects, matched by name to this model's, for the solver to start from."""

import json
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Floats, Floats2
from genevalcli.config.sources import TableSource
from genevalcli.errors import InputError, counted
from genevalcli.io.labels import rows_among
from genevalcli.io.output import RECORD
from genevalcli.io.table import Table
from genevalcli.linalg.rank import LeastSquares
from genevalcli.model.building import Description
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.random import RandomEffectOf
from genevalcli.model.relationship import RootedRelationship
from genevalcli.results.effect_tables import column_prefixes, groups_name
from genevalcli.results.genetic_base import base_shifts

KEYS = ("effect", "level", "trait")
# New animals start at their parents' average, down through this many new generations.
NEW_GENERATIONS = 3

log = logging.getLogger(__name__)


def earlier_effects(folder: Path, model: Model, description: Description) -> list[Floats2] | None:
    """By term, level and component. Any start leads to the same solution, so a fault only warns."""
    try:
        effects = _matched(folder, model, description)
        if not any(one.any() for one in effects):
            raise InputError(f"{folder} has no trait or effect of this model.")
    except InputError as error:
        description.warnings.append(f"The solver started from zero, not from `blup.start`: {error}")
        return None
    return effects


def _matched(folder: Path, model: Model, description: Description) -> list[Floats2]:
    listed = _ListedEffects(folder)
    prefixes = column_prefixes(description)
    names = {
        at: [f"ebv_{prefix}{one}" for one in description.effects[at].components]
        for at, prefix in prefixes.items()
    }
    wanted = ["animal", *(name for own in names.values() for name in own)]
    animals = _read(folder, "breeding_values", wanted) if names else None
    shifts = {}
    with suppress(OSError, ValueError, AttributeError):  # The tables serve without their record.
        shifts = base_shifts(json.loads((folder / RECORD).read_bytes()))

    effects = _fixed(model, listed.find(*description.fixed.labels.columns))
    for at, (term, effect) in enumerate(zip(model.random, description.effects, strict=True)):
        levels, values = effect.levels, np.full((term.levels, term.width), np.nan)
        if animals and at in names and animals.has("animal"):
            rows = rows_among(levels.labels, animals.text("animal"))
            for component, name in enumerate(names[at]):
                if animals.has(name):
                    own = animals.numbers(name) + shifts.get(name.removeprefix("ebv_"), 0)
                    values[levels.shown, component] = np.append(own, np.nan)[rows]
            log.info("Starting from %s of %s", counted(int((rows >= 0).sum()), "animal"), folder)
        else:
            values[levels.shown] = listed.of(effect.name, levels.labels, effect)
        if levels.groups:
            name = groups_name(effect, description)
            values[: len(levels.groups)] = listed.of(name, levels.groups, effect)
        effects.append(_completed(term, values) @ np.linalg.pinv(term.covariance.basis).T)
    return effects


def _read(folder: Path, name: str, columns: list[str]) -> Table:
    return TableSource(file=f"{name}.csv").read(folder, "blup.start", columns)


def _joined(*columns: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, "\0", null_handling="replace")


class _ListedEffects:
    """The rows of the tables of fixed and of random effects."""

    def __init__(self, folder: Path) -> None:
        columns = [*KEYS, "estimate"]
        tables = [_read(folder, "fixed_effects", columns)]
        with suppress(InputError):  # A model with only breeding values leaves it without rows.
            tables.append(_read(folder, "random_effects", columns))
        self._keys = pa.concat_arrays([_joined(*map(one.text, KEYS)) for one in tables])
        self._values = np.concatenate([*(one.numbers("estimate") for one in tables), [np.nan]])

    def find(self, *keys: pa.Array | str) -> Floats:
        return self._values[rows_among(_joined(*keys), self._keys)]

    def of(self, name: str, labels: pa.Array, effect: RandomEffectOf) -> Floats2:
        return np.column_stack([self.find(name, labels, one) for one in effect.components])


def _fixed(model: Model, reported: Floats) -> list[Floats2]:
    """The fixed equations that would be reported so. A new level starts at the trait's mean."""
    known, report = np.isfinite(reported), model.fixed_report
    matrix = report.matrix[known]
    nothing = np.zeros(matrix.shape[1], bool)
    values = np.zeros(len(nothing))
    if known.any():
        values = LeastSquares(matrix, nothing, nothing).solve((reported - report.offset)[known])
    blocks = np.split(values, model.starts[1 : len(model.fixed)])
    return [block.reshape(-1, term.width) for block, term in zip(blocks, model.fixed, strict=True)]


def _completed(term: RandomTerm, values: Floats2) -> Floats2:
    new, values = np.isnan(values).all(axis=1), np.nan_to_num(values)
    if isinstance(term.relationship, RootedRelationship):
        root = term.relationship.root
        first = term.levels - root.shape[0]
        rows = np.flatnonzero(new[first:])
        if len(rows):
            flows, own = root[rows], root[rows, first + rows]
            for _ in range(NEW_GENERATIONS):
                values[first + rows] -= flows @ values / np.where(own, own, np.inf)[:, None]
    return values
