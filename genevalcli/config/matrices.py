"""Covariance matrices as users write them."""

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.config.document import dotted_key
from genevalcli.errors import Key, SettingError, counted

# Rounding that a matrix copied from a boundary fit may carry, on the scale of correlations.
ROUNDING = 1e-6


def checked_matrix(rows: list[list[float]], components: list[str], key: Key) -> Floats2:
    """A symmetric, positive semi-definite matrix, from a square or from a lower triangle."""
    size, name = len(components), dotted_key(key[1:])
    lengths = list(map(len, rows))
    if lengths == list(range(1, size + 1)):
        rows = [[rows[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
    elif lengths != [size] * size:
        wanted = "one number" if size == 1 else f"{size} rows of {size} numbers"
        raise SettingError(
            key,
            f"`{name}` has {counted(sum(lengths), 'number')} in {counted(len(rows), 'row')}. Give "
            f"{wanted}, for {', '.join(components)}.",
        )
    matrix = np.array(rows)
    if np.abs(matrix).max() > 1e200:
        raise SettingError(key, f"`{name}` is too large to compute with. Use other units.")
    deviations = np.sqrt(np.abs(np.diag(matrix)))
    units = np.outer(*2 * [np.where(deviations > 0, deviations, 1e-50)])
    uneven = np.abs(matrix - matrix.T) > ROUNDING * units
    if uneven.any():
        i, j = np.argwhere(uneven)[0]
        raise SettingError(
            key,
            f"`{name}` is not symmetric: {components[i]} with {components[j]} is both "
            f"{matrix[i, j]:g} and {matrix[j, i]:g}. Make them equal.",
        )
    if np.linalg.eigvalsh(matrix / units)[0] < -ROUNDING:
        raise SettingError(
            key,
            f"`{name}` is not a possible covariance matrix: its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.4g}, and none may be negative. Correct it, or "
            "estimate it with `method: reml`.",
        )
    return (matrix + matrix.T) / 2
