"""Monte Carlo REML's reported error is its real one, and ranks change no result."""

import os
import sys

import numpy as np
import pytest
from conftest import ROOT
from numpy.testing import assert_allclose
from populations import Study
from ranked import finished, needs_mpi, on_ranks

import genevalcli
from genevalcli.cli.launch import joined
from genevalcli.equations import places, strips
from genevalcli.ranks import ALONE, launched_ranks

SETTINGS = ["blup.reliability=none", "reml.samples=40"]
FAMILIES = [
    ("reml_three_traits", ["model.traits=[weight, muscle]"]),
    ("reml", ["pedigree.groups={by: year}", "model.residual={by: sex, weights: age}"]),
    ("beef_maternal", ["model.traits=weaning"]),
    ("dairy_test_day", ["data.keep=lactation == 1"]),
    ("pigs_crossbred", []),
    ("trees_open_pollinated", []),
]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "changes"), FAMILIES)
def test_errors_match_their_report(name, changes, tmp_path):
    def components(*more):
        config, overrides = ROOT / f"configs/{name}.yaml", [*changes, *SETTINGS, *more]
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


def compare_with_one_rank():
    config = Study.random(1, animals=200, records=600).config(
        "reml", reml={"algorithm": "monte-carlo", "samples": 25}
    )
    config["pedigree"] = {"file": config["pedigree"].assign(kind=1), "groups": {"by": "kind"}}
    config["blup"] = {"reliability": "approximate"}
    together = genevalcli.run(config)
    launched_ranks.set(ALONE)
    alone = genevalcli.run(config)
    assert together.run["ranks"] == 2
    ours, theirs = together.variance_components, alone.variance_components
    assert (np.abs(ours.estimate - theirs.estimate) < 0.1 * theirs.se).all()
    assert_allclose(together.breeding_values.rel_y1, alone.breeding_values.rel_y1, atol=0.02)


@pytest.mark.slow
@needs_mpi
def test_ranks_draw_the_same_samples_as_one():
    found = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = finished(on_ranks(2, sys.executable, "-m", "mpi4py", __file__), env=found)
    assert (done.returncode, done.stdout) == (0, "compared\n"), done.stderr


if __name__ == "__main__":
    strips.LEAST_PER_STRIP, strips.FEW_LEVELS, places.PLACES_PER_PIECE = 10, 4, 1
    with joined(None) as ranks:
        if ranks.rank:
            ranks.serve()
        else:
            compare_with_one_rank()
            print("compared")
