"""What a run with a nonlinear curve reports, and that labels, order and units change none of it."""

import json

import numpy as np
import pandas as pd
import pytest
from growth import growth_config, herd
from internals import prepared
from reports import Page

import genevalcli

PEDIGREE, DATA = herd()
GOMPERTZ = {"shape": "gompertz", "at": [100, 450], "sums": {"year": [1, 365]}}
BY_DAY = ["sex", {"term": "day", "traits": ["weight"]}]
G = np.array([[2e-3, 5e-4, -8e-4], [5e-4, 3e-3, 0], [-8e-4, 0, 2.5e-3]])
ANIMAL = {"column": "id", "relationship": "pedigree"}


def blup(pedigree=PEDIGREE, data=DATA, curve=GOMPERTZ, animal=(), **model):
    random = {
        "animal": ANIMAL | {"variance": G} | dict(animal),
        "pe": {"column": "id", "variance": G},
    }
    model = {"random": random, "residual": {"variance": 80}} | model
    return growth_config(pedigree, data, curve, "blup", **model)


def along(results, parameter, effect):
    rows = results.curves.query("parameter == @parameter and effect == @effect")
    return rows.set_index(["time1", "time2"]).sort_index()


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    config = growth_config(PEDIGREE, DATA, GOMPERTZ, fixed=BY_DAY) | {"report": True}
    return genevalcli.run(
        config | {"extra_columns": "counts"}, output=tmp_path_factory.mktemp("fit")
    )


