"""Normal priors on fixed effects, and fixed effects that would drift without one."""

import latent
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from dense import DenseModel, Effect, indicators
from numpy.testing import assert_allclose
from populations import Study, matrices_of, parameter
from scipy.optimize import linprog
from scored import Scored

import genevalcli
from genevalcli.errors import InputError
from genevalcli.model.separation import Bounds, drifting_direction


def rows_of(results, effect, trait="y1"):
    table = results.fixed_effects
    return table[(table.effect == effect) & (table.trait == trait)]


@pytest.mark.parametrize("method", ["blup", "reml"])
def test_priors_on_a_class_and_a_covariate_match_the_dense_model(method):
    study = Study.random(4, traits=2)
    config, records = study.config(method), study.records
    config["model"]["fixed"][0] = {"term": "herd", "prior": {"mean": 2, "variance": 0.5}}
    prior = {"mean": 0.1, "variance": 1e-4}
    config["model"]["covariates"] = [{"column": "age", "traits": ["y1"], "prior": prior}]
    results = genevalcli.run(config)
    assert list(results.variance_components.effect.unique()) == ["animal", "pen", "residual"]
    assert set(results.random_effects.effect) == {"pen"}

    herds, age = indicators(records.herd), records[["age"]].to_numpy()
    effects = [*study.dense().effects[:2], Effect([(0, herds), (1, herds)], np.eye(5))]
    effects.append(Effect([(0, age)], np.eye(1)))
    response = records[study.traits].to_numpy() - age * [0.1, 0]
    dense = DenseModel(response, [indicators(records.sex)] * 2, effects)
    animal, pen, residual = matrices_of(results)
    matrices = [animal, pen, 0.5 * np.eye(2), 1e-4, residual]
    assert_allclose(study.columns(results, "ebv"), dense.predictions(matrices, 0)[0], atol=1e-6)
    for index, name, mean in ((2, "herd", 2), (3, "age", 0.1)):
        values, errors = dense.predictions(matrices, index)
        assert_allclose(rows_of(results, name).estimate, mean + values[:, 0], atol=1e-6)
        assert_allclose(rows_of(results, name).se ** 2, errors[:, 0], rtol=1e-5)
    total = animal[0, 0] + pen[0, 0] + residual[0, 0]
    assert parameter(results, "heritability")[0] == pytest.approx(animal[0, 0] / total)
    if method == "reml":
        assert results.run["log_likelihood"] == pytest.approx(dense.log_likelihood(matrices))


