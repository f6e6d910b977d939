"""What follows a chain, with every kind of term, pedigree and trait."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from populations import Study
from scenarios import PEDIGREES, Scenario

import genevalcli
from genevalcli.chains import pool
from genevalcli.inference.posterior.comparison import Comparison
from genevalcli.inference.posterior.reweighting import reweight

pytestmark = pytest.mark.slow

ASKED = {"interval": 0.9, "above": 0, "top_share": 0.2, "checks": True, "scores": True}
SHORT = {"iterations": 70, "burn_in": 10, "thin": 1, "chains": 2, "score_draws": 50}


def in_files(settings, folder, numbers):
    if isinstance(settings, pd.DataFrame):
        settings.to_csv(path := folder / f"{next(numbers)}.csv", index=False)
        return str(path)
    if isinstance(settings, dict):
        return {key: in_files(one, folder, numbers) for key, one in settings.items()}
    if isinstance(settings, list):
        return [in_files(one, folder, numbers) for one in settings]
    return settings


def assert_scored_alike_later(config, folder, monkeypatch):
    """The chains need not have converged for the two ways to the scores to agree."""
    monkeypatch.setattr(pool.Pool, "converged", True)
    config = in_files(config, folder, count())
    asked = genevalcli.run(config | {"gibbs": config["gibbs"] | ASKED}, output=folder / "asked")
    genevalcli.run(config, output=folder / "plain")
    assert asked.predictive_checks.notna().all(axis=None)
    table = Comparison([folder / "asked", folder / "plain"]).table.to_pandas()
    assert table[["dic", "loo"]].notna().all(axis=None)
    assert_allclose(*table[["log_marginal", "dic", "loo"]].to_numpy(), atol=0.01)
    assert reweight(folder / "plain", {"residual": {"half_t": {}}}).effective >= 1


@pytest.mark.parametrize("seed", range(len(PEDIGREES)))
def test_at_given_variances(seed):
    scenario = Scenario(seed)
    chains = {"iterations": 600, "burn_in": 100, "thin": 1, "chains": 2, "sampler": "collapsed"}
    results = genevalcli.run(scenario.config("gibbs", given=True, gibbs=ASKED | chains))
    reml = genevalcli.run(scenario.config("reml", given=True))
    scores = results.run["posterior"]["scores"]
    assert scores["log_marginal"] == pytest.approx(reml.run["log_likelihood"], abs=1e-5)
    exact, found = (
        one.set_index("animal") for one in (reml.breeding_values, results.animal_posteriors)
    )
    for name in (one.removeprefix("ebv") for one in exact if one.startswith("ebv")):
        for column, distance in (("lower", -1.645), ("median", 0), ("upper", 1.645)):
            gaps = (found[column + name] - exact["ebv" + name]) / exact["se" + name]
            assert_allclose(gaps, distance, atol=0.33)


@pytest.mark.parametrize("seed", range(len(PEDIGREES)))
def test_with_estimated_variances(seed, tmp_path, monkeypatch):
    config = Scenario(seed).config("gibbs", gibbs=SHORT | {"sampler": "single-site"})
    assert_scored_alike_later(config, tmp_path, monkeypatch)


@pytest.mark.parametrize("first", ["gaussian", "binary", "count"])
def test_with_an_ordinal_trait_beside_another(first, tmp_path, monkeypatch):
    config = Study.random(1, traits=2).config("gibbs", gibbs=SHORT | {"sampler": "collapsed"})
    data, ordinal = config["data"], {"name": "y2", "type": "ordinal", "categories": [13, 14, 15]}
    data["y2"] = np.clip(data.y2 // 2, 13, 15).astype("Int64")
    if first != "gaussian":
        data["y1"] = np.clip(data.y1 // 1 - 27, 0, 1 if first == "binary" else None).astype("Int64")
    config["model"]["traits"] = [{"name": "y1", "type": first}, ordinal]
    assert_scored_alike_later(config, tmp_path, monkeypatch)


def test_the_errors_of_the_scores_are_their_spread_over_seeds():
    config = Study.random(1, traits=2, records=100).config("gibbs")
    asked = {"scores": True, "score_draws": 100, "sampler": "single-site", "chains": 2}
    asked |= {"iterations": 20_000, "thin": 40}
    runs = (genevalcli.run(config | {"gibbs": asked | {"seed": seed}}) for seed in range(16))
    scores = pd.DataFrame([one.run["posterior"]["scores"] for one in runs])
    ratios = {
        name: scores[name].std() / scores[f"{name}_error"].mean()
        for name in ("log_marginal", "loo", "dic", "conditional_dic")
    }
    assert all(0.5 < one < 1.6 for one in ratios.values()), ratios
