"""The entries of the inverse that lie in the pattern of a supernodal factor."""

import numpy as np

from genevalcli.compiled import Floats, Ints, Longs, helper, kernel
from genevalcli.linalg.lapack import LEFT, NON_UNIT, PLAIN, TRANSPOSED, UPPER, dgemm, dpotri, dtrsm
from genevalcli.linalg.panels import (
    MOST_CHUNK_ROWS,
    chunk_rows,
    is_small,
    narrow_row,
    narrow_subtract,
    panel_shape,
    updated_panel,
    updated_row,
)
from genevalcli.linalg.small import short_loops
from genevalcli.linalg.symbolic import NARROW, Supernodes


@helper
def _divide_by_loops(values: Floats, ratio: Floats, width: int, height: int, panel: int) -> None:
    """Move L_RJ L_JJ⁻¹ to `ratio`, and put the lower triangle of (L_JJ L_JJ')⁻¹ in its block."""
    short_loops()
    block, below = values[panel:], values[panel + width * width :]
    for i in range(width):
        line = i * width
        block[np.uint64(line + i)] = scale = 1 / block[np.uint64(line + i)]
        for j in range(i):
            total = 0.0
            for k in range(j, i):
                total += block[np.uint64(line + k)] * block[np.uint64(k * width + j)]
            block[np.uint64(line + j)] = -total * scale
    for i in range(height):
        for j in range(width):
            total = 0.0
            for k in range(j, width):
                total += below[np.uint64(i * width + k)] * block[np.uint64(k * width + j)]
            ratio[np.uint64(i * width + j)], below[np.uint64(i * width + j)] = total, 0.0
    for i in range(width):
        for j in range(i + 1):
            total = 0.0
            for k in range(i, width):
                total += block[np.uint64(k * width + i)] * block[np.uint64(k * width + j)]
            block[np.uint64(i * width + j)] = total


@helper
def _invert_narrow(
    supernodes: Supernodes, values: Floats, ratio: Floats, supernode: int, width: int
) -> None:
    short_loops()
    _, height, panel = panel_shape(supernodes, supernode)
    links, link, below = supernodes.links, supernodes.link_starts[supernode], panel + width * width
    _divide_by_loops(values, ratio, width, height, panel)
    first = 0
    while first < height:
        stop, stride, target = updated_panel(supernodes, supernode, first)
        link -= first
        for i in range(first, height):
            line, at = updated_row(links, link, i, stride, target)
            x, y, z = narrow_row(ratio, i * width, width)
            entry = values[np.uint64(line + links[np.uint64(at + i)])] if i < stop else 0.0
            sum_x, sum_y, sum_z = entry * x, entry * y, entry * z
            for j in range(first, min(i, stop)):
                entry = values[np.uint64(line + links[np.uint64(at + j)])]
                other = narrow_row(ratio, j * width, width)
                sum_x += entry * other[0]
                sum_y += entry * other[1]
                sum_z += entry * other[2]
                narrow_subtract(values, below + j * width, width, entry * x, entry * y, entry * z)
            narrow_subtract(values, below + i * width, width, sum_x, sum_y, sum_z)
        link += height
        first = stop
    for i in range(width):
        x = y = z = 0.0
        for k in range(height):
            entry, other = (
                ratio[np.uint64(k * width + i)],
                narrow_row(values, below + k * width, width),
            )
            x, y, z = x + entry * other[0], y + entry * other[1], z + entry * other[2]
        narrow_subtract(values, panel + i * width, i + 1, x, y, z)


@helper
def _invert_wide(
    supernodes: Supernodes,
    values: Floats,
    chunk: Floats,
    ratio: Floats,
    supernode: int,
    failed: Ints,
) -> None:
    short_loops()
    width, height, panel = panel_shape(supernodes, supernode)
    links, link, below = supernodes.links, supernodes.link_starts[supernode], panel + width * width
    if is_small(width, height):
        _divide_by_loops(values, ratio, width, height, panel)
    else:
        for at in range(width * height):
            ratio[np.uint64(at)], values[np.uint64(below + at)] = values[np.uint64(below + at)], 0.0
        dtrsm(
            LEFT, UPPER, PLAIN, NON_UNIT, width, height, 1.0, values[panel:], width, ratio, width
        )  # fmt: skip
        dpotri(UPPER, width, values[panel:], width, failed)

    # A chunk is some rows of Z_RR's lower triangle. Its square end is made whole, and the part
    # before that also stands for its mirror image.
    first = 0
    while first < height:
        stop, stride, target = updated_panel(supernodes, supernode, first)
        link -= first
        top = first
        while top < height:
            bottom = min(top + chunk_rows(width), stop if top < stop else height)
            count, mirrored = min(bottom, stop) - first, min(top, stop) - first
            for i in range(top, bottom):
                line, at = updated_row(links, link, i, stride, target)
                own = (i - top) * count - first
                for j in range(first, min(i + 1, stop)):
                    chunk[np.uint64(own + j)] = values[np.uint64(line + links[np.uint64(at + j)])]
                for j in range(top, min(i, stop)):
                    chunk[np.uint64((j - top) * count + i - first)] = chunk[np.uint64(own + j)]
            dgemm(
                PLAIN, PLAIN, width, bottom - top, count,
                -1.0, ratio[first * width :], width, chunk, count,
                1.0, values[below + top * width :], width,
            )  # fmt: skip
            if mirrored:
                dgemm(
                    PLAIN, TRANSPOSED, width, mirrored, bottom - top,
                    -1.0, ratio[top * width :], width, chunk, count,
                    1.0, values[below + first * width :], width,
                )  # fmt: skip
            top = bottom
        link += height
        first = stop

    # Only the lower triangle is wanted, so this goes by strips.
    for top in range(0, width if height else 0, MOST_CHUNK_ROWS):
        bottom = min(top + MOST_CHUNK_ROWS, width)
        dgemm(
            PLAIN, TRANSPOSED, bottom, bottom - top, height,
            -1.0, ratio, width, values[below + top :], width,
            1.0, values[panel + top * width :], width,
        )  # fmt: skip


@kernel
def invert_panels(
    supernodes: Supernodes, values: Floats, chunk: Floats, ratio: Floats, chosen: Longs
) -> None:
    """Takahashi's recurrence. With J a supernode, R its rows and ratio = L_RJ L_JJ⁻¹:

    Z_RJ = -Z_RR ratio,    Z_JJ = (L_JJ L_JJ')⁻¹ - ratio' Z_RJ
    """
    failed = np.zeros(1, np.int32)
    for supernode in chosen[::-1]:
        width = panel_shape(supernodes, supernode)[0]
        if width == 1:
            _invert_narrow(supernodes, values, ratio, supernode, np.int64(1))
        elif width == 2:
            _invert_narrow(supernodes, values, ratio, supernode, np.int64(2))
        elif width == NARROW:
            _invert_narrow(supernodes, values, ratio, supernode, np.int64(NARROW))
        else:
            _invert_wide(supernodes, values, chunk, ratio, supernode, failed)
