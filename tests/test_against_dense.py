"""Every engine against the dense calculation from V, on random inbred pedigrees."""

import numpy as np
import pytest
from conftest import slow
from dense import DenseModel, Effect, indicators
from numpy.testing import assert_allclose
from populations import Study, matrices_of, parameter

import genevalcli

CASES = [(seed, traits) for traits in (1, 2, 3) for seed in (1, 2)]


@pytest.mark.parametrize(("seed", "traits"), CASES)
def test_direct_blup(seed, traits):
    study = Study.random(seed, traits)
    results, dense = genevalcli.run(study.config("blup")), study.dense()
    values, errors = dense.predictions(study.truth, 0)
    prior = np.outer(np.diag(study.relationship), np.diag(study.truth[0]))
    assert_allclose(study.columns(results, "ebv"), values, atol=1e-9)
    assert_allclose(study.columns(results, "se") ** 2, errors, atol=1e-9)
    assert_allclose(study.columns(results, "rel"), 1 - errors / prior, atol=1e-9)

    values, errors = dense.predictions(study.truth, 1)
    assert_allclose(results.random_effects.estimate, values.T.ravel(), atol=1e-9)
    assert_allclose(results.random_effects.se**2, errors.T.ravel(), atol=1e-9)


@pytest.mark.parametrize("solver", ["direct", "pcg"])
def test_fixed_effects_are_a_mean_and_differences_from_first_levels(solver):
    study = Study.random(3)
    fixed = genevalcli.run(study.config("blup", blup={"solver": solver})).fixed_effects
    herd = np.eye(7)[:5]
    rows = np.vstack([herd[0], herd - herd[0], np.zeros(7), np.eye(7)[5:]])
    values, errors = study.dense().estimable(study.truth, rows)
    assert list(fixed.effect) == ["mean", *["herd"] * 5, "sex", "sex", "age"]
    assert list(fixed.level.fillna("")) == ["", "1", "2", "3", "4", "5", "F", "M", ""]
    assert_allclose(fixed.estimate, values, atol=1e-9 if solver == "direct" else 1e-4)
    expected = np.where(errors > 0, errors, np.nan) if solver == "direct" else errors * np.nan
    assert_allclose(fixed.se, expected, atol=1e-9)


@pytest.mark.parametrize(("seed", "traits"), CASES)
def test_iterative_blup_keeps_its_error_bound(seed, traits):
    study = Study.random(seed, traits)
    results = genevalcli.run(study.config("blup", blup={"solver": "pcg"}))
    errors = study.columns(results, "ebv") - study.dense().predictions(study.truth, 0)[0]
    assert results.run["solver"] == "pcg"
    assert np.abs(errors / np.sqrt(np.diag(study.truth[0]))).max() < 1e-4
    assert results.run["reliability"] == "approximate"


@pytest.mark.parametrize("algorithm", ["ai", "em"])
@pytest.mark.parametrize(("seed", "traits"), CASES)
def test_reml_finds_the_dense_optimum(seed, traits, algorithm):
    study = Study.random(seed, traits)
    results = genevalcli.run(study.config("reml", reml={"algorithm": algorithm}))
    dense, matrices = study.dense(), matrices_of(results)
    assert results.converged
    assert results.run["log_likelihood"] == pytest.approx(dense.log_likelihood(matrices), abs=1e-6)
    # At a maximum over semi-definite matrices, no direction that stays among them goes up.
    for gradient, matrix in zip(dense.gradients(matrices), matrices, strict=True):
        assert np.abs(gradient @ matrix).max() < 1e-4
        assert np.linalg.eigvalsh(gradient).max() < 1e-3

    values, errors = dense.predictions(matrices, 0)
    assert_allclose(study.columns(results, "ebv"), values, atol=1e-6)
    assert_allclose(study.columns(results, "se") ** 2, errors, atol=1e-6)
    if (results.variance_components.status == "estimated").all():
        assert_allclose(results.variance_components.se, dense.standard_errors(matrices), rtol=1e-6)


def test_standard_errors_of_functions_follow_the_delta_method():
    study = Study.random(1, 2, records=300)
    results = genevalcli.run(study.config("reml"))
    dense, matrices = study.dense(), matrices_of(results)
    assert (results.variance_components.status == "estimated").all()
    covariance = np.linalg.inv(dense.average_information(matrices))
    (a, c), (_, b) = matrices[0]
    total = sum(matrix[0, 0] for matrix in matrices)
    heritability = np.eye(9)[0] / total - np.tile([a / total**2, 0, 0], 3)
    correlation = np.pad([-c / a / 2, 1, -c / b / 2], (0, 6)) / np.sqrt(a * b)
    for name, value, slope in (
        ("heritability", a / total, heritability),
        ("correlation", c / np.sqrt(a * b), correlation),
    ):
        assert parameter(results, name, "animal")[0] == pytest.approx(value)
        error = np.sqrt(slope @ covariance @ slope)
        assert parameter(results, name, "animal", "se")[0] == pytest.approx(error, rel=1e-6)


