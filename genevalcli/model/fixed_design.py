"""One trait's fixed design, as a well-conditioned set of independent columns.

The largest class keeps all its levels and carries the mean, and covariates are centred and made
orthonormal. `to_user` leads back to a mean, every level's value, and slopes in the user's units.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag

from genevalcli.compiled import Flags, Floats2, Indices, Longs
from genevalcli.linalg.rank import LeastSquares
from genevalcli.machine import thread_team
from genevalcli.model.fixed_settings import FixedClass, Slopes, contains

# A covariate with less than this share of its size left by the earlier ones adds nothing.
COLLINEAR = 1e-7
# More columns than this are too many to keep to the end of the order, where they are dense.
MOST_LAST = 300
ROWS_AT_ONCE = 500_000


@dataclass(frozen=True)
class SlopeBlock:
    """Covariates that are orthonormalised together: all plain ones, or one that is nested."""

    slopes: list[Slopes]
    start: int  # its first column; they run level by level
    basis: Floats2  # by function and record, 0 where the trait is missing
    change: Floats2  # basis' = [1, the working functions] @ change
    intercepts: Longs | None  # by level: the user's coefficient that absorbs the constant

    @property
    def within(self) -> FixedClass | None:
        return self.slopes[0].within

    @property
    def working(self) -> Floats2:
        return _working_functions(self.slopes, self.intercepts is not None)

    @property
    def user_change(self) -> Floats2:
        """As `change`, from the user's own functions."""
        if self.intercepts is None:
            return self.change
        constants = np.concatenate([one.change[0] for one in self.slopes])
        slopes = block_diag(*(one.change[1:] for one in self.slopes))
        return np.vstack([self.change[0] + constants @ self.change[1:], slopes @ self.change[1:]])

    @property
    def levels(self) -> int:
        return len(self.within.levels.labels) if self.within else 1

    @property
    def columns(self) -> Longs:
        """By level and function."""
        return self.start + np.arange(self.levels * len(self.basis)).reshape(self.levels, -1)


@dataclass(frozen=True)
class TraitDesign:
    """Columns are the classes' levels, then the blocks'. The user's coefficients add a mean."""

    rows: Flags
    classes: list[FixedClass]
    blocks: list[SlopeBlock]
    counts: Longs  # records in each column
    least_squares: LeastSquares

    @property
    def matrix(self) -> sp.csr_array:
        return self.least_squares.design

    @property
    def starts(self) -> list[int]:
        return _class_starts(self.classes)

    @property
    def free(self) -> Flags:
        return ~self.least_squares.dependent

    @cached_property
    def to_user(self) -> sp.csr_array:
        return self._coefficients([one.user_change for one in self.blocks])

    @cached_property
    def to_working(self) -> sp.csr_array:
        """As `to_user`, with slopes on the working functions, whatever a covariate's origin."""
        return self._coefficients([one.change for one in self.blocks])

    def working_matrix(self) -> sp.csr_array:
        """The design for the coefficients of `to_working`."""
        values = [np.ones((self.matrix.shape[0], len(self.classes)))]
        values += [block.working[self.rows] for block in self.blocks]
        matrix = self.matrix.copy()
        matrix.data = np.hstack(values).ravel()
        return sp.hstack([np.ones((matrix.shape[0], 1)), matrix], format="csr")

    def _coefficients(self, changes: list[Floats2]) -> sp.csr_array:
        size, classes = len(self.counts), self.starts[-1]
        pairs = list(zip(self.blocks, changes, strict=True))
        slopes = [sp.kron(sp.eye_array(one.levels), change[1:]) for one, change in pairs]
        matrix = sp.block_diag([sp.csr_array((1, 0)), sp.eye_array(classes), *slopes], format="csr")
        for one, change in pairs:
            if one.intercepts is not None:
                places = (np.repeat(one.intercepts, len(one.basis)), one.columns.ravel())
                matrix += sp.csr_array((np.tile(change[0], one.levels), places), (size + 1, size))
        return matrix @ sp.diags_array(1.0 * self.free)

    @property
    def log_determinant_shift(self) -> float:
        """What log|X'V⁻¹X| gains when the covariates are in the user's units."""
        return -2 * sum(
            np.log(
                np.abs(
                    np.broadcast_to(np.diag(one.user_change[1:]), one.columns.shape)[
                        self.free[one.columns]
                    ]
                )
            ).sum()
            for one in self.blocks
        )


def trait_designs(
    observed: np.ndarray, classes: list[FixedClass], slopes: list[Slopes]
) -> list[TraitDesign]:
    designs: list[TraitDesign] = []
    settings: list[tuple[list[FixedClass], list[Slopes]]] = []
    for trait, rows in enumerate(observed.T):
        own = (
            [one for one in classes if trait in one.traits],
            [one for one in slopes if trait in one.traits and one.labels],
        )
        alike = (
            design
            for design, other in zip(designs, settings, strict=True)
            if other == own and np.array_equal(design.rows, rows)
        )
        designs.append(next(alike, None) or _design(rows, *own))
        settings.append(own)
    return designs


def _class_starts(classes: list[FixedClass]) -> list[int]:
    return np.cumsum([0, *(len(one.levels.labels) for one in classes)]).tolist()


