"""Effective samples of heritability a second, beside MCMCglmm."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from effective_sizes import mcmcglmm
from harness import AGAINST_BARS, REPEATS, Bench, Row, table

BINARY = (
    "model.traits=[{name: binary, type: binary}]",
    "model.fixed=[sex]",
    "model.random.hys={}",
)


def sampled(bench: Bench, config: Path, *changes: str) -> tuple[float, float, dict]:
    """The seconds of the whole command, its least effective size of a heritability, its record."""
    seconds, record = bench.geneval(config, *changes)
    rows = pd.read_csv(bench.work / "results/genetic_parameters.csv")
    return seconds, float(rows.ess[rows.parameter == "heritability"].min()), record


@table(*AGAINST_BARS)
def effective_samples(bench: Bench) -> Iterator[Row]:
    config = bench.config(10_000, 1, "gibbs")
    for name, family, changes, bar in (
        ("Gaussian", "gaussian", (), 100),
        ("binary, with random herd classes", "threshold", BINARY, 20),
    ):
        theirs = mcmcglmm(bench, family)["ess_per_second"]
        runs = [
            sampled(bench, config, *changes, f"gibbs.seed={seed}") for seed in range(1 + REPEATS)
        ]
        seconds, ess = (sum(run[at] for run in runs) / len(runs) for at in (0, 1))
        threads = runs[0][2]["threads"]
        ratio = ess / seconds / (threads * theirs)
        yield (
            f"Effective samples of h² a second, 10,000 animals, {name}",
            f"{ess / seconds:.0f} ({ess:,.0f} in {seconds:.1f} s)",
            f"{threads} × {theirs:.2f} (MCMCglmm)", f"{ratio:.0f} times", f"at least {bar}",
            ratio >= bar,
        )  # fmt: skip


@table("Gibbs, default settings", "Sampler", "Time", "Memory", "Effective samples of h² a second")
def larger_posteriors(bench: Bench) -> Iterator[Row]:
    for name, animals, traits in (("Three traits", 10_000, 3), ("One trait", 100_000, 1)):
        seconds, ess, record = sampled(bench, bench.config(animals, traits, "gibbs"))
        memory = f"{record['peak_memory_bytes'] / 1e9:.2f} GB"
        yield (
            f"{name}, {animals:,} animals",
            record["sampler"],
            f"{seconds:.0f} s",
            memory,
            f"{ess / seconds:.1f}",
        )


@table("Chain length, 10,000 animals", "Memory")
def chain_memory(bench: Bench) -> Iterator[Row]:
    for iterations in (10_000, 100_000):
        settings = {"sampler": "single-site", "chains": 2, "iterations": iterations}
        _, record = bench.geneval(bench.config(10_000, 1, "gibbs", gibbs=settings))
        yield f"{iterations:,} iterations", f"{record['peak_memory_bytes'] / 1e6:.0f} MB"
