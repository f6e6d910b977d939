"""Small crosses as DataFrames, and a scan written from its definitions."""

from itertools import product

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize

from genevalcli.simulation.crosses import CrossDesign, cross_tables


def simulated(cross, seed=1, animals=80, markers=8, chromosomes=2, qtl=1, genotyped=None):
    design = CrossDesign(animals, markers, chromosomes, qtl, genotyped)
    tables = cross_tables(np.random.default_rng(seed), cross, design)
    return {name: pa.table(columns).to_pandas() for name, columns in tables.items()}


def scan_config(cross, tables, model=None, **settings):
    files = {name: tables[name] for name in ("genotypes", "map")}
    return {
        "data": tables["records"],
        "model": {"traits": ["weight"]} | (model or {}),
        "method": "qtl",
        "qtl": {"cross": cross, "permutations": 0, "step": 5} | files | settings,
    }


def enumerated(cross, tables, chromosome, position, error):
    """By individual and genotype, from every gamete at the markers and the position."""
    own = tables["map"].query("chr == @chromosome")
    places = np.append(own.cM, position)
    order = np.argsort(places)
    r = (1 - np.exp(-np.diff(places[order]) / 50)) / 2
    gametes = np.array(list(product([0, 1], repeat=len(places))))
    chances = np.where(np.diff(gametes[:, order]), r, 1 - r).prod(axis=1)
    doses, kinds = gametes, 2
    if cross == "f2":
        doses, kinds = (gametes[:, None] + gametes).reshape(-1, len(places)), 3
        chances = np.outer(chances, chances).ravel()
    means = {"A": [0], "H": [1], "B": [2], "D": [0, 1], "C": [1, 2], "-": range(kinds)}
    typing = np.where(np.eye(kinds), 1 - error, error / (kinds - 1))
    weights = np.tile(chances, (len(tables["genotypes"]), 1))
    for at, marker in enumerate(own.marker):
        seen = np.array(
            [typing[list(means[one])].sum(axis=0) for one in tables["genotypes"][marker]]
        )
        weights *= seen[:, doses[:, at]]
    found = weights @ np.eye(kinds)[doses[:, -1]]
    return found / found.sum(axis=1, keepdims=True)


def regression(chances, codes, fixed, y):
    """The LOD, the coefficients with the locus's first, and their errors."""
    design = np.column_stack([chances @ codes, fixed])
    effects, (left,), *_ = np.linalg.lstsq(design, y)
    covariance = np.linalg.inv(design.T @ design) * left / (len(y) - design.shape[1])
    lod = len(y) / 2 * np.log10(np.linalg.lstsq(fixed, y)[1][0] / left)
    return lod, effects, np.sqrt(np.diag(covariance))


def mixture_fit(chances, codes, fixed, y):
    """As `regression`, from a general optimiser and second differences of the likelihood."""

    def loss(parameters):
        effects, slopes, (log_variance,) = np.split(parameters, [codes.shape[1], -1])
        deviations = (y - fixed @ slopes)[:, None] - codes @ effects
        densities = np.exp(-(deviations**2) / np.exp(log_variance) / 2 - log_variance / 2)
        return -np.log((chances * densities).sum(axis=1)).sum()

    slopes, (left,), *_ = np.linalg.lstsq(fixed, y)
    null = np.concatenate([0 * codes[0], slopes, [np.log(left / len(y))]])
    best, steps = minimize(loss, null).x, 1e-3 * np.eye(len(null))
    signs = list(product([-1, 1], repeat=2))
    curvature = [
        [sum(s * t * loss(best + s * a + t * b) for s, t in signs) / 4e-6 for a in steps]
        for b in steps
    ]
    return (loss(null) - loss(best)) / np.log(10), best, np.sqrt(np.diag(np.linalg.inv(curvature)))
