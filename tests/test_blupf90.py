"""Each convention gives what a config written by hand gives, and each fault is named."""

import numpy as np
import pandas as pd
import pytest
from genomic import dropped_calls, genotype_table
from parameter_files import blupf90, imported, options, random_group, renumf90, solved, write
from populations import random_pedigree

import genevalcli
from genevalcli import InputError

N = 60
G, R = [[2, 0.5], [0.5, 1]], [[3, 1], [1, 4]]
ANIMAL = "1 cross alpha;RANDOM;animal;FILE;ped;{};(CO)VARIANCES;2"
ADD_ANIMAL = random_group(2, "add_animal", 2)
PLAIN = blupf90(6, f"2 3 cross;1 {N} cross", 3, ADD_ANIMAL)
PLAIN_RENUMF90 = renumf90(6, "2 cross alpha|" + ANIMAL.format(""), 3)

_generator = np.random.default_rng(5)
SIRE, DAM = random_pedigree(_generator, N)
PEDIGREE = pd.DataFrame(
    {"animal": np.arange(N) + 1, "sire": SIRE + 1, "dam": DAM + 1, "year": 2000 + np.arange(N) // 6}
)
RECORDS = pd.DataFrame(
    {
        "animal": np.arange(20, 56) + 1,
        "herd": np.arange(36) % 3 + 1,
        "pen": _generator.integers(0, 5, 36),
        "x": _generator.uniform(1, 2, 36).round(3),
        "w": _generator.integers(1, 4, 36),
        "y": _generator.normal(10, 2, 36).round(2),
        "z": _generator.normal(0, 2, 36).round(0),
        "father": SIRE[20:56] + 1,
        "mother": DAM[20:56] + 1,
        "half": 0.5,
    }
)


@pytest.fixture
def folder(tmp_path):
    write(tmp_path / "dat", RECORDS)
    write(tmp_path / "ped", PEDIGREE)
    return tmp_path


def by_hand(data=RECORDS, pedigree=PEDIGREE, more=None, animal=None, **model):
    effect = {"relationship": "pedigree", "variance": 2} | (animal or {})
    settings = {"traits": "y", "fixed": "herd", "residual": {"variance": 3}} | model
    settings["random"] = {"animal": effect} | model.get("random", {})
    config = {"pedigree": pedigree, "data": data, "model": settings, "method": "blup"}
    return genevalcli.run(config | {"report": False} | (more or {}))


def without_inbreeding(pedigree=PEDIGREE, **more):
    return {"file": pedigree, "inbreeding": False} | more


def assert_same(folder, text, expected):
    results, solutions = solved(folder, text)
    found, wanted = (
        one.breeding_values.set_index("animal").filter(like="ebv_") for one in (results, expected)
    )
    assert sorted(found.index) == sorted(wanted.index) and wanted.to_numpy().std() > 0.01
    np.testing.assert_allclose(found.loc[wanted.index], wanted, atol=1e-7)
    return solutions.solution


def test_effects_by_trait_nesting_level_0_weights_and_missing_values(folder):
    effects = f"2 3 4 cross;4 0 4 cov 3 0;0 4 1 cov;1 1 {N} cross;3 0 4 cross"
    groups = random_group(4, "add_animal", G), random_group(5, "diagonal", [[1, 0], [0, 0]])
    data = RECORDS.assign(
        z=RECORDS.z.replace(-1, None),
        slope=RECORDS.x * (RECORDS.pen > 0),
        box=RECORDS.pen.replace(0, None),
    )
    expected = by_hand(
        data, without_inbreeding(), animal={"variance": G}, traits=["y", "z"],
        fixed=[{"term": "herd", "traits": "y"}, {"term": "pen", "traits": "z"}],
        covariates=[
            {"column": "slope", "within": "pen", "traits": "y"}, {"column": "x", "traits": "z"}
        ],
        random={"box": {"traits": "y", "variance": 1, "missing": "omit"}},
        residual={"variance": R, "weights": {"z": "w"}},
    )  # fmt: skip
    text = blupf90("6 7", effects, R, *groups, options("missing -1"), weights="0 5")
    with pytest.raises(InputError, match="trait 2 has no mean"):
        imported(folder, text)
    write(folder / "dat", RECORDS.assign(half=1))
    text = blupf90("6 7", effects + ";0 10 1 cov", R, *groups, options("missing -1"), weights="0 5")
    found = assert_same(folder, text, expected)

    # The solutions alone must give the fitted values, whose residuals sum to 0 by fixed level.
    def of(trait, effect, levels):
        return found[trait, effect].reindex(levels.astype(str), fill_value=0).to_numpy()

    d = RECORDS
    first = d.y - of(1, 1, d.herd) - d.x * of(1, 2, d.pen) - of(1, 4, d.animal) - of(1, 5, d.pen)
    second = d.z - of(2, 1, d.pen) - d.x * found[2, 3, "1"] - of(2, 4, d.animal) - found[2, 6, "1"]
    weighted = np.array(
        [
            np.linalg.solve(np.array(R) / np.outer([1, w**0.5], [1, w**0.5]), [a, b])
            if z != -1
            else [a / 3, 0]
            for a, b, w, z in zip(first, second, d.w, d.z, strict=True)
        ]
    )
    assert np.abs(np.bincount(d.herd, weighted[:, 0])).max() < 1e-6
    assert np.abs(np.bincount(d.pen, weighted[:, 1])).max() < 1e-6


def test_a_column_with_several_uses_and_numbers_written_as_reals(folder):
    write(folder / "dat", RECORDS.assign(w=RECORDS.w - 1).astype(float))
    data = RECORDS.assign(w=RECORDS.w - 1, age=RECORDS.z, z=RECORDS.z.replace(0, None))
    expected = by_hand(
        data[data.w > 0], without_inbreeding(), animal={"variance": G}, traits=["y", "z"],
        covariates=[{"column": "age", "traits": "y"}], residual={"variance": R, "weights": "w"},
    )  # fmt: skip
    effects = f"2 2 3 cross;7 0 1 cov;1 1 {N} cross"
    assert_same(
        folder, blupf90("6 7", effects, R, random_group(3, "add_animal", G), weights=5), expected
    )


def test_effects_without_levels_share_those_of_the_next(folder):
    text = blupf90(6, f"2 3 cross;8 0 cross;10 {N} cov 9", 3, random_group(3, "add_animal", 2))
    animal = {"columns": {"father": 1, "mother": 0.5}, "missing": "omit"}
    found = assert_same(folder, text, by_hand(pedigree=without_inbreeding(), animal=animal))
    assert set(found.index.get_level_values("effect")) == {1, 3}


def test_headers_combined_columns_and_the_default_depth(folder):
    PEDIGREE[["year", "dam", "sire", "animal"]].to_csv(folder / "ped", sep=" ", index=False)
    kept = RECORDS.animal[-6:]
    (folder / "dat").write_text("A title\n" + RECORDS[-6:].to_csv(sep=" ", index=False))
    for _ in range(3):
        kept = np.union1d(kept, PEDIGREE[PEDIGREE.animal.isin(kept)][["sire", "dam"]])
    pedigree = PEDIGREE[PEDIGREE.animal.isin(kept)].copy()
    cut = ~pedigree[["sire", "dam"]].isin(kept)
    pedigree[cut] = 0
    assert cut.any(axis=None)
    effects = "20 cross alpha|" + ANIMAL.format("SKIP_HEADER;1;FILE_POS;4 3 2 0 0")
    text = renumf90(6, effects, 3, before="COMBINE;20 2 10;", skip="SKIP_HEADER;2;")
    assert_same(folder, text, by_hand(RECORDS[-6:], pedigree))
    for written in (text, text.replace("COMBINE\n", "COMBINE ")):
        assert imported(folder, written).config["model"]["fixed"] == ["herd*half"]


def test_options_that_choose_the_animals(folder):
    write(folder / "dat", RECORDS.assign(y=RECORDS.y.where(RECORDS.animal > 50, 0)))
    shallow = renumf90(6, "2 cross alpha|" + ANIMAL.format("PED_DEPTH;1"), 3)
    expected = by_hand(RECORDS[-6:], {"file": PEDIGREE, "depth": 1})
    assert_same(folder, shallow + options("remove_all_missing"), expected)
    assert_same(folder, PLAIN_RENUMF90 + options("ped_search complete"), by_hand(RECORDS[-6:]))


def test_options_that_change_nothing_are_named(folder):
    lines = ["remove_all_missing", "no_basic_statistics", "missing_in_weights", "use yams"]
    lines += ["num_threads_pregs 2", "AlphaBeta 0.9 0.1", "tunedG 4", "no_quality_control"]
    found = imported(folder, PLAIN + options(*lines))
    assert found.config == imported(folder, PLAIN).config
    assert all(any(f"`OPTION {one}`" in note for note in found.notes) for one in lines)
    assert any("`method: blup` is a guess" in note for note in found.notes)


def test_a_depth_does_not_cut_off_what_is_traced_from_founders():
    related = {"metafounders": {"codes": ["M"], "gamma": 0.4}}
    with pytest.raises(InputError, match="metafounders are traced from the founders"):
        by_hand(pedigree={"file": PEDIGREE, "depth": 2} | related)
    with pytest.raises(InputError, match="breeds are traced from the founders"):
        by_hand(pedigree={"file": PEDIGREE, "depth": 2}, covariates=[{"heterosis": "year"}])


@pytest.mark.parametrize("kind", ["yob;2001 2004", "group", "group_unisex"])
def test_groups_from_a_column(folder, kind):
    era = np.searchsorted([2001, 2004], PEDIGREE.year, "right")
    write(folder / "ped", PEDIGREE.assign(era=era))
    coded = PEDIGREE.astype(str)
    for role in ("sire", "dam"):
        codes = [f"G{one}{role * (kind == 'group')}" for one in era]
        coded[role] = coded[role].where(coded[role] != "0", codes)
    codes = sorted({one for one in [*coded.sire, *coded.dam] if one.startswith("G")})
    settings = f"FILE_POS;1 2 3 0 4 5;PED_DEPTH;0;UPG_TYPE;{kind};INBREEDING;no-inbreeding"
    text = renumf90(6, "2 cross alpha|" + ANIMAL.format(settings), 3)
    assert_same(folder, text, by_hand(pedigree=without_inbreeding(coded, groups={"codes": codes})))


def test_a_depth_may_cut_off_a_group(folder):
    write(
        folder / "ped",
        pd.concat(
            [PEDIGREE.replace(0, -1), pd.DataFrame([[99, -2, -2, 0]], columns=PEDIGREE.columns)]
        ),
    )
    results, _ = solved(folder, PLAIN_RENUMF90.replace("ped\n", "ped\nUPG_TYPE\nin_pedigrees\n"))
    levels = results.fixed_effects.query("effect == 'animal_group'").level.tolist()
    assert "-1" in levels and "-2" not in levels and results.run["counts"]["animals_pruned"]


def test_renumbered_files_serve_as_blupf90s_own(folder):
    """The pedigree and the solutions of a RENUMF90 run are those of its numbered twin."""
    text = renumf90(6, "2 cross alpha|" + ANIMAL.format("PED_DEPTH;0"), 3, options("sol se"))
    first = assert_same(folder, text, by_hand())
    numbered = pd.read_csv(folder / "results/renadd02.ped", sep=" ", header=None)
    lines = (folder / "results/solutions").read_text().splitlines()
    assert lines[0].split() == ["trait/effect", "level", "solution", "s.e."]
    assert lines[4][:38] == f"   1   2         1{first[1, 2, str(numbered[9][0])]:20.8f}"
    assert numbered[6].tolist() == [1] * 36 + [0] * 24 and numbered[3].max() > 2000

    write(folder / "ped", numbered)
    write(folder / "dat", RECORDS.assign(animal=RECORDS.animal.map(numbered.set_index(9)[0])))
    second = solved(folder, PLAIN.replace("add_animal", "add_an_upginb"))[1].solution
    np.testing.assert_allclose(
        second[1, 2][numbered[0].astype(str)], first[1, 2][numbered[9].astype(str)], atol=2e-8
    )
    numbered.loc[3, 3] += 40
    write(folder / "ped", numbered)
    with pytest.raises(InputError, match=r"ped, line 4, column 'col4'.*Mendelian variance"):
        imported(folder, PLAIN.replace("add_animal", "add_an_upginb"))


def test_a_users_own_solutions_are_not_replaced(folder):
    (folder / "solutions").write_text("mine")
    config = imported(folder, PLAIN, solutions=True).config
    with pytest.raises(InputError, match="solutions, which geneval did not write"):
        genevalcli.run(config, output=folder)
    with pytest.raises(InputError, match="'nobody' is no effect"):
        genevalcli.run(
            config, output=folder / "new", overrides=["solutions.effects.0.effect=nobody"]
        )


def test_a_base_leaves_the_solutions_as_they_are(folder):
    solved(folder, PLAIN)
    config = imported(folder, PLAIN, solutions=True).config | {"report": False}
    config["pedigree"]["born"] = "col4"
    based = genevalcli.run(config | {"base": {"born": 2005}}, output=folder / "based")
    assert (based.folder / "solutions").read_text() == (folder / "results/solutions").read_text()


def test_no_level_is_lost_from_the_solutions(folder):
    config = imported(folder, PLAIN, solutions=True).config
    write(folder / "dat", RECORDS.assign(herd=RECORDS.herd.replace(3, 4)))
    with pytest.raises(InputError, match=r"not numbers from 1 to 3: 4\. Raise `levels`"):
        genevalcli.run(config, output=folder / "new")


def test_heterogeneous_residuals(folder):
    pedigree = without_inbreeding()
    (folder / "hetres").write_text("2.0\n3d0 5\n")
    expected = by_hand(
        pedigree=pedigree, residual={"by": "w", "variance": {"1": 2, "2": 3, "3": 5}}
    )
    assert_same(folder, PLAIN + options("hetres_int 5 3"), expected)
    data = RECORDS.assign(w=np.exp(-0.2 - 0.7 * RECORDS.x))
    expected = by_hand(data, pedigree, residual={"weights": "w", "variance": 1})
    lines = options("method BLUP", "hetres_pos 4", "hetres_pol 0.2 0.7")
    assert_same(folder, PLAIN + lines, expected)


def test_genotypes_follow_the_defaults_of_pregsf90(folder):
    calls = dropped_calls(np.random.default_rng(1), SIRE, DAM, 200)[30:]
    calls[0, :15] = 5
    names = PEDIGREE.animal[30:].to_numpy()
    write(
        folder / "snp",
        pd.DataFrame({"id": names, "calls": ["".join(map(str, one)) for one in calls]}),
    )
    text = renumf90(6, "2 cross alpha|" + ANIMAL.format("SNP_FILE;snp;PED_DEPTH;0"), 3)
    table = genotype_table(names, np.where(calls == 5, np.nan, calls))

    def expected(table, **settings):
        more = {"genotypes": {"file": table, "maf": 0.05} | settings}
        return by_hand(more=more, animal={"relationship": "single-step"})

    assert_same(folder, text, expected(table))
    assert imported(folder, text + options("SNP_file snp")).config == imported(folder, text).config
    checked = imported(folder, text + options("verify_parentage 2", "whichScale 1"))
    assert checked.config["genotypes"]["conflicts"] == "report"

    write(folder / "snp_XrefID", pd.DataFrame({"number": names, "id": names}))
    numbered = PLAIN + options("SNP_file snp")
    assert_same(folder, numbered, expected(table))
    assert any("would leave inbreeding out" in one for one in imported(folder, numbered).notes)

    alone = changed(text, "FILE\nped\n", "") + options("tunedG 0")
    more = {"genotypes": {"file": table, "maf": 0.05}, "pedigree": None}
    assert_same(folder, alone, by_hand(more=more, animal={"relationship": "genomic"}))

    shallow = solved(folder, text.replace("DEPTH\n0", "DEPTH\n1"))[0].breeding_values
    parents = PEDIGREE[20:][["animal", "sire", "dam"]].to_numpy()  # of the recorded or genotyped
    assert set(shallow.animal.astype(int)) == set(parents.ravel()) - {0}
    write(folder / "freqdata", pd.DataFrame({"marker": range(1, 201), "frequency": 0.4}))
    lines = options(
        "callrateAnim 0.95", "AlphaBeta 0.8 0.2", "whichfreq 0", "whichfreqScale 0", "tunedG 0"
    )
    assert_same(folder, text + lines, expected(table[1:], blend=0.2, frequencies=0.4, tune=False))


def test_what_a_file_asks_of_the_variances(folder):
    groups = random_group("2 3", "add_animal", np.diag([2, 1, 0.5, 0.4]) + 0.1 * np.eye(4)[::-1])
    text = blupf90("6 7", f"2 2 3 cross;1 1 {N} cross;9 0 {N} cross", R, groups)
    found = imported(folder, text + options("EM-REML 10", "constant_var 2 1 1", "use_yams"))
    animal = found.config["model"]["random"]["animal"]
    assert found.config["method"] == "reml" and animal["maternal"]["traits"] == ["trait1"]
    assert animal["variance"] == [[2, 0, 0], [0, 1, 0.1], [0, 0.1, 0.5]]
    held = [["trait1", "trait2", 0], ["trait1", "trait1_maternal", 0], ["trait1", "trait1", 2]]
    assert animal["hold"] == held
    for named in ("effect 3 on trait 2 is not fitted", "OPTION use_yams", "OPTION EM-REML"):
        assert any(named in note for note in found.notes)

    config = imported(folder, PLAIN + options("prior 2 6")).config
    assert config["method"] == "gibbs" and config["model"]["residual"]["prior"] == "flat"
    assert config["model"]["random"]["animal"]["prior"] == {"scale": 2, "df": 6}
    for lines in (["method VCE", "maxrounds 0"], ["seed 1 2", "fixed_var mean"]):
        assert imported(folder, PLAIN + options(*lines)).config["method"] == "blup"


def test_a_regression_on_given_columns_is_the_curve_that_they_hold():
    data = pd.concat(
        [RECORDS, RECORDS.assign(x=RECORDS.x[::-1].to_numpy(), y=RECORDS.y + RECORDS.z)]
    )
    fits = [
        by_hand(data.assign(one=1), more={"method": "reml"}, animal={"curve": curve, "variance": G})
        for curve in ({"column": "x"}, {"columns": ["one", "x"]})
    ]
    assert fits[0].run["log_likelihood"] == pytest.approx(fits[1].run["log_likelihood"])
    for name in ("breeding_values", "genetic_parameters"):
        pd.testing.assert_frame_equal(fits[0][name], fits[1][name], rtol=1e-4, atol=1e-5)


def test_the_command_prints_a_config_that_runs_from_anywhere(folder, geneval):
    (folder / "my model.par").write_bytes(PLAIN_RENUMF90.replace("\n", " # é\r\n").encode("cp1252"))
    done = geneval("import", "blupf90", "my model.par")
    assert done.returncode == 0 and "# Without PED_DEPTH, RENUMF90 keeps 3" in done.stdout
    (folder / "other").mkdir()
    (folder / "other/config.yaml").write_text(done.stdout)
    assert genevalcli.run(folder / "other/config.yaml", overrides=["report=false"]).converged


def changed(text, old, new):
    assert old in text
    return text.replace(old, new.replace(";", "\n"), 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (
            changed(PLAIN, "RANDOM_TYPE", "RANDOM_TYP"),
            "line 19: `RANDOM_TYP`.*Did you mean 'RANDOM_TYPE'",
        ),
        (changed(PLAIN, "dat\n", "data;"), "line 3: `data` needs the file data"),
        (changed(PLAIN, "DATAFILE\ndat\n", ""), "has no DATAFILE"),
        (changed(PLAIN, "WEIGHT(S)", "WEIGHT(S) 5"), "line 10.*beside its keyword"),
        (changed(PLAIN, "EFFECTS\n2", "EFFECTS;3"), "line 7: `3` is not the number of lines"),
        (changed(PLAIN, "2 3 cross", "2 3 crosss"), "line 13.*Add `cross` or `cov`"),
        (changed(PLAIN, "2 3 cross", "12 3 cross"), "line 13.*but dat has 10 columns"),
        (
            changed(PLAIN, "2 3 cross", "2 2 cross"),
            "dat, line 3, column 'col2': '3' is not a level",
        ),
        (changed(PLAIN, "2 3 cross", "4 1 cov"), "trait 1 has no mean"),
        (changed(PLAIN, "2 3 cross", "4 3 cov"), "line 13.*not nested"),
        (changed(PLAIN, "VALUES\n3", "VALUES;3,5"), "line 15.*2 numbers below it"),
        (changed(PLAIN, "VARIANCES\n2", "VARIANCES;0"), "line 23.*no variance to effect 2"),
        (changed(PLAIN, "VARIANCES\n2", "VARIANCES;-2"), "line 23.*smallest eigenvalue"),
        (changed(PLAIN, "GROUP\n2", "GROUP;3"), "line 18.*names effect 3"),
        (changed(PLAIN, "add_animal", "par_domin"), "line 20.*relationship: dominance"),
        (changed(PLAIN, "add_animal", "add_an_upg"), "ped, line 1, column 'col4'.*known parents"),
        (PLAIN + options("misssing -1"), "line 25.*may change the model"),
        (PLAIN + options("missing -1", "missing -2"), "line 26.*contradicts line 25"),
        (PLAIN + options("cat 3"), "dat, line 1.*not a category from 1 to 3"),
        (PLAIN + options("hetres_pos 4", "hetres_pol 1 1"), "line 25.*only as given"),
        (PLAIN + options("SNP_file dat ped", "TauOmega 1 0.7"), "line 26.*both inverses by 1"),
        (PLAIN + options("SNP_file dat ped", "AlphaBeta 0.9 0.2"), "line 26.*add up to 1"),
        (PLAIN + options("SNP_file dat ped", "whichfreq 1"), "line 26.*whichfreqScale"),
        (PLAIN + options("SNP_file dat ped", "whichScale 2"), "line 26.*sum of 2p"),
        (PLAIN_RENUMF90 + options("SNP_file dat"), "name the genotypes under SNP_FILE"),
        (changed(PLAIN_RENUMF90, "FILE\nped", "SNP_FILE;dat"), "Add OPTION tunedG 0"),
        (changed(PLAIN_RENUMF90, "2 cross alpha", "2 cross"), "Add `alpha` or `numer`"),
        (changed(PLAIN_RENUMF90, "RANDOM\nanimal\n", ""), "`FILE` goes with RANDOM"),
        (
            changed(PLAIN_RENUMF90, "ped\n", "ped;INBREEDING;file inb;"),
            "`file inb` cannot be carried",
        ),
        (changed(PLAIN_RENUMF90, "ped\n", "ped;UPG_TYPE;yob;2003;"), "number 5 of FILE_POS"),
        (
            changed(PLAIN_RENUMF90, "ped\n", "ped;OPTIONAL;mpe;FILE_POS;1 2 3 2 0;"),
            "is a rearing dam",
        ),
        (
            changed(
                PLAIN_RENUMF90, "ped\n", "ped;SNP_FILE;dat;FILE_POS;1 2 3 0 4;UPG_TYPE;yob;2003;"
            ),
            "exact_upg",
        ),
        (PLAIN_RENUMF90 + options("hetres_int 5 3"), "columns of renf90.dat"),
    ],
    ids=lambda one: one if len(one) < 70 else "",
)
def test_faults_are_named(folder, text, message):
    with pytest.raises(InputError, match=message):
        imported(folder, text)


def test_an_animal_without_a_row_is_refused(folder):
    for rows, message in (
        (PEDIGREE[1:], "is a parent without a row"),
        (PEDIGREE[:50], "has no row"),
    ):
        write(folder / "ped", rows)
        with pytest.raises(InputError, match=message):
            imported(folder, PLAIN)
