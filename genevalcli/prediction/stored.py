"""The marker effects of a finished run, read back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Floats, Floats2
from genevalcli.errors import InputError
from genevalcli.inference.markers.names import EFFECTS, FORMAT_VERSION
from genevalcli.io.equal_rows import first_of_each
from genevalcli.io.labels import encode
from genevalcli.io.table import to_flags
from genevalcli.results.finished import AS_WRITTEN, FinishedRun
from genevalcli.results.genetic_base import base_shifts

LABELS = ("marker", "allele", "other_allele")


@dataclass(frozen=True)
class StoredMarkers:
    """A trait's value is Σ (copies - 2 frequency) effect, plus its constant."""

    run: FinishedRun
    labels: dict[str, pa.Array]
    frequencies: Floats
    traits: list[str]
    effects: Floats2  # by marker and trait
    unchanged: bool

    @classmethod
    def read(cls, run: FinishedRun) -> "StoredMarkers":
        stored = run.record.get("markers")
        if not stored:
            raise InputError(
                f"{run.name} is not the results of a run with marker effects. Name the results "
                "folder of a run with `genotypes`, and leave `markers.effects` on."
            )
        if stored["format_version"] > FORMAT_VERSION:
            raise InputError(f"{run.name} was written by a later version of geneval. Upgrade.")
        table = run.table(EFFECTS, [*LABELS, "frequency", "trait", "effect"])
        traits, names = list(stored["traits"]), table.text("marker")
        trait = pc.index_in(table.text("trait"), pa.array(traits))
        table.refuse(to_flags(trait.is_null()), "trait", "is not of this run", AS_WRITTEN)
        table.refuse(to_flags(names.is_null()), "marker", "is no name", AS_WRITTEN)
        values, frequencies = table.numbers("effect"), table.numbers("frequency")
        table.refuse(np.isnan(values), "effect", "is not a number", AS_WRITTEN)
        table.refuse(
            ~(np.abs(frequencies - 0.5) <= 0.5), "frequency", "is not from 0 to 1", AS_WRITTEN
        )
        marker, distinct = encode(names)
        effects = np.full((len(distinct), len(traits)), np.nan)
        effects[marker, trait.to_numpy()] = values
        if (
            len(distinct) != stored["count"]
            or len(table) != effects.size
            or np.isnan(effects).any()
        ):
            raise InputError(
                f"{table.name} should have one row for each of {stored['count']:,} markers and "
                f"each of {', '.join(traits)}. {AS_WRITTEN}"
            )
        first = first_of_each(marker)
        labels = {name: table.text(name).take(first) for name in LABELS}
        return cls(run, labels, frequencies[first], traits, effects, run.as_written(EFFECTS, table))

    def __len__(self) -> int:
        return len(self.frequencies)

    @property
    def unnamed_columns(self) -> int | None:
        """How many the run's file had, if its markers were only numbered."""
        return self.run.record["markers"]["unnamed_columns"]

    @property
    def settings(self) -> dict[str, Any]:
        """The run's `genotypes`."""
        return self.run.record["config"]["genotypes"]

    @property
    def pedigree_settings(self) -> dict[str, Any]:
        """Empty if the run had no pedigree."""
        return self.run.record["config"]["pedigree"] or {}

    @property
    def dominant(self) -> Flags:
        return self.by_trait("kind") == "dominance"

    @property
    def constants(self) -> Floats:
        """On the base of the run's breeding values."""
        shifts = base_shifts(self.run.record)
        return self.by_trait("constant") - [shifts.get(one, 0) for one in self.traits]

    def by_trait(self, key: str) -> np.ndarray:
        return np.array([one[key] for one in self.run.record["markers"]["traits"].values()])
