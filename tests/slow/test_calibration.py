"""Simulation-based calibration: the truth's rank among the draws is uniform (Talts et al. 2018)."""

import numpy as np
import pytest
from populations import Study
from scipy import stats

import genevalcli

pytestmark = pytest.mark.slow
DATA_SETS = 500


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
@pytest.mark.parametrize("traits", [1, 2])
def test_the_single_site_sampler_is_calibrated(traits):
    generator = np.random.default_rng(traits)
    df, scale = traits + 4, 0.7 * np.eye(traits) + 0.3
    upper = np.triu_indices(traits)
    ranks = []
    for seed in range(DATA_SETS):
        truth = [
            np.atleast_2d(stats.invwishart(df, df * scale).rvs(1, generator)) for _ in range(3)
        ]
        study = Study.random(seed, traits, animals=20, records=40, truth=truth)
        settings = {"iterations": 5450, "burn_in": 500, "thin": 50, "chains": 1, "seed": seed}
        config = study.config("gibbs", gibbs=settings)
        for part in (*config["model"]["random"].values(), config["model"]["residual"]):
            part["prior"] = {"scale": scale, "df": df}
        draws = genevalcli.run(config).samples.filter(regex="^variance:")
        ranks.append((draws < np.concatenate([matrix[upper] for matrix in truth])).sum())

    counts = [np.bincount(column // 10, minlength=10) for column in np.array(ranks).T]
    p_values = stats.chisquare(counts, axis=1).pvalue
    print(f"\n{traits} traits: smallest of {len(p_values)} p-values {p_values.min():.3f}")
    assert p_values.min() > 0.01 / len(p_values)
