import json
import os
import signal
import sys

import numpy as np
import pytest
from conftest import slow
from marker_posterior import population
from populations import Study
from processes import (
    GENEVAL,
    PATIENCE,
    SAMPLE,
    SHORT_CHAINS,
    contents,
    settings,
    started,
    tables,
    wait_for,
)
from resuming import run  # noqa: F401 - a fixture

import genevalcli
from genevalcli import InputError
from genevalcli.chains import running
from genevalcli.engines import gibbs_costs
from genevalcli.io.checkpoint import CHECKPOINT

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")


@pytest.mark.parametrize(
    ("sampler", "kind"),
    [
        ("single-site", "set length"),
        slow("single-site", "until enough"),
        slow("single-site", "reduced rank"),
        ("single-site", "latent and heavy"),
        ("single-site", "markers"),
        ("blocked", "iterative"),
        ("collapsed", "until enough"),
        ("collapsed", "latent"),
    ],
)
def test_a_resumed_chain_gives_the_same_bytes(run, tmp_path, monkeypatch, sampler, kind):  # noqa: F811
    monkeypatch.setattr(gibbs_costs, "BATCH", 1200)
    monkeypatch.setattr(running, "LONGEST_CHAIN", 260)
    gibbs = {"sampler": sampler, "burn_in": 20, "thin": 2, "chains": 2, "target_ess": 200}
    gibbs |= {} if kind == "until enough" else {"iterations": 80}
    config = Study.random(1, traits=2).config("gibbs", gibbs=gibbs)
    if kind == "markers":
        config = population(0, 20)[0] | {"gibbs": gibbs}
        monkeypatch.setattr(gibbs_costs, "BATCH", 100)
    config["report"], animal = False, config["model"]["random"]["animal"]
    if kind == "reduced rank":
        animal["structure"] = {"rank": 1}
    if kind == "iterative":
        config["blup"] = {"solver": "pcg"}
    if "latent" in kind:
        config["data"]["y2"] = np.clip(config["data"].y2 // 2, 13, 15)
        config["model"]["traits"] = [
            "y1",
            {"name": "y2", "type": "ordinal", "categories": [13, 14, 15]},
        ]
    if "heavy" in kind:
        animal["distribution"] = "student-t"
    if (sampler, kind) == ("single-site", "until enough"):
        monkeypatch.setattr(running, "LONGEST_CHAIN", 12_000)
        monkeypatch.setattr(gibbs_costs, "BATCH", 30_000)
    whole, steps = run(config, tmp_path / "whole", threads=1)
    assert (whole.run["iterations"] > 220) == (kind == "until enough")

    for stop_at, threads in ((1, 1), (steps // 3, 2), (steps // 3, 1)):
        run(config, tmp_path / "broken", stop_at, threads=threads)
    resumed, rest = run(config, tmp_path / "broken", threads=2)
    assert rest < 0.6 * steps
    assert "samples.csv" in tables(whole.folder)
    assert tables(resumed.folder) == tables(whole.folder)


def test_a_resumed_iterative_solve_gives_the_same_bytes(run, tmp_path):  # noqa: F811
    config = Study.random(2, traits=2).config("blup", blup={"solver": "pcg"})
    whole, steps = run(config, tmp_path / "whole")
    run(config, tmp_path / "broken", 27)
    resumed, rest = run(config, tmp_path / "broken")
    assert (rest, resumed.run["iterations"]) == (steps - 27, whole.run["iterations"])
    assert tables(resumed.folder) == tables(whole.folder)


@pytest.mark.parametrize("algorithm", ["ai", "em"])
def test_resumed_reml_reaches_the_same_optimum(run, tmp_path, algorithm):  # noqa: F811
    options = {"overrides": [f"reml.algorithm={algorithm}"]}
    whole, steps = run(SAMPLE, tmp_path / "whole", **options)
    run(SAMPLE, tmp_path / "broken", steps - 1, **options)
    resumed, rest = run(SAMPLE, tmp_path / "broken", **options)
    assert resumed.converged and resumed.run["iterations"] == steps - 2 + rest
    for table, column in (("variance_components", "estimate"), ("breeding_values", "se_weight")):
        np.testing.assert_allclose(resumed[table][column], whole[table][column], rtol=1e-6)


def test_a_checkpoint_of_something_else_is_refused_and_kept(run, tmp_path):  # noqa: F811
    config = Study.random(1).config("reml")
    run(config, tmp_path, 2)
    path = tmp_path / CHECKPOINT
    saved = path.read_bytes()

    def refused(reason, config=config, **options):
        with pytest.raises(InputError, match=reason):
            genevalcli.run(config, output=tmp_path, resume=True, **options)

    refused("from other inputs", config | {"data": config["data"][:-1]})
    refused("from another model", overrides=["reml.likelihood=full"])
    assert path.read_bytes() == saved

    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    header = json.loads(str(arrays["header"]))
    np.savez(path, **arrays | {"header": json.dumps(header | {"format_version": 2})})
    refused("another version")
    np.savez(path, **arrays | {"reml/theta": np.array([{}])})
    refused("is damaged")
    for content in (b"", saved[:-40], saved.replace(arrays["reml/theta"].tobytes()[:8], b"x" * 8)):
        path.write_bytes(content)
        refused("is damaged")
    assert genevalcli.run(config, output=tmp_path).converged
    assert not path.parent.exists()


def test_a_checkpoint_knows_files_by_their_content(run, tmp_path):  # noqa: F811
    records = tmp_path / "records.csv"
    text = (SAMPLE.parent / "records.csv").read_text()
    records.write_text(text)
    run(SAMPLE, tmp_path / "out", 2, overrides=[f"data={records}"])
    records.write_text(text.replace(",M,", ",F,", 1))
    with pytest.raises(InputError, match="from other inputs"):
        run(SAMPLE, tmp_path / "out", overrides=[f"data={records}"])


def test_signals_stop_a_chain_that_then_ends_as_if_unbroken(tmp_path):
    out = tmp_path / "out"
    genevalcli.run(SAMPLE, output=out)
    old = contents(out)
    command = [*GENEVAL, "run", SAMPLE, "-o", out, "--resume", *settings(*SHORT_CHAINS)]
    eager = os.environ | {"GENEVAL_CHECKPOINT_SECONDS": "0"}
    with started(*command, env=eager) as process:
        wait_for(out / CHECKPOINT, process)  # and leave it to SIGKILL, with its lock
    for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1):
        with started(*command) as process:
            assert "Resuming" in process.stderr.readline()
            process.stderr.readline()
            process.send_signal(stop)
            assert process.wait(PATIENCE) == 128 + stop
            assert process.stderr.read().endswith(
                f"Stopped by {stop.name}. Add --resume to go on from here.\n"
            )
        assert contents(out) == old
    resumed = genevalcli.run(SAMPLE, output=out, overrides=SHORT_CHAINS, resume=True)
    whole = genevalcli.run(SAMPLE, output=tmp_path / "whole", overrides=SHORT_CHAINS)
    assert tables(resumed.folder) == tables(whole.folder)


STUCK = """
import ctypes, sys
import genevalcli
from genevalcli.cli.process import command_process

def never_returns(*_):
    print("stuck", flush=True)
    while True:
        ctypes.CDLL(None).sleep(10_000)

with command_process(quiet=True):
    from genevalcli.engines.reml.search import Search

    Search._first_rise = never_returns
    genevalcli.run(sys.argv[1], output=sys.argv[2])
"""


def test_a_signal_saves_and_stops_while_compiled_code_is_running(tmp_path):
    with started(sys.executable, "-c", STUCK, SAMPLE, tmp_path) as process:
        assert process.stdout.readline() == "stuck\n"
        assert not (tmp_path / CHECKPOINT).exists()
        process.terminate()
        assert process.wait(PATIENCE) == 143
    assert [path.name for path in tmp_path.rglob("*")] == [".geneval", "checkpoint.npz"]
    with np.load(tmp_path / CHECKPOINT) as archive:
        assert archive["reml/iteration"] == 1
