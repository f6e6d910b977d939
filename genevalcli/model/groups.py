"""The base that breeding values refer to when unknown parents are in fixed groups."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag, eigh, qr

from genevalcli.compiled import Flags, Floats, Floats2, Longs
from genevalcli.errors import counted
from genevalcli.linalg.rank import DEPENDENT
from genevalcli.machine import require_memory
from genevalcli.model.fixed import FixedEffects
from genevalcli.model.form import GroupBase, Model, RandomTerm


class GroupsOfTrait(NamedTuple):
    log_determinant: float  # what the groups add to log|X'X|, with components in the user's units
    shift: float  # what the restricted log-likelihood gains in those units
    # The differences between animals that the records leave open, as changes to the fixed effects.
    unestimable: Floats2
    weakest: float = 1.0  # the least information on a difference, for each unknown parent in it


def with_group_base(
    model: Model, fixed: FixedEffects, scales: Floats, animals: list[Longs]
) -> tuple[Model, list[GroupsOfTrait]]:
    """Also what the records say of each trait's groups.

    `animals` gives the levels of each random term that are reported.
    """
    base, groups = _group_base(model, fixed, scales, animals)
    random = [
        replace(term, covariance=replace(term.covariance, floor=base.floor))
        if term.relationship.groups
        else term
        for term in model.random
    ]
    shift = model.restricted_shift + sum(one.shift for one in groups)
    return replace(model, random=random, group_base=base, restricted_shift=shift), groups


def group_warnings(traits: list[str], groups: list[GroupsOfTrait]) -> list[str]:
    return [
        f"For {trait}, the records cannot estimate {counted(count, 'difference')} between groups, "
        "which have no recorded descendants or are confounded with fixed effects. They were taken "
        "to be 0. Merge groups with `breaks`, or use `random: true`."
        for trait, one in zip(traits, groups, strict=True)
        if (count := one.unestimable.shape[1])
    ]


def _group_base(
    model: Model, fixed: FixedEffects, scales: Floats, animals: list[Longs]
) -> tuple[GroupBase, list[GroupsOfTrait]]:
    """Among the solutions, the one whose groups have the least sum of squares.

    Each is weighted by the unknown parents it stands for. So the groups average zero, and a group
    that the records cannot tell from the fixed effects is taken to be average.
    """
    starts, size = model.starts[len(model.fixed) :], int(model.starts[-1])
    grouped = [
        (start, term)
        for start, term in zip(starts, model.random, strict=False)
        if term.relationship.groups
    ]
    require_memory(
        24
        * sum(
            (term.levels + len(model.response) * term.width) * term.relationship.groups
            for _, term in grouped
        ),
        "Tracing the groups through the pedigree",
        "Make fewer with `breaks`, or use `random: true`.",
    )
    shares = [
        term.relationship.from_groups(np.eye(term.relationship.groups)) for _, term in grouped
    ]
    shown = [
        own for own, term in zip(animals, model.random, strict=True) if term.relationship.groups
    ]
    weights = np.zeros(size)
    for start, term in grouped:
        counts = term.relationship.group_sizes
        weights[start : start + len(counts) * term.width] = np.repeat(counts, term.width)

    nulls, by_trait = [], []
    for trait, design in enumerate(fixed.designs):
        # Each of the trait's components has a column for every group.
        owners, columns, bases = [], [], []
        for (start, term), share, levels in zip(grouped, shares, shown, strict=True):
            own = sorted({one.component for one in term.columns if one.trait == trait})
            bases.append(np.kron(term.covariance.basis[np.ix_(own, own)], np.eye(share.shape[1])))
            for component in own:
                owners.append(
                    (start + component + term.width * np.arange(term.levels), share, levels)
                )
                columns.append(group_columns(term, share, component, design.rows))
        if not columns:
            by_trait.append(GroupsOfTrait(0.0, 0.0, np.zeros((len(design.counts), 0))))
            continue
        matrix = np.hstack(columns)
        coefficients = design.least_squares.solve(matrix)
        lengths = np.sqrt(np.einsum("rg,rg->g", matrix, matrix))
        lengths[lengths == 0] = 1
        matrix -= design.matrix @ coefficients
        products = matrix.T @ matrix
        values, vectors = np.linalg.eigh(products / np.outer(lengths, lengths))
        lost = values < DEPENDENT
        basis = block_diag(*bases)
        directions = np.linalg.qr(vectors[:, lost] / lengths[:, None])[0]
        shift = np.linalg.slogdet(basis)[1] - _largest_minor(basis @ directions)
        log_determinant = (
            np.log(values[~lost]).sum()
            + 2 * (np.log(lengths).sum() - shift + np.count_nonzero(~lost) * np.log(scales[trait]))
            - np.linalg.slogdet((directions.T * lengths**2) @ directions)[1]
        )

        null = np.zeros((size, directions.shape[1]))
        null[fixed.equations[trait]] = -coefficients @ directions
        cuts = np.cumsum([share.shape[1] for _, share, _ in owners])[:-1]
        moving = []
        for (equations, share, levels), part in zip(
            owners, np.split(directions, cuts), strict=True
        ):
            null[equations] = share @ part
            moved = null[equations[levels]]
            moving.append((moved - moved.mean(axis=0)) / np.sqrt(len(moved)))
        # Only a direction that moves some animals against others spoils a comparison.
        sizes = (null.T * weights) @ null / weights.sum()
        spreads, mixes = eigh(sum(one.T @ one for one in moving), sizes)
        unestimable = null[fixed.equations[trait]] @ mixes[:, spreads > 1e-10]
        parents = np.concatenate(
            [weights[equations[: share.shape[1]]] for equations, share, _ in owners]
        )
        weakest = eigh(products, np.diag(parents), eigvals_only=True)[lost.sum() :].min(initial=1.0)
        by_trait.append(GroupsOfTrait(log_determinant, shift, unestimable, weakest))
        nulls.append(null)

    null = np.hstack(nulls)
    groups = model.group_equations
    weighted = null[groups].T * weights[groups]
    measure = (
        sp.csr_array(np.linalg.solve(weighted @ null[groups], weighted))
        @ sp.eye_array(size, format="csr")[groups]
    )
    return GroupBase(null, measure, max(min(one.weakest for one in by_trait), 1e-12)), by_trait


def group_columns(term: RandomTerm, shares: Floats2, component: int, rows: Flags) -> Floats2:
    """The groups as covariates on some records, from each level's `shares` of them."""
    first, *others = (
        shares[term.slots[one.slot][rows]] * (1 if one.values is None else one.values[rows, None])
        for one in term.columns
        if one.component == component
    )
    return sum(others, first)


def _largest_minor(directions: Floats2) -> float:
    """The log-determinant of the rows of the groups that a design of full rank would drop."""
    if not directions.size:
        return 0.0
    pivots = qr(np.linalg.qr(directions)[0].T, pivoting=True, mode="r")[1]
    return float(np.linalg.slogdet(directions[pivots[: directions.shape[1]]])[1])
