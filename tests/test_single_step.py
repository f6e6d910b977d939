"""Genomic relationships in their exact form, in every engine, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from genomic import GENOMIC_PEDIGREES, PLAIN, GenomicScenario, Herd, blended, vanraden
from numpy.testing import assert_allclose
from populations import matrices_of

import genevalcli
from genevalcli.errors import InputError

SETTINGS = [{}, {"tune": "after-blend", "blend": 0.2}, {"tune": False, "ridge": 0.01, "blend": 0}]


@pytest.mark.parametrize("seed", range(2 * len(GENOMIC_PEDIGREES)))
def test_blup_by_both_solvers(seed):
    scenario = GenomicScenario(seed, genotypes=SETTINGS[seed % 3] | {"core": "none"})
    values, errors, prior = scenario.breeding_values(scenario.truth)
    results = genevalcli.run(scenario.config("blup", given=True))
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-6)
    assert_allclose(scenario.reported(results, "se") ** 2, errors, atol=1e-6)
    assert_allclose(scenario.reported(results, "rel"), np.maximum(1 - errors / prior, 0), atol=1e-6)

    settings = {"solver": "pcg", "reliability": "none"}
    iterated = genevalcli.run(scenario.config("blup", given=True, blup=settings))
    gaps = (scenario.reported(iterated, "ebv") - values) / np.sqrt(np.diag(scenario.truth[0]))
    assert np.abs(gaps).max() < 1e-4


@pytest.mark.parametrize("seed", range(100, 100 + len(GENOMIC_PEDIGREES)))
def test_likelihoods_reach_the_dense_maximum(seed):
    scenario, restricted = GenomicScenario(seed, **PLAIN), seed % 4 > 0
    settings = {"likelihood": "restricted" if restricted else "full"}
    results = genevalcli.run(scenario.config("reml", reml=settings))
    twin, matrices = scenario.dense(), matrices_of(results)
    expected = twin.log_likelihood(matrices, restricted)
    assert results.run["log_likelihood"] == pytest.approx(expected, abs=1e-4)
    for gradient, matrix in zip(twin.gradients(matrices, restricted), matrices, strict=True):
        assert np.abs(gradient @ matrix).max() < 1e-3


def test_reml_estimates_agree_with_a_dense_h_to_six_digits():
    scenario = GenomicScenario(
        3, "plain", size=300, maternal=False, **PLAIN | {"two traits": False}
    )
    results, twin = genevalcli.run(scenario.config("reml")), scenario.dense()
    estimates = np.array([1.0, 1.0])
    for _ in range(30):
        gradient = np.ravel(twin.gradients(estimates))
        estimates += np.linalg.solve(twin.average_information(estimates), gradient)
    assert_allclose(results.variance_components.estimate, estimates, rtol=1e-6)
    values, errors, prior = scenario.breeding_values(estimates[:, None, None])
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-6)
    assert_allclose(scenario.reported(results, "rel"), 1 - errors / prior, atol=1e-6)


@pytest.mark.parametrize(
    ("sampler", "pedigree"),
    [("single-site", "fixed groups"), ("blocked", "metafounders"), ("collapsed", "random groups")],
)
def test_gibbs_at_held_variances(sampler, pedigree):
    scenario = GenomicScenario(5, pedigree, maternal=False, **PLAIN)
    length = 30_000 if sampler == "single-site" else 1500
    settings = {"iterations": length, "chains": 2, "sampler": sampler, "thin": length // 1500}
    results = genevalcli.run(scenario.config("gibbs", given=True, gibbs=settings))
    values, errors, _ = scenario.breeding_values(scenario.truth)
    assert np.abs((scenario.reported(results, "ebv") - values) / np.sqrt(errors)).max() < 0.2
    assert_allclose(scenario.reported(results, "se"), np.sqrt(errors), rtol=0.1)


def test_gblup_blends_with_the_identity_or_is_tuned_to_a_pedigree():
    herd = Herd()
    g = vanraden(herd.calls)
    herd.check(herd.run(), blended(g, np.eye(50), tune=False))
    results = herd.run(pedigree=herd.pedigree)
    herd.check(results, blended(g, herd.a22))
    assert results.breeding_values.set_index("animal").ebv_y[herd.ids[:10]].isna().all()
    shares = results.run["genomic"]["animal"]["shares"]
    rebuilt = shares["G"] * g + shares["A22"] * herd.a22 + shares["constant"]
    assert_allclose(rebuilt, blended(g, herd.a22), atol=1e-6)


def test_a_singular_g_works_alone_and_is_refused_in_single_step():
    herd = Herd(markers=20)
    herd.check(herd.run({"blend": 0}), vanraden(herd.calls))
    iterated = herd.run({"blend": 0}, blup={"solver": "pcg", "reliability": "none"})
    herd.check(iterated, vanraden(herd.calls), 1e-4)
    with pytest.raises(InputError, match="G has no inverse"):
        herd.run({"blend": 0}, "single-step", pedigree=herd.pedigree)


def test_recorded_animals_without_genotypes_are_unrelated_and_named():
    herd = Herd()
    herd.animal[:4] = [60, 60, 61, 61]
    herd.records.loc[:3, "animal"] = ["x", "x", "z", "z"]
    g = blended(vanraden(herd.calls), np.eye(50), tune=False)
    whole = np.pad(g, (0, 2)) + np.diag([0] * 50 + [np.diag(g).mean()] * 2)
    results = herd.run()
    herd.check(results, whole)
    assert any("2 recorded animals without genotypes" in one for one in results.run["warnings"])


def test_genomic_dominance():
    herd = Herd()
    p = herd.calls.mean(axis=0) / 2
    codes = np.choose(herd.calls, [-2 * p**2, 2 * p * (1 - p), -2 * (1 - p) ** 2])
    d = blended(codes @ codes.T / np.sum((2 * p * (1 - p)) ** 2), np.eye(50), tune=False)
    effect = {"column": "animal", "relationship": "genomic-dominance", "variance": 0.2}
    rows = herd.run(random={"dominance": effect}).random_effects.set_index("level")
    g = blended(vanraden(herd.calls), np.eye(50), tune=False)
    values, errors = herd.predictions(g, d, index=1)
    assert_allclose(rows.estimate[herd.ids[10:]], values[:, 0], atol=1e-6)
    assert_allclose(rows.se[herd.ids[10:]] ** 2, errors[:, 0], atol=1e-6)


@pytest.mark.parametrize("method", ["blup", "reml"])
def test_a_threshold_trait_equals_its_fit_on_a_supplied_h(method):
    scenario = GenomicScenario(
        2, "plain", size=400, maternal=False, **PLAIN | {"two traits": False}
    )
    scenario.records["y1"] = 1 * (scenario.records.y1 > scenario.records.y1.median())
    animal = {"relationship": "single-step", "variance": 0.3}
    model = {"traits": [{"name": "y1", "type": "binary"}], "fixed": "herd"}
    config = {"data": scenario.records, "method": method}
    results = genevalcli.run(
        scenario.tables | config | {"model": model | {"random": {"animal": animal}}}
    )
    rows, columns = np.tril_indices(len(scenario.ids))
    h = scenario.effects[0].relationship[rows, columns]
    table = pd.DataFrame({"a": scenario.ids[rows], "b": scenario.ids[columns], "h": h})
    animal["relationship"] = {"matrix": table}
    supplied = genevalcli.run(config | {"model": model | {"random": {"animal": animal}}})
    for kind in ("ebv", "rel"):
        assert_allclose(*(scenario.reported(one, kind) for one in (results, supplied)), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"relationship": "single-step"}, "needs a pedigree"),
        ({"relationship": "none"}, "no effect uses the genotypes"),
        ({"genotypes": {"tune": True}}, "G is tuned to a pedigree"),
        ({"pedigree": {"file": "-", "inbreeding": False}}, "genotypes show inbreeding"),
        ({"pedigree": {"file": "-", "groups": {"by": "year"}}}, "has no groups"),
    ],
)
def test_settings_that_do_not_go_together(changes, message):
    with pytest.raises(InputError, match=message):
        Herd().run(**changes)
