"""QTL scans with permutations, beside R/qtl."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import yaml
from harness import AGAINST_BARS, REPEATS, Bench, Row, table, timed

NAMES = {"haley-knott": ("Haley-Knott", "hk"), "em": ("EM", "em")}
LARGE = ("--animals", 2500, "--markers", 1740, "--chromosomes", 20)


def _beside_r(
    bench: Bench, name: str, folder: Path, trait: str, codes: str, algorithm: str, count: int
) -> Row:
    """Our time is the whole command's. R/qtl's leaves out its start-up and its reading."""
    files = {key: str(folder.resolve() / f"{key}.csv") for key in ("genotypes", "map", "records")}
    settings = {"data": files.pop("records"), "model": {"traits": [trait]}, "method": "qtl"}
    scan = {"cross": "backcross", "algorithm": algorithm, "permutations": count} | files
    config = bench.work / "qtl.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(yaml.safe_dump(settings | {"qtl": scan, "report": False}))
    bench.geneval(config, "qtl.permutations=0")  # Compile, if that is still to do.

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
    if not (folder := bench.scripts.parent / "data/hyper").is_dir():
        raise FileNotFoundError(f"{folder} is absent")
    for algorithm in NAMES:
        yield _beside_r(bench, "250 mice, 174 markers", folder, "bp", "1,2", algorithm, 1000)


@table(*AGAINST_BARS)
def qtl_tenfold(bench: Bench) -> Iterator[Row]:
    folder, name = bench.work / f"backcross-{bench.seed}", "2,500 individuals, 1,740 markers"
    simulate = ("-m", "genevalcli", "simulate", "--scenario", "backcross", "--seed", bench.seed)
    timed(sys.executable, *simulate, *LARGE, "--output", folder, "--force")
    for algorithm, count in (("haley-knott", 1000), ("em", 100)):
        yield _beside_r(bench, name, folder, "weight", "A,H", algorithm, count)
