"""Time reading and checking a pedigree with its records, beside bare pyarrow.

Usage: reading.py FOLDER [--repeats N]

FOLDER holds pedigree.csv (animal, sire, dam) and records.csv (animal, hys, sex, age, y1). The
baseline is `pyarrow.csv.read_csv` on both files and `dictionary_encode` on their IDs. The two take
turns in one process, after a turn to warm up. Inbreeding is computation, and is timed apart.
"""

import argparse
import statistics
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from genevalcli.config.loading import load_config
from genevalcli.machine import available_threads, using_threads
from genevalcli.model.records import read_records
from genevalcli.pedigree.inheritance import inheritance_of

MODEL = {
    "traits": ["y1"],
    "fixed": ["hys", "sex"],
    "covariates": ["age"],
    "random": {"animal": {"relationship": "pedigree"}},
}


def bare(folder: Path) -> float:
    start = time.perf_counter()
    pedigree = pyarrow.csv.read_csv(folder / "pedigree.csv")
    records = pyarrow.csv.read_csv(folder / "records.csv")
    columns = [pedigree["animal"], pedigree["sire"], pedigree["dam"], records["animal"]]
    pa.chunked_array([chunk for one in columns for chunk in one.chunks]).dictionary_encode()
    return time.perf_counter() - start


def geneval(folder: Path) -> tuple[float, float]:
    """The seconds for reading and checking, and those for inbreeding."""
    settings = {"pedigree": "pedigree.csv", "data": "records.csv", "model": MODEL, "method": "reml"}
    config = load_config(settings).config
    with using_threads(available_threads()):
        start = time.perf_counter()
        records = read_records(config, folder)
        read = time.perf_counter()
        inheritance_of(records.pedigree, config.pedigree)
        return read - start, time.perf_counter() - read


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    turns = [
        (bare(arguments.folder), *geneval(arguments.folder)) for _ in range(arguments.repeats + 1)
    ]
    baseline, reading, inbreeding = map(statistics.median, zip(*turns[1:], strict=True))
    print(f"{available_threads()} cores, median of {arguments.repeats}")
    print(f"pyarrow and coding the IDs    {baseline:7.2f} s")
    print(
        f"geneval reading and checking  {reading:7.2f} s   ratio {reading / baseline:.2f} (bar: 2)"
    )
    print(f"inbreeding                    {inbreeding:7.2f} s")


if __name__ == "__main__":
    main()