@pytest.mark.parametrize("kind", ["gaussian", "ordinal", "censored", "count"])
def test_a_wide_prior_changes_nothing_whatever_its_mean(kind):
    case = Scored(kind)
    config = case.config(inference={"means": ["sex"]})
    config["model"]["covariates"] = [
        {"column": "age", "degree": 2},
        {"column": "days", "within": "sex"},
    ]
    flat = genevalcli.run(config)
    config["model"]["covariates"][0]["prior"] = {"mean": 1e-4, "variance": 50}
    config["model"]["covariates"][1]["prior"] = {"mean": 0.3, "variance": 1e6}
    wide = genevalcli.run(config)
    for column in ("ebv", "se"):
        assert_allclose(case.columns(wide, column), case.columns(flat, column), atol=2e-3)
    for name in ("age", "days within sex"):
        assert list(rows_of(wide, name).level) == list(rows_of(flat, name).level)
        assert_allclose(rows_of(wide, name).estimate, rows_of(flat, name).estimate, rtol=2e-3)
    assert rows_of(wide, "mean").level.item() == "at average age"
    if kind == "ordinal":
        chances = (one.category_probabilities.p_y1_0 for one in (wide, flat))
        assert_allclose(*chances, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "change", "value"),
    [
        ("binary", {"y1": 0}, "0"),
        ("ordinal", {"y1": 3}, "3"),
        ("count", {"y1": 0}, "0"),
        ("censored", {"lower": 1, "upper": np.inf}, "censored on the right"),
    ],
)
def test_a_class_with_an_extreme_level_is_shrunk(kind, change, value):
    case = Scored(kind)
    records = case.study.records
    records.loc[records.herd == 2, list(change)] = list(change.values())
    results = genevalcli.run(case.config())
    (warning,) = results.run["warnings"]
    assert f"every record is {value} in 1 level of herd (2)" in warning
    listed = ["herd", "2", "y1", np.sum(records.herd == 2), value]
    assert results.extreme_levels.iloc[0].tolist() == listed

    # A censored trait's units are its phenotypic SD.
    variance = 4 * 1.7 if kind == "censored" else 4
    assert results.run["fixed_priors"]["herd"]["variance"]["y1"] == pytest.approx(variance)
    plain = case.dense(
        lambda means, cuts: -(means[0] ** 2) - np.sum((cuts - [1, 2][: len(cuts)]) ** 2)
    )
    prior = sp.block_diag([plain.prior, variance * np.eye(5)]).toarray()
    x = np.column_stack([indicators(records.sex), records.age])
    z = np.hstack([plain.z, indicators(records.herd)])
    dense = latent.DenseMode(x, z, prior, case.by_record, 1, plain.thresholds)
    assert_allclose(case.columns(results, "ebv"), dense.effects[:60], atol=1e-5)
    assert_allclose(rows_of(results, "herd").estimate, dense.effects[-5:], atol=1e-5)


def test_only_the_trait_with_the_extreme_level_is_shrunk():
    case = Scored("gaussian", "binary", linked=False)
    case.matrices = [np.diag(np.diag(one)) for one in case.matrices]
    before = genevalcli.run(case.config())
    records = case.study.records
    records.loc[(records.herd == 2) & records.y2.notna(), "y2"] = 1
    after = genevalcli.run(case.config())
    assert_allclose(rows_of(after, "herd").estimate, rows_of(before, "herd").estimate, atol=1e-8)
    assert list(after.run["fixed_priors"]["herd"]["variance"]) == ["y2"]


