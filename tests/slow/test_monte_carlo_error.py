"""Monte Carlo REML's reported error is its real one."""

import numpy as np
import pytest
from conftest import ROOT

import genevalcli

SETTINGS = ["blup.reliability=none", "reml.samples=40"]
FAMILIES = [
    ("configs/reml_three_traits.yaml", ["model.traits=[weight, muscle]"]),
    ("configs/reml.yaml", ["pedigree.groups={by: year}", "model.residual={by: sex, weights: age}"]),
    ("sample_data/beef/config.yaml", ["model.traits=weaning"]),
    ("sample_data/dairy/config.yaml", ["data.keep=lactation == 1"]),
    ("sample_data/trees/config.yaml", []),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), FAMILIES)
def test_errors_match_their_report(name, changes, tmp_path):
    def components(*more):
        config, overrides = ROOT / name, [*changes, *SETTINGS, *more]
        results = genevalcli.run(config, overrides=overrides, output=tmp_path)
        assert results.converged
        return results.variance_components

    exact = components()
    runs = [components("reml.algorithm=monte-carlo", f"reml.seed={seed}") for seed in range(6)]
    errors = np.array([(one.estimate - exact.estimate) / one.mcse for one in runs])
    spread = np.sqrt(np.nanmean(errors**2))
    print(f"\n{name}: errors of {spread:.2f} times the reported one")
    assert 0.5 < spread < 1.6
    assert np.nanmax(np.abs(errors)) < 4.5
