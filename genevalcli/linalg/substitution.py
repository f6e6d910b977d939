"""Triangular solves with a supernodal factor."""

import numpy as np

from genevalcli.compiled import Floats, Floats2, kernel
from genevalcli.linalg.lapack import (
    NON_UNIT,
    PLAIN,
    RIGHT,
    TRANSPOSED,
    UPPER,
    dgemm,
    dtrsm,
)
from genevalcli.linalg.panels import (
    panel_shape,
)
from genevalcli.linalg.symbolic import Supernodes


@kernel
def substitute(
    supernodes: Supernodes, values: Floats, sides: Floats2, room: Floats, forward: bool
) -> None:
    """Solve with L, or with L' if not `forward`."""
    count, many = len(supernodes.starts) - 1, sides.shape[1]
    rows = supernodes.rows
    for step in range(count):
        supernode = step if forward else count - 1 - step
        width, height, panel = panel_shape(supernodes, supernode)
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
