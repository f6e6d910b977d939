"""Validation against dense algebra and plain runs, and with nothing held out reaching the fit."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from genomic import GenomicScenario
from numpy.testing import assert_allclose
from scenarios import PEDIGREES, Scenario
from selected import Population

import genevalcli
from genevalcli import InputError
from genevalcli.config.loading import load_config
from genevalcli.jobs import Clock
from genevalcli.preparation import blup_options, prepare
from genevalcli.validation.predictor import Predictor
from genevalcli.validation.running import validate

FEW = {"replicates": 10, "threads": 1}


@pytest.fixture
def small():
    return Population.random(1, size=60, sires=4)


def rows_of(findings, trait="y"):
    return findings.validation.set_index(["trait", "statistic"]).sort_index().loc[trait]


def with_years(scenario):
    """The animals from 50 on have their records in the last year."""
    scenario.records["year"] = 2000 + (scenario.animal >= 50)
    return scenario.records.year.to_numpy() > 2000


def without(scenario, held):
    """The dense breeding values without some records."""
    whole = scenario.records
    scenario.records = whole.assign(**{one: whole[one].mask(held) for one in scenario.traits})
    values, dense = scenario.breeding_values(scenario.truth)[0], scenario.dense()
    scenario.records = whole
    return values, dense


def assert_like_dense(scenario, **more):
    held = with_years(scenario)
    found = validate(scenario.config("blup", given=True, **more), **FEW)
    partial, whole = without(scenario, held)[0], scenario.breeding_values(scenario.truth)[0]
    table = found.focal_animals.set_index("animal")
    name = next(one for one in table if one.startswith("partial_")).removeprefix("partial_")
    table = table[table[f"partial_{name}"].notna()]
    rows = pd.Index(scenario.ids).get_indexer(table.index)
    # Each evaluation is measured from its mean of the animals with kept records.
    base = np.isin(scenario.level, scenario.level[scenario.animal[~held]])
    base &= ~pd.Series(scenario.level).duplicated().to_numpy()
    partial, whole = partial[:, 0], whole[:, 0]
    if "maternal" in scenario.features:
        partial, whole = (
            one - np.mean(one[rows] - table[f"{kind}_{name}"])
            for one, kind in ((partial, "partial"), (whole, "whole"))
        )
    else:
        partial, whole = partial - partial[base].mean(), whole - whole[base].mean()
    assert_allclose(table[f"partial_{name}"], partial[rows], atol=2e-4)
    assert_allclose(table[f"whole_{name}"], whole[rows], atol=2e-4)
    p, w = partial[rows], whole[rows]
    expected = [np.mean(p - w), np.polyfit(p, w, 1)[0], np.corrcoef(p, w)[0, 1]]
    own = rows_of(found, name).estimate[["bias", "dispersion", "accuracy_ratio"]]
    assert_allclose(own, expected, atol=2e-3)


@pytest.mark.parametrize("seed", [1, 6, 20])
def test_every_kind_of_model_gives_the_dense_values(seed):
    scenario = Scenario(
        seed, files=False, curve=False if "groups" in PEDIGREES[seed % 11] else seed % 2
    )
    assert_like_dense(scenario, blup={"solver": "pcg" if seed >= len(PEDIGREES) else "direct"})


@pytest.mark.parametrize(("pedigree", "core"), [("fixed groups", "none"), ("plain", "markers")])
def test_single_step_gives_the_dense_values(pedigree, core):
    assert_like_dense(GenomicScenario(3, pedigree, {"core": core}, files=False, curve=False))


def test_errors_accuracy_and_predictive_ability_are_the_dense_ones():
    off = dict.fromkeys(["maternal", "curve", "files", "two traits", "dominance"], False)
    scenario = Scenario(5, "plain", weights=True, **off)
    held, variance = with_years(scenario), scenario.truth[0][0, 0]
    found = validate(
        scenario.config("blup", given=True), focal="recorded", replicates=600, threads=1
    )
    (early, partial), whole = without(scenario, held), scenario.dense()
    a = variance * scenario.effects[0].relationship

    def explained(dense):
        return a @ dense.z[0][0].T @ dense.projection(scenario.truth) @ dense.z[0][0] @ a

    focal, kept = np.unique(scenario.animal[held]), np.unique(scenario.animal[~held])
    pick = np.eye(len(a))[focal] - np.eye(len(a))[kept].mean(axis=0)
    changes = pick @ (explained(whole) - explained(partial)) @ pick.T
    p, w = pick @ early[:, 0], pick @ scenario.breeding_values(scenario.truth)[0][:, 0]
    slope = (p - p.mean()) / np.sum((p - p.mean()) ** 2)
    rows = rows_of(found, "y1")
    errors = np.sqrt([changes.mean(), slope @ changes @ slope])
    assert_allclose(rows.se[["bias", "dispersion"]], errors, rtol=0.09)

    left = pick @ (a - explained(whole)) @ pick.T
    spread = w.var() + np.diag(left).mean() - left.mean()
    reliability = np.cov(p, w, bias=True)[0, 1] / spread
    assert rows.estimate["accuracy"] * abs(rows.estimate["accuracy"]) == pytest.approx(
        reliability, rel=0.02
    )

    x = scenario.design[held]
    both = np.column_stack([scenario.records.y1[held], early[scenario.animal[held], 0]])
    both -= x @ np.linalg.lstsq(x, both)[0]
    assert rows.estimate["predictive_ability"] == pytest.approx(np.corrcoef(both.T)[0, 1], abs=1e-6)


def test_predictions_of_records_follow_curves_and_maternal_effects():
    scenario = Scenario(2, "plain", maternal=True, curve=True, weights=True, files=False)
    held = with_years(scenario)
    found = validate(scenario.config("blup", given=True), **FEW)
    values = without(scenario, held)[1].predictions(scenario.truth, 0)[0]
    parts = [
        (z, own)
        for (trait, z), own in zip(scenario.effects[0].components, values.T, strict=True)
        if not trait
    ]
    predicted = sum(z @ own for z, own in parts)[held]
    # The base adds the same curve to every record.
    x = np.column_stack([np.ones(held.sum()), scenario.records.time[held]])
    gaps = found.held_out_records.predicted_y1.to_numpy() - predicted
    assert_allclose(gaps - x @ np.linalg.lstsq(x, gaps)[0], 0, atol=1e-6)
    assert list(found.held_out_records.line) == list(np.flatnonzero(held) + 1)


def test_the_slope_in_the_variances_is_that_of_two_solutions():
    scenario = Scenario(1, "fixed groups", classes=True, **{"two traits": True})
    prepared = prepare(load_config(scenario.config("blup", given=True)), None, Clock())
    model, options = prepared.model, blup_options(prepared.config)
    generator = np.random.default_rng(0)
    changes = [np.cov(generator.normal(size=(len(one.start), 9))) for one in model.covariances]
    changes = list(map(np.atleast_2d, changes))
    at, beside = (
        Predictor(
            model,
            [one.start + step * own for one, own in zip(model.covariances, changes, strict=True)],
            options,
            1,
        )
        for step in (0, 1e-6)
    )
    moved = beside.components(beside.solution, [0])[0] - at.components(at.solution, [0])[0]
    assert_allclose(at.components(at.slope(changes), [0])[0], moved / 1e-6, rtol=1e-2, atol=1e-2)


def leaky_settings(records):
    """Settings under which a value could reach the fit, by name."""
    y = records.y - records.groupby(["herd", "year"]).y.transform("mean")
    records["score"], records["sick"] = np.digitize(y, [-5, 5]), 1 * (y > 3)
    records["z"], records["limit"] = y + np.sin(np.arange(len(y))) * 9, np.arange(len(y)) % 7 == 0
    latent = ["model.random.animal.variance=0.4", "model.residual=", "model.fixed=[year]"]
    two = [
        "model.random.animal.variance=[[30, 9], [9, 20]]",
        "model.residual.variance=[[70, 50], [50, 110]]",
    ]
    return {
        "reml": ["method=reml", "model.random.animal.variance=", "model.residual="],
        "gibbs": ["method=gibbs", "gibbs={iterations: 60, chains: 1, thin: 1}"],
        "pcg": ["blup.solver=pcg"],
        "ordinal": ["model.traits=[{name: score, type: ordinal}]", *latent],
        "binary": ["model.traits=[{name: sick, type: binary}]", *latent],
        "count": [
            "model.traits=[{name: score, type: count}]",
            *latent,
            "model.residual.variance=0.1",
        ],
        "censored": ["model.traits=[{name: y, type: censored, indicator: limit, side: right}]"],
        "heavy": ["model.residual={variance: 40, distribution: student-t, df: 4}"],
        "gains": ["model.traits=[y, z]", *two, "index.gains={y: 1, z: 2}", "base.born=2019"],
    }


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
@pytest.mark.parametrize(("kind", "folds"), [("reml", None), ("ordinal", None), ("gains", "half")])
def test_held_out_values_change_nothing_of_the_fit(small, kind, folds):
    records = small.records
    records["half"] = np.arange(len(records)) // 2 % 2
    overrides = [*leaky_settings(records)[kind], "pedigree.born=year"]
    config = small.config(pedigree={"file": small.pedigree})
    held = records.half == 0 if folds else records.year == 2019
    first = validate(config, folds=folds, overrides=overrides, **FEW)
    records.loc[held, ["y", "z"]] = 500 - 3 * records.loc[held, ["y", "z"]]
    records.loc[held, "score"] = (records.score[held] + 1) % 3 + 1  # with a category of their own
    records.loc[held, "sick"] = 1 - records.sick[held]
    second = validate(config, folds=folds, overrides=overrides, **FEW)

    def fitted(findings, name, pattern):
        table = findings[name]
        return table[table.fold == table.fold.min()].filter(regex=pattern)

    tables = {"focal_animals": "^partial", "held_out_records": "^predicted"}
    tables |= {"partial_variances": "estimate"} if kind in ("reml", "gibbs") else {}
    for name, pattern in tables.items():
        own = fitted(first, name, pattern)
        assert own.notna().to_numpy().any()
        pd.testing.assert_frame_equal(own, fitted(second, name, pattern), check_exact=True)
    assert not first.validation.estimate.equals(second.validation.estimate)
    assert first.validation.se.notna().all()


def test_the_partial_evaluation_is_a_run_on_the_early_records(small):
    """Among the held-out records are later ones of early animals, and undated ones."""
    again = small.records[:100].assign(year=2019, y=lambda one: one.y + np.cos(one.index) * 9)
    records = pd.concat([small.records, again], ignore_index=True)
    records["date"] = (records.year.astype(str) + "-03-01").mask(records.index == 7)
    config = small.config("reml", data=records)
    found = validate(config, cutoff="2019-01-01", focal="recorded", **FEW)
    early = records[(records.year < 2019) & records.date.notna()]
    run = genevalcli.run(config | {"data": early})
    values = run.breeding_values.set_index("animal").ebv_y
    table = found.focal_animals.set_index("animal")
    assert len(table) == 160 and "1 record without a date" in found.run["warnings"][0]
    assert_allclose(table.partial_y, values[table.index] - values[early.animal].mean(), atol=1e-8)
    assert_allclose(found.partial_variances.estimate, run.variance_components.estimate)
    young = validate(config, cutoff=2017, **FEW).focal_animals.merge(small.records)
    assert set(young.year) <= {2015, 2017} and len(young) > 20


def test_earlier_results_from_the_same_records_stay_out(small, tmp_path):
    small.records.to_csv(tmp_path / "records.csv", index=False)
    config = small.config("reml", data=str(tmp_path / "records.csv"))
    del config["model"]["residual"], config["model"]["random"]["animal"]["variance"]
    genevalcli.run(config | {"report": False}, output=tmp_path / "reml")
    taken = [f"model.variances={tmp_path}/reml/variance_components.csv", "method=blup"]
    taken += [f"blup={{solver: pcg, start: {tmp_path}/reml}}"]
    found, plain = validate(config, overrides=taken, **FEW), validate(config, **FEW)
    assert_allclose(found.partial_variances.estimate, plain.partial_variances.estimate)
    assert_allclose(found.focal_animals.partial_y, plain.focal_animals.partial_y, atol=1e-3)
    # The file has changed since, as a routine evaluation's does.
    small.records[::-1].to_csv(tmp_path / "records.csv", index=False)
    found = validate(config, overrides=taken, **FEW)
    assert_allclose(found.partial_variances.estimate, plain.partial_variances.estimate, rtol=1e-5)
    kept = validate(config, overrides=taken, keep_variances=True, **FEW)
    assert "partial_variances" not in kept and "flatters" in kept.run["warnings"][0]
    untraced = validate(config | {"data": small.records}, overrides=taken, **FEW)
    assert "partial_variances" not in untraced and "used as given" in untraced.run["warnings"][0]


@pytest.mark.parametrize("by", ["record", "family"])
def test_folds_keep_their_units_together_whatever_the_order_of_rows(small, by):
    found = validate(small.config(), by=by, folds=3, **FEW)
    table = found.held_out_records.merge(small.records).merge(small.pedigree)
    unit = {"record": "line", "family": "sire"}.get(by, by).split("*")
    known = table[(table[unit] != "0").all(axis=1)]
    assert len(table) == 300 and (known.groupby(unit).fold.nunique() == 1).all()
    assert table.fold.value_counts().min() > 60
    shuffled = small.config(data=small.records.sample(frac=1, random_state=1))
    again = validate(shuffled, by=by, folds=3, **FEW).held_out_records.set_index("animal")
    assert_allclose(again.predicted_y[table.animal], table.predicted_y, atol=1e-9)


def test_names_units_and_threads_change_nothing(small):
    first = rows_of(validate(small.config("reml"), **FEW))
    renamed = {one: f"{hash_ % 997}x{one}" for hash_, one in enumerate(small.true.index)}
    other = Population(
        small.pedigree.replace(renamed), small.records.replace(renamed).eval("y = 7 - y / 10"), None
    )
    second = rows_of(validate(other.config("reml", 0.3, 0.7), replicates=10, threads=2))
    scale = np.where(first.index == "bias", -10, 1)
    assert_allclose(second.estimate * scale, first.estimate, rtol=1e-4)
    assert_allclose(second.se * abs(scale), first.se, rtol=1e-3)


def test_an_index_is_the_weighted_sum_and_focal_animals_can_be_chosen(small):
    overrides = [*leaky_settings(small.records)["gains"][:3], "index.weights={y: 2, z: -1}"]
    table = validate(small.config(), overrides=overrides, **FEW).focal_animals
    assert_allclose(table.partial_index, 2 * table.partial_y - table.partial_z, atol=1e-9)
    listed = list(small.true.index[100:130])
    for focal in (listed, pd.DataFrame({"id": listed})):
        assert list(validate(small.config(), focal=focal, **FEW).focal_animals.animal) == listed
    population = Population.random(2, size=60, sires=12)
    sires = validate(population.config(), focal="sires", **FEW).focal_animals.animal
    assert set(sires) == set(population.pedigree.query("year == 2019").sire)


def test_planted_faults_are_named():
    population = Population.random(3, sires=30)
    assert validate(population.config(), threads=1).run["passed"]
    doubled = validate(population.config(genetic=85, residual=15), threads=1)
    assert doubled.run["passed"] is False and "spread too widely" in str(doubled)
    lacking = Population.random(3, unknown=0.3)
    assert "missing groups" in str(validate(lacking.config(), threads=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutoff": 2030}, "runs from 2015 to 2019"),
        ({"cutoff": "1/2/2018"}, "not plainly a year or a date"),
        ({"time": "yaer"}, "Did you mean 'year'"),
        ({"cutoff": 2018, "folds": 3}, "Give one kind"),
        ({"folds": 1}, "Give a whole number from 2"),
        ({"folds": 9, "by": "herd"}, "cannot fill 9 folds"),
        ({"folds": "pen"}, "has no column 'pen'"),
        ({"focal": "sires"}, "under 10 sires"),
        ({"focal": ["a1", "b2"]}, "no breeding value for 'b2'"),
        (
            {
                "overrides": [
                    "data.derive.y=where(year < 2019, NA, herd)",
                    "data.derive.z=herd",
                    "model.traits=[y, z]",
                    "method=reml",
                    "model.residual=",
                    "model.random.animal.variance=",
                    "model.fixed=",
                ]
            },
            "Without the held-out records.*no record of 'y' is left",
        ),
        ({"overrides": ["method=gibbs", "model.residual.distribution=student-t"]}, "Give `df`"),
    ],
)
def test_what_cannot_be_validated_is_refused(small, options, message):
    with pytest.raises(InputError, match=message):
        validate(small.config(data={"file": small.records}), **options)


def test_the_command_writes_beside_the_results_and_takes_births(small, invoke, tmp_path):
    small.pedigree.to_csv(tmp_path / "pedigree.csv", index=False)
    small.records.rename(columns={"year": "batch"}).to_csv(tmp_path / "records.csv", index=False)
    config = small.config(pedigree="pedigree.csv", data="records.csv")
    config["model"]["fixed"] = ["herd*batch"]
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(InputError, match="Add `born: year`"):
        validate(tmp_path / "config.yaml")
    born = "pedigree={file: pedigree.csv, born: year}"
    done = invoke("validate", "config.yaml", "--set", born)
    assert done.returncode == 0 and "time of birth from 2019 on" in done.stdout
    assert json.loads((tmp_path / "results.validation/run.json").read_text())["passed"]
    assert len(pd.read_csv(tmp_path / "results.validation/validation.csv")) == 5
