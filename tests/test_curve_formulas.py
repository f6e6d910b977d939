"""Nonlinear curves as functions: their values, gradients, moments and starting values."""

import numpy as np
import pytest
from growth import CURVES, herd
from scipy.optimize import curve_fit

from genevalcli.config.nonlinear import TraitCurve
from genevalcli.model.nonlinear.pooled import pooled_fit
from genevalcli.model.nonlinear.shapes import SHAPES, curve_of
from genevalcli.results.nonlinear.moments import moments

FORMULAS = {
    "a * t^b / (c^b + t^b)": lambda t, a, b, c: a * t**b / (c**b + t**b),
    "(t / a)^b - sqrt(c * age)": lambda t, a, b, c: (t / a) ** b - np.sqrt(c * t),
    "a * sin(b * t) + cos(t / c)^2": lambda t, a, b, c: a * np.sin(b * t) + np.cos(t / c) ** 2,
    "log(a + t) * log10(b) / log2(2 + c)": lambda t, a, b, c: (
        np.log(a + t) * np.log10(b) / np.log2(2 + c)
    ),
    "min(a, t) + max(b * t, 2) - abs(c - t)": lambda t, a, b, c: (
        np.minimum(a, t) + np.maximum(b * t, 2) - abs(c - t)
    ),
    "where(t > a, b * log(t - a), -c)": lambda t, a, b, c: np.where(
        t > a, b * np.log(abs(t - a)), -c
    ),
    "(t > 2) * a + t % b + round(t) * c^3": lambda t, a, b, c: (
        (t > 2) * a + t % b + np.floor(t + 0.5) * c**3
    ),
}


def curve(**settings):
    return curve_of(TraitCurve(column="age", **settings))


def assert_is(own, function, times, natural):
    generator = np.random.default_rng(0)
    natural = natural * generator.uniform(0.9, 1.1, (4, 3))
    subject, theta = generator.integers(0, 4, len(times)), own.working(natural)
    at = own.at(times, subject)
    values, gradients = at.linearised(theta)
    assert values == pytest.approx(function(times, *natural[subject].T), rel=1e-12)
    assert np.array_equal(at.values(theta), values)
    assert own.at(times).values(theta[:, None])[subject, range(len(times))] == pytest.approx(values)
    for step, gradient in zip(1e-6 * np.diag(abs(theta).mean(axis=0)), gradients, strict=True):
        slope = (at.values(theta + step) - at.values(theta - step)) / (2 * step.sum())
        assert gradient == pytest.approx(slope, rel=1e-6, abs=1e-8 * abs(slope).max())


@pytest.mark.parametrize("shape", CURVES)
def test_a_named_curve_has_its_values_and_exact_gradients(shape):
    function, typical, last = CURVES[shape]
    assert_is(curve(shape=shape), function, np.linspace(1, last, 30), np.array(typical))


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_has_its_values_and_exact_gradients(formula, monkeypatch):
    monkeypatch.setattr("genevalcli.model.nonlinear.arithmetic.RECORDS_AT_ONCE", 7)
    own = curve(formula=formula, parameters={"a": {"positive": True}, "b": None, "c": None})
    assert own.names == ["log_a", "b", "c"]
    assert_is(own, FORMULAS[formula], np.linspace(0, 5, 30), np.array([2.2, 0.7, 1.3]))


@pytest.mark.parametrize("shape", CURVES)
@pytest.mark.parametrize(("of_time", "of_trait"), [(1 / 365, 1e-6), (86400, 1e3)])
def test_the_pooled_fit_is_least_squares_in_any_units(shape, of_time, of_trait):
    (function, typical, _), data = CURVES[shape], herd(shape)[1]
    times = np.ceil(data.age.to_numpy() / 25) * 25  # Few enough for none to be merged.
    best = function(times, *curve_fit(function, times, data.weight, typical, xtol=1e-12)[0])
    scaled = times * of_time, data.weight.to_numpy() * of_trait
    by_formula = curve(formula=SHAPES[shape].formula, parameters=list(SHAPES[shape].parameters))
    for own in curve(shape=shape), by_formula:
        found = own.at(scaled[0]).values(pooled_fit(own, *scaled, "data"))
        assert found / of_trait == pytest.approx(best, rel=1e-4)


def test_a_given_start_chooses_between_equal_fits():
    times = np.linspace(0.2, 8, 30)
    values = 3 * np.exp(-2 * times) + np.exp(-0.3 * times)
    for starts, expected in ((5, 0.1), [3, 2, 1, 0.3]), ((0.1, 5), [1, 0.3, 3, 2]):
        parameters = {"A": 2, "a": starts[0], "B": 2, "b": starts[1]}
        own = curve(formula="A * exp(-a * t) + B * exp(-b * t)", parameters=parameters)
        assert pooled_fit(own, times, values, "data") == pytest.approx(expected)


def test_moments_are_those_of_the_log_normal():
    times, centre = np.array([5.0, 60, 300]), np.array([2.8, 0.22, 0.004])
    covariance = np.array([[0.07, -0.014, -1.6e-4], [-0.014, 5e-3, 6e-5], [-1.6e-4, 6e-5, 1.7e-6]])
    design = np.column_stack([np.ones(3), np.log(times), -times])
    spread = np.diag(design @ covariance @ design.T)
    means = np.exp(design @ centre + spread / 2)
    found = moments(curve(shape="wood"), times, centre, covariance)
    assert found.means == pytest.approx(means, rel=1e-6)
    assert found.variances == pytest.approx(means**2 * np.expm1(spread), rel=1e-3)
    assert found.gradients == pytest.approx(means[:, None] * design, rel=1e-6)


def test_moments_fall_back_on_the_gradient_where_the_curve_is_undefined():
    own = curve(formula="sqrt(a + t)", parameters=["a"])
    found = moments(own, np.array([0.0, 99]), np.ones(1), np.ones((1, 1)))
    assert (found.means[0], found.variances[0], found.gradients[0, 0]) == (1, 0.25, 0.5)
    assert found.means[1] == pytest.approx(10 - 1 / 8000, rel=1e-7)
