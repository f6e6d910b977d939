"""The size of a scan's genome-wide test, and the coverage of its intervals and errors."""

import numpy as np
import pytest
from crosses import scan_config, simulated

import genevalcli

pytestmark = pytest.mark.slow
COVARIATES = {"fixed": ["sex"], "covariates": ["age"]}


def null_p_values(cross, algorithm, selective, crosses, **settings):
    """Skewed traits without a locus. A covariate follows a marker, and typing may follow them."""
    found = []
    for seed in range(crosses):
        tables, generator = simulated(cross, seed, 120, 12, 3), np.random.default_rng([7, seed])
        records, genotypes = tables["records"], tables["genotypes"]
        noise = generator.gamma(4, size=len(records))
        records["age"] += 8 * (genotypes.D1M2 == "A")
        records["weight"] = noise + 5 * (records.sex == "M") + 0.5 * records.age
        if selective:
            genotypes.iloc[np.argsort(np.abs(noise - np.median(noise)))[:80], 1:] = "-"
        more = {"algorithm": algorithm, "permutations": 39, "seed": seed, "step": 10} | settings
        found.append(
            genevalcli.run(scan_config(cross, tables, COVARIATES, **more)).qtl_peaks.p_value.min()
        )
    return np.array(found)


@pytest.mark.parametrize("selective", [False, True])
@pytest.mark.parametrize(("cross", "algorithm"), [("backcross", "em"), ("f2", "haley-knott")])
def test_the_permutation_test_has_its_size(cross, algorithm, selective):
    found = null_p_values(cross, algorithm, selective, 400)
    for level in (0.05, 0.25, 0.5):
        share = np.mean(found <= level)
        print(f"{cross}, {algorithm}, selective {selective}: {share:.3f} at {level}")
        assert abs(share - level) < 3 * np.sqrt(level * (1 - level) / len(found))


def test_without_strata_selective_typing_inflates_haley_knott():
    share = np.mean(null_p_values("f2", "haley-knott", True, 100, strata="none") <= 0.05)
    print(f"Without strata: {share:.3f} at 0.05")
    assert share > 0.2


@pytest.mark.parametrize("cross", ["backcross", "f2"])
def test_the_intervals_hold_the_locus_and_its_effect(cross):
    held = []
    for seed in range(400):
        tables = simulated(cross, seed, 100, 11, 1)
        peak = genevalcli.run(scan_config(cross, tables, COVARIATES, step=1)).qtl_peaks.iloc[0]
        truth = tables["true_qtl"].iloc[0]
        held.append(
            [
                peak.lod_lower <= truth.position <= peak.lod_upper,
                peak.bayes_lower <= truth.position <= peak.bayes_upper,
                abs(peak.additive - truth.additive) <= 1.96 * peak.se_additive,
            ]
        )
    lod, bayes, effect = np.mean(held, axis=0)
    print(f"{cross}: LOD interval {lod:.3f}, Bayes interval {bayes:.3f}, effect {effect:.3f}")
    error = np.sqrt(0.95 * 0.05 / len(held))
    assert min(lod, bayes) > 0.95 - 3 * error
    assert abs(effect - 0.95) < 3 * error
