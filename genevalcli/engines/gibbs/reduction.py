"""The model restated so that a chain has fewer levels to move, and moves them more freely.

Levels with no records and no recorded descendants are left out, and drawn afterwards from their
parents. With `blocking`, a childless level is held as its deviation from a share of its parents'
average: the share by which it would follow them if it were drawn with them. Moving a parent then
carries its childless progeny along.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags, Floats, Floats2, Ints, kernel
from genevalcli.equations.draws import flow_down
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.relationship import RootedRelationship
from genevalcli.model.weighting import root_of


class Reduction:
    def __init__(self, model: Model, pruning: bool, blocking: bool) -> None:
        self.full, self._kept = model, {}
        random, equations = list(model.random), [np.ones(model.starts[len(model.fixed)], bool)]
        for index, term in enumerate(model.random):
            kept = np.ones(term.levels, bool)
            if pruning and _has_parents(term):
                kept = self._kept[index] = _informative(term)
                random[index] = _pruned(term, kept)
                if blocking:
                    random[index] = _blocked(model, random[index])
            equations.append(np.repeat(kept, term.width))
        base, own = model.group_base, np.concatenate(equations)
        if base:
            base = replace(base, null=base.null[own], measure=base.measure[:, own])
        self.model = replace(model, random=random, group_base=None if blocking else base)

    def restored(
        self, effects: Floats2, matrices: np.ndarray, dfs: Floats2, generator: np.random.Generator
    ) -> Floats2:
        """The full model's effects, for each draw of the reduced model's and of the parameters."""
        if not self._kept:
            return effects
        fixed = len(self.full.fixed)
        parts, count = np.hsplit(effects, self.model.starts[fixed:-1]), len(effects)
        for index, kept in self._kept.items():
            term, width = self.full.random[index], self.full.random[index].width
            groups = term.relationship.groups
            own = (
                parts[index + 1].reshape(count, -1, width).swapaxes(0, 1).reshape(-1, count * width)
            )
            parted = np.empty((term.levels, count * width))
            parted[kept] = np.vstack([own[:groups], root_of(self.model.random[index]) @ own])
            fresh = generator.standard_normal((count, term.levels - len(own), width))
            fresh = fresh @ np.linalg.cholesky(matrices[:, index, :width, :width]).mT
            if term.covariance.tails:
                df = dfs[:, index, None]
                fresh *= np.sqrt(df / generator.chisquare(df, fresh.shape[:2]))[:, :, None]
            parted[~kept] = fresh.swapaxes(0, 1).reshape(-1, count * width)
            flow_down(root_of(term), parted)
            parts[index + 1] = parted.reshape(-1, count, width).swapaxes(0, 1).reshape(count, -1)
        return np.hstack(parts)


def _has_parents(term: RandomTerm) -> bool:
    rooted = isinstance(term.relationship, RootedRelationship)
    return rooted and root_of(term).nnz > term.levels


def _informative(term: RandomTerm) -> Flags:
    root, kept = root_of(term), np.arange(term.levels) < term.relationship.groups
    for slot in term.slots:
        kept[slot] = True
    _mark_ancestors(root.indptr.astype(np.int32), root.indices.astype(np.int32), kept)
    return kept


@kernel
def _mark_ancestors(starts: Ints, columns: Ints, kept: Flags) -> None:
    first = len(kept) - (len(starts) - 1)
    for row in range(len(starts) - 2, -1, -1):
        for at in range(starts[row], starts[row + 1] if kept[first + row] else 0):
            kept[columns[at]] = True


def _with_root(term: RandomTerm, root: sp.csr_array, variances: Floats) -> RandomTerm:
    relationship = RootedRelationship(root, np.nan, variances)
    relationship.groups = term.relationship.groups
    relationship.from_groups = partial(_from_groups, root)
    return replace(term, levels=len(variances), relationship=relationship)


def _from_groups(root: sp.csr_array, values: Floats2) -> Floats2:
    expected = np.pad(values, ((0, root.shape[0]), (0, 0)))
    flow_down(root, expected)
    return expected


def _pruned(term: RandomTerm, kept: Flags) -> RandomTerm:
    root = root_of(term)[kept[term.relationship.groups :]][:, kept]
    root.sum_duplicates()
    place = (np.cumsum(kept) - 1).astype(np.uint32)
    term = _with_root(term, root, term.relationship.variances[kept])
    return replace(term, slots=[place[slot] for slot in term.slots])


def _blocked(model: Model, term: RandomTerm) -> RandomTerm:
    root, groups = root_of(term), term.relationship.groups
    lower = sp.vstack([sp.eye_array(groups, term.levels), root], format="csr")
    own = lower.diagonal()
    childless = np.bincount(lower.indices, minlength=term.levels) == 1

    residual = np.mean([np.diag(one.start) for one in model.residual.covariances], axis=0)
    from_records, observed = np.zeros(term.levels), model.observed
    for one in term.columns:
        squares = observed[:, one.trait] * (1.0 if one.values is None else one.values**2)
        ratio = term.covariance.start[one.component, one.component] / residual[one.trait]
        from_records += ratio / term.width * np.bincount(term.slots[one.slot], squares, term.levels)
    following = sp.diags_array(-own * childless / (own**2 + from_records)) @ sp.tril(lower, -1)
    following = following.tocsr()
    following.eliminate_zeros()

    slots, columns = list(term.slots), list(term.columns)
    for slot, levels in enumerate(term.slots):
        starts, parents = following.indptr[levels], np.diff(following.indptr)[levels]
        for parent in range(parents.max()):
            entries = np.minimum(starts + parent, following.nnz - 1)
            shares = following.data[entries] * (parent < parents)
            columns += [
                replace(
                    one, slot=len(slots), values=shares * (1 if one.values is None else one.values)
                )
                for one in term.columns
                if one.slot == slot
            ]
            slots.append(following.indices[entries].astype(np.uint32))
    term = _with_root(term, root + root @ following, term.relationship.variances)
    return replace(term, slots=slots, columns=columns)
