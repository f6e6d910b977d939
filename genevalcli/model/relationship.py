"""The covariance between the levels of a random effect."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Indices, helper, kernel


class SparseRows(NamedTuple):
    """A matrix in compressed rows, as kernels take it."""

    starts: Indices
    columns: Indices
    values: Floats

    @staticmethod
    def none() -> "SparseRows":
        return SparseRows(np.zeros(1, np.uint32), np.zeros(0, np.uint32), np.zeros(0))


class Relationship:
    """K, held as its inverse."""

    # Leading levels that are fixed groups, with a flat prior. They make `precision` singular.
    groups = 0
    # Each level's expected value, given a row of values for each group.
    from_groups: Callable[[Floats2], Floats2]
    # The number of unknown parents in each group.
    group_sizes: Floats

    def __init__(
        self,
        precision: sp.csr_array,
        log_determinant: float,
        variances: Floats,
        factor: Floats2 | None = None,
    ) -> None:
        """`variances` is the diagonal of K, and `factor` is L with LL' = K, if K is dense."""
        self._precision = precision
        self.log_determinant, self.variances, self.factor = log_determinant, variances, factor

    @staticmethod
    def independent(levels: int) -> "Relationship":
        return RootedRelationship(sp.eye_array(levels, format="csr"), 0.0, np.ones(levels))

    @property
    def precision(self) -> sp.csr_array:
        return self._precision

    @property
    def precision_diagonal(self) -> Floats:
        return self.precision.diagonal()

    @property
    def multiplications(self) -> int:
        """In one product with a vector."""
        return self.precision.nnz

    def add_product(self, effects: Floats2, out: Floats2) -> None:
        """Add K⁻¹ times the effects to `out`."""
        out += self.precision @ effects

    def squares(self, effects: Floats2) -> Floats2:
        """u'K⁻¹u, by component and component."""
        return effects.T @ (self.precision @ effects)

    def without_groups(self, effects: Floats2) -> Floats2:
        return effects - self.from_groups(effects[: self.groups]) if self.groups else effects


class RootedRelationship(Relationship):
    """K, held as a sparse root F of its inverse, K⁻¹ = F'F, which is faster to multiply by."""

    def __init__(self, root: sp.csr_array, log_determinant: float, variances: Floats) -> None:
        self.root, self.log_determinant, self.variances = root, log_determinant, variances
        self.factor = None

    @cached_property
    def precision(self) -> sp.csr_array:
        return self.root.T.tocsr() @ self.root

    @property
    def multiplications(self) -> int:
        return 2 * self.root.nnz

    @property
    def precision_diagonal(self) -> Floats:
        root = self.root.copy()
        root.sum_duplicates()
        return np.bincount(root.indices, root.data**2, root.shape[1])

    @property
    def rows(self) -> SparseRows:
        root = self.root
        starts, columns = (
            one.astype(np.int32, copy=False).view(np.uint32) for one in (root.indptr, root.indices)
        )
        return SparseRows(starts, columns, root.data)

    def add_product(self, effects: Floats2, out: Floats2) -> None:
        _add_product(*self.rows, effects, out)

    def squares(self, effects: Floats2) -> Floats2:
        independent = self.root @ effects
        return np.einsum("li,lj->ij", independent, independent)


@helper
def _add_rows(
    starts: Indices, columns: Indices, values: Floats, effects: Floats2, out: Floats2, width: int
) -> None:
    for row in range(len(starts) - 1):
        for component in range(width):
            total = 0.0
            for at in range(starts[row], starts[row + 1]):
                total += values[at] * effects[columns[at], component]
            for at in range(starts[row], starts[row + 1]):
                out[columns[at], component] += values[at] * total


@kernel
def _add_product(
    starts: Indices, columns: Indices, values: Floats, effects: Floats2, out: Floats2
) -> None:
    if effects.shape[1] == 1:
        _add_rows(starts, columns, values, effects, out, 1)
    else:
        _add_rows(starts, columns, values, effects, out, effects.shape[1])
