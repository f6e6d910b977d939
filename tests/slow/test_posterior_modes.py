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


@pytest.mark.parametrize("df", [5, 10])
@pytest.mark.parametrize("squares", [np.eye(3) + 1, 2 * np.eye(3)], ids=["true", "diagonal"])
def test_a_covariance_matrix_with_inverse_wishart_priors(squares, df):
    """Each of 50 subjects has three correlated records. With a mean for each of the three, the mode
    is (Ψ + S) / (49 + df + 4), where S holds the centred sums of squares."""
    generator, truth, traits = np.random.default_rng(df), np.eye(3) + 1, ["y1", "y2", "y3"]
    estimates = []
    for _ in range(REPLICATES):
        y = generator.multivariate_normal([7, 9, 11], truth, 50)
        estimates.append(
            mode(pd.DataFrame(y, columns=traits), traits, [], {"scale": squares / df, "df": df})
        )
        np.testing.assert_allclose(
            estimates[-1], (squares + 49 * np.cov(y.T)) / (53 + df), atol=1e-5
        )
    variances = 49 * (truth**2 + 4) / (53 + df) ** 2
    gaps = np.mean(estimates, axis=0) - (squares + 49 * truth) / (53 + df)
    assert (np.abs(gaps) < 3.5 * np.sqrt(variances / REPLICATES)).all()
    np.testing.assert_allclose(
        np.var(estimates, axis=0, ddof=1), variances, rtol=4 * np.sqrt(2 / REPLICATES)
    )
