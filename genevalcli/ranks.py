"""The processes that share one run. This module's own class is the case of one, without MPI."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

_A = TypeVar("_A")
_T = TypeVar("_T")


class Ranks:
    """Every rank must make the same calls in the same order, from one thread."""

    rank = 0
    size = 1

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum over the ranks of an array of floats, on every rank."""
        return values

    def gather(self, item: _T) -> list[_T]:
        """Every rank's item on rank 0, and an empty list elsewhere."""
        return [item]

    def broadcast(self, item: _T) -> _T:
        """Rank 0's item, on every rank."""
        return item

    def everywhere(self, job: Callable[[_A], _T], argument_of: Callable[[int], _A]) -> _T:
        """Run a job on every rank, each with its own argument, and return rank 0's result.

        Rank 0 alone calls this, while the others wait for work. Job and arguments are pickled.
        """
        return job(argument_of(0))


ALONE = Ranks()
launched_ranks = ContextVar("launched_ranks", default=ALONE)
