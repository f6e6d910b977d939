"""Several ranks give one rank's results, once, and end together."""

import json
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from populations import Study
from processes import GENEVAL, SAMPLE, settings
from ranked import after, finished, needs_mpi, on_ranks
from scenarios import PEDIGREES, Scenario

import genevalcli
from genevalcli.cli.launch import joined
from genevalcli.equations import places, strips
from genevalcli.equations.iterative import ERROR_BOUND
from genevalcli.io.checkpoint import CHECKPOINT
from genevalcli.ranks import ALONE, launched_ranks

BLUP = settings(
    "method=blup", "blup.reliability=none", "model.random.animal.variance=30",
    "model.residual.variance=70",
)  # fmt: skip


def compare_models(folder):
    """Run as rank 0 of three. One launch serves many models, to save time."""

    def both(config):
        together = genevalcli.run(config, output=folder)
        token = launched_ranks.set(ALONE)
        alone = genevalcli.run(config)
        launched_ranks.reset(token)
        assert together.run["iterations"] == pytest.approx(alone.run["iterations"], rel=0.3)
        return together, alone

    shared = 0
    for seed in range(len(PEDIGREES)):
        scenario = Scenario(seed)
        together, alone = both(scenario.config("blup", True, blup={"solver": "pcg"}))
        exact = scenario.breeding_values(scenario.truth)[0]
        errors = np.abs(scenario.reported(together, "ebv") - exact)
        assert (errors < ERROR_BOUND * np.sqrt(np.diag(scenario.truth[0]))).all()
        assert (together.run["ranks"] == 1) == ("did all the work" in str(together.run["warnings"]))
        shared += together.run["ranks"] == 3
    assert shared >= 6

    study = Study.random(1, 2)
    together, alone = both(study.config("reml"))
    assert together.run["ranks"] == 1 and together.breeding_values.equals(alone.breeding_values)
    earlier = shutil.copytree(folder, f"{folder}-earlier")
    together, alone = both(study.config("blup", blup={"solver": "pcg", "start": str(earlier)}))
    errors = np.abs(study.columns(together, "ebv") - study.dense().predictions(study.truth, 0)[0])
    assert (errors < ERROR_BOUND * np.sqrt(np.diag(study.truth[0]))).all()
    together, alone = both(study.config("gibbs", gibbs={"iterations": 300, "chains": 4}))
    assert together.run["ranks"] == 3 and together.samples.equals(alone.samples)


@needs_mpi
def test_ranks_agree_with_one_on_every_kind_of_model(tmp_path):
    done = finished(on_ranks(3, sys.executable, "-m", "mpi4py", __file__, tmp_path / "out"))
    assert (done.returncode, done.stdout) == (0, "compared\n"), done.stderr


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
        assert (done.returncode, done.stderr) == (0, "")
    else:
        assert done.returncode == 2 and "4 ranks" in done.stderr and "geneval[mpi]" in done.stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"},  # a batch script, which is one process
        {"SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"},
        {"PMI_SIZE": "4", "PMI_RANK": "2", "GENEVAL_NO_MPI": "1"},
    ],
)
def test_one_process_stays_alone(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with joined(None) as ranks:
        assert ranks is ALONE


if __name__ == "__main__":
    strips.LEAST_PER_STRIP, strips.FEW_LEVELS, places.PLACES_PER_PIECE = 10, 4, 1
    with joined(None) as ranks:
        if ranks.rank:
            ranks.serve()
        else:
            compare_models(sys.argv[1])
            print("compared")
