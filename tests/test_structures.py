"""Held entries, reduced ranks, priors, and variances from an earlier run."""

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from numpy.testing import assert_allclose
from populations import Study, matrices_of, parameter
from scipy.optimize import minimize

import genevalcli
from genevalcli import InputError


def with_animal(study, method="reml", more=None, **settings):
    config = study.config(method, **(more or {}))
    config["model"]["random"]["animal"] |= settings
    return config


@pytest.mark.parametrize("algorithm", ["ai", slow("em")])
@pytest.mark.parametrize(
    "hold",
    [
        [["y1", "y3", 0]],
        [["y1", "y2", 0.4], ["y3", "y3", 0.7]],
        [["y2", "y2", 0]],
        [["y1", "y2", 3.0]],
    ],
)
def test_held_entries_stay_and_the_others_are_at_their_maximum(hold, algorithm):
    study = Study.random(1, 3, records=250)
    results = genevalcli.run(with_animal(study, more={"reml": {"algorithm": algorithm}}, hold=hold))
    dense, matrices = study.dense(), matrices_of(results)
    held = [(int(a[1]) - 1, int(b[1]) - 1, value) for a, b, value in hold]
    assert results.converged
    assert [matrices[0][i, j] for i, j, _ in held] == [value for *_, value in held]

    def objective(vector):
        roots = vector.reshape(3, 3, 3)
        own = roots @ roots.mT
        return -dense.log_likelihood(own), -2 * (np.array(dense.gradients(own)) @ roots).ravel()

    def gaps(vector):
        root = vector[:9].reshape(3, 3)
        if held == [(1, 1, 0)]:
            return root[1]
        return [root[i] @ root[j] - value for i, j, value in held]

    start = np.linalg.cholesky(np.array(matrices) + 0.01 * np.eye(3)).ravel()
    best = minimize(
        objective,
        start,
        jac=True,
        method="SLSQP",
        constraints={"type": "eq", "fun": gaps},
        tol=1e-8,
    )
    assert results.run["log_likelihood"] == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize(("seed", "rank"), [(1, 1), (2, 1), (3, 2), (4, 2)])
def test_reduced_rank_reaches_the_maximum_over_loadings(seed, rank):
    study = Study.random(seed, 3, records=200)
    results = genevalcli.run(with_animal(study, structure={"rank": rank}))
    dense, matrices = study.dense(), matrices_of(results)
    assert results.converged
    assert np.linalg.matrix_rank(matrices[0], tol=1e-8) <= rank
    assert results.run["log_likelihood"] == pytest.approx(dense.log_likelihood(matrices), abs=1e-6)
    assert results.run["log_likelihood"] > dense.maximum(study.truth, ranks=[rank, 3, 3]) - 1e-5
    if np.linalg.matrix_rank(matrices[0], tol=1e-8) == rank:
        assert results.variance_components.se[:6].notna().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hold": [["y1", "y3", 0]]}, "no component 'y3'"),
        (
            {"hold": [["y1", "y1", 1], ["y2", "y2", 1], ["y1", "y2", 2]]},
            "no positive definite matrix",
        ),
        ({"hold": [["y1", "y1", -1]]}, "no positive definite matrix"),
        ({"structure": {"rank": 3}}, "at most 2"),
        ({"structure": "diagnal"}, "Did you mean 'diagonal'"),
        (
            {"structure": "diagonal", "variance": [[1, 0.5], [0.5, 1]], "estimate": False},
            "does not have the `structure`",
        ),
    ],
)
def test_impossible_structures_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(with_animal(Study.random(1, 2), **settings))


