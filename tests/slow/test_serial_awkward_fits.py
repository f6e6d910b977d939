"""Series on which the search for an autocorrelation could stall: it must reach a dense maximum."""

import numpy as np
import pandas as pd
import pytest
from populations import matrices_of
from scipy import optimize
from series import log_likelihood, residual_matrix

import genevalcli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(48))
def test_no_optimiser_improves_on_the_fit(seed):
    generator, animals, each = np.random.default_rng(seed), 15, 6
    gaps = [
        np.ones((animals, each)),
        generator.choice([0.02, 1, 30], (animals, each)),
        generator.exponential(1, (animals, each)) + 1e-3,
    ][seed % 3]
    ids = np.repeat(np.arange(animals), each)
    records = pd.DataFrame({"id": ids + 1, "t": gaps.cumsum(axis=1).ravel()})
    rho, lasting, same = [0, 0.3, 0.95, 0.9999][seed % 4], seed // 12 % 2, ids[:, None] == ids
    root = np.linalg.cholesky(lasting * same + residual_matrix(records, 1.0, rho))
    records["y"] = response = root @ generator.normal(size=len(ids))
    model = {"traits": "y", "random": {"pe": {"column": "id"}}, "residual": {"ar1": "t"}}
    results = genevalcli.run({"data": records, "model": model, "method": "reml"})
    assert results.converged

    def deviance(point):
        own = residual_matrix(records, np.exp(point[1]), np.exp(-np.exp(point[2])))
        return -log_likelihood(point[0] ** 2 * same + own, np.ones((len(ids), 1)), response)

    between, own = np.ravel(matrices_of(results))
    half_life = max(results.run["residual_structure"]["ar1"]["half_life"], 1.1e-3)
    start = [between**0.5 + 1e-3, np.log(own), np.log(np.log(2) / half_life)]
    # Up to the product's bound on the mean correlation.
    bounds = [(None, None), (None, None), (np.log(1e-5 / gaps[:, 1:].mean()), 6.5)]
    best = optimize.minimize(deviance, start, bounds=bounds)
    assert results.run["log_likelihood"] > -best.fun - 1e-3
