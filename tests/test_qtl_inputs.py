"""The files and settings of a QTL scan, and what the commands do with one."""

import json
import os

import numpy as np
import pandas as pd
import pytest
from crosses import scan_config, simulated
from pandas.testing import assert_frame_equal

import genevalcli
from genevalcli import InputError

QUICK = ["--set", "qtl.algorithm=haley-knott", "--set", "qtl.permutations=50"]


def scan(cross, tables, model=None, **settings):
    return genevalcli.run(scan_config(cross, tables, model, algorithm="haley-knott", **settings))


def recoded(tables, codes, columns=slice(1, None)):
    genotypes = tables["genotypes"].astype(object)
    spelling = dict(zip("AHB-", codes, strict=True))
    genotypes.iloc[:, columns] = genotypes.iloc[:, columns].map(spelling.get)
    return tables | {"genotypes": genotypes.infer_objects()}


@pytest.mark.parametrize(
    ("cross", "codes", "settings"),
    [
        ("f2", [1, 2, 3, np.nan], {}),
        ("f2", ["0.0", "1.0", "2.0", "NA"], {}),
        ("f2", [-1, 0, 1, 9], {"missing": [9]}),
        ("f2", [1, 2, 3, 0], {"missing": [0]}),
        ("f2", ["A/A", "ba", "BB", "--"], {}),
        ("f2", [1, 3, 2, None], {"codes": [1, 3, 2]}),
        ("f2", ["aa", "Aa", "AA", ""], {"codes": ["aa", "Aa", "AA"]}),
        ("backcross", [1, 2, 3, None], {}),
        ("backcross", [0, 1, 2, None], {}),
        ("backcross", ["AB", "BB", "", "."], {}),
        ("backcross", ["A", "B", "", "-"], {"codes": ["A", "B"]}),
    ],
)
def test_every_coding_gives_the_same_scan(cross, codes, settings):
    tables = simulated(cross, genotyped=50)
    found = scan(cross, recoded(tables, codes), **settings)
    assert_frame_equal(found.qtl_scan, scan(cross, tables).qtl_scan)


def test_files_as_r_and_spreadsheets_save_them(tmp_path):
    tables = simulated("f2")
    files = {name: tmp_path / f"{name}.csv" for name in ("map", "genotypes")}
    tables["map"].set_index("marker").rename_axis(None).to_csv(files["map"], sep=";", decimal=",")
    tables["genotypes"].rename(columns=str.lower).to_csv(files["genotypes"], sep="\t")
    assert_frame_equal(scan("f2", tables | files).qtl_scan, scan("f2", tables).qtl_scan)


def changed(name, change):
    return lambda tables: tables | {name: change(tables[name])}


def cell(name, row, column, value):
    def change(table):
        table = table.astype(object)
        table.loc[row, column] = value
        return table

    return changed(name, change)


def in_units(factor, heading="cM"):
    return changed("map", lambda table: table.iloc[:, :2].assign(**{heading: table.cM * factor}))


