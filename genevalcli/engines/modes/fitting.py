"""The posterior mode at given variances, with its errors from the curvature there."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats2
from genevalcli.engines.blup import (
    BlupOptions,
    forecast_blup,
    plan_blup,
    read_solutions,
    start_from,
    with_approximate_errors,
)
from genevalcli.engines.chances import Chances
from genevalcli.engines.costs import Cost, Forecast, require_fit
from genevalcli.engines.fit import Estimates, Fit, Solutions, Variances
from genevalcli.engines.modes.newton import JointPosterior, Round
from genevalcli.engines.modes.records import StudentRecords
from genevalcli.engines.modes.solvers import Direct, Iterative, with_precisions, with_whitening
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.model.form import Model
from genevalcli.model.spectral import in_spectral_form
from genevalcli.model.weighting import root_of, with_level_weights, with_unequal_weights
from genevalcli.progress import Reading, progress

PART = "mode"
MOST_ROUNDS = 500
# The direct solver's tolerance where the iterative one has done the work.
FINISHING = 1e-3
# What the forecast assumes: the rounds, and what all their iterative solves cost, in whole solves.
ROUNDS, SOLVES = 7, 3
# For each record and trait: the seconds of a round, and the bytes that its arrays take.
CELL_SECONDS, CELL_BYTES = 2e-7, 200


@dataclass(frozen=True)
class Curvature:
    """The equations at the mode, for inference that goes on from there."""

    system: System
    solution: np.ndarray
    # Further directions of the solution's error, one SD long, from that of the thresholds.
    spread: Floats2


@dataclass(frozen=True)
class Plan:
    forecast: Forecast  # it has an analysis if the direct solver has the last rounds
    starts_iteratively: bool
    approximating: bool


def forecast_mode(system: System, options: BlupOptions) -> Forecast:
    return plan_mode(system, options).forecast


def plan_mode(system: System, options: BlupOptions) -> Plan:
    model = with_unequal_weights(system.model)
    system = System(model, system.design, system.matrices)
    forecast, approximating = plan_blup(system, options)
    cost, cells = forecast.cost, model.response.size
    iterating = replace(options, solver="pcg", reliability="none")
    seconds = SOLVES * forecast_blup(system, iterating).cost.seconds
    # Where factorising is costly, it is kept for the end, where it gives the reliabilities.
    dense = any(term.relationship.factor is not None for term in model.random)
    costly = options.solver == "auto" and not dense and cost.seconds > 0.5 + 2 * seconds
    if forecast.analysis and not costly:
        seconds = ROUNDS * cost.seconds / 3
    memory = cost.memory + cells * (CELL_BYTES + 32 * model.response.shape[1])
    seconds += cost.seconds + ROUNDS * cells * CELL_SECONDS
    forecast = replace(forecast, cost=Cost(memory, seconds, cost.shared_seconds), iterations=ROUNDS)
    return Plan(forecast, costly, approximating)


def direct_tolerance(model: Model) -> float:
    """In standard errors."""
    return min(1e-4, 1e-9 * len(model.response))


def posterior_mode(
    model: Model,
    options: BlupOptions,
    matrices: list[Floats2] | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Fit, Curvature]:
    matrices = matrices or [one.start for one in model.covariances]
    design = Design(model)
    plan = plan_mode(System(model, design, matrices), options)
    forecast = plan.forecast
    require_fit(forecast, model)
    if not forecast.analysis and any(one.relationship.factor is not None for one in model.random):
        model = in_spectral_form(model)
        design = Design(model)
    posterior = JointPosterior(model, design)
    posterior.set_variances(matrices)

    solver: Direct | Iterative = Iterative(options.max_iterations)
    if forecast.analysis and not plan.starts_iteratively:
        solver = Direct(
            DirectEquations(posterior.weighted, design, forecast.analysis), direct_tolerance(model)
        )
    if saved := checkpoints.restored(PART):
        solution, thresholds, done = saved["solution"], saved["thresholds"], int(saved["round"])
    else:
        # Heavy tails can have several modes, and which is found must not depend on the past.
        earlier = options.start() if options.start and not model.heavy_tailed else None
        solution = (
            start_from(posterior.system, earlier) if earlier else posterior.first_guess(solver)
        )
        thresholds, done = posterior.records.start, 0
    limit = min(options.max_iterations, MOST_ROUNDS)
    with progress("Reweighting round", every_step=True) as report:
        while True:
            rounds = islice(posterior.rounds(solver, solution, thresholds), max(limit - done, 1))
            for last in rounds:
                solution, thresholds, done = last.solution, last.thresholds, done + 1
                state = {"solution": solution, "thresholds": thresholds, "round": done}
                checkpoints.offer(PART, state.copy, insist=True)
                report(done, Reading("error", last.error))
            if not forecast.analysis or isinstance(solver, Direct):
                break
            del rounds
            solver = Direct(
                DirectEquations(posterior.weighted, design, forecast.analysis), FINISHING
            )

    fit, curvature = _read_mode(posterior, solver, last, options)
    del solver, last, posterior
    if plan.approximating:
        fit = with_approximate_errors(fit, with_whitening(curvature.system))
    for direction in curvature.spread:
        error = read_solutions(curvature.system, direction, None, matrices)
        fit = replace(fit, solutions=_with_error(fit.solutions, error, model))
    unfinished = (
        f"After {done:,} rounds of reweighting an effect may still be "
        f"{fit.details['solver_error_bound']:.2g} standard errors from the posterior mode. Raise "
        "`blup.max_iterations` if it was set, or use `method: gibbs`."
    )
    warnings = forecast.warnings + [unfinished] * (not fit.converged)
    return replace(fit, iterations=done, warnings=warnings), curvature


def _read_mode(
    posterior: JointPosterior, solver: Direct | Iterative, last: Round, options: BlupOptions
) -> tuple[Fit, Curvature]:
    model, records, system = posterior.model, posterior.records, last.origin.system
    matrices, weights = system.matrices, None
    if model.heavy_tailed:
        system = _for_errors(posterior, last)
        if isinstance(solver, Direct):
            solver.update(system)
    if isinstance(records, StudentRecords) and model.residual.covariances[0].tails:
        weights = records.weights
    inverted = None
    if isinstance(solver, Direct) and options.reliability in ("auto", "exact"):
        inverted = solver.equations
        inverted.factor.invert()
    solutions = read_solutions(system, last.solution, inverted, matrices)

    root = np.linalg.inv(np.linalg.cholesky(last.threshold_information))
    spread = root @ last.following
    thresholds = records.by_trait(last.thresholds)
    errors = records.by_trait(np.linalg.norm(root, axis=0))
    details = {"solver": solver.name, "reliability": "exact" if inverted else "none"}
    fit = Fit(
        solutions,
        Variances(matrices, thresholds=thresholds, threshold_errors=errors),
        last.converged,
        1,
        details={"estimates": "posterior mode", "solver_error_bound": last.error, **details},
        record_weights=weights,
        chances=Chances(model).at(system.effects(last.solution), thresholds),
    )
    return fit, Curvature(system, last.solution, spread)


def _for_errors(posterior: JointPosterior, last: Round) -> System:
    """The curvature of heavy tails says little of the errors."""
    records, precisions = posterior.records, last.origin.records.precisions
    if isinstance(records, StudentRecords):
        precisions = records.information(posterior.system)
    return with_precisions(posterior.system, with_normal_effects(posterior.weighted), precisions)


def with_normal_effects(model: Model) -> Model:
    """For errors, a Student-t effect counts as the normal one with its variance, so that an
    animal of which nothing is known has no reliability."""
    weights = {
        at: np.full(root_of(term).shape[0], 1 / term.covariance.inflation())
        for at, term in enumerate(model.random)
        if term.covariance.tails
    }
    return with_level_weights(model, weights)


def _with_error(solutions: Solutions, direction: Solutions, model: Model) -> Solutions:
    def widened(estimates: Estimates, error: np.ndarray) -> Estimates:
        known = estimates.error_variances
        return Estimates(estimates.values, None if known is None else known + error**2)

    pairs = zip(solutions.random, direction.random, strict=True)
    return Solutions(
        widened(solutions.fixed, direction.fixed.values - model.fixed_report.offset),
        [widened(one, error.values) for one, error in pairs],
        solutions.inverse,
    )
