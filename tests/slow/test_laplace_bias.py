"""The bias of Laplace estimates on either side of the rule that refuses them; -s shows it."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import genevalcli
from genevalcli.engines.modes import laplace

pytestmark = pytest.mark.slow
LEVELS = 3000


def relative_bias(size, incidence, variance):
    """Each number of cases occurs in its exact proportion, so nothing is left to chance."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    mean = stats.norm.ppf(incidence) * np.sqrt(1 + variance)
    chances = stats.norm.cdf(mean + np.sqrt(variance) * nodes)
    below = stats.binom.cdf(np.arange(size + 1)[:, None], size, chances) @ weights / weights.sum()
    cases = np.searchsorted(below, (np.arange(LEVELS) + 0.5) / LEVELS)
    records = pd.DataFrame(
        {"pen": np.repeat(np.arange(LEVELS), size), "y": (np.arange(size) < cases[:, None]).ravel()}
    )
    model = {"traits": [{"name": "y", "type": "binary"}], "random": {"pen": {}}}
    results = genevalcli.run({"data": records, "model": model, "method": "reml"})
    bias = results.variance_components.estimate[0] / variance - 1
    print(f"{size} records, incidence {incidence}, variance {variance}: {bias:+.0%}")
    return bias


@pytest.mark.parametrize("variance", [0.1, 0.5])
@pytest.mark.parametrize(("size", "incidence"), [(5, 0.5), (21, 0.1), (105, 0.02), (50, 0.1)])
def test_what_is_allowed_is_within_a_tenth(size, incidence, variance):
    assert abs(relative_bias(size, incidence, variance)) < 0.1


@pytest.mark.parametrize("variance", [0.1, 0.5])
@pytest.mark.parametrize(("size", "incidence"), [(2, 0.5), (2, 0.1), (5, 0.1), (25, 0.02)])
def test_what_is_refused_would_be_too_low(size, incidence, variance, monkeypatch):
    with pytest.raises(genevalcli.InputError, match="badly bias"):
        relative_bias(size, incidence, variance)
    monkeypatch.setattr(laplace, "LEAST_EVENTS", 0)
    assert relative_bias(size, incidence, variance) < -0.1


@pytest.mark.parametrize("kind", ["count", "censored"])
def test_counts_and_censored_traits_at_the_edge_of_the_rule(kind):
    generator, levels, size = np.random.default_rng(1), 20_000, 2 if kind == "count" else 4
    pen = np.repeat(np.arange(levels), size)
    latent = generator.normal(0, 0.3**0.5, levels)[pen] + generator.normal(0, 0.3**0.5, len(pen))
    records = pd.DataFrame({"pen": pen, "y": np.minimum(latent, 0.05), "alive": latent > 0.05})
    trait = {"name": "y", "type": "censored", "indicator": "alive", "side": "right"}
    if kind == "count":
        records["y"], trait = generator.poisson(np.exp(latent + 0.45)), {"name": "y", "type": kind}
    model = {"traits": [trait], "random": {"pen": {}}}
    results = genevalcli.run({"data": records, "model": model, "method": "reml"})
    biases = results.variance_components.estimate.to_numpy() / 0.3 - 1
    print(f"{kind}: {biases.round(3)}")
    assert np.abs(biases).max() < 0.1
