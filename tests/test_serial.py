"""Residuals that are correlated in time, or whose SD follows it: BLUP and REML against dense V."""

import json

import numpy as np
import pandas as pd
import pytest
from internals import model_of
from numpy.testing import assert_allclose
from populations import matrices_of, parameter
from resuming import run  # noqa: F401 - a fixture
from scipy import optimize, stats
from series import GENETIC, Series, log_likelihood, projection, residual_matrix, slopes_of

import genevalcli
from genevalcli import InputError
from genevalcli.checking.findings import check
from genevalcli.inference.comparison import compare_fits

STUDY = Series.random(3, animals=40)
RECORDS = STUDY.records
AR1 = {"column": "t", "rho": 0.8}
SD = {"column": "t", "at": 10, "slope": [0.03, -0.001]}
BY_STAGE = {"by": "stage", "variance": {"early": 0.7, "late": 1.6}}
EVERYTHING = BY_STAGE | {"ar1": AR1, "sd": SD, "weights": "w"}


def everything_dense():
    variances = RECORDS.stage.map(BY_STAGE["variance"]).to_numpy() / RECORDS.w.to_numpy()
    return residual_matrix(RECORDS, variances, 0.8, SD["slope"], 10)


def values_of(results, kind="ebv"):
    values = results.breeding_values.set_index("animal").sort_index()
    return values[[f"{kind}_y_L0", f"{kind}_y_L1"]]


def rho_of(results, column="estimate"):
    return parameter(results, "autocorrelation", column=column)[0]


def test_the_whitened_density_is_the_dense_normal_one():
    residual = {key: one for key, one in EVERYTHING.items() if key != "weights"}
    model = model_of(STUDY.config("blup", GENETIC, **residual))
    matrices = [one.start for one in model.residual.covariances]
    variances = np.ravel(matrices)[model.residual.pattern]
    whitening, errors = model.residual.serial.whitening(None, matrices), model.response[:, 0]
    found = stats.norm.logpdf(whitening.times(errors), scale=np.sqrt(variances)).sum()
    dense = stats.multivariate_normal(cov=residual_matrix(RECORDS, variances, 0.8, SD["slope"], 10))
    assert found + whitening.log_determinant(model.residual) == pytest.approx(dense.logpdf(errors))

    whole = whitening.times(np.eye(len(errors)))
    assert_allclose(whitening.transposed(errors), whole.T @ errors)
    assert_allclose(whitening.solve(whole @ errors), errors)
    assert_allclose(whitening.solve(whole.T @ errors, transposed=True), errors)


def test_only_slots_that_change_along_a_series_are_doubled():
    model = model_of(STUDY.config("blup", GENETIC, variance=1, ar1=AR1))
    slots = {term.name: len(term.slots) for term in model.whitened().terms}
    assert slots.pop("day") == 2
    assert set(slots.values()) == {1}


@pytest.mark.parametrize("solver", ["direct", "pcg"])
def test_blup_matches_dense(solver):
    results = genevalcli.run(
        STUDY.config("blup", GENETIC, {"blup": {"solver": solver}}, **EVERYTHING)
    )
    prior = np.kron(GENETIC, STUDY.relationship)
    project = projection(STUDY.genetic(GENETIC) + everything_dense(), STUDY.fixed)
    links, order = prior @ STUDY.incidence.T, STUDY.pedigree.animal
    expected = links @ project @ RECORDS.y
    assert_allclose(values_of(results).loc[order].T.to_numpy().ravel(), expected, atol=2e-4)
    if solver == "direct":
        found = values_of(results, "se").loc[order].T.to_numpy().ravel() ** 2
        assert_allclose(found, np.diag(prior - links @ project @ links.T))


