"""What particular models mean, and the faults that belong to them."""

import numpy as np
import pandas as pd
import pytest
from dense import DenseModel, Effect, indicators, tabular_relationship
from numpy.testing import assert_allclose
from populations import Study, matrices_of, parameter, pedigree_frame, random_pedigree
from scenarios import Scenario

import genevalcli
from genevalcli import InputError

ALONE = dict.fromkeys(
    ["two traits", "maternal", "curve", "site", "mates", "dominance", "classes"], False
)


@pytest.mark.parametrize("groups", [False, True])
def test_sire_and_grandsire_model(groups):
    generator = np.random.default_rng(1)
    sire, grandsire = random_pedigree(generator, 40)
    # The same bulls in an ordinary pedigree, each with a dam whose own dam is unknown.
    a = tabular_relationship(
        np.column_stack([grandsire, sire]).ravel() * 2 + 1,
        np.column_stack([np.full(40, -1), 2 * np.arange(40)]).ravel(),
    )[1::2, 1::2]
    pedigree = (
        pedigree_frame(sire, grandsire)
        .rename(columns={"dam": "mgs"})
        .assign(year=np.arange(40) // 20)
    )
    bulls = generator.integers(40, size=(2, 200))
    data = pd.DataFrame(
        {"sire": pedigree.animal[bulls[0]].array, "mgs": pedigree.animal[bulls[1]].array}
    )
    data["y"] = generator.normal(size=200) + generator.normal(size=40)[bulls[0]]
    random = {"bull": {"columns": {"sire": 1, "mgs": 0.5}, "relationship": "pedigree"}}
    results = genevalcli.run(
        {
            "pedigree": {"file": pedigree, "kind": "sire-mgs"}
            | ({"groups": {"by": "year"}} if groups else {}),
            "data": data,
            "model": {"traits": "y", "random": random},
            "method": "reml",
        }
    )
    shares = np.zeros((41, 4))
    for bull, year in enumerate(pedigree.year):
        shares[bull] = shares[sire[bull]] / 2 + shares[grandsire[bull]] / 4
        shares[bull, [year, 2 + year]] += [(sire[bull] < 0) / 2, 0.25 + (grandsire[bull] < 0) / 4]
    z = np.eye(40)[bulls[0]] + 0.5 * np.eye(40)[bulls[1]]
    dense = DenseModel(
        data[["y"]].to_numpy(),
        [np.ones((200, 1))],
        [Effect([(0, z)], a, shares[:-1] if groups else None)],
    )
    bull, residual = results.variance_components.estimate
    assert results.run["log_likelihood"] == pytest.approx(dense.maximum([1.0, 1.0]), abs=1e-6)
    assert_allclose(results.breeding_values.inbreeding, np.diag(a) - 1, atol=1e-12)
    assert parameter(results, "heritability") == pytest.approx(4 * bull / (1.25 * bull + residual))
    assert results.run["heritability_formula"] == {"bull": "4 * bull / (1.25 * bull + residual)"}


def test_the_dam_may_come_from_the_data_or_the_pedigree():
    scenario = Scenario(1, "plain", **ALONE | {"maternal": True})
    config = scenario.config("reml")
    config["model"]["random"]["mpe"] = {"column": "dam"}
    implied = genevalcli.run(config)
    dams = config["pedigree"]["file"].set_index("animal").dam
    stated = genevalcli.run(
        config | {"data": scenario.records.assign(dam=dams[scenario.records.animal].array)}
    )
    assert implied.breeding_values.equals(stated.breeding_values)
    assert implied.run["counts"]["records_dropped"] == 0
    assert (implied.record_notes.reason == "no value for dam").sum() == (
        dams[scenario.records.animal] == "0"
    ).sum()

    config["pedigree"]["file"] = config["pedigree"]["file"].rename(
        columns={"sire": "p1", "dam": "p2"}
    )
    with pytest.raises(InputError, match="depends on which parent is the dam"):
        genevalcli.run(config)


def test_a_second_genetic_effect_carries_its_name():
    study = Study.random(1)
    study.records["mate"] = study.pedigree.animal.sample(160, replace=True, random_state=1).array
    config = study.config("blup")
    config["model"]["random"] = {
        "animal": config["model"]["random"]["animal"],
        "service_sire": {"column": "mate", "relationship": "pedigree", "variance": 0.3},
    }
    results = genevalcli.run(config)
    effects = [
        Effect([(0, indicators(study.records[one], study.pedigree.animal))], study.relationship)
        for one in ("animal", "mate")
    ]
    dense = DenseModel(study.records[["y1"]].to_numpy(), [study.fixed_design()], effects)
    expected = dense.predictions([study.truth[0], 0.3, study.truth[2]], 1)[0][:, 0]
    assert_allclose(
        results.breeding_values.set_index("animal").ebv_service_sire_y1[study.pedigree.animal],
        expected,
        atol=1e-9,
    )
    assert len(parameter(results, "heritability")) == 1


def test_pens_of_uneven_size_omit_absent_mates():
    data = pd.DataFrame(
        {"a": ["x", "y", "z", "x"], "b": ["y", None, "x", None], "y": [1.0, 2, 4, 3]}
    )
    random = {"mates": {"columns": ["a", "b"], "missing": "omit", "variance": 1}}
    results = genevalcli.run(
        {
            "data": data,
            "model": {"traits": "y", "random": random, "residual": {"variance": 2}},
            "method": "blup",
        }
    )
    z = np.array([[1, 1, 0], [0, 1, 0], [1, 0, 1], [1, 0, 0.0]])
    dense = DenseModel(data[["y"]].to_numpy(), [np.ones((4, 1))], [Effect([(0, z)], np.eye(3))])
    assert_allclose(
        results.random_effects.estimate, dense.predictions([1, 2], 0)[0][:, 0], atol=1e-12
    )


def test_breed_shares_and_heterosis_come_from_the_founders():
    rows = [
        "A1 0 0 A",
        "A2 0 0 A",
        "B1 0 0 B",
        "C1 0 0 C",
        "F1 A1 B1 x",
        "F1b A1 B1 x",
        "back F1 A2 x",
        "F2 F1 F1b x",
        "three F1 C1 x",
        "top A1 0 C",
    ]
    pedigree = pd.DataFrame(
        [row.split() for row in rows], columns=["animal", "sire", "dam", "breed"]
    )
    b = np.array([0, 0, 1, 0, 0.5, 0.5, 0.25, 0.5, 0.25, 0])
    c = np.array([0, 0, 0, 1, 0, 0, 0, 0, 0.5, 0.5])
    heterosis = np.array([0, 0, 0, 0, 1, 1, 0.5, 0.5, 1, 1])
    model = {
        "traits": "y",
        "covariates": [{"breed_shares": "breed"}, {"heterosis": "breed"}],
        "random": {"animal": {"relationship": "pedigree", "variance": 1}},
        "residual": {"variance": 1},
    }
    data = pedigree[["animal"]].assign(y=10 + 2 * b - 3 * c + 5 * heterosis)
    config = {"pedigree": pedigree, "data": data, "model": model, "method": "blup"}
    fixed = genevalcli.run(config).fixed_effects
    assert list(fixed.level.fillna("")) == ["", "B", "C", ""]
    assert_allclose(fixed.estimate, [10, 2, -3, 5], atol=1e-9)
    pedigree.loc[2, "breed"] = ""
    with pytest.raises(InputError, match="row 3: 'B1' lacks a parent and has no 'breed'"):
        genevalcli.run(config)


def test_a_split_trait_is_the_same_as_separate_columns():
    study = Study.random(2, records=300)
    config = study.config("reml")
    config["model"] |= {
        "traits": [{"name": "y1", "split_by": "sex"}],
        "fixed": [{"term": "herd", "traits": "y1"}],
    }
    split = genevalcli.run(config)
    wide = study.records.assign(
        y1_F=study.records.y1.where(study.records.sex == "F"),
        y1_M=study.records.y1.where(study.records.sex == "M"),
    )
    config["model"] |= {"traits": ["y1_F", "y1_M"], "fixed": "herd"}
    assert split.breeding_values.equals(genevalcli.run(config | {"data": wide}).breeding_values)
    assert split.variance_components.iloc[-2][["estimate", "status"]].tolist() == [0, "given"]


def test_a_trait_copied_to_every_row_of_its_animal_is_caught():
    study = Study.random(1, 2, missing=0)
    study.records["y2"] = study.records.groupby("animal").y2.transform("first")
    with pytest.raises(InputError, match="'y2' has the same value on every row of each animal"):
        genevalcli.run(study.config("reml"))


def test_a_term_needs_its_column_in_every_file_that_it_applies_to():
    study = Study.random(1, 2)
    files = [
        {"file": study.records.drop(columns="y2")},
        {"file": study.records.drop(columns=["y1", "age"])},
    ]
    with pytest.raises(InputError, match=r"no column 'age'.*limit this term"):
        genevalcli.run(study.config("reml") | {"data": files})


@pytest.mark.parametrize("kind", ["fixed groups", "plain"])
def test_origin_and_units_of_a_curve_change_nothing(kind):
    scenario = Scenario(4, kind, **ALONE | {"fixed curve": False})
    fits = []
    for origin, unit in ((0, 1), (2e5, 1000)):
        config = scenario.config("reml")
        curve = {"column": "time", "degree": 1, "at": [origin + 3 * unit]}
        config["model"]["random"]["animal"]["curve"] = curve
        config["model"]["covariates"] = [{"column": "time", "degree": 4}]
        config["data"] = scenario.records.assign(time=origin + unit * scenario.records.time)
        fits.append(genevalcli.run(config))
    first, second = (one.breeding_values.filter(like="_at_").to_numpy() for one in fits)
    assert_allclose(first, second, atol=1e-5)
    assert_allclose(fits[0].curves.estimate, fits[1].curves.estimate, atol=1e-5)


def test_the_curve_table_follows_the_covariance_function_and_the_residual_classes():
    scenario = Scenario(4, "plain", **ALONE | {"classes": True, "weights": False})
    scenario.records["stage"] = np.where(scenario.records.time < 4.5, "early", "late")
    config = scenario.config("reml")
    config["model"]["random"]["animal"]["curve"] = {"column": "time", "degree": 1, "range": [0, 10]}
    results = genevalcli.run(config)
    genetic, early, late = matrices_of(results)
    times = np.arange(11.0)
    covariance = np.vander(times, 2, True) @ genetic @ np.vander(times, 2, True).T
    variance, rows = np.diag(covariance), results.curves.groupby("parameter").estimate
    assert_allclose(rows.get_group("variance"), variance, rtol=1e-8)
    assert_allclose(
        rows.get_group("heritability"),
        variance / (variance + np.where(times < 4.5, early, late)[0]),
        rtol=1e-8,
    )
    assert_allclose(
        rows.get_group("correlation"),
        (covariance / np.sqrt(np.outer(variance, variance)))[np.triu_indices(11, 1)],
        atol=1e-8,
    )
    config["model"]["random"]["animal"]["curve"]["range"] = [1, 10]
    with pytest.raises(InputError, match=r"column 'time': '0\.\d+' is outside the range 1 to 10"):
        genevalcli.run(config)


def test_group_results_do_not_depend_on_names_or_order():
    scenario = Scenario(2, "coded groups", **ALONE)
    first = genevalcli.run(scenario.config("reml"))
    scenario.tables["pedigree"]["groups"]["codes"].reverse()
    scenario.records["herd"] = 9 - scenario.records.herd
    second = genevalcli.run(scenario.config("reml"))
    assert second.run["log_likelihood"] == pytest.approx(first.run["log_likelihood"], abs=1e-7)
    for kind in ("ebv", "rel"):
        assert_allclose(scenario.reported(first, kind), scenario.reported(second, kind), atol=1e-6)


def test_one_group_is_no_group_and_a_group_without_records_is_average():
    study = Study.random(1)
    plain = genevalcli.run(study.config("reml"))
    pedigree = pd.concat(
        [
            study.pedigree.replace("0", "all"),
            pd.DataFrame([{"animal": "new", "sire": "import", "dam": "all"}]),
        ]
    )
    results = genevalcli.run(
        study.config("reml")
        | {"pedigree": {"file": pedigree, "groups": {"codes": ["all", "import"]}}}
    )
    for kind in ("ebv", "rel"):
        assert_allclose(study.columns(results, kind), study.columns(plain, kind), atol=1e-6)
    assert results.breeding_values.ebv_y1.iloc[-1] == pytest.approx(0, abs=1e-9)
    assert "cannot estimate 1 difference between groups" in results.run["warnings"][0]


def test_groups_keep_their_effects_when_the_genetic_variance_vanishes():
    scenario = Scenario(3, "fixed groups", **ALONE | {"weights": False})
    noise = pd.Series(np.random.default_rng(1).normal(size=150))
    noise -= noise.groupby(scenario.records.animal).transform("mean")
    scenario.records["y1"] = noise + 3 * scenario.effects[0].groups[scenario.animal, 1]
    results = genevalcli.run(scenario.config("reml"))
    assert results.converged
    assert results.variance_components.status[0] == "boundary"
    assert_allclose(
        scenario.reported(results, "ebv"),
        scenario.breeding_values(matrices_of(results))[0],
        atol=1e-4,
    )


def test_late_unknown_parents_prompt_groups():
    sire, dam = random_pedigree(np.random.default_rng(1), 400, unknown=0.1)
    pedigree = pedigree_frame(sire, dam).assign(born=2000 + np.arange(400) // 100)
    model = {
        "traits": "born",
        "random": {"animal": {"relationship": "pedigree", "variance": 1}},
        "residual": {"variance": 1},
    }
    config = {"data": pedigree, "model": model, "method": "blup"}
    assert "Add `groups: {by: born}`" in str(
        genevalcli.run(config | {"pedigree": {"file": pedigree, "born": "born"}})
    ).replace("\n ", "")
    assert not genevalcli.run(
        config | {"pedigree": {"file": pedigree, "groups": {"by": "born"}}}
    ).run["warnings"]


def test_animals_without_a_value_join_their_progenys_group():
    pedigree = pd.DataFrame(
        {
            "animal": ["c", "d", "e"],
            "sire": ["s", "s", "0"],
            "dam": "0",
            "year": [2001, 2012, 2012],
            "breed": "X",
        }
    )
    model = {
        "traits": "y",
        "random": {"animal": {"relationship": "pedigree", "variance": 1}},
        "residual": {"variance": 1},
    }
    results = genevalcli.run(
        {
            "pedigree": {
                "file": pedigree,
                "groups": {"by": ["breed", "year"], "breaks": 2010, "random": True},
            },
            "data": pd.DataFrame({"animal": ["c", "d", "e", "stray"], "y": [1, 2, 3, 4]}),
            "model": model,
            "method": "blup",
        }
    )
    assert list(results.random_effects.level) == [
        "sire X*before 2010", "sire X*from 2010", "dam X*before 2010", "dam X*from 2010",
        "no value",
    ]  # fmt: skip


def test_clones_share_parents_and_a_value_even_without_a_row_for_the_original():
    pedigree = pd.DataFrame(
        {
            "animal": ["r1", "r2", "kid"],
            "sire": ["0", "s", "r2"],
            "dam": ["0", "d", "0"],
            "ortet": ["o", "o", ""],
        }
    )
    model = {
        "traits": "y",
        "random": {"animal": {"relationship": "pedigree", "variance": 1}},
        "residual": {"variance": 1},
    }
    config = {
        "pedigree": {"file": pedigree, "clone_of": "ortet"},
        "data": pedigree.assign(y=[1, 2, 6]),
        "model": model,
        "method": "blup",
    }
    values = genevalcli.run(config).breeding_values.set_index("animal")
    assert len(values.loc[["o", "r1", "r2"]].drop_duplicates()) == 1
    assert (values.sire.r1, values.sire.kid) == ("s", "o")
    pedigree.loc[0, "sire"] = "other"
    with pytest.raises(InputError, match="row 1: 'r1' has other parents than its clone on line 2"):
        genevalcli.run(config)


@pytest.mark.parametrize(
    ("kind", "rows", "message"),
    [
        ("matrix", "a a 1, b b 1, a b 2", "smallest eigenvalue is -1"),
        ("matrix", "a a 1, b b 1, a b x", "Correct the value. In the records"),
        ("inverse", "a a 1, b b 1, a b -1", "not positive definite"),
        ("matrix", "a a 1, b b 1, a b 0.5, b a 0.4", "line 4, column 'value': '0.4' differs"),
        ("matrix", "a a 1, a b 0.5", "'b' needs a row with itself"),
        ("matrix", "a a 1, c c 1", "'b' is not in"),
    ],
)
def test_faulty_relationship_files_are_refused(tmp_path, kind, rows, message):
    (tmp_path / "k.txt").write_text(rows.replace(", ", "\n"))
    random = {"id": {"relationship": {kind: tmp_path / "k.txt"}, "variance": 1}}
    model = {"traits": "y", "random": random, "residual": {"variance": 1}}
    with pytest.raises(InputError, match=message):
        genevalcli.run(
            {
                "data": pd.DataFrame({"id": ["a", "b"], "y": [1, 2]}),
                "model": model,
                "method": "blup",
            }
        )


def test_a_weight_must_be_positive():
    study = Study.random(1)
    config = study.config("blup") | {"data": study.records.assign(n=np.arange(160))}
    config["model"]["residual"]["weights"] = "n"
    with pytest.raises(InputError, match="row 1, column 'n': '0' is not a possible weight"):
        genevalcli.run(config)


@pytest.mark.parametrize("change", ["blank ID", "plain unknown parent", "animal without a row"])
def test_an_animal_outside_the_fixed_groups_does_not_become_the_base(change):
    scenario = Scenario(2, "coded groups", **ALONE)
    before = scenario.reported(genevalcli.run(scenario.config("blup", given=True)), "rel")
    frame = scenario.tables["pedigree"]["file"]
    if change == "plain unknown parent":
        frame.loc[frame.animal == "a1", "dam"] = "0"
    else:
        scenario.records.loc[0, "animal"] = None if change == "blank ID" else "stray"
    after = scenario.reported(genevalcli.run(scenario.config("blup", given=True)), "rel")
    assert np.median(np.abs(after - before)) < 0.03 < np.median(before) / 5


def test_unknown_parents_are_missing_in_a_crossed_column_too():
    study = Study.random(1)
    dams = study.pedigree.set_index("animal").dam[study.records.animal].to_numpy()
    config = study.config("blup")
    config["model"]["random"]["pen"]["column"] = "dam*herd"
    coded, blank = (
        genevalcli.run(config | {"data": study.records.assign(dam=column)})
        for column in (dams, np.where(dams == "0", "", dams))
    )
    assert coded.random_effects.equals(blank.random_effects)
    assert len(coded.record_notes) == (dams == "0").sum() > 0


def test_heritability_does_not_depend_on_how_parents_are_weighted_or_ordered():
    study = Study.random(1)
    data = study.records.merge(study.pedigree)
    found = []
    for columns in ({"sire": 1, "dam": 1}, {"sire": 0.5, "dam": 0.5}, {"dam": 1, "sire": 1}):
        config = study.config("reml") | {"data": data}
        config["model"]["random"] = {"parent": {"columns": columns, "relationship": "pedigree"}}
        results = genevalcli.run(config)
        found += list(parameter(results, "heritability"))
    parent, residual = results.variance_components.estimate
    assert found == pytest.approx([4 * parent / (2 * parent + residual)] * 3)


def test_a_random_curve_on_years_has_the_same_parameters_and_cannot_be_reused_imprecisely():
    study = Study.random(1, records=300)
    config = study.config("reml")
    config["model"]["random"]["pen"]["curve"] = {"column": "t", "degree": 2}
    near, far = (
        genevalcli.run(config | {"data": study.records.assign(t=origin + np.arange(300) % 4)})
        for origin in (0, 2015)
    )
    for column in ("estimate", "se"):
        assert_allclose(
            *(parameter(one, "heritability", column=column) for one in (near, far)), rtol=1e-5
        )
    config["model"]["variances"] = far.variance_components
    with pytest.raises(InputError, match="so far from 0"):
        genevalcli.run(
            config | {"method": "blup", "data": study.records.assign(t=2015 + np.arange(300) % 4)}
        )


def test_a_curve_is_averaged_over_each_traits_own_records():
    study = Study.random(1)
    data = study.records.assign(t=np.arange(160) / 16, half=np.arange(160) // 80)
    random = {"pen": {"curve": {"column": "t"}, "variance": np.eye(4)}}
    model = {
        "traits": [{"name": "y1", "split_by": "half"}],
        "random": random,
        "residual": {"variance": np.eye(2)},
    }
    results = genevalcli.run({"data": data, "model": model, "method": "blup"})
    assert_allclose(
        parameter(results, "phenotypic_variance"), 2 + (data.t**2).groupby(data.half).mean()
    )


def test_a_curve_needs_its_column_for_a_trait_that_is_only_maternal():
    study = Study.random(1, 2, missing=0)
    config = study.config("blup") | {"data": study.records.assign(t=[np.nan, *range(159)])}
    settings = {
        "traits": "y1",
        "maternal": {"column": "dam", "traits": "y2"},
        "curve": {"column": "t"},
    }
    config["model"]["random"]["animal"] |= settings | {"variance": np.eye(4)}
    assert genevalcli.run(config).run["counts"]["observations"] == {"y1": 159, "y2": 159}
