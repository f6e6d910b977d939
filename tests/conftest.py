import gc
import logging
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("GENEVAL_SHARED", ROOT.parent / "shared"))

# As in the command: the libraries hold many objects, and each full collection visits them all.
gc.set_threshold(100_000)


def slow(*values):
    """A case that is left to `make verify`."""
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The folder of public reference data sets, which are not part of the project."""
    if not (SHARED / "data").is_dir():
        pytest.skip(f"the reference data are not at {SHARED / 'data'}")
    return SHARED / "data"


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture
def geneval(tmp_path):
    """Run the command in a temporary folder, and check that it shows no traceback."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "genevalcli", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    """Like `geneval`, but a second quicker: in this process, whose signals and log are spared."""
    import pandas  # noqa: F401 - or `geneval run` would tell Arrow for good that there is none
    from click.testing import CliRunner

    from genevalcli.cli import process
    from genevalcli.cli.main import main

    def run(*arguments):
        arguments, log = list(map(str, arguments)), logging.getLogger("genevalcli")
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path)
            patch.setenv("GENEVAL_DEBUG", "1")
            for name in ("gc", "_watch_signals"):
                patch.setattr(process, name, Mock())
            patch.setattr(log, "handlers", [])
            done = CliRunner().invoke(main, arguments, catch_exceptions=False)
        log.setLevel(logging.NOTSET)
        assert "Traceback" not in done.stderr, done.stderr
        return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def clean_flock(tmp_path_factory):
    """The results for the small flock, from its clean files."""
    import flock

    return flock.evaluate(tmp_path_factory.mktemp("flock"))