def test_a_rho_of_zero_is_independence():
    plain = genevalcli.run(STUDY.config("reml"))
    held = genevalcli.run(STUDY.config("reml", ar1={"column": "t", "rho": 0, "estimate": False}))
    assert held.run["log_likelihood"] == pytest.approx(plain.run["log_likelihood"], abs=1e-8)
    assert_allclose(values_of(held), values_of(plain), atol=1e-6)
    assert_allclose(held.variance_components.se, plain.variance_components.se, rtol=1e-5)


@pytest.mark.parametrize("case", ["ar1", "sd", "everything", "full"])
def test_reml_ends_at_the_dense_optimum_with_its_information(case):
    whole, restricted = case in ("everything", "full"), case != "full"
    residual = {"ar1": "t"} if case != "sd" else {}
    residual |= {"sd": {"column": "t", "at": 10, "degree": 2}} if case != "ar1" else {}
    residual |= {"by": "stage", "weights": "w"} if whole else {}
    more = {"reml": {"likelihood": "restricted" if restricted else "full"}}
    more["inference"] = {"contrasts": {"days": {"effect": "day", "levels": {"0": 1, "1": -1}}}}
    results = genevalcli.run(STUDY.config("reml", None, more, **residual))
    rows = results.genetic_parameters.query(
        "parameter in ['autocorrelation', 'log_sd_slope'] and effect != 'successive records'"
    )
    rows = pd.concat([results.variance_components, rows])
    point, response, fixed = rows.estimate.to_numpy(), RECORDS.y.to_numpy(), STUDY.fixed

    def spread(point):
        (a, b, c), rest = point[:3], list(point[3:])
        variances = rest.pop(0)
        if whole:
            variances = (
                np.where(RECORDS.stage == "early", variances, rest.pop(0)) / RECORDS.w.values
            )
        rho = rest.pop(0) if case != "sd" else 0.0
        return STUDY.genetic([[a, b], [b, c]]) + residual_matrix(RECORDS, variances, rho, rest, 10)

    def dense(point):
        return log_likelihood(spread(point), fixed, response, restricted)

    assert results.run["log_likelihood"] == pytest.approx(dense(point), abs=1e-7)
    project, changes = projection(spread(point), fixed), slopes_of(spread, point)
    working = changes @ project @ response
    covariance = np.linalg.inv(working @ project @ working.T / 2)
    assert_allclose(rows.se, np.sqrt(np.diag(covariance)), rtol=1e-4)
    assert_allclose(slopes_of(dense, point) * rows.se, 0, atol=1e-4)

    weighed = np.linalg.solve(spread(point), fixed)
    weights = weighed @ np.linalg.solve(fixed.T @ weighed, [1, -1, 0, 0])
    variance, slopes = weights @ spread(point) @ weights, changes @ weights @ weights
    expected = weights @ response, variance**0.5, 2 * variance**2 / (slopes @ covariance @ slopes)
    assert_allclose(results.contrasts[["estimate", "se", "df"]].iloc[0], expected, rtol=1e-4)


def test_two_traits_share_one_rho():
    study = Series.random(5, animals=20)
    records, config = study.records, study.config("reml", ar1="t")
    config["model"] |= {"traits": ["y", "z"], "random": {"pe": {"column": "id"}}}
    del config["pedigree"]
    records.loc[records.id.isin(["a1", "a2", "a3"]), "z"] = np.nan
    results, response = genevalcli.run(config), records[["y", "z"]].T.to_numpy().ravel()
    seen, ids = ~np.isnan(response), records.id.to_numpy()

    def dense(point):
        roots = np.zeros((2, 2, 2))
        roots[:, [0, 1, 1], [0, 0, 1]] = point[:6].reshape(2, 3)
        lasting, own = roots @ roots.mT
        spread = np.kron(lasting, ids[:, None] == ids)
        spread += np.kron(own, residual_matrix(records, 1.0, point[6]))
        fixed = np.kron(np.eye(2), study.fixed)[seen]
        return -log_likelihood(spread[seen][:, seen], fixed, response[seen])

    bounds = [(None, None)] * 6 + [(0.1, 0.99)]
    best = optimize.minimize(dense, [1, 0, 1, 1, 0, 1, 0.7], bounds=bounds, tol=1e-10)
    assert results.run["log_likelihood"] == pytest.approx(-best.fun, abs=1e-5)
    assert rho_of(results) == pytest.approx(best.x[6], abs=1e-3)


