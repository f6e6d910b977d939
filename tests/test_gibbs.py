import numba
import numpy as np
import pandas as pd
import pytest
from dense import DenseModel, Effect, indicators, tabular_relationship
from numpy.testing import assert_allclose
from populations import Study, pedigree_frame
from scipy import stats

import genevalcli
from genevalcli import ConvergenceWarning, InputError
from genevalcli.engines.gibbs.diagnostics import summarise
from genevalcli.engines.gibbs.normals import fill_normal

# Table 13.1 of Sorensen and Gianola (2002), with records of our own.
SIRE, DAM = np.array([-1, -1, 0, 0, 2, 0, 4]), np.array([-1, -1, -1, 1, 3, 3, 5])
RECORDS = pd.DataFrame(
    {"animal": ["a2", "a3", "a4", "a5"], "sex": [1, 2, 1, 2], "y": [4.5, 2.9, 3.9, 3.5]}
)


def textbook(settings, iterations):
    random = {"animal": {"relationship": "pedigree", **settings}}
    return genevalcli.run(
        {
            "pedigree": pedigree_frame(SIRE, DAM),
            "data": RECORDS,
            "model": {"traits": "y", "fixed": "sex", "random": random, "residual": settings},
            "method": "gibbs",
            "gibbs": {"iterations": iterations, "thin": 5},
        }
    )


def assert_within_monte_carlo_error(rows, expected):
    assert (np.abs(rows.estimate - expected) < 4 * rows.mcse).all()


def test_posterior_means_at_known_variances():
    results = textbook({"variance": 1, "estimate": False}, 400_000)
    values = results.breeding_values
    assert list(values.inbreeding[4:]) == [1 / 8, 1 / 4, 9 / 32]
    expected = [0.05122, -0.10005, 0.09886, -0.12447, -0.11047, 0.06581, -0.02233]
    assert_allclose(values.ebv_y, expected, atol=0.012)
    assert_allclose(values.se_y[[0, 6]] ** 2, [0.97717, 1.21891], rtol=0.015)
    mean, _, difference = results.fixed_effects.estimate
    assert_allclose([mean, mean + difference], [4.20581, 3.22933], atol=0.015)


def test_variances_match_quadrature():
    results = textbook({"prior": {"scale": 1, "df": 6}}, 400_000)
    assert results.variance_components.mcse.max() < 0.003
    assert_within_monte_carlo_error(results.variance_components, [1.27369, 1.12620])
    assert_within_monte_carlo_error(results.genetic_parameters[:1], [0.52330])


def test_two_traits_with_missing_records_match_importance_sampling():
    generator = np.random.default_rng(1)
    response = generator.normal(size=(7, 2)) + generator.normal(size=(7, 1))
    response[[0, 3], 0] = response[[2, 5], 1] = np.nan
    pedigree = pedigree_frame(SIRE, DAM)
    z = indicators(pedigree.animal, pedigree.animal)
    effect = Effect([(0, z), (1, z)], tabular_relationship(SIRE, DAM))
    dense = DenseModel(response, [np.ones((7, 1))] * 2, [effect])
    scales = [np.array([[1, 0.3], [0.3, 0.6]]), np.array([[0.7, -0.2], [-0.2, 1]])]
    draws = np.stack(
        [stats.invwishart(9, 9 * one).rvs(30_000, generator) for one in scales], axis=1
    )
    weights = np.exp([dense.log_likelihood(pair) for pair in draws])
    expected = np.average(draws, axis=0, weights=weights)[:, [0, 0, 1], [0, 1, 1]].ravel()

    animal, residual = ({"prior": {"scale": one, "df": 9}} for one in scales)
    model = {"random": {"animal": animal | {"relationship": "pedigree"}}, "residual": residual}
    results = genevalcli.run(
        {
            "pedigree": pedigree,
            "data": pedigree.assign(y1=response[:, 0], y2=response[:, 1]),
            "model": model | {"traits": ["y1", "y2"]},
            "method": "gibbs",
            "gibbs": {"iterations": 100_000},
        }
    )
    assert_allclose(results.variance_components.estimate, expected, atol=0.025)


