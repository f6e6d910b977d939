"""Simulation-based calibration of the QTL sampler, and its chains on several ranks."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from loci import DEFAULTS, PRIORS, SHAPES, SmallCross
from ranked import finished, needs_mpi, on_ranks
from scipy import stats
from test_calibration import DRAWS, assert_uniform

import genevalcli

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")]
MAP = {"1": [0, 12, 12, 35, 60], "2": [0, 40]}
INDIVIDUALS, DATA_SETS, THIN = 50, 150, 30
EXPECTED, MOST = 2, 5


def label_free(loci, variance):
    """Loci are rows of chromosome, position and effects."""
    first = loci[loci[:, 0] == 1]
    largest = loci[np.abs(loci[:, 2]).argmax(), :2] @ [100, 1] if len(loci) else 0
    return [
        variance,
        len(loci),
        len(first),
        largest,
        *first[:, 1:].sum(axis=0),
        *(loci[:, 2:] ** 2).sum(axis=0),
    ]


@pytest.mark.parametrize("number", ["one", "unknown"])
@pytest.mark.parametrize("gametes", [1, 2])
def test_calibration(gametes, number):
    generator, ranks = np.random.default_rng([gametes, len(number)]), []
    prior = stats.poisson(EXPECTED).pmf(range(MOST + 1))
    settings = {"expected_loci": EXPECTED, "most_loci": MOST} if number == "unknown" else {}
    for seed in range(DATA_SETS):
        count = generator.choice(MOST + 1, p=prior / prior.sum()) if settings else 1
        line = generator.uniform(0, 100, count)
        places = np.column_stack([1 + (line > 60), line - 60 * (line > 60)])
        sds = [PRIORS["additive_sd"], PRIORS["dominance_sd"]][:gametes]
        effects = generator.normal(0, sds, (count, gametes))
        variance = PRIORS["residual_df"] * 2 / generator.chisquare(PRIORS["residual_df"])
        loci = [(f"{name:.0f}", at) for name, at in places]
        cross = SmallCross(gametes, MAP).simulate(generator, INDIVIDUALS, loci, effects, variance)
        if seed % 2:  # Only the extremes are typed.
            residuals = cross.records.y - np.polyval(
                np.polyfit(*cross.records[["x", "y"]].T.values, 1), cross.records.x
            )
            cross.calls[np.argsort(residuals.abs())[: INDIVIDUALS // 2]] = -1

        gibbs = {"chains": 1, "seed": seed, "thin": THIN, "burn_in": 4 * THIN}
        gibbs["iterations"] = (4 + DRAWS) * THIN
        config = cross.config(["x"], gibbs, loci=number, residual_scale=2, **settings)
        results = genevalcli.run(config)
        drawn = results.qtl_draws.iloc[:, 2:].to_numpy(float)
        samples = results.samples[["iteration", "residual_variance:y"]].to_numpy()
        found = [label_free(drawn[drawn[:, 0] == at, 1:], own) for at, own in samples]
        found = np.array([label_free(np.column_stack([places, effects]), variance), *found])
        found += 1e-9 * generator.normal(size=found.shape)  # This breaks ties.
        ranks.append((found[1:] < found[0]).sum(axis=0))
    assert_uniform(np.array(ranks), f"{number} QTL, {['backcross', 'F2'][gametes - 1]}")


def loci_found(shape, normal_scores):
    """In crosses without a locus: the mean number, and the likeliest chromosome's probability."""
    found = []
    for seed in range(30):
        cross = SmallCross(2, {name: [0, 50, 100] for name in "12345"})
        cross.simulate(np.random.default_rng(seed), 150, [], [], 1, 0.1)
        cross.records["y"] = shape(cross.records.y - cross.records.x - 10)
        gibbs = {"chains": 1, "iterations": 400, "burn_in": 100, "thin": 2}
        results = genevalcli.run(cross.config(["x"], gibbs, normal_scores, **DEFAULTS))
        found.append([results.samples["loci:y"].mean(), results.qtl_chromosomes.probability.max()])
    return np.array(found).T


def test_under_defaults_no_shape_gives_more_loci_than_a_normal_trait_does():
    def described(label, shape, normal_scores):
        numbers, likeliest = loci_found(shape, normal_scores)
        print(f"{label}: {numbers.mean():.2f} loci, {np.sum(likeliest > 0.9)} crosses over 0.9")
        return numbers

    normal = described("normal, as it is", np.positive, False)
    for name, shape in SHAPES.items():
        excess = described(name, shape, True) - normal
        assert excess.mean() < 3 * stats.sem(excess)
        assert described(f"{name}, as it is", shape, False).mean() > normal.mean() + 1


@needs_mpi
def test_ranks_share_the_chains_and_change_no_draw(root, tmp_path):
    config = root / "configs/qtl_posterior.yaml"
    command = sys.executable, "-m", "genevalcli", "run", config, "--output", tmp_path / "shared"
    done = finished(on_ranks(3, *command))
    assert done.returncode == 0, done.stderr
    assert json.loads((tmp_path / "shared/run.json").read_text())["ranks"] == 3
    alone = genevalcli.run(config, output=tmp_path / "alone")
    for name in alone:
        pd.testing.assert_frame_equal(
            *(pd.read_csv(tmp_path / one / f"{name}.csv") for one in ("shared", "alone"))
        )
