"""Start geneval as several real MPI ranks on this machine."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from processes import PATIENCE

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and find_spec("mpi4py")), reason="mpi4py or mpiexec is not installed"
)


def on_ranks(count, *command):
    return [MPIEXEC, "-n", str(count), *map(str, command)]


def finished(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)


def after(preamble):
    """The command, with some Python run first on every rank."""
    return [sys.executable, "-c", f"{preamble}\nfrom genevalcli.cli.main import main; main()"]
