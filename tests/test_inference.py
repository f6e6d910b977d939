"""Tests, means, intervals, functions and residuals, against closed forms and dense algebra."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from populations import Study, matrices_of, parameter
from scenarios import Scenario
from scipy import stats
from scipy.optimize import minimize
from series import GENETIC, Series

import genevalcli
from genevalcli import InputError


def split_plot():
    """Three diets on twelve pens, and two sexes within each pen."""
    generator = np.random.default_rng(1)
    pen = np.repeat(np.arange(12), 4)
    data = pd.DataFrame(
        {"pen": pen, "diet": np.array(list("abc"))[pen % 3], "sex": ["F", "M"] * 24}
    )
    return data.assign(
        y=generator.normal(size=12)[pen] + generator.normal(size=48) + pen % 3 + (data.sex == "M")
    )


def fit_split_plot(fixed, **inference):
    model = {"traits": "y", "fixed": fixed, "random": {"pen": {}}}
    return genevalcli.run(
        {"data": split_plot(), "model": model, "method": "reml", "inference": inference}
    )


def test_a_balanced_design_gives_the_anova_tests():
    data = split_plot()
    pens = data.groupby("pen").y.mean()
    between = stats.f_oneway(*(pens[diet::3] for diet in range(3)))
    tests = fit_split_plot(["diet", "sex"], tests=True).fixed_tests
    assert list(tests.df) == [2, 1]
    assert_allclose(tests.denominator_df, [9, 35], rtol=1e-5)
    assert_allclose(
        tests.loc[0, ["f", "p_value"]].astype(float), [between.statistic, between.pvalue], rtol=1e-5
    )

    crossed = fit_split_plot(["diet", "sex", "diet*sex"], tests=True).fixed_tests
    assert list(crossed.df) == [0, 0, 2]
    assert crossed.denominator_df[2] == pytest.approx(33, rel=1e-5)


@pytest.mark.parametrize("fixed", [["diet", "sex"], ["diet*sex"], ["sex", "diet*sex", "diet"]])
def test_adjusted_means_of_a_balanced_design_are_its_means(fixed):
    contrasts = {"b - a": {"effect": "diet", "levels": {"b": 1, "a": -1}}}
    results = fit_split_plot(fixed, means=["diet", "sex"], contrasts=contrasts)
    data = split_plot()
    diets, pens = data.groupby("diet").y.mean(), data.groupby(["diet", "pen"]).y.mean()
    assert_allclose(results.adjusted_means.estimate, [*diets, *data.groupby("sex").y.mean()])
    error = np.sqrt(pens.groupby("diet").var().mean() / 4)
    assert_allclose(results.adjusted_means.se[:3], error, rtol=1e-5)
    row = results.contrasts.iloc[0]
    assert [row.estimate, row.se, row.df] == pytest.approx(
        [diets.b - diets.a, error * 2**0.5, 9], rel=1e-5
    )
    assert row.p_value == pytest.approx(2 * stats.t.sf(abs(row.estimate / row.se), 9), rel=1e-4)


def test_what_cannot_be_estimated_is_left_empty():
    data = split_plot().assign(farm=lambda frame: np.where(frame.diet == "a", "north", "south"))
    contrasts = {
        name: {"effect": "diet", "levels": {name[0]: 1, name[1]: -1}} for name in ("ab", "bc")
    }
    model = {"traits": "y", "fixed": ["farm", "diet"], "random": {"pen": {}}}
    inference = {"tests": True, "means": "diet", "contrasts": contrasts}
    results = genevalcli.run(
        {"data": data, "model": model, "method": "reml", "inference": inference}
    )
    assert list(results.fixed_tests.df) == [0, 1]
    assert list(results.adjusted_means.note) == ["not estimable"] * 3
    assert list(results.contrasts.estimate.isna()) == [True, False]
    assert "farm (north, south) with diet" in results.run["warnings"][0]


@pytest.mark.parametrize("pedigree", ["plain", "fixed groups"])
def test_satterthwaite_degrees_of_freedom_match_numerical_derivatives(pedigree):
    options = {
        "two traits": False,
        "maternal": False,
        "curve": False,
        "site": False,
        "mates": False,
        "dominance": False,
    }
    scenario = Scenario(3, pedigree, **options, weights=True, classes=True)
    contrast = {"one": {"effect": "herd", "levels": {1: 1, 0: -1}}}
    results = genevalcli.run(scenario.config("reml", inference={"contrasts": contrast}))
    dense, theta = scenario.dense(), results.variance_components.estimate.to_numpy()
    row = (np.eye(dense.x.shape[1])[1] - np.eye(dense.x.shape[1])[0])[None]
    estimate, error = dense.estimable(theta, row)
    slopes = [
        (dense.estimable(theta + step, row)[1] ** 2 - error**2)[0] / 1e-6
        for step in 1e-6 * np.eye(3)
    ]
    df = 2 * error[0] ** 4 / (slopes @ np.linalg.solve(dense.average_information(theta), slopes))
    assert_allclose(
        results.contrasts.loc[0, ["estimate", "se", "df"]].astype(float),
        [estimate[0], error[0], df],
        rtol=1e-4,
    )


def test_functions_of_the_variances_get_their_errors():
    study = Study.random(1, 2, records=300)
    functions = {
        "h2": "animal.y1 / (animal.y1 + pen.y1 + residual.y1)",
        "r": "animal.y2.y1 / sqrt(animal.y1 * animal.y2)",
        "twice": "2 * `heritability:animal:y1`",
    }
    results = genevalcli.run(study.config("reml", inference={"functions": functions}))
    for column in ("estimate", "se"):
        heritability = parameter(results, "heritability", column=column)[0]
        expected = [
            heritability,
            parameter(results, "correlation", "animal", column)[0],
            2 * heritability,
        ]
        assert_allclose(
            [parameter(results, name, column=column)[0] for name in functions], expected, rtol=1e-7
        )
    with pytest.raises(InputError, match=r"'animal.y3' is not a variance"):
        genevalcli.run(study.config("reml", inference={"functions": {"f": "animal.y3"}}))


def dense_profile(study, results, function, value):
    dense, size = study.dense(), len(study.traits)

    def matrices(vector):
        roots = vector.reshape(3, size, size)
        return roots @ roots.mT

    def objective(vector):
        own = matrices(vector)
        slopes = 2 * np.array(dense.gradients(own)) @ vector.reshape(own.shape)
        return -dense.log_likelihood(own), -slopes.ravel()

    start = np.linalg.cholesky(np.array(matrices_of(results)) + 0.05 * np.eye(size)).ravel()
    constraint = {"type": "eq", "fun": lambda vector: function(matrices(vector)) - value}
    best = minimize(objective, start, jac=True, method="SLSQP", constraints=constraint, tol=1e-8)
    return 2 * (results.run["log_likelihood"] + best.fun)


@pytest.mark.parametrize(("seed", "traits"), [(1, 1), (2, 1), (5, 1), (1, 2), (2, 2)])
def test_profile_limits_are_where_the_deviance_reaches_its_cut_off(seed, traits):
    study = Study.random(seed, traits, records=120)
    results = genevalcli.run(study.config("reml", inference={"intervals": True}))
    functions = {"heritability": lambda own: own[0, 0, 0] / own[:, 0, 0].sum()}
    if traits == 2:
        functions["correlation"] = lambda own: own[0, 0, 1] / np.sqrt(own[0, 0, 0] * own[0, 1, 1])
    for name, function in functions.items():
        for side in ("lower", "upper"):
            limit = parameter(results, name, "animal", side)[0]
            deviance = dense_profile(
                study, results, function, np.clip(limit, -0.9999, 0.9999) or 1e-6
            )
            assert (
                deviance < 3.85
                if limit in (-1, 0, 1)
                else deviance == pytest.approx(3.841, abs=0.01)
            )


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_left_out_residuals_are_those_of_refitting_without_the_record(seed):
    scenario = Scenario(seed, files=False, weights=True, **{"two traits": True})
    table = genevalcli.run(
        scenario.config("blup", given=True, inference={"residuals": True})
    ).residuals
    table = table.sort_values(["trait", "line"])
    dense = scenario.dense()
    v, record = dense.covariance(scenario.truth), table.line.to_numpy()
    residual = np.tensordot(scenario.truth[-1], dense.kernels[-1], 2)
    if "classes" in scenario.features:
        residual += np.tensordot(scenario.truth[-2], dense.kernels[-2], 2)
    hat = np.eye(len(v)) - residual @ dense.projection(scenario.truth)
    assert_allclose(table.fitted, hat @ dense.y, atol=1e-6)
    assert_allclose(table.leverage, np.diag(hat), atol=1e-6)

    for line in (1, 2, 3, 50):
        out, rest = record == line, record != line
        weights = np.linalg.solve(
            v[np.ix_(rest, rest)], np.column_stack([dense.x[rest], v[np.ix_(rest, out)]])
        )
        by_x, by_v = np.hsplit(weights, [dense.x.shape[1]])
        gap = dense.x[out] - by_v.T @ dense.x[rest]
        covariance = np.linalg.inv(dense.x[rest].T @ by_x)
        errors = dense.y[out] - by_v.T @ dense.y[rest] - gap @ covariance @ by_x.T @ dense.y[rest]
        variances = np.diag(
            v[np.ix_(out, out)] - by_v.T @ v[np.ix_(rest, out)] + gap @ covariance @ gap.T
        )
        assert_allclose(table.left_out_residual[out], errors, atol=1e-5)
        assert_allclose(table.studentised[out], errors / np.sqrt(variances), atol=1e-5)


def test_a_planted_outlier_is_listed_and_a_lone_record_is_not_judged():
    study = Study.random(1)
    study.records.loc[7, "y1"] += 15
    study.records.loc[20, "herd"] = 99
    results = genevalcli.run(study.config("reml", inference={"residuals": True}))
    table = results.residuals.set_index("line")
    assert list(table.index[table.outlier]) == [8]
    assert table.animal[8] == study.records.animal[7]
    assert table.leverage[21] == pytest.approx(1)
    assert list(table.index[table.studentised.isna()]) == [21]
    assert "1 likely outlier" in results.run["warnings"][-1]


def test_an_effect_that_groups_explain_is_not_estimable():
    names = [f"a{index}" for index in range(40)]
    pedigree = pd.DataFrame({"animal": names, "sire": ["GA", "GB"] * 20, "dam": ["GA", "GB"] * 20})
    data = pedigree.assign(herd=[1, 2] * 20, sex=[1, 1, 2, 2] * 10, y=np.sin(np.arange(40)))
    model = {"traits": "y", "fixed": ["herd", "sex"], "residual": {"variance": 1}}
    model["random"] = {"animal": {"relationship": "pedigree", "variance": 1}}
    contrasts = {name: {"effect": name, "levels": {1: 1, 2: -1}} for name in model["fixed"]}
    results = genevalcli.run(
        {
            "pedigree": {"file": pedigree, "groups": {"codes": ["GA", "GB"]}},
            "data": data,
            "model": model,
            "method": "blup",
            "inference": {"tests": True, "contrasts": contrasts, "means": "sex"},
        }
    )
    assert list(results.fixed_tests.df) == [0, 1]
    assert list(results.contrasts.estimate.isna()) == [True, False]
    assert_allclose(results.adjusted_means.estimate, data.groupby("sex").y.mean())


def test_tests_do_not_depend_on_a_covariates_origin():
    study = Study.random(1)
    config = study.config("reml", inference={"tests": True, "means": "sex"})
    config["model"]["covariates"] = [{"column": "age", "degree": 4, "within": "sex"}, "nothing"]
    near, far = (
        genevalcli.run(
            config | {"data": study.records.assign(age=study.records.age + origin, nothing=0)}
        )
        for origin in (0, 2e7)
    )
    assert list(near.fixed_tests.df) == list(far.fixed_tests.df) == [4, 1, 8, 0]
    assert_allclose(near.fixed_tests.p_value, far.fixed_tests.p_value, rtol=1e-5)
    assert_allclose(near.adjusted_means.estimate, far.adjusted_means.estimate, rtol=1e-7)


def test_a_function_may_have_any_name():
    functions = {"heritability": "animal / (animal + residual)", "variance": "animal + pen"}
    results = genevalcli.run(
        Study.random(1).config("reml", inference={"functions": functions, "intervals": True})
    )
    animal, pen, residual = results.variance_components.estimate
    assert list(results.genetic_parameters.estimate[-2:]) == pytest.approx(
        [animal / (animal + residual), animal + pen]
    )


def test_an_f_test_holds_one_solution_at_a_time():
    generator, levels, records = np.random.default_rng(0), 100, 20_000
    data = pd.DataFrame({"herd": generator.integers(levels, size=records), "pen": range(records)})
    data["y"] = generator.normal(size=records)
    model = {"traits": "y", "fixed": "herd", "random": {"pen": {"variance": 1}}}
    config = {"data": data, "model": model | {"residual": {"variance": 1}}, "report": False}
    config |= {"method": "blup", "inference": {"tests": True}}
    genevalcli.run(config | {"data": data[:300]})  # Whatever a first run loads.
    tracemalloc.start()
    results = genevalcli.run(config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert results.fixed_tests.df[0] == levels - 1
    assert peak < 8 * levels * records


@pytest.mark.parametrize("method", ["blup", pytest.param("reml", marks=pytest.mark.slow)])
def test_classes_on_the_records_of_a_line_have_the_means_of_random_regression(method):
    study = Series.random(1, animals=40)
    asked = {"tests": True, "means": "day"}
    asked["contrasts"] = {"later": {"effect": "day", "levels": {2: 1, 0: -1}}}
    serial = {"ar1": {"column": "t", "rho": 0.7}, "sd": {"column": "t", "at": 9, "slope": 0.02}}
    linear = study.config(method, GENETIC, {"inference": asked}, variance=1, **serial)
    animal = linear["model"]["random"]["animal"]
    linear["model"]["random"]["pe"] = animal | {"relationship": "none", "estimate": False}
    line = {"formula": "a + b * t", "parameters": ["a", "b"], "column": "t"}
    curved = {
        "traits": [{"name": "y", "curve": line}],
        "fixed": [{"term": "day", "traits": ["y"]}],
        "random": {name: one | {"curve": None} for name, one in linear["model"]["random"].items()},
        "residual": linear["model"]["residual"],
    }
    found, expected = genevalcli.run(linear | {"model": curved}), genevalcli.run(linear)
    for table in ("fixed_tests", "contrasts"):
        pair = (getattr(one, table).select_dtypes("number")[:1] for one in (found, expected))
        assert_allclose(*pair, rtol=2e-3)
    means = expected.adjusted_means.estimate
    departures = means - np.average(means, weights=np.bincount(study.records.day))
    assert_allclose(found.adjusted_means.estimate, departures, atol=1e-3)
    first = found.fixed_effects.query("effect == 'first levels'")
    assert_allclose(found.adjusted_means.se[0], first.se, rtol=1e-4)
