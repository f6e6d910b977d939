"""Several ranks give one rank's results, once, and end together."""

import json
import os

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from processes import GENEVAL, SAMPLE, settings, tables
from ranked import after, finished, needs_mpi, on_ranks

import genevalcli
from genevalcli.cli.launch import joined
from genevalcli.io.checkpoint import CHECKPOINT
from genevalcli.ranks import ALONE

BLUP = settings(
    "method=blup", "blup.reliability=none", "model.random.animal.variance=30",
    "model.residual.variance=70",
)  # fmt: skip


@needs_mpi
def test_a_failure_on_one_rank_ends_all_and_the_run_resumes(tmp_path):
    arguments = ["run", SAMPLE, *BLUP, "--output", tmp_path]
    failing = """
import os
from genevalcli.equations.iteration import Iteration
multiply, calls = Iteration.multiply, []
def failing(self):
    calls.append(0)
    if len(calls) == 30 and self._equations.ranks.rank == 1:
        raise OSError("the node is on fire")
    return multiply(self)
Iteration.multiply = failing
import genevalcli.io.checkpoint as checkpoint
checkpoint.OVERHEAD, checkpoint.SECONDS_BETWEEN_COPIES = 1e9, 0
"""
    done = finished(on_ranks(2, *after(failing), *arguments, "--quiet"))
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "Error: the node is on fire (on rank 1). Add --resume to go on from here."
    ]
    assert (tmp_path / CHECKPOINT).exists() and not (tmp_path / "run.json").exists()

    done = finished(on_ranks(2, *GENEVAL, *arguments, "--resume"))
    assert done.returncode == 0 and done.stdout.count("Results are in") == 1
    record = json.loads((tmp_path / "run.json").read_text())
    alone = genevalcli.run(
        SAMPLE, output=tmp_path / "alone", overrides=[*BLUP[1::2], "blup.solver=pcg"]
    )
    assert record["ranks"] == 2 and record["iterations"] < alone.run["iterations"]
    values = pd.read_csv(tmp_path / "breeding_values.csv").ebv_weight
    assert_allclose(values, alone.breeding_values.ebv_weight, atol=1e-4)
    assert not (tmp_path / CHECKPOINT).exists()


@pytest.mark.parametrize("rank", [0, 1])
def test_without_mpi_several_ranks_are_refused_by_the_first(tmp_path, rank):
    command = [*after("import sys; sys.modules['mpi4py'] = None"), "run", SAMPLE, "-o", tmp_path]
    done = finished(
        command, env=os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": str(rank)}
    )
    assert not list(tmp_path.iterdir())
    if rank:
        assert (done.returncode, done.stderr) == (2, "")
    else:
        assert done.returncode == 2 and "4 ranks" in done.stderr and "geneval[mpi]" in done.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"},  # a batch script, which is one process
        {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},
        {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "1"},
        {"PMI_SIZE": "4", "PMI_RANK": "2", "GENEVAL_NO_MPI": "1"},
    ],
)
def test_one_process_stays_alone(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with joined(None) as ranks:
        assert ranks is ALONE


@pytest.mark.parametrize("name", ["beef", "dairy", "pigs", "trees"])
def test_a_model_that_is_parked_on_disk_gives_the_same_results(root, monkeypatch, tmp_path, name):
    asked = ["inference.tests=true", "inference.residuals=true", "reml.max_iterations=2"]
    config = root / "sample_data" / name / "config.yaml"
    with pytest.warns(genevalcli.ConvergenceWarning):
        held = genevalcli.run(config, output=tmp_path / "held", overrides=asked)
        monkeypatch.setattr("genevalcli.evaluation.LEAST_PARKED", 0)
        monkeypatch.setattr("genevalcli.evaluation.ranks_for", lambda _: 2)
        parked = genevalcli.run(config, output=tmp_path / "parked", overrides=asked)
    assert tables(parked.folder) == tables(held.folder)