def test_a_straight_line_is_reported_as_its_random_regression_is():
    summaries = {"at": [100, 450], "sums": {"year": [1, 365]}}
    variances = {"animal": [[300, 0.4], [0.4, 4e-3]], "pe": [[200, -0.2], [-0.2, 3e-3]]}
    random = {"animal": ANIMAL, "pe": {"column": "id"}}
    random = {name: one | {"variance": variances[name]} for name, one in random.items()}
    index = [
        {"weights": {"weight_at_100": 3, "weight_year": -0.002}},
        {"name": "gains", "gains": {"weight_at_100": 1, "weight_at_450": 0}},
    ]
    more = {"index": index, "base": {"recorded": True}}
    line = {"formula": "a + b * age", "parameters": ["a", "b"], **summaries}
    own = genevalcli.run(blup(curve=line, random=random) | more)
    regression = {"curve": {"column": "age", "degree": 1, **summaries}}
    linear = blup(
        traits=["weight"],
        covariates=[{"column": "age", "within": "sex"}],
        random={name: one | regression for name, one in random.items()},
    )
    other = genevalcli.run(linear | more)
    names = other.breeding_values.filter(regex="_at_|year|index|gains").columns
    assert len(names) == 17
    pd.testing.assert_frame_equal(
        own.breeding_values[names], other.breeding_values[names], rtol=1e-6, atol=1e-6
    )
    for key in ("heritability", "animal"), ("correlation", "animal"), ("variance", "pe"):
        assert np.allclose(along(own, *key).estimate, along(other, *key).estimate)
        assert along(own, *key).se.isna().all()

    # The mean and its error by generalised least squares, with the sexes in equal numbers.
    same, sibs = (np.equal.outer(*2 * [one]) for one in (DATA.index // 7, DATA.index // 42))
    times = np.column_stack([np.ones(len(DATA)), DATA.age])
    whole = 80 * np.eye(len(DATA)) + same * (times @ variances["pe"] @ times.T)
    whole += (0.75 * same + 0.25 * sibs) * (times @ variances["animal"] @ times.T)
    design = np.hstack([times, times * np.where(DATA.sex == "M", 1, -1)[:, None]])
    weighted = np.linalg.solve(whole, design).T
    errors, row = np.linalg.inv(weighted @ design), np.array([1, 450, 0, 0])
    mean = along(own, "mean", "curve").loc[450, 450]
    assert mean.estimate == pytest.approx(row @ errors @ weighted @ DATA.weight)
    assert mean.se == pytest.approx(np.sqrt(row @ errors @ row), rel=1e-5)


def test_values_at_an_age_are_regressions_in_the_fitted_population():
    results = genevalcli.run(blup())
    means = results.genetic_parameters.query("parameter == 'mean'").set_index("trait1").estimate
    centre, generator = means[["log_A", "log_B", "log_K"]].to_numpy(), np.random.default_rng(0)
    genetic, own = generator.multivariate_normal(np.zeros(3), G, (2, 200_000))
    a, b, k = np.exp(centre + genetic + own).T
    weight = a * np.exp(-b * np.exp(-k * 100))
    slopes = np.linalg.lstsq(genetic + own, weight - weight.mean())[0]
    values = results.breeding_values
    expected = values[["ebv_log_A", "ebv_log_B", "ebv_log_K"]] @ slopes
    assert np.allclose(values.ebv_weight_at_100, expected, atol=1e-3 * expected.std())
    assert along(results, "mean", "curve").estimate[100, 100] == pytest.approx(weight.mean(), 1e-3)
    share = slopes @ G @ slopes / (weight.var() + 80)
    assert along(results, "heritability", "animal").estimate[100, 100] == pytest.approx(share, 0.01)
    assert means["A"] == pytest.approx(a.mean(), 1e-3)


def test_the_means_include_fixed_effects_that_have_a_prior():
    def means(*fixed):
        rows = genevalcli.run(blup(fixed=list(fixed))).genetic_parameters
        return rows.query("parameter == 'mean'")[["estimate", "se"]]

    vague = {"term": "sex", "prior": {"mean": 0.5, "variance": 100}}
    assert np.allclose(means("sex"), means(vague), rtol=1e-3)


def test_means_have_no_errors_where_the_equations_were_not_inverted():
    config = growth_config(PEDIGREE, DATA) | {"blup": {"reliability": "none"}}
    results = genevalcli.run(config)
    assert results.genetic_parameters.query("effect == 'curve'").se.isna().all()
    assert along(results, "repeatability", "curve").se.notna().all()


def test_each_subject_has_its_own_curve_and_count(fitted):
    own = fitted.individual_curves.set_index("subject")
    days = np.arange(1, 366)[:, None]
    curves = own.A.to_numpy() * np.exp(-own.B.to_numpy() * np.exp(-own.K.to_numpy() * days))
    assert np.allclose(own[["weight_at_100", "weight_year"]].T, [curves[99], curves.sum(axis=0)])
    assert np.allclose(np.log(own.A), own.log_A)
    counts = fitted.breeding_values.set_index("animal").records_log_A
    assert (counts["a0"], counts["s0"], own.records["a0"]) == (7, 0, 7)
    assert fitted.run["counts"]["observations"] == {"weight": len(DATA)}
    assert "ebv_weight_year" in str(fitted)


def test_effects_on_the_records_average_zero(fitted):
    rows = fitted.fixed_effects.query("trait == 'weight'")
    levels = rows.estimate.iloc[0] + rows.estimate.iloc[1:].to_numpy()
    assert levels[DATA.day - 1].mean() == pytest.approx(0, abs=1e-9)
    assert np.ptp(levels) > 0.5


def test_order_names_and_units_change_nothing(fitted):
    ids = {one: f"x{(7 * at) % 59}" for at, one in enumerate([*PEDIGREE.id, *set(PEDIGREE.sire)])}
    data = DATA.replace({"id": ids}).sample(frac=1, random_state=1)
    data = data.assign(age=data.age / 100, weight=data.weight * 1000, day=data.day * 3 % 7)
    curve = {"shape": "gompertz", "at": [1, 4.5]}
    other = genevalcli.run(growth_config(PEDIGREE.replace(ids)[::-1], data, curve, fixed=BY_DAY))
    first = fitted.breeding_values.replace({"animal": ids}).set_index("animal")
    second = other.breeding_values.set_index("animal").loc[first.index]
    for kind in "ebv", "se":
        assert np.allclose(first[f"{kind}_log_K"], second[f"{kind}_log_K"], atol=2e-5)
        late = second[f"{kind}_weight_at_4.5"] / 1000
        assert np.allclose(first[f"{kind}_weight_at_450"], late, atol=0.01)
    shares = [along(one, "heritability", "animal").estimate for one in (fitted, other)]
    assert np.allclose(*shares, atol=1e-3)


def test_default_priors_follow_the_units():
    def scales(data):
        model = prepared(growth_config(PEDIGREE, data, method="gibbs")).model
        return [one.in_user_units(one.prior.sums_of_squares) for one in model.all_covariances]

    first, second = scales(DATA), scales(DATA.assign(age=DATA.age / 365, weight=DATA.weight / 1e3))
    for one, other, ratio in zip(first, second, (1, 1, 1e6), strict=True):
        assert np.allclose(one, other * ratio, rtol=1e-4)
    # Twenty times these are about the true variances of the logs, and of the residual.
    assert np.diag(20 * first[0]) == pytest.approx(0.0052, rel=0.5)
    assert 20 * first[2][0, 0] == pytest.approx(80, rel=0.25)


def test_variances_come_from_an_earlier_run_of_the_same_curve(fitted):
    earlier = {"fixed": BY_DAY, "variances": str(fitted.folder / "variance_components.csv")}
    again = genevalcli.run(growth_config(PEDIGREE, DATA, GOMPERTZ, "blup", **earlier))
    for name in "ebv_weight_at_450", "se_weight_at_450":
        assert np.allclose(again.breeding_values[name], fitted.breeding_values[name], atol=0.01)
    with pytest.raises(genevalcli.InputError, match="hold for no other"):
        genevalcli.run(growth_config(PEDIGREE, DATA, {"shape": "logistic"}, "blup", **earlier))
    random = {"animal": {"column": "id", "relationship": "pedigree", "variance": 100}}
    linear = growth_config(PEDIGREE, DATA, None, "blup", traits="weight", random=random, **earlier)
    with pytest.raises(genevalcli.InputError, match="was on a nonlinear curve"):
        genevalcli.run(linear)


def test_a_common_parameter_has_only_fixed_effects_and_needs_no_pedigree():
    curve = GOMPERTZ | {"subject": "id", "parameters": {"B": {"common": True}}}
    few = DATA[(DATA.index >= 28) | (DATA.index % 7 < 1 + DATA.index // 14)]
    results = genevalcli.run(growth_config(None, few, curve, random={}))
    own = results.individual_curves
    assert own.records[:5].tolist() == [1, 1, 2, 2, 7]
    assert own.log_B.round(8).nunique() == 2
    assert own.se_log_A[:4].min() > 2 * own.se_log_A[4]
    listed = results.variance_components
    assert (listed.effect + " " + listed.trait1 + " " + listed.trait2).tolist() == [
        "pe log_A log_A", "pe log_A log_K", "pe log_K log_K", "residual weight weight",
    ]  # fmt: skip
    assert along(results, "repeatability", "curve").se.gt(0).all()


def test_an_animal_can_have_several_curves():
    data = pd.concat([DATA.assign(round=1), herd(seed=2)[1].assign(round=2)])
    data["cycle"] = data.id + "*" + data["round"].astype(str)
    found = []
    for subject in "id*round", "cycle":
        residual = {"variance": 80, "ar1": {"column": "row", "rho": 0.2}}
        curve, rows = GOMPERTZ | {"subject": subject}, data.assign(row=data.index)
        config = blup(data=rows, curve=curve, fixed=["sex", "round"], residual=residual)
        config["model"]["random"]["own"] = {"column": subject, "variance": G}
        found.append(genevalcli.run(config))
        shares = found[-1].genetic_parameters.query("parameter == 'heritability'").estimate
        assert shares.tolist() == pytest.approx([1 / 3] * 3)
    pd.testing.assert_frame_equal(*(one.individual_curves for one in found))
    assert len(found[0].individual_curves) == 2 * len(PEDIGREE)


def test_the_residual_at_each_time_enters_heritability():
    classes = {"variance": {"0": 50, "1": 200}, "by": "late"}
    trend = {"variance": 80, "sd": {"column": "age", "at": 100, "slope": 0.002}}
    power = {"variance": 80, "sd": {"column": "log_age", "at": float(np.log(100)), "slope": 0.5}}
    data = DATA.assign(late=1 * (DATA.age > 300), log_age=np.log(DATA.age))
    cases = (classes, [50, 200]), (trend, [80, 80 * np.exp(1.4)]), (power, [80, 360])
    for residual, expected in cases:
        results = genevalcli.run(blup(data=data, residual=residual))
        total = along(results, "phenotypic_variance", "phenotypic").estimate
        left = total - along(results, "variance", "curve").estimate
        assert [left[100, 100], left[450, 450]] == pytest.approx(
            expected, 1e-3 if residual is power else 1e-6
        )


def test_odd_records_and_odd_subjects_are_weighted_down():
    data = DATA.assign(weight=DATA.weight * np.where(DATA.id == "a9", 1.6, 1))
    data.loc[3, "weight"] += 150
    heavy = {"distribution": "student-t", "df": 4}
    config = blup(data=data, residual={"variance": 80} | heavy)
    config["model"]["random"]["pe"] |= heavy
    results = genevalcli.run(config)
    assert results.downweighted_records.iloc[0][["animal", "observed_weight"]].tolist() == [
        "a0", data.weight[3],
    ]  # fmt: skip
    assert results.individual_curves.set_index("subject").subject_weight.idxmin() == "a9"


def test_a_maternal_effect_has_its_own_values_at_an_age():
    pedigree = PEDIGREE.assign(dam=[f"d{one // 2}" for one in PEDIGREE.index])
    variance = np.pad(G, (0, 1))
    variance[3, 3] = 1e-3
    animal = {"maternal": {"column": "dam", "traits": ["B"]}, "variance": variance}
    values = genevalcli.run(blup(pedigree, animal=animal)).breeding_values
    ratios = values.ebv_weight_maternal_at_100 / values.ebv_log_B_maternal
    # The slope of the curve in log B is f log(f / A).
    assert np.allclose(ratios, 133 * np.log(133 / 525), rtol=0.03)
    assert np.allclose(values.rel_weight_maternal_at_100, values.rel_log_B_maternal)


def test_the_report_draws_the_curves_and_checks_them_against_time(fitted):
    page = Page((fitted.folder / "report.html").read_text())
    warnings = json.loads((fitted.folder / "run.json").read_text())["warnings"]
    assert not [one for one in warnings if "could not be made" in one]
    assert len(page.figures("fitted")) == len(page.figures("curves")) == 2
    assert "Heritability" in page.text("curves")
    (shape,) = page.rows("Shape of the residuals")
    assert (shape["Trait"], shape["Records"]) == ("weight", str(len(DATA)))
    assert abs(float(shape["Excess kurtosis"].replace("−", "-"))) < 0.5
