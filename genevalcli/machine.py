"""The cores and memory that this process may use."""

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

from threadpoolctl import ThreadpoolController

from genevalcli.errors import InputError

_T = TypeVar("_T")

granted_threads = ContextVar("granted_threads", default=1)


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return cores or 1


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
    with ThreadPoolExecutor(granted_threads.get()) as pool:
        return list(pool.map(function, *arguments))


def blas_threads(threads: int) -> AbstractContextManager[object]:
    return _thread_pools().limit(limits=threads)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - the controller sees only libraries that are loaded.

    return ThreadpoolController()


def available_memory() -> int:
    """Bytes: the machine's memory, or less if a control group or `ulimit -v` says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits + [address_space] * (address_space != resource.RLIM_INFINITY))


def require_memory(needed: float, job: str, remedy: str) -> None:
    """Refuse a job that cannot fit, before it starts."""
    available = available_memory()
    if needed > available:
        raise InputError(
            f"{job} needs about {needed / 1e9:.1f} GB, and {available / 1e9:.1f} GB is available. "
            + remedy
        )


def peak_memory() -> int:
    """The most bytes that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
