"""Exact REML: against its bars, on two threads, and on populations of other shapes."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import AGAINST_BARS, GENEVAL, REPEATS, Bench, Row, table, timed

DPOTRF = """
import time, numpy
from scipy.linalg.lapack import dpotrf
matrix = numpy.ones((10_500, 10_500), order="F")
numpy.fill_diagonal(matrix, 10_500)
start = time.perf_counter()
dpotrf(matrix, overwrite_a=True, clean=False)
print(time.perf_counter() - start)
"""
ANIMALS = 100_000
Tables = tuple[pd.DataFrame, pd.DataFrame]


@table(*AGAINST_BARS)
def reml_at_scale(bench: Bench) -> Iterator[Row]:
    for animals, traits, bar in ((100_000, 1, 1), (300_000, 1, 3), (100_000, 3, 3)):
        config = bench.config(animals, traits, "reml")
        ours, theirs, memory = bench.beside_baseline(config, "reml", animals, traits)
        size = f"{animals:,} animals, {traits} trait{'s' * (traits > 1)}"
        yield (
            f"REML with exact reliabilities, {size}",
            f"{ours:.1f} s, {memory:.2f} GB", f"{theirs:.1f} s (modelled)",
            f"{theirs / ours:.2f} times faster", f"at least {bar}", theirs / ours >= bar,
        )  # fmt: skip


@table(*AGAINST_BARS)
def reml_of_a_million(bench: Bench) -> Iterator[Row]:
    config = bench.config(1_000_000, 1, "reml")
    dense = min(
        float(timed(sys.executable, "-c", DPOTRF, OPENBLAS_NUM_THREADS="2")[1]) for _ in range(2)
    )
    ours, record = min((bench.geneval(config) for _ in range(REPEATS)), key=lambda run: run[0])
    yield (
        "Exact REML, 1,000,000 animals", _cell(ours, record),
        f"{dense:.1f} s (`dpotrf` of order 10,500)", f"{ours / dense:.1f} times as long",
        "at most 18", ours <= 18 * dense,
    )  # fmt: skip


@table(*AGAINST_BARS)
def reml_threads(bench: Bench) -> Iterator[Row]:
    config = bench.config(100_000, 3, "reml")

    def solving(threads: int) -> float:
        output = bench.work / "results"
        options = "--quiet", "--output", output, "--threads", threads
        timed(*GENEVAL, "run", config, *options)
        return float(json.loads((output / "run.json").read_text())["seconds"]["fit"])

    one, two = map(min, zip(*((solving(1), solving(2)) for _ in range(REPEATS)), strict=True))
    yield (
        "The solving stage of three-trait REML, two threads", f"{two:.1f} s",
        f"{one:.1f} s (one thread)", f"{one / two:.2f} times faster", "at least 1.6",
        one / two >= 1.6,
    )  # fmt: skip


def _closed_line(generator: np.random.Generator, size: int, sires: int, dams: int) -> Tables:
    """Discrete generations of `size` animals, from random parents that are mated in a hierarchy."""
    animal = np.arange(ANIMALS)
    generation, male = animal // size, animal % 2 == 0
    parents, genetic = np.full((2, ANIMALS), -1), generator.normal(0, 30**0.5, ANIMALS)
    for first in range(size, ANIMALS, size):
        born, litter = slice(first, first + size), generator.integers(dams, size=size)
        chosen = first - size + 2 * generator.permutation(size // 2)
        parents[:, born] = chosen[litter % sires], chosen[::-1][litter] + 1
        genetic[born] = genetic[parents[:, born]].mean(axis=0) + genetic[born] * 0.5**0.5
    pedigree = pd.DataFrame({"animal": animal + 1, "sire": parents[0] + 1, "dam": parents[1] + 1})
    records = pd.DataFrame(
        {
            "animal": animal + 1,
            "hys": 10 * generation + generator.integers(10, size=ANIMALS),
            "sex": np.where(male, "M", "F"),
            "age": generator.normal(200, 20, ANIMALS).round(),
            "y1": (genetic + generator.normal(100, 70**0.5, ANIMALS)).round(3),
        }
    )
    return pedigree, records


def _shapes(bench: Bench) -> dict[str, tuple[int, Callable[[], Tables]]]:
    """The traits of each, and how its tables are made."""
    folder, generator = bench.population(ANIMALS), np.random.default_rng(bench.seed)
    pedigree, records = (pd.read_csv(folder / f"{name}.csv") for name in ("pedigree", "records"))
    herd = records.hys.str[1:].astype(int) // 12
    return {
        "The baselines' population": (1, lambda: (pedigree, records)),
        "A last year of candidates without records": (
            1, lambda: (pedigree, records[records.year < records.year.max()])
        ),
        "Records from one herd in five": (1, lambda: (pedigree, records[herd % 5 == 0])),
        "The same, three traits": (3, lambda: (pedigree, records[herd % 5 == 0])),
        "Three traits, none missing": (
            3, lambda: (pedigree, _completed(records, folder, generator))
        ),
        "A closed line of 100 generations": (1, lambda: _closed_line(generator, 1000, 25, 200)),
        "Full-sib families of 100": (1, lambda: _closed_line(generator, 10_000, 50, 100)),
    }  # fmt: skip


def _completed(records: pd.DataFrame, folder: Path, generator: np.random.Generator) -> pd.DataFrame:
    truth = pd.read_csv(folder / "truth.csv", index_col="animal").loc[records.animal]
    noise = generator.normal(0, [60**0.5, 4], (len(records), 2))
    y2, y3 = (truth[["y2", "y3"]].to_numpy() + noise).round(3).T
    return records.assign(y2=y2, y3=y3)


@table("Population of 100,000 animals", "REML with exact reliabilities")
def reml_shapes(bench: Bench) -> Iterator[Row]:
    folder = bench.work / "shape"
    folder.mkdir(parents=True, exist_ok=True)
    for shape, (traits, tables) in _shapes(bench).items():
        for name, frame in zip(("pedigree", "records"), tables(), strict=True):
            frame.to_csv(folder / f"{name}.csv", index=False)
        config = folder / "config.yaml"
        config.write_text(bench.config(ANIMALS, traits, "reml").read_text())
        yield shape, _cell(*bench.geneval(config))


def _cell(seconds: float, record: dict[str, Any]) -> str:
    return f"{seconds:.1f} s, {record['peak_memory_bytes'] / 1e9:.1f} GB" if record else "refused"
