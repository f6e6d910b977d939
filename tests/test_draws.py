"""Draws from the model have the model's covariances."""

import numpy as np
import pytest
from internals import Units, model_of, starting_system
from numpy.testing import assert_allclose
from scenarios import Scenario

from genevalcli.equations.draws import Simulator, related_draws


@pytest.mark.parametrize("kind", ["selfing", "fixed groups", "metafounders", "matrix", "inverse"])
def test_effects_have_the_relationship_as_their_covariance(kind):
    for term in model_of(
        Scenario(1, kind, dominance=True, site=True).config("blup", given=True)
    ).random:
        groups = term.relationship.groups
        factor = related_draws(term.relationship)(Units(term.levels), term.levels)
        precision = term.relationship.precision.toarray()[groups:, groups:]
        assert not factor[:groups].any()
        assert_allclose((factor @ factor.T)[groups:, groups:], np.linalg.inv(precision), atol=1e-8)


def test_residuals_have_the_covariance_of_their_pattern():
    model = model_of(
        Scenario(2, "plain", **{"two traits": True, "classes": True}).config("blup", given=True)
    )
    system = starting_system(model)
    simulator, generator = Simulator(model), np.random.default_rng(1)
    draws = np.array([simulator.residuals(system, generator) for _ in range(2000)])
    for pattern, precision in enumerate(system.precisions):
        own = draws[:, model.residual.pattern == pattern].reshape(-1, 2)
        expected = np.linalg.pinv(precision)
        assert_allclose(own.T @ own / len(own), expected, atol=0.05 * expected.max())
    assert not simulator.records(system, generator)[1][~model.observed].any()
