"""MCMC for a curve with each structure of residual, against posteriors integrated on a grid.

The animals are unrelated and their curve has one parameter, so each has an integral of its own.
"""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from quadrature import grid, log_inverse_gamma, means, sampler
from scipy import stats
from test_serial_chains import assert_means

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")]
TIMES, LOGS, DF = np.array([1.0, 2, 3, 4]), np.linspace(-4, 2.5, 91), 5
WEIGHED = np.reshape(
    [35, 68, 74, 82, 10, 29, 56, 51, 59, 84, 63, 99, 26, 39, 50, 79, 31, 60, 81, 94], (5, 4)
) / 10  # fmt: skip
RECORDS = pd.DataFrame(
    {"id": np.repeat(list("abcde"), 4), "t": np.tile(TIMES, 5), "y": WEIGHED.ravel()}
).assign(late=lambda own: 1 * (own.t > 2), day=lambda own: own.index % 5 % 2)
# By animal, log K and time.
ERRORS = WEIGHED[:, None] - 10 * (1 - np.exp(-np.exp(LOGS)[:, None] * TIMES))
PRIOR, OF_LOGS = {"scale": 1, "df": 8}, {"scale": 0.15, "df": 8}
HEAVY = {"distribution": "student-t", "df": DF}


def sample(name, draws, pe, residual, **model):
    curve = {"formula": "10 * (1 - exp(-K * t))", "column": "t", "subject": "id"}
    model["traits"] = [{"name": "y", "curve": curve | {"parameters": {"K": {"positive": True}}}}]
    model |= {"random": {"pe": {"column": "id"} | pe}, "residual": residual | {"prior": PRIOR}}
    return sampler(name, draws)(RECORDS, model)


def innovations(errors, rho):
    """Of AR(1) residuals, with the log of that map's Jacobian."""
    later = (errors[..., 1:] - rho * errors[..., :-1]) / np.sqrt(1 - rho**2)
    first = np.broadcast_to(errors[..., :1], (*later.shape[:-1], 1))
    return np.concatenate([first, later], axis=-1), -1.5 * np.log(1 - rho[..., 0] ** 2)


def flat_grid(*axes, trailing):
    return [one.reshape(-1, *[1] * trailing) for one in grid(*axes)]


class Posterior:
    """`first` is the records' log density, by point of the first stage's grid, animal and log K.

    `second` is that of log K, by point of the second's. The priors are by point.
    """

    def __init__(self, first, second, first_prior, second_prior):
        self._first, self._second = np.exp(first) + 1e-200, np.exp(second)
        self._by_animal = self._first @ self._second.T
        self._density = np.log(self._by_animal).sum(axis=1)
        self._density += first_prior.reshape(-1, 1) + second_prior.ravel()

    def of_first(self, *values):
        return means(self._density, *(one.reshape(-1, 1) + 0 * self._density for one in values))

    def of_second(self, *values):
        return means(self._density, *(one.ravel() + 0 * self._density for one in values))

    def of_animals(self, first=1.0, second=1.0):
        """Of a product of factors that are shaped as the two log densities."""
        given = (self._first * first) @ (self._second * second).T / self._by_animal
        return np.array(means(self._density, *given.swapaxes(0, 1)))

    def assert_curves(self, results):
        mean, curves = self.of_animals(LOGS), results.individual_curves
        sds = np.sqrt(self.of_animals(LOGS**2) - mean**2)
        assert_allclose((curves.log_K - mean) / sds, 0, atol=0.1)
        assert_allclose(curves.se_log_K, sds, rtol=0.08)


