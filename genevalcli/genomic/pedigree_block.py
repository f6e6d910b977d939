"""A22, the pedigree's relationships among some animals, applied without ever forming A."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats2, Longs, Longs2, kernel
from genevalcli.genomic.calls import spans
from genevalcli.linalg.cholesky import Factor, factor_of
from genevalcli.machine import in_parallel
from genevalcli.pedigree.ancestry import inverse_root, pass_down, with_ancestors
from genevalcli.pedigree.inheritance import Inheritance, below_base

# Columns are taken through the pedigree this many at a time, to bound the memory.
COLUMNS = 32


class PedigreeBlock:
    """It holds the animals' ancestors as A = TDT', where T passes genes down.

    Metafounders are part of A. Groups are not, since they only add to the animals' means.
    """

    def __init__(self, inheritance: Inheritance, animals: Longs) -> None:
        """`animals` are distinct rows of `inheritance.parents`."""
        self.inheritance, self.animals = inheritance, animals
        self.diagonal = 1 + inheritance.inbreeding[animals]
        base = inheritance.base
        related = base is not None and base.kind == "metafounders"
        # The metafounders' own parts are independent: their values are this times those.
        self._base = np.linalg.cholesky(base.covariance) if base and related else np.eye(0)
        first = len(self._base)
        parents, shares = self._links()
        self._kept = np.pad(
            with_ancestors(inheritance.parents, animals, None), (first, 0), constant_values=True
        )
        number = np.append(np.cumsum(self._kept) - 1, -1)
        own, top = self._kept[first:], ((first, 0), (0, 0))
        self._parents = np.pad(number[parents[own]], top, constant_values=-1)
        self._shares = np.ascontiguousarray(np.pad(shares[own], top))
        self._mendelian = np.append(np.ones(first), inheritance.mendelian()[own])
        self._places = number[first + animals]

    @staticmethod
    def unrelated(count: int) -> "PedigreeBlock":
        """The identity."""
        parents, halves = np.full((count, 2), -1), np.broadcast_to(0.5, (count, 2))
        founders = Inheritance(parents, halves, None, halves, np.zeros(count))
        return PedigreeBlock(founders, np.arange(count))

    def __len__(self) -> int:
        return len(self.animals)

    @property
    def ancestors(self) -> int:
        """With the animals themselves."""
        return len(self._parents)

    def times(self, values: Floats2) -> Floats2:
        """Colleau's indirect method: up through the ancestors, and down again."""
        sums = self._among_ancestors(values)
        _pass_up(self._parents, self._shares, sums)
        sums *= self._mendelian[:, None]
        first = len(self._base)
        sums[:first] = self._base.T @ sums[:first]
        return self._passed_down(sums)

    def draw(self, generator: np.random.Generator, columns: int) -> Floats2:
        own = generator.standard_normal((self.ancestors, columns))
        return self._passed_down(own * np.sqrt(self._mendelian)[:, None])

    def inverse_times(self, values: Floats2) -> Floats2:
        """A22⁻¹ = A²² - A²¹(A¹¹)⁻¹A¹², where 1 stands for the other ancestors."""
        return self._split[0] @ self._completed(values)

    def imputed(self, values: Floats2) -> Floats2:
        """Everyone's expected values, given the animals': any metafounders, then all animals."""
        expected = np.zeros((len(self._kept), values.shape[1]))
        expected[self._kept] = self._completed(values)
        pass_down(*self._links_of_others, expected)
        return expected

    def gathered(self, values: Floats2) -> Floats2:
        """The transpose of `imputed`."""
        sums = np.array(values, float, order="C")
        _pass_up(*self._links_of_others, sums)
        sums = sums[self._kept]
        _, others, coupling, factor = self._split
        return sums[self._places] - (coupling.T @ factor.solve(sums[others]) if factor else 0)

    def rows(self, some: Longs) -> Floats2:
        return self._by_blocks(self.times, some)

    def dense(self) -> Floats2:
        return self.rows(np.arange(len(self)))

    def dense_inverse(self) -> Floats2:
        self.factorise()
        return self._by_blocks(self.inverse_times, np.arange(len(self)))

    @cached_property
    def log_determinant(self) -> float:
        factor = self._split[3]
        pivots = np.append(np.diag(self._base), factor.diagonal if factor else [])
        return float(np.log(self._mendelian).sum() + 2 * np.log(pivots).sum())

    def factorise(self) -> None:
        """Get ready for the inverse, before threads share the work."""
        _ = self._split

    def units(self, some: Longs) -> Floats2:
        """Some columns of the identity."""
        units = np.zeros((len(self), len(some)))
        units[some, np.arange(len(some))] = 1
        return units

    @cached_property
    def _split(self) -> tuple[sp.csr_array, Longs, sp.csr_array, Factor | None]:
        """The animals' rows of A⁻¹; the other ancestors, their A¹², and the factor of A¹¹."""
        first = len(self._base)
        root = inverse_root(
            self._parents[first:], self._shares[first:], self._mendelian[first:], first
        )
        root = below_base(self._base, root) if first else root
        precision = root.T.tocsr() @ root
        others = np.delete(np.arange(self.ancestors), self._places)
        theirs = precision[others]
        factor = factor_of(theirs[:, others], threads=1) if len(others) else None
        return precision[self._places], others, theirs[:, self._places], factor

    @cached_property
    def _links_of_others(self) -> tuple[Longs2, Floats2]:
        """The whole pedigree, with the ancestors cut off from their parents."""
        (parents, shares), top = self._links(), ((len(self._base), 0), (0, 0))
        parents = np.where(self._kept[:, None], -1, np.pad(parents, top))
        return parents, np.ascontiguousarray(np.pad(shares, top))

    def _links(self) -> tuple[Longs2, Floats2]:
        own = self.inheritance
        return own.links() if len(self._base) else (own.parents, own.shares)

    def _among_ancestors(self, values: Floats2) -> Floats2:
        spread = np.zeros((self.ancestors, values.shape[1]))
        spread[self._places] = values
        return spread

    def _completed(self, values: Floats2) -> Floats2:
        _, others, coupling, factor = self._split
        completed = self._among_ancestors(values)
        if factor:
            completed[others] = -factor.solve(coupling @ values)
        return completed

    def _passed_down(self, own: Floats2) -> Floats2:
        first = len(self._base)
        own[:first] = self._base @ own[:first]
        pass_down(self._parents, self._shares, own)
        return own[self._places]

    def _by_blocks(self, product: Callable[[Floats2], Floats2], some: Longs) -> Floats2:
        rows = np.empty((len(some), len(self)))

        def fill(block: slice) -> None:
            rows[block] = product(self.units(some[block])).T

        in_parallel(fill, column_blocks(len(some)))
        return rows


def column_blocks(count: int) -> Iterator[slice]:
    return spans(count, COLUMNS)


@kernel
def _pass_up(parents: Longs2, shares: Floats2, values: Floats2) -> None:
    for animal in range(len(parents) - 1, -1, -1):
        for side in range(parents.shape[1]):
            parent = parents[animal, side]
            if parent >= 0:
                for column in range(values.shape[1]):
                    values[parent, column] += shares[animal, side] * values[animal, column]
