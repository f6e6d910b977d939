"""Trait types from the config and the records into the model form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from genevalcli.config.loading import load_config
from genevalcli.errors import InputError
from genevalcli.jobs import Clock
from genevalcli.preparation import prepare
from genevalcli.starter.writing import remaining_fault, write_config

RECORDS = """\
sire,parity,ease,sick,days,alive,low,high,cases,years,weight
A,1,easy,no,300,0,300,300,0,1,31
A,2,Hard,Yes,420,1,420,Inf,2,2,35
B,1,assisted,No,250,0,,250,1,0.5,29
B,2,easy,no,510,1,400,510,0,1,33
C,1,hard,yes,NA,,,,5,3,38
C,2,assisted,no,380,0,380,380,NA,,30
A,1,NA,no,290,0,290,290,1,1,NA
"""
EASE = {"name": "ease", "type": "ordinal", "categories": ["easy", "assisted", "hard"]}
SICK = {"name": "sick", "type": "binary", "case": "yes"}
DAYS = {"name": "days", "type": "censored", "indicator": "alive", "side": "right"}
SPAN = {"name": "span", "type": "censored", "lower": "low", "upper": "high"}
CASES = {"name": "cases", "type": "count", "exposure": "years"}


@pytest.fixture
def build(tmp_path):
    def prepared(*traits, change=("", ""), method="gibbs", data=None, **model):
        (tmp_path / "records.csv").write_text(RECORDS.replace(*change))
        model = {"traits": list(traits), "random": {"sire": {}}} | model
        config = {"data": data or str(tmp_path / "records.csv"), "model": model, "method": method}
        return prepare(load_config(config), None, Clock())

    return prepared


def test_every_type_reaches_the_form(build):
    built = build("weight", EASE, SICK, DAYS, SPAN, CASES)
    model, means, scales = built.model, built.description.means, built.description.scales
    ease, sick, days, span, cases = model.outcomes
    assert_array_equal(ease.codes, [0, 2, 1, 0, 2, 1, -1])
    assert_allclose(ease.thresholds, [0, 0.861455], atol=1e-6)
    assert_array_equal(sick.codes, [0, 1, 0, 0, 1, 0, 0])
    assert_allclose(days.upper[:4] * scales[3] + means[3], [300, np.inf, 250, np.inf])
    assert_allclose(span.lower[:4] * scales[4] + means[4], [300, 420, -np.inf, 400])
    assert_allclose(span.upper[:4] * scales[4] + means[4], [300, np.inf, 250, 510])
    assert_array_equal(model.observed[4], [True, True, True, False, False, True])
    assert_allclose(np.exp(cases.offset), [1, 2, 0.5, 1, 3, 1, 1])
    assert_array_equal([means[[1, 2, 5]], scales[[1, 2, 5]]], [[0] * 3, [1] * 3])
    (residual,) = model.residual.covariances
    assert_array_equal(np.argwhere(~residual.free), [[1, 1], [2, 2]])
    assert_array_equal(np.diag(residual.start)[1:3], 1)


def test_categories_survive_splitting_and_several_files(build):
    first = pd.DataFrame({"sire": list("AABB"), "parity": [1, 2, 2, 1], "sick": [1.0, 0, 1, 0]})
    second = pd.DataFrame({"sire": list("ABB"), "parity": 1, "sick": [False, True, np.nan]})
    third = pd.DataFrame({"sire": list("ABB"), "weight": [1, 2, 4]})
    trait = {"name": "sick", "type": "binary", "split_by": "parity"}
    model = build(trait, "weight", data=[{"file": one} for one in (first, second, third)]).model
    assert_array_equal(model.outcomes[0].codes, [1, -1, -1, 0, 0, 1, -1, -1, -1])
    assert_array_equal(model.outcomes[1].codes, [-1, 0, 1, -1, -1, -1, -1, -1, -1])


def test_limits_are_weighted_as_the_response_is(build):
    model = build(DAYS, residual={"weights": "parity"}).model
    assert_allclose(model.outcomes[0].lower, model.response[:, 0])


def test_a_trait_with_nothing_censored_is_gaussian(build):
    assert build(DAYS, change=("0,1,4", "0,0,4")).model.gaussian


def test_tails_and_links_reach_the_covariances(build):
    tails = {"distribution": "student-t"}
    model = build("weight", random={"sire": tails}, residual=tails | {"df": 4}).model
    assert [one.tails.df for one in model.covariances] == [None, 4]
    logit = SICK | {"link": "logit"}
    model = build(logit, method="blup", random={"sire": {"variance": 0.2}}).model
    assert_allclose(model.covariances[1].start, np.pi**2 / 3)


@pytest.mark.parametrize(
    ("trait", "change", "message"),
    [
        (EASE, ("Hard", "hrad"), "line 3, column 'ease': 'hrad' is not one of easy, assisted"),
        (EASE, ("assisted", "easy"), "no record of 'ease' in the category 'assisted'"),
        (EASE | {"categories": None}, ("", ""), "order of the categories"),
        (SICK, (",No,", ",maybe,"), "line 4, column 'sick': 'maybe' is not one of no, yes"),
        (SICK, (",no,", ",unknown,"), "line 2, column 'sick': 'unknown' is not one of No, yes"),
        (SICK | {"case": "Y"}, ("", ""), "no record of 'sick' is 'Y'"),
        (SICK | {"case": None}, ("", ""), "Name the value that counts as 1 with `case`"),
        (SICK | {"link": "logit"}, ("", ""), "Gibbs sampling uses the probit"),
        (SICK | {"side": "left"}, ("", ""), "`side` goes with `type: censored`"),
        (DAYS, ("420,1,", "420,2,"), "line 3, column 'alive': '2' does not say whether"),
        (DAYS, ("0,0,", "0,1,"), "every record of 'days' is censored on the right"),
        (DAYS | {"side": None}, ("", ""), "`indicator` and `side` go together"),
        (SPAN, ("400,510", "600,510"), "line 5, column 'low': '600' is above"),
        (SPAN | {"upper": "hihg"}, ("", ""), "no column 'hihg'. Did you mean 'high'"),
        (CASES, (",5,3,", ",0.5,3,"), "line 6, column 'cases': '0.5' is not a count"),
        (CASES, (",5,3,", ",5,0,"), "line 6, column 'years': '0' is not a possible exposure"),
    ],
)
def test_faulty_traits_are_named(build, trait, change, message):
    with pytest.raises(InputError, match=message):
        build(trait, change=change)


@pytest.mark.parametrize(
    ("residual", "message"),
    [
        ({"variance": 2}, "sick with sick is 2. Give 1"),
        ({"hold": [["sick", "sick", 2]]}, "has a residual variance of 1"),
        ({"weights": "parity"}, "Give one row for each record"),
        ({"distribution": "student-t"}, "sets the distribution of its residual"),
        ({"df": 4}, "goes with `distribution: student-t`"),
    ],
)
def test_residuals_that_a_liability_cannot_have_are_refused(build, residual, message):
    with pytest.raises(InputError, match=message):
        build(SICK, residual=residual)


@pytest.mark.parametrize(
    ("trait", "method", "message"),
    [("weight", "reml", "REML has no likelihood"), (DAYS, "blup", "needs `method: gibbs`")],
)
def test_tails_that_a_method_cannot_serve_are_refused(build, trait, method, message):
    with pytest.raises(InputError, match=message):
        build(trait, method=method, residual={"distribution": "student-t", "df": 4})


def test_variances_of_the_observed_scores_are_refused(build):
    earlier = pd.DataFrame(
        {
            "effect": ["sire", "residual"],
            "trait1": "sick",
            "trait2": "sick",
            "estimate": [0.01, 0.2],
        }
    )
    with pytest.raises(InputError, match="not on the scale of its liability"):
        build(SICK, method="blup", variances={"file": earlier})


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["no", "no", "Yes", "Yes", "Yes"], {"type": "binary", "case": "Yes"}),
        (["well", "well", "lame"], {"type": "binary", "case": "lame"}),
        ([1, 2], {"type": "binary", "case": "2"}),
        ([10, -1, 2], {"type": "ordinal", "categories": ["-1", "2", "10"]}),
        (list("EEEAAH"), {"type": "ordinal", "categories": ["E", "A", "H"]}),
        ([0.5, 1.5], {"type": "gaussian"}),
    ],
)
def test_init_proposes_a_type(tmp_path, values, expected):
    records = pd.DataFrame({"sire": np.arange(60) // 7 + 1, "outcome": np.resize(values, 60)})
    records.to_csv(tmp_path / "records.csv", index=False)
    write_config(tmp_path / "config.yaml", [], None, tmp_path / "records.csv", ["outcome"])
    (trait,) = load_config(tmp_path / "config.yaml").config.model.traits
    assert trait.model_dump(include=set(expected)) == expected
    assert remaining_fault(tmp_path / "config.yaml") is None
