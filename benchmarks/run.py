"""Time whole geneval commands beside the baselines, on the same cores, and print a table.

Usage: run.py [--shared DIR] [--peers DIR] [--work DIR] [--seed N] [--only WORD]

`--shared` holds bench/simulate.py and the baselines. `--peers` is an environment with
scikit-sparse and R's MCMCglmm. A row whose peer is absent is skipped, with the reason.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
TRUE_GENETIC = [[30, 10, -2], [10, 20, 1], [-2, 1, 4]]
TRUE_RESIDUAL = [[70, 12, 3], [12, 60, 2], [3, 2, 16]]
REPEATS = int(os.environ.get("REPEATS", 3))

Row = tuple[str, str, str, str, str, bool]


class Bench:
    def __init__(self, shared: Path, peers: Path, work: Path, seed: int) -> None:
        self.scripts, self.peers, self.work, self.seed = shared / "bench", peers / "bin", work, seed

    def population(self, animals: int) -> Path:
        folder = self.work / f"{animals}-{self.seed}"
        if not (folder / "truth.csv").exists():
            timed(
                sys.executable, self.scripts / "simulate.py", animals, folder, "--seed", self.seed
            )
        return folder

    def config(self, animals: int, traits: int, method: str, **more: Any) -> Path:
        model: dict[str, Any] = {
            "traits": ["y1", "y2", "y3"][:traits],
            "fixed": ["hys", "sex"],
            "covariates": ["age"],
            "random": {"animal": {"relationship": "pedigree"}},
        }
        if method == "blup":
            model["random"]["animal"]["variance"] = [row[:traits] for row in TRUE_GENETIC[:traits]]
            model["residual"] = {"variance": [row[:traits] for row in TRUE_RESIDUAL[:traits]]}
        settings = {"pedigree": "pedigree.csv", "data": "records.csv", "model": model}
        path = self.population(animals) / "config.yaml"
        path.write_text(yaml.safe_dump(settings | {"method": method, "report": False} | more))
        return path

    def geneval(self, config: Path, **environment: str) -> tuple[float, dict[str, Any]]:
        """The wall time of one whole command, and its record."""
        output = self.work / "results"
        command = (sys.executable, "-m", "genevalcli", "run", config, "--quiet", "--output", output)
        seconds, _ = timed(*command, **environment)
        return seconds, json.loads((output / "run.json").read_text())

    def baseline(self, job: str, animals: int, traits: int, threads: int) -> float:
        arguments = (
            self.scripts / "baseline.py",
            job,
            self.population(animals),
            "--traits",
            traits,
        )
        _, printed = timed(self.peer("python"), *arguments, OPENBLAS_NUM_THREADS=str(threads))
        return float(json.loads(printed)["seconds"])

    def peer(self, program: str) -> Path:
        if not (self.peers / program).exists():
            raise FileNotFoundError(f"{self.peers / program} is absent; see `make peers`")
        return self.peers / program

    def beside_baseline(
        self, config: Path, job: str, animals: int, traits: int
    ) -> tuple[float, float, float]:
        """The best times of geneval and the baseline, run in turn, and geneval's memory in GB."""
        ours, theirs, memory = [], [], 0.0
        for _ in range(REPEATS):
            theirs += [self.baseline(job, animals, traits, threads) for threads in (1, 2)]
            seconds, record = self.geneval(config)
            ours.append(seconds)
            memory = record["peak_memory_bytes"] / 1e9
        return min(ours), min(theirs), memory


