"""Laplace estimates, against the dense approximation, quadrature and published values."""

import latent
import numpy as np
import pandas as pd
import pytest
from dense import indicators
from numpy.testing import assert_allclose
from populations import matrices_of, parameter
from scipy import stats
from scipy.special import logsumexp

import genevalcli
from genevalcli.errors import InputError
from genevalcli.inference.comparison import compare_fits

ORDINAL = {"name": "score", "type": "ordinal"}
BINARY = {"name": "sick", "type": "binary"}


def families(seed=1, sires=20, size=30, variance=0.25):
    generator = np.random.default_rng(seed)
    sire, age = np.repeat(np.arange(sires), size), generator.normal(size=sires * size)
    effects = generator.multivariate_normal(
        [0, 0], variance * np.array([[1, 0.5], [0.5, 1]]), sires
    )
    errors = generator.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], len(sire))
    weight, liability = (effects[sire] + errors + 0.3 * age[:, None]).T
    return pd.DataFrame(
        {
            "sire": sire + 1,
            "age": age,
            "weight": 40 + 5 * weight,
            "score": np.digitize(liability, [-0.2, 0.8]),
            "sick": 1 * (liability > 0.5),
            "cases": generator.poisson(np.exp(0.6 * liability)),
            "days": 300 + 50 * np.minimum(liability, 0.7),
            "alive": 1 * (liability > 0.7),
        }
    )


def fit(records, *traits, likelihood="restricted", random=None, output=None, **model):
    model |= {"traits": list(traits), "covariates": ["age"]}
    model["random"] = {"sire": {}} if random is None else random
    config = {"data": records, "model": model, "method": "reml", "reml": {"likelihood": likelihood}}
    return genevalcli.run(config, output=output)


def dense(records, variance, by_record, **more):
    x, z = np.column_stack([np.ones(len(records)), records.age]), indicators(records.sire)
    return latent.DenseMode(x, z, variance * np.eye(z.shape[1]), by_record, **more)


@pytest.mark.parametrize("likelihood", ["restricted", "full"])
def test_the_estimate_maximises_the_dense_approximation(likelihood):
    records = families()
    codes, results = records.score.to_numpy(), fit(records, ORDINAL, likelihood=likelihood)
    variance, error = results.variance_components.loc[0, ["estimate", "se"]]
    low, top, high = (
        dense(
            records, one, lambda means, cuts: latent.category(codes, cuts, means[0]), thresholds=[1]
        ).laplace(likelihood == "restricted")
        for one in variance + np.array([-2e-3, 0, 2e-3])
    )
    assert results.run["log_likelihood"] == pytest.approx(top, abs=1e-5)
    assert abs(high - low) / 4e-3 * error < 1e-3
    assert error == pytest.approx(2e-3 / np.sqrt(2 * top - low - high), rel=5e-3)


def test_a_binary_sire_model_agrees_with_quadrature():
    records = families(size=50)
    signs, sires = 2 * records.sick.to_numpy()[:, None] - 1, indicators(records.sire).T
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)

    def log_likelihood(point):
        means = (point[0] + point[1] * records.age.to_numpy())[:, None] + np.sqrt(point[2]) * nodes
        by_sire = sires @ stats.norm.logcdf(signs * means)
        return logsumexp(by_sire, b=weights / weights.sum(), axis=1).sum()

    results = fit(records, BINARY, likelihood="full")
    found = [*results.fixed_effects.estimate, results.variance_components.estimate[0]]
    best, curvature = latent.newton(log_likelihood, found)
    assert_allclose(found, best, rtol=0.015)
    assert results.run["log_likelihood"] == pytest.approx(log_likelihood(best), abs=0.05)
    error = np.sqrt(np.linalg.inv(curvature)[2, 2])
    assert results.variance_components.se[0] == pytest.approx(error, rel=0.02)
    assert parameter(results, "heritability") == pytest.approx(4 * found[2] / (1 + found[2]))


def test_the_lamb_foot_scores(data):
    model = {"traits": [ORDINAL], "covariates": ["yr", "b1", "b2", "b3"], "random": {"sire": {}}}
    config = {"data": str(data / "lambs/foot_scores.csv"), "model": model, "method": "reml"}
    results = genevalcli.run(config | {"reml": {"likelihood": "full"}})
    mean, *slopes = results.fixed_effects.estimate
    found = [results.variance_components.estimate[0], *parameter(results, "threshold") - mean]
    assert_allclose(found, [0.04849, 0.3781, 1.6435], rtol=0.02)
    assert_allclose(slopes, [-0.1422, -0.3781, -0.3157, 0.09887], rtol=0.02)
    assert_allclose(
        results.fixed_effects.se, [0.04907, 0.04834, 0.07154, 0.09709, 0.06508], rtol=0.02
    )


