import re

import pytest
from conftest import ROOT
from populations import Study

import genevalcli
from genevalcli import ConvergenceWarning, InputError, machine

HELD = 250_000_000


def test_small_problems_are_solved_directly():
    assert (
        genevalcli.run(Study.random(1).config("blup", blup={"reliability": "none"})).run["solver"]
        == "direct"
    )


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Run the three-trait example with so many bytes to spare."""

    def with_memory(spare, *overrides):
        with monkeypatch.context() as patch:
            patch.setattr(machine, "_memory_in_use", lambda: (HELD, HELD))
            patch.setattr(machine, "granted_memory", lambda: [HELD + int(spare)])
            config = ROOT / "configs/blup.yaml"
            return genevalcli.run(config, output=tmp_path, overrides=overrides, threads=1).run

    return with_memory


def test_without_the_memory_auto_iterates_and_the_rest_is_refused(run):
    record = run(2.5e6)
    assert (record["solver"], record["reliability"]) == ("pcg", "approximate")
    assert "Reliabilities are approximate. Exact ones would need" in record["warnings"][0]
    for setting in ("blup.reliability=exact", "blup.solver=direct"):
        with pytest.raises(InputError, match=r"GB is available.*solver: pcg.*% of the animals"):
            run(2.5e6, setting)


@pytest.mark.parametrize(
    ("setting", "job"),
    [("method=blup", "iterative solver"), ("method=reml", "REML"), ("method=gibbs", "Gibbs")],
)
def test_every_engine_refuses_what_cannot_fit(run, tmp_path, setting, job):
    with pytest.raises(InputError, match=rf"{job}.* needs about 0\.\d+ GB, and 0\.25 GB is"):
        run(1e6, setting)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
def test_the_number_of_chains_that_a_refusal_suggests_is_the_most_that_fit(run):
    short = ["method=gibbs", "gibbs.iterations=40", "gibbs.burn_in=0"]
    with pytest.raises(InputError) as refusal:
        run(7e7, *short, "gibbs.chains=1000")
    most = int(re.search(r"`gibbs.chains: (\d+)`", str(refusal.value))[1])
    assert run(7e7, *short, f"gibbs.chains={most}")["iterations"] == 40
    with pytest.raises(InputError, match="GB is available"):
        run(7e7, *short, f"gibbs.chains={most + 1}")


def test_an_unfinished_iterative_solve_does_not_count_as_converged():
    config = Study.random(1).config("blup", blup={"solver": "pcg", "max_iterations": 3})
    with pytest.warns(ConvergenceWarning, match="genetic SD out"):
        assert not genevalcli.run(config).converged
