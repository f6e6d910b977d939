import errno
import json
import os
import resource
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from conftest import ROOT
from processes import SAMPLE, contents

import genevalcli
from genevalcli import ConvergenceWarning, InputError
from genevalcli.io.folder import claimed
from genevalcli.io.output import results_folder, write_record, write_tables

CHANGES = ["replace", "rename", "unlink", "symlink", "link", "rmdir", "mkdir", "fsync"]


def publish(folder, value, *names):
    with claimed(folder), results_folder(folder) as draft:
        files = write_tables(draft, dict.fromkeys(names, pa.table({"x": [value]})))
        write_record(draft, {"versions": {"geneval": "0"}, "files": files})


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def before_each_change(patch, action):
    busy = []

    def wrapped(function):
        def call(*arguments, **options):
            if not busy:
                busy.append(True)
                try:
                    action(function.__name__)
                finally:
                    busy.clear()
            return function(*arguments, **options)

        return call

    for name in CHANGES:
        patch.setattr(os, name, wrapped(getattr(os, name)))


def is_tidy(folder):
    return all(path.is_file() and not path.is_symlink() for path in folder.iterdir())


@pytest.fixture
def out(tmp_path):
    publish(tmp_path / "out", 1, "both", "old")
    (tmp_path / "out/notes.txt").write_text("mine")
    return tmp_path / "out"


@pytest.mark.parametrize("links", [True, False])
def test_a_kill_at_any_step_leaves_one_whole_set_and_the_next_run_tidies(out, monkeypatch, links):
    old, killed = contents(out), []
    with monkeypatch.context() as patch:
        if not links:
            patch.setattr(os, "symlink", failing(errno.EPERM))
            patch.setattr(os, "link", failing(errno.EPERM))
        before_each_change(
            patch, lambda _: killed.append(shutil.copytree(out, f"{out}{len(killed)}", True))
        )
        publish(out, 2, "both", "new")
    new = contents(out)
    assert set(new) == {"both.csv", "new.csv", "run.json", "notes.txt"}
    assert new["both.csv"] == b"x\n2\n" and is_tidy(out)

    seen = [contents(Path(one)) for one in killed]
    assert old in seen and new in seen
    for folder, files in zip(map(Path, killed), seen, strict=True):
        if links or "run.json" in files:
            assert files in (old, new)
        assert files.items() <= old.items() or files.items() <= new.items()
        with claimed(folder):
            pass
        assert contents(folder) == files or not links
        assert contents(folder) in (old, new) and is_tidy(folder)


def test_a_disk_that_fills_at_any_link_leaves_the_old_results(out, monkeypatch):
    old, symlink = contents(out), os.symlink
    for room in range(6):  # The common link twice, and four files.
        calls = iter([symlink] * room + [failing(errno.ENOSPC)])
        monkeypatch.setattr(os, "symlink", lambda *names, calls=calls: next(calls)(*names))
        with pytest.raises(OSError, match=r"cannot write to .*out: No space left"):
            publish(out, 2, "both", "new")
        assert contents(out) == old and is_tidy(out)


def test_a_full_disk_gives_one_line_and_status_1(geneval, tmp_path):
    genevalcli.run(SAMPLE, output=tmp_path / "out")
    old = contents(tmp_path / "out")
    done = geneval(
        "run", SAMPLE, "-o", "out", "--quiet",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (1, "Error: cannot write to out: File too large.\n")
    assert contents(tmp_path / "out") == old and is_tidy(tmp_path / "out")


def test_a_second_run_is_refused_by_any_name_of_the_folder(out, tmp_path):
    (tmp_path / "alias").symlink_to(out)
    old = contents(out)
    with claimed(out):
        for _ in range(2):
            with pytest.raises(InputError, match="Another run is using"):
                genevalcli.run(SAMPLE, output=tmp_path / "alias")
    assert contents(out) == old
    genevalcli.run(SAMPLE, output=tmp_path / "alias")
    assert (tmp_path / "alias").is_symlink() and is_tidy(out)
    assert {"breeding_values.csv", "notes.txt"} <= set(contents(out))


def test_the_current_folder_can_take_the_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value in (1, 2):
        publish(Path(), value, "table")
    assert Path("table.csv").read_text() == "x\n2\n" and is_tidy(tmp_path)


def test_a_refused_run_leaves_no_folder_behind(tmp_path):
    with pytest.raises(InputError, match="wieght"):
        genevalcli.run(SAMPLE, output=tmp_path / "a/b", overrides=["model.traits=wieght"])
    assert not list(tmp_path.iterdir())


def test_edits_and_files_that_arrive_during_a_run_are_kept(out, caplog):
    for name in ("both", "old", "new"):
        (out / f"{name}.csv").write_text(f"my {name}")
    publish(out, 2, "both", "new")
    files = contents(out)
    for name in ("both", "old", "new"):
        assert files[f"{name}.kept-1.csv"] == f"my {name}".encode()
    assert files["both.csv"] == files["new.csv"] == b"x\n2\n"
    assert "kept as both.kept-1.csv" in caplog.text


def test_variances_read_from_the_output_folder_are_never_replaced(tmp_path):
    genevalcli.run(SAMPLE, output=tmp_path / "out")
    old = contents(tmp_path / "out")
    reuse = ["method=blup", f"model.variances={tmp_path}/out/variance_components.csv"]
    with pytest.raises(InputError, match=r"variance_components\.csv is an input"):
        genevalcli.run(SAMPLE, output=tmp_path / "out", overrides=reuse)
    assert contents(tmp_path / "out") == old
    assert genevalcli.run(SAMPLE, output=tmp_path / "out/blup", overrides=reuse).converged


@pytest.mark.parametrize("as_start", [False, True])
def test_a_good_run_removes_the_unconverged_one_but_not_its_own_input(tmp_path, as_start):
    stale = tmp_path / "out.unconverged"
    with pytest.warns(ConvergenceWarning):
        genevalcli.run(SAMPLE, output=tmp_path / "out", overrides=["reml.max_iterations=1"])
    assert not (tmp_path / "out").exists()
    start = [f"model.variances={stale}/variance_components.csv"] * as_start
    genevalcli.run(SAMPLE, output=tmp_path / "out", overrides=start)
    assert json.loads((tmp_path / "out/run.json").read_text())["converged"]
    if as_start:
        assert os.listdir(stale) == ["variance_components.csv"]  # noqa: PTH208
    else:
        assert not stale.exists()


def test_the_pedigree_command_takes_the_lock_and_keeps_its_results(geneval, invoke, tmp_path):
    command = ["pedigree", ROOT / "sample_data/pedigree.csv", "-o", "out"]
    with claimed(tmp_path / "out"):
        assert "Another run is using out" in geneval(*command).stderr
    assert invoke(*command).returncode == 0
    with pytest.raises(InputError, match="results of `geneval pedigree`"):
        genevalcli.run(SAMPLE, output=tmp_path / "out")
