"""Samplers on residuals with a structure, against posteriors that are integrated on a grid."""

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from numpy.testing import assert_allclose
from processes import tables
from quadrature import grid, log_inverse_gamma, means, sampler
from resuming import run  # noqa: F401 - a fixture
from series import GENETIC, Series

import genevalcli
from genevalcli.engines import gibbs_costs
from genevalcli.engines.gibbs import trading
from genevalcli.engines.gibbs.moves import Turn

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
PRIOR = {"scale": 1, "df": 6}
RECORDS = pd.DataFrame(
    {
        "id": list("aaaabbbcc"),
        "t": [0, 1, 3, 4, 0, 2, 3, 1, 4],
        "y": [1.9, 2.3, 1.1, 2.6, -0.8, -0.3, 0.9, 0.2, -1.7],
    }
).assign(stage=lambda own: np.where(own.t < 2, "early", "late"))
TIMES, SAME = RECORDS.t.to_numpy(), RECORDS.id.to_numpy()[:, None] == RECORDS.id.to_numpy()
GAPS = RECORDS.groupby("id").t.diff().dropna().to_numpy()


def log_marginal(spread):
    """With a flat prior on the mean."""
    inverse, y = np.linalg.inv(spread), RECORDS.y.to_numpy()
    total, sums = inverse.sum(axis=(-2, -1)), inverse.sum(axis=-1) @ y
    return -(np.linalg.slogdet(spread)[1] + np.log(total) + inverse @ y @ y - sums**2 / total) / 2


def correlations(rho):
    """And the log prior of rho, when the mean correlation of successive records is uniform."""
    matrices = SAME * rho[..., None, None] ** np.abs(TIMES[:, None] - TIMES)
    return matrices, np.log(np.mean(GAPS * rho[..., None] ** (GAPS - 1), axis=-1))


def assert_means(results, expected):
    rows = pd.concat([results.variance_components, results.genetic_parameters])
    rows = rows.assign(name=rows.parameter.fillna("variance") + ":" + rows.effect).set_index("name")
    for name, value in expected.items():
        assert abs(rows.estimate[name] - value) < 4 * rows.mcse[name] < 0.5 * rows.se[name], name


SAMPLERS = [
    ("collapsed", 600),
    slow("collapsed", 2400),
    slow("blocked", 1200),
    slow("single-site", 1200),
]


@pytest.mark.parametrize(("name", "draws"), SAMPLERS)
def test_an_autocorrelation_beside_a_permanent_effect(name, draws, monkeypatch):
    monkeypatch.setattr(trading, "WIDE", 0)
    lasting, own, rho = grid((-2.5, 3, 16), (-2.5, 3, 16), (0.0125, 0.9875, 40))
    lasting, own, (related, prior) = np.exp(lasting), np.exp(own), correlations(rho)
    density = log_marginal(lasting[..., None, None] * SAME + own[..., None, None] * related) + prior
    density += log_inverse_gamma(lasting, **PRIOR) + log_inverse_gamma(own, **PRIOR)
    model = {"traits": "y", "random": {"pe": {"column": "id", "prior": PRIOR}}}
    results = sampler(name, draws)(RECORDS, model | {"residual": {"ar1": "t", "prior": PRIOR}})
    names = "variance:pe", "variance:residual", "autocorrelation:t lag 1"
    assert_means(results, dict(zip(names, means(density, lasting, own, rho), strict=True)))
    assert "autocorrelation:t lag 1" in results.samples


@pytest.mark.parametrize(("name", "draws"), SAMPLERS[1:])
def test_classes_that_meet_in_a_series_with_a_slope(name, draws):
    early, late, rho, slope = grid((-2, 3, 11), (-2, 3, 11), (0.025, 0.975, 20), (-1.5, 1.5, 21))
    early, late, (related, prior) = np.exp(early), np.exp(late), correlations(rho)
    sds = np.sqrt(np.where(TIMES < 2, early[..., None], late[..., None]))
    sds = sds * np.exp(slope[..., None] * (TIMES - 2))
    density = log_marginal(related * sds[..., None] * sds[..., None, :]) + prior - slope**2 / 2
    density += log_inverse_gamma(early, **PRIOR) + log_inverse_gamma(late, **PRIOR)
    residual = {"ar1": {"column": "t", "within": "id"}, "sd": "t", "by": "stage", "prior": PRIOR}
    results = sampler(name, draws)(RECORDS, {"traits": "y", "residual": residual})
    names = "variance:residual[early]", "variance:residual[late]", "autocorrelation:t lag 1"
    expected = means(density, early, late, rho, slope)
    assert_means(results, dict(zip([*names, "log_sd_slope:t from 2"], expected, strict=True)))