def test_one_seed_gives_the_same_draws_on_any_number_of_threads():
    config = Study.random(1, 2).config("gibbs", gibbs={"iterations": 5000, "chains": 3, "seed": 7})
    one, two = (genevalcli.run(config, threads=threads) for threads in (1, 2))
    assert one.samples.equals(two.samples)
    assert one.breeding_values.equals(two.breeding_values)
    assert not genevalcli.run(config, overrides=["gibbs.seed=8"]).samples.equals(one.samples)
    assert list(one.samples.iteration[[0, 449]]) == [510, 5000]
    assert list(one.samples.chain.unique()) == [1, 2, 3]


def test_without_iterations_sampling_reaches_the_target_and_echoes_its_prior():
    results = genevalcli.run(Study.random(1).config("gibbs", gibbs={"target_ess": 6000}))
    rows = pd.concat([results.variance_components, results.genetic_parameters])
    assert rows.ess.min() >= 6000
    assert rows.rhat.max() < 1.01
    assert ((rows.lower < rows["median"]) & (rows["median"] < rows.upper)).all()
    assert results.samples["heritability:animal:y1"].mean() == pytest.approx(rows.estimate.iloc[3])
    assert set(results.run["priors"]) == {"animal", "pen", "residual"}
    assert "pen: inverse Wishart, df 1" in str(results)


@pytest.mark.parametrize("chains", [1, 4])
def test_short_chains_do_not_count_as_converged(chains):
    settings = {"iterations": 40, "thin": 1, "chains": chains}
    with pytest.warns(ConvergenceWarning, match="too short"):
        assert not genevalcli.run(Study.random(1).config("gibbs", gibbs=settings)).converged


def test_bulk_normals_have_the_right_distribution_out_to_the_tails():
    @numba.njit
    def fill(generator, batches):
        for batch in batches:
            fill_normal(generator, batch, len(batch))

    batches = np.empty((80_000, 250))
    fill(np.random.default_rng(1), batches)
    draws = batches.ravel()
    edges = np.concatenate([[-np.inf], np.linspace(-4.4, 4.4, 441), [np.inf]])
    expected = len(draws) * np.diff(stats.norm.cdf(edges))
    assert stats.chisquare(np.histogram(draws, edges)[0], expected).pvalue > 0.01
    for lag in (1, 2, 250):
        for power in (draws, draws**2):
            assert abs(np.corrcoef(power[lag:], power[:-lag])[0, 1]) < 4 / np.sqrt(len(draws))


def test_summaries_of_known_chains():
    generator = np.random.default_rng(1)
    draws = generator.normal(size=(3, 4, 20_000))
    for step in range(1, 20_000):
        draws[0, :, step] += 0.8 * draws[0, :, step - 1]
    draws[1] = generator.exponential(size=(4, 20_000))
    draws[2, 0] += 1
    summary = summarise(draws)
    assert summary["ess"][0] == pytest.approx(80_000 * 0.2 / 1.8, rel=0.1)
    assert [summary["lower"][1], summary["upper"][1]] == pytest.approx([0, 2.996], abs=0.04)
    assert summary["rhat"][0] < 1.01 < 1.05 < summary["rhat"][2]


@pytest.mark.parametrize(
    ("method", "prior", "message"),
    [("gibbs", {"scale": 0, "df": 3}, "improper"), ("blup", {"scale": 1, "df": 3}, "only under")],
)
def test_priors_that_cannot_be_used_are_refused(method, prior, message):
    config = Study.random(1).config(method)
    config["model"]["residual"]["prior"] = prior
    with pytest.raises(InputError, match=message):
        genevalcli.run(config)
