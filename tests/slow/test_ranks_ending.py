"""However a run on several ranks ends, it ends everywhere, with one message."""

import json
import os
import signal
import time
from contextlib import suppress

import pytest
from processes import GENEVAL, PATIENCE, SAMPLE, settings, started, tables, wait_for
from ranked import after, finished, needs_mpi, on_ranks

pytestmark = [pytest.mark.slow, needs_mpi]

GIBBS = settings(
    "method=gibbs", "gibbs.sampler=single-site", "gibbs.chains=2", "gibbs.iterations=40000"
)
EAGER = os.environ | {"GENEVAL_CHECKPOINT_SECONDS": "0"}


def noting_pids(folder):
    note = f"open(r'{folder}/pid' + os.environ.get('PMI_RANK', os.environ.get('PMIX_RANK')), 'w')"
    return after(f"import os; print(os.getpid(), file={note}, flush=True)")


def running(pid):
    """A process that has ended may linger until the launcher collects it."""
    for _ in range(100):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        time.sleep(0.1)
    return True


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    finished([*GENEVAL, "run", SAMPLE, *GIBBS, "-o", folder / "out"])
    (results,) = folder.iterdir()
    return tables(results)


@pytest.mark.parametrize(
    ("target", "number"),
    [("launcher", signal.SIGTERM), (1, signal.SIGUSR1), (0, signal.SIGINT), (1, signal.SIGKILL)],
)
def test_a_signal_to_any_rank_stops_all_and_the_chains_resume(tmp_path, unbroken, target, number):
    arguments = ["run", SAMPLE, *GIBBS, "-o", tmp_path / "out", "--quiet", "--resume"]
    with started(*on_ranks(2, *noting_pids(tmp_path), *arguments), env=EAGER) as launcher:
        wait_for(tmp_path / "out/.geneval/checkpoint.1.npz", launcher)
        pids = [int((tmp_path / f"pid{rank}").read_text()) for rank in (0, 1)]
        try:
            os.kill(launcher.pid if target == "launcher" else pids[target], number)
            _, errors = launcher.communicate(timeout=PATIENCE)
            assert not any(map(running, pids))
        except BaseException:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            raise
    assert launcher.returncode
    if number != signal.SIGKILL:
        assert launcher.returncode == 128 + number
        assert errors.count("Stopped by") == len(errors.splitlines()) == 1

    finished(on_ranks(2, *GENEVAL, *arguments))
    (results,) = (path.parent for path in tmp_path.glob("out*/run.json"))
    assert json.loads((results / "run.json").read_text())["ranks"] == 2
    assert tables(results) == unbroken and not list(tmp_path.rglob("*.npz"))


def test_bad_input_is_reported_once(tmp_path):
    command = [*GENEVAL, "run", SAMPLE, *settings("model.fixed=barn"), "-o", tmp_path / "out"]
    done = finished(on_ranks(3, *command))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "no column 'barn'" in done.stderr and not list(tmp_path.iterdir())


def test_ranks_with_different_commands_are_refused(tmp_path):
    first, second = ([*GENEVAL, "run", SAMPLE, "-o", tmp_path / name] for name in "ab")
    done = finished(on_ranks(1, *first, ":", "-n", 1, *second))
    assert done.returncode == 2 and done.stderr.count("different commands") == 1


def test_one_command_in_different_folders_is_refused_on_every_rank(tmp_path):
    for rank in "01":
        (tmp_path / rank).mkdir()
    script = 'cd "$0/$PMI_RANK" && "$@"; echo $? > status'
    finished(on_ranks(2, "sh", "-c", script, tmp_path, *GENEVAL, "run", SAMPLE, "-o", "out"))
    assert [(tmp_path / rank / "status").read_text() for rank in "01"] == ["2\n", "2\n"]


def test_a_run_that_does_not_converge_exits_with_3(tmp_path):
    blup = settings("method=blup", "blup.solver=pcg", "blup.max_iterations=3")
    given = settings("model.random.animal.variance=30", "model.residual.variance=70")
    done = finished(on_ranks(2, *GENEVAL, "run", SAMPLE, *blup, *given, "-o", tmp_path / "out"))
    assert done.returncode == 3 and done.stderr.count("Not converged") == 1