@pytest.mark.parametrize(("name", "draws"), [("single-site", 400), *SAMPLERS[1:]])
def test_a_variance_for_each_animal_with_an_autocorrelation(name, draws):
    """With its weight integrated out, an animal's records are multivariate t."""
    mean, scale, rho = grid((-5, 6, 45), (-2.5, 3, 20), (0.0125, 0.9875, 40))
    scale, (related, prior) = np.exp(scale), correlations(rho[0, 0])
    density, weights = prior + log_inverse_gamma(scale, **PRIOR), []
    for rows in RECORDS.groupby("id").indices.values():
        errors, own = RECORDS.y.to_numpy()[rows] - mean[..., None], related[:, rows][:, :, rows]
        length = np.einsum("abri,rij,abrj->abr", errors, np.linalg.inv(own), errors) / scale
        density -= (np.linalg.slogdet(own)[1] + len(rows) * np.log(scale)) / 2
        density -= (5 + len(rows)) / 2 * np.log1p(length / 5)
        weights.append((5 + len(rows)) / (5 + length))
    residual = {"ar1": {"column": "t", "within": "id"}, "individual": "id", "df": 5, "prior": PRIOR}
    sample = sampler(name, draws)
    results = sample(RECORDS, {"traits": "y", "residual": residual})
    names = "variance:residual", "autocorrelation:t lag 1"
    assert_means(results, dict(zip(names, means(density, scale, rho), strict=True)))
    table = results.residual_variances
    assert (list(table.level), list(table.records)) == (["a", "b", "c"], [4, 3, 2])
    assert_allclose(table.weight, means(density, *weights), atol=0.6 * sample.error)
    assert_allclose(table.variance_y * table.weight, results.variance_components.estimate[0])


def test_trades_keep_the_sum_and_have_the_odds_of_their_shares(monkeypatch):
    """Weighted by their odds they are even in the log ratio, as a symmetric proposal's would be."""
    monkeypatch.setattr(trading, "TRADED_SHARE", 1)
    move, generator = trading.Trading(Turn(None), [[2, 0]]), np.random.default_rng(1)
    old = np.array([0.5, 7, -1])
    points, odds = map(
        np.array, zip(*(move.propose(old, generator) for _ in range(8000)), strict=True)
    )
    assert_allclose(np.exp(2 * points[:, ::2]).sum(axis=1), np.exp(2 * old[::2]).sum())
    totals = np.histogram(points[:, 0] - points[:, 2], 4, (-2, 2), weights=np.exp(odds))[0]
    assert_allclose(totals / len(odds), 1 / np.pi / np.cosh(1.5), rtol=0.1)


@pytest.mark.slow
def test_chains_cross_between_a_genetic_and_a_permanent_effect(root):
    """These few cows fit either, and the posterior has a peak for each."""
    folder = root / "sample_data/dairy"
    random = {"animal": {"relationship": "pedigree"}, "pe": {"column": "animal"}}
    model = {"traits": "milk", "fixed": "herd", "covariates": [{"column": "dim", "legendre": 3}]}
    model |= {"random": random, "residual": {"ar1": "dim", "sd": "dim"}}
    data = {"file": str(folder / "records.csv"), "keep": "lactation == 1 and year < 2019"}
    gibbs = {"sampler": "collapsed", "chains": 2, "iterations": 2000, "thin": 1}
    config = {"pedigree": str(folder / "pedigree.csv"), "data": data, "model": model}
    results = genevalcli.run(config | {"method": "gibbs", "gibbs": gibbs, "report": False})
    assert results.variance_components.ess.min() > 150


@pytest.mark.parametrize("name", [slow("collapsed"), slow("blocked"), "single-site"])
def test_a_resumed_chain_gives_the_same_bytes(run, tmp_path, monkeypatch, name):  # noqa: F811
    monkeypatch.setattr(gibbs_costs, "BATCH", 80)
    gibbs = {"sampler": name, "burn_in": 8, "thin": 1, "chains": 2, "iterations": 24}
    more = {"gibbs": gibbs, "blup": {"solver": "pcg"}}
    config = Series.random(1, 14).config("gibbs", GENETIC, more, ar1="t", sd="t", by="stage")
    steps = run(config, tmp_path / "whole", threads=1)[1]
    run(config, tmp_path / "broken", steps // 2, threads=2)
    resumed = run(config, tmp_path / "broken")[0]
    assert tables(resumed.folder) == tables(tmp_path / "whole.unconverged")