@pytest.mark.parametrize(
    ("records", "model", "shrunk"),
    [
        ({"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]}, {"covariates": "x"}, ["x"]),
        ({"x": [1, 2, 3, 3, 5, 6], "y": [0, 0, 1, 0, 1, 1]}, {"covariates": "x"}, ["x"]),
        ({"x": [1, 2, 4, 3, 5, 6], "y": [0, 0, 0, 1, 1, 1]}, {"covariates": "x"}, []),
        ({"a": list("AAAABBBB"), "y": [0, 1, 0, 1, 1, 2, 1, 2]}, {"fixed": "a"}, ["a"]),
        (
            {"a": list("AAABBB"), "b": list("PQQPPQ"), "y": [0, 0, 1, 0, 1, 1]},
            {"fixed": ["a", "b"]},
            ["a", "b"],
        ),
    ],
)
def test_separation_by_covariates_and_combinations_is_caught(records, model, shrunk):
    model = model | {"traits": [{"name": "y", "type": "ordinal"}]}
    results = genevalcli.run({"data": pd.DataFrame(records), "model": model, "method": "blup"})
    assert list(results.run.get("fixed_priors", [])) == shrunk
    assert ["predicts some records perfectly" in one for one in results.run["warnings"]] == [
        True
    ] * len(shrunk)
    assert results.converged and results.fixed_effects.se.max() < 4


def test_separation_agrees_with_linear_programming():
    verdicts = []
    for seed in range(60):
        generator = np.random.default_rng(seed)
        count = generator.integers(12, 40)
        x = np.column_stack(
            [indicators(generator.integers(3, size=count)), generator.normal(size=(count, 2))]
        )
        cases = x[:, -1] + generator.normal(size=count) * 0.7 > 0
        signed = x * (2 * cases[:, None] - 1)
        gain = -linprog(-signed.sum(axis=0), -signed, np.zeros(count), bounds=(-1, 1)).fun
        bounds = Bounds(cases, ~cases, None, "", "")
        found = drifting_direction(sp.csr_array(x), np.ones(count, bool), bounds)
        assert (found is not None) == (gain > 1e-9)
        verdicts.append(found is None)
    assert set(verdicts) == {True, False}


def test_a_fixed_group_without_a_case_is_refused():
    case = Scored("binary")
    pedigree, records = case.study.pedigree, case.study.records
    childless = pedigree.animal[~pedigree.animal.isin([*pedigree.sire, *pedigree.dam])]
    apart = pedigree.animal.isin(childless[childless.isin(records.animal)][:3])
    pedigree.loc[apart, ["sire", "dam"]] = "G2"
    records.loc[records.animal.isin(pedigree.animal[apart]), "y1"] = 0
    source = {"file": pedigree.replace("0", "G1"), "groups": {"codes": ["G1", "G2"]}}
    with pytest.raises(InputError, match=r"group G2 are all at one end.*random: true"):
        genevalcli.run(case.config() | {"pedigree": source})
    source["groups"]["random"] = True
    assert genevalcli.run(case.config() | {"pedigree": source}).converged


def test_herds_without_mastitis_get_a_variance_that_blup_takes_over(data, tmp_path):
    folder = data / "holstein_milk"
    model = {
        "traits": [{"name": "mastitis", "type": "binary", "case": "Y"}],
        "fixed": ["herd"],
        "random": {"sire": {"relationship": "pedigree"}},
    }
    config = {
        "pedigree": str(folder / "mastitis_sire_pedigree.csv"),
        "data": str(folder / "mastitis.csv"),
    }
    fitted = genevalcli.run(config | {"model": model, "method": "reml"}, output=tmp_path)
    assert fitted.converged and len(fitted.extreme_levels) == 7
    sire, herd, _ = fitted.variance_components.estimate
    assert parameter(fitted, "heritability") == pytest.approx(4 * sire / (1 + sire))

    stated = model | {"fixed": [], "random": model["random"] | {"herd": {}}}
    random = genevalcli.run(config | {"model": stated, "method": "reml"})
    assert_allclose(random.variance_components.estimate, [sire, herd, 1], atol=1e-6)
    model["variances"] = str(tmp_path / "variance_components.csv")
    again = genevalcli.run(config | {"model": model, "method": "blup"})
    assert_allclose(
        again.breeding_values.ebv_mastitis, fitted.breeding_values.ebv_mastitis, atol=1e-8
    )


@pytest.mark.parametrize("kind", ["binary", "count", "censored"])
def test_the_sampler_honours_a_prior_mean_and_shrinks_an_extreme_level(kind):
    case = Scored(kind)
    records = case.study.records
    records.loc[records.herd == 2, ["y1", "lower", "upper"]] = [0, -np.inf, -1]
    config = case.config(gibbs={"iterations": 500, "chains": 2, "thin": 1, "burn_in": 50})
    config["model"]["covariates"] = [{"column": "age", "prior": {"mean": 0.1, "variance": 1e-6}}]
    config["model"]["covariates"].append({"column": "older"})
    config["data"] = records.assign(older=records.age + 0.1 * records.days)
    for settings in (*config["model"]["random"].values(), config["model"]["residual"]):
        settings["estimate"] = False
    mode, sampled = (genevalcli.run(config | {"method": one}) for one in ("blup", "gibbs"))
    # The flat slope on nearly the same column must undo what the prior insists on.
    for results in (mode, sampled):
        assert rows_of(results, "older").estimate.item() == pytest.approx(-0.1, abs=0.04)
    gaps = rows_of(sampled, "herd").estimate - rows_of(mode, "herd").estimate
    assert (gaps.abs() < 0.5 * rows_of(mode, "herd").se).all()
