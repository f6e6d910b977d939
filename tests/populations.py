"""Small random data sets, each with its config and its dense twin."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from dense import DenseModel, Effect, indicators, tabular_relationship


def random_pedigree(generator, animals, founders=8, unknown=0.1):
    """Parents from a narrow window, so that many animals are inbred. Even indices are males."""
    sire, dam = np.full((2, animals), -1)
    for animal in range(founders, animals):
        window = range(max(0, animal - 30), animal)
        for parents, sex in ((sire, 0), (dam, 1)):
            if generator.random() > unknown:
                candidates = window[(window[0] + sex) % 2 :: 2][:: 3 - 2 * sex]
                parents[animal] = candidates[generator.integers(len(candidates))]
    return sire, dam


def random_covariance(generator, size, scale=1.0):
    root = generator.normal(size=(size, 3 * size + 2))
    return scale * root @ root.T / root.shape[1]


def pedigree_frame(sire, dam):
    ids = np.array([f"a{index}" for index in range(len(sire))] + ["0"])
    return pd.DataFrame({"animal": ids[:-1], "sire": ids[sire], "dam": ids[dam]})


def matrices_of(results):
    """The estimated matrices of a run, in the order of its effects."""
    matrices = []
    for _, rows in results.variance_components.groupby("effect", sort=False):
        names = list(dict.fromkeys([*rows.trait1, *rows.trait2]))
        matrix = np.zeros((len(names), len(names)))
        for row in rows.itertuples():
            i, j = names.index(row.trait1), names.index(row.trait2)
            matrix[i, j] = matrix[j, i] = row.estimate
        matrices.append(matrix)
    return matrices


def parameter(results, name, effect=None, column="estimate"):
    rows = results.genetic_parameters
    rows = rows[(rows.parameter == name) & ((rows.effect == effect) | (effect is None))]
    return rows[column].to_numpy()


@dataclass
class Study:
    """Animal and pen effects on repeated records, with herd, sex and age fixed."""

    pedigree: pd.DataFrame
    records: pd.DataFrame
    traits: list
    relationship: np.ndarray
    truth: list

    @classmethod
    def random(cls, seed, traits=1, animals=90, records=160, truth=None, missing=0.2):
        generator = np.random.default_rng(seed)
        sire, dam = random_pedigree(generator, animals)
        pedigree, a = pedigree_frame(sire, dam), tabular_relationship(sire, dam)
        truth = truth or [random_covariance(generator, traits, scale) for scale in (1, 0.6, 1)]
        animal = generator.integers(5, animals, records)
        pen = generator.integers(25, size=records)
        frame = pd.DataFrame(
            {
                "animal": pedigree.animal.to_numpy()[animal],
                "pen": [f"p{one:02}" for one in pen],
                "herd": generator.integers(1, 6, records),
                "sex": np.where(animal % 2, "F", "M"),
                "age": generator.normal(100, 10, records).round(1),
            }
        )

        def draw(matrix, count):
            return generator.multivariate_normal(np.zeros(traits), matrix, count, method="eigh")

        values = (np.linalg.cholesky(a) @ draw(truth[0], animals))[animal]
        values += draw(truth[1], 25)[pen] + draw(truth[2], records)
        values += (20 + frame.herd + 0.05 * frame.age).to_numpy()[:, None]
        values[:, 1:][generator.random((records, traits - 1)) < missing] = np.nan
        if traits > 1:
            values[(generator.random(records) < missing / 2) & ~np.isnan(values[:, 1]), 0] = np.nan
        names = [f"y{trait + 1}" for trait in range(traits)]
        frame[names] = values
        return cls(pedigree, frame, names, a, truth)

    def config(self, method, variances=None, **more):
        random = {"animal": {"relationship": "pedigree"}, "pen": {}}
        model = {"traits": self.traits, "fixed": ["herd", "sex"], "covariates": ["age"]}
        model |= {"random": random, "residual": {}}
        variances = self.truth if method == "blup" and variances is None else variances
        for settings, matrix in zip(
            [*random.values(), model["residual"]], variances or [], strict=False
        ):
            settings["variance"] = matrix
        tables = {"pedigree": self.pedigree, "data": self.records}
        return tables | {"model": model, "method": method} | more

    def fixed_design(self):
        records = self.records
        return np.column_stack([indicators(records.herd), records.sex == "M", records.age])

    def dense(self):
        records, traits = self.records, range(len(self.traits))
        animal, pen = indicators(records.animal, self.pedigree.animal), indicators(records.pen)
        effects = [
            Effect([(trait, animal) for trait in traits], self.relationship),
            Effect([(trait, pen) for trait in traits], np.eye(pen.shape[1])),
        ]
        return DenseModel(
            records[self.traits].to_numpy(), [self.fixed_design()] * len(traits), effects
        )

    def columns(self, results, kind):
        values = results.breeding_values.set_index("animal").loc[self.pedigree.animal]
        return values[[f"{kind}_{trait}" for trait in self.traits]].to_numpy()
