"""Populations of shapes that neither simulator makes. Each comes with a config for REML."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from harness import Bench


class Shape(NamedTuple):
    generations: int
    lines: int
    family: int  # full sibs
    dams_per_sire: int
    group: int  # animals in a contemporary group
    mixed: bool  # whether a group draws on all families of its line, or holds whole ones


SHAPES = {
    "closed lines": Shape(
        generations=50, lines=2, family=5, dams_per_sire=5, group=50, mixed=False
    ),
    "full sibs": Shape(generations=5, lines=1, family=200, dams_per_sire=2, group=500, mixed=True),
}


def shaped(bench: Bench, name: str, animals: int) -> Path:
    folder = bench.work / f"{name.replace(' ', '-')}-{animals}-{bench.seed}"
    if not (folder / "config.yaml").exists():
        folder.mkdir(parents=True, exist_ok=True)
        table = _bred(SHAPES[name], animals, np.random.default_rng(bench.seed))
        table[["animal", "sire", "dam"]].to_csv(folder / "pedigree.csv", index=False)
        table[["animal", "group", "y"]].to_csv(folder / "records.csv", index=False)
        random = {"animal": {"relationship": "pedigree", "variance": 30}}
        model = {"traits": "y", "fixed": "group", "random": random, "residual": {"variance": 70}}
        files = {"pedigree": "pedigree.csv", "data": "records.csv"}
        (folder / "config.yaml").write_text(
            yaml.safe_dump(files | {"model": model, "method": "reml"})
        )
    return folder / "config.yaml"


def _bred(shape: Shape, animals: int, generator: np.random.Generator) -> pd.DataFrame:
    """Separate generations, with parents taken at random. IDs count from 1."""
    size = animals // (shape.generations * shape.lines)
    sire, dam, group = np.zeros((3, size * shape.generations * shape.lines + 1), int)
    merit = generator.normal(0, 30**0.5, len(sire))
    family = np.arange(size) // shape.family
    for cohort in range(shape.generations * shape.lines):
        born = 1 + cohort * size + np.arange(size)
        places = generator.permutation(size) if shape.mixed else np.arange(size)
        group[born] = cohort * size + places // shape.group
        if cohort >= shape.lines:
            parents = born - shape.lines * size
            sire[born] = generator.permutation(parents[::2])[family // shape.dams_per_sire]
            dam[born] = generator.permutation(parents[1::2])[family]
            merit[born] = (merit[sire[born]] + merit[dam[born]]) / 2 + merit[born] * 0.5**0.5
    noise = generator.normal(0, 70**0.5, len(sire)) + generator.normal(100, 5, len(sire))[group]
    columns = {"animal": np.arange(len(sire)), "sire": sire, "dam": dam, "group": group}
    return pd.DataFrame(columns | {"y": (merit + noise).round(3)})[1:]
