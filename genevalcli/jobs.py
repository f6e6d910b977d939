"""What the frame of a run asks of the work inside it, and what it gives that work."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from genevalcli.checkpoints import Checkpoints
from genevalcli.config.loading import LoadedConfig
from genevalcli.config.schema import Config
from genevalcli.errors import check_number
from genevalcli.io.files import home_expanded
from genevalcli.machine import available_threads, using_threads
from genevalcli.report.run import Run


@dataclass(frozen=True)
class Done:
    run: Run
    shortfall: str  # what is said if the run has not converged
    write_more: Callable[[Path], list[str]] | None = None  # files that are not tables


class Job(Protocol):
    """Its inputs are read and checked, and nothing is solved."""

    @property
    def inputs(self) -> list[str]:
        """The files that it read."""

    @property
    def unasked_files(self) -> list[str]:
        """What it adds of its own accord. These give way to a user's file of the same name."""

    def identity(self) -> dict[str, str]:
        """What a checkpoint depends on, from `checkpoint_identity`."""

    def share_of_a_rank(self) -> Callable[[Checkpoints], object] | None:
        """What each further rank does for as long as `perform` lasts. It is pickled."""

    def perform(self, checkpoints: Checkpoints) -> Done: ...


def checkpoint_identity(
    config: Config, checksums: Iterable[str], free: dict[str, Any], others: dict[str, Any]
) -> dict[str, str]:
    """Digests by the words that name a difference. The settings in `free` may change."""
    inputs = list(checksums)

    def note_frame(frame: Any) -> None:
        from pandas.util import hash_pandas_object

        rows = hash_pandas_object(frame, index=False).to_numpy()
        inputs.append(f"{list(frame.columns)} {hashlib.sha256(rows).hexdigest()}")

    free = dict.fromkeys(["output", "report"], True) | free
    free["gibbs"] = {"max_minutes", "score_draws"}
    settings = config.model_dump(mode="json", exclude=free, fallback=note_frame)
    subjects = {"another model": settings, "other inputs": inputs} | others
    return {
        subject: hashlib.sha256(json.dumps(content).encode()).hexdigest()
        for subject, content in subjects.items()
    }


def output_folder(loaded: LoadedConfig, output: str | os.PathLike[str] | None) -> Path | None:
    if output is not None:
        return home_expanded(output)
    if loaded.file or "output" in loaded.config.model_fields_set:
        return Path(os.path.normpath(loaded.folder / home_expanded(loaded.config.output)))
    return None


@contextmanager
def thread_limit(threads: int | None) -> Iterator[int]:
    """Yield the number of threads that the work inside may use."""
    check_number("`threads`", threads, 1, whole=True)
    threads = threads or available_threads()
    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        with using_threads(threads):
            yield threads
    finally:
        pa.set_cpu_count(before)


class Clock:
    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._stages: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._stages[name] = round(self._stages.get(name, 0) + time.perf_counter() - start, 3)

    def seconds(self) -> dict[str, float]:
        return self._stages | {"total": round(time.perf_counter() - self._start, 3)}
