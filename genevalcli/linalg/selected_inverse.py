"""The entries of the inverse that lie in the pattern of a supernodal factor."""

import numpy as np

from genevalcli.compiled import Floats, Longs, helper, kernel
from genevalcli.linalg.lapack import (
    LEFT,
    NON_UNIT,
    PLAIN,
    TRANSPOSED,
    UPPER,
    dgemm,
    dpotri,
    dtrsm,
)
from genevalcli.linalg.panels import (
    CHUNK_ROWS,
    SCALAR_WORK,
    is_narrow,
    panel_shape,
    updated_panel,
)
from genevalcli.linalg.symbolic import Supernodes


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
def invert_panels(
    supernodes: Supernodes, values: Floats, chunk: Floats, ratio: Floats, chosen: Longs
) -> None:
    """Takahashi's recurrence. With J a supernode, R its rows and ratio = L_RJ L_JJ⁻¹:

    Z_RJ = -Z_RR ratio,    Z_JJ = (L_JJ L_JJ')⁻¹ - ratio' Z_RJ
    """
    links = supernodes.links
    failed = np.zeros(1, np.int32)
    for supernode in chosen[::-1]:
        width, height, panel = panel_shape(supernodes, supernode)
        below = panel + width * width
        for at in range(width * height):
            ratio[at] = values[np.uint64(below + at)]
            values[np.uint64(below + at)] = 0.0
        scalar = is_narrow(width, height)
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
            stop, stride, target = updated_panel(supernodes, supernode, first)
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