def test_the_likelihoods_of_censored_and_counted_traits_keep_their_constants():
    records = families(sires=12, size=20)
    days = {"name": "days", "type": "censored", "indicator": "alive", "side": "right"}
    records["w"] = 1 + records.sire % 3
    results = fit(records, days, residual={"weights": "w"})
    sire, residual = results.variance_components.estimate / 50**2
    lower = (records.days.to_numpy() - 300) / 50
    limits, sd = (
        (lower, np.where(records.alive, np.inf, lower)),
        np.sqrt(residual / records.w.to_numpy()),
    )
    expected = dense(
        records, sire, lambda means, _: latent.interval(*limits, means[0], sd)
    ).laplace(True)
    expected -= (np.sum(records.alive == 0) - 2) * np.log(50)
    assert results.run["log_likelihood"] == pytest.approx(expected, abs=1e-5)

    results = fit(records, {"name": "cases", "type": "count"})
    sire, residual = results.variance_components.estimate
    counts = records.cases.to_numpy()
    mode = dense(records, sire, lambda means, _: latent.count(counts, means[0], np.sqrt(residual)))
    assert results.run["log_likelihood"] == pytest.approx(mode.laplace(True), abs=1e-5)


def test_a_gaussian_trait_beside_a_binary_one():
    records, apart = families(), {"structure": "diagonal"}
    both = fit(records, "weight", BINARY, random={"sire": apart}, residual=apart)
    alone = [fit(records, one) for one in ("weight", BINARY)]
    assert both.run["log_likelihood"] == pytest.approx(
        sum(one.run["log_likelihood"] for one in alone)
    )
    for at, matrix in enumerate(matrices_of(both)):
        assert_allclose(np.diag(matrix), [matrices_of(one)[at].item() for one in alone], rtol=1e-5)

    joint = fit(records, "weight", BINARY)
    swapped = fit(records, BINARY, "weight")
    assert_allclose(matrices_of(joint), np.flip(matrices_of(swapped), (1, 2)), rtol=1e-4)
    estimate, error = (
        parameter(joint, "correlation", "residual", one) for one in ("estimate", "se")
    )
    assert abs(estimate - 0.4) < 2.5 * error < 0.15


def test_a_variance_can_end_on_its_bound():
    records = families(variance=0)
    records["sire"] = records.sort_values("sick").assign(one=np.arange(600) % 20 + 1).one
    row = fit(records, BINARY).variance_components.iloc[0]
    assert (row.estimate, row.status) == (0, "boundary")


def test_huge_counts_are_their_own_rates_and_even_ones_are_plain_poisson():
    records, cases = families(sires=12, size=15), {"name": "cases", "type": "count"}
    records["cases"] = np.round(1e5 * np.exp(records.weight / 5 - 8))
    logs = fit(records.assign(cases=np.log(records.cases)), "cases")
    assert_allclose(matrices_of(fit(records, cases)), matrices_of(logs), rtol=1e-3)
    even = fit(records.assign(cases=records.sire + records.sick), cases).variance_components
    assert list(even.status) == ["estimated", "boundary"]


def test_small_levels_are_refused():
    with pytest.raises(InputError, match=r"level of 'sire' has 2 of its records.*method: gibbs"):
        fit(families(sires=200, size=2), BINARY)


def test_compare_tests_a_variance_and_refuses_another_type(tmp_path):
    records = families()
    fit(records, BINARY, output=tmp_path / "sires")
    fit(records, BINARY, random={}, output=tmp_path / "none")
    fit(records, "sick", output=tmp_path / "linear")
    row = compare_fits([tmp_path / "sires", tmp_path / "none"]).to_pylist()[1]
    assert (row["df"], row["null_distribution"]) == (1, "(chi2(0) + chi2(1))/2")
    assert row["p_value"] < 1e-4
    with pytest.raises(InputError, match="differ in a trait's type"):
        compare_fits([tmp_path / "sires", tmp_path / "linear"])
