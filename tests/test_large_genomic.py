"""The marker form and APY, against dense algebra."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from genomic import GENOMIC_PEDIGREES, PLAIN, GenomicScenario, Herd, blended, single_step, vanraden
from internals import Units, prepared
from numpy.testing import assert_allclose
from populations import matrices_of
from resuming import run  # noqa: F401 - a fixture

import genevalcli
from genevalcli import InputError
from genevalcli.checking.findings import check
from genevalcli.equations.draws import related_draws
from genevalcli.genomic import apy, costs
from genevalcli.model import genomic_forms, imputed_variances

ITERATING = {"solver": "pcg", "reliability": "none"}
SETTINGS = [
    {},
    {"tune": "after-blend", "blend": 0.2},
    {"tune": False, "ridge": 0.01, "blend": 0},
    {"frequencies": 0.4, "tune": True, "blend": 0.3},  # which tunes with a negative constant
]


def gap(scenario, results):
    """The largest error in a breeding value, in genetic SDs."""
    gaps = scenario.reported(results, "ebv") - scenario.breeding_values(scenario.truth)[0]
    return np.abs(gaps / np.sqrt(np.diag(scenario.truth[0]))).max()


def form(results):
    return results.run["genomic"]["animal"]["form"]


def relationship_of(config):
    levels = prepared(config).description.effects[0].levels
    return levels.relationship, pd.Series(levels.shown, levels.labels.to_pylist())


def apy_of(g, core):
    through = g[:, core] @ np.linalg.pinv(g[np.ix_(core, core)], hermitian=True) @ g[core]
    return through + np.diag(np.diag(g - through))


def with_core(scenario, core):
    """Give a scenario a list of core animals, and the twin that goes with it."""
    scenario.tables["genotypes"]["core"] = pd.DataFrame(
        {"id": scenario.ids[scenario.genotyped[core]]}
    )
    effect, own = scenario.effects[0], scenario.level[scenario.genotyped]
    of_groups = scenario.shares @ scenario.shares.T * (scenario.kind == "random groups")
    h = single_step(effect.relationship - of_groups, own, apy_of(scenario.g, core))
    scenario.effects[0] = replace(effect, relationship=h + of_groups)
    return scenario


@pytest.mark.parametrize("seed", [*range(7), *(slow(seed) for seed in range(7, 15))])
def test_the_marker_form_is_exact(seed):
    scenario = GenomicScenario(seed, genotypes=SETTINGS[seed % 4] | {"core": "markers"})
    results = genevalcli.run(scenario.config("blup", given=True, blup=ITERATING))
    assert form(results) == "markers" and gap(scenario, results) < 1e-4


@pytest.mark.parametrize("pedigree", ["plain", "fixed groups"])
def test_single_step_by_markers_needs_no_inverse_of_g(pedigree):
    scenario = GenomicScenario(1, pedigree, {"blend": 0, "core": "markers"}, markers=12)
    assert gap(scenario, genevalcli.run(scenario.config("blup", given=True, blup=ITERATING))) < 1e-4


@pytest.mark.parametrize(("markers", "blend"), [(200, 0.05), (20, 0)])
def test_gblup_by_markers(markers, blend):
    herd, settings = Herd(markers), {"core": "markers", "blend": blend}
    g = vanraden(herd.calls)
    results = herd.run(settings, pedigree=herd.pedigree, blup=ITERATING)
    herd.check(results, blended(g, herd.a22, blend), 1e-4)

    herd.animal[:4] = [60, 60, 61, 61]
    herd.records.loc[:3, "animal"] = ["x", "x", "z", "z"]
    g = blended(g, np.eye(50), blend, tune=False)
    whole = np.pad(g, (0, 2)) + np.diag([0] * 50 + [np.diag(g).mean()] * 2)
    herd.check(herd.run(settings, blup=ITERATING), whole, 1e-4)


def test_two_effects_by_markers():
    herd = Herd()
    effect = {
        "dominance": {"column": "animal", "relationship": "genomic-dominance", "variance": 0.2}
    }
    whole = herd.run(random=effect)
    results = herd.run({"core": "markers"}, random=effect, blup=ITERATING)
    assert_allclose(results.random_effects.estimate, whole.random_effects.estimate, atol=1e-5)
    assert_allclose(results.breeding_values.ebv_y, whole.breeding_values.ebv_y, atol=1e-5)


@pytest.mark.parametrize("core", ["markers", 5])
def test_a_tuning_that_leaves_no_valid_matrix_is_refused(core):
    herd = Herd(markers=20)
    with pytest.raises(InputError, match="leaves no valid matrix"):
        herd.run({"frequencies": 0.1, "core": core}, pedigree=herd.pedigree, blup=ITERATING)


@pytest.mark.parametrize("core", ["none", "markers", "list"])
@pytest.mark.parametrize("seed", range(len(GENOMIC_PEDIGREES)))
def test_draws_and_variances_are_those_of_h(seed, core):
    scenario = GenomicScenario(seed, genotypes=SETTINGS[seed % 4] | {"core": core}, **PLAIN)
    scenario = with_core(scenario, np.arange(3, 20)) if core == "list" else scenario
    relationship, shown = relationship_of(scenario.config("blup", given=True, blup=ITERATING))
    h = scenario.effects[0].relationship[np.ix_(scenario.level, scenario.level)]
    draws = related_draws(relationship)(Units(500), 500)[shown[scenario.ids]]
    assert_allclose(draws @ draws.T, h, atol=1e-7)
    assert_allclose(relationship.variances[shown[scenario.ids]], np.diag(h), atol=1e-9)
    assert relationship.largest_variance >= np.diag(h).max()


def test_variances_from_summed_markers_are_near(monkeypatch):
    monkeypatch.setattr(imputed_variances, "MOST_COLUMNS", 700)
    scenario = GenomicScenario(0, "plain", {"core": "markers"}, 2000, maternal=False, **PLAIN)
    relationship, shown = relationship_of(scenario.config("blup", given=True))
    errors = relationship.variances[shown[scenario.ids]] - np.diag(scenario.effects[0].relationship)
    assert np.abs(errors[scenario.genotyped]).max() < 1e-9
    assert 1e-4 < np.sqrt(np.mean(errors**2)) < 0.5 * np.sqrt(2 / 700)


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_apy_is_its_definition_with_either_solver(seed, monkeypatch):
    monkeypatch.setattr(apy, "ADDED", (4, 7))
    scenario = with_core(GenomicScenario(seed, genotypes=SETTINGS[seed % 4]), np.arange(0, 24, 2))
    iterated = genevalcli.run(scenario.config("blup", given=True, blup=ITERATING))
    assert gap(scenario, iterated) < 1e-4
    direct = genevalcli.run(scenario.config("blup", given=True))
    assert form(direct) == form(iterated) == "apy" and gap(scenario, direct) < 1e-6
    assert direct.run["genomic"]["animal"]["core"] == 12
    errors = scenario.breeding_values(scenario.truth)[1]
    assert_allclose(scenario.reported(direct, "se") ** 2, errors, atol=1e-6)


@pytest.mark.parametrize("core", [20, "apy"])
def test_the_core_depends_on_the_genotypes_alone(core):
    herd = Herd(markers=25)
    first = herd.run({"core": core}, blup=ITERATING)
    size = first.run["genomic"]["animal"]["core"]
    assert size == 20 if core == 20 else 20 < size < 50
    names = dict(zip(herd.ids, np.random.default_rng(0).permutation(herd.ids), strict=True))
    herd.ids, herd.calls = np.array([names[one] for one in herd.ids]), 2 - herd.calls[:, ::-1]
    herd.records["animal"] = herd.records.animal.map(names)
    second = herd.run({"core": core}, blup=ITERATING).breeding_values.set_index("animal").ebv_y
    values = first.breeding_values
    assert_allclose(second[values.animal.map(names)], values.ebv_y, atol=1e-4)


def test_a_core_beyond_the_rank_of_g_is_exact():
    herd = Herd(markers=20)
    results = herd.run({"core": 1000, "blend": 0})
    assert results.run["genomic"]["animal"]["core"] == herd.calls.shape[1]
    herd.check(results, vanraden(herd.calls))


def test_a_list_of_core_animals(tmp_path):
    herd, path = Herd(), tmp_path / "core.txt"
    path.write_text("a12\na15\na15\na40\n")
    results = herd.run({"core": str(path)})
    g = blended(vanraden(herd.calls), np.eye(50), tune=False)
    herd.check(results, apy_of(g, [2, 5, 30]))
    assert str(path) in results.run["checksums"]
    path.write_text("a12\na3\n")
    with pytest.raises(InputError, match=r"core.txt, line 2.*'a3' is not among the animals"):
        herd.run({"core": str(path)})


def test_auto_chooses_by_need_memory_and_time(monkeypatch):
    scenario = GenomicScenario(0, "plain", **PLAIN)

    def chosen(method="blup", **more):
        found = check(scenario.config(method, given=method == "blup", **more))
        return found["genomic"]["animal"]["form"]

    assert chosen() == chosen(blup=ITERATING) == "dense"
    monkeypatch.setattr(costs, "COUNTING_SECONDS", 1.0)
    assert chosen() == chosen("reml", reml={"algorithm": "monte-carlo"}) == "markers"
    assert chosen("reml") == chosen(blup={"reliability": "exact"}) == chosen("gibbs") == "dense"
    assert chosen(inference={"tests": True}) == "dense"

    monkeypatch.setattr(costs, "LIKELY_CORE", 2)
    monkeypatch.setattr(costs, "CALL_SECONDS", 1.0)
    assert chosen() == "apy"
    scenario.tables["genotypes"]["core"] = "none"
    assert chosen() == "dense"
    monkeypatch.setattr(genomic_forms, "spare_memory", lambda: 1000)
    assert chosen() == "markers"

    scenario.tables["genotypes"]["core"] = "markers"
    with pytest.raises(InputError, match=r"`reml.algorithm: ai` needs the whole matrix"):
        chosen("reml")


@pytest.mark.parametrize(
    ("pedigree", "core"),
    [
        ("plain", "markers"),
        slow("random groups", "none"),
        slow("fixed groups", "markers"),
        slow("metafounders", 30),
    ],
)
def test_monte_carlo_reml_is_near_exact_reml(pedigree, core):
    only = PLAIN | {"two traits": False, "maternal": False}
    scenario = GenomicScenario(3, pedigree, {"core": core}, size=300, **only)
    settings = {"algorithm": "monte-carlo", "samples": 10}
    sampled = genevalcli.run(scenario.config("reml", reml=settings, blup=ITERATING))
    scenario.tables["genotypes"]["core"] = "none" if core == "markers" else core
    exact, table = genevalcli.run(scenario.config("reml")), sampled.variance_components
    assert (np.abs(table.estimate - exact.variance_components.estimate) < 4 * table.mcse).all()
    assert (table.mcse < 0.5 * table.se).all()
    assert_allclose(table.se, exact.variance_components.se, rtol=0.2)
    if core != 30:
        scenario.truth = matrices_of(sampled)
        assert gap(scenario, sampled) < 1e-4


@pytest.mark.parametrize("pedigree", ["plain", slow("random groups")])
def test_a_threshold_trait_by_markers(pedigree, tmp_path):
    only = PLAIN | {"two traits": False, "maternal": False}
    scenario = GenomicScenario(2, pedigree, size=400, **only)
    scenario.records["y1"] = pd.qcut(scenario.records.y1, 3, labels=False)
    model = {
        "traits": [{"name": "y1", "type": "ordinal", "categories": [0, 1, 2]}],
        "fixed": "herd",
        "random": {"animal": {"relationship": "single-step", "variance": 0.3}},
    }
    config = scenario.tables | {"data": scenario.records, "method": "blup", "model": model}
    whole = genevalcli.run(config, output=tmp_path)
    config["genotypes"]["core"] = "markers"
    for start in ({}, {"start": str(tmp_path)}):
        results = genevalcli.run(config | {"blup": ITERATING | start | {"max_iterations": 60}})
        assert_allclose(*(scenario.reported(one, "ebv") for one in (results, whole)), atol=1e-4)


def test_a_start_and_a_checkpoint_lead_to_the_same_values(run, tmp_path):  # noqa: F811
    scenario = GenomicScenario(4, "fixed groups", {"core": "markers"}, **PLAIN)
    config = scenario.config("blup", given=True, blup=ITERATING)
    whole = genevalcli.run(config, output=tmp_path / "whole")
    started = genevalcli.run(config | {"blup": ITERATING | {"start": str(whole.folder)}})
    assert gap(scenario, started) < 1e-4 and "blup.start" not in str(started.run["warnings"])

    run(config, tmp_path / "parts", 10)
    resumed, rest = run(config, tmp_path / "parts")
    assert resumed.breeding_values.equals(whole.breeding_values)
    assert 10 + rest <= whole.run["iterations"]


def test_a_checkpoint_of_another_form_is_refused(run, tmp_path, monkeypatch):  # noqa: F811
    only = PLAIN | {"two traits": False, "maternal": False}
    config = GenomicScenario(0, "plain", **only).config("reml", reml={"algorithm": "monte-carlo"})
    run(config, tmp_path, 1)
    monkeypatch.setattr(genomic_forms, "spare_memory", lambda: 1000)
    with pytest.raises(InputError, match="comes from a run that chose another genomic form"):
        genevalcli.run(config, output=tmp_path, resume=True)
