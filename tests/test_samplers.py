"""Every sampler against quadrature, for each kind of trait and prior."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from quadrature import grid, log_inverse_gamma, means, sampler, textbook
from scipy import stats
from scipy.special import log_ndtr, logsumexp, ndtr

from genevalcli import InputError

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
BINARY = {"name": "b", "type": "binary"}


pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")


SAMPLERS = ["single-site", "blocked", "collapsed"]
QUICK = [pytest.param((name, 1200), id=name) for name in SAMPLERS]
LONG = [
    pytest.param((name, 10_000), id=f"long {name}", marks=pytest.mark.slow) for name in SAMPLERS
]
# The blocked sampler's every step is also one of the others', so some cases leave it to `LONG`.
blocked_only_long = pytest.mark.parametrize("sample", QUICK[::2] + LONG, indirect=True)


@pytest.fixture(params=QUICK + LONG)
def sample(request):
    return sampler(*request.param)


def assert_agrees(rows, expected):
    rows = rows[rows.mcse.notna()]
    assert len(rows) == len(expected)
    assert (np.abs(rows.estimate - expected) < 4 * rows.mcse).all()
    assert (rows.mcse < 0.15 * rows.se).all()


def rows_of(results, name):
    return results.genetic_parameters.query("parameter == @name")


def test_the_textbook_variances(sample):
    results = textbook(sample, {"prior": {"scale": 1, "df": 6}})
    assert_agrees(results.variance_components, [1.27369, 1.12620])
    assert_agrees(rows_of(results, "heritability"), [0.52330])


@pytest.mark.parametrize(
    ("name", "solver"), [("blocked", "pcg"), ("blocked", "direct"), ("collapsed", "auto")]
)
def test_joint_draws_at_known_variances(name, solver):
    draws, tolerance = (20, 1e-5) if name == "collapsed" else (1500, 0.11)
    held = {"variance": 1, "estimate": False}
    values = textbook(sampler(name, draws), held, blup={"solver": solver}).breeding_values
    expected = [0.05122, -0.10005, 0.09886, -0.12447, -0.11047, 0.06581, -0.02233]
    assert_allclose(values.ebv_y, expected, atol=tolerance)
    assert_allclose(values.se_y[[0, 6]] ** 2, [0.97717, 1.21891], rtol=tolerance)


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        ("flat", lambda v: 0 * v),
        (
            {"half_t": {"scale": 0.5, "df": 3}},
            lambda v: stats.t.logpdf(v**0.5, 3, 0, 0.5) - np.log(v) / 2,
        ),
        (
            {"expanded": {"scale": 1, "df": 1000, "alpha_variance": 0.4}},
            lambda v: stats.f.logpdf(v, 1, 1000, scale=0.4),
        ),
    ],
    ids=["flat", "half-t", "expanded"],
)
@blocked_only_long
def test_each_kind_of_prior(sample, prior, log_prior):
    generator = np.random.default_rng(3)
    records = generator.normal(size=(14, 4)) + 0.7 * generator.normal(size=(14, 1))
    between, within = np.exp(grid((-14, 5, 300), (-2, 2, 100)))
    total = 4 * between + within
    density = -21 * np.log(within) - 6.5 * np.log(total) - 28 * records.var(axis=1).mean() / within
    density -= 28 * records.mean(axis=1).var() / total
    density += log_prior(between) + log_prior(within) + np.log(between * within)
    model = {"traits": "y", "random": {"pen": {"prior": prior}}, "residual": {"prior": prior}}
    results = sample({"y": records.ravel(), "pen": np.arange(56) // 4}, model)
    assert_agrees(results.variance_components, means(density, between, within))


def test_a_half_t_prior_keeps_its_margins_beside_a_covariance_held_at_zero():
    """One level, confounded with the means, leaves the posterior equal to the prior."""
    data = pd.DataFrame(np.random.default_rng(1).normal(size=(6, 3)), columns=["a", "b", "c"])
    pen = {"prior": {"half_t": {"scale": 1, "df": 30}}, "hold": [["a", "c", 0]]}
    model = {"traits": ["a", "b", "c"], "random": {"pen": pen}}
    model["residual"] = {"variance": np.eye(3), "estimate": False}
    results = sampler("collapsed", 1500)(data.assign(pen=1), model)
    deviations = np.sqrt(results.samples.filter(regex="^variance:pen:[ac]$"))
    assert_allclose(deviations.mean(), stats.t(30).expect(abs), atol=0.12)


def test_thresholds(sample):
    trait = {"name": "y", "type": "ordinal", "categories": [1, 2, 3]}
    results = sample({"y": np.repeat([1, 2, 3], [10, 6, 4])}, {"traits": [trait]})
    assert_agrees(rows_of(results, "threshold"), [0.9226])
    assert_allclose(rows_of(results, "threshold").se.iloc[-1], 0.3038, rtol=2 * sample.error)
    mean = results.fixed_effects.iloc[0]
    assert_allclose([mean.estimate, mean.se], [0.0243, 0.2804], atol=0.28 * sample.error)


CASES = np.array([0, 1, 1, 2, 2, 3, 4, 6, 7, 0])  # in families of eight


@cache
def ratio_between_families():
    mean, variance = grid((-4, 3, 90), (-12, 4, 120))
    variance = np.exp(variance)
    liability = mean[..., None] + np.sqrt(variance)[..., None] * NODES
    density = stats.t.logpdf(np.sqrt(variance), 4) + np.log(variance) / 2
    density -= np.log1p(variance / 8) / 2  # The mean is flat in units of what 8 records share.
    sick, well = log_ndtr(liability), log_ndtr(-liability)
    for count in CASES:
        density += logsumexp(count * sick + (8 - count) * well, axis=-1, b=WEIGHTS)
    return means(density, variance / (1 + variance))


@blocked_only_long
def test_a_binary_sire_model_under_the_default_prior(sample):
    data = {"b": 1 * (np.arange(8) < CASES[:, None]).ravel(), "family": np.arange(80) // 8}
    results = sample(data, {"traits": [BINARY], "random": {"family": {}}})
    assert_agrees(rows_of(results, "variance_ratio"), ratio_between_families())


def test_one_binary_record_each_does_not_drift():
    """Unrelated animals say nothing of their variance, so the default prior must come back."""
    herd, ids = np.arange(24) // 4, [f"a{one}" for one in range(24)]
    data = {"b": 1 * (np.arange(24) % 4 <= herd % 3), "herd": herd, "animal": ids}
    prior, sample = {"half_t": {"scale": 1}}, sampler("collapsed", 1500)
    model = {"traits": [BINARY], "fixed": "herd", "random": {"animal": {}}}
    results = sample(data, model)
    deviations = stats.t.ppf(np.linspace(0.5, 1, 10_001)[1::2], 4)
    assert_agrees(rows_of(results, "variance_ratio"), [np.mean(1 - 1 / (1 + deviations**2))])
    with pytest.raises(InputError, match=r"flat priors on 6 fixed .* `df` well above 6"):
        sample(data, model | {"random": {"animal": {"prior": prior}}})


def test_many_fixed_herds_leave_the_variance_of_large_families_where_laplace_has_it():
    generator, sire, herd = np.random.default_rng(1), np.arange(3000) % 30, np.arange(3000) // 20
    sire = generator.permutation(sire)
    liability = generator.normal(0, 0.15**0.5, 30)[sire] + generator.normal(size=3000)
    data = {"b": 1 * (liability > 0), "sire": sire, "herd": herd}
    model = {"traits": [BINARY], "fixed": "herd", "random": {"sire": {}}}
    sample = sampler("collapsed", 300)
    sampled, fitted = (sample(data, model, method=name) for name in ("gibbs", "reml"))
    median, laplace = (
        sampled.variance_components["median"][0],
        fitted.variance_components.estimate[0],
    )
    assert 0.9 * laplace < median < 1.25 * laplace


@pytest.mark.parametrize("name", ["single-site", "collapsed"])
def test_a_reduced_rank_does_not_drift_either(name):
    generator, herd = np.random.default_rng(1), np.arange(300) // 10
    data = {"y": generator.normal(size=300), "b": np.arange(300) % 2, "herd": herd}
    model = {"traits": ["y", BINARY], "fixed": "herd"}
    model["random"] = {"own": {"structure": {"rank": 1}}}
    model["residual"] = {"variance": np.eye(2), "estimate": False}
    results = sampler(name, 400)(data | {"own": np.arange(300)}, model)
    # With a flat prior on the 30 herds it would settle near 30.
    assert results.samples["variance:own:b"].median() < 3


def test_counts_without_a_residual():
    counts, pen = np.array([0, 1, 3, 2, 9, 6, 4, 1]), np.arange(8) // 2
    mean, variance = grid((-4, 5, 90), (-3.5, 3, 90))
    variance = np.exp(variance)
    steps = np.linspace(-6, 6, 161)
    rates = np.exp(mean[..., None] + np.sqrt(variance)[..., None] * steps)
    density = log_inverse_gamma(variance, 0.5, 6)
    for total in counts.reshape(4, 2).sum(axis=1):
        density += logsumexp(stats.poisson.logpmf(total, 2 * rates) - steps**2 / 2, axis=-1)
    model = {
        "traits": [{"name": "y", "type": "count"}],
        "random": {"pen": {"prior": {"scale": 0.5, "df": 6}}},
        "residual": {"variance": 0, "estimate": False},
    }
    results = sampler("auto", 800)({"y": counts, "pen": pen}, model)
    assert_agrees(results.variance_components, means(density, variance))


MEASURED = np.array([0.3, 1.9, -0.8, 2.4, 1.1, -1.5, 0.2, 0.9, 1.6, -0.4, np.nan, np.nan])
SICK = np.array([0, 1, 0, 1, 0, 0, 1, 1, np.nan, np.nan, 1, 0])


@cache
def variance_and_covariance():
    first, second, rest, slope = grid((-2, 3, 26), (-2, 2, 21), (-2.5, 2.5, 26), (-2.2, 3, 37))
    rest = np.exp(rest)
    variance = rest + slope**2
    # The inverse Wishart with sums of squares 6I, given that the second variance is 1.
    density = log_inverse_gamma(rest, 1, 6) + stats.norm.logpdf(slope, 0, np.sqrt(rest / 6))
    for value, case in zip(MEASURED, SICK, strict=True):
        liability = second
        if not np.isnan(value):
            density += stats.norm.logpdf(value, first, np.sqrt(variance))
            liability = (second + slope / variance * (value - first)) / np.sqrt(rest / variance)
        if not np.isnan(case):
            density += log_ndtr((2 * case - 1) * liability)
    return means(density, variance, slope)


def test_a_gaussian_and_a_binary_trait_with_records_missing(sample):
    model = {"traits": ["y", BINARY], "residual": {"prior": {"scale": np.eye(2), "df": 6}}}
    results = sample({"y": MEASURED, "b": pd.array(SICK, "Int64")}, model)
    assert_agrees(results.variance_components, variance_and_covariance())


@blocked_only_long
def test_the_residual_correlation_of_two_binary_traits(sample):
    counts = {(0, 0): 9, (0, 1): 3, (1, 0): 2, (1, 1): 6}
    first, second, angle = grid((-2, 2, 31), (-2, 2, 31), (-1.5, 1.5, 61))
    r = np.sin(angle)
    density = -4 * np.log(1 - r**2) - 5 / (1 - r**2) + np.log(np.cos(angle))
    # Plackett's identity gives the chance of two cases.
    along = np.sin(angle[..., None] * (np.arange(50) + 0.5) / 50)
    a, b = first[..., None], second[..., None]
    heights = np.exp(-(a**2 + b**2 - 2 * a * b * along) / (2 * (1 - along**2)))
    shared = heights.mean(axis=-1) * angle / (2 * np.pi)
    for (i, j), count in counts.items():
        signs = 2 * i - 1, 2 * j - 1
        chance = ndtr(signs[0] * first) * ndtr(signs[1] * second) + np.prod(signs) * shared
        density += count * np.log(np.maximum(chance, 1e-30))
    data = pd.DataFrame(np.repeat(list(counts), list(counts.values()), axis=0), columns=["a", "b"])
    residual = {"prior": {"scale": np.eye(2), "df": 5}}
    results = sample(data, {"traits": [BINARY | {"name": "a"}, BINARY], "residual": residual})
    assert_agrees(results.variance_components, means(density, r))


def test_a_trait_censored_on_either_side_and_in_intervals(sample):
    lower = np.array([1.2, 3.1, 2.2, 0.4, 3.0, 3.0, 3.5, -np.inf, 1.0, 2.0])
    upper = np.array([1.2, 3.1, 2.2, 0.4, np.inf, np.inf, np.inf, 0.5, 2.0, 4.0])
    mean, variance = grid((-4, 9, 200), (-2, 5, 200))
    variance = np.exp(variance)
    normal, density = stats.norm(mean, np.sqrt(variance)), log_inverse_gamma(variance, 2, 6)
    for low, high in zip(lower, upper, strict=True):
        chance = normal.pdf(low) if low == high else normal.cdf(high) - normal.cdf(low)
        density += np.log(np.maximum(chance, 1e-300))
    data = pd.DataFrame({"low": lower, "high": upper}).replace([-np.inf, np.inf], np.nan)
    trait = {"name": "y", "type": "censored", "lower": "low", "upper": "high"}
    results = sample(data, {"traits": [trait], "residual": {"prior": {"scale": 2, "df": 6}}})
    expected = means(density, variance, mean)
    assert_agrees(results.variance_components, expected[:1])
    found = results.fixed_effects.iloc[0]
    assert abs(found.estimate - expected[1]) < sample.error * found.se


COUNTED = {"y": [0, 0, 1, 3, 2, 9, 0, 4, 15, 1], "days": [1, 2, 1, 1, 3, 2, 1, 4, 5, 1]}


@cache
def variance_and_mean_of_log_rates():
    mean, variance = grid((-4, 4, 90), (-3.5, 3, 90))
    variance = np.exp(variance)
    rates = np.exp(mean[..., None] + np.sqrt(variance)[..., None] * np.linspace(-6, 6, 161))
    density = log_inverse_gamma(variance, 0.5, 6)
    for count, exposure in zip(*COUNTED.values(), strict=True):
        chances = stats.poisson.logpmf(count, rates * exposure) - np.linspace(-6, 6, 161) ** 2 / 2
        density += logsumexp(chances, axis=-1)
    return means(density, variance, mean)


@blocked_only_long
def test_counts_with_exposures(sample):
    trait = {"name": "y", "type": "count", "exposure": "days"}
    model = {"traits": [trait], "residual": {"prior": {"scale": 0.5, "df": 6}}}
    results = sample(COUNTED, model)
    expected = variance_and_mean_of_log_rates()
    assert_agrees(results.variance_components, expected[:1])
    found = results.fixed_effects.iloc[0]
    assert abs(found.estimate - expected[1]) < 1.5 * sample.error * found.se


def test_a_student_t_residual_discounts_an_outlier(sample):
    residual = {"distribution": "student-t", "df": 4, "variance": 1, "estimate": False}
    results = sample({"y": [-1, 0, 0.5, 1, 8]}, {"traits": "y", "residual": residual})
    mean = results.fixed_effects.iloc[0]
    assert_allclose([mean.estimate, mean.se], [0.34687, 0.56820], atol=0.57 * sample.error)
    assert_allclose(results.downweighted_records.record_weight, [0.08108], rtol=sample.error)


OUTLYING = np.array([-0.4, 0.1, 0.3, -0.2, 0.9, -1.1, 0.5, 0.0, 7.0, -4.5, 0.2, -0.6])


@cache
def scale_and_df(part):
    mean, scale, df = grid((-2, 2.5, 31), (-3, 3, 41), (-4, 5.5, 41))
    scale, df = np.exp(scale), 2 + np.exp(df)
    density = (
        log_inverse_gamma(scale, 0.5, 6) + stats.gamma.logpdf(df - 2, 2, scale=10) + np.log(df - 2)
    )
    errors, weights = (0.4 * NODES, WEIGHTS) if part == "pen" else (0, [1])
    density += len(OUTLYING) * stats.t.logpdf(0, df, 0, np.sqrt(scale))
    for value in OUTLYING:  # Each density over its peak.
        squares = (value - errors - mean[..., None]) ** 2 / (df * scale)[..., None]
        density += np.log((1 + squares) ** (-(df[..., None] + 1) / 2) @ weights)
    return means(density, scale, df)


@pytest.mark.parametrize("part", ["residual", "pen"])
def test_estimated_degrees_of_freedom(sample, part):
    heavy = {"distribution": "student-t", "prior": {"scale": 0.5, "df": 6}}
    model = {"traits": "y", "residual": heavy}
    if part == "pen":
        model |= {"random": {"pen": heavy}, "residual": {"variance": 0.16, "estimate": False}}
    results = sample({"y": OUTLYING, "pen": np.arange(12)}, model)
    expected = scale_and_df(part)
    assert_agrees(results.variance_components, expected[:1])
    assert_agrees(rows_of(results, "degrees_of_freedom"), expected[1:])
