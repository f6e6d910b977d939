"""Two releases compared: the measures, the animals that moved, and the limits."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from growth import growth_config, herd
from numpy.testing import assert_allclose
from selected import Population

import genevalcli
from genevalcli import InputError
from genevalcli.inference.comparison import is_next_release
from genevalcli.releases.comparing import compare
from genevalcli.results.finished import FinishedRun

POPULATION = Population.random(4, size=200, sires=20)
EARLY = {name: getattr(POPULATION, name).query("year < 2019") for name in ("pedigree", "records")}


def release(early=False, output=None, overrides=(), **more):
    more = {
        "pedigree": {"file": (EARLY["pedigree"] if early else POPULATION.pedigree), "born": "year"}
    } | more
    more |= {"data": EARLY["records"]} if early else {}
    return genevalcli.run(
        POPULATION.config(report=False, **more), output=output, overrides=overrides, threads=1
    )


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("releases")
    release(True, folder / "old"), release(False, folder / "new")
    return folder / "old", folder / "new"


def changed(folder, tmp_path, change, **options):
    shutil.copytree(folder, tmp_path / "changed", dirs_exist_ok=True)
    table = change(pd.read_csv(folder / "breeding_values.csv"))
    table.to_csv(tmp_path / "changed/breeding_values.csv", index=False, **options)
    return tmp_path / "changed"


def test_the_measures_are_the_plain_ones(folders):
    found = compare(*folders, top=50)
    old, new = (pd.read_csv(one / "breeding_values.csv", index_col=0).ebv_y for one in folders)
    new = new[old.index]
    row = found.comparison.iloc[0]
    shared = len({*old.nlargest(50).index} & {*new.nlargest(50).index}) / 50
    expected = [old.corr(new), np.polyfit(old, new, 1)[0], (new - old).mean(), shared, 30**0.5]
    names = ["correlation", "regression", "base_change", "top_overlap", "genetic_sd"]
    assert_allclose(row[names].astype(float), expected)
    assert found.run["counts"] == {"common": 800, "new": 200, "gone": 0, "moved": 0}
    assert found.run["passed"] is None and 0.5 < row.movement < 1.2
    assert set(compare(*folders[::-1]).new_and_gone.change) == {"gone"}


@pytest.mark.parametrize(
    "change",
    [
        {"overrides": ["base.born=2018"]},
        {"genetic": 40, "residual": 60},
        {"data": POPULATION.records.eval("y = y / 10"), "genetic": 0.3, "residual": 0.7},
        {"overrides": ["blup={solver: pcg, reliability: approximate}"]},
        {"overrides": ["pedigree.groups.by=year"]},
        {"data": POPULATION.records.eval("y = 2.2 * y"), "genetic": 145.2, "residual": 338.8},
    ],
)
def test_nothing_moves_until_a_record_is_wrong(folders, change):
    assert compare(folders[0], release(**change)).run["counts"]["moved"] == 0
    records = change.get("data", POPULATION.records).copy()
    childless = (~records.animal.isin(POPULATION.pedigree[["sire", "dam"]].stack())).to_numpy()
    slip = np.flatnonzero(childless)[300]
    records.loc[slip, "y"] *= 1.6
    moved = compare(folders[0], release(**change | {"data": records})).moved_animals
    assert moved.animal[0] == records.animal[slip] and (moved.z[1:].abs() < moved.z[0] / 2).all()


def test_a_declared_base_and_changed_parents_are_shown(folders):
    pedigree = POPULATION.pedigree.copy()
    values = pd.read_csv(folders[0] / "breeding_values.csv").ebv_y
    pedigree.loc[600 + values[600:].argmax(), ["sire", "dam"]] = "0"
    new = release(pedigree={"file": pedigree, "born": "year"}, overrides=["base.born=2018"])
    found = compare(folders[0], new)
    assert found.comparison.declared_base_change[0] == -new.run["genetic_base"]["shift"]["y"]
    assert found.moved_animals.other_parents.sum() == 1 and "other parents" in str(found)


@pytest.mark.parametrize(
    "limit",
    [
        {"min_correlation": 0.9999},
        {"max_regression_error": 0.0001},
        {"max_base_change": 0.0001},
        {"min_top_overlap": 1},
    ],
)
def test_each_limit_holds_back_or_passes(folders, limit):
    ((name, _),) = limit.items()
    assert name.replace("_", "-") in compare(*folders, **limit).run["broken"][0]
    assert compare(*folders, **{name: 0.5}, max_moved=0, max_gone=0).run["passed"]


@pytest.mark.parametrize(
    ("change", "limit", "message"),
    [
        (lambda t: t.drop(columns=["se_y", "rel_y"]), "max_moved", "needs reliabilities"),
        (
            lambda t: t.assign(se_y=t.se_y.mask(t.index == 5), rel_y=np.nan),
            "max_moved",
            "needs rel",
        ),
        (lambda t: t.assign(ebv_y=0.0), "min_correlation", "do not vary"),
        (lambda t: t.assign(ebv_y=0.0), "max_moved", "do not vary"),
        (lambda t: t.assign(ebv_y=0.0), "max_base_change", "do not vary"),
        (lambda t: t.assign(ebv_y=-t.ebv_y), "max_moved", "moved too far"),
        (lambda t: t.assign(ebv_y=t.ebv_y / 100), "max_moved", "moved too far"),
        (lambda t: t.assign(ebv_y=np.nan), "max_base_change", "too few animals"),
        (lambda t: t.assign(ebv_z=t.ebv_y), "min_top_overlap", "cannot be evaluated for z"),
        (lambda t: t.assign(ebv_y=t.ebv_y.mask(t.index == 5)), "max_gone", "1 animal lost"),
        (lambda t: t[3:], "max_gone", "3 animals lost"),
    ],
)
def test_a_limit_never_passes_unseen(folders, tmp_path, change, limit, message):
    found = compare(folders[0], changed(folders[1], tmp_path, change), **{limit: 0})
    assert found.run["passed"] is False and message in found.run["broken"][0]


def test_a_value_on_a_curve_has_its_genetic_sd_without_reliabilities():
    config = growth_config(*herd(), {"shape": "gompertz", "column": "age", "at": [200]})
    results = genevalcli.run(config | {"blup": {"reliability": "none"}})
    curves = results.curves.query("parameter == 'variance' and effect == 'animal' and time1 == 200")
    found = compare(results, results, traits=["weight_at_200"], max_base_change=0.1)
    assert_allclose(found.comparison.genetic_sd**2, curves.estimate)
    assert found.run["passed"]


def test_the_findings_of_another_command_are_no_evaluation(folders):
    with pytest.raises(InputError, match="results of `geneval compare`"):
        genevalcli.select(compare(*folders), born=2018)


def test_lone_tables_and_unconverged_runs(folders, tmp_path):
    old, new = (pd.read_csv(one / "breeding_values.csv") for one in folders)
    assert compare(old, new, max_moved=0, max_base_change=0.5).run["passed"]
    bare = [one[["animal", "ebv_y"]].copy() for one in (old, new)]
    assert "variance is unknown" in compare(*bare, max_base_change=9).run["broken"][0]
    bare[1].loc[7, "ebv_y"] += 60
    assert list(compare(*bare).moved_animals.animal) == ["a7"]

    folder = changed(folders[1], tmp_path, lambda table: table)
    record = json.loads((folder / "run.json").read_text())
    # The first version's record had no more than these keys for us.
    kept = {key: record[key] for key in ("method", "priors", "files", "config", "counts")}
    (folder / "run.json").write_text(json.dumps(kept | {"converged": False}))
    found = compare(folders[0], folder, max_gone=0)
    assert "did not converge" in found.run["broken"][0]
    assert_allclose(found.comparison.genetic_sd, 30**0.5)


def test_results_that_an_unconverged_run_left_in_place_are_held_back(folders, tmp_path):
    results = shutil.copytree(folders[0], tmp_path / "results")
    with pytest.warns(genevalcli.ConvergenceWarning):
        release(output=results, blup={"solver": "pcg", "max_iterations": 2, "reliability": "none"})
    assert "is out of date" in compare(folders[0], results, min_correlation=0.9).run["broken"][0]
    release(output=results)
    assert compare(folders[0], results, min_correlation=0.9).run["passed"]


def test_a_table_from_a_spreadsheet_gives_the_same_or_a_cause(folders, tmp_path):
    clean = compare(*folders).comparison
    saved = changed(folders[1], tmp_path, lambda t: t.sort_values("ebv_y"), sep=";", decimal=",")
    pd.testing.assert_frame_equal(compare(folders[0], saved).comparison, clean)
    rounded = changed(folders[1], tmp_path, lambda table: table.round(1))
    assert compare(folders[0], rounded, max_moved=0).run["passed"]
    for change, message in [
        (lambda t: t.replace({"animal": {"a5": "A5"}}), "changed only in spelling"),
        (lambda t: t.replace({"animal": {"a5": "a6"}}), "line 8: 'a6' is also on line 7"),
        (lambda t: t.replace({"animal": {"a999": "Total"}}), "a spreadsheet's sum"),
        (lambda t: t.eval("rel_y = 100 * rel_y"), "not a percentage"),
        (lambda t: t.assign(animal="b" + t.animal), "No animal of"),
        (lambda t: t.rename(columns={"ebv_y": "ebv_w"}), "nothing to compare"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(folders[0], changed(folders[1], tmp_path, change))
    with pytest.raises(InputError, match="cannot be nan"):
        compare(*folders, min_correlation=np.nan)


def test_models_of_the_same_records_are_still_compared_as_models():
    old, new = (FinishedRun.open(release(early, method="reml")) for early in (True, False))
    other = FinishedRun.open(
        release(method="reml", overrides=["model.random.herd={}", "model.fixed=year"])
    )
    assert is_next_release(old, new) and not is_next_release(new, other)


def test_the_command_says_when_it_chose_releases_over_models(folders, invoke):
    chosen, told, refused = (
        invoke("compare", *folders, *more) for more in ([], ["--evaluations"], ["--models"])
    )
    assert "compared as releases" in chosen.stderr and not told.stderr
    assert chosen.stdout == told.stdout and "800 animals in both" in told.stdout
    assert "no maximised likelihood" in refused.stderr


def test_the_command_holds_back_with_its_own_status(folders, invoke, tmp_path):
    done = invoke("compare", *folders, "--min-correlation", 0.9999, "--csv", "--output", "checked")
    assert done.returncode == 4 and "Held back. For y the correlation is" in done.stderr
    assert done.stdout.startswith("trait,animals,correlation")
    assert len(pd.read_csv(tmp_path / "checked/new_and_gone.csv")) == 200


def test_a_changed_published_scale_is_held_back():
    def published(early=False, transmitting=True, **changes):
        rescale = {"mean": 100, "sd": 12} | changes
        return release(early, base={"rescale": rescale, "transmitting": transmitting})

    old = published(True)
    found = compare(old, published(), max_moved=0, max_regression_error=0.1, max_base_change=0.2)
    rows = found.comparison.set_index("trait")
    assert found.run["passed"] and "rbv_y" in str(found)
    assert_allclose(rows.genetic_sd[["rbv_y", "pta_y"]], [12, 30**0.5 / 2])
    assert_allclose(rows.base_change / rows.genetic_sd, rows.base_change.y / 30**0.5)
    for changes, message in [
        ({"reverse": "y"}, "direction of rbv_y is reversed"),
        ({"transmitting": False}, "no longer has pta_y"),
        ({"sd": 6}, "`sd` of rbv_y changed from 12"),
    ]:
        new = published(**changes)
        assert message in compare(old, new, max_moved=0).run["broken"][0]
    lone = compare(old.breeding_values, new.breeding_values, max_regression_error=0.1)
    assert_allclose(lone.comparison.regression[1], rows.regression.y / 2)
    assert lone.run["broken"][0].startswith("For rbv_y the regression")


def test_lost_records_are_held_back_under_any_limit(folders):
    new = release(data=POPULATION.records[::2])
    broken = compare(folders[1], new, max_moved=1000).run["broken"]
    assert broken == ["The number of records of y fell by 50.0%, against --max-records-lost 0.05."]
    assert compare(folders[1], new, max_records_lost=0.5).run["passed"]
    assert compare(folders[1], new).run["passed"] is None
    lone = compare(folders[1], new.breeding_values, max_gone=0)
    assert "mean reliability of y fell" in lone.run["broken"][0]
