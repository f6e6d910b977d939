"""A simulated programme written to a folder, with a config that evaluates it."""

from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa

from genevalcli.errors import InputError, listing
from genevalcli.io.output import write_csv
from genevalcli.simulation.scenarios import SCENARIOS

LEAST_PER_YEAR = 10


def write_population(
    folder: Path, *, scenario: str, animals: int, years: int, seed: int, force: bool
) -> Path:
    """Write a pedigree, records, true breeding values and a config, and return the config."""
    if animals < LEAST_PER_YEAR * years:
        raise InputError(f"{years} years need at least {LEAST_PER_YEAR * years:,} animals.")
    tables = SCENARIOS[scenario](np.random.default_rng(seed), animals, years)
    config = folder / "config.yaml"
    paths = [folder / f"{name}.csv" for name in tables]
    present = [path.name for path in (*paths, config) if path.exists()]
    if present and not force:
        raise InputError(
            f"{folder} already holds {listing(present)}. Choose another --output, or add --force "
            "to overwrite."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for path, columns in zip(paths, tables.values(), strict=True):
        write_csv(path, pa.table(columns))
    config.write_bytes((files("genevalcli.simulation") / f"configs/{scenario}.yaml").read_bytes())
    return config
