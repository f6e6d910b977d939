"""Kills at random moments, full disks, and many first runs at once."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from conftest import ROOT
from processes import GENEVAL, PATIENCE, SAMPLE, SHORT_CHAINS, contents, settings, started, tables

import genevalcli
from genevalcli import stopping
from genevalcli.cli.main import main
from genevalcli.io.checkpoint import CHECKPOINT
from genevalcli.io.folder import CURRENT, NEW

pytestmark = pytest.mark.slow

REML = ["model.traits=[weight, muscle]"]
PCG = ["model.traits=fat", "method=blup", "blup.solver=pcg"]
PCG += ["model.random.animal.variance=0.25", "model.residual.variance=0.5"]
STOPS = [signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]


def is_one_whole_set(folder, expected):
    record = json.loads((folder / "run.json").read_bytes())
    written = set(record["files"]) == {*expected, "report.html"}
    return written and tables(folder) == expected and (folder / "notes.txt").read_text() == "mine"


@pytest.fixture
def old(tmp_path):
    genevalcli.run(SAMPLE, output=tmp_path / "old")
    (tmp_path / "old/notes.txt").write_text("mine")
    return tmp_path / "old"


def forked(*arguments):
    """The command in a copy of this process, so that kills land in its work and not its imports."""
    forking = multiprocessing.get_context("fork")
    begun = forking.Event()

    def command():
        stopping._grace_ends = 0  # It has put no results in place, whatever this process has.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        begun.set()
        main(list(map(str, arguments)))

    process = forking.Process(target=command, daemon=True)
    process.start()
    assert begun.wait(PATIENCE)
    return process


def test_kills_while_the_process_starts(old):
    chance, before = random.Random(1), contents(old)
    for stop in STOPS:
        with started(*GENEVAL, "run", SAMPLE, "-o", old, *settings(*SHORT_CHAINS)) as process:
            time.sleep(chance.uniform(0, 0.8))
            process.send_signal(stop)
            status = process.wait(PATIENCE)
            # Before geneval's first line has run, a signal has Python's own effect.
            assert status in (128 + stop, -stop) or "KeyboardInterrupt" in process.stderr.read()
        assert contents(old) == before


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_hundred_kills_at_random_moments(old, tmp_path, monkeypatch):
    chance, out, seen = random.Random(1), tmp_path / "out", Counter()
    monkeypatch.setenv("GENEVAL_CHECKPOINT_SECONDS", "0")
    jobs = []
    for index, chosen in enumerate([SHORT_CHAINS, REML, PCG]):
        whole = genevalcli.run(SAMPLE, output=tmp_path / str(index), overrides=chosen, threads=1)
        command, start = ["run", SAMPLE, "-q", "--threads", 1, *settings(*chosen)], time.monotonic()
        forked(*command, "-o", out).join()
        jobs.append((chosen, command, time.monotonic() - start, whole.folder))

    while seen["stopped"] < 100:
        chosen, command, seconds, whole = chance.choice(jobs)
        stop = chance.choice(STOPS)
        shutil.rmtree(out)
        shutil.copytree(old, out)
        # Writing is a small part of a run, so half of the kills are aimed at it.
        aimed = chance.choice([(NEW, 0.02), (NEW, 0.02), (CURRENT, 0), (CURRENT, 0.01)])
        moment, span = chance.choice([(None, seconds), aimed])
        process = forked(*command, "-o", out)
        while moment and not (out / moment).exists() and process.is_alive():
            time.sleep(0.0001)
        time.sleep(chance.uniform(0, span))
        if process.is_alive():
            os.kill(process.pid, stop)
        process.join(PATIENCE)
        status = process.exitcode
        assert status in (0, 128 + stop, -stop)

        is_new = is_one_whole_set(out, tables(whole))
        assert is_new or (status and contents(out) == contents(old))
        seen.update(
            {
                "stopped": status != 0,
                "by SIGKILL": status == -signal.SIGKILL,
                "with a checkpoint": (out / CHECKPOINT).exists(),
                "while writing": (out / NEW).exists(),
                "while switching": (out / CURRENT).exists(),
                "with the new results": is_new and status != 0,
            }
        )
        results = genevalcli.run(SAMPLE, output=out, overrides=chosen, threads=1, resume=True)
        assert results.converged
        assert chosen is REML or is_one_whole_set(out, tables(whole))
        assert all(path.is_file() and not path.is_symlink() for path in out.iterdir())
    print(dict(seen))
    assert seen["while writing"] and seen["with a checkpoint"]


def assert_failed_cleanly(status, message, out, old):
    assert status == 1
    assert message.startswith(f"Error: cannot write to {out}: ") and message.count("\n") == 1
    assert contents(out) == contents(old)


@pytest.mark.parametrize("limit", [0, 100, 5_000, 100_000, 200_000])
@pytest.mark.parametrize("interval", ["0", "1000"], ids=["checkpoint", "results"])
def test_a_limit_on_file_size(geneval, old, tmp_path, limit, interval):
    out = shutil.copytree(old, tmp_path / "out")
    done = geneval(
        "run", SAMPLE, "-o", out, "-q", *settings(*SHORT_CHAINS),
        env=os.environ | {"GENEVAL_CHECKPOINT_SECONDS": interval},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )  # fmt: skip
    assert_failed_cleanly(done.returncode, done.stderr, out, old)
    assert genevalcli.run(SAMPLE, output=out, overrides=SHORT_CHAINS, resume=True).converged


def in_own_mounts(script, *arguments, **options):
    """Run a script whose mounts no other process sees."""
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("mounting is not allowed here")
    return started(*unshare, script, "sh", *arguments, **options)


@pytest.mark.parametrize("spare", [8, 100, 250, 400])
def test_a_small_disk_that_fills(old, tmp_path, spare):
    kilobytes = sum(-(-len(one) // 4096) * 4 for one in contents(old).values()) + spare
    script = f"""
        mkdir disk && mount -t tmpfs -o size={kilobytes}k none disk && cp -r old disk/out || exit
        "$@"; echo $?
        cp -a disk/out after
        mount -o remount,size=10m disk && "$@"
    """
    command = [*GENEVAL, "run", SAMPLE, "-q", "-o", "disk/out", *settings(*REML)]
    with in_own_mounts(script, *command, cwd=tmp_path) as process:
        status, message = process.communicate()
    assert (status, process.returncode) == ("1\n", 0)
    assert message == "Error: cannot write to disk/out: No space left on device.\n"
    assert contents(tmp_path / "after") == contents(old)


def test_many_first_runs_of_a_read_only_install_without_a_home(old, tmp_path):
    install = tmp_path / "install/genevalcli"
    shutil.copytree(ROOT / "genevalcli", install, ignore=shutil.ignore_patterns("__pycache__"))
    bare = {"PATH": os.environ["PATH"], "HOME": "/nonexistent", "TMPDIR": str(tmp_path)}
    script = 'mount --bind -o ro install install && PYTHONPATH=install exec "$@"'

    def run_together(names):
        with ExitStack() as stack:
            commands = [[*GENEVAL, "run", SAMPLE, "-o", name] for name in names]
            processes = [
                stack.enter_context(in_own_mounts(script, *command, cwd=tmp_path, env=bare))
                for command in commands
            ]
            logs = [process.communicate()[1] for process in processes]
        assert [process.returncode for process in processes] == [0] * len(names), logs
        assert all(tables(tmp_path / name) == tables(old) for name in names)
        return "".join(logs)

    assert "and only once" in run_together("abcdef")
    assert "Compiling" not in run_together("g")

    # A power cut can leave a file of the cache empty.
    next(tmp_path.glob("geneval-kernels-*/*/*/design._apply*.nbi")).write_bytes(b"")
    next(tmp_path.glob("geneval-kernels-*/*/*/direct._scatter*.nbc")).write_bytes(b"")
    run_together("h")
    run_together("i")
    assert "Compiling" not in run_together("j")