def test_variances_come_from_an_earlier_run(tmp_path):
    study = Study.random(4, 2, truth=[np.ones((2, 2)), np.eye(2), np.eye(2)])
    study.records["stage"] = np.where(study.records.herd > 2, "=late", "early")
    config = study.config("reml")
    config["model"]["residual"]["by"] = "stage"
    first = genevalcli.run(config, output=tmp_path)
    config["model"]["variances"] = tmp_path / "variance_components.csv"
    second = genevalcli.run(config | {"method": "blup"})
    assert_allclose(study.columns(second, "ebv"), study.columns(first, "ebv"), atol=1e-6)
    assert_allclose(
        second.variance_components.estimate, first.variance_components.estimate, atol=1e-10
    )
    assert set(second.variance_components.status) == {"given"}
    assert list(second.genetic_parameters.effect[:2]) == ["animal[=late]", "animal[early]"]

    config["model"]["random"]["pens"] = config["model"]["random"].pop("pen") | {"column": "pen"}
    with pytest.raises(InputError, match="no estimate for 'pens'"):
        genevalcli.run(config | {"method": "blup"})


@pytest.mark.parametrize("algorithm", ["ai", "em"])
def test_the_posterior_mode_of_one_variance_has_its_closed_form(algorithm):
    x = np.tile([1.0, 2, 3], 10)
    y = 5 + 2 * x + np.random.default_rng(1).normal(0, 2, 30)
    model = {"traits": "y", "covariates": "x", "residual": {"prior": {"scale": 6 / 4, "df": 8}}}
    config = {"data": pd.DataFrame({"x": x, "y": y}), "model": model, "method": "reml"}
    squares = np.polyfit(x, y, 1, full=True)[1][0]
    results = genevalcli.run(config | {"reml": {"algorithm": algorithm}})
    assert results.variance_components.estimate[0] == pytest.approx(
        (6 + squares / 2) / (14 + 4 + 1)
    )


def test_a_prior_keeps_the_mode_off_the_boundary():
    study = Study.random(4, 2, truth=[np.array([[1, -1], [-1, 1.0]]), np.eye(2), np.eye(2)])
    scale = np.array([[1, 0.2], [0.2, 2]])
    results = genevalcli.run(with_animal(study, prior={"scale": scale, "df": 4}))
    matrices = matrices_of(results)
    inverse = np.linalg.inv(matrices[0])
    slope = study.dense().gradients(matrices)[0] - 3.5 * inverse + 2 * inverse @ scale @ inverse
    assert np.abs(slope).max() < 1e-4
    assert abs(parameter(results, "correlation", "animal")[0]) < 0.95


def importance_sampled_mean(study, draws):
    logs = study.dense().log_likelihoods([draws, *study.truth[1:]])
    return np.average(draws, axis=0, weights=np.exp(logs - logs.max()))


def sampled_animal_matrix(study, iterations, **settings):
    config = with_animal(
        study,
        "gibbs",
        {"gibbs": {"sampler": "single-site", "iterations": iterations, "chains": 2, "thin": 2}},
        **settings,
    )
    for part, matrix in (
        (config["model"]["random"]["pen"], study.truth[1]),
        (config["model"]["residual"], study.truth[2]),
    ):
        part |= {"variance": matrix, "estimate": False}
    return genevalcli.run(config)


@pytest.mark.parametrize("structure", ["diagonal", "held covariance"])
def test_gibbs_with_held_entries_matches_importance_sampling(structure):
    study, generator = Study.random(2, 2, animals=20, records=20), np.random.default_rng(1)
    draws = np.zeros((8000, 2, 2))
    if structure == "diagonal":
        draws[:, [0, 1], [0, 1]] = 8 / generator.chisquare(7, (8000, 2))
        settings = {"structure": "diagonal"}
    else:  # The prior given the covariance, on a fine grid.
        a, b = (one.ravel() for one in np.meshgrid(*[np.arange(0.1, 9, 0.05)] * 2, indexing="ij"))
        grid = np.array([[a, 0.3 + 0 * a], [0.3 + 0 * a, b]]).T[a * b > 0.1]
        trace = np.linalg.trace(8 * np.linalg.inv(grid))
        density = np.linalg.det(grid) ** (-(8 + 3) / 2) * np.exp(-trace / 2)
        draws = grid[generator.choice(len(grid), 8000, p=density / density.sum())]
        settings = {"hold": [["y1", "y2", 0.3]]}
    results = sampled_animal_matrix(study, 60_000, prior={"scale": np.eye(2), "df": 8}, **settings)
    assert_allclose(matrices_of(results)[0], importance_sampled_mean(study, draws), atol=0.03)
    assert list(results.variance_components.status[:3]) == ["estimated", "given", "estimated"]