def _design(rows: Flags, classes: list[FixedClass], slopes: list[Slopes]) -> TraitDesign:
    count, starts = int(rows.sum()), _class_starts(classes)
    plain = [one for one in slopes if not one.within]
    groups = [[one] for one in slopes if one.within] + ([plain] if plain else [])
    skipped: set[int] = set()
    while True:
        blocks: list[SlopeBlock] = []
        size = starts[-1]
        for group in groups:
            blocks.append(_block(group, size, rows, classes, skipped))
            size += blocks[-1].columns.size
        part = partial(_matrix, np.flatnonzero(rows).astype(np.uint32), classes, blocks, size)
        counts, products = _products(part, count)

        # Where effects are confounded, small classes give way to large, and covariates to both.
        redundant, last = _redundant_levels(counts, starts), np.zeros(size, bool)
        for first, stop in pairwise(starts):
            last[first:stop] = redundant[first:stop].any() and stop - first <= MOST_LAST
        for block in blocks:
            last[block.columns] = block.columns.size <= MOST_LAST
        least_squares = LeastSquares(
            partial(_whole_matrix, rows, classes, blocks, size), redundant, last, products
        )
        # A plain covariate that the classes explain must not stay mixed into the later ones.
        aliased = [
            column
            for column in (blocks[-1].columns[0] if plain else ())
            if least_squares.dependent[column] and column not in skipped
        ]
        if not aliased:
            return TraitDesign(rows, classes, blocks, counts, least_squares)
        skipped.add(aliased[0])


def _matrix(
    records: Indices, classes: list[FixedClass], blocks: list[SlopeBlock], size: int, rows: slice
) -> sp.csr_array:
    """Some rows of the design of a trait that has these records."""
    own = records[rows]
    indices = [
        start + one.levels.of_record[own, None]
        for start, one in zip(_class_starts(classes), classes, strict=False)
    ]
    for block in blocks:
        level = block.within.levels.of_record[own] if block.within else np.zeros(len(own), int)
        indices.append(block.columns[level])
    columns = np.hstack(indices, dtype=np.int32, casting="unsafe")
    values = np.hstack(
        [np.ones((len(own), len(classes))), *(one.basis[:, own].T for one in blocks)]
    )
    row_starts = np.arange(0, columns.size + 1, columns.shape[1], np.int32)
    return sp.csr_array((values.ravel(), columns.ravel(), row_starts), shape=(len(own), size))


def _whole_matrix(
    rows: Flags, classes: list[FixedClass], blocks: list[SlopeBlock], size: int
) -> sp.csr_array:
    return _matrix(np.flatnonzero(rows), classes, blocks, size, slice(None))


def _products(part: Callable[[slice], sp.csr_array], count: int) -> tuple[Longs, sp.csr_array]:
    """The entries in each column of X, and X'X, without ever holding much of X."""

    def summed(first: int) -> tuple[Longs, sp.csr_array]:
        matrix = part(slice(first, first + ROWS_AT_ONCE))
        return np.bincount(matrix.indices, minlength=matrix.shape[1]), matrix.T.tocsr() @ matrix

    with thread_team(-(-count // ROWS_AT_ONCE)) as spread:
        sums = spread(summed, range(0, count, ROWS_AT_ONCE))
        return reduce(lambda this, that: (this[0] + that[0], this[1] + that[1]), sums)


def _redundant_levels(counts: Longs, starts: list[int]) -> Flags:
    """Every class sums to the mean, so all but the largest give up their best known level."""
    redundant = np.zeros(len(counts), bool)
    by_class = np.split(counts, starts[1:])[:-1]
    largest = int(np.argmax([np.count_nonzero(one) for one in by_class]))
    for place, tally in enumerate(by_class):
        redundant[starts[place] + tally.argmax()] = place != largest
    return redundant


def _working_functions(slopes: list[Slopes], anchored: bool) -> Floats2:
    """Without an intercept to absorb a shift, the functions must be taken as they are."""
    return np.hstack([one.stable if anchored else one.values for one in slopes])


def _block(
    slopes: list[Slopes], start: int, rows: Flags, classes: list[FixedClass], skipped: set[int]
) -> SlopeBlock:
    within = slopes[0].within
    intercepts = None if within else np.zeros(1, int)
    for first, one in zip(_class_starts(classes), classes, strict=False):
        if within and contains(one.name, within.name) and contains(within.name, one.name):
            intercepts = np.zeros(len(within.levels.labels), int)
            intercepts[within.levels.of_record[rows]] = 1 + first + one.levels.of_record[rows]

    basis = _working_functions(slopes, intercepts is not None)[rows].T.copy()
    change = np.eye(len(basis) + 1)[:, 1:]
    if intercepts is not None:
        change[0] = -basis.mean(axis=1)
        basis += change[0][:, None]
    for j, vector in enumerate(basis):
        size = np.sqrt(np.mean(vector**2)) if intercepts is None else 1.0
        for _ in range(2 if j else 0):  # The second pass removes the rounding of the first.
            overlap = basis[:j] @ vector / len(vector)
            vector -= overlap @ basis[:j]
            change[:, j] -= change[:, :j] @ overlap
        left = np.sqrt(np.mean(vector**2))
        scale = 0.0 if start + j in skipped or left <= COLLINEAR * size else 1 / left
        vector *= scale
        change[:, j] *= scale
    spread = np.zeros((len(basis), len(rows)))
    spread[:, rows] = basis
    return SlopeBlock(slopes, start, spread, change, intercepts)
