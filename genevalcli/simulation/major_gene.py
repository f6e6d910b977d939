"""A flock in which one gene has a large effect on muscle depth."""

import numpy as np
from numpy.random import Generator

from genevalcli.errors import InputError
from genevalcli.simulation.markers.genes import Genes
from genevalcli.simulation.population import breed
from genevalcli.simulation.tables import Tables, births, class_effects, labels, pedigree_and_truth

FREQUENCY, ADDITIVE, DOMINANCE = 0.3, 3.0, 1.0


def major_gene(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """The gene is not selected. The sires are typed for it."""
    if genes:
        raise InputError("A major gene is fitted without markers. Remove --markers.")
    lambs = breed(generator, animals, years, 1.5, 3.5, None, progeny_per_sire=30)
    copies = np.append(np.zeros(animals), 2 * FREQUENCY)  # The last is for an unknown parent.
    for year in range(years):
        born = np.flatnonzero(lambs.year == year)
        copies[born] = generator.binomial(1, copies[lambs.parents[born]] / 2).sum(axis=1)
    copies = copies[:-1].astype(np.int64)
    muscle = (
        28
        + class_effects(generator, lambs.herd * years + lambs.year, [1.0])[:, 0]
        + 0.8 * lambs.male
        + np.array([-ADDITIVE, DOMINANCE, ADDITIVE])[copies]
        + (lambs.breeding_values + lambs.residuals)[:, 0]
    )
    polygenic = lambs.breeding_values[:, 0].round(3)
    average_effect = ADDITIVE + DOMINANCE * (1 - 2 * FREQUENCY)
    lambs.breeding_values[:, 0] += average_effect * (copies - 2 * FREQUENCY)
    tables = pedigree_and_truth(lambs, ["muscle"])
    tables["true_breeding_values"] |= {"polygenic": polygenic, "copies": copies}
    sires = np.unique(lambs.parents[lambs.year > 0, 0])
    genotypes = np.array(["AA", "AB", "BB"])[copies[sires]]
    return tables | {
        "records": births(lambs, np.arange(animals)) | {"muscle": muscle.round(2)},
        "typed_sires": {"animal": labels("A", sires), "genotype": genotypes},
    }
