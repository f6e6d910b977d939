"""Cut a pedigree at its pivots, and lay out the trees that are left."""

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags, Floats, Longs, Longs2
from genevalcli.model.form import Model
from genevalcli.model.segregation.form import UNTYPED, Families, Typings
from genevalcli.pedigree.inheritance import Inheritance

# So many progeny fix a parent's total value, and its genotype can then move only as a pivot's does.
MANY_PROGENY = 12


def families_of(
    model: Model, term: int, inheritance: Inheritance, departure: Floats, typings: Typings | None
) -> Families:
    count = len(inheritance.parents)
    parents = np.where(inheritance.parents < 0, count, inheritance.parents)
    shares = np.where(parents < count, inheritance.shares, 0.0)
    progeny = np.bincount(parents.ravel(), minlength=count + 1)
    is_pivot = _pivots(parents, progeny)
    swapped = ~is_pivot[parents[:, :1]]
    parents, shares = (np.where(swapped, one[:, ::-1], one) for one in (parents, shares))

    place, size = _depth_first(parents, is_pivot)
    level, place = np.argsort(place), np.append(place, count)
    with_unknown = np.append(level, count)
    parents, is_pivot = place[parents[level]], is_pivot[with_unknown]
    ends = np.arange(count) + size[level]
    heads, block_starts, spans = _blocks(parents, is_pivot, ends, progeny[with_unknown])
    pivots = np.flatnonzero(is_pivot[:-1])
    sons = np.argsort(parents[pivots, 0], kind="stable")
    son_starts = np.searchsorted(parents[pivots[sons], 0], np.append(pivots, count))
    founding = (np.diff(son_starts) > 0) & (progeny[level[pivots]] >= MANY_PROGENY)

    effect, residual = model.random[term], model.residual
    animal, loading = place[effect.slots[0]], effect.columns[0].values
    record = np.argsort(animal, kind="stable")
    error = typings.error_rate if typings else 0.0
    indices = {
        "level": level,
        "parents": parents,
        "pivots": pivots,
        "subtree_end": ends,
        "typed": typings.copies[level] if typings else np.full(count, UNTYPED),
        "record_starts": np.searchsorted(animal[record], np.arange(count + 1)),
        "record": record,
        "residual_class": residual.covariance_of[residual.pattern[record]],
        "heads": heads,
        "block_starts": np.append(block_starts, [len(spans) + 1] * 2),
        "spans": np.vstack([spans, [0, count], np.zeros((len(spans) + len(pivots), 2))]),
        "son_starts": son_starts,
        "sons": sons,
        "founding": np.flatnonzero(founding),
    }
    return Families(
        shares=np.ascontiguousarray(shares[level]),
        mendelian=inheritance.mendelian()[level],
        is_pivot=is_pivot,
        typing_chances=np.vstack([np.where(np.eye(3), 1 - error, error / 2), np.ones(3)]),
        loading=np.ones(len(record)) if loading is None else loading[record],
        departure=departure[record],
        **{name: np.ascontiguousarray(one, np.uint32) for name, one in indices.items()},
    )


def _pivots(parents: Longs2, progeny: Longs) -> Flags:
    """Parents of many, and in any other mating the one with more progeny."""
    is_pivot = progeny >= MANY_PROGENY
    is_pivot[-1] = True
    sire, dam = parents[~is_pivot[parents].any(axis=1)].T
    is_pivot[np.where(progeny[dam] > progeny[sire], dam, sire)] = True
    return is_pivot


def _depth_first(parents: Longs2, is_pivot: Flags) -> tuple[Longs, Longs]:
    """Each animal's place, and the size of its subtree."""
    above, count = parents[:, 1], len(parents)
    roots = np.flatnonzero(is_pivot[above])
    # Half sibs lie together, so that a sire's block is read in few runs.
    layers = [roots[np.argsort(parents[roots, 0], kind="stable")]]
    while len(layers[-1]):
        reached = np.zeros(count + 1, bool)
        reached[layers[-1]] = True
        layer = np.flatnonzero((reached & ~is_pivot)[above])
        layers.append(layer[np.argsort(above[layer], kind="stable")])
    size, place = np.ones((2, count), np.int64)
    for layer in layers[:0:-1]:
        np.add.at(size, above[layer], size[layer])
    for layer in layers:
        before = np.cumsum(size[layer]) - size[layer]
        if layer is not layers[0]:
            before += place[above[layer]] + 1 - before[np.searchsorted(above[layer], above[layer])]
        place[layer] = before
    return place, size


def _blocks(
    parents: Longs2, is_pivot: Flags, ends: Longs, progeny: Longs
) -> tuple[Longs2, Longs, Longs2]:
    """One for each pivot, and one for each two whose progeny are mostly each other's.

    A large full-sib family cannot tell which parent is which, and one alone could not change.
    """
    count, pivots = len(parents), np.flatnonzero(is_pivot[:-1])
    mated = np.sort(parents[is_pivot[parents].all(axis=1)], axis=1)
    keys, sibs = np.unique(mated @ [count + 1, 1], return_counts=True)
    pairs = np.column_stack(np.divmod(keys, count + 1))
    faithful = (sibs >= MANY_PROGENY) & (3 * sibs > progeny[pairs].max(axis=1))
    pairs = pairs[faithful & (pairs[:, 0] != pairs[:, 1]) & (pairs[:, 1] < count)]
    heads = np.vstack([np.column_stack([pivots, np.full(len(pivots), count)]), pairs])

    def incidence(columns: Longs2) -> sp.csr_array:
        rows, side = np.nonzero(columns < count)
        return sp.csr_array(
            (np.ones(len(rows)), (rows, columns[rows, side])), (len(columns), count)
        )

    members = incidence(heads) @ (incidence(parents).T + sp.eye_array(count, format="csr"))
    block, first = np.divmod(np.sort(np.dot([count, 1], members.nonzero())), count)
    # Under inbreeding a subtree may lie within another of the block.
    covered = np.maximum.accumulate(np.append(0, block * count + ends[first]))[:-1]
    block, first = (one[block * count + first >= covered] for one in (block, first))
    # The head comes first, since its own parents rule out most of what cannot be.
    first = first[np.lexsort((first != heads[block, 0], block))]
    starts = np.searchsorted(block, np.arange(len(heads) + 1))
    return heads, starts, np.column_stack([first, ends[first]])
