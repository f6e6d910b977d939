"""The cores and memory that this process may use."""

import ctypes
import mmap
import os
import resource
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

from threadpoolctl import ThreadpoolController

from genevalcli.errors import InputError
from genevalcli.grants import granted_cores, granted_memory
from genevalcli.ranks import launched_ranks

_T = TypeVar("_T")

granted_threads = ContextVar("granted_threads", default=1)
# Shared mappings of files, whose pages can be dropped without loss.
parked_files: WeakSet[mmap.mmap] = WeakSet()


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    threads = min([cores or 1, *granted_cores()])
    # SLURM's count is for one rank, and any other for all that run on these cores.
    sharing = 1 if "SLURM_CPUS_PER_TASK" in os.environ else launched_ranks.get().neighbours
    return max(1, threads // sharing)


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    """Grant threads to the work inside, and keep BLAS to one until `blas_threads` asks for more.

    NumPy and SciPy each have a pool of BLAS threads that spin while idle, so threading every
    small product makes a run slower.
    """
    token = granted_threads.set(threads)
    try:
        with blas_threads(1):
            yield
    finally:
        granted_threads.reset(token)


def in_parallel(function: Callable[..., _T], *arguments: Iterable[Any]) -> list[_T]:
    """Like `map`, on the granted threads. The function should release the GIL."""
    jobs = list(zip(*arguments, strict=False))
    with thread_team(len(jobs)) as spread:
        return list(spread(lambda job: function(*job), jobs))


@contextmanager
def thread_team(most: int | None = None) -> Iterator[Callable[..., Iterable[Any]]]:
    """Yield a `map` on the granted threads, which stay up between calls."""
    threads = min(granted_threads.get(), most or sys.maxsize)
    if threads == 1:
        yield map
        return
    with ThreadPoolExecutor(threads) as pool:
        yield pool.map


def in_background(job: Callable[[], _T]) -> Callable[[], _T]:
    """Start a job if a thread is spare. The function returned gives its result either way."""
    if granted_threads.get() == 1:
        return job
    pool = ThreadPoolExecutor(1)
    future = pool.submit(job)
    pool.shutdown(wait=False)
    return future.result


def blas_threads(threads: int) -> AbstractContextManager[object]:
    return _thread_pools("scipy.linalg" in sys.modules).limit(limits=threads)


@cache
def _thread_pools(with_scipy: bool) -> ThreadpoolController:
    """A controller sees only the libraries that are loaded when it is made."""
    return ThreadpoolController()


def available_memory() -> int:
    """Bytes in all: the machine's memory, or less if a scheduler or `ulimit -v` says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * resource.getpagesize(), *granted_memory()]
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    if address_space != resource.RLIM_INFINITY:
        # That limit also counts what is mapped and never touched.
        mapped, resident = _memory_in_use()
        limits.append(max(address_space - (mapped - resident), resident))
    return min(limits)


def held_memory() -> int:
    return _memory_in_use()[1]


def spare_memory() -> int:
    return available_memory() - held_memory()


def release_memory() -> None:
    """Hand back parked arrays, and the freed small blocks that glibc would keep."""
    for mapping in parked_files:
        mapping.madvise(mmap.MADV_DONTNEED)
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job, before it starts, that needs more bytes than are left."""
    if needed > spare_memory():
        raise InputError(
            f"{job} needs about {memory_text(held_memory() + needed)}, and "
            f"{memory_text(available_memory())} is available. {remedy}"
        )


def memory_text(size: float) -> str:
    return f"{size / 1e9:,.{2 if size < 1e10 else 0}f} GB"


def _memory_in_use() -> tuple[int, int]:
    """The bytes that are mapped, and those that are resident."""
    with suppress(OSError):
        mapped, resident, *_ = map(int, Path("/proc/self/statm").read_bytes().split())
        return mapped * resource.getpagesize(), resident * resource.getpagesize()
    return peak_memory(), peak_memory()


def peak_memory() -> int:
    """The most bytes that this process has held."""
    with suppress(OSError, IndexError):  # Linux's `ru_maxrss` starts from the parent's size.
        return 1024 * int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def peaks_of_other_ranks() -> list[int]:
    """Their `peak_memory`, if they have had work since this was last asked. It must be finished."""
    ranks = launched_ranks.get()
    if not ranks.used:
        return []
    ranks.waiting = True
    ranks.assign(_gather_peaks, lambda _: None)
    ranks.waiting, ranks.used = True, False
    return _gather_peaks(None)[1:]


def _gather_peaks(_: None) -> list[int]:
    return launched_ranks.get().gather(peak_memory())
