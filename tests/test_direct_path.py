"""Each shortcut of the direct path gives what the long way gives."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from dense import DenseModel, Effect, indicators
from internals import model_of
from numpy.testing import assert_allclose
from populations import Study, matrices_of
from resuming import run  # noqa: F401 - a fixture
from scenarios import PEDIGREES, Scenario

import genevalcli
from genevalcli.engines.reml import fitting
from genevalcli.engines.reml.likelihood import Likelihood
from genevalcli.engines.reml.starts import Expectations
from genevalcli.equations import canonical
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.equations.system import System
from genevalcli.linalg import schedule
from genevalcli.machine import using_threads
from genevalcli.model.pruning import informative_levels, pruned

INFERENCE = {"tests": True, "residuals": True, "means": ["herd"]}


def likelihood_of(model):
    design = Design(model)
    return Likelihood(model, design, analyse_equations(model, design))


def animals_only(seed, traits, missing=0.0, **sizes):
    study = Study.random(seed, traits, missing=missing, **sizes)
    config = study.config("reml")
    del config["model"]["random"]["pen"]
    return study, config


def assert_same_results(one, other, tolerance=1e-5):
    assert one.converged and other.converged
    assert one.run["log_likelihood"] == pytest.approx(other.run["log_likelihood"], abs=1e-7)
    for name in ("variance_components", "breeding_values", "fixed_effects"):
        tables = getattr(one, name), getattr(other, name)
        pd.testing.assert_frame_equal(*tables, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_assembly_and_traces_agree_with_dense_algebra(seed, threads, monkeypatch):
    monkeypatch.setattr(schedule, "LEAST_SECONDS", 0)
    scenario = Scenario(seed, "selfing", mates=True, maternal=seed % 2)
    model, generator = model_of(scenario.config("blup", given=True)), np.random.default_rng(0)
    design = Design(model)
    system = System(model, design, [one.start for one in model.covariances])
    weights, animals = generator.uniform(0.2, 3, design.shape[0]), len(model.fixed)
    root = model.random[0].relationship.root
    scaled = sp.csr_array(1.7 * root.T @ root)
    with using_threads(threads):
        equations = DirectEquations(model, design, analyse_equations(model, design))
        log_determinant = equations.factorise(system, weights, {animals: scaled})
        equations.factor.invert()
        by_pattern, leverages = equations.traces(system)[0], equations.leverages(system)

    free = np.delete(np.arange(design.size), design.pinned)
    rows = np.stack([design.expand(system.effects(unit)) for unit in np.eye(design.size)[free]], -1)
    precisions = system.precisions[model.residual.pattern] * weights[:, None, None]
    priors = [
        sp.kron(term.relationship.precision * (1.7 if index == animals else 1), np.eye(term.width))
        for index, term in system.random_terms()
    ]
    matrix = sp.block_diag([np.zeros((design.fixed_size,) * 2), *priors]).toarray()[free][:, free]
    matrix += np.tensordot(rows, precisions @ rows, ([0, 1], [0, 1]))
    expected = rows @ np.linalg.inv(matrix) @ rows.mT
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-7)
    assert_allclose(leverages, expected, atol=1e-8)
    for pattern, total in enumerate(by_pattern):
        own = model.residual.pattern == pattern
        assert_allclose(total, np.tensordot(weights[own], expected[own], 1), atol=1e-7)


@pytest.mark.parametrize("likelihood", ["restricted", "full"])
@pytest.mark.parametrize(("traits", "rank"), [(2, None), (3, None), (3, 1)])
def test_the_canonical_transformation_changes_nothing(traits, rank, likelihood, monkeypatch):
    study, config = animals_only(traits, traits)
    config |= {"reml": {"likelihood": likelihood}}
    config |= {"inference": INFERENCE} if likelihood == "restricted" else {}
    if rank:
        config["model"]["random"]["animal"]["structure"] = {"rank": rank}
    assert canonical.transformable(model_of(config))
    transformed = genevalcli.run(config)
    monkeypatch.setattr(canonical, "transformable", lambda _: False)
    general = genevalcli.run(config)
    assert_same_results(transformed, general)
    if likelihood == "restricted":
        for name in ("fixed_tests", "residuals", "adjusted_means"):
            tables = getattr(transformed, name), getattr(general, name)
            pd.testing.assert_frame_equal(*tables, rtol=1e-5, atol=1e-5)
        response, design = study.records[study.traits].to_numpy(), study.fixed_design()
        animal = indicators(study.records.animal, study.pedigree.animal)
        effect = Effect([(trait, animal) for trait in range(traits)], study.relationship)
        dense = DenseModel(response, [design] * traits, [effect])
        values, errors = dense.predictions(matrices_of(transformed), 0)
        assert_allclose(study.columns(transformed, "ebv"), values, atol=1e-6)
        assert_allclose(study.columns(transformed, "se") ** 2, errors, atol=1e-6)


def test_the_canonical_transformation_needs_one_design_and_every_record():
    study, config = animals_only(1, 2)
    study.records["weight"] = 1 + np.arange(len(study.records)) % 3
    weighted = config["model"] | {"residual": {"weights": {"y1": "weight"}}}
    classes = config["model"] | {"residual": {"by": "sex"}}
    others = [animals_only(1, 2, missing=0.1)[1], study.config("reml")]
    for other in (*others, config | {"model": weighted}, config | {"model": classes}):
        assert not canonical.transformable(model_of(other))


@pytest.mark.parametrize("kind", PEDIGREES[:8])
def test_pruning_keeps_the_likelihood_and_its_derivatives(kind):
    scenario = Scenario(3, kind, size=50, dominance=False, curve=False, files=False)
    model = model_of(scenario.config("reml"))
    kept = informative_levels(model)
    assert not kept[0].all()
    found = []
    for likelihood in map(likelihood_of, (model, pruned(model, kept))):
        point = likelihood.evaluate(likelihood.parameters.start)
        information = likelihood.information(point)[0].ravel()
        score = likelihood.parameters.derivatives(likelihood.gradients(point))
        found.append([point.log_likelihood, *score, *information])
    assert_allclose(*found, rtol=1e-7, atol=1e-7)


def test_animals_left_out_of_the_search_get_exact_reliabilities(monkeypatch):
    study, config = animals_only(2, 2, missing=0.2, animals=200)
    config["data"] = study.records.assign(animal=[f"a{5 + row % 70}" for row in range(160)])
    config["inference"] = INFERENCE
    whole = genevalcli.run(config)
    monkeypatch.setattr(fitting, "LEAST_PRUNED", 0)
    assert fitting.prunes(model_of(config))
    assert_same_results(genevalcli.run(config), whole)


@pytest.mark.parametrize("likelihood", ["restricted", "full"])
@pytest.mark.parametrize("seed", range(4))
def test_one_ratio_is_found_with_one_inversion(seed, likelihood, monkeypatch):
    config = animals_only(seed, 1, records=400)[1] | {"reml": {"likelihood": likelihood}}
    plain = genevalcli.run(config)
    monkeypatch.setattr(fitting, "LEAST_SAVING", 0)
    quick = genevalcli.run(config)
    assert_same_results(quick, plain)
    assert quick.run["iterations"] <= 2 < plain.run["iterations"]


@pytest.mark.parametrize("inherited", [0.0, 1e4])
def test_the_search_along_the_ratio_hands_over_near_a_boundary(inherited, monkeypatch):
    truth = [np.array([[variance]]) for variance in (inherited, 0.0, 1.0)]
    config = animals_only(3, 1, truth=truth)[1]
    plain = genevalcli.run(config)
    monkeypatch.setattr(fitting, "LEAST_SAVING", 0)
    assert_same_results(genevalcli.run(config), plain)


def test_the_search_along_the_ratio_resumes_to_the_same_bytes(run, monkeypatch, tmp_path):  # noqa: F811
    monkeypatch.setattr(fitting, "LEAST_SAVING", 0)
    config = animals_only(1, 1)[1]
    unbroken = genevalcli.run(config)
    run(config, tmp_path, 4)
    resumed, _ = run(config, tmp_path)
    assert resumed.breeding_values.equals(unbroken.breeding_values)


def test_sampled_scores_and_information_have_the_exact_expectations():
    likelihood = likelihood_of(model_of(Study.random(1, 2).config("reml")))
    parameters, draws = likelihood.parameters, 400

    def exact(theta):
        point = likelihood.evaluate(theta)
        average = likelihood.information(point)[0]
        return average, parameters.derivatives(likelihood.gradients(point))

    average, score = exact(parameters.start)
    steps = 1e-6 * np.eye(len(parameters))
    curvature = np.array([score - exact(parameters.start + step)[1] for step in steps]) / 1e-6
    fisher, sampled = Expectations(likelihood)(likelihood.evaluate(parameters.start), draws)
    scale = np.sqrt(np.diag(fisher))
    assert np.abs((sampled - score) / scale).max() < 4 / np.sqrt(draws)
    assert np.abs((2 * average - fisher - curvature) / np.outer(scale, scale)).max() < 0.1


@pytest.mark.parametrize(("seed", "rank"), [(1, None), (2, None), (3, 1)])
def test_sampled_rounds_end_at_the_same_optimum(seed, rank, monkeypatch):
    study = Study.random(seed, 2, records=400)
    config = study.config("reml", variances=[30 * one for one in study.truth])
    if rank:
        config["model"]["random"]["pen"] = {"structure": {"rank": rank}}
    plain = genevalcli.run(config)
    monkeypatch.setattr(fitting, "LEAST_SAVING", 0)
    monkeypatch.setattr(fitting, "draws_pay", lambda *_: True)
    monkeypatch.setattr(schedule, "LEAST_SECONDS", 0)
    assert_same_results(genevalcli.run(config, threads=2), plain)
