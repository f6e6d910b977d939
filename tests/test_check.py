import json

import numpy as np
import pandas as pd
import pytest
from processes import SAMPLE

import genevalcli
from genevalcli import machine
from genevalcli.checking.findings import check
from genevalcli.checking.summary import summarise_check
from genevalcli.linalg.cholesky import Factor


def herds(**changes):
    """Herds a and b share the sire s1, b and c the granddam g. Herd d has only its own sire."""
    rows = [
        ("d1", 0, "g"), ("d2", 0, "g"), ("a1", "s1", 0), ("a2", "s1", 0), ("a3", "s1", 0),
        ("b1", "s1", "d1"), ("b2", "s1", 0), ("c1", "s2", "d2"), ("e1", "s3", 0), ("e2", "s3", 0),
    ]  # fmt: skip
    pedigree = pd.DataFrame(rows, columns=["animal", "sire", "dam"]).astype(str)
    data = pedigree[2:].assign(herd=list("aaabbcdd"), y=np.arange(8.0))
    random = {"animal": {"relationship": "pedigree", "variance": 1}}
    model = {"traits": "y", "fixed": ["herd"], "random": random, "residual": {"variance": 2}}
    return {"pedigree": pedigree, "data": data, "model": model | changes, "method": "blup"}


def test_the_structure_of_a_small_population():
    found = check(herds())
    assert found["fixed"] == {
        "herd": {
            "levels": 4, "smallest": 1, "median": 2, "largest": 3, "single_record_levels": 1,
            "connected_sets": 2, "disconnected_levels": 1, "disconnected_records": 2,
            "first_disconnected": ["d"],
        }
    }  # fmt: skip
    assert found["pedigree"] == {
        "animals": 14, "founders": 4, "one_parent_known": 8, "both_parents_known": 2,
        "generations": 2, "mean_inbreeding": 0,
        "mean_complete_generations": pytest.approx(2 / 14),
        "mean_equivalent_generations": pytest.approx((8 * 0.5 + 2 * 1.25) / 14),
    }  # fmt: skip
    assert "'herd' falls into 2 sets" in summarise_check(found)


def test_without_a_pedigree_only_shared_sires_connect_herds():
    config = herds(random={"sire": {"variance": 1}})
    del config["pedigree"]
    found = check(config)
    assert found["fixed"]["herd"]["first_disconnected"] == ["c", "d"]
    assert (found["random"]["sire"]["levels"], found["random"]["sire"]["largest"]) == (3, 5)


def test_check_prints_what_a_run_counts_and_writes_nothing(geneval, invoke, tmp_path):
    done = geneval("check", SAMPLE, "--json", "-o", "out", "--threads", 1)
    assert done.returncode == 0 and not list(tmp_path.iterdir())
    found = json.loads(done.stdout)
    assert geneval("run", SAMPLE, "-o", "out", "--threads", 1).returncode == 0
    record = json.loads((tmp_path / "out/run.json").read_text())
    assert found["counts"] == record["counts"]
    assert 0.5 < found["memory_bytes"] / record["peak_memory_bytes"] < 2
    assert invoke("check", SAMPLE, "--set", "model.traits=wieght").returncode == 2


@pytest.mark.parametrize("method", ["reml", "gibbs"])
def test_check_solves_nothing_and_says_when_a_run_would_not_fit(monkeypatch, tmp_path, method):
    def forbid_large(self, analysis, create=Factor.__init__):
        assert len(analysis.position) < 3000  # The rank of the fixed effects needs a small one.
        create(self, analysis)

    monkeypatch.setattr(Factor, "__init__", forbid_large)
    options = {"output": tmp_path, "overrides": [f"method={method}"]}
    assert check(SAMPLE, **options)["fits"]
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(machine.held_memory() >> 21))
    found = check(SAMPLE, **options)
    assert not found["fits"] and "would be refused here" in found["warnings"][-1]
    with pytest.raises(genevalcli.InputError, match="GB is available"):
        genevalcli.run(SAMPLE, **options)
