"""The search for the REML optimum, by average information or by accelerated EM."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.blup import BlupOptions, blup, read_solutions, require_memory
from genevalcli.engines.fit import Fit
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.steps import (
    anderson_step,
    newton_step,
    positive_definite,
    with_secants,
)
from genevalcli.engines.reml.uncertainty import describe_optimum, refuse_unidentified
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.model.form import Model
from genevalcli.progress import progress

# Below this squared step, a round that gains nothing has met rounding error and is the last.
ROUNDING = 1e-7
# A squared step below this is within a standard error or so, where the likelihood is quadratic.
NEAR = 4.0
HALVINGS = 5


@dataclass(frozen=True)
class RemlOptions:
    algorithm: Literal["ai", "em"]
    max_iterations: int


@dataclass(frozen=True)
class _Round:
    point: Point
    information: Floats2
    score: Floats
    em_update: Floats
    step: Floats  # Newton's
    bounded: bool
    distance: float  # the squared step, in standard errors


def reml(model: Model, options: RemlOptions, final_solve: BlupOptions) -> Fit:
    design = Design(model)
    analysis = analyse_equations(model, design)
    require_memory(analysis, "Estimate the variances on part of the data, or use `method: gibbs`.")
    likelihood = Likelihood(model, design, DirectEquations(model, design, analysis))

    tolerance, before = _tolerance(likelihood.observations), np.inf
    with progress("REML iteration", every_step=True) as report:
        for iterations, last in enumerate(_rounds(likelihood, options.algorithm), 1):
            report(iterations, f"log-likelihood {last.point.log_likelihood:.6f}")
            converged = last.distance < tolerance or before < last.distance < ROUNDING
            before = last.distance
            if converged or iterations == options.max_iterations:
                break

    point = last.point
    variances = describe_optimum(likelihood.parameters, point.theta, last.information)
    if final_solve.solver == "pcg":
        fit = blup(model, final_solve, variances.matrices)
    else:
        exact = final_solve.reliability != "none"
        solutions = read_solutions(
            point.system,
            point.solution,
            likelihood.equations if exact else None,
            variances.matrices,
        )
        details = {"solver": "direct", "reliability": "exact" if exact else "none"}
        fit = Fit(solutions, variances, True, 1, details=details)
    unfinished = (
        f"REML stopped after {iterations} iterations, about {np.sqrt(last.distance):.2g} standard "
        "errors from the optimum. Raise `reml.max_iterations`, or simplify the model."
    )
    return replace(
        fit,
        variances=variances,
        converged=converged and fit.converged,
        iterations=iterations,
        log_likelihood=point.log_likelihood,
        details={"algorithm": options.algorithm} | fit.details,
        warnings=fit.warnings + [unfinished] * (not converged),
    )


def _tolerance(observations: int) -> float:
    """The squared step, in standard errors, at which the search has converged.

    Standard errors shrink as the root of the observations, so large data sets all get about six
    digits. Small ones, whose rounds cost nothing, get seven.
    """
    return max(1e-13, 1e-14 * observations * min(1, observations / 1e5))


def _rounds(likelihood: Likelihood, algorithm: str) -> Iterator[_Round]:
    """Each round leaves the factor inverted at its point, which never has a lower likelihood."""
    parameters = likelihood.parameters
    point = likelihood.evaluate(parameters.start)
    secants: deque[tuple[Floats, Floats]] = deque(maxlen=min(len(parameters), 5))
    em_history: deque[tuple[Floats, Floats]] = deque(maxlen=min(len(parameters), 12) + 1)
    distances: deque[float] = deque(maxlen=8)
    previous: _Round | None = None
    while True:
        information, bound = likelihood.information(point)
        if previous is None:
            refuse_unidentified(likelihood, point, information, bound)
        gradients = likelihood.gradients(point)
        score = parameters.derivatives(gradients)
        if previous and previous.distance < NEAR:
            secants.append((point.theta - previous.point.theta, previous.score - score))
        else:
            secants.clear()
        curvature = with_secants(positive_definite(information), secants)
        step, bounded = newton_step(parameters, point.theta, score, curvature)
        distance = max(float(step @ score), float(step @ information @ step))
        em_update = likelihood.em_update(point, gradients)
        previous = _Round(point, information, score, em_update, step, bounded, distance)
        yield previous

        # EM only creeps towards a boundary, and can stall elsewhere. Then Louis's acceleration
        # takes over, which scales the EM step by the information and so is Newton's step.
        distances.append(distance)
        stalled = len(distances) == distances.maxlen and distance > distances[0] / 10
        if stalled or (bounded and distance < NEAR):
            algorithm = "ai"
        em_history.append((point.theta, em_update))
        trials = (
            _newton_trials(previous) if algorithm == "ai" else _em_trials(likelihood, em_history)
        )
        point = _first_rise(likelihood, previous, trials)


def _newton_trials(current: _Round) -> list[Floats]:
    # From far away, a step that lands on the boundary has usually overshot.
    step = current.step * (0.8 if current.bounded and current.distance > NEAR else 1.0)
    return [current.point.theta + step / 3**halving for halving in range(HALVINGS)]


def _em_trials(likelihood: Likelihood, history: deque[tuple[Floats, Floats]]) -> list[Floats]:
    if len(history) < 2:
        return []
    update = history[-1][1]
    extra = anderson_step(history) - update
    trials = (update + extra / 2**halving for halving in range(10))
    return [theta for theta in trials if likelihood.parameters.feasible(theta)][:2]


def _first_rise(likelihood: Likelihood, current: _Round, trials: list[Floats]) -> Point:
    """The first trial that does not lower the likelihood, or else the EM round, which cannot."""
    # Rounding in l grows with the observations and with the residual's precision.
    precision = np.abs(current.point.system.precisions).max()
    noise = 1e-15 * likelihood.observations * (100 + precision)
    for theta in trials:
        try:
            point = likelihood.evaluate(theta)
        except np.linalg.LinAlgError:
            continue
        if point.log_likelihood > current.point.log_likelihood - noise:
            return point
    return likelihood.evaluate(current.em_update)
