"""Monte Carlo errors are honest, and the samplers agree on every kind of term."""

import numpy as np
import pandas as pd
import pytest
from populations import Study
from scenarios import PEDIGREES, Scenario
from scipy import stats

import genevalcli

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")]


def moving_rows(results):
    rows = pd.concat([results.variance_components, results.genetic_parameters], ignore_index=True)
    return rows[rows.mcse.notna()]


@pytest.mark.parametrize("binary", [False, True], ids=["gaussian", "binary"])
@pytest.mark.parametrize("sampler", ["single-site", "blocked", "collapsed"])
def test_the_spread_of_means_over_seeds_is_the_reported_error(sampler, binary):
    config = Study.random(1, animals=500, records=600).config("gibbs")
    if binary:
        config["data"]["y1"] = 1 * (config["data"].y1 > 28.5)
        config["model"] |= {"traits": [{"name": "y1", "type": "binary"}], "fixed": "sex"}
    gibbs = {"sampler": sampler, "target_ess": 200, "chains": 2}
    runs = [
        moving_rows(genevalcli.run(config | {"gibbs": gibbs | {"seed": seed}}))
        for seed in range(20)
    ]
    reported = np.sqrt(np.mean([one.mcse**2 for one in runs], axis=0))
    ratios = np.std([one.estimate for one in runs], axis=0, ddof=1) / reported
    print(f"\n{sampler}: spread over reported error {ratios.min():.2f} to {ratios.max():.2f}")
    low, high = np.sqrt(stats.chi2.interval(0.999, 19)) / np.sqrt(19)
    assert low < ratios.min() and ratios.max() < high


@pytest.mark.parametrize("seed", range(len(PEDIGREES)))
def test_the_samplers_agree_with_any_term_and_trait(seed):
    scenario = Scenario(seed, size=220, files=False, classes=False, weights=False)
    config, records = scenario.config("gibbs"), scenario.records
    kind, animal = seed % 4, config["model"]["random"]["animal"]
    scaled = (records.y1 - records.y1.mean()) / records.y1.std()
    first = [
        {"type": "ordinal", "categories": [0, 1, 2]},
        {"type": "censored", "indicator": "alive", "side": "right"},
        {"type": "count"},
        {},
    ][kind]
    records["alive"] = 1 * (scaled > 0.6)
    records["y1"] = [
        np.digitize(scaled, [-0.5, 0.5]),
        np.minimum(scaled, 0.6),
        np.random.default_rng(seed).poisson(np.exp(1 + 0.7 * scaled)),
        scaled,
    ][kind]
    config["model"]["traits"] = [first | {"name": "y1"}, *scenario.traits[1:]]
    if kind % 2:
        config["model"]["residual"] |= {"distribution": "student-t", "df": 5}
    if kind == 3 and scenario.tables:
        animal |= {"distribution": "student-t", "df": 5}
    for part in config["model"]["random"].values():
        part["prior"] = {"half_t": {"df": 8}}

    lengths = {"single-site": 20_000, "blocked": 6_000, "collapsed": 5_000}
    runs = [
        genevalcli.run(
            config | {"gibbs": {"sampler": name, "iterations": length, "chains": 1, "thin": 2}}
        )
        for name, length in lengths.items()
    ]
    reference = moving_rows(runs[-1])
    for results in runs[:-1]:
        rows = moving_rows(results)
        gaps = (rows.estimate - reference.estimate).abs() / np.hypot(rows.mcse, reference.mcse)
        shifts = scenario.reported(results, "ebv") - scenario.reported(runs[-1], "ebv")
        shifts = np.abs(shifts / scenario.reported(runs[-1], "se"))
        print(
            f"\n{scenario.kind}, {results.run['sampler']}: {gaps.max():.1f} errors, "
            f"{shifts.max():.2f} SD; "
            f"effective sizes {rows.ess.min():.0f} and {reference.ess.min():.0f}"
        )
        assert gaps.max() < 4.5 and shifts.max() < 0.5
