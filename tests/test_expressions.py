import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import genevalcli
from genevalcli import InputError
from genevalcli.io.expressions import Expression
from genevalcli.io.reading import read_table

NAN = np.nan
FRAME = pd.DataFrame(
    {
        "x": [1, 2, 4, NAN],
        "sex": ["M", "F", None, "F"],
        "birth weight": [3, 0, 5, 6],
        "yield": [1, 2, 3, 4],
    }
)


def evaluate(text):
    table = read_table(FRAME, folder=None, role="data", columns=None, expected=list(FRAME))
    return Expression(text, ()).evaluate(table)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2 + 2 * x", [1, 0, -8, NAN]),
        ("log2(X) + max(yield, 2) % 3", [2, 3, 2, NAN]),
        ("`birth weight` // 2", [1, 0, 2, 3]),
        ("round(yield / 2)", [1, 1, 2, 2]),
        ("1 < x <= 2", [0, 1, 0, NAN]),
        ("sex == 'F'", [0, 1, NAN, 1]),
        ("sex != 'F' and x < 3", [1, 0, 0, 0]),
        ("x > 1 | sex == 'F'", [0, 1, 1, 1]),
        ("x > 1 & !missing(sex)", [0, 1, 0, NAN]),
        ("yield in [2, 3]", [0, 1, 1, 0]),
        ("sex not in ['M', 'X']", [0, 1, NAN, 1]),
        ("sex == sex", [1, 1, NAN, 1]),
        ("where(`birth weight` > 0, 30 / `birth weight`, NA)", [10, NAN, 6, 5]),
        ("1 / `birth weight` > 1", [0, np.inf, 0, 0]),
    ],
)
def test_values(text, expected):
    assert_allclose(evaluate(text), expected)


@pytest.mark.parametrize(
    "text",
    ["open('f')", "(x).real", "x[0]", "[1 for x in x]", "lambda: 1", "x = 1", "'a' + x",
     "log(x, 2)", "log(x=1)", "x == NA", "x +", "-" * 5000 + "x", "1" * 20_000, "x is x", "f'{x}'"],
)  # fmt: skip
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(InputError, match="cannot use"):
        evaluate(text)


def fit(**data):
    frame = pd.DataFrame({"x": [0, 1, 4, 16, NAN], "y": [9, 1, 2, 4, 5]})
    model = {"traits": "z", "residual": {"variance": 1}}
    return genevalcli.run({"data": {"file": frame, **data}, "model": model, "method": "blup"})


def test_a_filter_runs_before_derived_columns_are_checked():
    with pytest.raises(
        InputError, match=r"row 1, column 'x': '0.0' leaves `z: log2\(x\)` undefined"
    ):
        fit(derive={"z": "log2(x)"})
    results = fit(derive={"half": "x / 2", "z": "log2(x)"}, keep="half > 0")
    assert results.fixed_effects.estimate[0] == pytest.approx(2)
    assert results.record_notes[["line", "reason"]].to_numpy().tolist() == [
        [1, "`half > 0` is false"],
        [5, "`half > 0` has no value"],
    ]
