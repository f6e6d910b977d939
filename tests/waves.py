"""Small populations whose two-parameter curves are known, for the tests of MCMC.

A flat prior on the means of `a + 3 sin(t + p)` is exact in simulation, as neither origin matters.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from dense import tabular_relationship
from populations import pedigree_frame, random_pedigree

WAVE, LINE = "a + 3 * sin(t + p)", "a + p * t"
GENETIC = np.array([[0.5, 0.06], [0.06, 0.05]])
INDIVIDUAL = np.array([[0.4, -0.05], [-0.05, 0.06]])
RESIDUAL, GAP = 0.7, 0.9


@dataclass
class Waves:
    relationship: np.ndarray
    values: np.ndarray  # breeding values, by animal and parameter
    pedigree: pd.DataFrame
    data: pd.DataFrame
    formula: str

    @classmethod
    def random(cls, generator, animals=14, formula=WAVE, matrices=None, dfs=(None, None), rho=0.0):
        """The first two animals and the last have no records, and the others from one to six."""
        genetic, individual, residual = matrices or (GENETIC, INDIVIDUAL, RESIDUAL)

        def draw(matrix, count, df=None):
            weights = generator.chisquare(df, (count, 1)) / df if df else 1
            root = np.linalg.cholesky(np.atleast_2d(matrix))
            return generator.standard_normal((count, len(root))) @ root.T / np.sqrt(weights)

        sire, dam = random_pedigree(generator, animals, founders=5)
        relationship = tabular_relationship(sire, dam)
        values = np.linalg.cholesky(relationship) @ draw(genetic, animals)
        counts = np.resize([6, 4, 5, 1, 6, 2], animals - 3)
        animal = np.repeat(np.arange(2, animals - 1), counts)
        visit = np.concatenate([np.arange(one) for one in counts])
        t = GAP * visit + generator.uniform(-np.pi, np.pi, animals)[animal]
        a, p = (values + draw(individual, animals, dfs[0]))[animal].T
        errors = draw(residual, len(t), dfs[1])[:, 0]
        for at in np.flatnonzero(visit):
            errors[at] = rho * errors[at - 1] + np.sqrt(1 - rho**2) * errors[at]
        pedigree = pedigree_frame(sire, dam)
        pedigree["line"] = np.arange(animals) % 2
        data = {
            "animal": pedigree.animal.to_numpy()[animal],
            "sex": animal % 3 % 2,
            "day": generator.permutation(len(t)) % 3,
            "w": generator.uniform(0.5, 2, len(t)),
            "time": t,
            "y": a + (3 * np.sin(t + p) if formula == WAVE else p * t) + errors,
        }
        return cls(relationship, values, pedigree, pd.DataFrame(data), formula)

    def config(self, gibbs, animal=None, pe=None, **model):
        curve = {"formula": self.formula, "parameters": {"a": 0, "p": 0}, "column": "time"}
        random = {
            "animal": {"relationship": "pedigree"} | (animal or {}),
            "pe": {"column": "animal"} | (pe or {}),
        }
        model = {"traits": [{"name": "y", "curve": curve}], "random": random} | model
        inputs = {"pedigree": self.pedigree, "data": self.data, "model": model}
        return inputs | {"method": "gibbs", "gibbs": {"chains": 1} | gibbs, "report": False}
