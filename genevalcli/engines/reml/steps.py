"""Newton steps that keep every covariance matrix positive semi-definite."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.charts import Chart
from genevalcli.linalg.tiny import eigh, identity

# The barrier's last weight, relative to the largest curvature. It leaves an eigenvalue whose
# bound is active about this far above its floor.
FINAL_BARRIER = 1e-13


def positive_definite(information: Floats2) -> Floats2:
    """The information, raised just enough to be inverted."""
    scale = np.sqrt(np.maximum(np.abs(np.diag(information)), 1e-8))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    return (vectors * np.maximum(np.abs(values), 1e-10)) @ vectors.T * np.outer(scale, scale)


def excess_curvature(average: Floats2, fisher: Floats2) -> Floats2:
    """What the true curvature, twice the average information less Fisher's, adds to the former.

    It may take away half at most, since a parameter that few data bear on has a noisy estimate.
    """
    root = np.linalg.cholesky(positive_definite(average))
    whitening = np.linalg.inv(root)
    values, vectors = np.linalg.eigh(whitening @ (average - fisher) @ whitening.T)
    return (root @ vectors * np.maximum(values, -0.5)) @ (root @ vectors).T


def with_secants(curvature: Floats2, secants: Sequence[tuple[Floats, Floats]]) -> Floats2:
    """BFGS corrections from recent steps and the falls in gradient over them.

    The average information is not the true curvature, so alone it converges only linearly.
    """
    for step, fall in secants:
        predicted = curvature @ step
        expected, seen = step @ predicted, step @ fall
        if seen < 0.05 * expected:  # Powell's damping keeps the matrix positive definite.
            share = 0.95 * expected / (expected - seen)
            fall = share * fall + (1 - share) * predicted
            seen = step @ fall
        if 0 < seen < 20 * expected:
            curvature = curvature - np.outer(predicted, predicted) / expected
            curvature = curvature + np.outer(fall, fall) / seen
    return positive_definite(curvature)


def newton_step(chart: Chart, score: Floats, curvature: Floats2) -> tuple[Floats, bool]:
    """The step that maximises the quadratic model of l, and whether a bound holds it back.

    A bounded step is found by an interior-point method on the model, which costs no evaluation
    of l. It lands on the boundary, moves along it and leaves it, all by the same rule.
    """
    root = np.linalg.cholesky(curvature).T
    target = solve_triangular(root, score, trans="T")
    step = solve_triangular(root, target)
    if chart.allows(step):
        return step, False

    step = chart.inward
    weight = max(float(np.sum((root @ step - target) ** 2)), 1e-6)
    final = FINAL_BARRIER * min(max(np.diag(curvature).max(), 1.0), 1e4)
    while True:
        for _ in range(50):
            move, decrement = _barrier_move(chart, step, root, target - root @ step, weight, 1.0)
            move /= 1 + decrement if decrement > 0.5 else 1
            if not chart.allows(step + move):  # Rounding has the last word.
                return step, True
            step = step + move
            if decrement < (0.3 if weight > final else 1e-2):
                break
        # Far from the optimum, a step that captures nearly all of the gain will do.
        if weight <= max(final, 1e-5 * float(score @ step)):
            return step, True
        # Follow the path's tangent as far as half of the slack that it aims for survives.
        for share in (0.01, 0.1, 0.3):
            move, _ = _barrier_move(chart, step, root, target - root @ step, weight, share)
            if chart.allows(step + move / (1 - share / 2)):
                step = step + move
                break
        weight *= share


def _barrier_move(
    chart: Chart, step: Floats, root: Floats2, remainder: Floats, weight: float, share: float
) -> tuple[Floats, float]:
    """Newton's move on |root d - remainder|² / 2 - weight log det(slack), and its decrement.

    A `share` below 1 aims at the optimum for that share of the weight.
    It is solved as least squares, since the normal equations would square a huge condition number.
    """
    rows, sides = [root / np.sqrt(weight)], [remainder / np.sqrt(weight)]
    for cone in chart.cones:
        values, vectors = eigh(cone.at(step))
        whitening = vectors / np.sqrt(np.maximum(values, 1e-30))
        whitened = whitening.T @ cone.directions @ whitening
        rows.append(np.zeros((len(values) ** 2, len(step))))
        rows[-1][:, cone.span] = whitened.reshape(len(whitened), -1).T
        sides.append(share * identity(len(values)).ravel())
    triangle = np.linalg.qr(np.column_stack([np.vstack(rows), np.concatenate(sides)]), mode="r")
    projected = triangle[: len(step), -1]
    move = solve_triangular(triangle[: len(step), :-1], projected, check_finite=False)
    return move, float(np.linalg.norm(projected))


def anderson_step(history: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Extrapolate a fixed-point iteration from its recent points and their updates."""
    points, updates = (np.array(side) for side in zip(*history, strict=True))
    changes = updates - points
    weights = np.linalg.lstsq(np.diff(changes, axis=0).T, changes[-1], rcond=1e-10)[0]
    return updates[-1] - weights @ np.diff(updates, axis=0)
