"""The bars of samplers without a peer: an effective size in MCMCglmm's time, and even growth."""

import json
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pandas as pd
from harness import REPEATS, Bench, Row, run_command, timed

ANIMALS, EFFECTIVE_SIZE, MOST_GROWTH = 10_000, 400, 12


@cache
def mcmcglmm(bench: Bench, family: str) -> dict[str, float]:
    """What its default run prints."""
    script = bench.scripts / "mcmcglmm.R"
    return json.loads(timed(bench.peer("Rscript"), script, bench.population(ANIMALS), family)[1])


def ess_row(bench: Bench, job: str, seconds: float) -> Row:
    """Of the latest run."""
    names = "variance_components", "genetic_parameters"
    least_ess = min(pd.read_csv(bench.work / f"results/{one}.csv").ess.min() for one in names)
    theirs = mcmcglmm(bench, "gaussian")["seconds"]
    return (
        f"{job}, {ANIMALS:,} animals, to an effective size of {EFFECTIVE_SIZE}",
        f"{seconds:.0f} s (least size {least_ess:.0f})", f"{theirs:.0f} s (MCMCglmm)",
        f"{theirs / seconds:.1f} times", "at least 1",
        seconds <= theirs and least_ess >= EFFECTIVE_SIZE,
    )  # fmt: skip


def scaling_row(
    bench: Bench, job: str, config_of: Callable[[int], Path], iterations: tuple[int, int]
) -> Row:
    """An iteration is timed by the difference of a short and a long chain, each at its best.

    The smaller population's long chain is ten times as long, so that both are timed as well.
    """

    def iteration(animals: int, more: int) -> tuple[float, str]:
        config, best = config_of(animals), []
        for length in (iterations[0], iterations[0] + more):
            changes = "gibbs.chains=1", f"gibbs.iterations={length}", "gibbs.burn_in=0"
            records = [_record_of(bench, config, *changes) for _ in range(REPEATS)]
            best.append(min(one["seconds"]["fit"] for one in records))
        return (best[1] - best[0]) / more, records[0].get("sampler", "")

    more = iterations[1] - iterations[0]
    (small, first), (large, second) = iteration(ANIMALS, 10 * more), iteration(10 * ANIMALS, more)
    return (
        f"{job}, an iteration, {10 * ANIMALS:,} animals", f"{1e3 * large:.1f} ms ({second})",
        f"{1e3 * small:.2f} ms ({first}, {ANIMALS:,} animals)",
        f"{large / small:.1f} times as long", f"at most {MOST_GROWTH}",
        large <= MOST_GROWTH * small,
    )  # fmt: skip


def _record_of(bench: Bench, config: Path, *changes: str) -> dict:
    """Of a run that need not converge."""
    output, settings = bench.work / "short", [word for one in changes for word in ("--set", one)]
    folders = output, output.with_suffix(".unconverged")
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    timed(*run_command(config, output), *settings, allowed=(0, 3))
    return json.loads(next(filter(Path.exists, (one / "run.json" for one in folders))).read_text())
