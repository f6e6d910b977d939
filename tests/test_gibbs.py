from itertools import count

import numba
import numpy as np
import pandas as pd
import pytest
from dense import DenseModel, Effect, indicators, tabular_relationship
from numpy.testing import assert_allclose
from populations import Study, pedigree_frame
from quadrature import DAM, SIRE, sampler
from quadrature import textbook as run_textbook
from scenarios import Scenario
from scipy import stats

import genevalcli
from genevalcli import ConvergenceWarning, InputError
from genevalcli.chains import running
from genevalcli.chains.diagnostics import summarise
from genevalcli.engines.gibbs import truncated
from genevalcli.engines.gibbs.normals import fill_normal


def textbook(settings, iterations):
    gibbs = {"sampler": "single-site", "iterations": iterations, "thin": 5}
    return run_textbook(sampler("single-site", iterations), settings, gibbs=gibbs)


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


@pytest.mark.parametrize(
    ("gibbs", "missing"),
    [
        ({"sampler": "single-site", "iterations": 100_000}, np.nan),
        ({"sampler": "collapsed", "iterations": 2000, "thin": 1, "chains": 1}, np.nan),
        ({"sampler": "collapsed", "iterations": 2000, "thin": 1, "chains": 1}, 0.5),
    ],
    ids=["single-site", "collapsed", "canonical"],
)
def test_two_traits_match_importance_sampling(gibbs, missing):
    generator = np.random.default_rng(1)
    response = generator.normal(size=(7, 2)) + generator.normal(size=(7, 1))
    response[[0, 3], 0] = response[[2, 5], 1] = missing
    pedigree = pedigree_frame(SIRE, DAM)
    z = indicators(pedigree.animal, pedigree.animal)
    effect = Effect([(0, z), (1, z)], tabular_relationship(SIRE, DAM))
    dense = DenseModel(response, [np.ones((7, 1))] * 2, [effect])
    scales = [np.array([[1, 0.3], [0.3, 0.6]]), np.array([[0.7, -0.2], [-0.2, 1]])]
    draws = np.stack(
        [
            stats.invwishart(9, 9 * one).rvs(
                30_000 if gibbs["iterations"] > 2000 else 5000, generator
            )
            for one in scales
        ],
        axis=1,
    )
    weights = np.exp(dense.log_likelihoods(draws.swapaxes(0, 1)))
    expected = np.average(draws, axis=0, weights=weights)[:, [0, 0, 1], [0, 1, 1]].ravel()

    animal, residual = ({"prior": {"scale": one, "df": 9}} for one in scales)
    model = {"random": {"animal": animal | {"relationship": "pedigree"}}, "residual": residual}
    results = genevalcli.run(
        {
            "pedigree": pedigree,
            "data": pedigree.assign(y1=response[:, 0], y2=response[:, 1]),
            "model": model | {"traits": ["y1", "y2"]},
            "method": "gibbs",
            "gibbs": gibbs,
        }
    )
    rows = results.variance_components
    sampling_error = rows.se * np.sqrt(np.sum(weights**2)) / weights.sum()
    assert (np.abs(rows.estimate - expected) < 4 * np.hypot(rows.mcse, sampling_error)).all()
    if gibbs["sampler"] == "single-site":
        assert_allclose(rows.estimate, expected, atol=0.025)


def test_one_seed_gives_the_same_draws_on_any_number_of_threads():
    config = Study.random(1, 2).config("gibbs", gibbs={"iterations": 5000, "chains": 3, "seed": 7})
    one, two = (genevalcli.run(config, threads=threads) for threads in (1, 2))
    assert one.samples.equals(two.samples)
    assert one.breeding_values.equals(two.breeding_values)
    assert not genevalcli.run(config, overrides=["gibbs.seed=8"]).samples.equals(one.samples)
    assert list(one.samples.iteration[[0, 449]]) == [510, 5000]
    assert list(one.samples.chain.unique()) == [1, 2, 3]


@pytest.mark.parametrize(("name", "target"), [("single-site", 6000), ("collapsed", 1500)])
def test_without_iterations_sampling_reaches_the_target_and_echoes_its_prior(name, target):
    gibbs = {"sampler": name, "target_ess": target}
    results = genevalcli.run(Study.random(1).config("gibbs", gibbs=gibbs))
    rows = pd.concat([results.variance_components, results.genetic_parameters])
    assert rows.ess.min() >= target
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
    counts = [np.sum(draws < -4.4), *np.histogram(draws, 440, (-4.4, 4.4))[0], np.sum(draws > 4.4)]
    assert stats.chisquare(counts, expected).pvalue > 0.01
    for power in (draws, draws**2):
        power -= power.mean()
        for lag in (1, 2, 250):
            assert abs(power[lag:] @ power[:-lag] / (power @ power)) < 4 / np.sqrt(len(draws))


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