def test_gibbs_with_reduced_rank_matches_importance_sampling():
    study = Study.random(2, 2, animals=20, records=30)
    x, deviations = study.fixed_design(), []
    for trait in study.traits:
        rows = study.records[trait].notna().to_numpy()
        _, squares, rank, _ = np.linalg.lstsq(x[rows], study.records[trait][rows])
        deviations.append(np.sqrt(squares[0] / (rows.sum() - rank)))
    loadings = np.random.default_rng(1).normal(0, deviations, (15_000, 2))
    expected = importance_sampled_mean(study, loadings[:, :, None] * loadings[:, None, :])
    results = sampled_animal_matrix(study, 5000, structure={"rank": 1})
    rows = results.variance_components[:3]
    assert (
        np.abs(rows.estimate - expected[np.triu_indices(2)]) < 4 * rows.mcse + 0.02 * rows.se
    ).all()


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
def test_a_reduced_rank_is_collapsed_from_a_start_whose_first_trait_is_on_no_factor():
    study, gibbs = Study.random(2, 2), {"sampler": "collapsed", "iterations": 80, "thin": 1}

    def rows(start):
        more = {"gibbs": gibbs | {"chains": 1}}
        config = with_animal(study, "gibbs", more, structure={"rank": 1}, variance=start)
        return genevalcli.run(config).variance_components[:3]

    apart, linked = rows(np.diag([0.1, 1])), rows(np.array([[1, 0.5], [0.5, 1]]))
    assert (np.abs(apart.estimate - linked.estimate) < linked.se).all()


def test_gibbs_refuses_what_only_its_default_prior_would_separate():
    study = Study.random(1)
    study.records = study.records.drop_duplicates("animal")
    config = study.config("gibbs", gibbs={"iterations": 20_000})
    config["model"]["random"]["pe"] = {"column": "animal"}
    with pytest.raises(InputError, match="the pe variance of y1, the residual variance of y1"):
        genevalcli.run(config)
    config["model"]["random"]["pe"]["prior"] = {"scale": 0.2, "df": 20}
    assert genevalcli.run(config).variance_components.estimate[2] == pytest.approx(0.22, abs=0.02)


def test_earlier_variances_hold_for_a_trait_in_small_units_that_one_class_lacks():
    study = Study.random(1, 2, records=250)
    study.records["y2"] = (study.records.y2 * 1e-5).where(study.records.herd > 1)
    study.records["y1"] = study.records.y1.fillna(25)
    study.records["first"] = study.records.herd == 1
    config = study.config("reml")
    config["model"]["residual"]["by"] = "first"
    first = genevalcli.run(config)
    config["model"]["variances"] = first.variance_components
    second = genevalcli.run(config | {"method": "blup"})
    assert_allclose(study.columns(second, "rel"), study.columns(first, "rel"), atol=1e-6)


def test_earlier_variances_must_be_for_this_curve_and_these_names(tmp_path):
    config = Study.random(1).config("reml")
    config["model"]["random"]["pen"]["curve"] = {"column": "age", "legendre": 1}
    genevalcli.run(config, output=tmp_path)
    config["model"]["variances"] = tmp_path / "variance_components.csv"
    with pytest.raises(InputError, match="hold for no other"):
        genevalcli.run(config, overrides=["model.random.pen.curve={column: age, degree: 1}"])
    with pytest.raises(InputError, match="no variances under this model's names"):
        genevalcli.run(
            config, overrides=["data.derive={z: y1}", "model.traits=z", "model.random.pen="]
        )
