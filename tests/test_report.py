"""What report.html says, for every engine, and how its file is handled."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from populations import Study, parameter
from reports import HOSTILE, Page, dated, hostile_run, words
from scenarios import PEDIGREES, Scenario
from scipy.stats import kurtosis, skew

import genevalcli
from genevalcli import ConvergenceWarning, InputError, evaluation
from genevalcli.report import checks, page, residuals
from genevalcli.report.blocks import number
from genevalcli.report.plots import Axis, Marks, plot
from genevalcli.report.run import Run

STUDY = Study.random(1)
USUAL = ["verdict", "parameters", "animals", "trend", "inbreeding", "reliability", "residuals"]
USUAL += ["convergence", "model"]


def read(results):
    text = results.report()
    assert not [one for one in results.run["warnings"] if "could not be made" in one]
    assert not re.search(r"\b(nan|inf|None)\b", text)
    return Page(text)


def value(text):
    return float(text.replace("−", "-").replace(",", ""))


def test_the_numbers_are_those_of_the_tables():
    results = genevalcli.run(dated(Study.random(2, 3), "reml"))
    report = read(results)
    assert list(report.sections) == USUAL
    shown = report.rows("Shares of the variance")[0]
    estimate, error = (
        parameter(results, "heritability", column=one)[0] for one in ("estimate", "se")
    )
    low, high = map(value, shown["95% interval"].split(" to "))
    expected = [estimate, max(estimate - 1.96 * error, 0), min(estimate + 1.96 * error, 1)]
    assert_allclose([value(shown["Estimate"]), low, high], expected, atol=0.005)

    ranked = results.breeding_values.sort_values("ebv_y2", ascending=False)
    rows = report.rows("y2")
    assert [row["Animal"] for row in rows] == [*ranked.animal[:10], "⋮", *ranked.animal[-3:]]
    assert_allclose(
        [value(row["Reliability"]) for row in rows[:10]], ranked.rel_y2[:10], atol=0.005
    )
    assert f"Gain: {number(results.yearly_gain.gain_per_year[0])} a year" in report.text("trend")
    assert f"median is {ranked.rel_y1.median():.2f}" in report.text("reliability")
    assert f"to {results.run['log_likelihood']:.3f}".replace("-", "−") in report.text("convergence")


def test_an_index_leads_and_ranks_only_its_candidates():
    index = {"weights": {"y1": 1, "y2": -2}, "candidates": {"born": 2005}}
    results = genevalcli.run(dated(Study.random(2, 2), index=index, base=2001))
    report = read(results)
    best = results.breeding_values.dropna(subset="rank_index").sort_values("rank_index")
    assert [row["Animal"] for row in report.rows("index")] == list(best.animal)
    assert words(report.figures("trend")[0][0][0]) == "index"
    assert results.run["genetic_base"]["description"] in report.text("trend")


@pytest.mark.parametrize(("seed", "pedigree"), list(enumerate(PEDIGREES)))
def test_fitted_values_are_those_of_the_equations(monkeypatch, seed, pedigree):
    seen = []
    monkeypatch.setattr(
        evaluation, "with_checks", lambda *given: seen.append(given) or checks.with_checks(*given)
    )
    config = Scenario(seed, pedigree).config("blup", given=True, inference={"residuals": True})
    results = genevalcli.run(config)
    _, model, description, fit, _ = seen[0]
    weights = 1 if description.residual.weights is None else description.residual.weights
    left = (model.response - residuals.fitted_values(model, fit)[0]) * description.scales
    assert_allclose((left / weights**0.5)[model.observed], results.residuals.residual, atol=1e-6)
    read(results)


def test_residuals_are_scaled_by_their_class_and_a_slip_is_found():
    config = Study.random(3, records=400).config("blup", inference={"residuals": True})
    config["data"].loc[17, "y1"] += 15
    config["data"].loc[18, "herd"] = 99
    results = genevalcli.run(config)
    report, records = read(results), config["data"]
    sizes = np.minimum(*(records.groupby(one).y1.transform("size") for one in ("herd", "sex")))
    scores = (results.residuals.residual / np.sqrt(1 - 1 / sizes)).drop(18)
    (row,) = report.rows("Shape of the residuals")
    found = [value(row[one]) for one in ("Records", "Skewness", "Excess kurtosis")]
    assert_allclose(found, [399, skew(scores), kurtosis(scores)], atol=0.005)
    worst = report.rows("Records furthest from their fit")[0]
    assert value(worst["Observed"]) == pytest.approx(records.y1[17])
    assert str(results.residuals.line[17]) in worst["Record"]
    assert "1 residual of over 6 SDs, in y1" in report.text("verdict")


def test_binned_residuals_show_a_missing_curve():
    generator = np.random.default_rng(0)
    records = Study.random(1, records=2000).records
    age = (records.age - 100) / 10
    records["y1"] = 1 * (0.5 * age + 0.4 * age**2 + generator.normal(size=2000) > 0.5)
    outside = []
    for degree in (1, 2):
        model = {"traits": [{"name": "y1", "type": "binary"}], "random": {"pen": {"variance": 0.1}}}
        model["covariates"] = [{"column": "age", "degree": degree}]
        report = read(genevalcli.run({"data": records, "model": model, "method": "blup"}))
        outside += map(int, re.findall(r"band: (\d+) of 20", report.text("residuals")))
        assert list(report.sections) == [
            "verdict",
            "parameters",
            "residuals",
            "convergence",
            "model",
        ]
    assert outside[0] >= 8
    assert outside[1] <= 3


@pytest.mark.parametrize(
    ("settings", "titles"),
    [
        ({"method": "blup", "blup": {"solver": "pcg"}}, ["Iterative solver"]),
        ({"method": "reml", "reml": {"algorithm": "monte-carlo", "samples": 30}}, ["REML"]),
    ],
)
def test_the_course_of_convergence_is_drawn(settings, titles):
    report = read(genevalcli.run(STUDY.config(**settings)))
    assert [words(one[0][0]) for one in report.figures("convergence")] == titles
    assert "Generation" in words(report.figures("trend")[0])


def test_an_unconverged_chain_says_so_and_shows_its_traces(tmp_path):
    gibbs = {"iterations": 60, "burn_in": 20, "thin": 1, "chains": 2, "trend": True, "checks": True}
    with pytest.warns(ConvergenceWarning):
        results = genevalcli.run(dated(STUDY, "gibbs", gibbs=gibbs), output=tmp_path / "out")
    report = read(results)
    assert (tmp_path / "out.unconverged/report.html").read_text("utf-8") == results.report()
    assert report.text("verdict").startswith("Did not converge")
    figures = report.figures("convergence")
    assert "Heritability (animal): y1" in [words(one[0][0]) for one in figures]
    assert len(figures[0].findall(".//path[@class]")) == 2
    assert "Posterior density" in words(figures[1])
    assert report.rows("Posterior gain per year")
    assert report.rows("Posterior predictive checks")


def test_curves_are_drawn_and_their_coefficients_are_not_ranked():
    config = dated(STUDY, blup={"reliability": "none"})
    curve = {"column": "age", "legendre": 1, "range": [50, 150], "at": [100]}
    config["model"]["random"]["animal"] |= {"curve": curve, "variance": [[1, 0.2], [0.2, 0.5]]}
    results = genevalcli.run(config)
    report, best = read(results), results.breeding_values.nlargest(5, "ebv_y1_L0").animal
    shares, variances, animals = map(words, report.figures("curves"))
    assert "Heritability" in shares
    assert "Variance" in variances
    assert animals.endswith("".join(best))
    assert "y1_L1" not in report.text("animals")
    assert "Reliabilities were not computed" in report.text("reliability")


def test_quality_control_and_tested_markers_are_shown():
    config, generator = dated(STUDY), np.random.default_rng(0)
    calls = pd.DataFrame(generator.binomial(2, 0.4, (40, 150)), dtype=float).add_prefix("m")
    calls["m0"], calls.loc[0, "m20":] = 0, np.nan
    calls.insert(0, "animal", STUDY.pedigree.animal[:40])
    config["model"]["random"]["animal"]["relationship"] = "single-step"
    config["genotypes"] = {"file": calls, "conflicts": "report"}
    results = genevalcli.run(config | {"markers": {"tests": "exact"}})
    report, least = read(results), results.marker_effects.nsmallest(5, "p_value")
    steps = {row.pop("Step"): tuple(row.values()) for row in report.rows("Quality control")}
    assert steps == {
        "Read": ("40", "150"),
        "Removed: call rate": ("1", ""),
        "Removed: monomorphic": ("", "1"),
        "Used": ("39", "149"),
    }
    assert report.rows("Samples removed")[0]["Animal"] == calls.animal[0]
    assert len(report.rows("Parents that the genotypes rule out")) == 10
    assert [row["Marker"] for row in report.rows("Strongest markers")] == list(least.marker)
    assert "Bonferroni" in report.text("markers")


def test_only_animals_with_a_value_count_as_evaluated():
    config, generator = dated(STUDY), np.random.default_rng(0)
    calls = pd.DataFrame(generator.binomial(2, 0.4, (40, 50))).add_prefix("m")
    calls.insert(0, "animal", STUDY.pedigree.animal[-40:].to_numpy())
    config["data"] = config["data"][config["data"].animal.isin(calls.animal)]
    config["model"]["random"]["animal"]["relationship"] = "genomic"
    results = genevalcli.run(config | {"genotypes": {"file": calls}})
    assert "40 animals evaluated" in read(results).text("verdict")


def test_a_manhattan_plot_is_small_and_keeps_its_peak():
    generator, count = np.random.default_rng(0), 50_000
    chances = generator.random(count) ** 4 / 2
    chances[30_000] = 1
    names = np.array([HOSTILE[0], *map(str, range(2, 31))])[np.arange(count) * 30 // count]
    effects = {"marker": np.arange(count).astype(str), "chromosome": names, "trait": ["y"] * count}
    effects |= {"position": np.arange(count), "effect": chances, "inclusion": chances}
    section = page.SECTIONS["markers"](Run({"marker_effects": pa.table(effects)}, {}))
    (figure,) = section.blocks[1].items
    root = Page(figure.svg).root
    heights = re.findall(r" (\d+)h0", "".join(one.get("d") for one in root.iter("path")))
    assert len(figure.svg) < 200_000
    assert heights.count("0") == 1
    labels = [one.text for one in root.find(".//g[@class='axis bottom']").iter("text")]
    assert labels[:3] == ["2", "3", "4"]
    assert section.blocks[2].rows[0][1] == "30000"


def test_users_text_stays_text(tmp_path):
    results = hostile_run(tmp_path)
    report = read(results)
    assert not {one.tag for one in report.root.iter()} & {"script", "img"}
    assert not [key for one in report.root.iter() for key in one.attrib if key.startswith("on")]
    ids = [row["Animal"] for row in report.rows(HOSTILE[0])]
    assert set(HOSTILE[:-1]) < set(ids)
    assert "W" * 55 + "…" + "W" * 24 in ids
    assert HOSTILE[2] in report.text("verdict")
    assert HOSTILE[3] in report.text("parameters")
    assert HOSTILE[4] in [one.text for one in report.root.iter("bdi")]
    assert report.rows("Input files")[0]["File"].endswith("<i>&\"{{x}}' טלה.csv")


@pytest.mark.parametrize(
    "values", [[0.0], [5.0, 5.0], [1e-300, 3e-300], [-1e90, 1e90], [np.nan, 1], [1, 1 + 1e-15], []]
)
def test_any_values_can_be_plotted(values):
    figure = plot("", Axis(""), Axis(""), [Marks("dots", values, values)], "")
    assert not re.search("nan|inf", figure.svg)
    assert 2 <= figure.svg.count("<text") <= 14


def test_a_point_is_drawn_at_its_ticks():
    figure = plot("", Axis(""), Axis("", log=True), [Marks("line", [0, 10], [1e-3, 10])], "")
    root = Page(figure.svg).root
    ticks = {one[1].text: one[0] for one in root.findall(".//g[@class='tick']")}
    ends = [
        ticks["0"].get("x1"),
        ticks["10⁻³"].get("y1"),
        ticks["10"].get("x1"),
        ticks["10¹"].get("y1"),
    ]
    drawn = re.split("[ML ]", root.find(".//path").get("d"))[1:]
    assert list(map(float, drawn)) == list(map(float, ends))


def test_the_file_is_repeatable_and_is_cleaned_up(tmp_path):
    config, file = dated(STUDY, "reml"), tmp_path / "report.html"
    results = genevalcli.run(config, output=tmp_path)
    first = file.read_bytes()
    assert "report.html" in json.loads((tmp_path / "run.json").read_text())["file_checksums"]
    genevalcli.run(config, output=tmp_path)
    assert file.read_bytes() == first
    pickle.loads(pickle.dumps(results)).report(tmp_path / "copy.html")
    assert (tmp_path / "copy.html").read_bytes() == first

    without = genevalcli.run(config | {"report": False}, output=tmp_path)
    assert not file.exists()
    assert list(read(without).sections) == [one for one in USUAL if one != "residuals"]
    file.write_text("mine")
    with pytest.raises(InputError, match=r"holds report\.html, which geneval did not write"):
        genevalcli.run(config | {"report": True}, output=tmp_path)
    genevalcli.run(config | {"report": False}, output=tmp_path)
    assert file.read_text() == "mine"


def test_files_that_were_not_asked_for_give_way_to_the_users(tmp_path):
    config = dated(STUDY)
    config["data"].to_csv(tmp_path / "yearly_gain.csv", index=False)
    config["data"] = str(tmp_path / "yearly_gain.csv")
    for name in ("trend.csv", "report.html"):
        (tmp_path / name).write_text("mine")
    mine = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for _ in range(2):
        results = genevalcli.run(config, output=tmp_path)
        record = json.loads((tmp_path / "run.json").read_text())
        assert {name: (tmp_path / name).read_bytes() for name in mine} == mine
        assert sorted(path.name for path in tmp_path.iterdir()) == sorted(
            [*mine, *record["files"], "run.json"]
        )
        assert all(f"has a {name} that" in " ".join(record["warnings"]) for name in mine)
    assert "generation_intervals.csv" in record["files"] and len(results.trend)


@pytest.mark.parametrize("where", ["residuals", "section", "page"])
def test_a_fault_in_the_report_spares_the_results(tmp_path, monkeypatch, where):
    def fail(*_):
        raise MemoryError("none left")

    if where == "section":
        monkeypatch.setitem(page.SECTIONS, "trend", fail)
    else:
        monkeypatch.setattr(
            *{"residuals": (residuals, "fitted_values"), "page": (page, "verdict")}[where], fail
        )
    results = genevalcli.run(dated(STUDY), output=tmp_path)
    record = json.loads((tmp_path / "run.json").read_text())
    assert results.converged
    assert "could not be made (MemoryError: none left)" in record["warnings"][-1]
    assert {path.name for path in tmp_path.iterdir()} == {*record["files"], "run.json"}
    assert "breeding_values.csv" in record["files"]
    assert ("report.html" in record["files"]) == (where != "page")
    if where != "page":
        assert "none left" in Page((tmp_path / "report.html").read_text("utf-8")).text("verdict")
