import json
import os
import pty
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, slow
from processes import GENEVAL, SAMPLE, SHORT_CHAINS, contents, settings

import genevalcli

HEADERS = {
    "breeding_values": "animal,sire,dam,inbreeding,ebv_weight,se_weight,rel_weight",
    "variance_components": "effect,trait1,trait2,estimate,se,status",
    "genetic_parameters": "parameter,effect,trait1,trait2,estimate,se",
    "fixed_effects": "effect,level,trait,estimate,se",
    "random_effects": "effect,level,trait,estimate,se",
    "record_notes": "file,line,trait,action,reason",
}


def test_a_run_writes_the_documented_files_and_the_api_agrees(geneval, tmp_path):
    done = geneval("run", SAMPLE, "--output", "out", "--threads", 1)
    assert done.returncode == 0
    assert done.stdout.startswith("REML converged")
    assert "REML iteration 1: log-likelihood" in done.stderr
    assert "\r" not in done.stderr

    results = genevalcli.run(SAMPLE, output=tmp_path / "api", threads=1)
    assert set(results) == set(HEADERS)
    for name, header in HEADERS.items():
        text = (tmp_path / f"out/{name}.csv").read_text()
        assert text.partition("\n")[0] == header
        assert text == (tmp_path / f"api/{name}.csv").read_text()
    written = pd.read_csv(tmp_path / "out/breeding_values.csv")
    np.testing.assert_allclose(written.ebv_weight, results.breeding_values.ebv_weight, rtol=1e-12)

    record = json.loads((tmp_path / "out/run.json").read_text())
    assert (record["status"], record["converged"], record["threads"], record["ranks"]) == (
        "converged",
        True,
        1,
        1,
    )
    assert record["counts"]["records_used"] == 3000
    assert record["heritability_formula"] == {"animal": "animal / (animal + residual)"}
    assert len(record["checksums"]) == 2
    assert record["config"]["blup"]["solver"] == "auto"
    assert {"read", "model", "fit", "write", "total"} <= set(record["seconds"])


EXAMPLES = sorted((ROOT / "configs").glob("*.yaml"))


@pytest.mark.parametrize(
    "config",
    [slow(one) if one.stem == "major_gene" else one for one in EXAMPLES],
    ids=lambda path: path.stem,
)
def test_every_example_runs_quietly(geneval, tmp_path, config):
    done = geneval("run", config, "--output", "out", "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    name = "qtl_peaks" if config.stem.startswith("qtl") else "breeding_values"
    values = pd.read_csv(tmp_path / f"out/{name}.csv").filter(regex="^(ebv_|se_|rel_|lod)")
    assert values.notna().all(axis=None)


def test_the_samples_are_what_simulate_writes_and_their_truth_is_recovered(invoke, tmp_path):
    assert invoke("simulate", "--output", "made").returncode == 0
    made = contents(tmp_path / "made")
    assert made == {name: (SAMPLE.parent / name).read_bytes() for name in made}
    refused = invoke("simulate", "--output", "made", "--seed", 2)
    assert (refused.returncode, contents(tmp_path / "made")) == (2, made)

    values = genevalcli.run(ROOT / "configs/blup.yaml", output=tmp_path / "out").breeding_values
    truth = (
        pd.read_csv(SAMPLE.parent / "true_breeding_values.csv")
        .set_index("animal")
        .loc[values.animal]
    )
    assert truth.weight[-300:].mean() > truth.weight[:300].mean() + 3
    for trait in truth:
        errors = (values[f"ebv_{trait}"] - truth[trait].to_numpy()) / values[f"se_{trait}"]
        assert np.std(errors) == pytest.approx(1, abs=0.08)


def test_bad_input_exits_2_and_changes_nothing(invoke, tmp_path):
    for arguments in (["--set", "model.traits=wieght"], ["--set", "oops"]):
        done = invoke("run", SAMPLE, "--output", "out", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.startswith("Error: ")
    assert not (tmp_path / "out").exists()


def test_an_unconverged_run_exits_3_and_leaves_the_last_results(invoke, tmp_path):
    invoke("run", SAMPLE, "--output", "out")
    before = contents(tmp_path / "out")
    done = invoke("run", SAMPLE, "--output", "out/", "--set", "reml.max_iterations=1", "--quiet")
    assert done.returncode == 3
    assert "out.unconverged" in done.stderr
    assert contents(tmp_path / "out") == before
    assert json.loads((tmp_path / "out.unconverged/run.json").read_text())["converged"] is False


def test_only_genevals_own_files_are_replaced(invoke, tmp_path):
    shutil.copytree(SAMPLE.parent, tmp_path / "work", ignore=shutil.ignore_patterns("results"))
    inputs = contents(tmp_path / "work")
    gibbs = settings(*SHORT_CHAINS)
    assert invoke("run", "work/config.yaml", "--output", "work", *gibbs).returncode == 0
    assert invoke("run", "work/config.yaml", "--output", "work").returncode == 0
    after = contents(tmp_path / "work")
    assert "samples.csv" not in after
    assert inputs.items() <= after.items()

    (tmp_path / "work/samples.csv").write_text("my own notes")
    done = invoke("run", "work/config.yaml", "--output", "work", *gibbs)
    assert done.returncode == 2
    assert (tmp_path / "work/samples.csv").read_text() == "my own notes"


def test_labels_stay_text_in_a_spreadsheet_and_read_back(tmp_path):
    ids = ["=1+1", "@x", "-3", "+a", "'=b", 'say "a, b"']
    pedigree = pd.DataFrame(
        {"animal": ["'" + one if one == "'=b" else one for one in ids], "sire": 0, "dam": 0}
    )
    random = {"animal": {"relationship": "pedigree", "variance": 1}}
    config = {
        "pedigree": pedigree,
        "data": pedigree.assign(y=range(6)),
        "model": {"traits": "y", "random": random, "residual": {"variance": 1}},
        "method": "blup",
    }
    first = genevalcli.run(config, output=tmp_path)
    written = pd.read_csv(tmp_path / "breeding_values.csv", dtype=str).animal
    assert list(written) == ["'=1+1", "'@x", "-3", "'+a", "''=b", 'say "a, b"']
    again = genevalcli.run(config | {"pedigree": tmp_path / "breeding_values.csv"})
    assert list(again.breeding_values.animal) == list(first.breeding_values.animal) == ids


def test_a_terminal_gets_a_progress_bar(tmp_path):
    import termios

    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    command = [*GENEVAL, "run", SAMPLE, "--output", tmp_path]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert b"\rREML iteration: " in os.read(reader, 10_000)
    os.close(reader)
    os.close(terminal)