@pytest.mark.parametrize(
    ("cross", "change", "message"),
    [
        (
            "backcross",
            cell("genotypes", 4, "D1M2", "B"),
            "row 5: 'M5' has 'B' at marker 'D1M2', which is impossible in a backcross",
        ),
        ("backcross", lambda one: recoded(one, [1, 2, 3, 0]), "(?s)has '0' at .*`missing`"),
        ("backcross", lambda one: recoded(one, "AB--"), "impossible in a backcross"),
        ("f2", cell("genotypes", 0, "D2M1", "1"), "row 1: .* none of the F2's codes A, H, B"),
        ("f2", lambda one: recoded(one, [1, 3, 2, None]), "where this cross gives 1:2:1"),
        ("f2", lambda _: simulated("backcross"), "B in 0% of its calls.*`qtl.cross`"),
        (
            "f2",
            cell("map", 2, "marker", "D1M03"),
            "column 4: the marker 'D1M3' is not in .* 'D1M03'",
        ),
        ("f2", cell("map", 2, "marker", "D1M1"), "row 3, column 'marker': 'D1M1' is on an earlier"),
        ("f2", cell("map", 2, "cM", None), "row 3, column 'position'"),
        ("f2", cell("map", 2, "chr", "01"), "'01' looks like '1'"),
        ("f2", in_units(1e6), "(?s)row 2, .* base pairs"),
        ("f2", in_units(0.01), "in Morgans"),
        ("f2", changed("map", lambda one: one.rename(columns={"cM": "Pos (Mb)"})), "headed 'Pos"),
        ("f2", changed("genotypes", lambda one: one.iloc[:, [0, 1, 1, 2]]), "two columns called"),
        ("f2", changed("genotypes", lambda one: one.iloc[:, 1:]), "no column of IDs"),
        (
            "f2",
            changed("genotypes", lambda one: one.set_index("id").T),
            "a row for each individual",
        ),
        ("f2", cell("genotypes", 7, "id", "M1"), "row 8: 'M1' is also at .* row 1"),
        ("f2", cell("records", 7, "id", "M1"), "row 8: 'M1' is also at .*\n.*one record"),
        ("f2", cell("records", 7, "id", None), "row 8, column 'id'"),
        ("f2", cell("records", 7, "id", "m8"), "'m8' looks like 'M8'"),
        ("f2", changed("records", lambda one: one.assign(id=one.index + 1)), "No ID in column"),
        ("f2", changed("records", lambda one: one.drop(columns="id")), "has no column 'id'"),
        ("f2", changed("records", lambda one: one.assign(weight=2.5)), "leave 'weight' constant"),
        ("f2", changed("records", lambda one: one[:4]), "4 records of 'weight'"),
    ],
)
def test_faulty_inputs_are_refused(cross, change, message):
    with pytest.raises(InputError, match=message):
        scan(cross, change(simulated(cross)))


def test_a_marker_coded_the_other_way_round_is_refused():
    tables = recoded(simulated("backcross", markers=30), "HA--", [5])
    with pytest.raises(InputError, match=r"'D1M4' and 'D1M5' .* the other way round"):
        scan("backcross", tables)


@pytest.mark.parametrize("cross", ["backcross", "f2"])
def test_a_map_whose_unit_the_calls_belie_is_refused_unless_it_says_cm(cross):
    tables = simulated(cross, animals=250, markers=110, chromosomes=10)
    assert not scan(cross, in_units(1, "position")(tables)).run["warnings"]
    for per_cm in (2, 0.4):  # Mb of mice, and of a small plant
        with pytest.raises(InputError, match=r"centimorgans would give .* in Mb"):
            scan(cross, in_units(per_cm, "position")(tables))
    assert not scan(cross, in_units(2, "Pos (cM)")(tables)).run["warnings"]
    assert "Check the map's unit" in scan(cross, in_units(4)(tables)).run["warnings"][0]


def test_dominant_markers_in_repulsion_are_not_taken_for_reversed_ones():
    tables = simulated("f2", animals=1500, markers=4, chromosomes=1)
    tables = recoded(recoded(tables, "DDB-", [1, 3]), "ACC-", [2, 4])
    assert not scan("f2", in_units(1, "position")(tables)).run["warnings"]


