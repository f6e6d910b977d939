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

from genevalcli.compiled import Flags, Floats2
from genevalcli.equations.draws import flow_down
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.pruning import informative_levels, pruned
from genevalcli.model.relationship import RootedRelationship
from genevalcli.model.weighting import root_of

# A larger share is rounded up to 1, which parts the level from its parents in the prior.
WHOLE_SHARE = 0.7


class Reduction:
    def __init__(self, model: Model, pruning: bool, blocking: bool) -> None:
        self.full = self.model = model
        self._kept: dict[int, Flags] = {}  # by term whose levels are not the full model's
        if not pruning:
            return
        kept = informative_levels(model)
        self.model = pruned(model, kept)
        random = list(self.model.random)
        for index, (term, own) in enumerate(zip(model.random, kept, strict=True)):
            if blocking and _has_parents(term):
                random[index] = _blocked(model, random[index])
            if random[index] is not term:
                self._kept[index] = own
        self.model = replace(self.model, random=random)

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


def _from_groups(root: sp.csr_array, values: Floats2) -> Floats2:
    expected = np.pad(values, ((0, root.shape[0]), (0, 0)))
    flow_down(root, expected)
    return expected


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
    share = childless * own**2 / (own**2 + from_records)
    share[share > WHOLE_SHARE] = 1
    following = sp.diags_array(-share / own) @ sp.tril(lower, -1)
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
    root = root + root @ following
    root.data[np.abs(root.data) < 1e-14] = 0
    root.eliminate_zeros()
    relationship = RootedRelationship(
        root, term.relationship.log_determinant, term.relationship.variances
    )
    relationship.groups, relationship.from_groups = groups, partial(_from_groups, root)
    return replace(term, slots=slots, columns=columns, relationship=relationship)
