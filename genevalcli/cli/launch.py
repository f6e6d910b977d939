"""A command that `mpiexec` or `srun` started several times: one run, and one ending for all."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from genevalcli.cli import process
from genevalcli.errors import InputError
from genevalcli.ranks import ALONE, NAP_SECONDS, MpiRanks, Ranks, launched_ranks
from genevalcli.stopping import prepare_to_stop

# Where launchers put the number of ranks, and this one's. SLURM's come last, since `mpiexec`
# starts its own helpers with `srun`, and they are those of a step: a batch script is one process.
LAUNCHERS = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
]
SEPARATE = "GENEVAL_NO_MPI"
APART = f"If each process is meant to be a run of its own, set {SEPARATE}=1."
# How long the other ranks get to save their checkpoints.
PATIENCE_SECONDS = 60


@contextmanager
def joined(request: object) -> Iterator[Ranks]:
    """Yield the ranks, which must all have the same `request`."""
    size, rank = _launch()
    if size == 1:
        yield ALONE
        return
    try:
        world = _world(size)
        cores = os.sched_getaffinity(0) if sys.platform == "linux" else None
        seat = (socket.gethostname(), cores)
        requests, seats = zip(*world.allgather((request, seat)), strict=True)
        if requests.count(request) < size:
            raise InputError(f"The {size} ranks were given different commands. {APART}")
    except InputError:
        if rank:  # A launcher may kill all when one fails, and rank 0 has still to say why.
            time.sleep(3)
            sys.exit(process.BAD_INPUT)
        raise
    if rank:
        logging.getLogger("genevalcli").setLevel(logging.ERROR)
    ranks, alarm = MpiRanks(world, seats.count(seat)), _Alarm(world.Dup())
    process.end_with_others, token = alarm.end_all, launched_ranks.set(ranks)
    try:
        yield ranks
    finally:
        launched_ranks.reset(token)
    if ranks.rank == 0:
        ranks.dismiss()
    alarm.close()
    process.end_with_others = None


def _launch() -> tuple[int, int]:
    """The number of ranks, and this one's."""
    for names in [] if os.environ.get(SEPARATE) else LAUNCHERS:
        size, rank = (os.environ.get(name, "") for name in names)
        # A shell from `srun --pty` is one process too, whatever the size of its step.
        in_shell = names[0].startswith("SLURM") and "SLURM_PTY_PORT" in os.environ
        if size.isdecimal() and rank.isdecimal() and not in_shell:
            return max(int(size), 1), int(rank)
    return 1, 0


def _world(size: int) -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The second is for a missing MPI library.
        raise InputError(
            f"geneval was started as {size} ranks, but cannot load MPI "
            f"({str(error).splitlines()[0]}). Install `geneval[mpi]` and an MPI library, or start "
            f"one rank. {APART}"
        ) from None
    if MPI.COMM_WORLD.size != size:
        raise InputError(
            f"geneval was started as {size} ranks, but MPI sees {MPI.COMM_WORLD.size}. Use the "
            f"launcher of the MPI library that mpi4py loads, or `srun --mpi=TYPE`. {APART}"
        )
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise InputError("This MPI library lacks MPI_THREAD_MULTIPLE. Use one that has it.")
    return MPI.COMM_WORLD


class _Alarm:
    """Any rank may fail or get a signal, while the rest are deep in a kernel or wait for it.

    It tells rank 0, which has all save their checkpoints, prints the one message, and ends them.
    """

    ALARM, STOP, STOPPED = range(3)

    def __init__(self, communicator: Any) -> None:
        self._communicator = communicator
        self._first, self._closed = threading.Lock(), threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        self._watcher.join()

    def end_all(self, message: str, status: int) -> NoReturn:
        self._first.acquire()  # Any later cause waits here for the end.
        communicator, others = self._communicator, range(1, self._communicator.size)
        try:
            if communicator.rank:
                if status == process.FAILED:
                    message = f"{message.rstrip('.')} (on rank {communicator.rank})."
                communicator.send((message, status), 0, self.ALARM)
                time.sleep(10 * PATIENCE_SECONDS)
            else:
                for rank in others:
                    communicator.send(None, rank, self.STOP)
                deadline = time.monotonic() + PATIENCE_SECONDS
                for rank in others:
                    while (
                        not communicator.iprobe(rank, self.STOPPED) and time.monotonic() < deadline
                    ):
                        time.sleep(NAP_SECONDS)
            process.say_last(message)
            time.sleep(0.3)  # For the launcher to pass it on.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add lines of its own.
        finally:
            communicator.Abort(status)
            os._exit(status)

    def _watch(self) -> None:
        communicator = self._communicator
        tag = self.STOP if communicator.rank else self.ALARM
        while not communicator.iprobe(tag=tag):
            if self._closed.wait(0.1):
                return
        received = communicator.recv(tag=tag)
        if communicator.rank == 0:
            self.end_all(*received)
        prepare_to_stop()
        communicator.send(None, 0, self.STOPPED)
