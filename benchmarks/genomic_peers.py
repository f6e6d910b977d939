"""Genomic REML and BayesCπ beside R's gaston and BGLR, with every animal genotyped."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from genomic_populations import genomic_population
from harness import AGAINST_BARS, REPEATS, Bench, Row, table, timed

ANIMALS = int(os.environ.get("PEER_ANIMALS", "5000"))
MARKERS = int(os.environ.get("PEER_MARKERS", "50000"))
SIZE = f"{ANIMALS:,} animals, {MARKERS:,} markers"
OUR_ITERATIONS, THEIR_ITERATIONS = 4000, 200


def _config(bench: Bench, effect: dict[str, str], **more: Any) -> Path:
    model = {"traits": ["y1"], "fixed": ["hys", "sex"], "covariates": ["age"]}
    random = {"animal": {"relationship": "genomic"} | effect}
    files = {"data": "records.csv", "genotypes": "genotypes.bed", "report": False}
    path = genomic_population(bench, ANIMALS, ANIMALS, MARKERS) / "peers.yaml"
    path.write_text(yaml.safe_dump(files | {"model": model | {"random": random}} | more))
    return path


@table(*AGAINST_BARS)
def genomic_reml(bench: Bench) -> Iterator[Row]:
    config = _config(bench, {}, method="reml")
    runs = [bench.in_r("genomic_reml.R", config.parent, "gaston", threads=n) for n in (1, 2)]
    theirs, estimates = min(seconds for seconds, _ in runs), runs[0][1]
    ours = min(bench.geneval(config)[0] for _ in range(REPEATS))
    found = pd.read_csv(bench.work / "results/variance_components.csv")["estimate"]
    gap = abs(found / [estimates["genetic"], estimates["residual"]] - 1).max()
    yield (
        f"Genomic REML from the .bed file, {SIZE}", f"{ours:.1f} s", f"{theirs:.1f} s (gaston)",
        f"{theirs / ours:.1f} times faster, variances equal to {gap:.0e}", "at least 2",
        bool(theirs >= 2 * ours and gap < 1e-4),
    )  # fmt: skip


@table(*AGAINST_BARS)
def bayes_c(bench: Bench) -> Iterator[Row]:
    """Our time is the whole command's, and BGLR's leaves out its reading and setting up."""
    for chains, name in ((1, "one chain"), (2, "a chain on each core")):
        gibbs = {"chains": chains, "iterations": OUR_ITERATIONS}
        config = _config(bench, {"marker_model": "bayes-c"}, method="gibbs", gibbs=gibbs)
        one_chain = partial(bench.in_r, "bayes_c.R", config.parent, THEIR_ITERATIONS, threads=1)
        with ThreadPoolExecutor(chains) as pool:
            runs = [pool.submit(one_chain) for _ in range(chains)]
        theirs = sum(one.result()[1]["iterations_per_second"] for one in runs)
        command = ("-m", "genevalcli", "run", config, "--quiet", "--output", bench.work / "bayes")
        # So short a chain has not converged, which is status 3.
        ours = chains * OUR_ITERATIONS / timed(sys.executable, *command, allowed=(0, 3))[0]
        yield (
            f"BayesCπ, {name}, {SIZE}", f"{ours:.1f} a second", f"{theirs:.1f} a second (BGLR)",
            f"{ours / theirs:.1f} times faster", "at least 3", ours >= 3 * theirs,
        )  # fmt: skip