def timed(*command: object, **environment: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, done.stdout


def first_run(bench: Bench) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as empty:
        seconds, _ = bench.geneval(ROOT / "sample_data/config.yaml", NUMBA_CACHE_DIR=empty)
    yield (
        "The very first run, which compiles",
        f"{seconds:.0f} s",
        "",
        "",
        "under 60 s",
        seconds < 60,
    )


def start_up(bench: Bench) -> Iterator[Row]:
    imports = (sys.executable, "-c", "import numpy, scipy.sparse, pandas, numba")
    config = ROOT / "sample_data/config.yaml"
    pairs = [(bench.geneval(config)[0], timed(*imports)[0]) for _ in range(5 * REPEATS)]
    ours, theirs = map(min, zip(*pairs, strict=True))
    yield (
        "REML on `sample_data`", f"{ours:.2f} s", f"{theirs:.2f} s (imports)",
        f"{ours / theirs:.2f} times as long", "at most 2", ours <= 2 * theirs,
    )  # fmt: skip


def reml(bench: Bench) -> Iterator[Row]:
    for traits, bar in ((1, 1.0), (3, 1.5)):
        config = bench.config(100_000, traits, "reml")
        ours, theirs, memory = bench.beside_baseline(config, "reml", 100_000, traits)
        yield (
            f"REML with exact reliabilities, 100,000 animals, {traits} trait{'s' * (traits > 1)}",
            f"{ours:.1f} s, {memory:.2f} GB", f"{theirs:.1f} s (modelled)",
            f"{theirs / ours:.2f} times faster", f"at least {bar:g}", theirs / ours >= bar,
        )  # fmt: skip


def blup(bench: Bench) -> Iterator[Row]:
    config = bench.config(1_000_000, 1, "blup", blup={"reliability": "none"})
    ours, theirs, memory = bench.beside_baseline(config, "blup", 1_000_000, 1)
    yield (
        "BLUP without reliabilities, 1,000,000 animals", f"{ours:.1f} s, {memory:.2f} GB",
        f"{theirs:.1f} s", f"{ours / theirs:.2f} times as long", "at most 1.5, under 1.5 GB",
        ours <= 1.5 * theirs and memory < 1.5,
    )  # fmt: skip


def gibbs(bench: Bench) -> Iterator[Row]:
    settings = {"sampler": "single-site", "chains": 1, "iterations": 50_000}
    config = bench.config(10_000, 1, "gibbs", gibbs=settings)
    peer = (bench.peer("Rscript"), bench.scripts / "mcmcglmm.R", config.parent, "gaussian", 3000)
    ours = theirs = 0.0
    for _ in range(REPEATS):
        theirs = max(theirs, json.loads(timed(*peer)[1])["iterations_per_second"])
        ours = max(ours, 50_000 / bench.geneval(config)[0])
    yield (
        "Single-site Gibbs, 10,000 animals, one chain of 50,000", f"{ours:,.0f} a second",
        f"{theirs:.0f} a second (MCMCglmm)", f"{ours / theirs:.0f} times faster", "at least 40",
        ours >= 40 * theirs,
    )  # fmt: skip


JOBS: list[Callable[[Bench], Iterator[Row]]] = [first_run, start_up, reml, blup, gibbs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared")
    parser.add_argument("--peers", type=Path, default=ROOT / "build/peers")
    parser.add_argument("--work", type=Path, default=ROOT / "build/bench")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=[job.__name__ for job in JOBS])
    arguments = parser.parse_args()
    bench = Bench(arguments.shared, arguments.peers, arguments.work, arguments.seed)
    if not bench.scripts.is_dir():
        print(f"Skipped: the baselines in {bench.scripts} are absent.")
        return

    bench.geneval(ROOT / "sample_data/config.yaml")  # Compile, if that is still to do.
    print("| Job | geneval | Baseline | Ratio | Bar | Met |\n|---|---|---|---|---|---|")
    for job in JOBS:
        if arguments.only and job.__name__ not in arguments.only:
            continue
        try:
            for *cells, met in job(bench):
                print("|", " | ".join(map(str, cells)), f"| {'yes' if met else 'NO'} |", flush=True)
        except FileNotFoundError as absent:
            print(f"Skipped {job.__name__}: {absent}.", file=sys.stderr)


if __name__ == "__main__":
    main()
