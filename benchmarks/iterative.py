"""The iterative solver: beside the baseline, at ten million animals, on threads and on ranks."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.csv
from harness import AGAINST_BARS, REPEATS, TRUE_GENETIC, Bench, Row, run_command, table, timed

MILLION = 1_000_000


class Run(NamedTuple):
    seconds: float
    record: dict[str, Any]
    folder: Path

    @property
    def gigabytes(self) -> float:
        return self.record["peak_memory_bytes"] / 1e9


@cache
def _run(bench: Bench, animals: int, traits: int, threads: int = 2, ranks: int = 1) -> Run:
    """The best of the repeats, each into an empty folder."""
    config = bench.config(animals, traits, "blup", blup={"reliability": "none"})
    folder = bench.work / f"blup-{ranks}-ranks"
    runs = []
    for _ in range(REPEATS if animals > MILLION else REPEATS + 1):
        shutil.rmtree(folder, ignore_errors=True)
        seconds, _ = timed(*run_command(config, folder, ranks), "--threads", threads)
        runs.append(Run(seconds, json.loads((folder / "run.json").read_text()), folder))
    return min(runs, key=lambda run: run.seconds)


def _baseline(bench: Bench, traits: int, threads: int) -> tuple[float, float]:
    """Its own seconds, and its peak memory in GB."""
    command = [bench.peer("python"), bench.scripts / "baseline.py", "blup"]
    command += [bench.population(MILLION), "--traits", str(traits)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": str(threads)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        seconds = json.load(process.stdout)["seconds"]
        usage = os.wait4(process.pid, 0)[2]
    return seconds, usage.ru_maxrss * 1024 / 1e9


@table(*AGAINST_BARS)
def blup_million(bench: Bench) -> Iterator[Row]:
    for traits, bar, share in ((1, 1.3, None), (3, 3.0, 0.5)):
        seconds, memory = min(_baseline(bench, traits, threads) for threads in (1, 2) * REPEATS)
        ours = _run(bench, MILLION, traits)
        ratio, held = seconds / ours.seconds, ours.gigabytes / memory
        yield (
            f"BLUP, {traits} trait{'s' * (traits > 1)}, 1,000,000 animals",
            f"{ours.seconds:.1f} s, {ours.gigabytes:.2f} GB",
            f"{seconds:.1f} s, {memory:.2f} GB",
            f"{ratio:.2f} times faster, in {held:.2f} of the memory",
            f"at least {bar:g}" + (f", in {share}" if share else ""),
            ratio >= bar and held <= (share or np.inf),
        )


@table(*AGAINST_BARS)
def blup_threads(bench: Bench) -> Iterator[Row]:
    two, one = (
        run.record["seconds"]["fit"]
        for run in (_run(bench, MILLION, 3), _run(bench, MILLION, 3, 1))
    )
    yield (
        "Two threads, the solving stage of that BLUP of 3 traits", f"{two:.1f} s",
        f"{one:.1f} s (one thread)", f"{one / two:.2f} times faster", "at least 1.6",
        one >= 1.6 * two,
    )  # fmt: skip


@table(*AGAINST_BARS)
def blup_ten_million(bench: Bench) -> Iterator[Row]:
    small, alone = _run(bench, MILLION, 3), _run(bench, 10 * MILLION, 3)
    ratio = alone.seconds / small.seconds
    yield (
        "BLUP, 3 traits, 10,000,000 animals",
        f"{alone.seconds:.0f} s, {alone.gigabytes:.2f} GB, {alone.record['iterations']} iterations",
        f"{small.seconds:.1f} s (1,000,000)", f"{ratio:.1f} times as long",
        "at most 12, under 8 GB", ratio <= 12 and alone.gigabytes < 8,
    )  # fmt: skip

    together = _run(bench, 10 * MILLION, 3, 1, 2)
    peaks = " and ".join(f"{one / 1e9:.2f}" for one in together.record["peak_memory_bytes_by_rank"])
    share = together.gigabytes / alone.gigabytes
    differences = np.abs(_breeding_values(together) - _breeding_values(alone))
    gap = float((differences / np.sqrt(np.diag(TRUE_GENETIC))).max())
    yield (
        "The same on two ranks of one thread",
        f"{together.seconds:.0f} s, {peaks} GB, "
        f"{together.record['bytes_summed_per_iteration'] / 1e6:.1f} MB summed an iteration",
        f"{alone.gigabytes:.2f} GB (one rank)",
        f"{share:.2f} of the memory; values within {gap:.0e} SD",
        "at most 0.65; the same values", share <= 0.65 and gap < 1e-6,
    )  # fmt: skip
    for run in (alone, together):
        shutil.rmtree(run.folder)


def _breeding_values(run: Run) -> np.ndarray:
    options = pyarrow.csv.ConvertOptions(include_columns=["ebv_y1", "ebv_y2", "ebv_y3"])
    columns = pyarrow.csv.read_csv(run.folder / "breeding_values.csv", convert_options=options)
    return np.column_stack(columns.columns)
