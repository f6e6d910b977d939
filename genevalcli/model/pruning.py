"""A model without the levels that have neither records nor recorded descendants.

Their effects integrate out exactly, so the likelihood and all other effects stay as they were.
"""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Flags, kernel
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.relationship import RootedRelationship, SparseRows


def informative_levels(model: Model) -> list[Flags]:
    """For each random term. Only pedigrees and independent levels lose any."""
    found = []
    for term in model.random:
        relationship, kept = term.relationship, np.ones(term.levels, bool)
        if type(relationship) is RootedRelationship and term.mapping is None:
            kept[relationship.groups :] = False
            for slot in term.slots:
                kept[slot] = True
            _keep_ancestors(relationship.rows, kept)
        found.append(kept)
    return found


def pruned(model: Model, kept: list[Flags]) -> Model:
    base = model.group_base
    if base:
        by_term = [np.repeat(own, term.width) for own, term in zip(kept, model.random, strict=True)]
        equations = np.concatenate([np.ones(model.starts[len(model.fixed)], bool), *by_term])
        base = replace(base, null=base.null[equations], measure=base.measure[:, equations])
    return replace(model, random=list(map(_pruned_term, model.random, kept)), group_base=base)


def _pruned_term(term: RandomTerm, kept: Flags) -> RandomTerm:
    if kept.all():
        return term
    whole = term.relationship
    assert isinstance(whole, RootedRelationship)
    rows = kept[whole.groups :]  # Fixed groups have no row in the root.
    lost = -2 * float(np.log(np.abs(whole.root.diagonal(whole.groups)[~rows])).sum())
    part = RootedRelationship(
        whole.root[rows][:, kept], whole.log_determinant - lost, whole.variances[kept]
    )
    if whole.groups:
        part.take_groups(whole)
        part.from_groups = lambda values: whole.from_groups(values)[kept]
    number = (np.cumsum(kept) - 1).astype(np.uint32)
    slots = [number[slot] for slot in term.slots]
    return replace(term, levels=int(kept.sum()), slots=slots, relationship=part)


@kernel
def _keep_ancestors(root: SparseRows, kept: Flags) -> None:
    first = len(kept) - (len(root.starts) - 1)
    for row in range(len(root.starts) - 2, -1, -1):
        if kept[first + row]:
            for at in range(root.starts[row], root.starts[row + 1]):
                kept[root.columns[at]] = True