@pytest.mark.parametrize("traits", [1, slow(2), 3])
def test_gibbs_at_held_variances_gives_blup(traits):
    study = Study.random(4, traits)
    config = study.config(
        "gibbs", study.truth, gibbs={"iterations": 40_000, "thin": 5, "chains": 2}
    )
    for settings in (*config["model"]["random"].values(), config["model"]["residual"]):
        settings["estimate"] = False
    results = genevalcli.run(config)
    values, errors = study.dense().predictions(study.truth, 0)
    assert np.abs((study.columns(results, "ebv") - values) / np.sqrt(errors)).max() < 0.12
    assert_allclose(study.columns(results, "se"), np.sqrt(errors), rtol=0.06)
    exact = genevalcli.run(study.config("blup")).fixed_effects
    assert (np.abs(results.fixed_effects.estimate - exact.estimate) / exact.se).max() < 0.12
    assert_allclose(results.fixed_effects.se, exact.se, rtol=0.06)


@pytest.mark.parametrize("method", ["blup", "reml"])
def test_terms_limited_to_traits_crossed_classes_and_missing_values(method):
    study = Study.random(5, 2, records=220)
    records = study.records
    records.loc[:9, "age"] = np.nan
    records.loc[10:14, "herd"] = np.nan
    records.loc[15:24, "pen"] = None
    records.loc[25:27, "animal"] = "0"
    config = study.config(method, [study.truth[0], 0.5, study.truth[2]])
    config["model"]["fixed"] = [{"term": "herd*sex", "traits": ["y1"]}]
    config["model"]["covariates"] = [{"column": "age", "traits": ["y2"]}]
    config["model"]["random"]["pen"]["traits"] = ["y2"]
    results = genevalcli.run(config)

    response = records[study.traits].to_numpy().copy()
    response[10:15, 0] = response[:10, 1] = np.nan
    own = np.arange(len(records)).astype(str)
    animal = np.hstack([indicators(records.animal, study.pedigree.animal), np.eye(220)[:, 25:28]])
    relationship = np.eye(animal.shape[1])
    relationship[:-3, :-3] = study.relationship
    pen = indicators(np.where(records.pen.isna(), own, records.pen).astype(str))
    dense = DenseModel(
        response,
        [
            indicators(records.herd.fillna(0).astype(str) + records.sex),
            np.column_stack([np.ones(220), records.age]),
        ],
        [
            Effect([(0, animal), (1, animal)], relationship),
            Effect([(1, pen)], np.eye(pen.shape[1])),
        ],
    )
    matrices = matrices_of(results)
    assert_allclose(
        study.columns(results, "ebv"), dense.predictions(matrices, 0)[0][:-3], atol=1e-6
    )
    if method == "reml":
        assert results.run["log_likelihood"] == pytest.approx(
            dense.log_likelihood(matrices), abs=1e-6
        )
    notes = results.record_notes
    dropped = notes[notes.reason == "no value for herd*sex"]
    assert set(dropped.line) == set(11 + np.flatnonzero(records.y1[10:15].notna()))
    assert set(notes[notes.reason == "no value for animal"].line) == {26, 27, 28}


@pytest.mark.parametrize("solver", ["direct", "pcg"])
def test_dependent_fixed_effects_change_nothing(solver):
    study = Study.random(6, 2)
    plain = genevalcli.run(study.config("reml"))
    study.records["region"] = study.records.herd // 2
    study.records["size"] = study.records.herd**2
    study.records["months"] = study.records.age / 30
    config = study.config("reml", blup={"solver": solver})
    config["model"] |= {"fixed": ["region", "herd", "sex"], "covariates": ["size", "age", "months"]}
    results = genevalcli.run(config)
    assert results.run["counts"]["fixed_rank"] == 14
    assert results.run["log_likelihood"] == pytest.approx(plain.run["log_likelihood"], abs=1e-7)
    assert_allclose(study.columns(results, "ebv"), study.columns(plain, "ebv"), atol=1e-4)
    assert "size with herd; months with age" in results.run["warnings"][0]
    slopes = results.fixed_effects.groupby("effect").estimate
    assert list(slopes.get_group("size")) == list(slopes.get_group("months")) == [0, 0]
    assert_allclose(
        slopes.get_group("age"), plain.fixed_effects.query("effect == 'age'").estimate, atol=1e-5
    )
