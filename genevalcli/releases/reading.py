"""Two releases' breeding values, and the animals that they have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.config.schema import DOMINANCE
from genevalcli.errors import InputError, counted
from genevalcli.io.hashing import encode_ids
from genevalcli.io.labels import rows_among
from genevalcli.io.lookalikes import undecorated
from genevalcli.io.table import Table, match_name
from genevalcli.results.finished import VALUES, FinishedRun
from genevalcli.results.genetic_base import base_shifts

PARENTS = ("sire", "dam", "mgs")


@dataclass(frozen=True)
class Component:
    """One column of breeding values, by animal. What is unknown is NaN."""

    values: Floats
    errors: Floats
    reliabilities: Floats
    variance: float  # the genetic one
    shift: float  # what the run's `base` took from the model's solutions

    @cached_property
    def error_variances(self) -> Floats:
        return np.where(
            np.isnan(self.errors), (1 - self.reliabilities) * self.variance, self.errors**2
        )

    @cached_property
    def implied_variance(self) -> float:
        return _implied_variance(self.errors, self.reliabilities)


@dataclass(frozen=True)
class Release:
    run: FinishedRun
    table: Table

    @classmethod
    def read(cls, run: FinishedRun) -> "Release":
        release = cls(
            run, run.breeding_values(pattern="|".join(["(ebv|se|rel|rbv|pta)_.+", *PARENTS]))
        )
        if not release.names:
            raise InputError(
                f"{release.table.name} has no column of breeding values, such as `ebv_weight`."
            )
        return release

    @property
    def names(self) -> list[str]:
        return [one[4:] for one in self.table.columns if one.lower().startswith("ebv_")]

    @cached_property
    def ids(self) -> pa.Array:
        return self.table.text("animal")

    @cached_property
    def variances(self) -> dict[tuple[str, str, str], float]:
        return self.run.variances()

    def index_weights(self, name: str) -> dict[str, float] | None:
        index: dict[str, Any] = (self.run.record.get("indices") or {}).get(name, {})
        return index.get("weights")

    def numbers(self, column: str, rows: Longs) -> Floats:
        """NaN if there is no such column."""
        return self.table.numbers(column)[rows] if self.table.has(column) else rows * np.nan

    def component(self, name: str, rows: Longs) -> Component:
        values, errors, reliabilities = (
            self.numbers(f"{kind}_{name}", rows) for kind in ("ebv", "se", "rel")
        )
        if (reliabilities > 1).any():
            self.table.refuse(
                self.table.numbers(f"rel_{name}") > 1,
                f"rel_{name}",
                "is not a reliability",
                "Give a number from 0 to 1, not a percentage.",
            )
        variance = self._stated_variance(name)
        if np.isnan(variance):
            variance = _implied_variance(errors, reliabilities)
        shifts = base_shifts(self.run.record)
        shift = shifts.get(match_name(name, shifts) or "", 0.0)
        return Component(values, errors, reliabilities, variance, shift)

    def _stated_variance(self, name: str) -> float:
        """Records up to 0.3.0 give it only for the first genetic effect's traits and indices."""
        if stated := self.run.record.get("genetic_variances"):
            return stated.get(match_name(name, stated), np.nan)
        effects = self.run.record.get("config", {}).get("model", {}).get("random", {})
        weights = self.index_weights(name) or {name: 1.0}
        for effect, settings in effects.items():
            if settings["relationship"] not in ("none", *DOMINANCE):
                return sum(
                    first * second * self.variances.get((effect, this, that), np.nan)
                    for this, first in weights.items()
                    for that, second in weights.items()
                )
        return np.nan


@dataclass(frozen=True)
class Matched:
    old_rows: Longs  # of the common animals
    new_rows: Longs
    gone: pa.Array
    added: pa.Array
    warnings: list[str]

    @classmethod
    def of(cls, old: Release, new: Release) -> "Matched":
        # The old IDs are distinct, so each one's code is its row.
        codes = encode_ids([old.ids, new.ids])[0][len(old.ids) :]
        common = codes < len(old.ids)
        stayed = np.zeros(len(old.ids), bool)
        stayed[codes[common]] = True
        gone, added = old.ids.filter(~stayed), new.ids.filter(~common)
        warnings = _respelt(old, new, gone, added)
        if not common.any():
            raise InputError(
                f"No animal of {new.run.name} (such as '{new.ids[0]}') is in {old.run.name} (such "
                f"as '{old.ids[0]}'). Name two evaluations of one population."
            )
        return cls(codes[common], np.flatnonzero(common), gone, added, warnings)

    def other_parents(self, old: Release, new: Release, animals: Longs) -> Flags | None:
        """For some of the common animals. None if the tables do not say."""
        changed = [
            np.not_equal(
                old.table.text(name).take(self.old_rows[animals]).to_numpy(False),
                new.table.text(name).take(self.new_rows[animals]).to_numpy(False),
            )
            for name in PARENTS
            if old.table.has(name) and new.table.has(name)
        ]
        return np.any(changed, axis=0) if changed else None


def _implied_variance(errors: Floats, reliabilities: Floats) -> float:
    """The typical animal's prior variance. A reliability of 0 may have been clipped."""
    usable = (reliabilities > 0) & (reliabilities < 1) & (errors > 0)
    priors = errors[usable] ** 2 / (1 - reliabilities[usable])
    return float(np.median(priors)) if len(priors) else np.nan


def _respelt(old: Release, new: Release, gone: pa.Array, added: pa.Array) -> list[str]:
    """A spreadsheet drops leading zeros, and the animal would count as both gone and new."""
    if not (len(gone) and len(added)):
        return []
    twins = rows_among(undecorated(gone), undecorated(added))
    if not len(found := np.flatnonzero(twins >= 0)):
        return []
    fault = (
        f"{counted(len(found), 'ID')} changed only in spelling, such as '{gone[found[0]]}' in "
        f"{old.table.name} and '{added[twins[found[0]]]}' in {new.table.name}."
    )
    if all(one.run.as_written(VALUES, one.table) for one in (old, new)):
        return [f"{fault} They count as gone and new."]
    raise InputError(
        f"{fault} Spreadsheets drop leading zeros. Use the files as geneval wrote them, or spell "
        "each ID one way."
    )
