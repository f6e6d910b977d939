"""A simulated population as the files that a breeder would have, and the truth behind them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import InputError, listing
from genevalcli.io.output import write_csv
from genevalcli.simulation.population import GENETIC, RESIDUAL, TRAITS, simulate_population

FIRST_YEAR = 2015
LEAST_PER_YEAR = 10
# The share of animals that are scanned for muscle and fat.
SCANNED = 0.7

CONFIG = f"""\
# True covariances of {", ".join(TRAITS)}:
#   animal    {GENETIC.tolist()}
#   residual  {RESIDUAL.tolist()}
pedigree: pedigree.csv
data: records.csv
model:
  traits: [weight]
  fixed: [herd*year, sex]
  covariates: [age]
  random:
    animal: {{relationship: pedigree}}
method: reml
"""


def write_population(folder: Path, *, animals: int, years: int, seed: int, force: bool) -> Path:
    """Write a pedigree, records, true breeding values and a config, and return the config."""
    if animals < LEAST_PER_YEAR * years:
        raise InputError(f"{years} years need at least {LEAST_PER_YEAR * years:,} animals.")
    names = ("pedigree.csv", "records.csv", "true_breeding_values.csv", "config.yaml")
    present = [name for name in names if (folder / name).exists()]
    if present and not force:
        raise InputError(
            f"{folder} already holds {listing(present)}. Choose another --output, or add --force "
            "to overwrite."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in zip(names, _tables(animals, years, seed), strict=False):
        write_csv(folder / name, table)
    (folder / names[-1]).write_text(CONFIG)
    return folder / names[-1]


def _labels(prefix: str, indices: np.ndarray) -> pa.Array:
    numbers = pa.array(indices + 1, mask=indices < 0).cast(pa.string())
    return pc.binary_join_element_wise(prefix, numbers, "").fill_null("0")


def _tables(animals: int, years: int, seed: int) -> tuple[pa.Table, pa.Table, pa.Table]:
    generator = np.random.default_rng(seed)
    flock = simulate_population(animals, years, generator)
    ids, year = _labels("A", np.arange(animals)), FIRST_YEAR + flock.year
    unscanned = generator.random(animals) > SCANNED
    pedigree = {"animal": ids, "sire": _labels("A", flock.sire), "dam": _labels("A", flock.dam)}
    records = {
        "animal": ids,
        "herd": _labels("H", flock.herd),
        "year": year,
        "sex": np.where(flock.male, "M", "F"),
        "age": flock.age,
    } | {
        trait: pa.array(values.round(2), mask=unscanned & (trait != TRAITS[0]))
        for trait, values in zip(TRAITS, flock.phenotypes.T, strict=True)
    }
    truth = {"animal": ids} | dict(zip(TRAITS, flock.breeding_values.round(4).T, strict=True))
    return pa.table(pedigree | {"year": year}), pa.table(records), pa.table(truth)
