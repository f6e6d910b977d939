"""The posterior mode with every kind of term, with approximate reliabilities, and resumed."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from resuming import run  # noqa: F401 - a fixture
from scenarios import PEDIGREES, Scenario
from scipy.special import expit
from scored import Scored
from test_laplace import BINARY, families

import genevalcli
from genevalcli.engines.modes import fitting


def logistic(seed, **forced):
    """A scenario whose first trait is binary, and its config."""
    scenario = Scenario(seed, size=260, files=False, weights=False, **forced)
    records = scenario.records
    liability = records.y1 - records.groupby("herd").y1.transform("mean")
    records["y1"] = 1 * (liability / liability.std() + scenario.generator.logistic(size=260) > 0)
    for matrix in scenario.truth[len(scenario.effects) :]:
        matrix[0] = matrix[:, 0] = 0
        matrix[0, 0] = np.pi**2 / 3
    config = scenario.config("blup", given=True)
    config["model"]["traits"] = [{"name": "y1", "type": "binary", "link": "logit"}]
    config["model"]["traits"] += scenario.traits[1:]
    return scenario, config | {"data": records.copy()}


@pytest.mark.parametrize("seed", range(len(PEDIGREES)))
def test_the_mode_is_the_limit_of_dense_reweighting(seed):
    scenario, config = logistic(seed)
    cases, predictors = scenario.records.y1.to_numpy(), np.zeros(260)
    scenario.weights = np.ones((260, 2))
    for _ in range(7):
        weights = expit(predictors) * expit(-predictors)
        working = predictors + (cases - expit(predictors)) / weights
        scenario.records["y1"], scenario.weights[:, 0] = working, weights * np.pi**2 / 3
        dense = scenario.dense()
        predictors = working - (dense.projection(scenario.truth) @ dense.y)[:260] / weights
    values, errors, _ = scenario.breeding_values(scenario.truth)

    results = genevalcli.run(config)
    assert "fixed_priors" not in results.run
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-6)
    assert_allclose(scenario.reported(results, "se") ** 2, errors, atol=1e-5)
    iterated = genevalcli.run(config | {"blup": {"solver": "pcg", "reliability": "none"}})
    assert_allclose(scenario.reported(iterated, "ebv"), values, atol=1e-4)
    chances = (one.category_probabilities.p_y1_1 for one in (iterated, results))
    assert_allclose(*chances, atol=1e-4)


@pytest.mark.parametrize("kind", ["fixed groups", "metafounders", "selfing", "clones"])
def test_heavy_tailed_mendelian_terms_suit_every_pedigree(kind):
    scenario = Scenario(5, kind, maternal=True, dominance=False)
    config = scenario.config("blup", given=True)
    normal = genevalcli.run(config)
    config["model"]["random"]["animal"] |= {"distribution": "student-t", "df": 1e8}
    for column in ("ebv", "se"):
        found = scenario.reported(genevalcli.run(config), column)
        assert_allclose(found, scenario.reported(normal, column), atol=1e-5)
    config["model"]["random"]["animal"]["df"] = 3
    direct, iterated = (
        scenario.reported(
            genevalcli.run(config | {"blup": {"solver": one, "reliability": "none"}}), "ebv"
        )
        for one in ("direct", "pcg")
    )
    assert_allclose(iterated, direct, atol=2e-4)


def test_an_iterative_start_ends_with_the_same_exact_reliabilities(monkeypatch):
    case, plan = Scored("gaussian", "ordinal"), fitting.plan_mode
    direct = genevalcli.run(case.config())
    monkeypatch.setattr(
        fitting, "plan_mode", lambda *given: replace(plan(*given), starts_iteratively=True)
    )
    both = genevalcli.run(case.config())
    assert both.run["reliability"] == "exact"
    for kind in ("ebv", "rel"):
        assert_allclose(case.columns(both, kind), case.columns(direct, kind), atol=1e-5)


def test_approximate_reliabilities_use_the_weights_at_the_mode(root):
    folder = root / "sample_data"
    trait = {"name": "size", "type": "ordinal"}
    config = {
        "pedigree": str(folder / "pedigree.csv"),
        "data": {
            "file": str(folder / "records.csv"),
            "derive": {"size": "(weight > 36) + (weight > 42)"},
        },
        "model": {
            "traits": [trait],
            "fixed": ["year", "sex"],
            "random": {"animal": {"relationship": "pedigree", "variance": 0.4}},
        },
        "method": "blup",
    }
    exact = genevalcli.run(config)
    rough = genevalcli.run(config | {"blup": {"solver": "pcg", "reliability": "approximate"}})
    assert rough.run["reliability"] == "approximate"
    gaps = rough.breeding_values.rel_size - exact.breeding_values.rel_size
    assert gaps.abs().mean() < 0.01


@pytest.mark.parametrize("method", ["blup", "reml"])
def test_a_resumed_search_reaches_the_same_point(run, tmp_path, method):  # noqa: F811
    config = Scored("gaussian", "ordinal").config()
    if method == "reml":
        config = {"data": families(), "model": {"traits": [BINARY], "random": {"sire": {}}}}
    config["method"] = method
    whole, steps = run(config, tmp_path / "whole")
    run(config, tmp_path / "broken", steps - 1)
    resumed, rest = run(config, tmp_path / "broken")
    assert resumed.converged and rest < steps
    assert_allclose(resumed.random_effects.estimate, whole.random_effects.estimate, atol=1e-7)
