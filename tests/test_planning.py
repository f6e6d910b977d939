"""A planned design against the textbook's half-sib formulas, dense algebra, and its replicates."""

import numpy as np
import pandas as pd
import pytest
import yaml
from genomic import GenomicScenario
from numpy.testing import assert_allclose
from scenarios import PEDIGREES, Scenario
from scipy import stats

import genevalcli
from genevalcli import InputError
from genevalcli.planning import information
from genevalcli.planning.running import simulate_design

CONTRAST = {"contrasts": {"gain": {"effect": "diet", "levels": {"new": 1, "old": -1}}}}


def half_sibs(sires, size, heritability=0.25):
    at = np.arange(sires * size)
    plan = pd.DataFrame(
        {"animal": [f"a{one}" for one in at], "sire": [f"s{one // size}" for one in at]}
    )
    plan["diet"] = np.where(at % 2, "new", "old")
    animal = {"relationship": "pedigree", "variance": 100 * heritability}
    model = {"traits": ["y"], "random": {"animal": animal}}
    model["residual"] = {"variance": 100 * (1 - heritability)}
    pedigree = plan[["animal", "sire"]].assign(dam="0")
    return {"pedigree": pedigree, "data": plan, "model": model, "method": "reml"}


def heritability(findings):
    return findings.precision.set_index("parameter").loc["heritability"]


@pytest.mark.parametrize(("sires", "size", "h2"), [(20, 10, 0.25), (50, 20, 0.1), (100, 6, 0.4)])
def test_half_sib_families_follow_the_textbook(sires, size, h2):
    found = simulate_design(half_sibs(sires, size, h2), replicates=0)
    t, within = h2 / 4, sires * (size - 1)
    variance = (
        2 * (1 - t) ** 2 * (1 + (size - 1) * t) ** 2 / size**2 * (1 / (sires - 1) + 1 / within)
    )
    assert heritability(found).se == pytest.approx(4 * variance**0.5, rel=1e-3)
    f = stats.f(sires - 1, within)
    assert heritability(found).power == pytest.approx(
        f.sf(f.isf(0.05) / (1 + size * t / (1 - t))), abs=0.01
    )
    # A progeny test, less what the estimated mean takes.
    reliability = size / (size + (4 - h2) / h2) * (1 - 1 / sires)
    accuracy = found.accuracy.set_index("animals").accuracy
    assert accuracy["sires"] == pytest.approx(reliability**0.5)


def planned(scenario):
    config = scenario.config("reml", given=True)
    for one in [*config["model"]["random"].values(), config["model"]["residual"]]:
        one["estimate"] = True
    return config


def dense_errors(scenario):
    dense = scenario.dense()
    p = dense.projection(scenario.truth)
    slopes = np.array(
        [
            p @ (kernel[i, j] + kernel[j, i] * (i != j))
            for kernel in dense.kernels
            for i, j in zip(*np.triu_indices(len(kernel)), strict=True)
        ]
    )
    return np.sqrt(np.diag(np.linalg.inv(np.einsum("aij,bji->ab", slopes, slopes) / 2)))


@pytest.mark.parametrize("seed", [1, 4, len(PEDIGREES)])
def test_errors_and_reliabilities_are_the_dense_ones(seed):
    scenario = (
        Scenario(seed, curve=seed == 4)
        if seed < len(PEDIGREES)
        else GenomicScenario(0, curve=False)
    )
    found = simulate_design(planned(scenario), replicates=0, threads=1)
    assert found.run["information"] == "exact"
    rows = found.precision.query("parameter == 'variance'")
    assert_allclose(rows.se, dense_errors(scenario), rtol=2e-3)
    assert_allclose(
        rows.assumed, np.concatenate([one[np.triu_indices(len(one))] for one in scenario.truth])
    )
    if scenario.kind != "no inbreeding":
        _, errors, prior = scenario.breeding_values(scenario.truth)
        table = found.reliabilities.set_index("animal").loc[scenario.ids]
        assert_allclose(table, np.maximum(1 - errors / prior, 0), atol=1e-6)


def test_sampled_information_agrees_with_the_exact(monkeypatch):
    exact = simulate_design(half_sibs(30, 10), replicates=0)
    monkeypatch.setattr(information, "LONGEST_EXACT", 0)
    sampled = simulate_design(half_sibs(30, 10), replicates=0)
    assert sampled.run["information"] == "sampled"
    assert_allclose(sampled.precision.se, exact.precision.se, rtol=0.04)


def test_replicates_agree_with_the_information_and_a_contrast_with_the_t_test():
    config = half_sibs(60, 20, 0.3) | {"inference": CONTRAST}
    config["model"]["fixed"] = ["diet"]
    found = simulate_design(config, replicates=60, differences={"gain": 1.2}, threads=1)
    row, contrast = heritability(found), found.contrasts.iloc[0]
    assert row.replicates_se == pytest.approx(row.se, rel=0.25)
    assert row.replicates_mean == pytest.approx(0.3, abs=0.04)
    assert_allclose(found.accuracy.replicates_accuracy, found.accuracy.accuracy, atol=0.03)
    error, freedom = np.sqrt(4 * (100 - 7.5) / 1200), 1200 - 60 - 1
    assert (contrast.se, contrast.df) == pytest.approx((error, freedom), rel=1e-3)
    assert contrast.replicates_se == pytest.approx(error, rel=0.25)
    critical = stats.t.isf(0.025, freedom)
    assert contrast.power == pytest.approx(stats.nct.sf(critical, freedom, 1.2 / error), abs=1e-3)
    assert contrast.detectable == pytest.approx(2.8 * error, rel=3e-3)