@pytest.mark.filterwarnings("ignore:invalid value encountered in power")  # SciPy's skewness
def test_truncated_normals_are_right_far_into_the_tails():
    lower = np.array([-np.inf, -0.5, 0.1, 0.3, 2.0, -np.inf, 40.0, -36.0, 3.0, -np.inf])
    upper = np.array([np.inf, 0.7, np.inf, 4.0, 2.1, -6.0, np.inf, -35.9, 3.000001, 1.0])
    reference, masses = stats.truncnorm(lower, upper), truncated.log_masses(lower, upper)
    middle = reference.median()
    assert_allclose(masses, stats.norm.logpdf(middle) - reference.logpdf(middle), 1e-8, 1e-9)
    assert_allclose(truncated.moments(lower, upper, masses)[0], reference.mean(), 1e-6, 1e-12)
    for share in (0.001, 0.3, 0.999):
        values = truncated.quantiles(np.full(10, share), lower, upper, masses)
        assert_allclose(values, reference.ppf(share), 1e-8)
        assert_allclose(truncated.shares_below(values, lower, masses), share, 1e-4)
    draws = truncated.draw_between(*np.tile([lower, upper], 20_000), np.random.default_rng(1))
    shares = reference.cdf(draws.reshape(-1, 10))
    assert stats.kstest(shares, "uniform").pvalue.min() > 0.002


@pytest.mark.parametrize("pedigree", ["fixed groups", "metafounders", "singular matrix"])
def test_collapsing_is_exact_at_held_variances(pedigree):
    scenario = Scenario(3, pedigree)
    gibbs = {"sampler": "collapsed", "iterations": 110, "thin": 1, "burn_in": 10, "chains": 1}
    results = genevalcli.run(scenario.config("gibbs", given=True, gibbs=gibbs))
    values, errors, _ = scenario.breeding_values(scenario.truth)
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-5)
    assert_allclose(scenario.reported(results, "se"), np.sqrt(errors), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
def test_auto_collapses_unless_a_set_length_is_ample_or_only_that_can_move():
    def chosen(gibbs, **residual):
        study = Study.random(1, animals=600, records=500)
        study.records = study.records.drop_duplicates("animal")
        config = study.config("gibbs", gibbs=gibbs | {"chains": 1})
        config["model"]["residual"] = residual
        return genevalcli.run(config).run["sampler"]

    assert chosen({"iterations": 15_000}) == "single-site"
    assert chosen({"iterations": 40, "thin": 1}, variance=0, estimate=False) == "collapsed"
    with pytest.raises(InputError, match="where a blocked chain cannot move"):
        chosen({"sampler": "blocked"}, variance=0, estimate=False)


def test_a_burn_in_too_short_for_the_mixing_is_lengthened(monkeypatch):
    monkeypatch.setattr(running, "BURN_IN_MARGIN", 500)
    gibbs = {"sampler": "single-site", "thin": 1, "target_ess": 100}
    results = genevalcli.run(Study.random(1).config("gibbs", gibbs=gibbs))
    assert results.converged
    assert results.samples.iteration[0] == results.run["burn_in"] + 1 > 1001


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
def test_a_time_limit_stops_the_chains_level_and_resuming_changes_no_draw(tmp_path, monkeypatch):
    gibbs = {"sampler": "single-site", "iterations": 60_000, "chains": 2}
    config = Study.random(1).config("gibbs", gibbs=gibbs)
    whole = genevalcli.run(config)

    def limited(minutes):  # Each look at the clock takes a minute.
        monkeypatch.setattr(running, "monotonic", count(0, 60).__next__)
        limit = [f"gibbs.max_minutes={minutes}"]
        return genevalcli.run(
            config, output=tmp_path / "out", overrides=limit, threads=1, resume=True
        )

    with pytest.raises(InputError, match="ran out during the burn-in"):
        limited(1.5)
    short = limited(4.5)
    assert 6000 < short.run["iterations"] < 60_000
    assert "--resume" in short.run["warnings"][-1]
    assert short.samples.chain.value_counts().nunique() == 1
    assert limited(1000).samples.equals(whole.samples)


@pytest.mark.parametrize(
    ("method", "prior", "message"),
    [
        ("gibbs", {"scale": 0, "df": 3}, "improper"),
        ("blup", {"scale": 1, "df": 3}, "only under"),
        ("gibbs", {"scale": 1}, "a prior is one of"),
        ("gibbs", {"scale": 1, "df": 3, "half_t": {}}, "a prior is one of"),
        ("gibbs", {"half_t": {"scale": [1, 2]}}, "one number, or one for each of y1"),
        ("gibbs", {"half_t": {"scale": [[1, 2], [2, 5]]}}, "no covariances"),
        ("gibbs", "vague", "flat"),
        ("reml", {"half_t": {}}, "has no mode"),
    ],
)
def test_priors_that_cannot_be_used_are_refused(method, prior, message):
    config = Study.random(1).config(method)
    config["model"]["residual"]["prior"] = prior
    with pytest.raises(InputError, match=message):
        genevalcli.run(config)


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
def test_a_flat_prior_is_refused_where_the_posterior_may_be_improper():
    def run(pens, per_pen, traits="y", **more):
        pen = np.arange(pens * per_pen) // per_pen
        y = np.random.default_rng(1).normal(size=len(pen))
        data = pd.DataFrame({"pen": pen, "barn": pen // 2, "y": y, "sick": 1 * (y > 0)})
        model = {"traits": traits, "random": {"pen": {"prior": "flat"}}} | more
        gibbs = {"iterations": 100, "sampler": "single-site"}
        return genevalcli.run({"data": data, "model": model, "method": "gibbs", "gibbs": gibbs})

    assert run(4, 5).run["priors"]["pen"]["distribution"] == "flat"
    with pytest.raises(InputError, match="hold 2 contrasts on 'pen', and the flat priors need 3"):
        run(3, 5)
    with pytest.raises(InputError, match="hold 2 contrasts"):
        run(4, 5, fixed="barn")
    with pytest.raises(InputError, match="likelihood need not vanish"):
        run(9, 5, [{"name": "sick", "type": "binary"}])
