"""QTL scans with permutations beside R/qtl, and the effective samples a second of the posterior."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import yaml
from harness import AGAINST_BARS, GENEVAL, REPEATS, Bench, Row, table, timed

NAMES = {"haley-knott": ("Haley-Knott", "hk"), "em": ("EM", "em")}
POSTERIOR = (
    "QTL posterior",
    "Loci",
    "Iterations",
    "Time",
    "Memory",
    "Least effective size a second",
)
MICE = "250 mice, 174 markers"


def _mice(bench: Bench) -> Path:
    if not (folder := bench.scripts.parent / "data/hyper").is_dir():
        raise FileNotFoundError(f"{folder} is absent")
    return folder


def _simulated(bench: Bench, count: int, markers: int) -> Path:
    folder = bench.work / f"backcross-{count}-{markers}-{bench.seed}"
    sizes = ("--animals", count, "--markers", markers, "--chromosomes", 20)
    scenario = ("--scenario", "backcross", "--seed", bench.seed)
    timed(*GENEVAL, "simulate", *scenario, *sizes, "--output", folder, "--force")
    return folder


def _config(bench: Bench, folder: Path, model: dict[str, object], **qtl: object) -> Path:
    """It has been run once without permutations, so its kernels are compiled."""
    files = {key: str(folder.resolve() / f"{key}.csv") for key in ("genotypes", "map", "records")}
    settings = {"data": files.pop("records"), "model": model, "method": "qtl", "report": False}
    config = bench.work / "qtl.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(yaml.safe_dump(settings | {"qtl": {"cross": "backcross"} | files | qtl}))
    bench.geneval(config, "qtl.permutations=0")
    return config


def _beside_r(
    bench: Bench, name: str, folder: Path, trait: str, codes: str, algorithm: str, count: int
) -> Row:
    """Our time is the whole command's. R/qtl's leaves out its start-up and its reading."""
    config = _config(bench, folder, {"traits": [trait]}, algorithm=algorithm, permutations=count)
    label, method = NAMES[algorithm]
    arguments = ("qtl_scan.R", folder, trait, codes, method, count)
    # R/qtl's EM takes minutes, so it is timed once.
    processes = (1, 2) * (1 if algorithm == "em" else REPEATS)
    runs = [bench.in_r(*arguments, one, threads=1)[1] for one in processes]
    theirs = min(one["seconds"] for one in runs)
    ours, record = min((bench.geneval(config) for _ in range(2 * REPEATS)), key=lambda one: one[0])
    gap = abs(pd.read_csv(bench.work / "results/qtl_scan.csv")["lod"].max() - runs[0]["lod"])
    return (
        f"QTL scan by {label}, {name}, {count:,} permutations",
        f"{ours:.2f} s, {record['peak_memory_bytes'] / 1e9:.2f} GB", f"{theirs:.2f} s (R/qtl)",
        f"{theirs / ours:.1f} times faster, peak LOD equal to {gap:.0e}", "at least 2",
        bool(theirs >= 2 * ours and gap < 5e-4),
    )  # fmt: skip


@table(*AGAINST_BARS)
def qtl_mice(bench: Bench) -> Iterator[Row]:
    for algorithm in NAMES:
        yield _beside_r(bench, MICE, _mice(bench), "bp", "1,2", algorithm, 1000)


@table(*AGAINST_BARS)
def qtl_tenfold(bench: Bench) -> Iterator[Row]:
    folder, name = _simulated(bench, 2500, 1740), "2,500 individuals, 1,740 markers"
    for algorithm, count in (("haley-knott", 1000), ("em", 100)):
        yield _beside_r(bench, name, folder, "weight", "A,H", algorithm, count)


def _sampled(bench: Bench, name: str, folder: Path, **model: object) -> Iterator[Row]:
    """The time is the whole command's, with default settings but for no permutations."""
    config = _config(bench, folder, model, permutations=0, posterior="one")
    for loci in ("one", "unknown"):
        seconds, record = bench.geneval(config, f"qtl.posterior={loci}")
        ess = pd.read_csv(bench.work / "results/qtl_parameters.csv")["ess"].min()
        yield (
            name, loci, f"{record['iterations']:,}", f"{seconds:.1f} s",
            f"{record['peak_memory_bytes'] / 1e9:.2f} GB", f"{ess / seconds:.0f}",
        )  # fmt: skip


@table(*POSTERIOR)
def qtl_posterior_mice(bench: Bench) -> Iterator[Row]:
    yield from _sampled(bench, MICE, _mice(bench), traits=["bp"])


@table(*POSTERIOR)
def qtl_posterior_tenfold(bench: Bench) -> Iterator[Row]:
    for count in (250, 2500):
        name, folder = f"{count:,} simulated, 174 markers", _simulated(bench, count, 174)
        yield from _sampled(
            bench, name, folder, traits=["weight"], fixed=["sex"], covariates=["age"]
        )
