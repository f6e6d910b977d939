"""Effective samples a second of the posterior of QTL."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import yaml
from harness import GENEVAL, Bench, Row, table, timed

HEADER = ("QTL posterior", "Loci", "Iterations", "Time", "Memory", "Least effective size a second")


def _sampled(bench: Bench, name: str, folder: Path, trait: str, **model: object) -> Iterator[Row]:
    """The time is the whole command's, with default settings but for no permutations."""
    files = {key: str(folder.resolve() / f"{key}.csv") for key in ("genotypes", "map", "records")}
    settings = {"data": files.pop("records"), "model": {"traits": [trait]} | model, "method": "qtl"}
    config = bench.work / "qtl_posterior.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    qtl = {"cross": "backcross", "permutations": 0, "posterior": "one"} | files
    config.write_text(yaml.safe_dump(settings | {"qtl": qtl, "report": False}))
    bench.geneval(config)  # Compile, if that is still to do.
    for loci in ("one", "unknown"):
        seconds, record = bench.geneval(config, f"qtl.posterior={loci}")
        ess = pd.read_csv(bench.work / "results/qtl_parameters.csv")["ess"].min()
        yield (
            name, loci, f"{record['iterations']:,}", f"{seconds:.1f} s",
            f"{record['peak_memory_bytes'] / 1e9:.2f} GB", f"{ess / seconds:.0f}",
        )  # fmt: skip


@table(*HEADER)
def qtl_posterior_mice(bench: Bench) -> Iterator[Row]:
    if not (folder := bench.scripts.parent / "data/hyper").is_dir():
        raise FileNotFoundError(f"{folder} is absent")
    yield from _sampled(bench, "250 mice, 174 markers", folder, "bp")


@table(*HEADER)
def qtl_posterior_tenfold(bench: Bench) -> Iterator[Row]:
    for count in (250, 2500):
        folder = bench.work / f"backcross-{count}-{bench.seed}"
        sizes = ("--animals", count, "--markers", 174, "--chromosomes", 20)
        scenario = ("--scenario", "backcross", "--seed", bench.seed)
        timed(*GENEVAL, "simulate", *scenario, *sizes, "--output", folder, "--force")
        name = f"{count:,} simulated, 174 markers"
        yield from _sampled(bench, name, folder, "weight", fixed=["sex"], covariates=["age"])
