"""Where compiled kernels are kept between runs, and how processes share that place."""

import fcntl
import os
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

from genevalcli.version import VERSION

BESIDE_SOURCE = Path(__file__).parent / "__pycache__"
# A process that has compiled for longer than this may be suspended, so the others go ahead.
LONGEST_WAIT = 300


@cache
def cache_folder() -> Path | None:
    """The first of the candidates that can be written."""
    for candidate in (_chosen, lambda: BESIDE_SOURCE, _in_home, _private_temporary):
        with suppress(OSError, RuntimeError):  # The second is raised where there is no home.
            if folder := candidate():
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
                return folder
    return None


def enable_caching(dispatcher: Any) -> None:
    """numba notices a change to a kernel's own file, but not to the helpers compiled into it."""
    if not (folder := cache_folder()):
        return
    before = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(folder / f"kernels-{VERSION}")
    try:
        with suppress(RuntimeError):  # This kernel's own folder cannot be written.
            dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = before


@contextmanager
def sole_compiler() -> Iterator[None]:
    """Of many first runs one compiles, and the others wait and then load its work."""
    folder, deadline = cache_folder(), time.monotonic() + LONGEST_WAIT
    with ExitStack() as opened:
        with suppress(OSError):  # Without a lock, work is repeated and nothing is harmed.
            lock = folder and opened.enter_context((folder / "compiling.lock").open("ab"))
            while lock and time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.2)
        yield


def _chosen() -> Path | None:
    return Path(numba.config.CACHE_DIR).absolute() if numba.config.CACHE_DIR else None


def _in_home() -> Path | None:
    if (named := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        return named / "geneval"
    return Path.home() / ".cache/geneval" if Path.home().is_dir() else None


def _private_temporary() -> Path | None:
    """A cache is code that will be run, so one that another user could write is never used."""
    folder = Path(tempfile.gettempdir(), f"geneval-kernels-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    own = stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()
    return folder if own and not status.st_mode & 0o077 else None
