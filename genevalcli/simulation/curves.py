"""Animals whose records follow a nonlinear curve, each with parameters of its own."""

import numpy as np
from numpy.random import Generator

from genevalcli.compiled import Floats2, Longs
from genevalcli.simulation.markers.genes import Genes
from genevalcli.simulation.population import breed, correlated
from genevalcli.simulation.tables import (
    FIRST_YEAR,
    Tables,
    births,
    class_effects,
    labels,
    pedigree_and_truth,
)


def _covariance(deviations: list[float], correlations: list[float]) -> Floats2:
    first, second, third = correlations
    between = np.array([[1, first, second], [first, 1, third], [second, third, 1]])
    return between * np.outer(deviations, deviations)


HERITABILITY = 0.3
# Beef cattle, in kg and days: log A, log B and log K of A exp(-B exp(-Kt)).
GROWTH_MEANS = np.log([560, 2.6, 0.0045])
GROWTH_GENETIC = HERITABILITY * _covariance([0.1, 0.07, 0.14], [0.3, -0.5, 0.2])
GROWTH_PERMANENT = (1 - HERITABILITY) * _covariance([0.1, 0.07, 0.14], [0.2, -0.4, 0.3])
WEIGHINGS, DAYS_APART, WEIGHING_SD = 10, 90, 12.0
# Dairy cows, in kg a day: log a, b and c of a t^b exp(-ct).
LACTATION_MEANS = np.array([np.log(17), 0.22, 0.0042])
LACTATION_GENETIC = HERITABILITY * _covariance([0.26, 0.07, 0.0013], [-0.7, -0.4, 0.7])
LACTATION_PERMANENT = (1 - HERITABILITY) * _covariance([0.26, 0.07, 0.0013], [-0.8, -0.5, 0.7])
TESTS, TEST_SD = 10, 1.8


def growth(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """Calves are weighed about every three months, and one weighing in ten is missed."""
    herd = breed(generator, animals, years, GROWTH_GENETIC, GROWTH_PERMANENT, genes)
    own = herd.breeding_values + herd.residuals
    calf, age, weight = weighings(generator, own, herd.herd * years + herd.year, herd.male)
    kept = generator.random(len(calf)) > 0.1
    records = births(herd, calf[kept]) | {"age": age[kept], "weight": weight[kept]}
    return pedigree_and_truth(herd, ["log_A", "log_B", "log_K"], 6) | {"records": records}


def weighings(
    generator: Generator, own: Floats2, group: Longs, male: np.ndarray
) -> tuple[Longs, Longs, np.ndarray]:
    fixed = class_effects(generator, group, [0.05, 0.02, 0.06])
    fixed += np.outer(male - 0.5, [0.2, 0.04, -0.05])
    animal, visit = np.divmod(np.arange(len(own) * WEIGHINGS), WEIGHINGS)
    age = DAYS_APART * visit + generator.integers(1, DAYS_APART, len(own))[animal]
    mature, start, rate = np.exp(GROWTH_MEANS + fixed + own)[animal].T
    weight = mature * np.exp(-start * np.exp(-rate * age))
    return animal, age, generator.normal(weight, WEIGHING_SD).round(1)


def lactation(generator: Generator, animals: int, years: int, genes: Genes | None) -> Tables:
    """Cows are tested monthly in their first lactation, and yield less in some months."""
    # Bulls give no milk, so their residual is all noise and they are chosen at random.
    herd = breed(generator, animals, years, LACTATION_GENETIC, 1e12, genes)
    own = herd.breeding_values + correlated(generator, LACTATION_PERMANENT, animals)
    own += class_effects(generator, herd.herd * years + herd.year, [0.08, 0.01, 0.0002])
    cows = np.flatnonzero(~herd.male)
    cow, test = np.repeat(cows, TESTS), np.tile(np.arange(TESTS), len(cows))
    dim = 30 * test + generator.integers(5, 35, animals)[cow]
    month = (generator.integers(12, size=animals)[cow] + test) % 12
    level, rise, fall = (LACTATION_MEANS + own)[cow].T
    milk = np.exp(level - fall * dim) * dim**rise + np.sin(month * np.pi / 6)
    records = {
        "animal": labels("A", cow),
        "herd": labels("H", herd.herd[cow]),
        "year": FIRST_YEAR + 2 + herd.year[cow],
        "month": month + 1,
        "dim": dim,
        "milk": generator.normal(milk, TEST_SD).round(1),
    }
    return pedigree_and_truth(herd, ["log_a", "b", "c"], 8) | {"records": records}
