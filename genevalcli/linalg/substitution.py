"""Triangular solves with a supernodal factor."""

import numpy as np

from genevalcli.compiled import Floats, Floats2, helper, kernel
from genevalcli.linalg.lapack import NON_UNIT, PLAIN, RIGHT, TRANSPOSED, UPPER, dgemm, dtrsm
from genevalcli.linalg.panels import dot, narrow_dot, narrow_row, panel_shape
from genevalcli.linalg.small import add_row, short_loops
from genevalcli.linalg.symbolic import NARROW, Supernodes


@helper
def _substitute_narrow(
    supernodes: Supernodes, values: Floats, side: Floats, supernode: int, width: int, forward: bool
) -> None:
    short_loops()
    _, height, panel = panel_shape(supernodes, supernode)
    start, below = supernodes.starts[supernode], panel + width * width
    rows = supernodes.rows[supernodes.row_starts[supernode] :]
    own, block = side[start:], values[panel:]
    x, y, z = narrow_row(own, 0, width)
    if forward:
        x /= block[0]
        if width > 1:
            y = (y - block[width] * x) / block[width + 1]
        if width > 2:
            z = (z - block[6] * x - block[7] * y) / block[8]
        for i in range(height):
            side[np.uint32(rows[np.uint64(i)])] -= narrow_dot(
                values, below + i * width, width, x, y, z
            )
    else:
        for i in range(height):
            known, row = (
                side[np.uint32(rows[np.uint64(i)])],
                narrow_row(values, below + i * width, width),
            )
            x, y, z = x - known * row[0], y - known * row[1], z - known * row[2]
        if width > 2:
            z /= block[8]
            x, y = x - block[6] * z, y - block[7] * z
        if width > 1:
            y /= block[width + 1]
            x -= block[width] * y
        x /= block[0]
    for i in range(width):
        own[np.uint64(i)] = x if i == 0 else y if i == 1 else z


@helper
def _substitute_wide(
    supernodes: Supernodes, values: Floats, side: Floats, supernode: int, forward: bool
) -> None:
    width, height, panel = panel_shape(supernodes, supernode)
    start, base = supernodes.starts[supernode], supernodes.row_starts[supernode] - width
    for turn in range(width + height):
        i = turn if forward else width + height - 1 - turn
        row = np.uint64(start + i if i < width else supernodes.rows[np.uint64(base + i)])
        line = panel + i * width
        if forward:
            side[row] -= dot(values, line, side, start, min(i, width))
        if i < width:
            side[row] /= values[np.uint64(line + i)]
        if not forward:
            known = side[row]
            for j in range(min(i, width)):
                side[np.uint64(start + j)] -= known * values[np.uint64(line + j)]


@kernel
def substitute_vector(supernodes: Supernodes, values: Floats, side: Floats, forward: bool) -> None:
    """Solve with L, or with L' if not `forward`."""
    count = len(supernodes.starts) - 1
    for step in range(count):
        supernode = step if forward else count - 1 - step
        width = panel_shape(supernodes, supernode)[0]
        if width == 1:
            _substitute_narrow(supernodes, values, side, supernode, np.int64(1), forward)
        elif width == 2:
            _substitute_narrow(supernodes, values, side, supernode, np.int64(2), forward)
        elif width == NARROW:
            _substitute_narrow(supernodes, values, side, supernode, np.int64(NARROW), forward)
        else:
            _substitute_wide(supernodes, values, side, supernode, forward)


@kernel
def multiply_transposed(supernodes: Supernodes, values: Floats, side: Floats) -> None:
    """Replace a vector by L' times it."""
    short_loops()
    for supernode in range(len(supernodes.starts) - 1):
        width, height, panel = panel_shape(supernodes, supernode)
        start, base = supernodes.starts[supernode], supernodes.row_starts[supernode] - width
        for i in range(width + height):
            known = side[start + i if i < width else supernodes.rows[base + i]]
            for j in range(min(i, width)):
                side[np.uint64(start + j)] += known * values[np.uint64(panel + i * width + j)]
            if i < width:
                side[start + i] *= values[panel + i * width + i]


@helper
def _divide_row(sides: Floats2, row: int, pivot: float) -> None:
    short_loops()
    scale = 1 / pivot
    for side in range(sides.shape[1]):
        sides[np.uint64(row), side] *= scale


@kernel
def substitute(
    supernodes: Supernodes, values: Floats, sides: Floats2, room: Floats, forward: bool
) -> None:
    """The same for several columns."""
    short_loops()
    count, many = len(supernodes.starts) - 1, sides.shape[1]
    rows = supernodes.rows
    for step in range(count):
        supernode = step if forward else count - 1 - step
        width, height, panel = panel_shape(supernodes, supernode)
        start, base = supernodes.starts[supernode], supernodes.row_starts[supernode] - width
        if width < 8:
            for turn in range(width + height):
                i = turn if forward else width + height - 1 - turn
                row = start + i if i < width else rows[np.uint64(base + i)]
                line = panel + i * width
                if i < width and not forward:
                    _divide_row(sides, row, values[line + i])
                for j in range(min(i, width)):
                    changed, known = (row, start + j) if forward else (start + j, row)
                    add_row(sides, changed, -values[np.uint64(line + j)], sides, known)
                if i < width and forward:
                    _divide_row(sides, row, values[line + i])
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
