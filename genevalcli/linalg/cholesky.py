"""A sparse Cholesky factor: factorise, solve and invert, in place and on several threads."""

from itertools import pairwise

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Longs
from genevalcli.linalg.factorisation import factorise_panels
from genevalcli.linalg.panels import CHUNK_ROWS
from genevalcli.linalg.schedule import schedule
from genevalcli.linalg.selected_inverse import invert_panels
from genevalcli.linalg.substitution import substitute
from genevalcli.linalg.symbolic import Analysis
from genevalcli.machine import blas_threads, granted_threads, in_parallel

# A factor with no supernode this wide gains nothing from threads.
THREADED_WIDTH = 800


class Factor:
    """One array that holds in turn a matrix's lower triangle, its factor and its inverse."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis
        self.values = np.zeros(analysis.stored)
        equations = np.arange(len(analysis.position))
        self.diagonal_places = analysis.locate(equations, equations)
        self._tallest = int(analysis.heights.max())
        self._schedule = schedule(analysis, granted_threads.get())
        self._top = np.flatnonzero(self._schedule.shared)
        self._top_threads = granted_threads.get() if analysis.widths.max() > THREADED_WIDTH else 1

    @property
    def diagonal(self) -> Floats:
        return self.values[self.diagonal_places]

    def factorise(self, smallest_pivot: float = 0.0) -> None:
        """Replace the matrix by L. With `smallest_pivot`, pin the equations that fall below it."""
        shared, cuts = self._schedule.shared, self._schedule.row_cuts
        private, everything = ~shared, (0, len(self.diagonal_places))

        def run(chosen: Longs, pivoting: bool, targets: Flags, rows: tuple[int, int]) -> None:
            panels = (self.analysis.supernodes, self.values, np.empty(CHUNK_ROWS * self._tallest))
            if not factorise_panels(*panels, chosen, pivoting, smallest_pivot, targets, *rows):
                raise np.linalg.LinAlgError("the equations are not positive definite")

        # Subtrees update themselves first, and then the top, of which each thread has some rows.
        if self._schedule.subtrees:
            in_parallel(lambda own: run(own, True, private, everything), self._schedule.subtrees)
            below = np.flatnonzero(private)
            in_parallel(lambda rows: run(below, False, shared, rows), pairwise(cuts))
        with blas_threads(self._top_threads):
            run(self._top, True, shared, everything)

    def forward(self, right_sides: Floats2) -> Floats2:
        """L⁻¹ times each column, with rows in the factor's order."""
        permuted = np.empty(right_sides.shape)
        permuted[self.analysis.position] = right_sides
        if permuted.size:
            substitute(self.analysis.supernodes, self.values, permuted, self._room(permuted), True)
        return permuted

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        """For a vector, or for each column of a matrix."""
        permuted = self.forward(right_sides.reshape(len(right_sides), -1))
        substitute(self.analysis.supernodes, self.values, permuted, self._room(permuted), False)
        return permuted.reshape(right_sides.shape)[self.analysis.position]

    def invert(self) -> None:
        """Replace L by the entries of the matrix's inverse that lie in the pattern of L."""
        analysis = self.analysis

        def run(chosen: Longs) -> None:
            ratio = np.empty((analysis.widths * analysis.heights)[chosen].max(initial=0))
            chunk = np.empty(CHUNK_ROWS * self._tallest)
            invert_panels(analysis.supernodes, self.values, chunk, ratio, chosen)

        with blas_threads(self._top_threads):
            run(self._top)
        in_parallel(run, self._schedule.subtrees)

    def entries(self, rows: Longs, columns: Longs) -> Floats:
        return self.values[self.analysis.locate(rows, columns)]

    def _room(self, sides: Floats2) -> Floats:
        return np.empty(self._tallest * sides.shape[1])
