"""The right-looking supernodal Cholesky factorisation."""

import numpy as np

from genevalcli.compiled import Floats, Ints, Longs, helper, kernel
from genevalcli.linalg.lapack import LEFT, NON_UNIT, PLAIN, TRANSPOSED, UPPER, dgemm, dpotrf, dtrsm
from genevalcli.linalg.panels import (
    PIN,
    chunk_rows,
    dot,
    is_small,
    narrow_dot,
    narrow_row,
    panel_shape,
    updated_panel,
    updated_row,
)
from genevalcli.linalg.small import short_loops
from genevalcli.linalg.symbolic import NARROW, Supernodes, search


@helper
def _factorise_by_loops(values: Floats, width: int, rows: int, panel: int, smallest: float) -> bool:
    short_loops()
    for j in range(width):
        line = panel + j * width
        pivot = values[np.uint64(line + j)] - dot(values, line, values, line, j)
        if not pivot > smallest:
            if smallest == 0:
                return False
            pivot = PIN
        values[np.uint64(line + j)] = np.sqrt(pivot)
        scale = 1 / np.sqrt(pivot)
        for i in range(j + 1, rows):
            at = np.uint64(panel + i * width + j)
            values[at] = (values[at] - dot(values, panel + i * width, values, line, j)) * scale
    return True


@helper
def _factorise_wide(
    values: Floats, width: int, height: int, panel: int, smallest: float, failed: Ints
) -> bool:
    small = is_small(width, height)
    if not (small or smallest > 0):
        dpotrf(UPPER, width, values[panel:], width, failed)
    elif not _factorise_by_loops(values, width, width + height * small, panel, smallest):
        return False
    if height and not small:
        dtrsm(
            LEFT, UPPER, TRANSPOSED, NON_UNIT, width, height,
            1.0, values[panel:], width, values[panel + width * width :], width,
        )  # fmt: skip
    return failed[0] == 0


@helper
def _update(
    supernodes: Supernodes,
    values: Floats,
    chunk: Floats,
    supernode: int,
    narrow: int,
    columns: tuple[int, int],
    rows: tuple[int, int],
) -> None:
    """Subtract a part of L_R L_R' from later panels. `narrow` is the width, or 0 for BLAS."""
    short_loops()
    width, height, panel = panel_shape(supernodes, supernode)
    links, link, below = supernodes.links, supernodes.link_starts[supernode], panel + width * width
    first = 0
    while first < min(columns[1], rows[1]):
        stop, stride, target = updated_panel(supernodes, supernode, first)
        link -= first
        left, right = max(first, columns[0]), min(stop, columns[1])
        top = max(left, rows[0]) if left < right else height
        while top < rows[1]:
            bottom = rows[1] if narrow else min(top + chunk_rows(width), rows[1])
            count = min(bottom, right) - left
            if not narrow:
                dgemm(
                    TRANSPOSED, PLAIN, count, bottom - top, width,
                    1.0, values[below + left * width :], width,
                    values[below + top * width :], width, 0.0, chunk, count,
                )  # fmt: skip
            for i in range(top, bottom):
                line, at = updated_row(links, link, i, stride, target)
                own = (i - top) * count - left
                x, y, z = narrow_row(values, below + i * narrow, narrow)
                for j in range(left, min(i + 1, right)):
                    if narrow:
                        update = narrow_dot(values, below + j * narrow, narrow, x, y, z)
                    else:
                        update = chunk[np.uint64(own + j)]
                    values[np.uint64(line + links[np.uint64(at + j)])] -= update
            top = bottom
        link += height
        first = stop


@kernel
def factorise_panels(
    supernodes: Supernodes,
    values: Floats,
    chunk: Floats,
    chosen: Longs,
    private_rows: Ints,
    pivoting: bool,
    smallest: float,
    private: bool,
    low: int,
    high: int,
) -> bool:
    """Factorise the chosen panels if `pivoting`, and update rows low to high of later ones.

    Those are the panels of each one's first `private_rows` if `private`, or else of the rest.
    """
    failed = np.zeros(1, np.int32)
    for supernode in chosen:
        width, height, panel = panel_shape(supernodes, supernode)
        if pivoting:
            if width == 1:
                sound = _factorise_by_loops(values, np.int64(1), 1 + height, panel, smallest)
            elif width == 2:
                sound = _factorise_by_loops(values, np.int64(2), 2 + height, panel, smallest)
            elif width == NARROW:
                sound = _factorise_by_loops(
                    values, np.int64(NARROW), NARROW + height, panel, smallest
                )
            else:
                sound = _factorise_wide(values, width, height, panel, smallest, failed)
            if not sound:
                return False

        base, split = supernodes.row_starts[supernode], np.int64(private_rows[supernode])
        columns, rows = (0, split) if private else (split, height), (0, height)
        if not pivoting:
            begin = search(supernodes.rows, base + split, base + height, low)
            rows = begin - base, search(supernodes.rows, begin, base + height, high) - base
        if width == 1:
            _update(supernodes, values, chunk, supernode, np.int64(1), columns, rows)
        elif width == 2:
            _update(supernodes, values, chunk, supernode, np.int64(2), columns, rows)
        elif width == NARROW:
            _update(supernodes, values, chunk, supernode, np.int64(NARROW), columns, rows)
        else:
            _update(supernodes, values, chunk, supernode, np.int64(0), columns, rows)
    return True
