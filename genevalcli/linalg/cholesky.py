"""Supernodal Cholesky factorisation, solves and the selected inverse, all in place.

Narrow supernodes use scalar loops and wide ones use BLAS and LAPACK. A row-major panel of L is a
column-major panel of L', so the Fortran calls work on upper triangles.
"""

from itertools import pairwise

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Ints, Longs, helper, kernel
from genevalcli.linalg.lapack import (
    LEFT,
    NON_UNIT,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    UPPER,
    dgemm,
    dpotrf,
    dpotri,
    dtrsm,
)
from genevalcli.linalg.schedule import schedule
from genevalcli.linalg.symbolic import Analysis, Supernodes, search
from genevalcli.machine import blas_threads, granted_threads, in_parallel

# Added to a diagonal entry, this holds its unknown at zero without changing the pattern.
PIN = 1e60
CHUNK_ROWS = 192
# Multiplications below which a call to BLAS costs more than it saves.
SCALAR_WORK = 400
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
            if not _factorise(*panels, chosen, pivoting, smallest_pivot, targets, *rows):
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
        _substitute(self.analysis.supernodes, self.values, permuted, self._room(permuted), True)
        return permuted

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        """For a vector, or for each column of a matrix."""
        permuted = self.forward(right_sides.reshape(len(right_sides), -1))
        _substitute(self.analysis.supernodes, self.values, permuted, self._room(permuted), False)
        return permuted.reshape(right_sides.shape)[self.analysis.position]

    def invert(self) -> None:
        """Replace L by the entries of the matrix's inverse that lie in the pattern of L."""
        analysis = self.analysis

        def run(chosen: Longs) -> None:
            ratio = np.empty((analysis.widths * analysis.heights)[chosen].max(initial=0))
            chunk = np.empty(CHUNK_ROWS * self._tallest)
            _invert(analysis.supernodes, self.values, chunk, ratio, chosen)

        with blas_threads(self._top_threads):
            run(self._top)
        in_parallel(run, self._schedule.subtrees)

    def entries(self, rows: Longs, columns: Longs) -> Floats:
        return self.values[self.analysis.locate(rows, columns)]

    def _room(self, sides: Floats2) -> Floats:
        return np.empty(self._tallest * sides.shape[1])


@helper
def _dot(values: Floats, this: int, that: int, length: int) -> float:
    total = 0.0
    for step in range(length):
        total += values[np.uint64(this + step)] * values[np.uint64(that + step)]
    return total


@helper
def _shape(supernodes: Supernodes, supernode: int) -> tuple[int, int, int]:
    """A panel's width, its rows below the diagonal block, and its place."""
    width = supernodes.starts[supernode + 1] - supernodes.starts[supernode]
    height = supernodes.row_starts[supernode + 1] - supernodes.row_starts[supernode]
    return width, height, supernodes.value_starts[supernode]


@helper
def _target(supernodes: Supernodes, supernode: int, first: int) -> tuple[int, int, int]:
    """The panel that owns row `first`: the end of the rows it owns, its width and its place."""
    base, end = supernodes.row_starts[supernode], supernodes.row_starts[supernode + 1]
    target = supernodes.owner[supernodes.rows[base + first]]
    stop = first + 1
    while base + stop < end and supernodes.rows[base + stop] < supernodes.starts[target + 1]:
        stop += 1
    width = supernodes.starts[target + 1] - supernodes.starts[target]
    return stop, width, supernodes.value_starts[target]


@helper
def _factorise_panel(
    values: Floats, width: int, height: int, panel: int, smallest: float, failed: Ints
) -> bool:
    scalar = width * width * (width + height) < SCALAR_WORK or width == 1
    if scalar or smallest > 0:
        for j in range(width):
            line = panel + j * width
            pivot = values[line + j] - _dot(values, line, line, j)
            if not pivot > smallest:
                if smallest == 0:
                    return False
                pivot = PIN
            values[line + j] = np.sqrt(pivot)
            scale = 1 / values[line + j]
            for i in range(j + 1, width + height if scalar else width):
                row = panel + i * width
                values[row + j] = (values[row + j] - _dot(values, row, line, j)) * scale
    else:
        dpotrf(UPPER, width, values[panel:], width, failed)
    if height and not scalar:
        dtrsm(
            LEFT, UPPER, TRANSPOSED, NON_UNIT, width, height,
            1.0, values[panel:], width, values[panel + width * width :], width,
        )  # fmt: skip
    return failed[0] == 0


