"""What the information matrix says: identifiability, boundaries and standard errors."""

import numpy as np
from scipy.linalg import null_space, orth

from genevalcli.compiled import Flags, Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.charts import chart_at
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.parameters import Block, Parameters
from genevalcli.errors import InputError, listing

# An eigenvalue of the scaled information below this is rounding error.
SINGULAR = 1e-10
# An eigenvalue this close to its floor is on it.
ON_FLOOR = 1e-8


def refuse_unidentified(likelihood: Likelihood, point: Point) -> None:
    """Stop if some mix of the parameters has no effect on the likelihood, whatever the data."""
    parameters = likelihood.parameters
    information, bound = likelihood.information(point)
    # A point with no special structure, so that only the model decides what a reduced rank allows.
    generator = np.random.default_rng(0)
    generic = parameters.truncated(point.theta + 0.1 * generator.normal(size=len(parameters)))
    tangents = chart_at(parameters, generic, np.zeros(len(parameters))).tangents
    directions = orth(tangents * parameters.unguided[:, None]) if tangents.size else tangents
    if not _confounded(information, bound, directions).any():
        return
    # Odd data can make the information singular by chance; random data cannot.
    for _ in range(max(len(one.components) for one in likelihood.model.covariances) + 1):
        more = likelihood.information(point, generator.normal(size=likelihood.design.shape))
        information, bound = information + more[0], bound + more[1]
    confounded = _confounded(information, bound, directions)
    names = [parameters.names[index] for index in np.flatnonzero(confounded)]
    if names:
        raise InputError(
            f"The model cannot be identified: the data do not determine {listing(names)}. "
            "Usual causes are a permanent effect with one record per animal, animals without "
            "relatives, and an effect that is both fixed and random. Remove an effect, or fix "
            "a variance with `hold` or `estimate: false`."
        )


def _confounded(information: Floats2, bound: Floats, directions: Floats2) -> Flags:
    """The parameters in any mix of the directions that has no information."""
    if not directions.size:
        return np.zeros(len(bound), bool)
    scale = np.sqrt(np.maximum(bound, 1e-12 * max(bound.max(), 1e-100)))
    basis = np.linalg.qr(directions * scale[:, None])[0]
    values, vectors = np.linalg.eigh(basis.T @ (information / np.outer(scale, scale)) @ basis)
    return np.linalg.norm(basis @ vectors[:, values < SINGULAR], axis=1) > 1e-3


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
