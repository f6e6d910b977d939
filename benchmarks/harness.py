"""Populations, configs and timed commands for the benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
GENEVAL = (sys.executable, "-m", "genevalcli")
TRUE_GENETIC = [[30, 10, -2], [10, 20, 1], [-2, 1, 4]]
TRUE_RESIDUAL = [[70, 12, 3], [12, 60, 2], [3, 2, 16]]
REPEATS = int(os.environ.get("REPEATS", "2"))

Row = tuple[str | bool, ...]
Job = Callable[["Bench"], Iterator[Row]]

AGAINST_BARS = ("Job", "geneval", "Baseline", "Ratio", "Bar", "Met")
TABLES: dict[tuple[str, ...], list[Job]] = {AGAINST_BARS: []}


def table(*header: str) -> Callable[[Job], Job]:
    """Mark a function that yields rows. Jobs with the same header share a table."""

    def register(job: Job) -> Job:
        TABLES.setdefault(header, []).append(job)
        return job

    return register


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

    def geneval(
        self, config: Path, *changes: str, **environment: str
    ) -> tuple[float, dict[str, Any]]:
        """The wall time of one whole command, and its record, which is empty if it was refused."""
        output = self.work / "results"
        settings = [word for change in changes for word in ("--set", change)]
        try:
            seconds, _ = timed(*run_command(config, output), *settings, **environment)
        except subprocess.CalledProcessError as failure:
            if failure.returncode != 2:
                raise
            return float("nan"), {}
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

    def in_r(self, script: str, *arguments: object, threads: int) -> tuple[float, Any]:
        """The wall time of one of our scripts for a peer, and the JSON that it ends with."""
        command = (self.peer("Rscript"), ROOT / "benchmarks/peers" / script, *arguments)
        seconds, printed = timed(*command, OPENBLAS_NUM_THREADS=str(threads))
        return seconds, json.loads(printed.splitlines()[-1])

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


def run_command(config: Path, output: Path, ranks: int = 1) -> list[object]:
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    launcher = [mpiexec, "-n", ranks] if ranks > 1 else []
    return [*launcher, *GENEVAL, "run", config, "--quiet", "--output", output]


def timed(
    *command: object, allowed: tuple[int, ...] = (0,), **environment: str
) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode not in allowed:
        sys.stderr.write(done.stderr)
        done.check_returncode()
    return time.perf_counter() - start, done.stdout
