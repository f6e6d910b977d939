"""The two-step method on many simulated herds: its bias, its intervals, and awkward records."""

import numpy as np
import pandas as pd
import pytest
from growth import CURVES, growth_config

import genevalcli
from genevalcli.simulation.curves import GROWTH_GENETIC, GROWTH_MEANS, GROWTH_PERMANENT

pytestmark = pytest.mark.slow

UPPER = np.triu_indices(3)
TRUTH = np.concatenate([GROWTH_GENETIC[UPPER], GROWTH_PERMANENT[UPPER], [144]])


def half_sibs(sires, progeny):
    sire = np.arange(sires * progeny) // progeny
    return sire, pd.DataFrame({"id": 1 + np.arange(len(sire)), "sire": 1001 + sire, "dam": 0})


def gompertz_config(seed, records, dfs):
    """Sixty sires with ten calves each. `dfs` are of the individual effects and the residual."""
    generator, (sire, pedigree) = np.random.default_rng(seed), half_sibs(60, 10)

    def draw(matrix, count, df=None):
        normals = generator.multivariate_normal(np.zeros(len(matrix)), matrix, count)
        return normals * (np.sqrt(df / generator.chisquare(df, (count, 1))) if df else 1)

    theta = GROWTH_MEANS + draw(GROWTH_GENETIC / 4, 60)[sire] + draw(0.75 * GROWTH_GENETIC, 600)
    theta += draw(GROWTH_PERMANENT, 600, dfs[0])
    animal, visit = np.divmod(np.arange(600 * records), records)
    age = (visit + generator.random(len(visit))) * 900 / records
    weight = CURVES["gompertz"][0](age, *np.exp(theta[animal]).T)
    weight += draw([[144]], len(age), dfs[1])[:, 0]
    own, residual = ({"distribution": "student-t", "df": df} if df else {} for df in dfs)
    random = {"animal": {"column": "id", "relationship": "pedigree"}, "pe": {"column": "id"} | own}
    data = pd.DataFrame({"id": 1 + animal, "age": age, "weight": weight})
    config = growth_config(pedigree, data, fixed=[], random=random, residual=residual)
    return config | {"reml": {"samples": 45}}


@pytest.mark.parametrize(
    ("records", "dfs", "replicates"), [(10, (0, 0), 150), (4, (0, 0), 150), (10, (5, 4), 40)]
)
def test_true_covariances_lie_within_their_intervals(records, dfs, replicates):
    """With -s, this prints the figures of docs/curves-two-step.md."""
    tables = [
        genevalcli.run(gompertz_config(seed, records, dfs)).variance_components
        for seed in range(replicates)
    ]
    estimates, errors = (np.array([one[name] for one in tables]) for name in ("estimate", "se"))
    covered = np.ma.masked_array(np.abs(estimates - TRUTH) < 1.96 * errors, np.isnan(errors))
    # A variance near its bound is pushed up by it, so the sums are the test of linearising.
    sums, true = (
        np.concatenate([one[..., [0, 3, 5]] + one[..., [6, 9, 11]], one[..., 12:]], axis=-1)
        for one in (estimates, TRUTH)
    )
    ratios = np.hstack([estimates[:, :6][:, [0, 3, 5]] / TRUTH[[0, 3, 5]], sums / true])
    print(
        f"\n{records} records, df {dfs}: genetic and all covered",
        covered[:, :6].mean(),
        covered.mean(),
    )
    print(ratios.mean(axis=0).round(3), (ratios.std(axis=0) / np.sqrt(replicates)).round(3))
    assert covered[:, :6].mean() > 0.92 and covered.mean() > 0.92
    noise = 3 * ratios.std(axis=0) / np.sqrt(replicates)
    assert (np.abs(ratios.mean(axis=0) - 1) < noise + (0.01 if records == 10 else 0.1)).all()


def awkward_config(seed):
    """Few and unbalanced records, and variances that are large, or zero."""
    generator, (sire, pedigree) = np.random.default_rng(seed), half_sibs(12, 8)
    shape = list(CURVES)[seed % len(CURVES)]
    function, typical, last = CURVES[shape]
    sds = generator.choice([0.05, 0.15, 0.3]) * (generator.random(3) > 0.2)
    sds[1] *= 0.3 if shape in ("brody", "von-bertalanffy") else 1
    share = generator.choice([0, 0.3, 1]) / 4
    logs = np.sqrt(share) * generator.normal(size=(12, 3))[sire]
    logs = sds * (logs + np.sqrt(1 - share) * generator.normal(size=(96, 3)))
    animal = np.repeat(np.arange(96), generator.integers(1, generator.choice([5, 7, 13]), 96))
    age = 1 + np.round(last * generator.random(len(animal)) * generator.uniform(0.4, 1, 96)[animal])
    true = function(age, *(typical * np.exp(logs[animal])).T)
    weight = generator.normal(true, generator.choice([0.01, 0.04, 0.1]) * true.mean())
    data = pd.DataFrame({"id": 1 + animal, "sex": animal % 2, "age": age, "weight": weight})
    return growth_config(pedigree, data, {"shape": shape})


# These have 2.5 records an animal and SDs of 0.3. Left alone, their mature weights grow for ever.
RUNAWAYS = (122, 151)


@pytest.mark.parametrize("seed", RUNAWAYS)
def test_a_search_that_runs_off_is_refused(seed):
    with pytest.raises(genevalcli.InputError, match="ran off"):
        genevalcli.run(awkward_config(seed))


def test_awkward_fits_converge():
    seeds = [seed for seed in range(180) if seed not in RUNAWAYS]
    records = [genevalcli.run(awkward_config(seed)).run for seed in seeds]
    iterations = [one["iterations"] for one in records]
    print("\niterations", np.percentile(iterations, [50, 90, 100]))
    assert [seed for seed, one in zip(seeds, records, strict=True) if not one["converged"]] == []
    assert np.median(iterations) <= 10


def test_steps_that_go_back_and_forth_are_shortened():
    config = awkward_config(1013)
    config["data"].loc[[37, 41, 83, 211, 577], "weight"] *= 3
    assert genevalcli.run(config).run["iterations"] < 30


def test_blunders_under_heavy_tails_do_not_bend_the_starting_curves():
    config = awkward_config(1021)
    clean = genevalcli.run(config).individual_curves
    config["data"].loc[[4, 15, 31, 107, 192], "weight"] *= 10
    config["model"]["residual"] = {"distribution": "student-t", "df": 4}
    found = genevalcli.run(config).individual_curves
    assert (np.abs(found.log_A - clean.log_A) < 3 * found.se_log_A).all()
