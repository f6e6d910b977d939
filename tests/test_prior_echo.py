import numpy as np
import pytest
from numpy.testing import assert_allclose
from populations import Study
from scipy import integrate, stats
from scipy.special import logsumexp

from genevalcli.checking.findings import check
from genevalcli.checking.summary import summarise_check
from genevalcli.model.form import Covariance
from genevalcli.model.prior_densities import conditional_draws, log_constant, log_kernel
from genevalcli.model.priors import InverseWishart


def echo(animal, residual, traits=1, method="gibbs"):
    config = Study.random(1, traits).config(method)
    config["model"]["random"] = {"animal": {"relationship": "pedigree"} | animal}
    config["model"]["residual"] = residual
    return check(config)


def quantiles(found, row=0):
    return [found["prior_heritability"][row][key] for key in ("median", "lower", "upper")]


@pytest.mark.parametrize("method", ["gibbs", "reml"])
def test_equal_sums_of_squares_give_heritability_a_beta_distribution(method):
    priors = ({"prior": {"scale": 12 / df, "df": df}} for df in (6, 3))
    found = echo(*priors, method=method)
    assert_allclose(quantiles(found), stats.beta(1.5, 3).ppf([0.5, 0.025, 0.975]), atol=0.012)
    assert found["priors"]["animal"]["median_variances"] == pytest.approx(
        [12 / stats.chi2(6).median()], rel=0.02
    )
    assert "animal: inverse Wishart, df 6, scale 2\n" in summarise_check(found)
    assert "heritability (animal) of y1 a median of 0.31" in summarise_check(found)


@pytest.mark.parametrize(
    ("prior", "line"),
    [
        ({"half_t": {"scale": [2, 3], "df": 5}}, "half-t, df 5, scale 2, 3"),
        (
            {"expanded": {"scale": 1, "df": 6, "alpha_variance": [4 * 5 / 6, 1]}},
            "parameter-expanded, df 6, scale * alpha_variance 3.333, 1",
        ),
    ],
)
def test_mixture_priors_are_echoed_in_their_own_terms(prior, line):
    found = echo({"prior": prior}, {"variance": np.eye(2), "estimate": False}, traits=2)
    variances = 4 * stats.f(1, 5).ppf([0.5, 0.025, 0.975])
    assert_allclose(quantiles(found), variances / (variances + 1), atol=0.012)
    assert f"  animal: {line}\n" in summarise_check(found)


def test_a_flat_prior_implies_nothing():
    found = echo({"prior": "flat"}, {})
    assert quantiles(found) == [None] * 3
    assert (found["priors"]["animal"]["proper"], found["priors"]["residual"]["default"]) == (0, 1)
    assert "animal: flat\n" in summarise_check(found)
    assert "No distribution of heritability" in summarise_check(found)


def test_reduced_ranks_and_held_entries_are_simulated():
    prior = {"scale": [[1, 0.6], [0.6, 1]], "df": 5}
    held = {"hold": [["y1", "y1", 4]], "prior": prior}
    found = echo({"structure": {"rank": 1}}, held, traits=2)
    assert 0 < quantiles(found)[0] < 0.5
    # Given the first variance, the regression on it and what is left have known distributions.
    left = 5 * 0.64 / stats.chi2(5).rvs(200_000, 1)
    second = left + 4 * stats.norm(0.6, np.sqrt(left / 5)).rvs(random_state=2) ** 2
    assert found["priors"]["residual"]["median_variances"] == pytest.approx(
        [4, np.median(second)], rel=0.04
    )


def test_densities_sum_to_one():
    squares, matrix = np.array([[2, 0.5], [0.5, 1]]), np.array([[[1.2, -0.3], [-0.3, 0.7]]])
    wishart = InverseWishart(squares, 0 * squares, 4.5)
    assert log_kernel(wishart, matrix[0] != 0, matrix) + log_constant(wishart) == pytest.approx(
        stats.invwishart(4.5, squares).logpdf(matrix[0])
    )
    half_t = InverseWishart.half_t(np.array([[2.0]]), 3)
    density = np.exp(
        log_kernel(half_t, np.ones((1, 1), bool), np.array([[[2.25]]])) + log_constant(half_t)
    )
    assert density == pytest.approx(2 * stats.t(3, scale=2).pdf(1.5) / (2 * 1.5))

    # With both variances held, what is left is the integral over the covariance.
    pair, free = InverseWishart.half_t(np.diag([1.0, 2]), 4), ~np.eye(2, dtype=bool)
    covariance = Covariance("e", ["a", "b"], np.eye(2), np.eye(2), free, free, 0, prior=pair)
    draws = conditional_draws(covariance, np.arange(2), np.random.default_rng(1), 20_000)
    total = integrate.quad(
        lambda r: np.exp(log_kernel(pair, free, np.eye(2) + r * free[None]))[0], -1, 1
    )[0]
    assert logsumexp(draws.log_weights) - np.log(20_000) == pytest.approx(np.log(total), abs=0.01)
