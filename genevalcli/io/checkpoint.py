"""The checkpoint file: NumPy's zip of plain arrays, with a header in JSON."""

import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from genevalcli.checkpoints import Checkpoints, Restored, State
from genevalcli.errors import InputError
from genevalcli.io.folder import SCRATCH, WORK, flush, writing_to
from genevalcli.stopping import on_stop
from genevalcli.version import VERSION

FORMAT_VERSION = 1
CHECKPOINT = Path(WORK, "checkpoint.npz")
INTERVAL_VARIABLE = "GENEVAL_CHECKPOINT_SECONDS"
SECONDS_BETWEEN_WRITES = 60
SECONDS_BETWEEN_COPIES = 1
# Copying and writing each take at most about this share of the time.
OVERHEAD = 0.03

log = logging.getLogger(__name__)

# Digests of what a checkpoint depends on, by the words that name a difference in it.
Identity = Callable[[], dict[str, str]]


class CheckpointFile(Checkpoints):
    """Holds a recent copy of each part's state, so that saving never waits for the work."""

    def __init__(self, folder: Path, identity: Identity, rank: int = 0) -> None:
        self._folder, self._identity = folder, cache(identity)
        self._path = folder / (CHECKPOINT.with_suffix(f".{rank}.npz") if rank else CHECKPOINT)
        self._states: dict[str, State] = {}
        self._restored: dict[str, Restored] = {}
        self._next_copy: dict[str, float] = {}
        self._interval = _interval()
        self._next_write = time.monotonic() + self._interval
        self._writing = threading.RLock()
        self._closed = self._kept = False

    def restored(self, part: str) -> Restored | None:
        return self._restored.pop(part, None)

    def offer(self, part: str, state: Callable[[], State], insist: bool = False) -> None:
        start = time.monotonic()
        if not insist and start < self._next_copy.get(part, 0):
            return
        self._states[part] = state()
        self._next_copy[part] = _next_time(start, min(self._interval, SECONDS_BETWEEN_COPIES))
        if start >= self._next_write and self._writing.acquire(blocking=False):
            try:
                self._write()
                self._next_write = _next_time(start, self._interval)
            finally:
                self._writing.release()

    def keep(self) -> None:
        with self._writing:
            self._write()
            self._kept = True

    @contextmanager
    def in_use(self, resume: bool) -> Iterator[None]:
        """Save if the work inside is stopped, and remove the file if it ends."""
        if self._path.exists() and resume:
            self._read()
            log.info("Resuming from %s", self._path)
        elif self._path.exists():
            log.info("Starting afresh. To go on from the checkpoint, stop and add --resume.")
        try:
            with on_stop(self._close):
                yield
        except KeyboardInterrupt:
            self._close()
            raise
        self._states.clear()
        if not self._kept:
            for path in self._path.parent.glob(f"{self._path.stem}.*npz"):  # Rank 0's clears all.
                path.unlink(missing_ok=True)

    def _close(self) -> str | None:
        with self._writing:
            try:
                self._write()
            except OSError as error:
                return f"No checkpoint was saved: {error}"
            finally:
                self._closed = True
        return "Add --resume to go on from here." if self._states else None

    def _write(self) -> None:
        states = self._states.copy()
        if self._closed or not states:
            return
        header = {"format_version": FORMAT_VERSION, "geneval": VERSION, "of": self._identity()}
        arrays = {
            f"{part}/{name}": value for part in states for name, value in states[part].items()
        }
        draft = self._folder / SCRATCH / self._path.name
        with writing_to(self._folder):
            draft.parent.mkdir(exist_ok=True)
            np.savez(draft, header=json.dumps(header), **arrays)
            flush(draft)
            draft.replace(self._path)

    def _read(self) -> None:
        parts: dict[str, dict[str, np.ndarray]] = {}
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                header = json.loads(str(archive["header"]))
                if (header["format_version"], header["geneval"]) != (FORMAT_VERSION, VERSION):
                    raise self._refusal("was written by another version of geneval")
                for subject, digest in self._identity().items():
                    if header["of"][subject] != digest:
                        raise self._refusal(f"comes from {subject}")
                for key in set(archive) - {"header"}:
                    part, _, name = key.partition("/")
                    parts.setdefault(part, {})[name] = archive[key]
        except InputError:
            raise
        except (BadZipFile, EOFError, KeyError, TypeError, ValueError, NotImplementedError):
            raise self._refusal("is damaged") from None
        self._states.update(parts)
        self._restored.update(parts)

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The checkpoint {self._path} {reason}. Run without --resume to start afresh."
        )


def _interval() -> float:
    text = os.environ.get(INTERVAL_VARIABLE) or SECONDS_BETWEEN_WRITES
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise InputError(f"{INTERVAL_VARIABLE} cannot be '{text}'. Give a number of seconds.")


def _next_time(start: float, interval: float) -> float:
    return start + max(interval, (time.monotonic() - start) / OVERHEAD)
