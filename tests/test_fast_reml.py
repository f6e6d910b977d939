"""REML through V, for one dense effect, gives what the mixed model equations give."""

import numpy as np
import pandas as pd
import pytest
from dense import DenseModel, Effect, indicators
from genomic import dropped_calls, genotype_table, vanraden
from internals import model_of
from numpy.testing import assert_allclose
from populations import matrices_of, random_covariance, random_pedigree

import genevalcli
from genevalcli.engines.reml import dense, fitting
from genevalcli.equations.canonical import exact_analysis, exact_equations
from genevalcli.equations.covariance_form import CovarianceForm
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.linalg import shifted

ANIMALS = 110
INFERENCE = {"tests": True, "residuals": True, "means": ["herd"], "intervals": True}


def population(seed, traits=1, recorded=90, markers=150, genetic=1.0):
    """The config and the raw G. Records are in no order, and some animals have none."""
    generator = np.random.default_rng(seed)
    calls = dropped_calls(generator, *random_pedigree(generator, ANIMALS), markers)
    calls, ids = calls[:, np.ptp(calls, axis=0) > 0], np.array([f"a{at}" for at in range(ANIMALS)])
    rows, names = generator.permutation(ANIMALS)[:recorded], [f"y{at}" for at in range(traits)]

    def draws(scale, count):
        root = np.linalg.cholesky(random_covariance(generator, traits))
        return np.sqrt(scale) * generator.normal(size=(count, traits)) @ root.T

    values = (calls - calls.mean(axis=0)) @ draws(genetic / (0.35 * markers), calls.shape[1])
    records = pd.DataFrame({"animal": ids[rows], "herd": generator.integers(5, size=recorded)})
    records["region"], records["age"] = records.herd > 2, generator.normal(50, 5, recorded)
    records["n"] = generator.integers(1, 6, recorded)
    records[names] = 10 + values[rows] + draws(1, recorded)
    model = {"traits": names, "fixed": ["herd", "region"], "covariates": ["age"]}
    model["random"] = {"animal": {"relationship": "genomic"}}
    genotypes = {"file": genotype_table(ids, calls), "maf": 0}
    config = {"genotypes": genotypes, "data": records, "model": model, "method": "reml"}
    return config, vanraden(calls)


def assert_as_general(config, route, monkeypatch, tolerance=1e-6):
    fast = genevalcli.run(config)
    monkeypatch.setattr(fitting, "has_covariance_form", lambda _: False)
    general = genevalcli.run(config)
    assert (fast.run["route"], general.run["route"]) == (route, "mixed model equations")
    assert fast.converged and fast.keys() == general.keys()
    assert fast.run["log_likelihood"] == pytest.approx(general.run["log_likelihood"], abs=tolerance)
    for name in fast:
        tables = fast[name], general[name]
        pd.testing.assert_frame_equal(*tables, rtol=tolerance, atol=tolerance, obj=name)
    return fast


@pytest.fixture(params=[dense.CHOLESKY, dense.EIGEN])
def route(request, monkeypatch):
    monkeypatch.setattr(dense, "FEW_RECORDS", 0 if request.param == dense.CHOLESKY else np.inf)
    return request.param


@pytest.mark.parametrize("kind", [shifted.ByCholesky, shifted.ByEigenvectors])
def test_shifted_matrices(kind):
    generator, size = np.random.default_rng(0), shifted.PANEL + 30
    root, columns = generator.normal(size=(size, 100)), generator.normal(size=(size, 3))
    family = kind(root @ root.T)
    for scale in (0.02, 3.0):
        inverse, own = np.linalg.inv(np.eye(size) + scale * root @ root.T), family.at(scale)
        halves = own.half(family.turn(columns))
        assert_allclose(own.back(halves), inverse @ columns, atol=1e-10)
        assert_allclose(own.back_squares(halves), np.sum((inverse @ columns) ** 2))
        assert_allclose(own.diagonal, np.diag(inverse))
        assert_allclose(own.trace, np.trace(inverse))
        assert_allclose(own.log_determinant, -np.linalg.slogdet(inverse)[1])


@pytest.mark.parametrize("traits", [1, 2])
def test_any_right_side_is_solved(traits):
    config, _ = population(0, traits)
    config["model"]["residual"] = {"weights": "n"}
    model = model_of(config)
    system = System(model, design := Design(model), [one.start for one in model.covariances])
    fast = CovarianceForm(model, traits > 1).equations(design)
    general = exact_equations(model, design, exact_analysis(model, design))
    sides = np.random.default_rng(0).normal(size=(design.size, 3))
    fast.factorise(system), general.factorise(system)
    assert_allclose(fast.factor.solve(sides), general.factor.solve(sides), atol=1e-9)
    assert_allclose(fast.factor.quadratic_form(sides), general.factor.quadratic_form(sides))


