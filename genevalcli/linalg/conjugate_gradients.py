"""Preconditioned conjugate gradients that stop on the error, not on the residual."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints, State
from genevalcli.compiled import Floats, kernel

Operator = Callable[[Floats], Floats]
PART = "solver"


@dataclass(frozen=True)
class Solution:
    values: Floats
    iterations: int
    error: float  # estimated bound on sqrt(e'Ce), where e is the error of `values`
    converged: bool


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    right_side: Floats,
    *,
    tolerance: float,
    max_iterations: int,
    report: Callable[[int, float], None],
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Solution:
    """Solve Cx = b until the error's energy norm is below `tolerance`.

    The squared norm is at most r'z φ / λ, with φ = r'z / p'Mp and λ the smallest eigenvalue of the
    preconditioned matrix (Meurant and Tichý 2019). The smallest Ritz value stands for λ.
    """
    solution = np.zeros_like(right_side)
    residual = right_side.copy()
    direction = precondition(residual).copy()
    product = float(residual @ direction)
    if product == 0:
        return Solution(solution, 0, 0.0, True)

    steps: list[float] = []
    ratios: list[float] = []
    phi, eigenvalue, error = 1.0, 1.0, np.inf
    # After a resumed REML search the equations may be slightly different, and the state void.
    mark = float(right_side @ (np.arange(len(right_side)) % 7 + 1.0))
    saved = checkpoints.restored(PART)
    if saved and abs(saved["mark"] - mark) <= 1e-12 * np.abs(right_side).sum():
        solution[:], residual[:], direction[:] = saved["vectors"]
        steps, ratios = saved["steps"].tolist(), saved["ratios"].tolist()
        product, phi, eigenvalue, error = saved["scalars"].tolist()
    del saved

    def state() -> State:
        return {
            "vectors": np.array([solution, residual, direction]),
            "mark": mark,
            "steps": np.array(steps),
            "ratios": np.array(ratios),
            "scalars": np.array([product, phi, eigenvalue, error]),
        }

    for iteration in range(len(steps) + 1, max_iterations + 1):
        image = multiply(direction)
        steps.append(product / float(direction @ image))
        _advance(solution, residual, direction, image, steps[-1])
        preconditioned = precondition(residual)
        previous, product = product, float(residual @ preconditioned)
        ratios.append(product / previous)
        direction *= ratios[-1]
        direction += preconditioned
        phi /= phi + ratios[-1]

        # The Ritz value only falls, so it needs refreshing only when the old one would pass.
        if product * phi < eigenvalue * tolerance**2 or iteration % 25 == 0:
            eigenvalue = _smallest_ritz_value(np.array(steps), np.array(ratios))
        error = np.sqrt(product * phi / eigenvalue)
        report(iteration, error)
        if error < tolerance:
            break
        checkpoints.offer(PART, state)
    return Solution(solution, len(steps), error, bool(error < tolerance))


def _smallest_ritz_value(steps: Floats, ratios: Floats) -> float:
    diagonal = 1 / steps
    diagonal[1:] += ratios[:-1] / steps[:-1]
    beside = np.sqrt(ratios[:-1]) / steps[:-1]
    smallest = eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0]
    return max(float(smallest), 1e-16)


@kernel
def _advance(
    solution: Floats, residual: Floats, direction: Floats, image: Floats, step: float
) -> None:
    for at in range(len(solution)):
        solution[at] += step * direction[at]
        residual[at] -= step * image[at]
