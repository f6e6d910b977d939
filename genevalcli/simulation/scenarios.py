"""Breeding programmes, as the tables that they would keep and the truth behind them.

Each has a config of its name in `configs/`, whose comments give the true variances.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.polynomial.legendre import legvander
from numpy.random import Generator

from genevalcli.pedigree.ancestry import pass_down
from genevalcli.simulation import curves
from genevalcli.simulation.major_gene import major_gene
from genevalcli.simulation.markers.genes import Genes
from genevalcli.simulation.population import Population, breed, correlated
from genevalcli.simulation.tables import (
    FIRST_YEAR,
    Tables,
    births,
    class_effects,
    labels,
    pedigree_and_truth,
)


def flock(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """Lambs are all weighed, and most are scanned for muscle and fat."""
    genetic = [[6.0, 1.6, 0.3], [1.6, 2.0, -0.1], [0.3, -0.1, 0.25]]
    residual = [[14.0, 2.4, 0.7], [2.4, 3.0, 0.2], [0.7, 0.2, 0.5]]
    lambs = breed(generator, animals, years, genetic, residual, genes, progeny_per_sire=30)
    age = generator.normal(140, 12, animals).round().astype(int)
    weight, muscle, fat = (
        np.array([40.0, 28.0, 4.0])
        + class_effects(generator, lambs.herd * years + lambs.year, [3.0, 1.0, 0.3])
        + np.outer(lambs.male, [3.0, 0.8, -0.3])
        + np.outer(age - 140, [0.15, 0.04, 0.01])
        + lambs.breeding_values
        + lambs.residuals
    ).T.round(2)
    unscanned = generator.random(animals) > 0.7
    scans = {"muscle": pa.array(muscle, mask=unscanned), "fat": pa.array(fat, mask=unscanned)}
    records = births(lambs, np.arange(animals)) | {"age": age, "weight": weight} | scans
    return pedigree_and_truth(lambs, ["weight", "muscle", "fat"]) | {"records": records}


def beef(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """Calves' weaning weights depend on their dams, and one sire in twenty is not recorded."""
    genetic = [[160.0, 170.0, -30.0], [170.0, 400.0, 0.0], [-30.0, 0.0, 100.0]]
    herd = breed(generator, animals, years, genetic, [[330.0, 220.0], [220.0, 700.0]], genes)
    calves = np.flatnonzero(herd.year > 0)
    dam = herd.parents[calves, 1]
    dam_age = 1 + herd.year[calves] - herd.year[dam]
    mothering = herd.breeding_values[dam, 2] + class_effects(generator, dam, [60**0.5])[:, 0]
    weaning, yearling = (
        np.array([240.0, 400.0])
        + class_effects(generator, (herd.herd * years + herd.year)[calves], [15.0, 25.0])
        + np.outer(herd.male[calves], [20.0, 60.0])
        + np.outer(mothering + 14 * dam_age - 1.5 * dam_age**2, [1.0, 0.0])
        + herd.breeding_values[calves, :2]
        + herd.residuals[calves]
    ).T.round(1)
    sold = generator.random(len(calves)) < 0.3
    records = births(herd, calves) | {
        "dam_age": dam_age,
        "weaning": weaning,
        "yearling": pa.array(yearling, mask=sold),
    }
    herd.parents[generator.random(animals) < 0.05, 0] = -1
    return pedigree_and_truth(herd, ["weaning", "yearling", "weaning_maternal"]) | {
        "records": records
    }