@pytest.mark.parametrize("likelihood", ["restricted", "full"])
def test_one_trait_with_weights_and_inference(route, likelihood, monkeypatch):
    config, _ = population(1)
    config["model"]["residual"] = {"weights": "n"}
    config |= {"reml": {"likelihood": likelihood}}
    config["inference"] = INFERENCE | {"intervals": likelihood == "restricted"}
    assert_as_general(config, route, monkeypatch)


@pytest.mark.parametrize("covariates", [["age", "n"], [{"column": "age", "within": "herd"}]])
def test_one_trait_with_several_covariates(covariates, route, monkeypatch):
    config, _ = population(1)
    config["model"]["covariates"] = covariates
    config["inference"] = {"tests": True}
    assert_as_general(config, route, monkeypatch)


def test_every_animal_recorded_and_one_without_genotypes(route, monkeypatch):
    config, _ = population(2, recorded=ANIMALS)
    config["markers"] = {"tests": "none"}
    config["data"].loc[0, "animal"] = "stranger"
    config["model"]["random"]["animal"]["prior"] = {"scale": 1, "df": 4}
    assert_as_general(config, route, monkeypatch)


@pytest.mark.parametrize(
    "traits, effect, reml",
    [
        (3, {}, {}),
        (2, {"structure": "diagonal"}, {"algorithm": "em"}),
        (2, {"structure": {"rank": 1}}, {}),
        (2, {"hold": [["y0", "y1", 0.1]]}, {"likelihood": "full"}),
    ],
)
def test_several_traits(traits, effect, reml, monkeypatch):
    config, _ = population(3, traits, genetic=2)
    config["model"]["random"]["animal"] |= effect
    config |= {"reml": reml, "inference": INFERENCE | {"intervals": False}}
    assert_as_general(config, dense.EIGEN, monkeypatch)


@pytest.mark.parametrize("power, bound", [(-0.5, "animal"), (1, "residual")])
def test_boundaries(route, power, bound, monkeypatch):
    """Relatives are less alike than strangers, or more alike than genes could make them."""
    config, g = population(5)
    records = config["data"]
    own = records.animal.str[1:].astype(int)
    values, vectors = np.linalg.eigh(g[np.ix_(own, own)])
    records["y0"] = vectors @ (values**power * np.random.default_rng(0).normal(size=len(own)))
    rows = assert_as_general(config, route, monkeypatch, 1e-5).variance_components
    assert rows[rows.status == "boundary"].effect.tolist() == [bound]


def test_a_singular_g_against_dense_algebra(route):
    config, g = population(6, markers=40)
    config["genotypes"]["blend"] = 0
    results, records = genevalcli.run(config), config["data"]
    animals = indicators(records.animal, config["genotypes"]["file"].animal)
    fixed = np.column_stack([indicators(records.herd), records.age])
    twin = DenseModel(records[["y0"]].to_numpy(), [fixed], [Effect([(0, animals)], g)])
    matrices = matrices_of(results)
    assert results.run["log_likelihood"] == pytest.approx(twin.log_likelihood(matrices), abs=1e-8)
    assert_allclose(np.ravel(twin.gradients(matrices)), 0, atol=1e-5)
    found = results.breeding_values.set_index("animal").loc[config["genotypes"]["file"].animal]
    values, errors = twin.predictions(matrices, 0)
    assert_allclose(found[["ebv_y0", "se_y0"]], np.hstack([values, errors**0.5]), atol=1e-7)


def test_a_supplied_matrix(route, monkeypatch):
    config, g = population(7, markers=60)
    ids, (rows, columns) = (
        config.pop("genotypes")["file"].animal.to_numpy(),
        np.tril_indices(ANIMALS),
    )
    triplets = pd.DataFrame({"a": ids[rows], "b": ids[columns], "value": g[rows, columns].round(5)})
    config["model"]["random"]["animal"]["relationship"] = {"matrix": triplets}
    assert_as_general(config, route, monkeypatch)


@pytest.mark.parametrize("change", ["repeated", "missing", "second effect", "classes"])
def test_other_models_take_the_general_route(change):
    config, _ = population(8, traits=1 + (change == "missing"))
    records, model = config["data"], config["model"]
    if change == "repeated":
        records.loc[0, "animal"] = records.animal[1]
    elif change == "missing":
        records.loc[0, "y1"] = np.nan
    elif change == "classes":
        model["residual"] = {"by": "region"}
    else:
        model["random"]["n"] = {}
    assert genevalcli.run(config).run["route"] == "mixed model equations"
