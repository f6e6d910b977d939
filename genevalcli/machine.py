"""The cores and memory that this process may use."""

import os
import resource
import sys
from contextlib import suppress
from pathlib import Path


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return cores or 1


def available_memory() -> int:
    """Bytes: the machine's memory, or less if a control group or `ulimit -v` says so."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(limits + [address_space] * (address_space != resource.RLIM_INFINITY))


def peak_memory() -> int:
    """The most bytes that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
