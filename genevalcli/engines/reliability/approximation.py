"""Approximate prediction error variances: the local part by propagation, and the shared part."""

from copy import copy
from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.costs import Cost, Sizes, diagonal_cost
from genevalcli.engines.reliability.batches import entries, products
from genevalcli.engines.reliability.drift import drifts, shared_errors
from genevalcli.engines.reliability.genomic.errors import add_genotypes, by_pedigree
from genevalcli.engines.reliability.genomic.reduced import reduced_cost
from genevalcli.engines.reliability.propagation import error_covariances
from genevalcli.equations.places import main_classes
from genevalcli.equations.system import System
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.relationship import RootedRelationship


def obstacle(model: Model) -> str | None:
    """Why this model's reliabilities cannot be approximated, if they cannot."""
    for term in _by_pedigree(model).random:
        if type(term.relationship) is not RootedRelationship or term.mapping is not None:
            return (
                "approximate reliabilities pass information from parents to progeny and back, and "
                f"the relationship of '{term.name}' is not that of a pedigree alone or of genotypes"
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
    solves = 0.3 * sum(term.width + 1 for term in model.random if drifts(term))
    seconds = propagating + solves * solving.seconds
    cost = Cost(max(8 * held, solving.memory), seconds, seconds / 2)
    for term in model.random:
        if genotyped := term.relationship.genomic:
            own = reduced_cost(genotyped, term.width)
            passing = 4e-7 * (term.width + 1) * term.levels
            memory = own.memory + term.levels * (150 + 8 * entries(term.width) + 40 * term.width)
            cost = cost.then(Cost(memory, own.seconds + passing, own.shared_seconds))
            if not term.relationship.listed:  # Held whole, exact ones need it as much.
                cost = cost.then(diagonal_cost(term))
    return cost


def approximate_errors(system: System, terms: list[RandomTerm] | None = None) -> list[Floats2]:
    """For each random term, by level and row of its `outputs`, which `terms` may restate."""
    reported = list(enumerate(terms or system.model.random, len(system.model.fixed)))
    errors = []
    for (index, term), packed in zip(reported, _local_errors(system), strict=True):
        loading = term.outputs @ system.loadings[index]
        own = packed @ products(loading, loading).T
        errors.append(np.pad(own, ((0, term.levels - len(own)), (0, 0))))
    for effects in shared_errors(system):
        for (_, term), own, block in zip(reported, errors, effects, strict=True):
            own += term.reported(block) ** 2

    # The two parts overlap a little, which shows where nothing is known.
    for (index, term), own in zip(reported, errors, strict=True):
        if not term.relationship.groups:
            variances = np.sum((term.outputs @ system.loadings[index]) ** 2, axis=1)
            np.minimum(own, np.outer(term.relationship.variances, variances), out=own)
    return errors


def _local_errors(system: System) -> list[Floats2]:
    """As `error_covariances`, without the levels that only a large genomic form has."""
    model = system.model
    plain = copy(system)
    plain.model = _by_pedigree(model)
    found = error_covariances(plain)
    for packed, term, own in zip(found, model.random, plain.model.random, strict=True):
        if term.relationship.genomic:
            add_genotypes(packed, own, term.relationship.genomic)
    return found


def _by_pedigree(model: Model) -> Model:
    return replace(model, random=list(map(by_pedigree, model.random)))
