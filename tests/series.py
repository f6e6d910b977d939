"""Repeated records at unequal times, with their covariance V written out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from dense import indicators, tabular_relationship
from populations import pedigree_frame, random_pedigree

GENETIC = np.array([[1.0, 0.02], [0.02, 0.004]])


def residual_matrix(records, variances, rho=0.0, slopes=(), at=0.0):
    """`variances` is one number, or one for each record."""
    times, ids = records.t.to_numpy(), records.id.to_numpy()
    sds = np.sqrt(variances) * np.exp(np.polynomial.polynomial.polyval(times - at, [0, *slopes]))
    return (ids[:, None] == ids) * rho ** np.abs(times[:, None] - times) * np.outer(sds, sds)


@dataclass
class Series:
    """An intercept and slope for each animal, and a fixed day that changes along its series."""

    pedigree: pd.DataFrame
    records: pd.DataFrame
    relationship: np.ndarray

    @classmethod
    def random(cls, seed, animals=30, most=7, rho=0.8, slope=0.02):
        generator = np.random.default_rng(seed)
        sire, dam = random_pedigree(generator, animals)
        animal = np.repeat(np.arange(animals), generator.integers(1, most + 1, animals))
        times = [np.cumsum(generator.uniform(1, 6, count)) for count in np.bincount(animal)]
        records = pd.DataFrame(
            {"id": [f"a{one}" for one in animal], "t": np.hstack(times).round(1)}
        )
        records["day"] = generator.integers(3, size=len(animal))
        records["stage"] = np.where(records.t < 9, "early", "late")
        records["w"] = generator.uniform(0.5, 2, len(animal)).round(2)
        records = records.sample(frac=1, random_state=seed, ignore_index=True)
        study = cls(pedigree_frame(sire, dam), records, tabular_relationship(sire, dam))
        spread = study.genetic(GENETIC) + residual_matrix(records, 1.0, rho, [slope], 10)
        for name in "yz":
            noise = np.linalg.cholesky(spread) @ generator.normal(size=len(animal))
            records[name] = 10 + 0.3 * records.t + records.day + noise
        return study

    def config(self, method, genetic=None, more=None, **residual):
        animal = {"column": "id", "relationship": "pedigree", "variance": genetic}
        animal["curve"] = {"column": "t", "degree": 1}
        model = {"traits": "y", "fixed": "day", "covariates": "t", "random": {"animal": animal}}
        tables = {"pedigree": self.pedigree, "data": self.records, "report": False}
        return tables | {"model": model | {"residual": residual}, "method": method} | (more or {})

    @property
    def fixed(self):
        return np.column_stack([indicators(self.records.day), self.records.t])

    @property
    def incidence(self):
        """All the intercepts, then all the slopes."""
        own = indicators(self.records.id, self.pedigree.animal)
        return np.hstack([own, own * self.records.t.to_numpy()[:, None]])

    def genetic(self, matrix):
        incidence = self.incidence
        return incidence @ np.kron(matrix, self.relationship) @ incidence.T


def projection(spread, fixed):
    inverse = np.linalg.inv(spread)
    weighed = inverse @ fixed
    return inverse - weighed @ np.linalg.solve(fixed.T @ weighed, weighed.T)


def log_likelihood(spread, fixed, response, restricted=True):
    total = np.linalg.slogdet(spread)[1] + response @ projection(spread, fixed) @ response
    total += restricted * np.linalg.slogdet(fixed.T @ np.linalg.solve(spread, fixed))[1]
    return -(total + (len(response) - restricted * fixed.shape[1]) * np.log(2 * np.pi)) / 2


def slopes_of(function, point, step=1e-6):
    """Central differences along each coordinate."""
    nudges = np.diag(step * np.maximum(np.abs(point), 0.01))
    return np.array(
        [(function(point + one) - function(point - one)) / (2 * one.max()) for one in nudges]
    )