def test_em_refuses_a_trait_that_its_mixture_would_fit_exactly():
    tables = simulated("backcross")
    tables["records"]["weight"] = 1 * (tables["records"].weight > 31)
    with pytest.raises(InputError, match=r"only 2 values.*haley-knott"):
        genevalcli.run(scan_config("backcross", tables))
    assert scan("backcross", tables).qtl_scan.lod.max() < 10


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("pedigree=pedigree.csv", "two inbred lines.* Remove `pedigree`"),
        ("model.random.litter={}", "Remove `random`"),
        ("genotypes=herd.bed", "reads `qtl.genotypes`"),
        ("model.traits.0.type=count", "Remove `type`"),
        ("model.residual.weights=age", "does not use `residual`"),
        ("model.fixed=[{term: sex, prior: {variance: 1}}]", "Remove `prior`"),
        ("inference.tests=true", "does not use `inference`"),
        ("base=2020", "does not use `base`"),
        ("method=reml", "`qtl` goes with `method: qtl`"),
        ("qtl=", "a scan needs `qtl"),
        ("qtl.permutations=10", "at least 20"),
        ("qtl.codes=[A, H]", "codes of AA, AB and BB"),
        ("qtl.codes=[A, H, NA]", "also in `missing`"),
        ("qtl.strata=litter", "no column 'litter'"),
        ("qtl.skip_chromosomes=[7]", "is on '7'"),
        ("qtl.distorted_chromosomes=[7]", "is on '7'"),
        ("qtl.skip_chromosomes=[1, 2]", "nothing to scan"),
    ],
)
def test_settings_that_a_scan_cannot_serve_are_refused(setting, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(scan_config("f2", simulated("f2")), overrides=[setting])


def with_x(cross, **records):
    tables = simulated(cross)
    tables["map"]["chr"] = tables["map"].chr.map({1: "chr1", 2: "chrX"})
    return tables | {"records": tables["records"].assign(**records)}


def test_the_x_of_one_sex_of_a_backcross_is_scanned_however_it_is_coded():
    hemizygous = recoded(with_x("backcross", sex="M"), "AB--", slice(5, None))
    expected = scan("backcross", simulated("backcross")).qtl_scan.lod
    assert scan("backcross", hemizygous).qtl_scan.lod.tolist() == expected.tolist()
    config = scan_config("backcross", with_x("backcross"))
    config["data"] = {"file": config["data"], "keep": "sex == 'F'"}
    assert genevalcli.run(config).qtl_peaks.chromosome.tolist() == ["chr1", "chrX"]


@pytest.mark.parametrize(
    ("cross", "records", "reason"),
    [
        ("backcross", {}, "differ between the sexes"),
        ("backcross", {"sex": None}, "`qtl.sex`"),
        ("f2", {"sex": "F"}, "direction of the cross"),
    ],
)
def test_any_other_x_is_left_out_with_the_reason(cross, records, reason):
    results = scan(cross, with_x(cross, **records))
    assert results.qtl_peaks.chromosome.tolist() == ["chr1"]
    assert reason in results.run["warnings"][0]
    assert not scan(cross, with_x(cross, **records), skip_chromosomes="chrx").run["warnings"]


@pytest.mark.parametrize(
    ("cross", "males", "females", "sexed", "seen"),
    [
        ("f2", "AB--", "AH--", True, "B in 0% of its calls where sex is 'F'"),
        ("f2", "AB--", "AH--", False, "H in 2.% of its calls, where an autosome has 50%"),
        ("f2", "AH--", "AH--", False, "B in 0% of its calls,"),
        ("backcross", "AA--", "HH--", True, "A in 0% of its calls where sex is 'F'"),
    ],
)
def test_an_x_that_is_numbered_is_refused(cross, males, females, sexed, seen):
    tables = simulated(cross, animals=200, markers=20, chromosomes=5)
    gametes, male = simulated("backcross", 2, 200, 20, 5), tables["records"].sex == "M"
    for own, codes in ((male, males), (~male, females)):
        calls = recoded(gametes, codes)["genotypes"]
        tables["genotypes"].loc[own, "D5M1":] = calls.loc[own, "D5M1":]
    if not sexed:
        del tables["records"]["sex"]
    with pytest.raises(InputError, match=f"chromosome 5 has {seen}.*If it is the X"):
        scan(cross, tables)
    assert len(scan(cross, tables, distorted_chromosomes=5).qtl_peaks) == 5


def test_individuals_in_only_one_file_are_counted():
    tables = simulated("f2", genotyped=50)
    tables["records"] = tables["records"][2:]
    typed = (tables["genotypes"].iloc[:, 1:] != "-").any(axis=1)
    results = scan("f2", tables | {"genotypes": tables["genotypes"][typed]})
    assert_frame_equal(results.qtl_scan, scan("f2", tables).qtl_scan)
    assert len(results.record_notes) == (~typed[2:]).sum()
    assert results.run["counts"]["cross"]["typed_without_a_record"] == typed[:2].sum()
    assert "count as untyped" in results.run["warnings"][0]


def test_split_traits_several_files_and_strata_from_a_column():
    tables = simulated("f2")
    records = tables["records"]
    split = scan("f2", tables, {"traits": [{"name": "weight", "split_by": "sex"}]})
    config = scan_config("f2", tables, {"traits": ["age", "weight"]}, algorithm="haley-knott")
    males = records.query("sex == 'M'")[["id", "weight"]].rename(columns={"id": "ID"})
    config["data"] = [records[["id", "age", "sex"]], males]
    apart = genevalcli.run(config).qtl_scan.query("trait == 'weight'")
    assert apart.lod.tolist() == pytest.approx(
        split.qtl_scan.query("trait == 'weight_M'").lod.tolist()
    )
    strata = scan("f2", tables, strata="sex").run["qtl"]["strata"]["weight"]
    assert sorted(strata) == sorted(records.sex.value_counts())


@pytest.mark.parametrize("cross", ["backcross", "f2"])
def test_a_simulated_cross_is_the_sample_and_its_loci_are_found(invoke, root, tmp_path, cross):
    assert invoke("simulate", "--scenario", cross, "-o", "made").returncode == 0
    for path in (tmp_path / "made").iterdir():
        assert path.read_bytes() == (root / "sample_data" / cross / path.name).read_bytes()
    done = invoke("run", "made/config.yaml", "-o", "out", *QUICK)
    assert "genome-wide threshold for weight" in done.stdout
    assert "Warning" not in done.stdout
    peaks = pd.read_csv(tmp_path / "out/qtl_peaks.csv").query("significant")
    truth = pd.read_csv(tmp_path / "made/true_qtl.csv")
    assert peaks.chromosome.tolist() == truth.chromosome.tolist()
    assert truth.position.between(peaks.lod_lower.to_numpy(), peaks.lod_upper.to_numpy()).all()
    assert (
        abs(peaks.additive.to_numpy() - truth.additive) < 3 * peaks.se_additive.to_numpy()
    ).all()
    page = (tmp_path / "out/report.html").read_text()
    assert all(one in page for one in ("LOD profiles", "weight, chromosome 5", "Model and inputs"))


def test_check_forecasts_a_scan_and_other_commands_refuse_it(invoke, root, tmp_path):
    config = root / "configs/qtl_scan.yaml"
    found = json.loads(invoke("check", config, "--json", "-o", "out").stdout)
    assert (found["counts"]["cross"]["positions"], found["fits"]) == (1010, True)
    assert "110 markers on 10 chromosomes" in invoke("check", config, "-o", "out").stdout
    assert invoke("run", config, "-o", "out", "--set", "report=false", *QUICK).returncode == 0
    for command in (
        ["validate", config, "--folds", 3],
        ["simulate", config],
        ["compare", "out", "out"],
        ["compare", "--models", "out", "out"],
        ["select", "out", "--matings", 10, "--rate", 0.01],
        ["predict", "out", root / "sample_data/genomic/genotypes.bed"],
        ["reweight", "out", "--prior", "residual=flat"],
    ):
        done = invoke(*command)
        assert (done.returncode, "a QTL scan" in done.stderr) == (2, True), done.stderr


def test_a_haley_knott_scan_loads_no_heavy_library(geneval, root):
    """Each takes longer to load than the scan takes to run."""
    plain = ["--set", "model={traits: weight}", "--set", "report=false"]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = geneval("run", root / "configs/qtl_scan.yaml", "-o", "out", *plain, env=environment)
    assert done.returncode == 0
    names = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    # An import that is refused is listed too, so a package counts only with a module of its own.
    packages = {name.partition(".")[0] for name in names if "." in name}
    assert "pyarrow" in packages
    assert not packages & {"numba", "scipy", "pandas", "jinja2"}
