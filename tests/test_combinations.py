"""Random combinations of all terms and relationships, in every engine, against dense algebra."""

import numpy as np
import pytest
from conftest import slow
from numpy.testing import assert_allclose
from populations import matrices_of
from scenarios import PEDIGREES, Scenario
from scipy import stats

import genevalcli


def seeds(first):
    """Each kind of pedigree twice, and once more in `make verify`."""
    last = first + 2 * len(PEDIGREES)
    return [*range(first, last), *map(slow, range(last, last + len(PEDIGREES)))]


@pytest.mark.parametrize("seed", seeds(0))
def test_blup_by_both_solvers(seed):
    scenario = Scenario(seed)
    values, errors, prior = scenario.breeding_values(scenario.truth)
    results = genevalcli.run(scenario.config("blup", given=True))
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-6)
    assert_allclose(scenario.reported(results, "se") ** 2, errors, atol=1e-6)
    if scenario.kind != "no inbreeding":
        assert_allclose(
            scenario.reported(results, "rel"), np.maximum(1 - errors / prior, 0), atol=1e-6
        )

    iterated = genevalcli.run(scenario.config("blup", given=True, blup={"solver": "pcg"}))
    gaps = (scenario.reported(iterated, "ebv") - values) / np.sqrt(np.diag(scenario.truth[0]))
    assert np.abs(gaps).max() < 1e-4
    assert_allclose(iterated.fixed_effects.estimate, results.fixed_effects.estimate, atol=2e-3)


@pytest.mark.parametrize("seed", seeds(100))
def test_likelihoods_reach_the_dense_maximum(seed):
    scenario = Scenario(seed)
    restricted = seed % 4 > 0
    settings = {
        "algorithm": "em" if seed % 3 == 0 else "ai",
        "likelihood": "restricted" if restricted else "full",
    }
    results = genevalcli.run(scenario.config("reml", reml=settings))
    dense, matrices = scenario.dense(), matrices_of(results)
    assert results.converged
    assert results.run["log_likelihood"] == pytest.approx(
        dense.log_likelihood(matrices, restricted), abs=1e-4
    )
    for gradient, matrix, truth in zip(
        dense.gradients(matrices, restricted), matrices, scenario.truth, strict=True
    ):
        scale = np.outer(*2 * [np.sqrt(np.diag(truth))])
        assert np.abs((gradient * scale) @ (matrix / scale)).max() < 1e-3
        assert np.linalg.eigvalsh(gradient * scale).max() < 1e-2

    values, errors, _ = scenario.breeding_values(matrices)
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-4)
    assert_allclose(scenario.reported(results, "se") ** 2, errors, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "seed", [seed if seed % 3 == 2 else slow(seed) for seed in range(200, 200 + len(PEDIGREES))]
)
def test_gibbs_at_held_variances(seed):
    scenario = Scenario(seed)
    settings = {"iterations": 60_000, "chains": 2}
    results = genevalcli.run(scenario.config("gibbs", given=True, gibbs=settings))
    values, errors, _ = scenario.breeding_values(scenario.truth)
    assert np.abs((scenario.reported(results, "ebv") - values) / np.sqrt(errors)).max() < 0.2
    assert_allclose(scenario.reported(results, "se"), np.sqrt(errors), rtol=0.1)


@pytest.mark.parametrize("pedigree", ["fixed groups", slow("metafounders"), "singular matrix"])
def test_gibbs_variances_match_importance_sampling(pedigree):
    absent = dict.fromkeys(
        ["two traits", "curve", "site", "mates", "dominance", "fixed curve"], False
    )
    scenario = Scenario(1, pedigree, size=30, maternal=True, classes=True, weights=True, **absent)
    config = scenario.config("gibbs", gibbs={"iterations": 100_000, "chains": 2})
    config["model"]["random"]["animal"]["prior"] = {"scale": np.eye(2), "df": 12}
    config["model"]["residual"]["prior"] = {"scale": 2, "df": 10}
    rows = genevalcli.run(config).variance_components

    generator, dense = np.random.default_rng(1), scenario.dense()
    genetic = stats.invwishart(12, 12 * np.eye(2)).rvs(10_000, generator)
    residual = 20 / generator.chisquare(10, (2, 10_000))
    logs = dense.log_likelihoods([genetic, *residual])
    draws = np.column_stack([genetic[:, [0, 0, 1], [0, 1, 1]], *residual])
    expected = np.average(draws, axis=0, weights=np.exp(logs - logs.max()))
    assert (np.abs(rows.estimate - expected) < 0.06 * rows.se).all()
