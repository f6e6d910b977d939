"""Start geneval as a process, and look at what it leaves."""

import subprocess
import sys
import time
from contextlib import contextmanager

from conftest import ROOT

SAMPLE = ROOT / "sample_data/config.yaml"
GENEVAL = [sys.executable, "-m", "genevalcli"]
PATIENCE = 300
# For the sample. So sure a prior lets the chains converge within a second.
SHORT_CHAINS = [
    "method=gibbs", "gibbs={iterations: 2000, chains: 2, thin: 4, sampler: single-site}",
    "model.random.animal.prior={scale: 6, df: 3000}",
]  # fmt: skip


def settings(*assignments):
    return [word for one in assignments for word in ("--set", one)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def tables(folder):
    return {name: text for name, text in contents(folder).items() if name.endswith(".csv")}


@contextmanager
def started(*command, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **streams | options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(path, process):
    deadline = time.monotonic() + PATIENCE
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.001)
