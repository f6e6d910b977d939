"""How far the samples' error in the score moves the estimates."""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.monte_carlo.likelihood import SampledLikelihood
from genevalcli.engines.reml.charts import chart_at
from genevalcli.engines.reml.penalties import log_prior
from genevalcli.engines.reml.search import Round
from genevalcli.engines.reml.uncertainty import standard_directions

# The step of a difference, in standard errors, and the least curvature that it can show.
STEP, FLATTEST = 0.3, 0.02


def with_sampling_errors(
    likelihood: SampledLikelihood, last: Round, variances: Variances
) -> tuple[Variances, float]:
    """Add the Monte Carlo errors, and give the largest as a share of its standard error."""
    assert likelihood.anchor
    directions = standard_directions(likelihood.parameters, variances)
    moves = likelihood.anchor.score_errors() @ directions.T
    if any(block.covariance.rank for block in likelihood.parameters.blocks) and len(directions):
        values, vectors = np.linalg.eigh(_curvature(likelihood, last, directions))
        moves = moves @ (vectors / np.maximum(values, FLATTEST)) @ vectors.T
    return moved_by(moves, directions, variances)


def moved_by(moves: Floats2, directions: Floats2, variances: Variances) -> tuple[Variances, float]:
    """The rows of `moves` are independent parts of the Monte Carlo error, in those directions."""
    mixes = np.linalg.qr(moves, mode="r")
    sampling, standard = (np.linalg.norm(one, axis=0) for one in (mixes @ directions, directions))
    moving = standard > 1e-6 * standard.max(initial=0)
    largest = float(np.max(sampling[moving] / standard[moving], initial=0))
    return replace(variances, sampling_errors=mixes), largest


def _curvature(likelihood: SampledLikelihood, last: Round, directions: Floats2) -> Floats2:
    """Along the directions, by differences. A rank that is too low for the data can leave the
    likelihood far flatter than the average information says."""
    parameters, theta, falls = likelihood.parameters, last.point.theta, []
    for direction in directions:
        point = likelihood.evaluate(parameters.truncated(theta + STEP * direction))
        score = parameters.derivatives(likelihood.gradients(point))
        falls.append(last.score - score - log_prior(parameters, point.theta).score)
    curvature = np.array(falls) @ directions.T / STEP
    chart = chart_at(parameters, theta, last.score)
    coordinates = np.linalg.lstsq(chart.tangents, directions.T)[0]
    return (curvature + curvature.T) / 2 + coordinates.T @ chart.bending @ coordinates
