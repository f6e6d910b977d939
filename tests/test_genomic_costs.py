"""Forecasts count the dense genomic matrices that are still to be made, and count them once."""

import numpy as np
import pytest
from genomic import Herd, genotype_table
from internals import model_of

import genevalcli
from genevalcli import InputError, machine
from genevalcli.checking import findings
from genevalcli.checking.findings import check
from genevalcli.engines import costs
from genevalcli.engines.blup import BlupOptions, blup
from genevalcli.genomic.blending import GenomicMatrix
from genevalcli.model.dense import PartlyDense

COUNT = 3000
MATRIX = 8 * COUNT**2


def config_of(count, method="blup", **more):
    generator, ids = np.random.default_rng(0), np.char.add("a", np.arange(count).astype(str))
    table = genotype_table(ids, generator.integers(3, size=(count, 60)))
    records = table[["animal"]].assign(y=generator.normal(size=count))
    animal = {"relationship": "genomic", "variance": 0.4}
    model = {"traits": "y", "random": {"animal": animal}, "residual": {"variance": 0.6}}
    return {"genotypes": {"file": table}, "data": records, "model": model, "method": method} | more


@pytest.fixture
def memory(monkeypatch):
    """Nothing is held, and no G may be formed. Returns a way to set the bytes available."""
    monkeypatch.setattr(machine, "_memory_in_use", lambda: (0, 0))
    monkeypatch.setattr(findings, "peak_memory", lambda: 0)
    monkeypatch.setattr(GenomicMatrix, "dense", lambda _: pytest.fail("G was formed"))
    return lambda size: monkeypatch.setattr(machine, "granted_memory", lambda: [int(size)])


def test_check_counts_the_matrices_once(memory):
    def matrices(method, **more):
        return check(config_of(COUNT, method, **more), threads=1)["memory_bytes"] / MATRIX

    assert 5 < matrices("blup") < 6.5  # Four, and the factor of the equations.
    assert 2 < matrices("reml") < 2.2  # Fast REML has G and one factor.
    assert 5 < matrices("reml", blup={"solver": "pcg"}) < 6.5
    one, four = (
        matrices("gibbs", gibbs={"chains": chains, "sampler": "single-site", "iterations": 2000})
        for chains in (1, 4)
    )
    assert 9.5 < one < four < one + 0.5


def test_auto_collapses_where_a_sweep_would_not_fit(memory):
    config = config_of(COUNT, "gibbs", gibbs={"chains": 1, "iterations": 20_000})
    assert check(config)["solver"] == "single-site"
    memory(9 * MATRIX)
    found = check(config)
    assert (found["solver"], found["fits"]) == ("collapsed", True)


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["blocked", "collapsed"])
def test_joint_draws_list_no_dense_inverse(monkeypatch, sampler):
    monkeypatch.delattr(PartlyDense, "precision")
    config = config_of(30, "gibbs", gibbs={"sampler": sampler, "iterations": 8, "thin": 1})
    assert genevalcli.run(config).samples.notna().all(axis=None)


def test_a_run_is_refused_before_it_forms_g(memory):
    memory(4.5 * MATRIX)
    config = config_of(COUNT, blup={"reliability": "exact"})
    assert not check(config)["fits"]
    with pytest.raises(InputError, match=r"Factorising these equations needs about 0\.37 GB"):
        genevalcli.run(config)


def test_fast_reml_is_refused_at_once_if_its_last_solve_would_be(memory):
    memory(3 * MATRIX)
    with pytest.raises(InputError, match="The iterative solver needs about"):
        genevalcli.run(config_of(COUNT, "reml", blup={"solver": "pcg"}))


def test_fast_reml_runs_in_the_memory_that_check_asks_for(monkeypatch):
    config = config_of(400, "reml", markers={"effects": False})
    monkeypatch.setattr(machine, "spare_memory", lambda: 3 * 8 * 400**2)
    assert genevalcli.run(config).run["converged"]


def test_what_has_been_made_is_not_counted():
    model = model_of(config_of(50))
    assert costs.unmade_cost(model).memory == 32 * 50**2
    _ = model.random[0].relationship.genomic.covariance
    assert costs.unmade_cost(model).memory == 24 * 50**2
    assert costs.unmade_cost(model, inverted=False) == costs.Cost(0, 0)
    blup(model, BlupOptions("direct", "none", 1))
    assert costs.unmade_cost(model) == costs.Cost(0, 0)


@pytest.mark.parametrize("core", ["none", "markers"])
def test_only_reliabilities_pay_for_the_diagonal_of_h(core, monkeypatch):
    herd = Herd()
    monkeypatch.setattr(genevalcli, "run", lambda config: check(config, threads=1)["seconds"])
    monkeypatch.setattr(costs, "ANCESTOR_SECONDS", 1.0)
    without, approximate = (
        herd.run({"core": core}, "single-step", pedigree=herd.pedigree, blup={"reliability": one})
        for one in ("none", "approximate")
    )
    columns = 2 * 50 if core == "none" else herd.calls.shape[1]
    assert without < 100 and approximate / (columns * 2 * 60 / 2.5) == pytest.approx(1, abs=0.05)
