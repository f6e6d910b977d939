"""Relationships whose inverse has a dense block, and the matrices behind them."""

from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag, cho_solve

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.linalg.dense import cholesky, inverse_from, log_determinant_from
from genevalcli.machine import blas_threads, granted_threads, require_memory
from genevalcli.model.relationship import Relationship

# For each pair of levels: the matrix, its factor, its inverse and a working copy.
BYTES_PER_PAIR = 32
# Eigenvalues, over the mean diagonal: below the first is zero, and below the second is an error.
NULL_EIGENVALUE = 1e-8
NEGATIVE_EIGENVALUE = -1e-3
# A Cholesky pivot below this share of its diagonal shows a singular matrix.
NULL_PIVOT = 1e-7


class DenseMatrix:
    """A covariance matrix. It and its parts are worked out when they are first used."""

    covariance: Floats2

    def __init__(self, diagonal: Floats, singular: bool) -> None:
        """`singular` says that it may be, so that its eigenvalues stand in for its `root`."""
        self.diagonal, self.singular, self.scale = diagonal, singular, float(diagonal.mean())

    def impossible(self, eigenvalue: float) -> Exception:
        """The fault of a matrix with this smallest eigenvalue."""
        raise NotImplementedError

    @cached_property
    def root(self) -> Floats2:
        """The Cholesky factor, in the lower triangle."""
        try:
            root = cholesky(self.covariance.copy())
        except np.linalg.LinAlgError:
            raise self.impossible(0.0) from None
        if (np.diag(root) ** 2 < NULL_PIVOT * self.diagonal).any():
            raise self.impossible(0.0)
        return root

    @cached_property
    def spectrum(self) -> tuple[Floats, Floats2]:
        with blas_threads(granted_threads.get()):
            values, vectors = np.linalg.eigh(self.covariance)
        if values[0] < NEGATIVE_EIGENVALUE * self.scale:
            raise self.impossible(values[0])
        # Raising null eigenvalues to a floor lets the direct solver use an inverse, and changes
        # no result in its first seven digits. Iterative methods use the factor, which is exact.
        return np.maximum(values, NULL_EIGENVALUE * self.scale), vectors

    @property
    def log_determinant(self) -> float:
        if self.singular:
            return float(np.log(self.spectrum[0]).sum())
        return log_determinant_from(self.root)

    def factor(self) -> Floats2:
        """L with LL' = the matrix, and as many columns as its rank."""
        if not self.singular:
            return np.tril(self.root)
        values, vectors = self._without_null()
        return vectors * np.sqrt(values)

    def inverse(self) -> Floats2:
        if not self.singular:
            return inverse_from(self.root.copy())
        values, vectors = self.spectrum
        half = vectors / np.sqrt(values)
        with blas_threads(granted_threads.get()):
            return half @ half.T

    def solve(self, sides: Floats2) -> Floats2:
        """If it is singular, by its pseudo-inverse."""
        if not self.singular:
            return cho_solve((self.root.T, False), sides, check_finite=False)
        values, vectors = self._without_null()
        return vectors @ (vectors.T @ sides / values[:, None])

    def _without_null(self) -> tuple[Floats, Floats2]:
        values, vectors = self.spectrum
        first = np.count_nonzero(values <= NULL_EIGENVALUE * self.scale)
        return values[first:], vectors[:, first:]


class PartlyDense(Relationship):
    def __init__(self, sparse: Relationship, levels: Longs, block: Floats2) -> None:
        """`sparse` gives the log-determinant and the variances of the whole."""
        self._sparse, self.dense_levels, self.block = sparse, levels, block
        self.log_determinant, self.variances = sparse.log_determinant, sparse.variances

    @property
    def size(self) -> int:
        return self.sparse.size

    @property
    def sparse(self) -> Relationship:
        return self._sparse

    @cached_property
    def precision(self) -> sp.csr_array:
        levels, count = self.dense_levels, len(self.dense_levels)
        require_memory(
            BYTES_PER_PAIR * count**2,
            f"Listing the relationships among {count:,} levels",
            "The single-site sampler needs that. Use `sampler: collapsed`, or `method: reml`.",
        )
        order = np.argsort(levels)
        starts = np.append(0, count * np.cumsum(np.bincount(levels, minlength=self.size)))
        entries = self.block[np.ix_(order, order)].ravel(), np.tile(levels[order], count), starts
        return self.sparse.precision + sp.csr_array(entries, shape=(self.size,) * 2)

    @property
    def precision_diagonal(self) -> Floats:
        diagonal = self.sparse.precision_diagonal.astype(float)
        diagonal[self.dense_levels] += np.diag(self.block)
        return diagonal

    @property
    def multiplications(self) -> int:
        # BLAS does a dense one in a fraction of the time of a sparse one.
        return self.sparse.multiplications + len(self.dense_levels) ** 2 // 6

    def add_product(self, effects: Floats2, out: Floats2) -> None:
        self.sparse.add_product(effects, out)
        out[self.dense_levels] += self.block @ effects[self.dense_levels]

    def squares(self, effects: Floats2) -> Floats2:
        own = effects[self.dense_levels]
        return self.sparse.squares(effects) + own.T @ (self.block @ own)


class Dense(PartlyDense):
    """A dense matrix, and then some unrelated levels of its average variance."""

    def __init__(self, matrix: DenseMatrix, unrelated: int) -> None:
        self.matrix, self.dense_levels = matrix, np.arange(len(matrix.diagonal))
        apart = np.full(unrelated, matrix.scale)
        self.variances = np.append(matrix.diagonal, apart)
        precision = sp.diags_array(np.pad(1 / apart, (len(matrix.diagonal), 0)), format="csr")
        self._sparse = Relationship(precision, float(np.log(apart).sum()), self.variances)

    @cached_property
    def block(self) -> Floats2:
        return self.matrix.inverse()

    @cached_property
    def log_determinant(self) -> float:  # type: ignore[override]
        return self.matrix.log_determinant + self.sparse.log_determinant

    @cached_property
    def factor(self) -> Floats2 | None:  # type: ignore[override]
        if not self.matrix.singular:
            return None
        apart = np.sqrt(self.variances[len(self.dense_levels) :])
        return block_diag(self.matrix.factor(), np.diag(apart))
