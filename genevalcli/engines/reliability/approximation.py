"""Approximate prediction error variances: the local part by propagation, and the shared part."""

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.costs import Cost, Sizes
from genevalcli.engines.reliability.batches import entries
from genevalcli.engines.reliability.drift import drifts, shared_errors
from genevalcli.engines.reliability.propagation import error_covariances
from genevalcli.engines.reliability.rows import main_classes
from genevalcli.equations.system import System
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.relationship import RootedRelationship


def obstacle(model: Model) -> str | None:
    """Why this model's reliabilities cannot be approximated, if they cannot."""
    for term in model.random:
        if type(term.relationship) is not RootedRelationship or term.mapping is not None:
            return (
                "approximate reliabilities pass information from parents to progeny and back, and "
                f"the relationship of '{term.name}' is not that of a pedigree alone"
            )
    return None


def approximation_cost(model: Model, solving: Cost) -> Cost:
    """`solving` is the cost of one iterative solve."""
    classes = entries(model.fixed[main_classes(model)].width)
    held = len(model.response) * (classes + Sizes.of(model).columns / 2)
    for term in model.random:
        messages = len(model.response) * len(term.slots) + term.levels * 3
        held += messages * (entries(term.width) + 2)
    width = sum(term.width for term in model.random)
    propagating = 3e-8 * held * (1 + width / 3)
    solves = 0.6 * sum(term.width + 1 for term in model.random if drifts(term))
    seconds = propagating + solves * solving.seconds
    return Cost(max(8 * held, solving.memory), seconds, seconds / 2)


def approximate_errors(system: System, terms: list[RandomTerm] | None = None) -> list[Floats2]:
    """For each random term, by level and row of its `outputs`, which `terms` may restate."""
    reported = list(enumerate(terms or system.model.random, len(system.model.fixed)))
    errors = []
    for (index, term), packed in zip(reported, error_covariances(system), strict=True):
        loading = term.outputs @ system.loadings[index]
        i, j = np.tril_indices(term.width)
        errors.append(packed @ (loading[:, i] * loading[:, j] * (2 - (i == j))).T)
    for effects in shared_errors(system):
        for (index, term), own in zip(reported, errors, strict=True):
            own += term.reported(system.design.block(effects, index)) ** 2

    # The two parts overlap a little, which shows where nothing is known.
    for (index, term), own in zip(reported, errors, strict=True):
        if not term.relationship.groups:
            variances = np.sum((term.outputs @ system.loadings[index]) ** 2, axis=1)
            np.minimum(own, np.outer(term.relationship.variances, variances), out=own)
    return errors
