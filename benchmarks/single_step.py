"""Single step with many genotyped animals: its time, its ranks, and the accuracy of its forms."""

import json
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml
from genomic_populations import genomic_population
from genotypes import syrk
from harness import AGAINST_BARS, TRUE_GENETIC, Bench, Row, run_command, table, timed

MILLION, MARKERS = 1_000_000, 50_000


class Run(NamedTuple):
    seconds: float
    record: dict[str, Any]
    values: pd.Series
    population: Path

    def __str__(self) -> str:
        return (
            f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB, {self.record['iterations']} iterations"
        )

    @property
    def gigabytes(self) -> float:
        return self.record["peak_memory_bytes"] / 1e9


@cache
def _run(
    bench: Bench, animals: int, genotyped: int, core: str | None = "auto", ranks: int = 1
) -> Run:
    """One run, since each takes minutes. Without a `core`, it is on the pedigree alone."""
    population = genomic_population(bench, animals, genotyped, MARKERS)
    settings = yaml.safe_load(
        bench.config(animals, 1, "blup", blup={"reliability": "none"}).read_text()
    )
    if core:
        settings["genotypes"] = {"file": "genotypes.bed", "core": core}
        settings["model"]["random"]["animal"]["relationship"] = "single-step"
    config, folder = population / "single-step.yaml", bench.work / "single-step"
    config.write_text(yaml.safe_dump(settings))
    shutil.rmtree(folder, ignore_errors=True)
    seconds, _ = timed(*run_command(config, folder, ranks))
    values = pd.read_csv(folder / "breeding_values.csv", usecols=["animal", "ebv_y1"], index_col=0)
    return Run(seconds, json.loads((folder / "run.json").read_text()), values.ebv_y1, population)


@table(*AGAINST_BARS)
def single_step_million(bench: Bench) -> Iterator[Row]:
    _run(bench, 100_000, 20_000)  # Compile, if that is still to do.
    baseline, run = syrk(), _run(bench, MILLION, 100_000)
    yield (
        "Single-step BLUP, 1,000,000 animals, 100,000 genotyped at 50,000 markers", str(run),
        f"{baseline:.1f} s (`ssyrk`)", f"{run.seconds / baseline:.1f} times as long",
        "at most 20, under 16 GB", run.seconds <= 20 * baseline and run.gigabytes < 16,
    )  # fmt: skip
    twice = _run(bench, MILLION, 200_000)
    ratio = twice.seconds / run.seconds
    yield (
        "The same with 200,000 genotyped", str(twice), f"{run.seconds:.0f} s (100,000)",
        f"{ratio:.2f} times as long", "at most 2.3", ratio <= 2.3,
    )  # fmt: skip


@table(*AGAINST_BARS)
def single_step_ranks(bench: Bench) -> Iterator[Row]:
    alone, together = _run(bench, MILLION, 100_000), _run(bench, MILLION, 100_000, ranks=2)
    peaks = " and ".join(f"{one / 1e9:.2f}" for one in together.record["peak_memory_bytes_by_rank"])
    gap = (together.values - alone.values).abs().max() / TRUE_GENETIC[0][0] ** 0.5
    yield (
        "Single step with 100,000 genotyped on two ranks of one thread",
        f"{together.seconds:.0f} s, {peaks} GB", f"{alone} (one rank)",
        f"values within {gap:.0e} SD", "within 1e-4", bool(gap < 1e-4),
    )  # fmt: skip


@table(
    "100,000 animals, 20,000 genotyped",
    "Run",
    "Accuracy",
    "Correlation with exact",
    "Regression on exact",
    "Met",
)
def single_step_accuracy(bench: Bench) -> Iterator[Row]:
    """Among the genotyped animals of the last year, which have no records and no progeny."""
    pedigree, exact, apy = (_run(bench, 100_000, 20_000, core) for core in (None, "auto", "apy"))
    population = exact.population
    years = pd.read_csv(population / "pedigree.csv", index_col=0).year
    genotyped = pd.read_csv(population / "genotypes.fam", sep=r"\s+", header=None)[1]
    young = years.index[years == years.max()].intersection(genotyped)
    truth = pd.read_csv(population / "truth.csv", index_col=0).y1[young]
    by_pedigree, accuracy, by_apy = (
        one.values[young].corr(truth) for one in (pedigree, exact, apy)
    )
    form = exact.record["genomic"]["animal"]["form"]
    yield "Pedigree BLUP", str(pedigree), f"{by_pedigree:.3f}", "", "", ""
    yield (
        f"Single step, `core: auto` ({form})", str(exact), f"{accuracy:.3f}", "exact", "exact",
        bool(form != "apy" and accuracy > by_pedigree),
    )  # fmt: skip
    correlation = apy.values[young].corr(exact.values[young])
    slope = np.polyfit(exact.values[young], apy.values[young], 1)[0]
    yield (
        f"Single step, `core: apy` ({apy.record['genomic']['animal']['core']:,} animals)", str(apy),
        f"{by_apy:.3f}", f"{correlation:.4f}", f"{slope:.3f}",
        bool(correlation > 0.995 and abs(slope - 1) < 0.02),
    )  # fmt: skip
