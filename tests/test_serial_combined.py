"""An autoregressive residual with every kind of term and relationship, and in other commands."""

import numpy as np
import pytest
import scenarios
from conftest import slow
from dense import DenseModel
from genomic import PLAIN, GenomicScenario
from numpy.testing import assert_allclose
from populations import matrices_of, parameter
from scenarios import PEDIGREES, Scenario
from series import GENETIC, Series

import genevalcli
from genevalcli import InputError
from genevalcli.inference.posterior.reweighting import reweight

STUDY = Series.random(3)


def with_series(scenario, monkeypatch, ar1):
    """Its config's maker, and a dict whose `rho` the scenario's dense twin then follows."""
    records, truth = scenario.records, {"rho": 0.6}
    seen = records[scenario.traits].notna().to_numpy()
    # A series has one set of traits, and with two of them one class.
    records["part"] = seen @ 2 ** np.arange(seen.shape[1])
    records["part"] += 4 * (records.stage == "late") * (seen.shape[1] > 1)
    series = (records.animal + " " + records.part.astype(str)).to_numpy()

    class Correlated(DenseModel):
        def covariance(self, matrices):
            (traits, rows), times = np.nonzero(self.seen.T), records.time.to_numpy()
            count = len(scenario.effects)
            own = super().covariance([*(0 * one for one in matrices[:count]), *matrices[count:]])
            sds, classes = np.sqrt(np.diag(own)), np.array(matrices[count:])
            units = np.sqrt(np.einsum("cii->ci", classes))
            between = classes / units[:, :, None] / units[:, None]
            late = (records.stage == "late").to_numpy()[rows] * (len(classes) - 1)
            links = truth["rho"] ** np.abs(times[rows, None] - times[rows])
            links *= (series[rows, None] == series[rows]) * between[
                late[:, None], traits[:, None], traits
            ]
            return super().covariance(matrices) - own + links * np.outer(sds, sds)

    monkeypatch.setattr(scenarios, "DenseModel", Correlated)

    def config(*arguments, **more):
        found = scenario.config(*arguments, **more)
        for one in found["data"] if isinstance(found["data"], list) else ():
            one["file"] = one["file"].assign(part=records.part)
        found["model"]["residual"]["ar1"] = {"column": "time", "within": "animal*part"} | ar1
        return found

    return config, truth


def scenario_of(seed):
    return Scenario(seed) if seed < 100 else GenomicScenario(seed, **PLAIN)


SEEDS = [1, 4, *map(slow, [0, 2, 3, *range(5, 2 * len(PEDIGREES)), 100, 101, 102, 103])]


@pytest.mark.parametrize("seed", SEEDS)
def test_blup_by_both_solvers(seed, monkeypatch):
    scenario = scenario_of(seed)
    config, _ = with_series(scenario, monkeypatch, {"rho": 0.6})
    values, errors, _ = scenario.breeding_values(scenario.truth)
    results = genevalcli.run(config("blup", given=True))
    assert_allclose(scenario.reported(results, "ebv"), values, atol=1e-6)
    assert_allclose(scenario.reported(results, "se") ** 2, errors, atol=1e-6)
    iterated = genevalcli.run(config("blup", True, blup={"solver": "pcg", "reliability": "none"}))
    gaps = (scenario.reported(iterated, "ebv") - values) / np.sqrt(np.diag(scenario.truth[0]))
    assert np.abs(gaps).max() < 1e-4


@pytest.mark.parametrize("seed", SEEDS)
def test_reml_reaches_a_dense_maximum(seed, monkeypatch):
    scenario = scenario_of(seed)
    config, truth = with_series(scenario, monkeypatch, {})
    results = genevalcli.run(config("reml", blup={"solver": "pcg" if seed % 2 else "auto"}))
    assert results.converged
    dense, matrices = scenario.dense(), matrices_of(results)
    truth["rho"] = rho = parameter(results, "autocorrelation")[0]
    best = dense.log_likelihood(matrices)
    assert results.run["log_likelihood"] == pytest.approx(best, abs=1e-4)
    assert_allclose(
        scenario.reported(results, "ebv"), scenario.breeding_values(matrices)[0], atol=1e-3
    )
    for factor in (0.99, 1.01):
        for at in range(len(matrices)):
            scaled = [one * factor ** (index == at) for index, one in enumerate(matrices)]
            assert dense.log_likelihood(scaled) < best + 1e-6
    for truth["rho"] in (rho**0.98, rho**1.02):
        assert dense.log_likelihood(matrices) < best + 1e-6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
