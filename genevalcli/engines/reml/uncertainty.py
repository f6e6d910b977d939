"""What the information matrix says at the optimum: boundaries and standard errors."""

from itertools import repeat

import numpy as np
from scipy.linalg import null_space

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.parameters import Block, Parameters
from genevalcli.model.form import SERIAL

# An eigenvalue of the scaled information below this is rounding error.
SINGULAR = 1e-10
# An eigenvalue this close to its floor is on it.
ON_FLOOR = 1e-8


def describe_optimum(parameters: Parameters, theta: Floats, information: Floats2) -> Variances:
    """The estimates. What is on the boundary is set exactly on it, and held for the errors."""
    matrices = parameters.matrices(theta)
    boundary = [np.zeros(matrix.shape, bool) for matrix in matrices]
    constraints = [np.eye(len(theta))[~parameters.informed]]
    for block in parameters.blocks:
        matrices[block.index], boundary[block.index], held = _settle(block, theta)
        constraints.append(np.zeros((len(held), len(theta))))
        constraints[-1][:, block.span] = held
    on_bound = (parameters.room(theta) < ON_FLOOR * (1 + np.abs(parameters.bounds))).any(axis=0)
    constraints.append(np.eye(len(theta))[parameters.scalars][on_bound])
    settled = theta.copy()
    scalars = settled[parameters.scalars]
    scalars[on_bound & (np.abs(scalars) < 2 * ON_FLOOR)] = 0

    free = null_space(np.vstack(constraints), rcond=1e-8) if len(theta) else np.zeros((0, 0))
    values, vectors = np.linalg.eigh(free.T @ information @ free)
    # A direction without information has an unbounded error, which NaN passes on as "none".
    lengths = np.where(values > SINGULAR, values, np.nan) ** -0.5
    directions = (free @ vectors * lengths).T
    errors = [np.zeros((len(directions), *matrix.shape)) for matrix in matrices]
    for block in parameters.blocks:
        errors[block.index] = np.tensordot(directions[:, block.span], block.directions, 1)
    named, named_errors = parameters.named(settled), parameters.named(directions, held=False)
    return Variances(matrices, boundary, errors, named=named, named_errors=named_errors)


def standard_directions(parameters: Parameters, variances: Variances) -> Floats2:
    """The directions of the estimates' error, by parameter."""
    assert variances.errors
    serial = variances.named_errors.get(SERIAL, repeat(None))
    pairs = zip(zip(*variances.errors, strict=True), serial, strict=False)
    directions = np.array([parameters.vector(list(matrices), own) for matrices, own in pairs])
    return np.nan_to_num(directions.reshape(len(variances.errors[0]), len(parameters)))


def _settle(block: Block, theta: Floats) -> tuple[Floats2, np.ndarray, Floats2]:
    """A matrix without its floor, its entries at the boundary, and the changes that leave it."""
    covariance, matrix = block.covariance, block.matrix(theta)
    values, vectors = np.linalg.eigh(matrix)
    lost = values < covariance.floor + ON_FLOOR
    if not lost.any():
        return matrix, np.zeros(matrix.shape, bool), np.zeros((0, len(block.directions)))

    matrix = np.where(covariance.free, (vectors * np.where(lost, 0, values)) @ vectors.T, matrix)
    vanished = np.diag(matrix) < ON_FLOOR
    matrix[vanished] = matrix[:, vanished] = 0
    null = vectors[:, lost]
    held = np.hstack(
        [
            (null.T @ block.directions @ null).reshape(len(block.directions), -1),
            block.directions[:, vanished].reshape(len(block.directions), -1),
        ]
    )

    basis = covariance.basis / np.linalg.norm(covariance.basis, axis=1, keepdims=True)
    gone = np.abs(basis) @ ~vanished == 0
    boundary = gone[:, None] | gone[None, :]
    # A rank that was asked for is no boundary, unless the fit lost more.
    if lost.sum() > len(matrix) - (covariance.rank or len(matrix)):
        tied = (np.linalg.norm(np.linalg.solve(basis.T, null), axis=1) > 1e-6) & ~gone
        boundary |= np.outer(tied, tied) & ~np.eye(len(matrix), dtype=bool)
    return matrix, boundary & covariance.informed & covariance.free, held.T
