"""A dense relationship restated for the methods that move one level at a time.

With K = LL', u = Lw has independent w and a dense design. That needs no inverse, so it is exact for
a singular K, and it spares conjugate gradients and Gibbs sampling the stiffness of K⁻¹.
"""

from dataclasses import replace

import numpy as np

from genevalcli.model.form import Column, Model, RandomTerm
from genevalcli.model.relationship import Relationship


def in_spectral_form(model: Model) -> Model:
    random = [
        term if term.relationship.factor is None else _restated(term) for term in model.random
    ]
    base = model.group_base
    if base:  # Groups are never in a dense term, but their equations move with its size.
        old = model.starts[len(model.fixed) :]
        spans = [
            np.arange(start, start + new.levels * new.width)
            for start, new in zip(old, random, strict=False)
        ]
        kept = np.concatenate([np.arange(old[0]), *spans])
        base = replace(base, null=base.null[kept], measure=base.measure[:, kept])
    return replace(model, random=random, group_base=base)


def _restated(term: RandomTerm) -> RandomTerm:
    factor = term.relationship.factor
    assert factor is not None
    count, records = factor.shape[1], len(term.slots[0])
    designs: dict[tuple[int, int], np.ndarray] = {}
    for one in term.columns:
        design = factor[term.slots[one.slot]].T * (1 if one.values is None else one.values)
        designs[one.component, one.trait] = designs.get((one.component, one.trait), 0) + design
    return replace(
        term,
        levels=count,
        slots=[np.broadcast_to(np.uint32(level), records) for level in range(count)],
        columns=[
            Column(level, component, trait, design[level])
            for level in range(count)
            for (component, trait), design in designs.items()
        ],
        relationship=Relationship.independent(count),
        mapping=factor,
    )
