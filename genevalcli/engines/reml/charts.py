"""The directions in which a step may go from a point, and the bounds on it."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.reml.parameters import Block, Parameters
from genevalcli.linalg.tiny import weighted_sum


@dataclass(frozen=True)
class Cone:
    """`slack` plus a span of the step times `directions` must stay positive semi-definite."""

    slack: Floats2
    directions: Floats3
    span: slice

    def at(self, step: Floats) -> Floats2:
        return self.slack + weighted_sum(step[self.span], self.directions)


@dataclass(frozen=True)
class Chart:
    """Local coordinates. They are the parameters themselves, except where a rank is reduced."""

    tangents: Floats2  # by parameter and coordinate
    bending: Floats2  # what the constraint's own curvature adds to that of -l
    cones: list[Cone]
    inward: Floats  # a step that is strictly inside the cones

    def allows(self, step: Floats) -> bool:
        return all(np.linalg.eigvalsh(cone.at(step))[0] > 0 for cone in self.cones)


def chart_at(parameters: Parameters, theta: Floats, score: Floats, reduced: bool = True) -> Chart:
    tangents, bendings, cones, inward = [np.zeros((0, 0))], [np.zeros((0, 0))], [], [np.zeros(0)]
    for block in parameters.blocks:
        first = sum(map(len, bendings))
        if reduced and block.covariance.rank:
            tangent, bending, slack, directions = _of_reduced_rank(block, theta, score)
            step = 0.01 * np.trace(directions, axis1=1, axis2=2)
        else:
            count = len(block.directions)
            tangent, bending = np.eye(count), np.zeros((count, count))
            slack, directions = block.slack(theta), block.among_live(block.directions)
            # The starting values are well inside, so a little of them leads any point in.
            step = 0.01 * (parameters.start - theta)[block.span]
        tangents.append(tangent)
        bendings.append(bending)
        cones.append(Cone(slack, directions, slice(first, first + len(bending))))
        inward.append(step)
    for room in parameters.room(theta).T:
        first = sum(map(len, bendings))
        tangents.append(np.ones((1, 1)))
        bendings.append(np.zeros((1, 1)))
        cones.append(Cone(np.diag(room), np.diag([1.0, -1.0])[None], slice(first, first + 1)))
    inward.append(0.01 * (parameters.start - theta)[parameters.scalars])
    return Chart(block_diag(*tangents), block_diag(*bendings), cones, np.concatenate(inward))


def _of_reduced_rank(
    block: Block, theta: Floats, score: Floats
) -> tuple[Floats2, Floats2, Floats2, Floats3]:
    """In its eigenvectors the matrix moves as [[S + A, B'], [B, B (S + A)⁻¹ B']].

    The coordinates are the entries of A and B. The corner is of second order, and bends the path.
    """
    rank, floor = block.covariance.rank or 0, block.covariance.floor
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(block.matrix(theta)))
    weights = score[block.span] / block.directions.sum(axis=(1, 2))
    gradient = weighted_sum(weights, block.directions)
    # If the rank has fallen further, the spare places go to the directions that gain most.
    used = min(rank, int(np.count_nonzero(values > floor + 1e-8)))
    spare = vectors[:, used:]
    vectors[:, used:] = spare @ np.linalg.eigh(-spare.T @ gradient @ spare)[1]
    values[used:] = floor

    rows, columns = np.triu_indices(len(values))
    kept = (rows < used) | (columns < rank)
    rows, columns = rows[kept], columns[kept]
    units = np.zeros((len(rows), len(values), len(values)))
    units[np.arange(len(rows)), rows, columns] = units[np.arange(len(rows)), columns, rows] = 1
    corner = (vectors.T @ gradient @ vectors)[np.ix_(columns, columns)]
    turning = np.outer(columns >= rank, columns >= rank) & np.equal.outer(rows, rows)
    bending = -2 * corner * turning / values[rows]
    tangent = block.entries(vectors @ units @ vectors.T).T
    return tangent, bending, np.diag(values[:rank] - floor), units[:, :rank, :rank]
