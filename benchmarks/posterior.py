"""What each request about the posterior adds to a Gibbs run, in CPU time on one thread."""

import json
import resource
import shutil
from collections.abc import Iterator

from harness import GENEVAL, Bench, Row, table, timed

SIZES = (10_000,)
# The same chains for every row, long enough to converge.
CHAINS = {"sampler": "collapsed", "iterations": 220, "burn_in": 40, "thin": 1, "chains": 2}
REQUESTS = {
    "None": {},
    "`interval`, `above`, `top_share`": {"interval": 0.95, "above": 0, "top_share": 0.1},
    "`trend`, `draws_of`": {"trend": True, "draws_of": ["A1", "A2"]},
    "`checks`": {"checks": True},
    "`scores`": {"scores": True},
}


def cpu_seconds(*arguments: object) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    timed(*GENEVAL, *arguments, OPENBLAS_NUM_THREADS="1")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


@table("After the chain", "Animals", "CPU time", "Against no request", "Peak memory")
def after_the_chain(bench: Bench) -> Iterator[Row]:
    pedigree, output = {"file": "pedigree.csv", "born": "year"}, bench.work / "posterior"
    for animals in SIZES:
        plain = 0.0
        for name, asked in REQUESTS.items():
            config = bench.config(animals, 1, "gibbs", pedigree=pedigree, gibbs=CHAINS | asked)
            seconds = cpu_seconds("run", config, "--quiet", "--threads", 1, "--output", output)
            memory = json.loads((output / "run.json").read_text())["peak_memory_bytes"]
            plain = plain or seconds
            yield (
                name,
                f"{animals:,}",
                f"{seconds:.1f} s",
                f"{seconds / plain:.2f}",
                f"{memory / 1e9:.2f} GB",
            )
        commands = {
            "compare": [output, output],
            "reweight": [output, "--prior", "animal={half_t: {scale: 5}}"],
        }
        for name, arguments in commands.items():
            yield (
                f"`geneval {name}`",
                f"{animals:,}",
                f"{cpu_seconds(name, *arguments):.1f} s",
                "",
                "",
            )
        shutil.rmtree(output)
