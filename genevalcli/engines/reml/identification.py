"""Whether any data on a model's design could separate its variances."""

import numpy as np
from scipy.linalg import orth

from genevalcli.compiled import Flags, Floats, Floats2
from genevalcli.engines.costs import Cost, ordering_cost, reml_cost, spare_for
from genevalcli.engines.reml.charts import chart_at
from genevalcli.engines.reml.likelihood import Likelihood, Point, likelihood_of
from genevalcli.engines.reml.uncertainty import SINGULAR
from genevalcli.equations.canonical import exact_analysis
from genevalcli.equations.design import Design
from genevalcli.errors import InputError, listing
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Model
from genevalcli.model.marker_model import without_markers

# Before sampling, identifiability is checked on models of up to this many equations.
MOST_CHECKED = 1_000_000


def refuse_unidentified(likelihood: Likelihood, point: Point) -> None:
    """Stop if some mix of the parameters has no effect on the likelihood, whatever the data."""
    parameters = likelihood.parameters
    information, bound = likelihood.information(point)
    # A point with no special structure, so that only the model decides what a reduced rank allows.
    generator = np.random.default_rng(0)
    generic = parameters.truncated(point.theta + 0.1 * generator.normal(size=len(parameters)))
    tangents = chart_at(parameters, generic, np.zeros(len(parameters))).tangents
    directions = orth(tangents * parameters.unguided[:, None]) if tangents.size else tangents
    if not _confounded(information, bound, directions).any():
        return
    # Odd data can make the information singular by chance; random data cannot.
    for _ in range(max(len(one.components) for one in likelihood.model.covariances) + 1):
        more = likelihood.information(point, generator.normal(size=likelihood.design.shape))
        information, bound = information + more[0], bound + more[1]
    confounded = _confounded(information, bound, directions)
    names = [parameters.names[index] for index in np.flatnonzero(confounded)]
    if names:
        raise InputError(
            f"The model cannot be identified: the data do not determine {listing(names)}. "
            "Usual causes are a permanent effect with one record per animal, animals without "
            "relatives, and an effect that is both fixed and random. Remove an effect, or fix "
            "a variance with `hold` or `estimate: false`."
        )


def _confounded(information: Floats2, bound: Floats, directions: Floats2) -> Flags:
    """The parameters in any mix of the directions that has no information."""
    if not directions.size:
        return np.zeros(len(bound), bool)
    scale = np.sqrt(np.maximum(bound, 1e-12 * max(bound.max(), 1e-100)))
    basis = np.linalg.qr(directions * scale[:, None])[0]
    values, vectors = np.linalg.eigh(basis.T @ (information / np.outer(scale, scale)) @ basis)
    return np.linalg.norm(basis @ vectors[:, values < SINGULAR], axis=1) > 1e-3


def identification(model: Model) -> tuple[Analysis | None, Cost]:
    """The analysis for `check_identified` and its cost, if that check is needed and is cheap."""
    model = without_markers(model, held=True)
    unguided = (
        one.estimated and not (one.prior and not one.prior.default) for one in model.covariances
    )
    room = spare_for(model) / 2
    if model.starts[-1] <= MOST_CHECKED and any(unguided) and ordering_cost(model).memory < room:
        analysis = exact_analysis(model, Design(model))
        cost = reml_cost(model, analysis, rounds=0.5)
        if cost.memory < room:
            return analysis, cost
    return None, Cost(0, 0)


def check_identified(model: Model) -> None:
    """Refuse variances that only their default priors would separate, if that is cheap to see."""
    if analysis := identification(model)[0]:
        model = without_markers(model, held=True)
        likelihood = likelihood_of(model, Design(model), analysis)
        refuse_unidentified(likelihood, likelihood.evaluate(likelihood.parameters.start))
