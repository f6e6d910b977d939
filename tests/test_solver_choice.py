import pytest
from conftest import ROOT
from populations import Study

import genevalcli
from genevalcli import ConvergenceWarning, InputError, machine
from genevalcli.engines import blup


def test_small_problems_are_solved_directly():
    assert (
        genevalcli.run(Study.random(1).config("blup", blup={"reliability": "none"})).run["solver"]
        == "direct"
    )


def test_without_the_memory_auto_iterates_and_the_rest_is_refused(monkeypatch, tmp_path):
    for module in (blup, machine):
        monkeypatch.setattr(module, "available_memory", lambda: 1000)
    config = ROOT / "configs/blup.yaml"
    record = genevalcli.run(config, output=tmp_path).run
    assert (record["solver"], record["reliability"]) == ("pcg", "none")
    assert "Reliabilities were left out" in record["warnings"][0]
    for setting in ("blup.reliability=exact", "blup.solver=direct", "method=reml"):
        with pytest.raises(InputError, match="GB is available"):
            genevalcli.run(config, output=tmp_path, overrides=[setting])


def test_an_unfinished_iterative_solve_does_not_count_as_converged():
    config = Study.random(1).config("blup", blup={"solver": "pcg", "max_iterations": 3})
    with pytest.warns(ConvergenceWarning, match="genetic SD out"):
        assert not genevalcli.run(config).converged
