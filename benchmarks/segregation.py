"""Segregation analysis of 10,000 animals, beside MCMCglmm's run of the animal model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from effective_sizes import ANIMALS, ess_row, scaling_row
from harness import AGAINST_BARS, Bench, Row, table

JOB = "Segregation analysis"
# The other effects on y1 have a variance of 100, of which 30 is polygenic.
FREQUENCY, ADDITIVE = 0.3, 10.0


def with_gene(bench: Bench, animals: int) -> Path:
    """A config for y1 plus a gene, which is dropped through the recorded pedigree."""
    path = bench.config(animals, 1, "gibbs", data="with_gene.csv")
    settings = yaml.safe_load(path.read_text())
    settings["model"]["major_gene"] = {}
    path.write_text(yaml.safe_dump(settings))

    generator, copies = np.random.default_rng(bench.seed), {"0": 2 * FREQUENCY}
    for animal, sire, dam, _ in pd.read_csv(path.parent / "pedigree.csv", dtype=str).to_numpy():
        copies[animal] = sum(2 * generator.random() < copies[parent] for parent in (sire, dam))
    records = pd.read_csv(path.parent / "records.csv")
    records["y1"] += ADDITIVE * (records.animal.map(copies) - 1)
    records.to_csv(path.parent / "with_gene.csv", index=False)
    return path


@table(*AGAINST_BARS)
def segregation(bench: Bench) -> Iterator[Row]:
    """A chain for each core has half the burn-in of the default four, and a steadier R-hat."""
    config = with_gene(bench, ANIMALS)
    for chains in 2, 4:
        seconds, _ = bench.geneval(config, f"gibbs.chains={chains}")
        yield ess_row(bench, f"{JOB}, {chains} chains", seconds)


@table(*AGAINST_BARS)
def segregation_iterations(bench: Bench) -> Iterator[Row]:
    yield scaling_row(bench, JOB, partial(with_gene, bench), (40, 140))
