"""The covariance between the levels of a random effect."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Indices, helper, kernel


@dataclass(frozen=True)
class Relationship:
    """K, held as a sparse root F of its inverse, K⁻¹ = F'F."""

    root: sp.csr_array
    log_determinant: float  # of K
    variances: Floats  # the diagonal of K

    @classmethod
    def independent(cls, levels: int) -> "Relationship":
        return cls(sp.eye_array(levels, format="csr"), 0.0, np.ones(levels))

    @cached_property
    def precision(self) -> sp.csr_array:
        """K⁻¹."""
        return self.root.T.tocsr() @ self.root

    @property
    def precision_diagonal(self) -> Floats:
        root = self.root.copy()
        root.sum_duplicates()
        return np.bincount(root.indices, root.data**2, root.shape[1])

    def add_product(self, effects: Floats2, out: Floats2) -> None:
        """Add K⁻¹ times the effects to `out`, without forming K⁻¹."""
        root = self.root
        starts, columns = (
            one.astype(np.int32, copy=False).view(np.uint32) for one in (root.indptr, root.indices)
        )
        _add_product(starts, columns, root.data, effects, out)

    def squares(self, effects: Floats2) -> Floats2:
        """u'K⁻¹u, by component and component."""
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