@pytest.mark.parametrize(
    ("sd", "expected"),
    [
        (None, [-566.0295901, 0.7603825, 4.550128]),
        (
            {"column": "Time", "at": 1},
            [-566.0284912, 0.7610302, 4.525131 * np.exp(1.7382e-4), 1.7382e-4],
        ),
    ],
)
def test_the_rats_match_nlme(data, sd, expected):
    """nlme 3.1's lme, with corCAR1(form = ~ Time | Rat) and then with varExp(form = ~ Time) too."""
    model = {
        "traits": "weight",
        "fixed": "Diet",
        "covariates": [{"column": "Time", "within": "Diet"}],
        "random": {"Rat": {"curve": {"column": "Time", "degree": 1}}},
        "residual": {"ar1": {"column": "Time", "within": "Rat"}, "sd": sd},
    }
    results = genevalcli.run(
        {"data": str(data / "growth/rats.csv"), "model": model, "method": "reml"}
    )
    assert results.run["log_likelihood"] == pytest.approx(expected[0], abs=1e-6)
    assert_allclose(
        [rho_of(results), matrices_of(results)[1][0, 0] ** 0.5], expected[1:3], rtol=1e-4
    )
    assert_allclose(parameter(results, "log_sd_slope"), expected[3:], atol=1e-6)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serial") / "both"
    return genevalcli.run(
        STUDY.config("reml", None, {"report": True}, ar1="t", sd="t"), output=folder
    )


def test_row_order_names_and_the_unit_of_time_change_nothing(fitted):
    def renamed(frame):
        return frame.replace(r"^a(\d+)$", r"\1x", regex=True)

    records = renamed(RECORDS[::-1]).assign(hours=lambda own: 1e6 + 24 * own.t)
    config = STUDY.config("reml", ar1={"column": "hours", "lag": 24}, sd="hours")
    other = genevalcli.run(config | {"data": records, "pedigree": renamed(STUDY.pedigree)})
    assert other.run["log_likelihood"] == pytest.approx(fitted.run["log_likelihood"], abs=1e-7)
    ours, theirs = fitted.genetic_parameters, other.genetic_parameters
    units = np.where(ours.parameter == "log_sd_slope", 24, 1)[:, None]
    assert_allclose(theirs[["estimate", "se"]] * units, ours[["estimate", "se"]], rtol=1e-5)
    assert "hours lag 24" in set(theirs.effect)


def test_heritability_uses_the_residual_variance_of_its_time(fitted):
    genetic, (residual,) = matrices_of(fitted)
    slope, middle = parameter(fitted, "log_sd_slope")[0], (RECORDS.t.min() + RECORDS.t.max()) / 2

    def variances(times):
        own = np.einsum("ti,ij,tj->t", *(lambda x: (x, genetic, x))(np.vander(times, 2, True)))
        return own, own + residual * np.exp(2 * slope * (times - middle))

    rows = fitted.curves.query("parameter == 'heritability'")
    assert_allclose(rows.estimate, np.divide(*variances(rows.time1.to_numpy())))
    overall = np.divide(*np.mean(variances(RECORDS.t.to_numpy()), axis=1))
    assert parameter(fitted, "heritability")[0] == pytest.approx(overall)


