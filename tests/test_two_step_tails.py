"""REML for a curve with Student-t tails, against quadrature."""

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from growth import growth_config, herd
from numpy.testing import assert_allclose
from resuming import run  # noqa: F401
from scipy.optimize import minimize
from scipy.special import logsumexp
from test_two_step import ANIMAL

import genevalcli
from genevalcli import InputError

SUBJECTS, TIMES = 60, np.array([1.0, 1.5, 2, 2.5])


def tails(df):
    return {"distribution": "student-t", "df": df}


def log_student(gaps, scale, df):
    return -np.log(scale) / 2 - (df + 1) / 2 * np.log1p(gaps**2 / scale / df)


def test_the_scales_and_their_errors_are_those_of_the_exact_likelihood(tmp_path):
    generator = np.random.default_rng(1)
    values = generator.standard_t(5, (SUBJECTS, 1)) * TIMES
    values += 1.5 * generator.standard_t(4, values.shape)
    slopes, means = np.linspace(-9, 9, 181), np.linspace(-1.2, 1.2, 25)

    def deviance(scales):
        records = log_student(values[..., None] - np.outer(TIMES, slopes), scales[1], 4).sum(axis=1)
        given_means = np.exp(records) @ np.exp(log_student(slopes[:, None] - means, scales[0], 5))
        return -logsumexp(np.log(given_means).sum(axis=0))

    best = minimize(deviance, [1, 2], bounds=[(0.1, 9)] * 2).x
    steps = 0.01 * np.eye(2)
    curvature = [
        [
            deviance(best + i + j)
            - deviance(best + i - j)
            - deviance(best - i + j)
            + deviance(best - i - j)
            for i in steps
        ]
        for j in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.array(curvature) / 4e-4)))

    data = pd.DataFrame({"id": 1 + np.arange(values.size) // 4, "age": np.tile(TIMES, SUBJECTS)})
    data["weight"] = values.ravel() + 5 * data.age
    curve = {"formula": "a * t", "parameters": ["a"], "subject": "id"}
    model = {"fixed": [], "random": {"pe": {"column": "id"} | tails(5)}, "residual": tails(4)}
    results = genevalcli.run(
        growth_config(None, data, curve, **model) | {"report": True}, output=tmp_path
    )
    found = results.variance_components
    assert (np.abs(found.estimate - best) < 3.5 * found.mcse).all()
    assert (found.mcse < 0.12 * errors).all()
    assert_allclose(found.se, errors, 0.12)
    assert results.run["log_likelihood"] is None and not results.run["warnings"]


@pytest.mark.parametrize(
    "model",
    [
        {"random": {"animal": ANIMAL | tails(1e6)}, "residual": {"sd": "age"} | tails(1e6)},
        slow({"random": {"pe": {"column": "id"} | tails(1e6)}, "residual": {"ar1": "age"}}),
        slow(
            {
                "random": {"animal": ANIMAL | {"structure": {"rank": 1}}},
                "residual": {"by": "sex"} | tails(1e6),
            }
        ),
    ],
)
def test_light_tails_give_the_normal_fit(model):
    def normal(settings):
        return {key: normal(one) if isinstance(one, dict) else one
                for key, one in settings.items() if key not in tails(1)}  # fmt: skip

    pedigree, data = herd(sires=8, progeny=4)
    curve, few = {"shape": "gompertz", "subject": "id"}, {"reml": {"samples": 45}}
    pedigree = pedigree if "animal" in model["random"] else None
    found, expected = (
        genevalcli.run(growth_config(pedigree, data, curve, **one) | few).variance_components
        for one in (model, normal(model))
    )
    known = expected.se.notna()
    assert (np.abs(found.estimate - expected.estimate)[known] < 0.1 * expected.se[known]).all()


@pytest.mark.slow
def test_a_resumed_run_makes_the_same_draws(run, tmp_path):  # noqa: F811
    config = growth_config(*herd(sires=4), residual=tails(4)) | {"reml": {"samples": 60}}
    expected = run(config, tmp_path / "whole")[0].variance_components
    run(config, tmp_path / "cut", stop_at=4)
    found = run(config, tmp_path / "cut")[0].variance_components
    known = expected.se.notna()
    assert (np.abs(found.estimate - expected.estimate)[known] < 0.01 * expected.se[known]).all()


@pytest.mark.parametrize(
    ("residual", "reml", "words"),
    [
        ({"distribution": "student-t"}, {}, "`method: reml` needs the degrees of freedom"),
        (tails(4) | {"ar1": "age"}, {}, "`ar1` or a Student-t residual, but not both"),
        (tails(4), {"likelihood": "full"}, "Remove `likelihood`"),
        (tails(4), {"algorithm": "em"}, "Remove `algorithm`"),
    ],
)
def test_refusals(residual, reml, words):
    with pytest.raises(InputError, match=words):
        genevalcli.run(growth_config(*herd(), residual=residual) | {"reml": reml})
