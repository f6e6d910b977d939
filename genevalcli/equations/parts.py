"""A model split among ranks.

Each record, and each row of a relationship's root, belongs to one rank. A rank's part is a model
of its own, with the levels that its records and rows touch, so sums over records or rows add up
over the ranks to those of the whole. Levels that several ranks touch are common to all.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import scipy.sparse as sp

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats, Indices, Longs
from genevalcli.equations.places import Places, crossing_levels, find_places, is_opaque
from genevalcli.machine import release_memory
from genevalcli.model.form import FixedReport, FixedTerm, Model, RandomTerm, Term
from genevalcli.model.relationship import RootedRelationship
from genevalcli.pedigree.sorting import tally
from genevalcli.ranks import ALONE, Ranks, launched_ranks

_T = TypeVar("_T")
_Term = TypeVar("_Term", bound=Term)


@dataclass(frozen=True)
class Origin:
    """The numbers in the whole model of what a part holds. The lists run by term."""

    starts: Longs  # of the whole model's terms
    records: Indices
    levels: list[Indices]
    rows: list[Indices]
    common: list[int]  # the leading levels, which every rank has


@dataclass(frozen=True)
class Part:
    model: Model
    start: Floats | None = None  # for the solver
    checkpoints: Checkpoints = NO_CHECKPOINTS  # on rank 0
    places: Places | None = None
    origin: Origin | None = None  # None if the part is the whole
    ranks: Ranks = ALONE

    @property
    def common(self) -> list[int]:
        return self.origin.common if self.origin else [0] * len(self.model.terms)

    @property
    def records(self) -> Longs:
        """The number of each of its records in the whole model."""
        if self.origin:
            return self.origin.records.astype(np.int64)
        return np.arange(len(self.model.response))

    def root_rows(self, effect: int) -> Longs:
        """The number in the whole model of each row of `model.random[effect]`'s root."""
        if self.origin:
            return self.origin.rows[len(self.model.fixed) + effect].astype(np.int64)
        term = self.model.random[effect]
        return np.arange(term.levels - term.relationship.groups)

    def whole(self, solution: np.ndarray) -> np.ndarray:
        """On rank 0, the whole model's solution from each rank's own. Elsewhere it is empty."""
        if not self.origin:
            return solution
        parts, terms = self.ranks.gather((solution, self.origin.levels)), self.model.terms
        whole = np.empty(self.origin.starts[-1] if parts else 0, solution.dtype)
        while parts:
            values, numbers = parts.pop()
            for term, block, levels in zip(
                terms, _blocks(whole, self.origin.starts, terms), numbers, strict=True
            ):
                size = len(levels) * term.width
                block[levels], values = values[:size].reshape(-1, term.width), values[size:]
        return whole


def ranks_for(model: Model) -> int:
    """How many ranks `on_parts` can use."""
    ranks = launched_ranks.get()
    divisible = model.gaussian and not any(map(is_opaque, model.terms))
    return ranks.size if ranks.waiting and divisible else 1


def on_parts(
    model: Model,
    job: Callable[[Part], _T],
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    start: Floats | None = None,
) -> _T:
    """Run a job on every rank's part, and return rank 0's result. The job is pickled."""
    ranks = launched_ranks.get()
    cut = _cutter(model, ranks.size, start) if ranks_for(model) > 1 else None
    if not cut:
        return job(Part(model, start, checkpoints))
    ranks.assign(partial(_work_on, job), cut)
    own = replace(cut(0), checkpoints=checkpoints)
    del cut, start
    release_memory()
    result = _work_on(job, own)
    ranks.waiting = True
    del own
    release_memory()
    return result


def _work_on(job: Callable[[Part], _T], part: Part) -> _T:
    return job(replace(part, ranks=launched_ranks.get()))


def _blocks(vector: np.ndarray, starts: Longs, terms: list[Term]) -> list[np.ndarray]:
    pieces = np.split(vector, starts[1:-1])
    return [piece.reshape(-1, term.width) for piece, term in zip(pieces, terms, strict=True)]


def _cutter(model: Model, count: int, start: Floats | None) -> Callable[[int], Part] | None:
    """A function that makes a rank's part, unless some rank would get no record."""
    places = find_places(model, 4 * count)
    piece = places.pieces(count)
    if len(np.unique(piece[tally(places.records, len(piece)) > 0])) < count:
        return None
    crossing = crossing_levels(model, places, piece)
    common = [np.flatnonzero(one).astype(np.uint32) for one in crossing]

    def cut(rank: int) -> Part:
        def own(keys: Indices, but: np.ndarray | bool = False) -> Indices:
            return np.flatnonzero((piece == rank)[keys] > but).astype(np.uint32)

        levels = list(map(np.append, common, map(own, places.levels, crossing)))
        records, rows = own(places.records), list(map(own, places.rows))
        origin = Origin(model.starts, records, levels, rows, list(map(len, common)))
        near = Places(
            places.records[records],
            list(map(np.take, places.levels, levels)),
            list(map(np.take, places.rows, rows)),
            list(map(np.take, places.aggregates, levels)),
            places.aggregate_counts,
        )
        own_start = None
        if start is not None:
            blocks = zip(_blocks(start, model.starts, model.terms), levels, strict=True)
            own_start = np.concatenate([block[kept].ravel() for block, kept in blocks])
        return Part(_submodel(model, origin), own_start, places=near, origin=origin)

    return cut


def _submodel(model: Model, origin: Origin) -> Model:
    records = origin.records
    values = {id(one.values): one.values for term in model.terms for one in term.columns}
    values = {key: one if one is None else one[records] for key, one in values.items()}

    def subterm(term: _Term, levels: Indices, rows: Indices) -> _Term:
        number = np.zeros(term.levels, np.uint32)
        number[levels] = np.arange(len(levels), dtype=np.uint32)
        more: dict = {"pinned": term.pinned[levels]} if isinstance(term, FixedTerm) else {}
        if isinstance(term, RandomTerm):
            assert isinstance(term.relationship, RootedRelationship)
            root = term.relationship.root[rows]
            entries = (root.data, number[root.indices].view(np.int32), root.indptr)
            root = sp.csr_array(entries, shape=(len(rows), len(levels)))
            more["relationship"] = RootedRelationship(
                root, 0.0, term.relationship.variances[levels]
            )
        slots = [number[slot[records]] for slot in term.slots]
        columns = [replace(one, values=values[id(one.values)]) for one in term.columns]
        return replace(term, levels=len(levels), slots=slots, columns=columns, **more)

    fixed = len(model.fixed)
    return replace(
        model,
        response=model.response[records],
        fixed=list(map(subterm, model.fixed, origin.levels, origin.rows)),
        random=list(map(subterm, model.random, origin.levels[fixed:], origin.rows[fixed:])),
        residual=replace(model.residual, pattern=model.residual.pattern[records]),
        fixed_report=FixedReport(sp.csr_array((0, 0)), np.zeros(0)),
        group_base=None,
    )