def test_an_earlier_run_gives_the_structure_to_blup_on_other_records(fitted):
    fewer = {"data": RECORDS[RECORDS.t < 15]}
    config = STUDY.config("blup", None, fewer, ar1="t", sd="t")
    config["model"]["variances"] = str(fitted.folder / "variance_components.csv")
    genetic, residual = matrices_of(fitted)
    sd = {"column": "t", "slope": parameter(fitted, "log_sd_slope")[0]}
    sd["at"] = (RECORDS.t.min() + RECORDS.t.max()) / 2
    given = {"variance": residual, "ar1": {"column": "t", "rho": rho_of(fitted)}, "sd": sd}
    expected = genevalcli.run(STUDY.config("blup", genetic, fewer, **given))
    assert_allclose(values_of(genevalcli.run(config)), values_of(expected), atol=1e-8)

    del config["model"]["residual"]["ar1"]
    with pytest.raises(InputError, match="estimated with `ar1: t`"):
        genevalcli.run(config)


def test_the_report_shows_the_structure_and_checks_whitened_residuals(fitted):
    text = (fitted.folder / "report.html").read_text()
    assert "Autocorrelation within id" in text
    assert "Residual SD" in text
    assert "Shape of the residuals" in text
    assert fitted.run["warnings"] == []


def test_compare_tests_each_part(fitted, tmp_path):
    for name, residual in {"plain": {}, "ar1": {"ar1": "t"}, "sd": {"sd": "t"}}.items():
        genevalcli.run(STUDY.config("reml", **residual), output=tmp_path / name)
    table = compare_fits([tmp_path / "plain", tmp_path / "ar1", fitted.folder]).to_pandas()
    assert list(table.parameters) == [4, 5, 6]
    assert list(table.null_distribution[1:]) == ["(chi2(0) + chi2(1))/2", "chi2(1)"]
    assert table.p_value[1] == pytest.approx(
        stats.chi2.sf(2 * table.log_likelihood.diff()[1], 1) / 2
    )
    held = {"ar1": "t", "sd": {"column": "t", "at": 10, "slope": 0.02, "estimate": False}}
    genevalcli.run(STUDY.config("reml", **held), output=tmp_path / "held")
    assert compare_fits([tmp_path / "plain", tmp_path / "held"])["against"].null_count == 2


def test_profile_intervals_allow_for_the_structure():
    model = {"traits": "y", "covariates": "t", "residual": {"ar1": "t", "sd": "t"}}
    model["random"] = {"animal": {"column": "id", "relationship": "pedigree"}}
    more = {"model": model, "inference": {"intervals": True}}
    results = genevalcli.run(STUDY.config("reml", None, more))
    upper = parameter(results, "heritability", column="upper")[0]
    related, fixed = STUDY.genetic(np.diag([1, 0])), np.vander(RECORDS.t, 2)

    def deviance(point):
        own = residual_matrix(RECORDS, 1.0, point[1], point[2:], 10)
        spread = point[0] * (upper * related + (1 - upper) * own / np.diag(own).mean())
        return 2 * (results.run["log_likelihood"] - log_likelihood(spread, fixed, RECORDS.y.values))

    bounds = [(0.1, 20), (0.01, 0.99), (-0.2, 0.2)]
    best = optimize.minimize(deviance, [3, 0.7, 0.02], bounds=bounds, tol=1e-6)
    assert best.fun == pytest.approx(3.841, abs=0.02)


def test_rho_stops_at_its_bounds():
    records = RECORDS.sort_values(["id", "t"])
    noise = np.random.default_rng(0).normal(size=len(records) + 1)
    config = STUDY.config("reml", None, {"data": records.assign(y=np.diff(noise))}, ar1="t")
    results = genevalcli.run(config)
    assert rho_of(results) == 0
    assert np.isnan(rho_of(results, "se"))
    assert any("autocorrelation is at its bound of 0" in one for one in results.run["warnings"])
    assert json.loads(json.dumps(results.run["residual_structure"]))["ar1"]["half_life"] == 0
    config["model"]["residual"] = {}
    plain = genevalcli.run(config).run["log_likelihood"]
    assert results.run["log_likelihood"] == pytest.approx(plain, abs=1e-5)

    level = pd.Series(noise[1:], records.index).groupby(records.id).transform("first")
    model = {"traits": "y", "residual": {"ar1": {"column": "t", "within": "id"}}}
    results = genevalcli.run({"data": records.assign(y=level), "model": model, "method": "reml"})
    assert results.converged
    assert any("next to 1" in one for one in results.run["warnings"])