def test_classes_that_meet_in_a_series_with_a_slope():
    axes = (-1.8, 2.6, 10), (-1.8, 2.6, 10), (1 / 32, 31 / 32, 16), (-0.9, 1.2, 12)
    early, late, rho, slope = flat_grid(*axes, trailing=3)
    early, late, (mean,) = np.exp(early), np.exp(late), flat_grid((-2, 0, 21), trailing=1)
    sds = np.sqrt(np.where(TIMES > 2, late, early)) * np.exp(slope * (TIMES - 2.5))
    white, jacobian = innovations(ERRORS / sds, rho)
    first = jacobian - np.sum(np.log(sds) + white**2 / 2, axis=-1)
    prior = log_inverse_gamma(early, **PRIOR) + log_inverse_gamma(late, **PRIOR)
    prior -= (1.5 * slope / 2) ** 2 / 2
    exact = Posterior(first, stats.norm.logpdf(LOGS, mean, 0.4), prior, 0 * mean)

    residual = {"ar1": "t", "sd": "t", "by": "late"}
    results = sample("single-site", 8000, {"variance": 0.16, "estimate": False}, residual)
    names = "variance:residual[0]", "variance:residual[1]", "autocorrelation:t lag 1"
    names += ("log_sd_slope:t from 2.5",)
    assert_means(results, dict(zip(names, exact.of_first(early, late, rho, slope), strict=True)))
    exact.assert_curves(results)


def test_a_variance_for_each_animal_with_an_autocorrelation():
    scale, rho = flat_grid((-2, 3, 20), (1 / 80, 79 / 80, 40), trailing=3)
    mean, own = flat_grid((-2.5, 0.5, 31), (-3.6, 1, 20), trailing=1)
    scale, own, (white, jacobian) = np.exp(scale), np.exp(own), innovations(ERRORS, rho)
    lengths = np.sum(white**2 / scale, axis=-1)
    first = jacobian - 2 * np.log(scale[..., 0]) - (DF + 4) / 2 * np.log1p(lengths / DF)
    priors = log_inverse_gamma(scale, **PRIOR), log_inverse_gamma(own, **OF_LOGS)
    exact = Posterior(first, stats.norm.logpdf(LOGS, mean, np.sqrt(own)), *priors)

    results = sample(
        "blocked", 3000, {"prior": OF_LOGS}, {"ar1": "t", "individual": "id", "df": DF}
    )
    names = "variance:residual", "autocorrelation:t lag 1", "variance:pe"
    expected = *exact.of_first(scale, rho), *exact.of_second(own)
    assert_means(results, dict(zip(names, expected, strict=True)))
    exact.assert_curves(results)
    weights = exact.of_animals((DF + 4) / (DF + lengths))
    assert_allclose(results.residual_variances.weight, weights, atol=0.04)


@pytest.mark.parametrize(("name", "draws"), [("single-site", 3000), ("collapsed", 8000)])
def test_thick_tails_at_both_stages_with_an_effect_on_the_records(name, draws):
    scale, rho, gap = flat_grid((-2, 2.5, 12), (1 / 40, 39 / 40, 20), (-2, 2.4, 17), trailing=3)
    mean, own = flat_grid((-2.5, 0.5, 25), (-3.6, 1, 14), trailing=1)
    scale, own, day = np.exp(scale), np.exp(own), RECORDS.day.to_numpy().reshape(5, 1, 4)
    white, jacobian = innovations(ERRORS - gap * (day - day.mean()), rho)
    first = jacobian + stats.t.logpdf(white, DF, 0, np.sqrt(scale)).sum(axis=-1)
    priors = log_inverse_gamma(scale, **PRIOR), log_inverse_gamma(own, **OF_LOGS)
    exact = Posterior(first, stats.t.logpdf(LOGS, DF, mean, np.sqrt(own)), *priors)

    fixed = [{"term": "day", "traits": ["y"]}]
    results = sample(name, draws, HEAVY | {"prior": OF_LOGS}, HEAVY | {"ar1": "t"}, fixed=fixed)
    names = "variance:residual", "autocorrelation:t lag 1", "variance:pe", "median:curve"
    expected = *exact.of_first(scale, rho), *exact.of_second(own, np.exp(mean))
    assert_means(results, dict(zip(names, expected, strict=True)))
    exact.assert_curves(results)
    weights = exact.of_animals(second=(DF + 1) / (DF + (LOGS - mean) ** 2 / own))
    assert_allclose(results.individual_curves.subject_weight, weights, atol=0.05)
    effect, (first, second) = results.fixed_effects.iloc[-1], exact.of_first(gap, gap**2)
    assert_allclose([effect.estimate, effect.se], [first, np.sqrt(second - first**2)], atol=0.03)
