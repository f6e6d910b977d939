"""The processes that share one run. Rank 0 leads, and the others wait for its jobs."""

import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

_A = TypeVar("_A")
_T = TypeVar("_T")

# MPI waits by spinning, which would take a core from the rank that has work.
NAP_SECONDS = 0.02


class Ranks:
    """This one is alone. Every rank must make the same calls in the same order, from one thread."""

    rank = 0
    size = 1
    waiting = False  # whether there are other ranks, free for a job from this one
    used = False  # whether they have had one
    neighbours = 1  # the ranks that may run on this one's cores, itself among them
    sums = summed_bytes = 0  # so far

    def sum(self, values: np.ndarray) -> np.ndarray:
        """The sum over the ranks of an array of floats, on every rank."""
        return values

    def gather(self, item: _T) -> list[_T]:
        """Every rank's item on rank 0, and an empty list elsewhere."""
        return [item]

    def broadcast(self, item: _T) -> _T:
        """Rank 0's item, on every rank."""
        return item

    def assign(self, job: Callable[[_A], object], argument_of: Callable[[int], _A]) -> None:
        """Start a job on the waiting ranks, each with its own argument. Both are pickled."""


class MpiRanks(Ranks):
    def __init__(self, communicator: Any, neighbours: int) -> None:
        from mpi4py.util import pkl5

        # This kind sends arrays of any size, without copying them into the pickle.
        self._communicator = pkl5.Intracomm(communicator)
        self.rank, self.size = communicator.rank, communicator.size
        self.waiting, self.neighbours = self.rank == 0, neighbours

    def sum(self, values: np.ndarray) -> np.ndarray:
        own = np.array(values, float, order="C")
        total = np.empty_like(own)
        request = self._communicator.Iallreduce(own, total)
        while not request.Test():
            os.sched_yield()  # The rank that is late may be waiting for this core.
        self.sums, self.summed_bytes = self.sums + 1, self.summed_bytes + own.nbytes
        return total

    def gather(self, item: _T) -> list[_T]:
        return self._communicator.gather(item) or []

    def broadcast(self, item: _T) -> _T:
        received = self._communicator.bcast(item)
        return received if self.rank else item

    def assign(self, job: Callable[[_A], object], argument_of: Callable[[int], _A]) -> None:
        assert self.waiting
        self.waiting, self.used = False, True
        for rank in range(1, self.size):
            self._communicator.send((job, argument_of(rank)), rank)

    def serve(self) -> None:
        """Do rank 0's jobs, until it dismisses this rank."""
        while True:
            while not self._communicator.iprobe(0):
                time.sleep(NAP_SECONDS)
            if not (message := self._communicator.recv(source=0)):
                return
            message[0](message[1])
            del message

    def dismiss(self) -> None:
        for rank in range(1, self.size):
            self._communicator.send(None, rank)


ALONE = Ranks()
launched_ranks = ContextVar("launched_ranks", default=ALONE)
