"""A selected flock: herds keep their own dams and share the best sires."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Flags, Floats2, Longs
from genevalcli.pedigree.ancestry import inbreeding, mendelian_variances

TRAITS = ("weight", "muscle", "fat")
MEANS = np.array([40.0, 28.0, 4.0])
GENETIC = np.array([[6.0, 1.6, 0.3], [1.6, 2.0, -0.1], [0.3, -0.1, 0.25]])
RESIDUAL = np.array([[14.0, 2.4, 0.7], [2.4, 3.0, 0.2], [0.7, 0.2, 0.5]])
HERD_YEAR_SD = np.array([3.0, 1.0, 0.3])
MALE_ADVANTAGE = np.array([3.0, 0.8, -0.3])
DAILY_GAIN = np.array([0.15, 0.04, 0.01])
MEAN_AGE = 140
BIRTHS_PER_HERD = 60
PROGENY_PER_SIRE = 20
BREEDING_YEARS = 3


@dataclass(frozen=True)
class Population:
    """Animals in order of birth. Those of year 0 are the founders."""

    sire: Longs
    dam: Longs
    year: Longs
    herd: Longs
    male: Flags
    age: Longs
    breeding_values: Floats2
    phenotypes: Floats2


def simulate_population(animals: int, years: int, generator: np.random.Generator) -> Population:
    """Sires are the heaviest males for their herd, year and age, so weight has a genetic trend."""
    year = np.arange(animals) * years // animals
    herds = max(1, animals // years // BIRTHS_PER_HERD)
    herd = generator.integers(herds, size=animals)
    male = np.arange(animals) % 2 == 0
    age = generator.normal(MEAN_AGE, 12, animals).round().astype(np.int64)
    sire, dam = np.full((2, animals), -1)
    genetic, residual = (
        generator.standard_normal((animals, len(TRAITS))) @ np.linalg.cholesky(matrix).T
        for matrix in (GENETIC, RESIDUAL)
    )

    starts = np.searchsorted(year, np.arange(years + 1))
    for now in range(1, years):
        born = slice(starts[now], starts[now + 1])
        count = born.stop - born.start
        alive = np.arange(starts[max(0, now - BREEDING_YEARS)], born.start)
        males, females = alive[male[alive]], alive[~male[alive]]
        ranked = males[np.argsort(-(genetic + residual)[males, 0])]
        sire[born] = generator.choice(ranked[: max(3, count // PROGENY_PER_SIRE)], count)
        dam[born] = generator.choice(females, count)
        herd[born] = herd[dam[born]]
        parents = np.column_stack([sire, dam])
        diagonal = 1 + inbreeding(parents[: born.start])
        spread = np.sqrt(mendelian_variances(parents[born], 0.5, diagonal))
        parent_average = (genetic[sire[born]] + genetic[dam[born]]) / 2
        genetic[born] = parent_average + spread[:, None] * genetic[born]

    environment = (
        generator.normal(0, HERD_YEAR_SD, (herds, years, len(TRAITS)))[herd, year]
        + np.outer(male, MALE_ADVANTAGE)
        + np.outer(age - MEAN_AGE, DAILY_GAIN)
    )
    return Population(
        sire, dam, year, herd, male, age, genetic, MEANS + environment + genetic + residual
    )
