"""Monte Carlo REML against the exact likelihood."""

import numpy as np
import pytest
from internals import prepared
from numpy.testing import assert_allclose
from populations import Study
from scenarios import Scenario

import genevalcli
from genevalcli import ConvergenceWarning, InputError
from genevalcli.checkpoints import Checkpoints
from genevalcli.engines.monte_carlo import squares
from genevalcli.engines.monte_carlo.likelihood import SampledLikelihood
from genevalcli.engines.reml.fitting import reml
from genevalcli.engines.reml.likelihood import Likelihood
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.equations.parts import Part
from genevalcli.model.spectral import in_spectral_form
from genevalcli.preparation import blup_options, reml_options

FEW = {"algorithm": "monte-carlo", "samples": 25}


@pytest.mark.parametrize(
    "kind", ["plain", "fixed groups", "metafounders", "selfing", "singular matrix"]
)
def test_a_complete_set_of_samples_gives_the_exact_score(kind, monkeypatch):
    """Each sample is one unit vector, so that their squares add up to the expectation."""
    scenario = Scenario(len(kind), kind, size=40, dominance=False, curve=False)
    model = prepared(scenario.config("reml")).model
    exact = Likelihood(model, design := Design(model), analyse_equations(model, design))
    model = in_spectral_form(model)
    count = model.response.size + sum(
        term.width * (term.levels - term.relationship.groups) for term in model.random
    )
    units = iter(np.sqrt(count) * np.eye(count).ravel())

    def fill(key, rows, out):
        out.flat = np.fromiter(units, float, out.size)

    monkeypatch.setattr(squares, "_fill_with_signs", fill)
    sampled = SampledLikelihood(Part(model), 1, count, 1000)
    sampled.few, parameters, found = count, exact.parameters, []
    with sampled.precisely(1e-9):
        for likelihood in (exact, sampled):
            point = likelihood.evaluate(parameters.start)
            information = likelihood.information(point)[0]
            found.append([*information, parameters.derivatives(likelihood.gradients(point))])
    assert_allclose(*found, atol=1e-4)


def test_signs_are_balanced_independent_and_keyed_by_row():
    signs = np.empty((3, 20_000, 3))
    for key, out in enumerate(signs):
        squares._fill_with_signs(key, np.arange(20_000), out)
    columns = np.column_stack([np.ones(19_999), *signs[:, 1:], signs[0, :-1]])
    assert_allclose(columns.T @ columns / len(columns), np.eye(13), atol=0.03)
    some = np.empty((2, 3))
    squares._fill_with_signs(1, np.array([77, 5]), some)
    assert (some == signs[1, [77, 5]]).all()


def assert_near_exact(config, settings=FEW):
    exact, sampled = (genevalcli.run(config | {"reml": one}) for one in ({}, settings))
    ours, theirs = sampled.variance_components, exact.variance_components
    assert sampled.converged
    assert list(ours.status) == list(theirs.status)
    assert (np.abs(ours.estimate - theirs.estimate) <= 4 * ours.mcse.fillna(0.01)).all()
    assert_allclose(ours.se, theirs.se, rtol=0.25)
    return sampled


def test_estimates_lie_within_their_monte_carlo_error():
    results = assert_near_exact(Study.random(1, 2, animals=300, records=900).config("reml"))
    record, parameters = results.run, results.genetic_parameters
    assert (record["algorithm"], record["seed"], record["log_likelihood"]) == (
        "monte-carlo",
        1,
        None,
    )
    assert 0.15 < record["monte_carlo"]["error_in_standard_errors"] < 0.35
    assert ((parameters.mcse / parameters.se).between(0.03, 0.35)).all()
    assert results.breeding_values.rel_y1.between(0, 1).all()


def test_a_variance_at_zero_is_found_there():
    study = Study.random(2, animals=300, records=900)
    records = study.records
    rest = records.y1 - records.herd - 0.05 * records.age
    records["y1"] -= rest.groupby(records.pen).transform("mean")
    rows = assert_near_exact(study.config("reml")).variance_components.set_index("effect")
    assert (rows.estimate["pen"], rows.status["pen"]) == (0, "boundary")


@pytest.mark.parametrize(
    "changes",
    [
        {"structure": {"rank": 1}},
        {"structure": "diagonal"},
        {"prior": {"scale": [[1, 0], [0, 1]], "df": 20}},
    ],
)
def test_structures_and_priors(changes):
    truth = [np.array([[1, 0.9], [0.9, 0.81]]), 0.5 * np.eye(2), np.eye(2)]
    config = Study.random(3, 2, animals=200, records=700, truth=truth).config("reml")
    config["model"]["random"]["animal"] |= changes
    assert_near_exact(config)


def test_a_relationship_with_no_root():
    scenario = Scenario(
        2, "inverse", size=400, maternal=False, curve=False, **{"two traits": False}
    )
    assert_near_exact(scenario.config("reml"))


def test_the_seed_decides_the_result_and_units_do_not():
    study = Study.random(1, animals=200, records=500)

    def estimates(seed, threads=1):
        config = study.config("reml", reml=FEW | {"seed": seed})
        return genevalcli.run(config, threads=threads).variance_components.estimate

    first = estimates(1)
    assert not np.allclose(estimates(2), first, rtol=1e-3)
    study.records["y1"] *= 10
    assert_allclose(estimates(1, threads=2), 100 * first, rtol=1e-3)


class Kept(Checkpoints):
    def __init__(self, start=None):
        self.start, self.states = start, []

    def restored(self, part):
        return self.start if part == "monte-carlo" else None

    def offer(self, part, state, insist=False):
        if part == "monte-carlo":
            self.states.append({name: np.array(value) for name, value in state().items()})


def test_it_resumes_before_during_and_after_the_samples():
    ready = prepared(Study.random(1, animals=200, records=500).config("reml", reml=FEW))
    solving, searching = blup_options(ready.config), reml_options(ready.config)
    whole = reml(ready.model, searching, solving, kept := Kept())[0]
    assert len(kept.states) > FEW["samples"]
    for state in (kept.states[0], kept.states[20], kept.states[-1]):
        fit = reml(ready.model, searching, solving, again := Kept(state))[0]
        assert fit.converged
        assert_allclose(fit.variances.matrices, whole.variances.matrices, rtol=0.01)
    assert len(again.states) < FEW["samples"] + 3


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("reml.max_iterations=1", "stopped after 1 iter"),
        ("blup.max_iterations=2", "a solve did not"),
    ],
)
def test_an_unfinished_search_says_so(setting, message):
    with pytest.warns(ConvergenceWarning, match=message):
        results = genevalcli.run(Study.random(1).config("reml", reml=FEW), overrides=[setting])
    assert not results.converged


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("reml.likelihood=full", "no likelihood to compare"),
        ("inference.tests=true", "need the factor"),
        ("inference.intervals=true", "need the factor"),
        ("model.traits=[{name: y1, type: count}]", "is for linear models"),
        ("model.random.again={column: pen}", "do not determine the pen variance"),
        ("model.random.again={column: herd}", "do not determine the again variance"),
    ],
)
def test_refusals(setting, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(Study.random(1).config("reml", reml=FEW), overrides=[setting])
