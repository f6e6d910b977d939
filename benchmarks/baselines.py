"""geneval beside the baselines and peers."""

import json
import sys
import tempfile
from collections.abc import Iterator

from harness import AGAINST_BARS, REPEATS, ROOT, Bench, Row, table, timed


@table(*AGAINST_BARS)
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


@table(*AGAINST_BARS)
def start_up(bench: Bench) -> Iterator[Row]:
    imports = (sys.executable, "-c", "import numpy, scipy.sparse, pandas, numba")
    config = ROOT / "sample_data/config.yaml"
    pairs = [(bench.geneval(config)[0], timed(*imports)[0]) for _ in range(5 * REPEATS)]
    ours, theirs = map(min, zip(*pairs, strict=True))
    yield (
        "REML on `sample_data`", f"{ours:.2f} s", f"{theirs:.2f} s (imports)",
        f"{ours / theirs:.2f} times as long", "at most 2", ours <= 2 * theirs,
    )  # fmt: skip


@table(*AGAINST_BARS)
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
