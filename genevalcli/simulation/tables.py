"""The columns that the scenarios' tables share."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.random import Generator

from genevalcli.compiled import Floats2, Longs
from genevalcli.simulation.population import Population

FIRST_YEAR = 2015

Tables = dict[str, dict[str, object]]


def labels(prefix: str, indices: Longs) -> pa.Array:
    numbers = pa.array(indices + 1, mask=indices < 0).cast(pa.string())
    return pc.binary_join_element_wise(prefix, numbers, "").fill_null("0")


def class_effects(generator: Generator, level: Longs, deviations: list[float]) -> Floats2:
    return generator.normal(0, deviations, (level.max() + 1, len(deviations)))[level]


def births(population: Population, animals: Longs) -> dict[str, object]:
    return {
        "animal": labels("A", animals),
        "herd": labels("H", population.herd[animals]),
        "year": FIRST_YEAR + population.year[animals],
        "sex": np.where(population.male[animals], "M", "F"),
    }


def pedigree_and_truth(population: Population, components: list[str], digits: int = 3) -> Tables:
    ids, (sire, dam) = labels("A", np.arange(len(population))), population.parents.T
    return {
        "pedigree": {
            "animal": ids,
            "sire": labels("A", sire),
            "dam": labels("A", dam),
            "year": FIRST_YEAR + population.year,
        },
        "true_breeding_values": {"animal": ids}
        | dict(zip(components, population.breeding_values.round(digits).T, strict=True)),
    }
