"""`init`, `pedigree`, `schema` and shell completion."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml
from dense import tabular_relationship
from flock import CONFIG, PEDIGREE, RECORDS, changed, evaluate, frame, write
from numpy.testing import assert_allclose
from populations import random_pedigree

import genevalcli
from genevalcli import InputError
from genevalcli.pedigree_analysis.running import Request, analyse, pedigree_settings
from genevalcli.starter.writing import remaining_fault, write_config


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def init(*files, pedigree=None, data=None, traits=(), output="made.yaml"):
    text = write_config(Path(output), list(map(Path, files)), pedigree, data, traits)
    assert remaining_fault(Path(output)) is None
    return yaml.safe_load(text)


def test_init_writes_a_config_that_runs_and_never_overwrites(geneval, root, tmp_path):
    for path in (root / "sample_data").glob("*.csv"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    assert geneval("init").returncode == 0
    text = (tmp_path / "config.yaml").read_text()
    assert yaml.safe_load(text)["model"] == {
        "traits": ["weight"],
        "fixed": ["herd", "year", "sex"],
        "covariates": ["age"],
        "random": {"animal": {"column": "animal", "relationship": "pedigree"}},
    }
    assert "# Not used: muscle could be a trait" in text
    assert genevalcli.run("config.yaml").converged
    with pytest.raises(InputError, match="never overwrites"):
        init(output="config.yaml")
    assert (tmp_path / "config.yaml").read_text() == text


def test_init_meets_odd_names_codes_and_repeated_records():
    Path("book.txt").write_text(PEDIGREE.replace(",0,0,", ",N/A,N/A,").replace(",", "\t"))
    again = changed(RECORDS, "weight", lambda cell: f"{float(cell) + 1:.2f}").partition("\n")[2]
    records = changed(RECORDS + again, "weight", {0: "-999", 1: "-999", 2: "n/a"})
    Path("scale.csv").write_text(records.replace("animal,", "lamb: tag,").replace("weight", "no"))
    config = init(output="models/first.yaml")
    assert config["pedigree"] == {
        "file": "../book.txt", "unknown": ["0", "", "NA", ".", "*", "N/A"], "born": "year",
    }  # fmt: skip
    assert config["data"] == {"file": "../scale.csv", "missing_in": {"no": ["n/a", "-999"]}}
    assert config["model"]["random"]["pe"] == {"column": "lamb: tag"}


def test_init_takes_one_file_for_both_or_one_workbook_or_no_header():
    frame(PEDIGREE).drop(columns="year").merge(frame(RECORDS)).to_csv("all.csv", index=False)
    config = init("all.csv", traits=["FAT"], output="a.yaml")
    assert config["pedigree"]["file"] == config["data"]["file"] == "all.csv"
    assert config["model"]["traits"] == ["fat"]

    with pd.ExcelWriter("flock.xlsx") as writer:
        frame(RECORDS).to_excel(writer, sheet_name="Scale", index=False)
        frame(PEDIGREE).to_excel(writer, sheet_name="Book", index=False)
    config = init("flock.xlsx", output="b.yaml")
    assert (config["pedigree"]["sheet"], config["data"]["sheet"]) == ("Book", "Scale")

    Path("ped.txt").write_text(PEDIGREE.partition("\n")[2])
    Path("obs.txt").write_text(RECORDS.partition("\n")[2])
    config = init("ped.txt", "obs.txt", traits=["column6"])
    assert config["data"]["columns"] == [f"column{number}" for number in range(1, 9)]
    assert config["model"]["random"]["animal"]["column"] == "column1"


def test_init_names_the_pedigrees_sexes_if_a_run_would_accept_them():
    Path("records.csv").write_text(RECORDS)
    book = frame(PEDIGREE)
    book["Gender"] = np.where(book.animal.isin(book.sire), "H", "W")
    book.to_csv("pedigree.csv", index=False)
    assert init()["pedigree"]["sex"] == "Gender"
    book.assign(Gender="F").to_csv("pedigree.csv", index=False)
    assert "sex" not in init(output="other.yaml")["pedigree"]
    assert "# Not used: Gender does not fit" in Path("other.yaml").read_text()


def test_init_asks_when_files_are_alike_or_absent():
    with pytest.raises(InputError, match="no file of records"):
        init()
    for name in ("a.csv", "b.csv"):
        Path(name).write_text(RECORDS)
    with pytest.raises(InputError, match=r"Any of a.csv, b.csv could hold the records.*--data"):
        init()


def analysed(text, *overrides, **request):
    Path("ped.csv").write_text(text)
    analyse(pedigree_settings(Path("ped.csv"), {}, overrides), Request(**request), Path("out"))
    record = json.loads(Path("out/run.json").read_text())
    return pd.read_csv("out/pedigree.csv", index_col="animal"), record


def square(path, ids):
    matrix = pd.read_csv(path).pivot(index="animal1", columns="animal2", values="value")
    matrix = matrix.reindex(index=ids, columns=ids).fillna(0).to_numpy()
    return matrix + matrix.T - np.diag(np.diag(matrix))


def test_pedigree_matches_the_tabular_method(invoke):
    sire, dam = random_pedigree(np.random.default_rng(3), 150)
    a, ids = tabular_relationship(sire, dam), np.array([*(f"a{n}" for n in range(150)), "?"])
    table = pd.DataFrame({"id": ids[:-1], "sire": ids[sire], "dam": ids[dam]})
    table[::-1].to_csv("ped.csv", index=False)
    listed = np.arange(149, 60, -2)
    Path("some.txt").write_text("\n".join(ids[listed]))
    options = "--inverse --relationships some.txt --unknown ? --monoecious -o out"
    done = invoke("pedigree", "ped.csv", *options.split())
    assert done.stdout.startswith("150 animals")

    written = pd.read_csv("out/pedigree.csv", index_col="animal")
    assert_allclose(written.inbreeding[ids[:-1]], np.diag(a) - 1, atol=1e-12)
    for parent in (written.sire, written.dam):
        assert (written.index.get_indexer(parent) < np.arange(150)).all()
    assert_allclose(square("out/a_inverse.csv", ids[:-1]), np.linalg.inv(a), atol=1e-9)
    assert_allclose(
        square("out/relationships.csv", ids[listed]), a[np.ix_(listed, listed)], atol=1e-12
    )


def full_sib_line(generations):
    rows = ["id,sire,dam,born", "m0,0,0,2000", "f0,0,0,2000"]
    for n in range(1, generations + 1):
        rows += [f"{sex}{n},m{n - 1},f{n - 1},{2000 + 2 * n}" for sex in "mf"]
    return "\n".join(rows) + "\n"


def test_rates_of_inbreeding_in_a_full_sib_line():
    written, record = analysed(full_sib_line(4), "born=born")
    wright = np.array([0, 0, 0.25, 0.375, 0.5])
    assert list(written.inbreeding[::2]) == list(wright)
    found = record["pedigree"]
    assert (found["reference_animals"], found["generation_interval"]) == (2, 2)
    assert found["rate_of_inbreeding"] == pytest.approx(1 - 0.5 ** (1 / 3))
    assert found["effective_size"] == pytest.approx(0.5 / (1 - 0.5 ** (1 / 3)))
    slope = np.polyfit(range(5), np.log(1 - wright), 1)[0]
    assert found["rate_of_inbreeding_from_trend"] == pytest.approx(1 - np.exp(slope))
    trend = pd.read_csv("out/inbreeding_trend.csv")
    assert (list(trend.year), list(trend.inbreeding)) == ([*range(2000, 2010, 2)], list(wright))


def test_a_selfed_line_has_an_effective_size_of_one():
    _, record = analysed("id,sire,dam\nb,a,a\nc,b,b\nd,c,c\n", "monoecious=true")
    assert record["pedigree"]["effective_size"] == pytest.approx(1)


def test_depths_count_the_known_ancestors():
    written, record = analysed("id,sire,dam\nc,a,b\nd,c,0\ne,d,b\n")
    depths = written[["generation", "complete_generations", "equivalent_generations"]]
    assert depths.loc[["a", "c", "d", "e"]].to_numpy().tolist() == [
        [0, 0, 0], [1, 1, 1], [2, 0, 1], [3, 1, 1.5],
    ]  # fmt: skip
    assert record["pedigree"]["rate_of_inbreeding"] is None


def test_pedigree_follows_grandsires_clones_and_metafounders():
    written, _ = analysed("id,sire,mgs\nb,a,0\nc,b,a\n", "kind=sire-mgs")
    assert list(written.loc["c"]) == ["b", "a", 0.125, 2, 1, 1.5]

    Path("some.txt").write_text("twin\nc\n")
    text = "id,sire,dam,ortet\nc,M,M,\ntwin,0,0,c\nd,c,twin,\n"
    settings = ("clone_of=ortet", "monoecious=true", "metafounders={codes: M, gamma: 0.5}")
    written, _ = analysed(text, *settings, relationships=Path("some.txt"), inverse=True)
    assert (written.clone_of["twin"], written.inbreeding["d"]) == ("c", pytest.approx(0.625))
    assert_allclose(square("out/relationships.csv", ["twin", "c"]), 1.25)
    a = [[0.5, 0.5, 0.5], [0.5, 1.25, 1.25], [0.5, 1.25, 1.625]]
    assert_allclose(square("out/a_inverse.csv", ["M", "c", "d"]) @ a, np.eye(3), atol=1e-12)


def test_pruning_happens_only_on_request_and_is_counted():
    Path("keep.csv").write_text("animal\nm3\n")
    assert len(analysed(full_sib_line(4))[0]) == 10
    written, record = analysed(full_sib_line(4), prune=Path("keep.csv"))
    assert (len(written), record["counts"]["animals_pruned"], written.inbreeding["m3"]) == (
        7,
        3,
        0.375,
    )
    written, _ = analysed(full_sib_line(4), prune=Path("keep.csv"), generations=2)
    assert (set(written.index), written.inbreeding["m3"]) == ({"m1", "f1", "m2", "f2", "m3"}, 0.25)
    Path("keep.csv").write_text("m3\nm9\n")
    with pytest.raises(InputError, match=r"line 2.*'m9' is not in the pedigree"):
        analysed(full_sib_line(4), prune=Path("keep.csv"))


def test_a_pedigree_5000_generations_deep(tmp_path):
    rows = [f"m{n},m{n - 1},f{n}\n" for n in range(5000, 0, -1)]
    pedigree = "animal,sire,dam\nlast,m5000,f5000\n" + "".join(rows)
    written, record = analysed(pedigree)
    assert (record["pedigree"]["generations"], written.inbreeding["last"]) == (5001, 0.25)
    assert written.equivalent_generations["m5000"] == pytest.approx(2)

    model = "model={traits: weight, residual: {variance: 1}, random: {animal: {relationship: pedigree, variance: 1}}}"  # noqa: E501
    records = "animal,weight\nm0,0\nm5000,4\n"
    results = evaluate(tmp_path, "pedigree.born=", model, pedigree=pedigree, records=records)
    values = results.breeding_values.set_index("animal").ebv_weight
    assert_allclose(
        values[["m0", "m1", "m2500", "m4999", "m5000"]], [-1, -0.5, 0, 0.5, 1], atol=1e-8
    )


def test_pedigree_replaces_only_its_own_results(tmp_path):
    def run(file, folder):
        return analyse(pedigree_settings(Path(file), {}, ()), Request(), Path(folder))

    evaluate(tmp_path)
    run("pedigree.csv", "out")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.csv")}
    for file, folder, message in (
        ("pedigree.csv", ".", "did not write"),
        ("out/pedigree.csv", "out", "is an input"),
        ("pedigree.csv", "results", "results of an evaluation"),
    ):
        with pytest.raises(InputError, match=message):
            run(file, folder)
    run("pedigree.csv", "out")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.csv")} == before


def test_ids_that_look_like_formulas_stay_text_and_read_back():
    analysed('id,sire,dam\n=1+1,@a,-b\n007,=1+1,"c,d"\n')
    first = Path("out/pedigree.csv").read_text()
    assert "'=1+1" in first
    analysed(first)
    assert Path("out/pedigree.csv").read_text() == first


def test_pedigree_settings_are_checked_like_a_config():
    with pytest.raises(InputError, match="Did you mean 'dates'"):
        analysed(PEDIGREE, "date=day-first")


def test_the_schema_accepts_the_examples_and_marks_mistakes(invoke, root, tmp_path):
    schema = json.loads(invoke("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in [*root.glob("configs/*.yaml"), root / "sample_data/config.yaml", write(tmp_path)]:
        validator.validate(yaml.safe_load(path.read_text()))
    for old, new, valid in (
        ("data:\n  file:", "data:", True),
        ("[weight]", "weight", True),
        ("born: year", "unknown: [0, NA]", True),
        ("blup", "BLUP", True),
        ("  residual:", "    litter:\n  residual:", True),
        ("fixed", "fixd", False),
        ("blup", "blop", False),
        ("variance: 6", "variance: six", False),
    ):
        assert validator.is_valid(yaml.safe_load(CONFIG.replace(old, new))) == valid, new


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ped", "plain,pedigree"), ("pedigree f --inv", "plain,--inverse"), ("run c", "file,c")],
)
def test_shell_completion(typed, offered):
    words = {"COMP_WORDS": f"geneval {typed}", "COMP_CWORD": str(len(typed.split()))}
    program = "from genevalcli.cli.main import main; main(prog_name='geneval')"
    environment = os.environ | words | {"_GENEVAL_COMPLETE": "bash_complete"}
    assert subprocess.check_output(
        [sys.executable, "-c", program], env=environment, text=True
    ).split() == [offered]
