"""Boundaries, starting values, held variances and models that cannot be identified."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from populations import Study, matrices_of, parameter
from scipy.linalg import eigh

import genevalcli
from genevalcli import ConvergenceWarning, InputError

both_algorithms = pytest.mark.parametrize("algorithm", ["ai", "em"])


def one_way(values, algorithm="ai"):
    groups = np.repeat(np.arange(len(values)), values.shape[1])
    data = pd.DataFrame({"group": groups, "y": values.ravel()})
    model = {"traits": "y", "random": {"group": None}}
    return genevalcli.run(
        {"data": data, "model": model, "method": "reml", "reml": {"algorithm": algorithm}}
    )


@both_algorithms
@pytest.mark.parametrize("spread", [0.5, 3, 100])
def test_balanced_data_give_the_anova_estimates(algorithm, spread):
    generator = np.random.default_rng(1)
    values = generator.normal(size=(30, 6)) + generator.normal(0, spread, (30, 1))
    within = values.var(axis=1, ddof=1).mean()
    between = values.mean(axis=1).var(ddof=1) - within / 6
    assert_allclose(
        one_way(values, algorithm).variance_components.estimate, [between, within], rtol=1e-5
    )


@both_algorithms
@pytest.mark.parametrize("left", [0, 0.3])
def test_a_variance_of_zero_is_a_result(algorithm, left):
    values = np.random.default_rng(2).normal(size=(20, 5))
    values -= (1 - left) * values.mean(axis=1, keepdims=True)
    results = one_way(values, algorithm)
    rows = results.variance_components
    assert results.converged
    assert list(rows.status) == ["boundary", "estimated"]
    assert list(rows.estimate) == [0, pytest.approx(values.var(ddof=1))]
    assert np.isnan(rows.se[0])
    assert rows.se[1] == pytest.approx(values.var(ddof=1) * np.sqrt(2 / 99))
    assert (results.random_effects.estimate == 0).all()
    assert "bound" in results.run["warnings"][0]


@both_algorithms
def test_a_residual_of_zero_is_a_result(algorithm):
    study = Study.random(3, truth=[np.eye(1), np.zeros((1, 1)), np.zeros((1, 1))])
    study.records = study.records.drop_duplicates("animal").reset_index(drop=True)
    # Relatives that resemble each other more than any heritability allows.
    seen = study.pedigree.set_index("animal").index.get_indexer(study.records.animal)
    study.records["y1"] = (study.relationship @ np.random.default_rng(1).normal(size=90))[seen]
    results = genevalcli.run(study.config("reml", reml={"algorithm": algorithm}))
    rows = results.variance_components.set_index("effect")
    assert results.converged
    assert (rows.status.residual, rows.estimate.residual) == ("boundary", 0)
    assert np.isnan(rows.se.residual)
    assert rows.se.animal > 0
    assert np.isfinite(results.breeding_values[["ebv_y1", "se_y1", "rel_y1"]]).all(axis=None)
    assert results.run["log_likelihood"] > study.dense().maximum([1.0, 0.1, 0.1]) - 1e-4


@both_algorithms
@pytest.mark.parametrize(("seed", "sign"), [(3, 1), (4, -1)])
def test_a_correlation_of_one_is_a_result(algorithm, seed, sign):
    truth = [np.array([[1, sign], [sign, 1.0]]), np.eye(2), np.eye(2)]
    study = Study.random(seed, 2, truth=truth)
    results = genevalcli.run(study.config("reml", reml={"algorithm": algorithm}))
    rows = results.variance_components.query("effect == 'animal'")
    assert results.converged
    assert list(rows.status) == ["estimated", "boundary", "estimated"]
    assert list(rows.se.isna()) == [False, True, False]
    assert parameter(results, "correlation", "animal") == pytest.approx(sign)
    assert np.isnan(parameter(results, "correlation", "animal", "se"))
    assert results.run["log_likelihood"] > study.dense().maximum([np.eye(2)] * 3) - 1e-6

    again = genevalcli.run(study.config("blup", matrices_of(results)))
    assert_allclose(study.columns(again, "ebv"), study.columns(results, "ebv"), atol=1e-7)


@pytest.mark.parametrize("start", [(1e-9, 1e6, 1), (1e6, 0, 1e-9), (0, 0, 0)])
def test_any_start_reaches_one_optimum(start):
    study = Study.random(1)
    expected = genevalcli.run(study.config("reml")).variance_components.estimate
    results = genevalcli.run(study.config("reml", list(start)))
    assert_allclose(results.variance_components.estimate, expected, rtol=1e-5)


@pytest.mark.parametrize("held", [["pen"], ["animal", "pen", "residual"]])
def test_held_variances_stay_and_the_rest_is_at_its_maximum(held):
    study = Study.random(1, 2)
    config = study.config("reml", study.truth)
    settings = config["model"]["random"] | {"residual": config["model"]["residual"]}
    for name in held:
        settings[name]["estimate"] = False
    results = genevalcli.run(config)
    matrices, dense = matrices_of(results), study.dense()
    for name, matrix, given, gradient in zip(
        settings, matrices, study.truth, dense.gradients(matrices), strict=True
    ):
        assert_allclose(matrix - given if name in held else gradient @ matrix, 0, atol=1e-4)
    rows = results.variance_components
    assert set(rows[rows.effect.isin(held)].status) == {"given"}
    assert rows[rows.effect.isin(held)].se.isna().all()
    assert results.run["log_likelihood"] == pytest.approx(dense.log_likelihood(matrices), abs=1e-6)


def test_traits_never_recorded_together_have_no_residual_covariance():
    study = Study.random(2, 2, records=300, missing=0)
    male = study.records.sex == "M"
    study.records.loc[male, "y1"] = study.records.loc[~male, "y2"] = np.nan
    results = genevalcli.run(study.config("reml"))
    row = results.variance_components.iloc[-2]
    assert (row.effect, row.estimate, row.status) == ("residual", 0, "given")
    assert results.run["log_likelihood"] > study.dense().maximum([np.eye(2)] * 3) - 1e-6


@pytest.mark.parametrize(
    ("effect", "names"),
    [
        ({"column": "animal"}, "the extra variance of y1, the residual variance of y1"),
        ({"column": "herd"}, r"determine the extra variance of y1\."),
        ({"column": "pen"}, "the pen variance of y1, the extra variance of y1"),
    ],
)
def test_inseparable_variances_are_refused_by_name(effect, names):
    study = Study.random(1)
    study.records = study.records.drop_duplicates("animal")
    config = study.config("reml")
    config["model"]["random"]["extra"] = effect
    with pytest.raises(InputError, match=names):
        genevalcli.run(config)


def test_ten_traits_finish_on_the_boundary():
    generator = np.random.default_rng(1)
    family = np.repeat(np.arange(8), 12)  # Too few families for a matrix of full rank.
    values = generator.normal(size=(8, 2))[family] @ generator.normal(
        size=(2, 10)
    ) + generator.normal(size=(96, 10))
    data = pd.DataFrame(values).add_prefix("y")
    model = {"traits": list(data), "random": {"family": {}}}
    results = genevalcli.run({"data": data.assign(family=family), "model": model, "method": "reml"})

    # Balanced data have a closed form, in the basis that makes both mean squares diagonal.
    means = values.reshape(8, 12, 10).mean(axis=1)
    within = (values - means[family]).T @ (values - means[family]) / 88
    ratios, basis = eigh(12 * np.cov(means.T), within)
    back = np.linalg.inv(basis)
    assert results.converged
    assert "boundary" in set(results.variance_components.status)
    assert_allclose(
        matrices_of(results)[0], back.T * np.maximum(ratios - 1, 0) / 12 @ back, atol=1e-5
    )


def test_a_constant_trait_is_refused():
    with pytest.raises(InputError, match="leave it constant"):
        one_way(np.full((5, 4), 0.1))


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="reml.max_iterations"):
        results = genevalcli.run(Study.random(1).config("reml", reml={"max_iterations": 2}))
    assert (results.converged, results.run["iterations"]) == (False, 2)
