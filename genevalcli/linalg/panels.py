"""What the kernels on a supernodal factor share.

Narrow supernodes use scalar loops and wide ones use BLAS and LAPACK. A row-major panel of L is a
column-major panel of L', so the Fortran calls work on upper triangles.
"""

from genevalcli.compiled import helper
from genevalcli.linalg.symbolic import Supernodes

# Added to a diagonal entry, this holds its unknown at zero without changing the pattern.
PIN = 1e60
CHUNK_ROWS = 192
# Multiplications below which a call to BLAS costs more than it saves.
SCALAR_WORK = 400


@helper
def is_narrow(width: int, height: int) -> bool:
    return width == 1 or width * width * (width + height) < SCALAR_WORK


@helper
def panel_shape(supernodes: Supernodes, supernode: int) -> tuple[int, int, int]:
    """A panel's width, its rows below the diagonal block, and its place."""
    width = supernodes.starts[supernode + 1] - supernodes.starts[supernode]
    height = supernodes.row_starts[supernode + 1] - supernodes.row_starts[supernode]
    return width, height, supernodes.value_starts[supernode]


@helper
def updated_panel(supernodes: Supernodes, supernode: int, first: int) -> tuple[int, int, int]:
    """The panel that owns row `first`: the end of the rows it owns, its width and its place."""
    base, end = supernodes.row_starts[supernode], supernodes.row_starts[supernode + 1]
    target = supernodes.owner[supernodes.rows[base + first]]
    stop = first + 1
    while base + stop < end and supernodes.rows[base + stop] < supernodes.starts[target + 1]:
        stop += 1
    width = supernodes.starts[target + 1] - supernodes.starts[target]
    return stop, width, supernodes.value_starts[target]
