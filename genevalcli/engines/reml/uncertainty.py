"""What the information matrix says: identifiability, boundaries and standard errors."""

import numpy as np
from scipy.linalg import null_space

from genevalcli.compiled import Flags, Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.parameters import Block, Parameters
from genevalcli.errors import InputError, listing

# An eigenvalue of the scaled information below this is rounding error.
SINGULAR = 1e-10
# An eigenvalue this close to its floor is on it.
ON_FLOOR = 1e-8


def refuse_unidentified(
    likelihood: Likelihood, point: Point, information: Floats2, bound: Floats
) -> None:
    """Stop if some mix of the parameters has no effect on the likelihood, whatever the data."""
    parameters = likelihood.parameters
    if not _confounded(information, bound, parameters.informed).any():
        return
    # Odd data can make the information singular by chance; random data cannot.
    generator = np.random.default_rng(0)
    for _ in range(max(len(one.components) for one in likelihood.model.covariances) + 1):
        more = likelihood.information(point, generator.normal(size=likelihood.design.shape))
        information, bound = information + more[0], bound + more[1]
    names = [
        parameters.names[index]
        for index in np.flatnonzero(_confounded(information, bound, parameters.informed))
    ]
    if names:
        raise InputError(
            f"The model cannot be identified: the data do not determine {listing(names)}. "
            "Usual causes are a permanent effect with one record per animal, animals without "
            "relatives, and an effect that is both fixed and random. Remove an effect, or hold "
            "its variance with `estimate: false`."
        )


def _confounded(information: Floats2, bound: Floats, informed: Flags) -> Flags:
    scale = np.sqrt(np.maximum(bound[informed], 1e-300))
    values, vectors = np.linalg.eigh(
        information[np.ix_(informed, informed)] / np.outer(scale, scale)
    )
    confounded = np.zeros(len(informed), bool)
    confounded[informed] = np.linalg.norm(vectors[:, values < SINGULAR], axis=1) > 1e-3
    return confounded


def describe_optimum(parameters: Parameters, theta: Floats, information: Floats2) -> Variances:
    """The estimates. What is on the boundary is set exactly on it, and held for the errors."""
    matrices = parameters.matrices(theta)
    boundary = [np.zeros(matrix.shape, bool) for matrix in matrices]
    constraints = [np.eye(len(theta))[~parameters.informed]]
    for block in parameters.blocks:
        matrices[block.index], boundary[block.index], held = _settle(block, theta)
        constraints.append(np.zeros((len(held), len(theta))))
        constraints[-1][:, block.span] = held

    free = null_space(np.vstack(constraints), rcond=1e-8) if len(theta) else np.zeros((0, 0))
    values, vectors = np.linalg.eigh(free.T @ information @ free)
    # A direction without information has an unbounded error, which NaN passes on as "none".
    lengths = np.where(values > SINGULAR, values, np.nan) ** -0.5
    directions = (free @ vectors * lengths).T
    errors = [np.zeros((len(directions), *matrix.shape)) for matrix in matrices]
    for block in parameters.blocks:
        errors[block.index] = np.tensordot(directions[:, block.span], block.directions, 1)
    return Variances(matrices, boundary, errors)


def _settle(block: Block, theta: Floats) -> tuple[Floats2, np.ndarray, Floats2]:
    """A matrix without its floor, its entries at the boundary, and the changes that leave it."""
    matrix = block.matrix(theta)
    values, vectors = np.linalg.eigh(matrix)
    lost = values < block.covariance.floor + ON_FLOOR
    if not lost.any():
        return matrix, np.zeros(matrix.shape, bool), np.zeros((0, len(block.directions)))

    matrix = (vectors * np.where(lost, 0, values)) @ vectors.T
    vanished = np.diag(matrix) < ON_FLOOR
    boundary = vanished[:, None] | vanished[None, :]
    matrix[boundary] = 0
    null = vectors[:, lost]
    tied = (np.linalg.norm(null, axis=1) > 1e-6) & ~vanished
    boundary |= np.outer(tied, tied) & ~np.eye(len(matrix), dtype=bool)
    held = np.hstack(
        [
            (null.T @ block.directions @ null).reshape(len(block.directions), -1),
            block.directions[:, vanished].reshape(len(block.directions), -1),
        ]
    )
    return matrix, boundary & block.covariance.informed, held.T
