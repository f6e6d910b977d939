"""Two simulation studies of REML with a prior, whose means and variances are known exactly."""

import numpy as np
import pandas as pd
import pytest
from populations import matrices_of

import genevalcli

pytestmark = pytest.mark.slow
REPLICATES = 300


def mode(data, traits, covariates, prior):
    model = {"traits": traits, "covariates": covariates, "residual": {"prior": prior}}
    return matrices_of(genevalcli.run({"data": data, "model": model, "method": "reml"}))[0]


@pytest.mark.parametrize(
    ("subjects", "shape", "rate", "mean", "variance"),
    [
        (10, None, 0, 4, 1.1429), (10, 4, 6, 3.2632, 0.6205), (10, 3, 8, 3.5556, 0.6914),
        (10, 4, 20, 4, 0.6205), (10, 3, 16, 4, 0.6914), (50, None, 0, 4, 0.2162),
        (50, 4, 6, 3.8228, 0.1897), (50, 3, 8, 3.8974, 0.1946), (50, 4, 20, 4, 0.1897),
        (50, 3, 16, 4, 0.1946),
    ],
)  # fmt: skip
def test_one_variance_with_inverse_gamma_priors(subjects, shape, rate, mean, variance):
    generator, x = np.random.default_rng(subjects), np.tile([1.0, 2, 3], subjects)
    prior = {"scale": rate / shape, "df": 2 * shape} if shape else None
    divisor = (len(x) - 2) / 2 + (shape + 1 if shape else 0)
    estimates = []
    for _ in range(REPLICATES):
        y = 5 + 2 * x + generator.normal(0, 2, len(x))
        estimates.append(mode(pd.DataFrame({"x": x, "y": y}), "y", "x", prior)[0, 0])
        assert estimates[-1] == pytest.approx(
            (rate + np.polyfit(x, y, 1, full=True)[1][0] / 2) / divisor
        )
    assert abs(np.mean(estimates) - mean) < 3 * np.sqrt(variance / REPLICATES)
    assert np.var(estimates, ddof=1) == pytest.approx(variance, rel=3.5 * np.sqrt(2 / REPLICATES))


@pytest.mark.parametrize("likelihood", ["restricted", "full"])
@pytest.mark.parametrize(
    ("squares", "df", "at_fitted_effects"),
    [
        (np.eye(3) + 1, 5, [1.964, 0.974, 0.984, 1.974]),
        (np.eye(3) + 1, 10, [1.789, 0.887, 0.896, 1.798]),
        (2 * np.eye(3), 5, [1.964, 0.954, 0.964, 1.974]),
        (2 * np.eye(3), 10, [1.789, 0.869, 0.878, 1.798]),
    ],
)
def test_a_covariance_matrix_with_inverse_wishart_priors(
    squares, df, at_fitted_effects, likelihood
):
    """Fifty subjects share one line, about which each has three correlated records.

    The exact values are for the posterior mean, whose divisor is 50 + df - 4 where the mode's is
    50 + df + 4. The full likelihood fits the line, and the restricted one integrates it out.
    """
    generator, truth = np.random.default_rng(df), np.eye(3) + 1
    subject = {
        "curve": {"column": "x", "spline": [1, 2, 3]},
        "prior": {"scale": squares / df, "df": df},
    }
    model = {"traits": "y", "covariates": "x", "random": {"subject": subject}}
    model["residual"] = {"variance": 0, "estimate": False}
    data = pd.DataFrame({"subject": np.repeat(np.arange(50), 3), "x": np.tile([1, 2, 3], 50)})
    entries, divisor, estimates = ([0, 0, 0, 1], [0, 1, 2, 1]), 50 + df - 4, []
    for _ in range(REPLICATES):
        y = generator.multivariate_normal([7, 9, 11], truth, 50).ravel()
        settings = {"method": "reml", "reml": {"likelihood": likelihood}}
        results = genevalcli.run({"data": data.assign(y=y), "model": model} | settings)
        assert results.converged
        estimates.append(matrices_of(results)[0][entries] * (divisor + 8) / divisor)

    expected = (
        at_fitted_effects if likelihood == "full" else (squares + 50 * truth)[entries] / divisor
    )
    variances = np.array([392, 245, 245, 392]) / divisor**2
    assert (
        np.abs(np.mean(estimates, axis=0) - expected) < 3 * np.sqrt(variances / REPLICATES)
    ).all()
    assert np.var(estimates, axis=0, ddof=1) == pytest.approx(
        variances, rel=4 * np.sqrt(2 / REPLICATES)
    )
