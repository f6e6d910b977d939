"""The dependent columns of a sparse design matrix, and least squares on the others."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Flags
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.panels import PIN
from genevalcli.linalg.symbolic import analyse

# A column is dependent if the earlier ones leave less than this share of its sum of squares.
DEPENDENT = 1e-9
# Pivots are tested in a scalar loop, so diagonal blocks are kept narrow and BLAS does the rest.
PANEL_WIDTH = 128


class LeastSquares:
    """Normal equations, without the `excluded` columns and those that depend on others.

    Of columns that depend on each other, those marked `last` are the first to be given up.
    Given X'X as `products`, `design` may be a function that makes X when that is first needed.
    """

    def __init__(
        self,
        design: sp.csr_array | Callable[[], sp.csr_array],
        excluded: Flags,
        last: Flags,
        products: sp.csr_array | None = None,
    ) -> None:
        self._design = design
        products = (self.design.T @ self.design if products is None else products).tocoo()
        squares = products.diagonal()
        usable = ~excluded & (squares > 0)
        self._scale = usable / np.sqrt(np.where(usable, squares, 1.0))
        rows, columns = (index.astype(np.int64) for index in products.coords)
        kept = usable[rows] & usable[columns]
        rows, columns = rows[kept], columns[kept]
        values = products.data[kept] * self._scale[rows] * self._scale[columns]

        graph = sp.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=products.shape)
        analysis = analyse(graph, np.ones(len(squares), np.int64), last, PANEL_WIDTH)
        self._factor = Factor(analysis)
        self._factor.values[analysis.locate(rows, columns)] = values
        self._factor.factorise(DEPENDENT)
        self.dependent: Flags = self._factor.diagonal > np.sqrt(PIN) / 2

    @cached_property
    def design(self) -> sp.csr_array:
        return self._design() if callable(self._design) else self._design

    @property
    def log_determinant(self) -> float:
        """Of X'X, over the independent columns."""
        return 2 * float(
            np.log(self._factor.diagonal[~self.dependent] / self._scale[~self.dependent]).sum()
        )

    def solve(self, responses: np.ndarray) -> np.ndarray:
        """The coefficients for a vector, or for each column of a matrix."""
        scale = sp.diags_array(self._scale * ~self.dependent)
        return scale @ self._factor.solve(scale @ (self.design.T @ responses))

    def residuals(self, responses: np.ndarray) -> np.ndarray:
        return responses - self.design @ self.solve(responses)
