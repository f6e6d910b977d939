"""G and H from their definitions, and the random scenarios with genotypes added."""

from dataclasses import replace

import numpy as np
import pandas as pd
from dense import DenseModel, Effect, tabular_relationship
from numpy.testing import assert_allclose
from populations import random_pedigree
from scenarios import ANIMALS, Scenario

import genevalcli

GENOMIC_PEDIGREES = [
    "plain", "fixed groups", "coded groups", "random groups", "metafounders", "selfing", "clones",
]  # fmt: skip
PLAIN = dict.fromkeys(["curve", "site", "mates", "dominance", "fixed curve", "classes"], False)


def dropped_calls(generator, sire, dam, markers):
    """Unlinked markers dropped through a pedigree whose parents come first."""
    frequencies = generator.uniform(0.15, 0.85, markers)
    alleles = np.zeros((len(sire), 2, markers), int)
    for animal, parents in enumerate(zip(sire, dam, strict=True)):
        for side, parent in enumerate(parents):
            inherited = alleles[parent, generator.integers(2, size=markers), np.arange(markers)]
            founder = generator.random(markers) < frequencies
            alleles[animal, side] = founder if parent < 0 else inherited
    return alleles.sum(axis=1)


def genotype_table(ids, calls):
    table = pd.DataFrame(calls, columns=[f"m{at}" for at in range(calls.shape[1])])
    table.insert(0, "animal", ids)
    return table


def vanraden(calls, frequencies=None):
    p = calls.mean(axis=0) / 2 if frequencies is None else np.full(calls.shape[1], frequencies)
    return (calls - 2 * p) @ (calls - 2 * p).T / np.sum(2 * p * (1 - p))


def tuned(g, a22):
    apart = ~np.eye(len(g), dtype=bool)
    means = [[1, np.diag(g).mean()], [1, g[apart].mean()]]
    shift, slope = np.linalg.solve(means, [np.diag(a22).mean(), a22[apart].mean()])
    return shift + slope * g


def blended(g, a22, blend=0.05, tune=True, ridge=0.0):
    g = g + ridge * np.eye(len(g))
    g = (1 - blend) * (tuned(g, a22) if tune is True else g) + blend * a22
    return tuned(g, a22) if tune == "after-blend" else g


def single_step(a, genotyped, g):
    a22 = a[np.ix_(genotyped, genotyped)]
    imputing = np.linalg.solve(a22, a[genotyped]).T
    return a + imputing @ (g - a22) @ imputing.T


class GenomicScenario(Scenario):
    """Single step, with about half of the animals genotyped. `genotypes` holds more settings."""

    def __init__(self, seed, pedigree=None, genotypes=None, markers=120, **options):
        self.genotype_settings, self.markers = genotypes or {}, markers
        super().__init__(
            seed, pedigree or GENOMIC_PEDIGREES[seed % len(GENOMIC_PEDIGREES)], **options
        )

    def _add_animal(self, maternal, curved):
        self.genotyped = np.flatnonzero(
            (self.generator.random(ANIMALS) < 0.5) & (self.level == np.arange(ANIMALS))
        )
        super()._add_animal(maternal, curved)
        calls = dropped_calls(self.generator, self.sire, self.dam, self.markers)[self.genotyped]
        self.calls = calls = calls[:, np.ptp(calls, axis=0) > 0]
        settings, related = self.genotype_settings, self.kind == "metafounders"
        table = genotype_table(self.ids[self.genotyped], calls).sample(frac=1, random_state=0)
        self.tables["genotypes"] = {"file": table, "maf": 0} | settings
        self.model["random"]["animal"]["relationship"] = "single-step"

        effect, own = self.effects[0], self.level[self.genotyped]
        of_groups = self.shares @ self.shares.T * (self.kind == "random groups")
        a = effect.relationship - of_groups
        self.g = blended(
            vanraden(calls, settings.get("frequencies", 0.5 if related else None)),
            a[np.ix_(own, own)],
            settings.get("blend", 0.05),
            settings.get("tune", not related),
            settings.get("ridge", 0.0),
        )
        self.effects[0] = replace(effect, relationship=single_step(a, own, self.g) + of_groups)


class Herd:
    """Sixty animals, of which the last fifty are genotyped and the last eight have no record."""

    def __init__(self, markers=200):
        generator = np.random.default_rng(7)
        self.sire, self.dam = random_pedigree(generator, 60, 8, unknown=0.1)
        self.ids = np.array([f"a{at}" for at in range(60)])
        named = np.append(self.ids, "0")
        self.pedigree = pd.DataFrame(
            {"animal": self.ids, "sire": named[self.sire], "dam": named[self.dam]}
        )
        calls = dropped_calls(generator, self.sire, self.dam, markers)[10:]
        self.calls = calls[:, np.ptp(calls, axis=0) > 0]
        self.animal = generator.integers(10, 52, 120)
        self.records = pd.DataFrame(
            {"animal": self.ids[self.animal], "y": generator.normal(size=120)}
        )
        self.a22 = tabular_relationship(self.sire, self.dam)[10:, 10:]

    def run(self, genotypes=None, relationship="genomic", random=None, **more):
        animal = {"relationship": relationship, "variance": 0.4}
        model = {"traits": "y", "random": {"animal": animal} | (random or {})}
        table = genotype_table(self.ids[10:], self.calls)
        config = {
            "genotypes": {"file": table, "maf": 0} | (genotypes or {}),
            "data": self.records,
            "model": model | {"residual": {"variance": 0.6}},
            "method": "blup",
        }
        return genevalcli.run(config | more)

    def predictions(self, *matrices, index=0):
        z = np.eye(len(matrices[0]))[self.animal - 10]
        effects = [Effect([(0, z)], matrix) for matrix in matrices]
        twin = DenseModel(self.records[["y"]].to_numpy(), [np.ones((120, 1))], effects)
        return twin.predictions([*[0.4, 0.2][: len(matrices)], 0.6], index)

    def check(self, results, matrix, tolerance=1e-6):
        values, errors = self.predictions(matrix)
        rows = results.breeding_values.set_index("animal").loc[self.ids[10:]]
        assert_allclose(rows.ebv_y, values[:50, 0], atol=tolerance)
        if tolerance == 1e-6:
            assert_allclose(rows.rel_y, 1 - errors[:50, 0] / 0.4 / np.diag(matrix)[:50], atol=1e-6)
        assert_allclose(rows.genomic_inbreeding, np.diag(vanraden(self.calls)) - 1, atol=1e-6)
