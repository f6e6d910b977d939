"""Each family of models at two sizes, and what groups add to the time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from harness import GENEVAL, REPEATS, Bench, Row, table, timed

SIZES = (10_000, 100_000)
DOMINANCE = [
    "data=growth.csv",
    "model={traits: gain, fixed: [year, sex], random: {animal: {relationship: pedigree}, "
    "dominance: {column: animal, relationship: dominance}}}",
]
# Each family's scenario, and its changes to that scenario's config.
FAMILIES = {
    "Animal model": ("flock", []),
    "Weights and residual classes": ("flock", ["model.residual={by: sex, weights: age}"]),
    "Random groups": ("flock", ["pedigree.groups={by: year, random: true}"]),
    "Metafounders": (
        "flock",
        ["pedigree.unknown=NA", "pedigree.metafounders={codes: 0, gamma: 0.5}"],
    ),
    "Sire and dam model": (
        "flock",
        [
            "data=parents.csv",
            "model.random={parent: {columns: [sire, dam], relationship: pedigree}}",
        ],
    ),
    "Own inverse": (
        "flock",
        ["pedigree=", "model.random.animal.relationship={inverse: inverse.csv}"],
    ),
    "Two traits of rank 1": (
        "flock",
        ["model.traits=[weight, muscle]", "model.random.animal.structure={rank: 1}"],
    ),
    "Maternal, with the dam's environment": (
        "beef",
        ["model.traits=weaning"],
    ),
    "Test days, first lactation": ("dairy", ["data.keep=lactation == 1"]),
    "Two files, breeds and heterosis": ("pigs", []),
    "Dominance, in litters of six": ("pigs", DOMINANCE),
    "The same, on the last four years' records": ("pigs", [*DOMINANCE, "data.keep=year > 2020"]),
    "Open-pollinated, three sites": ("trees", []),
}


def scenario(bench: Bench, name: str, animals: int) -> Path:
    folder = bench.work / f"{name}-{animals}-{bench.seed}"
    if not folder.exists():
        options = ("--scenario", name, "--animals", animals, "--seed", bench.seed)
        timed(*GENEVAL, "simulate", *options, "--output", folder)
        if name == "flock":
            _write_derived_files(folder)
    return folder / "config.yaml"


def _write_derived_files(folder: Path) -> None:
    """Records with their parents, and A⁻¹ without inbreeding as a user would supply it."""
    pedigree = pd.read_csv(folder / "pedigree.csv", dtype=str).drop(columns="year")
    records = pd.read_csv(folder / "records.csv").merge(pedigree)
    records[records.sire != "0"].to_csv(folder / "parents.csv", index=False)
    ids = pd.Index(pedigree.animal)
    flow = sp.eye_array(len(ids), format="csr")
    for parents in map(ids.get_indexer, (pedigree.sire, pedigree.dam)):
        known = np.flatnonzero(parents >= 0)
        flow -= sp.csr_array((np.full(len(known), 0.5), (known, parents[known])), flow.shape)
    lower = sp.tril(flow.T @ sp.diags_array(np.where(pedigree.sire == "0", 1.0, 2.0)) @ flow)
    triplets = {"a": ids[lower.row], "b": ids[lower.col], "value": lower.data}
    pd.DataFrame(triplets).to_csv(folder / "inverse.csv", index=False)


@table("Model", "10,000 animals", "100,000 animals")
def families(bench: Bench) -> Iterator[Row]:
    for family, (name, changes) in FAMILIES.items():
        cells = []
        for animals in SIZES:
            seconds, record = bench.geneval(scenario(bench, name, animals), *changes)
            memory = record and f"{record['peak_memory_bytes'] / 1e9:.1f} GB"
            cells.append(
                f"{seconds:.1f} s, {memory}, {record['iterations']}" if record else "refused"
            )
        yield (family, *cells)


@table("Job", "Without groups", "With groups", "Ratio", "At most 1.5")
def groups(bench: Bench) -> Iterator[Row]:
    jobs: dict[str, tuple[str, dict[str, Any]]] = {
        "REML": ("reml", {}),
        "BLUP, direct": ("blup", {"blup": {"solver": "direct"}}),
        "BLUP, iterative": ("blup", {"blup": {"solver": "pcg", "reliability": "none"}}),
    }
    for job, (method, settings) in jobs.items():
        for animals in SIZES:
            config = bench.config(animals, 1, method, **settings)
            pairs = [
                (bench.geneval(config)[0], bench.geneval(config, "pedigree.groups={by: year}")[0])
                for _ in range(REPEATS)
            ]
            without, with_groups = map(min, zip(*pairs, strict=True))
            ratio = with_groups / without
            yield (
                f"{job}, {animals:,} animals", f"{without:.2f} s", f"{with_groups:.2f} s",
                f"{ratio:.2f}", ratio <= 1.5,
            )  # fmt: skip
