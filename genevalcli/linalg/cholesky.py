"""A sparse Cholesky factor: factorise, solve and invert, in place and on several threads."""

from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import numpy as np

from genevalcli.compiled import Flags, Floats, Longs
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
    """One array that holds in turn a matrix's lower triangle, its factor and its inverse.

    With `threads=1` it starts no thread and leaves BLAS's settings alone, so that several threads
    can each work on a factor of their own. They may share the analysis.
    """

    def __init__(self, analysis: Analysis, threads: int | None = None) -> None:
        threads = threads or granted_threads.get()
        self.analysis = analysis
        self.values = np.zeros(analysis.stored)
        equations = np.arange(len(analysis.position))
        self.diagonal_places = analysis.locate(equations, equations)
        self._tallest = int(analysis.heights.max())
        self._schedule = schedule(analysis, threads)
        self._top = np.flatnonzero(self._schedule.shared)
        self._top_threads = threads if analysis.widths.max() > THREADED_WIDTH else 1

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
        with self._top_blas():
            run(self._top, True, shared, everything)

    def forward(self, right_sides: np.ndarray) -> np.ndarray:
        """L⁻¹P times a vector, or each column of a matrix. Rows come in the factor's order."""
        permuted = np.empty(right_sides.shape)
        permuted[self.analysis.position] = right_sides
        return self._substitute(permuted, forward=True)

    def backward(self, halves: np.ndarray) -> np.ndarray:
        """P'L'⁻¹ times them. Of standard normals, that is a draw with covariance C⁻¹."""
        return self._substitute(np.array(halves, float, order="C"), False)[self.analysis.position]

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        return self.backward(self.forward(right_sides))

    def invert(self) -> None:
        """Replace L by the entries of the matrix's inverse that lie in the pattern of L."""
        analysis = self.analysis

        def run(chosen: Longs) -> None:
            ratio = np.empty((analysis.widths * analysis.heights)[chosen].max(initial=0))
            chunk = np.empty(CHUNK_ROWS * self._tallest)
            invert_panels(analysis.supernodes, self.values, chunk, ratio, chosen)

        with self._top_blas():
            run(self._top)
        in_parallel(run, self._schedule.subtrees)

    def entries(self, rows: Longs, columns: Longs) -> Floats:
        return self.values[self.analysis.locate(rows, columns)]

    def _substitute(self, sides: np.ndarray, forward: bool) -> np.ndarray:
        if sides.size:
            columns = sides.reshape(len(sides), -1)
            room = np.empty(self._tallest * columns.shape[1])
            substitute(self.analysis.supernodes, self.values, columns, room, forward)
        return sides

    def _top_blas(self) -> AbstractContextManager[object]:
        return blas_threads(self._top_threads) if self._top_threads > 1 else nullcontext()
