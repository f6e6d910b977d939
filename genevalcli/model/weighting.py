"""The model with weights on its observations, or on the independent parts of its random effects."""

from copy import copy
from dataclasses import replace
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.model.form import Model, RandomTerm, Term
from genevalcli.model.relationship import RootedRelationship

_Term = TypeVar("_Term", bound=Term)


def weighted(model: Model, roots: Floats2) -> Model:
    """Scale each observation and its row of the design, so that its weight becomes 1."""
    by_trait = roots.T.copy()

    def scaled(term: _Term) -> _Term:
        columns = [
            replace(
                one,
                values=by_trait[one.trait]
                if one.values is None
                else one.values * by_trait[one.trait],
            )
            for one in term.columns
        ]
        return replace(term, columns=columns)

    return replace(
        model,
        response=model.response * roots,
        fixed=list(map(scaled, model.fixed)),
        random=list(map(scaled, model.random)),
    )


def root_of(term: RandomTerm) -> sp.csr_array:
    assert isinstance(term.relationship, RootedRelationship)
    return term.relationship.root


def with_level_weights(model: Model, weights: dict[int, Floats]) -> Model:
    """The model given weights on the rows of some random terms' roots."""
    random = list(model.random)
    for index, own in weights.items():
        relationship, root = copy(random[index].relationship), root_of(random[index])
        values = root.data * np.repeat(np.sqrt(own), np.diff(root.indptr))
        vars(relationship)["root"] = sp.csr_array((values, root.indices, root.indptr), root.shape)
        vars(relationship).pop("precision", None)
        random[index] = replace(random[index], relationship=relationship)
    return replace(model, random=random)


def weighted_precisions(model: Model) -> dict[int, sp.csr_array]:
    """K⁻¹ of the terms whose rows may have weights, by their place among all terms."""
    terms = enumerate(model.random, len(model.fixed))
    return {index: term.relationship.precision for index, term in terms if term.covariance.tails}


def with_unequal_weights(model: Model) -> Model:
    """For the pattern of its equations: entries of K⁻¹ that cancel exactly then no longer do."""
    generator = np.random.default_rng(0)
    weights = {
        index: generator.uniform(0.9, 1.1, root_of(term).shape[0])
        for index, term in enumerate(model.random)
        if term.covariance.tails
    }
    return with_level_weights(model, weights)