def test_resumed_reml_reaches_the_same_optimum(run, tmp_path, fitted):  # noqa: F811
    config = STUDY.config("reml", ar1="t", sd="t")
    run(config, tmp_path, 3)
    resumed, steps = run(config, tmp_path)
    assert steps < fitted.run["iterations"]
    assert_allclose(resumed.genetic_parameters.estimate, fitted.genetic_parameters.estimate, 1e-5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "a,2,1,1\nb,1,3,2\na,2.0,2,3",
            r"line 4: the record of 'a' at t 2 has the same time.*line 2",
        ),
        ("a,2,1,1\na,,3,2\na,3,2,3", r"line 3, column 't'.*`ar1` needs it(.|\n)*data.keep"),
        ("a,2,1,1\n,1,3,2\na,3,2,3", r"line 3, column 'id'.*`ar1` needs it"),
        ("a,2,1,1\nb,1,3,2\na,3,2,\nb,2,5,7", r"line 4: .* has other traits"),
        ("a,2,1,1\nb,1,3,2\nc,3,2,3", "no two records have the same 'id'"),
    ],
)
def test_records_that_make_no_series_are_refused(tmp_path, rows, message):
    (tmp_path / "r.csv").write_text(f"id,t,y,z\n{rows}\n")
    model = {"traits": ["y", "z"], "residual": {"ar1": {"column": "t", "within": "id"}}}
    with pytest.raises(InputError, match=message):
        genevalcli.run({"data": str(tmp_path / "r.csv"), "model": model, "method": "reml"})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["method=blup", "model.residual.variance=1"], "Add `rho:`"),
        (["model.residual.sd={column: t, estimate: false}"], "Add `slope:`"),
        (["model.residual.sd={column: t, slope: 0.1}"], "needs `at`"),
        (["model.residual.sd={column: t, at: 900}"], "must lie among"),
        (["model.residual.sd={column: t, at: 9, slope: 5}"], "20,000-fold"),
        (["model.residual.ar1={column: t, rho: 1}"], "rho"),
        (["model.residual.individual=id"], "method: gibbs"),
        (
            ["model.residual.sd=t", "model.traits=[y, z]", "model.random.animal.variance=null"],
            "several traits",
        ),
        (["model.traits=[{name: y, type: count}]"], "is for Gaussian traits"),
        (["reml.algorithm=monte-carlo"], "only `algorithm: ai`"),
        (["inference.residuals=true"], "left-out residuals"),
        (["method=gibbs", "gibbs.scores=true"], "`scores` take no account"),
        (["method=gibbs", "gibbs.checks=true"], "`checks` take no account"),
        (
            ["method=gibbs", "model.residual={ar1: t, by: stage, distribution: student-t}"],
            "not with both",
        ),
    ],
)
def test_settings_that_cannot_be_served_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(STUDY.config("reml", GENETIC, ar1="t"), overrides=changes)


def test_a_rho_that_two_records_an_animal_cannot_show_is_refused():
    records = RECORDS.groupby("id").head(2).assign(t=lambda own: own.groupby("id").cumcount())
    model = {"traits": "y", "random": {"pe": {"column": "id"}}, "residual": {"ar1": "t"}}
    with pytest.raises(InputError, match=r"do not determine.*autocorrelation"):
        genevalcli.run({"data": records, "model": model, "method": "reml"})


@pytest.mark.parametrize("method", ["blup", "reml", "gibbs"])
def test_check_gives_a_forecast(method):
    assert check(STUDY.config(method, GENETIC, **EVERYTHING))["seconds"] > 0
