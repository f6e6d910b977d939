"""The right-looking supernodal Cholesky factorisation."""

import numpy as np

from genevalcli.compiled import Flags, Floats, Ints, Longs, helper, kernel
from genevalcli.linalg.lapack import (
    LEFT,
    NON_UNIT,
    PLAIN,
    TRANSPOSED,
    UPPER,
    dgemm,
    dpotrf,
    dtrsm,
)
from genevalcli.linalg.panels import (
    CHUNK_ROWS,
    PIN,
    SCALAR_WORK,
    is_narrow,
    panel_shape,
    updated_panel,
)
from genevalcli.linalg.symbolic import Supernodes, search


@helper
def _dot(values: Floats, this: int, that: int, length: int) -> float:
    total = 0.0
    for step in range(length):
        total += values[np.uint64(this + step)] * values[np.uint64(that + step)]
    return total


@helper
def _factorise_panel(
    values: Floats, width: int, height: int, panel: int, smallest: float, failed: Ints
) -> bool:
    scalar = is_narrow(width, height)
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
def factorise_panels(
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
        width, height, panel = panel_shape(supernodes, supernode)
        below, base = panel + width * width, supernodes.row_starts[supernode]
        if pivoting and not _factorise_panel(values, width, height, panel, smallest, failed):
            return False

        begin = search(rows, base, base + height, low) - base if low else 0
        end = search(rows, base, base + height, high) - base
        first, link = 0, supernodes.link_starts[supernode]
        while first < end:
            stop, stride, target = updated_panel(supernodes, supernode, first)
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
