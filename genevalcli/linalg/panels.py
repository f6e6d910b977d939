"""What the kernels on a supernodal factor share.

Narrow supernodes use scalar loops and wide ones use BLAS and LAPACK. A row-major panel of L is a
column-major panel of L', so the Fortran calls work on upper triangles.
"""

import numpy as np

from genevalcli.compiled import Floats, Indices, helper
from genevalcli.linalg.symbolic import NARROW, Supernodes, search

# Added to a diagonal entry, this holds its unknown at zero without changing the pattern.
PIN = 1e60
MOST_CHUNK_ROWS = 512
# Multiplications below which a call to LAPACK costs more than it saves.
SCALAR_WORK = 1000


@helper
def is_small(width: int, height: int) -> bool:
    return width <= NARROW or width * width * (width + height) < SCALAR_WORK


@helper
def chunk_rows(width: int) -> int:
    """Of an update that are taken at once: few enough to stay in cache, enough for BLAS."""
    return min(max(2 * width, 48), MOST_CHUNK_ROWS)


@helper
def panel_shape(supernodes: Supernodes, supernode: int) -> tuple[int, int, int]:
    """A panel's width, its rows below the diagonal block, and its place."""
    width = supernodes.starts[supernode + 1] - supernodes.starts[supernode]
    height = supernodes.row_starts[supernode + 1] - supernodes.row_starts[supernode]
    return width, height, supernodes.value_starts[supernode]


@helper
def updated_panel(supernodes: Supernodes, supernode: int, first: int) -> tuple[int, int, int]:
    """The panel that owns row `first`: the end of the rows it owns, its width and its place.

    A supernode that lists its places updates all panels as one, of width 0.
    """
    base, end = supernodes.row_starts[supernode], supernodes.row_starts[supernode + 1]
    if end - base <= supernodes.listed_height:
        return end - base, 0, 0
    target = supernodes.owner[supernodes.rows[base + first]]
    stop = search(supernodes.rows, base + first + 1, end, supernodes.starts[target + 1]) - base
    width = supernodes.starts[target + 1] - supernodes.starts[target]
    return stop, width, supernodes.value_starts[target]


@helper
def updated_row(links: Indices, link: int, row: int, stride: int, target: int) -> tuple[int, int]:
    """Entry j of a row of an update lies at the first of these plus links[the second + j]."""
    if stride == 0:
        return 0, link + row * (row + 1) // 2
    return target + links[np.uint64(link + row)] * stride, link


@helper
def dot(left: Floats, this: int, right: Floats, that: int, length: int) -> float:
    total = 0.0
    for step in range(length):
        total += left[np.uint64(this + step)] * right[np.uint64(that + step)]
    return total


@helper
def narrow_row(values: Floats, at: int, width: int) -> tuple[float, float, float]:
    """A row of a narrow panel, to be held in registers."""
    x = values[np.uint64(at)] if width > 0 else 0.0
    y = values[np.uint64(at + 1)] if width > 1 else 0.0
    return x, y, values[np.uint64(at + 2)] if width > 2 else 0.0


@helper
def narrow_dot(values: Floats, at: int, width: int, x: float, y: float, z: float) -> float:
    total = x * values[np.uint64(at)]
    if width > 1:
        total += y * values[np.uint64(at + 1)]
    if width > 2:
        total += z * values[np.uint64(at + 2)]
    return total


@helper
def narrow_subtract(values: Floats, at: int, width: int, x: float, y: float, z: float) -> None:
    values[np.uint64(at)] -= x
    if width > 1:
        values[np.uint64(at + 1)] -= y
    if width > 2:
        values[np.uint64(at + 2)] -= z
