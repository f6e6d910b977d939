import subprocess
import sys

import pytest
from conftest import SHARED
from populations import parameter

import genevalcli

pytestmark = pytest.mark.slow


def test_groups_remove_the_bias_of_unknown_parents_under_selection(tmp_path):
    simulator = SHARED / "bench/simulate.py"
    if not simulator.exists():
        pytest.skip(f"the benchmark simulator is not at {simulator}")
    subprocess.run([sys.executable, simulator, "100000", tmp_path], check=True)
    random = {"animal": {"relationship": "pedigree"}}
    config = {
        "pedigree": tmp_path / "pedigree.csv",
        "data": tmp_path / "records.csv",
        "model": {"traits": "y1", "fixed": ["hys", "sex"], "covariates": "age", "random": random},
        "method": "reml",
    }
    plain, grouped = (
        genevalcli.run(config),
        genevalcli.run(config, overrides=["pedigree.groups.by=year"]),
    )
    print(f"\nHeritability {parameter(plain, 'heritability')[0]:.4f} without groups", end=" ")
    print(f"and {parameter(grouped, 'heritability')[0]:.4f} with")
    assert list(plain.variance_components.estimate) == pytest.approx([22.0201, 75.9244], abs=1e-4)
    assert "groups" in plain.run["warnings"][0]
    assert parameter(grouped, "heritability") == pytest.approx(0.30, abs=0.01)
