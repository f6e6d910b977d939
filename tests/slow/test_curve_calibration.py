"""MCMC for curves: simulation-based calibration, a line, and the recovery of Gompertz curves."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_calibration import DRAWS, assert_uniform
from waves import GAP, GENETIC, INDIVIDUAL, LINE, RESIDUAL, Waves

import genevalcli
from genevalcli.simulation import curves
from genevalcli.simulation.files import write_population

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")]
ANIMALS, DATA_SETS, DF = 14, 50, 10
WATCHED = [3, ANIMALS - 1]  # The last has no records and no progeny.
SCALES = GENETIC, INDIVIDUAL, RESIDUAL
PRIORS = [{"prior": {"scale": one, "df": DF}} for one in SCALES]
ENTRIES = {"a": (0, 0), "a:p": (0, 1), "p": (1, 1)}


def simulate(generator, kind, gibbs):
    matrices = [stats.invwishart(DF, DF * one).rvs(1, generator) for one in SCALES]
    truth = {"variance:residual:y": matrices[2], "mean:curve:a": 0, "mean:curve:p": 0}
    for effect, matrix in zip(("animal", "pe"), matrices, strict=False):
        truth |= {f"variance:{effect}:{name}": matrix[at] for name, at in ENTRIES.items()}
    (animal, pe, residual), more, model = PRIORS, {}, {}
    if kind == "student-t":
        more["dfs"] = dfs = 2 + generator.gamma(2, 10, 2)
        truth |= {"degrees_of_freedom:pe": dfs[0], "degrees_of_freedom:residual": dfs[1]}
        pe, residual = (one | {"distribution": kind} for one in (pe, residual))
    if kind == "serial":
        truth["autocorrelation:successive records"] = more["rho"] = generator.random()
        residual = residual | {"ar1": {"column": "time", "lag": GAP}}
    if kind == "effects on records":
        model["fixed"] = [{"term": "day", "traits": ["y"]}]
    population = Waves.random(generator, ANIMALS, matrices=matrices, **more)
    return population.config(gibbs, animal, pe, residual=residual, **model), truth, population


@pytest.mark.parametrize(
    ("sampler", "kind", "thin"),
    [
        ("single-site", "student-t", 4),
        ("single-site", "serial", 4),
        ("blocked", "effects on records", 3),
        ("collapsed", "normal", 8),
    ],
)
def test_calibration(sampler, kind, thin):
    generator, ranks = np.random.default_rng(list(f"{kind} {sampler}".encode())), []
    gibbs = {"sampler": sampler, "thin": thin, "draws_of": [f"a{one}" for one in WATCHED]}
    gibbs |= {"burn_in": 2 * thin, "iterations": (2 + DRAWS) * thin}
    for seed in range(DATA_SETS):
        config, truth, population = simulate(generator, kind, gibbs | {"seed": seed})
        results = genevalcli.run(config)
        ranks.append([(results.samples[name] < value).sum() for name, value in truth.items()])
        for animal in WATCHED:
            own = results.animal_draws.query(f"animal == 'a{animal}'")[["value_a", "value_p"]]
            ranks[-1] += (own < population.values[animal]).sum().tolist()
    assert_uniform(np.array(ranks), f"curves, {kind}, {sampler}")


def test_a_line_has_the_posterior_of_random_regression():
    population = Waves.random(np.random.default_rng(1), 30, LINE)
    config = population.config({"iterations": 2000, "thin": 1}, *PRIORS[:2], residual=PRIORS[2])
    linear = config["model"] | {"traits": "y", "covariates": ["time"]}
    slope = {"curve": {"column": "time", "degree": 1}}
    linear["random"] = {name: one | slope for name, one in linear["random"].items()}
    ours, theirs = (
        genevalcli.run(one).variance_components
        for one in (config, config | {"model": linear, "gibbs": {"chains": 1}})
    )
    assert (np.abs(ours.estimate - theirs.estimate) < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    assert (ours.mcse < 0.1 * ours.se).all()


def test_gompertz_curves_give_back_their_covariances(tmp_path):
    config = write_population(
        tmp_path, scenario="growth", animals=3000, years=10, seed=1, force=True
    )
    changes = ["method=gibbs", "gibbs={chains: 1, iterations: 900, thin: 1}", "report=false"]
    rows = genevalcli.run(config, overrides=changes).variance_components
    upper = np.triu_indices(3)
    truth = pd.Series(
        [*curves.GROWTH_GENETIC[upper], *curves.GROWTH_PERMANENT[upper], curves.WEIGHING_SD**2]
    )
    assert truth.between(rows.lower, rows.upper).sum() >= 11  # of 13 intervals of 95%
    assert (np.abs(rows.estimate - truth) < 3 * rows.se).all()