@kernel
def _factorise(
    supernodes: Supernodes,
    values: Floats,
    chunk: Floats,
    chosen: Longs,
    pivoting: bool,
    smallest: float,
    targets: Flags,
    low: int,
    high: int,
) -> bool:
    """Factorise the chosen panels if `pivoting`, and update rows low to high of the `targets`."""
    links, rows = supernodes.links, supernodes.rows
    failed = np.zeros(1, np.int32)
    for supernode in chosen:
        width, height, panel = _shape(supernodes, supernode)
        below, base = panel + width * width, supernodes.row_starts[supernode]
        if pivoting and not _factorise_panel(values, width, height, panel, smallest, failed):
            return False

        begin = search(rows, base, base + height, low) - base if low else 0
        end = search(rows, base, base + height, high) - base
        first, link = 0, supernodes.link_starts[supernode]
        while first < end:
            stop, stride, target = _target(supernodes, supernode, first)
            link -= first
            last = end if targets[supernodes.owner[rows[base + first]]] else 0
            blas = width > 1 and width * (stop - first) * (height - first) > SCALAR_WORK
            for top in range(max(first, begin), last, CHUNK_ROWS):
                bottom = min(top + CHUNK_ROWS, last)
                columns = min(bottom, stop) - first
                if blas:
                    dgemm(
                        TRANSPOSED, PLAIN, columns, bottom - top, width,
                        1.0, values[below + first * width :], width,
                        values[below + top * width :], width, 0.0, chunk, columns,
                    )  # fmt: skip
                for i in range(top, bottom):
                    line = target + links[link + i] * stride
                    for j in range(first, min(i + 1, stop)):
                        if blas:
                            update = chunk[np.uint64((i - top) * columns + j - first)]
                        elif width == 1:
                            update = values[np.uint64(below + i)] * values[np.uint64(below + j)]
                        else:
                            update = _dot(values, below + i * width, below + j * width, width)
                        values[np.uint64(line + links[np.uint64(link + j)])] -= update
            link += height
            first = stop
    return True


@kernel
def _substitute(
    supernodes: Supernodes, values: Floats, sides: Floats2, room: Floats, forward: bool
) -> None:
    """Solve with L, or with L' if not `forward`."""
    count, many = len(supernodes.starts) - 1, sides.shape[1]
    rows = supernodes.rows
    for step in range(count):
        supernode = step if forward else count - 1 - step
        width, height, panel = _shape(supernodes, supernode)
        start, base = supernodes.starts[supernode], supernodes.row_starts[supernode] - width
        if width < 8:
            for turn in range(width + height):
                i = turn if forward else width + height - 1 - turn
                row = np.uint64(start + i if i < width else rows[base + i])
                if i < width and not forward:
                    for side in range(many):
                        sides[row, side] /= values[panel + i * width + i]
                for j in range(min(i, width)):
                    entry, column = values[panel + i * width + j], np.uint64(start + j)
                    changed, known = (row, column) if forward else (column, row)
                    for side in range(many):
                        sides[changed, side] -= entry * sides[known, side]
                if i < width and forward:
                    for side in range(many):
                        sides[row, side] /= values[panel + i * width + i]
            continue

        own, below = sides[start:], values[panel + width * width :]
        if not forward and height:
            for i in range(height):
                for side in range(many):
                    room[i * many + side] = sides[rows[base + width + i], side]
            dgemm(
                PLAIN, TRANSPOSED, many, width, height,
                -1.0, room, many, below, width, 1.0, own, many,
            )  # fmt: skip
        dtrsm(
            RIGHT, UPPER, PLAIN if forward else TRANSPOSED, NON_UNIT, many, width,
            1.0, values[panel:], width, own, many,
        )  # fmt: skip
        if forward and height:
            dgemm(PLAIN, PLAIN, many, height, width, 1.0, own, many, below, width, 0.0, room, many)
            for i in range(height):
                for side in range(many):
                    sides[rows[base + width + i], side] -= room[i * many + side]