@pytest.mark.parametrize("seed", [*range(len(PEDIGREES)), 100])
def test_chains_at_held_values_give_blup(seed, monkeypatch):
    scenario = scenario_of(seed)
    config, _ = with_series(scenario, monkeypatch, {"rho": 0.6})
    gibbs = {"sampler": ["single-site", "blocked", "collapsed"][seed % 3], "chains": 1}
    config = config("gibbs", True, gibbs=gibbs | {"iterations": 500, "thin": 1})
    for settings in (*config["model"]["random"].values(), config["model"]["residual"]):
        settings["estimate"] = False
    values, errors, _ = scenario.breeding_values(scenario.truth)
    gaps = (scenario.reported(genevalcli.run(config), "ebv") - values) / np.sqrt(errors + 1e-12)
    assert np.sqrt(np.mean(gaps**2)) < 0.2


@pytest.mark.parametrize("tests", ["exact", slow("sampled")])
def test_marker_tests_take_a_slope_as_they_take_weights(tests):
    scenario = GenomicScenario(100, **PLAIN | {"two traits": False})
    scenario.records["w"] = np.exp(-0.2 * (scenario.records.time - 5))
    found = []
    for residual in ({"weights": "w"}, {"sd": {"column": "time", "at": 5, "slope": 0.1}}):
        config = scenario.config("blup", True, markers={"tests": tests})
        config["model"]["residual"] |= {"weights": None} | residual
        found.append(genevalcli.run(config).marker_effects.select_dtypes("number"))
    assert_allclose(*found, rtol=1e-2, atol=1e-3)


def test_a_student_t_mode_takes_a_slope_as_it_takes_weights():
    data = {"data": STUDY.records.assign(w=np.exp(-0.1 * (STUDY.records.t - 5)))}
    tails = {"variance": 1, "distribution": "student-t", "df": 4}
    found = [
        genevalcli.run(STUDY.config("blup", GENETIC, data, **tails, **one)).breeding_values.ebv_y_L0
        for one in ({"weights": "w"}, {"sd": {"column": "t", "at": 5, "slope": 0.05}})
    ]
    assert_allclose(*found, atol=1e-4)


def test_approximate_reliabilities_lose_little_to_a_series():
    def error(**residual):
        found = [
            genevalcli.run(
                STUDY.config("blup", GENETIC, {"blup": {"reliability": kind}}, **residual)
            ).breeding_values.filter(like="rel_")
            for kind in ("exact", "approximate")
        ]
        return np.abs(np.subtract(*found)).to_numpy().mean()

    assert error(variance=1, ar1={"column": "t", "rho": 0.8}) < 1.2 * error(variance=1)


@pytest.mark.slow
def test_reweighting_carries_the_autocorrelation_along(tmp_path):
    more = {"gibbs": {"target_ess": 200, "chains": 2}}
    config = STUDY.config("gibbs", None, more, ar1="t", prior={"scale": 1, "df": 4})
    del config["model"]["random"]["animal"]["curve"]
    results = genevalcli.run(config, output=tmp_path / "run")
    draws = results.samples
    weights = np.exp(-2 * 0.5 / draws["variance:residual:y"])
    table = reweight(results.folder, {"residual": {"scale": 1.5, "df": 4}}).table.to_pandas()
    row = table.set_index("quantity").loc["autocorrelation:t lag 1"]
    expected = np.average(draws["autocorrelation:t lag 1"], weights=weights)
    assert row.estimate == pytest.approx(expected)


@pytest.mark.parametrize("command", ["validate", "simulate_design"])
def test_commands_that_assume_independence_refuse(command):
    config = STUDY.config("blup", GENETIC, variance=1, ar1={"column": "t", "rho": 0.5})
    with pytest.raises(InputError, match="Remove `ar1`"):
        getattr(genevalcli, command)(config)