def test_the_records_have_their_true_values_weights_and_differences():
    config = half_sibs(200, 20, 0.5) | {"inference": CONTRAST}
    config["data"]["n"] = 1 + 8 * (np.arange(4000) % 4 > 1)
    config["model"] |= {"fixed": ["diet"], "residual": {"variance": 50, "weights": "n"}}
    found = simulate_design(config, replicates=0, differences={"gain.y": 6}, seed=2)
    records, true = found.records, found.true_breeding_values.set_index("animal").y
    residuals = records.y - true[records.animal].to_numpy() - np.where(records.diet == "new", 3, -3)
    assert_allclose(residuals.pow(2).groupby(records.n).mean(), [50, 50 / 9], rtol=0.1)
    assert true.var() == pytest.approx(50, rel=0.1)
    again, other = (simulate_design(config, replicates=0, seed=seed).records.y for seed in (2, 3))
    assert_allclose(abs(again - records.y), 3)
    assert abs(other.corr(again)) < 0.1


@pytest.mark.parametrize(
    "marks", [["x", ""], ["yes", "no"], [1, 0], [True, False], [251.5, np.nan], ["weigh", "NA"]]
)
def test_a_column_marks_what_will_be_measured(marks):
    config = half_sibs(10, 6)
    config["data"]["Y"] = (marks * 40)[:60]
    found = simulate_design(config, replicates=0)
    assert list(found.records.Y.notna()) == [True, False] * 30
    assert found.run["counts"]["records_used"] == 30
    assert ("no record is made for 30 rows" in found.run["warnings"][0]) == (marks[1] in ("no", 0))


def test_split_traits_indices_and_bounds():
    config = half_sibs(30, 20)
    config["model"]["traits"] = [{"name": "y", "split_by": "diet"}]
    config["model"]["random"]["animal"]["variance"] = [[30, 15], [15, 30]]
    config["model"]["residual"]["variance"] = [[70, 0], [0, 70]]
    config["index"] = {"weights": {"y_new": 1, "y_old": 1}}
    found = simulate_design(config, replicates=3, threads=1)
    true, rows = found.true_breeding_values, found.precision.query("parameter == 'correlation'")
    assert_allclose(true["index"], true.y_new + true.y_old)
    assert found.records.y.notna().all() and 0.1 < rows.power.iloc[0] < 0.5
    assert "correlation animal y_new y_old" in found.run["warnings"][-1]
    run = genevalcli.run(config | {"data": found.records, "method": "blup"})
    assert_allclose(found.reliabilities.rel_index, run.breeding_values.rel_index, atol=1e-9)

    config["model"]["random"]["animal"] |= {
        "variance": [[30, 30], [30, 30]],
        "structure": {"rank": 1},
    }
    reduced = simulate_design(config, replicates=3, threads=1).precision
    assert reduced.query("parameter == 'heritability'").se.between(0.05, 0.3).all()
    for one in (config["model"]["random"]["animal"], config["model"]["residual"]):
        one["estimate"] = False
    assert simulate_design(config, replicates=2).precision.se.isna().all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.residual="], "variance that you assume for 'residual'"),
        (["model.traits=[{name: y, type: binary}]"], "on the observed scale"),
        (["data.keep=y > 3"], "involves the values of 'y'"),
        (["model.random.pe={column: animal, variance: 5}"], "cannot be identified"),
    ],
)
def test_what_cannot_be_planned_is_refused(overrides, message):
    config = half_sibs(5, 4)
    with pytest.raises(InputError, match=message):
        simulate_design(config | {"data": {"file": config["data"]}}, overrides=overrides)


def test_the_command_writes_records_that_the_config_can_analyse(invoke, tmp_path, monkeypatch):
    config = half_sibs(20, 10)
    for name in ("pedigree", "data"):
        config[name].to_csv(tmp_path / f"{name}.csv", index=False)
        config[name] = f"{name}.csv"
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.chdir(tmp_path)
    done = invoke("simulate", "plan.yaml", "--replicates", 2)
    assert done.returncode == 0 and "heritability (animal)" in done.stdout
    for words in ("plan.yaml --animals 200", "--replicates 2"):
        assert "is for" in invoke("simulate", *words.split()).stderr
    assert genevalcli.run(
        tmp_path / "plan.yaml", overrides=["data=simulated/records.csv", "report=false"]
    ).converged
    with pytest.raises(InputError, match="no contrast has this name"):
        simulate_design(tmp_path / "plan.yaml", differences={"diet": 1})