@helper
def _invert_small_block(values: Floats, panel: int, width: int) -> None:
    """Replace a triangular factor by the lower triangle of (LL')⁻¹, as dpotri does."""
    for i in range(width):
        line = panel + i * width
        values[line + i] = 1 / values[line + i]
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total += values[line + k] * values[panel + k * width + j]
            values[line + j] = -total * values[line + i]
    for i in range(width):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, width):
                total += values[panel + k * width + i] * values[panel + k * width + j]
            values[panel + i * width + j] = total


@kernel
def _invert(
    supernodes: Supernodes, values: Floats, chunk: Floats, ratio: Floats, chosen: Longs
) -> None:
    """Takahashi's recurrence. With J a supernode, R its rows and ratio = L_RJ L_JJ⁻¹:

    Z_RJ = -Z_RR ratio,    Z_JJ = (L_JJ L_JJ')⁻¹ - ratio' Z_RJ
    """
    links = supernodes.links
    failed = np.zeros(1, np.int32)
    for supernode in chosen[::-1]:
        width, height, panel = _shape(supernodes, supernode)
        below = panel + width * width
        for at in range(width * height):
            ratio[at] = values[np.uint64(below + at)]
            values[np.uint64(below + at)] = 0.0
        scalar = width * width * (width + height) < SCALAR_WORK or width == 1
        if scalar:
            for j in range(width - 1, -1, -1):
                scale = 1 / values[panel + j * width + j]
                for i in range(height):
                    ratio[i * width + j] *= scale
                    for k in range(j):
                        ratio[i * width + k] -= ratio[i * width + j] * values[panel + j * width + k]
            _invert_small_block(values, panel, width)
        else:
            dtrsm(
                LEFT, UPPER, PLAIN, NON_UNIT, width, height,
                1.0, values[panel:], width, ratio, width,
            )  # fmt: skip
            dpotri(UPPER, width, values[panel:], width, failed)

        # Z_RR is taken as B + B', where B is its lower triangle with the diagonal halved.
        first, link = 0, supernodes.link_starts[supernode]
        while first < height:
            stop, stride, target = _target(supernodes, supernode, first)
            link -= first
            blas = width > 1 and width * (stop - first) * (height - first) > SCALAR_WORK
            for top in range(first, height, CHUNK_ROWS):
                bottom = min(top + CHUNK_ROWS, height)
                columns = min(bottom, stop) - first
                for i in range(top, bottom):
                    line = target + links[link + i] * stride
                    packed = (i - top) * columns - first
                    length = min(i + 1, stop)
                    for j in range(first, length):
                        place = np.uint64(line + links[np.uint64(link + j)])
                        chunk[np.uint64(packed + j)] = values[place]
                    if i < stop:
                        chunk[packed + i] /= 2
                    if blas:
                        for j in range(length, first + columns):
                            chunk[np.uint64(packed + j)] = 0.0
                        continue
                    for k in range(width):
                        total, own = 0.0, ratio[i * width + k]
                        for j in range(first, length):
                            entry = chunk[np.uint64(packed + j)]
                            total += entry * ratio[np.uint64(j * width + k)]
                            values[np.uint64(below + j * width + k)] -= entry * own
                        values[below + i * width + k] -= total
                if blas:
                    dgemm(
                        PLAIN, PLAIN, width, bottom - top, columns,
                        -1.0, ratio[first * width :], width, chunk, columns,
                        1.0, values[below + top * width :], width,
                    )  # fmt: skip
                    dgemm(
                        PLAIN, TRANSPOSED, width, columns, bottom - top,
                        -1.0, ratio[top * width :], width, chunk, columns,
                        1.0, values[below + first * width :], width,
                    )  # fmt: skip
            link += height
            first = stop

        if scalar:
            for i in range(width):
                for j in range(i + 1):
                    total = 0.0
                    for k in range(height):
                        total += ratio[k * width + i] * values[np.uint64(below + k * width + j)]
                    values[panel + i * width + j] -= total
        elif height:
            dgemm(
                PLAIN, TRANSPOSED, width, width, height,
                -1.0, ratio, width, values[below:], width, 1.0, values[panel:], width,
            )  # fmt: skip
