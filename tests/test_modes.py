"""Posterior modes at given variances, against dense twins and published values."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dense import indicators
from internals import model_of
from numpy.testing import assert_allclose
from populations import parameter
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import owens_t
from scored import TYPES, Scored

import genevalcli
from genevalcli.engines.modes.newton import JointPosterior
from genevalcli.engines.modes.solvers import Direct
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.errors import ConvergenceWarning, InputError
from genevalcli.model.form import Tails


@pytest.mark.parametrize(
    ("kinds", "linked"),
    [((kind,), False) for kind in TYPES if kind != "gaussian"]
    + [(("gaussian", kind), True) for kind in ("binary", "ordinal", "censored", "count")]
    + [(("count", "logit"), False), (("binary", "ordinal"), False)],
)
def test_modes_and_errors_match_the_dense_posterior(kinds, linked):
    case = Scored(*kinds, linked=linked)
    results, dense = genevalcli.run(case.config()), case.dense()
    values = case.columns(results, "ebv")
    assert not results.run["warnings"]
    assert_allclose(values, dense.effects[: len(values)], atol=1e-5)
    assert_allclose(case.columns(results, "se"), dense.errors[: len(values)], atol=1e-5)
    if dense.thresholds:
        assert_allclose(parameter(results, "threshold")[1:], dense.point[-2:], atol=1e-5)
        errors = np.sqrt(np.diag(dense.covariance))[-2:]
        assert_allclose(parameter(results, "threshold", column="se")[1:], errors, atol=1e-5)
    iterated = genevalcli.run(case.config(blup={"solver": "pcg", "reliability": "none"}))
    assert_allclose(case.columns(iterated, "ebv"), values, atol=5e-5)


def test_two_correlated_liabilities_come_close_to_the_bivariate_integral():
    case = Scored("binary", "binary")
    signs = 2 * case.study.records[["y1", "y2"]].to_numpy().T - 1

    def by_record(means, _):
        (h, k), rho = signs * means + 1e-9, 0.5 * signs[0] * signs[1]
        both = (stats.norm.cdf(h) + stats.norm.cdf(k) - (h * k < 0)) / 2
        for a, b in ((h, k), (k, h)):
            both -= owens_t(a, (b - rho * a) / (a * np.sqrt(1 - rho**2)))
        return np.log(np.where(np.isnan(both), stats.norm.cdf(np.fmax(h, k)), both))

    results, dense = genevalcli.run(case.config()), case.dense(by_record)
    assert_allclose(case.columns(results, "ebv"), dense.effects[:120], atol=2e-3)
    assert_allclose(case.columns(results, "se"), dense.errors[:120], atol=2e-3)


def textbook(data, **more):
    model = {
        "traits": [{"name": "score", "type": "ordinal", "categories": [1, 2, 3]}],
        "fixed": ["herd", "sex"],
        "random": {"sire": {"relationship": "pedigree", "variance": 1 / 19}},
    }
    files = {name: str(data / f"mrode/threshold_{file}.csv") for name, file in
             (("pedigree", "pedigree"), ("data", "records"))}  # fmt: skip
    return genevalcli.run(files | {"model": model, "method": "blup"} | more)


def test_the_textbook_threshold_example(data):
    results = textbook(data)
    published = pd.read_csv(data / "mrode/solutions.csv").query("example == 'threshold'")
    first, second, herd, female, *sires = published.recomputed
    fixed = results.fixed_effects.set_index(["effect", "level"]).estimate
    assert_allclose(results.breeding_values.ebv_score, sires, atol=1e-6)
    assert_allclose([fixed["herd", "2"], -fixed["sex", "M"]], [herd, female], atol=1e-5)
    thresholds = parameter(results, "threshold") - fixed["mean"].item() - fixed["sex", "M"]
    assert_allclose(thresholds, [first, second], atol=1e-5)

    records = pd.read_csv(data / "mrode/threshold_records.csv")
    average = herd * np.mean(records.herd == 2) + female * np.mean(records.sex == "F")
    below = stats.norm.cdf(np.array([first, second]) - average - np.array(sires)[:, None])
    chances = results.category_probabilities[["p_score_1", "p_score_2", "p_score_3"]]
    assert_allclose(chances, np.diff(below, prepend=0, append=1), atol=1e-5)
    assert results.run["counts"]["outcomes"] == {"score": {"1": 19, "2": 5, "3": 4}}


def test_logistic_regression_of_difficult_births():
    """Sorensen and Gianola (2002), example 4.10."""
    hard = [1, 0, 0, 1, 1, 0, 1, 1, 0, 1, 1, 1]
    records = pd.DataFrame({"weight": np.repeat([40, 43, 47, 50], 3), "hard": hard})
    model = {
        "traits": [{"name": "hard", "type": "binary", "link": "logit"}],
        "covariates": "weight",
    }
    config = {"data": records, "model": model, "inference": {"tests": True}}
    results = genevalcli.run(config | {"method": "blup"})
    assert_allclose(results.fixed_effects.estimate, [-12.8146, 0.305035], rtol=5e-6)
    assert_allclose(results.fixed_effects.se**2, [82.071, 0.042903], rtol=2e-5)
    assert_allclose(results.fixed_tests.f, 2.1688, rtol=5e-5)
    fitted = genevalcli.run(config | {"method": "reml", "reml": {"likelihood": "full"}})
    assert fitted.run["log_likelihood"] == pytest.approx(-6.239955, abs=1e-6)


def test_adjusted_means_allow_for_the_thresholds():
    case = Scored("ordinal")
    results, dense = genevalcli.run(case.config(inference={"means": ["sex"]})), case.dense()
    row = np.zeros(len(dense.point))
    row[:7] = [*[0.2] * 5, 1, case.study.records.age.mean()]
    male = results.adjusted_means.iloc[1]
    assert_allclose(
        [male.estimate, male.se**2], [row @ dense.point, row @ dense.covariance @ row], atol=1e-5
    )
    with pytest.raises(InputError, match="`residuals` hold only where"):
        genevalcli.run(case.config(inference={"residuals": True}))


def test_reversed_categories_and_shuffled_rows_only_change_the_sign():
    case = Scored("gaussian", "ordinal")
    first, config = genevalcli.run(case.config()), case.config()
    config["model"]["traits"][1]["categories"] = [3, 2, 1, 0]
    config["data"] = config["data"].sample(frac=1, random_state=1)
    for settings in (*config["model"]["random"].values(), config["model"]["residual"]):
        settings["variance"] = settings["variance"] * [[1, -1], [-1, 1]]
    second = genevalcli.run(config)
    for kind, signs in (("ebv", [1, -1]), ("rel", 1)):
        expected = case.study.columns(first, kind) * signs
        assert_allclose(case.study.columns(second, kind), expected, atol=1e-6)
    chances = first.category_probabilities
    assert_allclose(
        second.category_probabilities[chances.columns[1:]], chances.iloc[:, 1:], atol=1e-7
    )
    assert_allclose(*(parameter(one, "observed_heritability") for one in (first, second)))


def test_observed_heritability_follows_dempster_and_lerner():
    case = Scored("binary")
    results, incidence = genevalcli.run(case.config()), case.study.records.y1.mean()
    share = stats.norm.pdf(stats.norm.ppf(incidence)) ** 2 / incidence / (1 - incidence)
    assert_allclose(parameter(results, "heritability"), 0.5 / 1.7)
    assert_allclose(parameter(results, "observed_heritability"), share * 0.5 / 1.7)


def test_the_units_of_a_weighted_censored_trait_change_nothing():
    case = Scored("censored")
    weights = case.study.records.days.to_numpy()
    dense = case.dense(lambda means, _: case.cell(0, means[0], weights**-0.5, []))
    case.study.records[["lower", "upper"]] = 1000 * case.study.records[["lower", "upper"]] + 5e4
    case.matrices = [1e6 * one for one in case.matrices]
    config = case.config()
    config["model"]["residual"]["weights"] = "days"
    assert_allclose(
        case.columns(genevalcli.run(config), "ebv") / 1000, dense.effects[:60], atol=1e-5
    )


@pytest.mark.parametrize("solver", ["direct", "pcg"])
@pytest.mark.parametrize("traits", [1, 2])
def test_student_t_modes_match_dense_reweighting(traits, solver):
    case = Scored(*["gaussian"] * traits)
    study, (genetic, pens, residual) = case.study, case.matrices
    study.records.loc[[4, 30], "y1"] = [25, -14]
    config = case.config(blup={"solver": solver, "reliability": "none"})
    for settings, df in zip(
        [*config["model"]["random"].values(), config["model"]["residual"]], (5, 3, 4), strict=True
    ):
        settings |= {"distribution": "student-t", "df": df}
    results = genevalcli.run(config)

    y = study.records[study.traits].to_numpy()
    seen, eye = ~np.isnan(y), np.eye(traits)
    # With A = LL', the Mendelian sampling terms are the independent parts.
    root = np.linalg.cholesky(study.relationship)
    designs = [study.fixed_design(), indicators(study.records.animal, study.pedigree.animal) @ root]
    design = np.kron(np.hstack([*designs, indicators(study.records.pen)]), eye)
    inverses = np.array([np.linalg.pinv(residual * np.outer(row, row)) for row in seen])
    weights, of_animals, of_pens = (
        np.ones(len(y)),
        np.ones(60),
        np.ones(study.records.pen.nunique()),
    )
    for _ in range(90):
        weighed = (inverses * weights[:, None, None] @ design.reshape(len(y), traits, -1)).reshape(
            design.shape
        )
        priors = [
            np.kron(np.diag(w), np.linalg.inv(m))
            for w, m in ((of_animals, genetic), (of_pens, pens))
        ]
        left = design.T @ weighed + block_diag(np.zeros((7 * traits,) * 2), *priors)
        solution = np.linalg.solve(left, weighed.T @ np.nan_to_num(y).ravel())
        errors = np.nan_to_num(y - (design @ solution).reshape(y.shape))
        weights = (4 + seen.sum(axis=1)) / (4 + np.einsum("ri,rij,rj->r", errors, inverses, errors))
        _, animals, levels = np.split(solution.reshape(-1, traits), [7, 67])
        of_animals = (5 + traits) / (5 + np.sum(animals @ np.linalg.inv(genetic) * animals, axis=1))
        of_pens = (3 + traits) / (3 + np.sum(levels @ np.linalg.inv(pens) * levels, axis=1))
    assert_allclose(study.columns(results, "ebv"), root @ animals, atol=1e-4)
    listed = results.downweighted_records
    assert list(listed.animal[:2]) == list(study.records.animal[[4, 30]])
    assert_allclose(listed.record_weight, np.sort(weights[weights < 0.5]), atol=1e-4)
    variances = np.array([0.5 * 5 / 3, 0.2 * 3, 2])
    assert parameter(results, "heritability")[0] == pytest.approx(variances[0] / variances.sum())


def test_student_t_with_many_degrees_of_freedom_is_blup():
    case = Scored("gaussian", "gaussian")
    config = case.config(inference={"tests": True})
    normal = genevalcli.run(config)
    for settings in (config["model"]["random"]["animal"], config["model"]["residual"]):
        settings |= {"distribution": "student-t", "df": 1e8}
    heavy = genevalcli.run(config)
    assert_allclose(heavy.fixed_tests.f, normal.fixed_tests.f, rtol=1e-6)
    for kind in ("ebv", "rel"):
        assert_allclose(case.columns(heavy, kind), case.columns(normal, kind), atol=1e-6)


def test_very_heavy_tails_have_a_mode_at_each_record():
    """Sorensen and Gianola (2002), section 13.6. No config allows so few degrees of freedom."""
    model = {"traits": ["y"], "residual": {"variance": 1}}
    config = {"data": pd.DataFrame({"y": [-20, 1, 2, 3]}), "model": model, "method": "blup"}
    model = model_of(config)
    covariances = [replace(model.covariances[0], tails=Tails(0.05))]
    model = replace(model, residual=replace(model.residual, covariances=covariances))
    posterior = JointPosterior(model, Design(model))
    solver = Direct(
        DirectEquations(
            posterior.weighted, posterior.design, analyse_equations(model, posterior.design)
        ),
        1e-8,
    )
    ends = [list(posterior.rounds(solver, start, np.zeros(0)))[-1] for start in model.response]
    assert_allclose(
        [one.solution[0] - 3.5 for one in ends], [-19.993, 1.086, 1.997, 2.906], atol=6e-4
    )


def test_earlier_variances_keep_their_meaning(tmp_path):
    case = Scored("count")
    linear = case.study.config("reml")
    fitted = genevalcli.run(linear, output=tmp_path)
    linear["model"]["variances"] = str(tmp_path / "variance_components.csv")
    linear["model"]["residual"] = {"distribution": "student-t", "df": 4}
    heavy = genevalcli.run(linear | {"method": "blup"})
    assert_allclose(*(parameter(one, "phenotypic_variance") for one in (heavy, fitted)))

    counted = case.config()
    counted["model"]["variances"] = linear["model"]["variances"]
    with pytest.raises(InputError, match="'y1' is count here but was gaussian"):
        genevalcli.run(counted)


def test_a_start_from_earlier_results_reaches_the_same_mode(tmp_path):
    case = Scored("ordinal")
    settings = {"solver": "pcg", "reliability": "none"}
    first = genevalcli.run(case.config(blup=settings), output=tmp_path)
    second = genevalcli.run(case.config(blup=settings | {"start": str(tmp_path)}))
    assert_allclose(case.columns(second, "ebv"), case.columns(first, "ebv"), atol=1e-4)


def test_too_few_rounds_are_reported():
    with pytest.warns(ConvergenceWarning, match="rounds of reweighting"):
        assert not genevalcli.run(Scored("ordinal").config(blup={"max_iterations": 1})).converged
