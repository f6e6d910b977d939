"""For matrices among a few traits, on which NumPy's overhead outweighs its work.

The samplers make these calls in every round.
"""

from functools import cache

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3


def eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As NumPy's, but for one trait the results are views and must not be changed."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0], identity(1).reshape([1] * matrices.ndim)
    return np.linalg.eigh(matrices)


def weighted_sum(weights: Floats, matrices: Floats3) -> Floats2:
    return (weights @ matrices.reshape(len(matrices), -1)).reshape(matrices.shape[1:])


@cache
def identity(size: int) -> Floats2:
    matrix = np.eye(size)
    matrix.flags.writeable = False
    return matrix
