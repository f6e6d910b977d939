"""Preconditioned conjugate gradients that stop on the error, not on the residual."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints, State
from genevalcli.compiled import Floats, Floats2

PART = "solver"
# From a given start the residual must also fall by this much. The smallest eigenvalue shows only
# as it falls, and a start can have a small residual and yet a large error.
LEAST_FALL = 1e-3

# Takes the iterations done, the bound on the error, and a way to get the solution so far.
Report = Callable[[int, float, Callable[[], Floats]], None]


class Vectors(Protocol):
    """The solution x, which starts at zero, its residual r, and the direction p."""

    def point_along(self, direction: Floats) -> None: ...

    def multiply(self) -> float:
        """Make Cp, and return p'Cp."""

    def descend(self, step: float) -> float:
        """Take `step` times Cp from r, make z = M⁻¹r, and return r'z."""

    def turn(self, step: float, ratio: float) -> None:
        """Add `step` times p to x, and then make p = z + `ratio` p."""

    def solution(self) -> Floats: ...

    def finish(self) -> Floats:
        """As `solution`, when the other vectors are no longer needed."""

    def saved(self) -> Floats2: ...

    def restore(self, vectors: Floats2) -> None: ...


@dataclass(frozen=True)
class Solution:
    values: Floats
    iterations: int
    error: float  # estimated bound on sqrt(e'Ce), where e is the error of `values`
    converged: bool
    eigenvalue: float  # the smallest that was seen of the preconditioned matrix


def conjugate_gradients(
    vectors: Vectors,
    start: Floats | None = None,
    *,
    tolerance: float,
    max_iterations: int,
    report: Report,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    known_eigenvalue: float | None = None,
) -> Solution:
    """Solve Cx = b until the error's energy norm is below `tolerance`.

    The squared norm is at most r'z φ / λ, with φ = r'z / p'Mp and λ the smallest eigenvalue of the
    preconditioned matrix (Meurant and Tichý 2019). The smallest Ritz value stands for λ, or
    `known_eigenvalue`, from an earlier solve, if that is less.
    """
    step = float(start is not None)
    if start is not None:
        vectors.point_along(start)
        vectors.multiply()
        del start
    initial = product = vectors.descend(step)
    vectors.turn(step, 0.0)
    enough = initial * LEAST_FALL**2 if step and not known_eigenvalue else np.inf

    steps: list[float] = []
    ratios: list[float] = []
    phi, eigenvalue, error = 1.0, known_eigenvalue or 1.0, np.inf if product else 0.0
    # After a resumed REML search the equations may be slightly different, and the state void.
    saved = checkpoints.restored(PART)
    if saved and abs(saved["mark"] - initial) <= 1e-12 * initial:
        vectors.restore(saved["vectors"])
        steps, ratios = saved["steps"].tolist(), saved["ratios"].tolist()
        product, phi, eigenvalue, error = saved["scalars"].tolist()
    del saved

    def state() -> State:
        return {
            "vectors": vectors.saved(),
            "mark": initial,
            "steps": np.array(steps),
            "ratios": np.array(ratios),
            "scalars": np.array([product, phi, eigenvalue, error]),
        }

    for iteration in range(len(steps) + 1, max_iterations + 1 if product else 0):
        steps.append(product / vectors.multiply())
        previous, product = product, vectors.descend(steps[-1])
        ratios.append(product / previous)
        vectors.turn(steps[-1], ratios[-1])
        phi /= phi + ratios[-1]

        # The Ritz value only falls, so it needs refreshing only when the old one would pass.
        if product * phi < eigenvalue * tolerance**2 or iteration % 25 == 0:
            eigenvalue = min(eigenvalue, _smallest_ritz_value(np.array(steps), np.array(ratios)))
        error = np.sqrt(product * phi / eigenvalue)
        report(iteration, error, vectors.solution)
        # Far enough below the tolerance, the residual may be mere rounding, and not fall further.
        if error < tolerance and (product <= enough or error < tolerance * LEAST_FALL):
            break
        checkpoints.offer(PART, state)
    return Solution(vectors.finish(), len(steps), error, bool(error < tolerance), eigenvalue)


def _smallest_ritz_value(steps: Floats, ratios: Floats) -> float:
    diagonal = 1 / steps
    diagonal[1:] += ratios[:-1] / steps[:-1]
    beside = np.sqrt(ratios[:-1]) / steps[:-1]
    smallest = eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0]
    return max(float(smallest), 1e-16)
