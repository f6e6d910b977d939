"""A folder that one run holds at a time, and whose set of files changes in one step.

A folder that holds other people's files, or is someone's working directory, cannot be renamed. So
for a moment each file becomes a link through one common link, and that link is turned from the old
files to the new. At every instant all names show the old set, or all show the new.
"""

import errno
import fcntl
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from genevalcli.errors import InputError
from genevalcli.stopping import finishing, on_stop

WORK = ".geneval"
LOCK = Path(WORK, "lock")
SCRATCH = Path(WORK, "scratch")  # Whatever is here can be thrown away, once the folder is settled.
OLD, NEW, CURRENT, LINK = (SCRATCH / name for name in ("old", "new", "current", "link"))
UNSUPPORTED = {errno.EPERM, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK}

log = logging.getLogger(__name__)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold a folder, and clear up after any killed run. If nothing is left in it, nor is it."""
    real = folder.resolve()
    absent = require_writable(real)

    def release() -> None:
        with suppress(OSError):  # The next run does whatever is left undone.
            _settle(real)
            (real / LOCK).unlink()
            for path in (real / WORK, *absent):
                path.rmdir()

    with writing_to(folder):
        lock = _lock(real, folder)
    try:
        with on_stop(release):
            _settle(real)
            yield
    finally:
        release()
        os.close(lock)


def require_writable(folder: Path) -> list[Path]:
    """The folders that would have to be made, innermost first."""
    real = folder.resolve()
    absent = [path for path in (real, *real.parents) if not path.exists()]
    existing = absent[-1].parent if absent else real
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so it cannot hold results. Choose another output.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{existing} cannot be written to. Choose another output.")
    return absent


def draft_folder(folder: Path) -> Path:
    """Where the next set of files is to be written."""
    (folder / NEW).mkdir(parents=True)
    return folder / NEW


def replace_files(folder: Path, old: Collection[str]) -> None:
    """Put the draft's files in the place of the `old` ones, in a folder that is claimed."""
    new = [path.name for path in (folder / NEW).iterdir()]
    for name in new:
        flush(folder / NEW / name)
    (folder / OLD).mkdir()
    for name in old:
        duplicate(folder / name, folder / OLD / name)
    with finishing():
        try:
            _link(folder, CURRENT, Path(OLD.name))
        except OSError as error:
            if error.errno not in UNSUPPORTED:
                raise
            (folder / NEW).rename(folder / CURRENT)
        else:
            for name in {*old, *new}:
                _link(folder, Path(name), CURRENT / name)
            flush(folder)
            _link(folder, CURRENT, Path(NEW.name))
        flush(folder / SCRATCH)
        _settle(folder)


def duplicate(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        shutil.copy2(source, target)
        flush(target)


def flush(path: Path) -> None:
    """Wait until a file or folder is on the disk. A network disk may only now say it is full."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in {errno.EINVAL, *UNSUPPORTED}:
            raise
    finally:
        os.close(descriptor)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Word a failure by the user's folder, and not by a file that is about to be removed."""
    try:
        yield
    except OSError as error:
        failure = OSError(
            f"cannot write to {folder}: {os.strerror(error.errno) if error.errno else error}."
        )
        raise failure from error


def _lock(folder: Path, name: Path) -> int:
    """The system frees this lock when its process ends, however that happens."""
    while True:
        # A run that is just leaving removes the file, and perhaps the folder.
        with suppress(FileNotFoundError):
            (folder / WORK).mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                _take(descriptor, name)
                if os.path.samestat(os.fstat(descriptor), (folder / LOCK).stat()):
                    return os.dup(descriptor)
            finally:
                os.close(descriptor)
        if not folder.exists():  # Where it cannot be made at all, this says so.
            folder.mkdir(parents=True, exist_ok=True)


def _take(descriptor: int, name: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(
            f"Another run is using {name}. Wait for it to end, or choose another output."
        ) from None
    except OSError as error:
        if error.errno not in UNSUPPORTED:
            raise
        log.info("The disk that holds %s has no locks. Start no second run on that folder.", name)


def _link(folder: Path, name: Path, target: Path) -> None:
    (folder / LINK).symlink_to(target)
    (folder / LINK).replace(folder / name)


def _settle(folder: Path) -> None:
    """Make ordinary files of whichever set is current. This can be cut short and done again."""
    current = folder / CURRENT
    if current.is_symlink():
        for path in list(folder.iterdir()):
            if path.is_symlink() and path.readlink() == CURRENT / path.name:
                if path.exists():
                    (current / path.name).replace(path)
                else:
                    path.unlink()
        flush(folder)
    elif current.is_dir():
        # On a disk without links, all old files go before any new one comes. The record, which
        # vouches for the rest, is the first to go and the last to come.
        for path in sorted(folder.glob(f"{OLD}/*"), key=lambda path: path.suffix != ".json"):
            (folder / path.name).unlink(missing_ok=True)
            path.unlink()
        for path in sorted(current.iterdir(), key=lambda path: path.suffix == ".json"):
            path.replace(folder / path.name)
        flush(folder)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / SCRATCH)
