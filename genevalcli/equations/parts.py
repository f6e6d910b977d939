"""A model split among ranks.

Each record, and each row of a relationship's root, belongs to one rank. A rank's part is a model
of its own, with the levels that its records and rows touch, so sums over records or rows add up
over the ranks to those of the whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from genevalcli.compiled import Floats, Longs
from genevalcli.equations.places import Places
from genevalcli.model.form import Model
from genevalcli.ranks import ALONE, Ranks

_T = TypeVar("_T")


@dataclass(frozen=True)
class Part:
    model: Model
    ranks: Ranks = ALONE
    places: Places | None = None
    common: list[int] | None = None

    @property
    def records(self) -> Longs:
        """The number of each of its records in the whole model."""
        return np.arange(len(self.model.response))

    def root_rows(self, effect: int) -> Longs:
        """The number in the whole model of each row of `model.random[effect]`'s root."""
        term = self.model.random[effect]
        return np.arange(term.levels - term.relationship.groups)

    def whole(self, solution: Floats) -> Floats:
        """On rank 0, the whole model's solution from each rank's own. Elsewhere it is empty."""
        return solution


def on_parts(model: Model, job: Callable[[Part], _T]) -> _T:
    """Run a job on every rank's part, and return rank 0's result. The job is pickled."""
    return job(Part(model))
