"""The commands in docs/unattended.md, with stand-ins for the scheduler's own."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import yaml
from conftest import ROOT
from processes import PATIENCE, SAMPLE, started, wait_for

from genevalcli.io.checkpoint import CHECKPOINT

STAND_INS = {
    "geneval": f'exec "{sys.executable}" -m genevalcli "$@"',
    "python3": f'exec "{sys.executable}" "$@"',
    "srun": 'echo $$ > step; shift; exec "$@"',
    "scontrol": 'echo "$@" >> scontrol.log',
    "sbatch": 'echo "$@" >> sbatch.log',
}


def documented(language):
    text = (ROOT / "docs/unattended.md").read_text()
    return re.search(f"```{language}\n(.*?)```", text, re.DOTALL)[1]


@pytest.fixture
def shell(tmp_path):
    """Options for a process that has no home, terminal or language, in a folder with the sample."""
    for name in ("config.yaml", "pedigree.csv", "records.csv"):
        shutil.copy(SAMPLE.parent / name, tmp_path)
    (tmp_path / "bin").mkdir()
    for name, body in STAND_INS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    bare = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "LC_ALL": "C", "PYTHONUTF8": "0"}
    bare |= {name: os.environ[name] for name in {"PYTHONPATH", "NUMBA_CACHE_DIR"} & {*os.environ}}
    return {"cwd": tmp_path, "env": bare, "stdin": subprocess.DEVNULL, "start_new_session": True}


def record(folder):
    return json.loads((folder / "results/run.json").read_bytes())


def test_the_cron_line_is_silent(shell, tmp_path):
    command = documented("cron").split(maxsplit=5)[5].replace("/srv/flock", str(tmp_path))
    done = subprocess.run(["sh", "-c", command], capture_output=True, **shell)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert record(tmp_path)["converged"]


@pytest.mark.parametrize("streams", ["<&- >&- 2>&-", "2>&1 | true"])
def test_output_that_nobody_reads_and_foreign_letters_do_no_harm(shell, tmp_path, streams):
    for name in ("config.yaml", "records.csv"):
        text = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(text.replace(b"weight", "vægt".encode()))
    command = f"set -o pipefail; geneval run config.yaml {streams}"
    assert subprocess.run(["bash", "-c", command], **shell).returncode == 0
    assert record(tmp_path)["counts"]["observations"] == {"vægt": 3000}


def test_the_job_is_submitted_requeued_and_resumed(shell, tmp_path):
    config = yaml.safe_load((tmp_path / "config.yaml").read_text())
    config["model"]["random"]["animal"]["prior"] = {"scale": 6, "df": 3000}  # to converge soon
    config["method"] = "gibbs"
    config["gibbs"] = {"iterations": 4000, "chains": 2, "sampler": "single-site"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    subprocess.run(["sh", "-ec", documented("sh")], check=True, **shell)
    asked = re.fullmatch(r"--mem=(\d+)M --time=\d+ job.sh\n", (tmp_path / "sbatch.log").read_text())

    shell["env"] |= {
        "SLURM_JOB_ID": "7",
        "SLURM_CPUS_PER_TASK": "1",
        "SLURM_MEM_PER_NODE": asked[1],
        "GENEVAL_CHECKPOINT_SECONDS": "0",
    }
    with started("bash", "-c", documented("bash"), **shell) as job:
        wait_for(tmp_path / "results" / CHECKPOINT, job)
        os.kill(int((tmp_path / "step").read_text()), signal.SIGUSR1)
        assert job.wait(PATIENCE) == 128 + signal.SIGUSR1
    with started("bash", "-c", documented("bash"), **shell) as job:
        assert "Resuming" in job.communicate()[1] and job.returncode == 0
    assert (tmp_path / "scontrol.log").read_text() == "requeue 7\n"
    assert (record(tmp_path)["converged"], record(tmp_path)["threads"]) == (True, 1)