def dairy(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """Cows are tested every six weeks in up to three lactations."""
    between = np.array([[1.0, 0.85, 0.8], [0.85, 1.0, 0.9], [0.8, 0.9, 1.0]])
    # Bulls give no milk, so their residual is all noise and they are chosen at random.
    herd = breed(generator, animals, years, np.kron(between, [[8.0, 0.5], [0.5, 1.2]]), 1e12, genes)
    cows = np.flatnonzero(~herd.male & (herd.year > 0))
    cow, lactation, test = (
        one.ravel() for one in np.meshgrid(cows, np.arange(3), np.arange(7), indexing="ij")
    )
    kept = (lactation < generator.integers(1, 4, animals)[cow]) & (
        herd.year[cow] + lactation < years
    )
    cow, lactation, test = cow[kept], lactation[kept], test[kept]
    dim = 5 + 43 * test + generator.integers(43, size=(animals, 3))[cow, lactation]
    functions = legvander((dim - 155) / 150, 1) * np.sqrt([0.5, 1.5])
    permanent = correlated(
        generator, np.kron(0.4 + 0.6 * np.eye(3), [[10.0, 0.0], [0.0, 1.8]]), animals
    )
    coefficients = (herd.breeding_values + permanent).reshape(animals, 3, 2)[cow, lactation]
    year = herd.year[cow] + 2 + lactation
    milk = (
        (18 + 3 * lactation) * dim**0.2 * np.exp(-0.004 * dim)
        + class_effects(generator, herd.herd[cow] * (years + 2) + year, [2.0])[:, 0]
        + np.sum(functions * coefficients, axis=1)
        + generator.normal(0, np.where(dim < 60, 8.0, 5.0) ** 0.5)
    )
    records = {
        "animal": labels("A", cow),
        "herd": labels("H", herd.herd[cow]),
        "year": FIRST_YEAR + year,
        "lactation": lactation + 1,
        "dim": dim,
        "milk": milk.round(1),
    }
    names = [f"milk_{number}_L{order}" for number in (1, 2, 3) for order in (0, 1)]
    return pedigree_and_truth(herd, names) | {"records": records}


def pigs(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """A composite of two breeds. Every pig has a daily gain, and every litter a size."""
    herd = breed(generator, animals, years, [[900.0, -6.0], [-6.0, 1.0]], 1600.0, genes, litter=6)
    founder = herd.year == 0
    landrace = 1.0 * (founder & (generator.random(animals) < 0.5))[:, None]
    breeds = pa.array(np.where(landrace[:, 0], "Landrace", "Duroc"), mask=~founder)
    pass_down(herd.parents, np.full(herd.parents.shape, 0.5), landrace)
    paternal, maternal = landrace[herd.parents, 0].T
    heterosis = ~founder * (paternal + maternal - 2 * paternal * maternal)
    merit = herd.breeding_values + landrace * [-40.0, 2.0] + np.outer(heterosis, [35.0, 0.9])

    young = np.flatnonzero(~founder)
    keys = np.column_stack([herd.parents[young, ::-1], herd.year[young]])[:, [0, 2, 1]]
    litters, litter = np.unique(keys, axis=0, return_inverse=True)
    gain = 850 + 30 * herd.male[young] + merit[young, 0] + herd.residuals[young, 0]
    gain += (
        class_effects(generator, litter, [300**0.5])[:, 0]
        + class_effects(generator, herd.year[young], [20.0])[:, 0]
    )
    growth = births(herd, young) | {"litter": labels("L", litter), "gain": gain.round()}

    sow, year, _ = litters.T
    parity = np.minimum(np.arange(len(sow)) - np.searchsorted(sow, sow), 2) + 1
    born = 11 + np.sqrt(parity) + merit[sow, 1] + class_effects(generator, sow, [0.8])[:, 0]
    born = np.maximum(born + generator.normal(0, 2.4, len(sow)), 1).round()
    farrowings = {
        "animal": labels("A", sow),
        "year": FIRST_YEAR + year,
        "parity": parity,
        "born": born,
    }
    tables = pedigree_and_truth(herd, ["gain", "born"])
    tables["pedigree"]["breed"] = breeds
    return tables | {"growth": growth, "litters": farrowings}


def trees(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """One generation of open-pollinated families on three sites. A tenth of the seed is selfed."""
    families = max(10, animals // 40)
    seedlings = np.arange(families, animals)
    parents = np.full((animals, 2), -1)
    parents[seedlings, 1] = mother = seedlings % families
    genetic = generator.normal(0, 1.5**0.5, (animals, 1))
    selfed = generator.random((len(seedlings), 1)) < 0.1
    genetic[seedlings] = (
        np.where(selfed, 1, 0.5) * genetic[mother]
        + np.where(selfed, 0.5, 0.75) ** 0.5 * genetic[seedlings]
    )
    if genes:
        true_parents = parents.copy()
        true_parents[seedlings, 0] = np.where(selfed[:, 0], mother, -1)
        genes.begin(animals, 1.5)
        genetic = genes.inherit(true_parents)
    site, block = np.divmod(generator.integers(3 * 8, size=len(seedlings)), 8)
    height = (
        np.array([11.0, 14.0, 9.0])[site]
        + genetic[seedlings, 0]
        + class_effects(generator, 8 * site + block, [0.6])[:, 0]
        + class_effects(generator, 3 * mother + site, [0.4])[:, 0]
        + generator.normal(0, np.sqrt([3.0, 4.5, 2.0])[site])
    )
    records = {
        "animal": labels("A", seedlings),
        "family": labels("A", mother),
        "site": labels("S", site),
        "block": block + 1,
        "height": height.round(1),
    }
    year = np.where(parents[:, 1] < 0, 0, years)
    trial = Population(parents, year, 0 * year, year < 0, genetic, 0 * genetic)
    return pedigree_and_truth(trial, ["height"]) | {"records": records}


SCENARIOS: dict[str, Callable[[Generator, int, int, Genes | None], Tables]] = {
    one.__name__: one for one in (flock, beef, dairy, pigs, trees, curves.growth, curves.lactation)
} | {"major-gene": major_gene}
