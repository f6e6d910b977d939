"""Small posteriors that can be integrated on a grid, and a short way to sample them."""

import numpy as np
import pandas as pd
from populations import pedigree_frame

import genevalcli

# Table 13.1 of Sorensen and Gianola (2002), with records of our own.
SIRE, DAM = np.array([-1, -1, 0, 0, 2, 0, 4]), np.array([-1, -1, -1, 1, 3, 3, 5])
RECORDS = pd.DataFrame(
    {"animal": ["a2", "a3", "a4", "a5"], "sex": [1, 2, 1, 2], "y": [4.5, 2.9, 3.9, 3.5]}
)


def sampler(name, draws):
    def run(data, model, **more):
        gibbs = {"sampler": name, "chains": 1, "thin": 1, "burn_in": 100, "iterations": draws + 100}
        config = {"data": pd.DataFrame(data), "model": model, "method": "gibbs", "gibbs": gibbs}
        return genevalcli.run(config | more)

    run.error = 6 / np.sqrt(draws)  # allowed, in posterior SDs, where no error is reported
    return run


def grid(*axes):
    return np.meshgrid(*(np.linspace(*axis) for axis in axes), indexing="ij")


def means(log_density, *values):
    weights = np.exp(log_density - np.max(log_density))
    return [np.average(one, weights=weights) for one in values]


def log_inverse_gamma(variance, scale, df):
    """On a grid of log variances."""
    return -df / 2 * (np.log(variance) + scale / variance)


def textbook(sample, settings, **more):
    random = {"animal": {"relationship": "pedigree", **settings}}
    model = {"traits": "y", "fixed": "sex", "random": random, "residual": settings}
    return sample(RECORDS, model, pedigree=pedigree_frame(SIRE, DAM), **more)
