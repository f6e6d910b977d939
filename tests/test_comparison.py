import io
import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from populations import Study
from scipy import stats

import genevalcli
from genevalcli import InputError
from genevalcli.inference.comparison import compare_fits

STUDY = Study.random(1, 2)


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    @cache
    def run(*overrides, reverse=False):
        data = {"file": STUDY.records[::-1] if reverse else STUDY.records}
        config = STUDY.config("reml", data=data, report=False)
        return genevalcli.run(
            config, output=tmp_path_factory.mktemp("fit"), overrides=overrides
        ).folder

    return run


ONE_TRAIT, NO_PEN = "model.traits=y1", "model.random={animal: {relationship: pedigree}}"


@pytest.mark.parametrize(
    ("common", "smaller", "larger", "df", "null"),
    [
        ([ONE_TRAIT], [NO_PEN], [], 1, "(chi2(0) + chi2(1))/2"),
        ([], ["model.random.pen.structure=diagonal"], [], 1, "chi2(1)"),
        ([], ["model.random.pen.hold=[[y1, y2, 0.2]]"], [], 1, "chi2(1)"),
        ([], ["model.random.pen.traits=y1"], [], 2, "(chi2(1) + chi2(2))/2"),
        ([], ["model.random.pen.structure={rank: 1}"], [], 1, "(chi2(0) + chi2(1))/2"),
        ([], [NO_PEN], [], 3, "(chi2(2) + chi2(3))/2, conservative"),
        ([ONE_TRAIT], [], ["model.random.animal.maternal=dam"], 2, "(chi2(1) + chi2(2))/2"),
        (
            [ONE_TRAIT],
            [],
            ["model.random.pen.curve={column: age, degree: 1}"],
            2,
            "(chi2(1) + chi2(2))/2",
        ),
        ([ONE_TRAIT], [], ["model.residual.by=sex"], 1, "chi2(1)"),
        ([ONE_TRAIT, "reml.likelihood=full"], ["model.fixed=sex"], [], 4, "chi2(4)"),
        ([ONE_TRAIT, "reml.likelihood=full"], [], ["model.fixed=herd*sex"], 4, "chi2(4)"),
        (
            [ONE_TRAIT, "reml.likelihood=full"],
            [],
            ["model.covariates.0.legendre=2", "model.covariates.0.within=sex"],
            3,
            "chi2(3)",
        ),
        (
            [ONE_TRAIT],
            [],
            ["model.random.pen.curve={column: age, spline: [50, 150]}"],
            2,
            "(chi2(1) + chi2(2))/2",
        ),
    ],
)
def test_nested_models_get_the_right_null_distribution(fit, common, smaller, larger, df, null):
    small, large = compare_fits([fit(*common, *larger), fit(*common, *smaller)]).to_pylist()
    statistic = 2 * (large["log_likelihood"] - small["log_likelihood"])
    assert (large["against"], large["df"], large["null_distribution"]) == (small["fit"], df, null)
    tail = stats.chi2.sf(statistic, df)
    if "+" in null:
        tail = (tail + (stats.chi2.sf(statistic, df - 1) if df > 1 else 0)) / 2
    assert large["p_value"] == pytest.approx(tail if statistic > 1e-5 else 1)


def test_other_models_get_criteria_only_whatever_the_order_of_rows_and_terms(fit, invoke):
    first = fit(ONE_TRAIT, NO_PEN)
    second = fit(
        ONE_TRAIT,
        "model.fixed=[sex, herd]",
        "model.random.pen.column=pen*sex",
        reverse=True,
    )
    done = invoke("compare", fit(ONE_TRAIT), second, first, "--csv")
    table = pd.read_csv(io.StringIO(done.stdout))
    assert list(table.against.fillna("")) == ["", str(first), str(first)]
    assert list(table.parameters) == [2, 3, 3]
    assert_allclose(table.aic, -2 * table.log_likelihood + 2 * table.parameters)
    assert_allclose(
        table.bic,
        -2 * table.log_likelihood + table.parameters * np.log(STUDY.records.y1.count() - 7),
    )
    assert invoke("compare", first, second).stdout.split()[:2] == ["fit", "log_likelihood"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.fixed=sex"], "differ in their fixed effects"),
        (["data.derive={age: age / 7}"], "covariates' units"),
        (["data.keep=herd > 1"], "different records"),
        (["data.derive={y1: log(y1)}"], "different records"),
        (["reml.likelihood=full"], "one the full"),
        (["model.residual.prior={scale: 1, df: 3}"], "has priors"),
        (["method=gibbs", "gibbs.iterations=5000"], "no maximised likelihood"),
    ],
)
def test_likelihoods_that_cannot_be_compared_are_refused(fit, overrides, message):
    with pytest.raises(InputError, match=message):
        compare_fits([fit(ONE_TRAIT), fit(ONE_TRAIT, *overrides)])


def test_a_curve_with_sampled_tails_is_refused_as_a_curve(fit, tmp_path):
    record = json.loads((fit() / "run.json").read_text())
    record |= {"algorithm": "two-step", "monte_carlo": {"samples": 300}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="has a nonlinear curve"):
        compare_fits([tmp_path, tmp_path])
