"""`method: blup` for a curve: the mode at given variances, with errors from the curvature there."""

from dataclasses import replace
from itertools import islice

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.blup import BlupOptions, read_solutions, with_approximate_errors
from genevalcli.engines.costs import Forecast, require_fit
from genevalcli.engines.fit import Fit, Solutions, Variances
from genevalcli.engines.modes.fitting import (
    FINISHING,
    MOST_ROUNDS,
    Curvature,
    direct_tolerance,
    plan_mode,
)
from genevalcli.engines.modes.newton import FORCING, first_step
from genevalcli.engines.modes.solvers import Direct, Iterative
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.engines.nonlinear.means import curve_means
from genevalcli.engines.nonlinear.posterior import CurvePosterior, Place
from genevalcli.engines.nonlinear.refusals import refuse_confounded, refusing_runaways
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.model.form import Model
from genevalcli.model.spectral import in_spectral_form
from genevalcli.model.weighting import with_unequal_weights
from genevalcli.progress import Reading, progress

PART = "curve mode"


def forecast_curve_mode(model: Model, options: BlupOptions) -> Forecast:
    refuse_confounded(model)
    posterior = CurvePosterior(Stages(model), [one.start for one in model.all_covariances], None)
    return plan_mode(posterior.linearised(model.response)[1], options).forecast


@refusing_runaways()
def curve_mode(
    model: Model,
    options: BlupOptions,
    matrices: list[Floats2] | None = None,
    serial: Floats | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Fit, Curvature]:
    """It starts from the curves of `model.response`."""
    refuse_confounded(model)
    matrices = matrices or [one.start for one in model.all_covariances]
    posterior = CurvePosterior(Stages(model), matrices, serial)
    system = posterior.linearised(model.response)[1]
    plan = plan_mode(system, options)
    analysis = plan.forecast.analysis
    require_fit(plan.forecast, model)
    if not analysis and any(one.relationship.factor is not None for one in model.random):
        posterior = CurvePosterior(Stages(in_spectral_form(model)), matrices, serial)
        system = posterior.linearised(model.response)[1]

    def direct(tolerance: float) -> Direct:
        assert analysis
        return Direct(
            DirectEquations(with_unequal_weights(system.model), system.design, analysis), tolerance
        )

    solver: Direct | Iterative = Iterative(options.max_iterations)
    if analysis and not plan.starts_iteratively:
        solver = direct(direct_tolerance(system.model))
    if saved := checkpoints.restored(PART):
        place, done = posterior.at(saved["solution"]), int(saved["round"])
    else:
        solver.update(system)
        side = system.right_side(system.model.response)
        place, done = (
            posterior.best_start(solver.solve(side, None, FORCING * first_step(model))[0]),
            0,
        )
    limit, ready = min(options.max_iterations, MOST_ROUNDS), not saved
    with progress("Linearised round", every_step=True) as report:
        while True:
            for last in islice(posterior.climb(solver, place, ready), max(limit - done, 1)):
                place, done = last.place, done + 1
                checkpoints.offer(
                    PART, {"solution": place.solution, "round": done}.copy, insist=True
                )
                report(done, Reading("error", last.error))
            if not analysis or isinstance(solver, Direct):
                break
            solver, ready = direct(FINISHING), False

    system, inverted = place.for_errors(), None
    if isinstance(solver, Direct) and options.reliability in ("auto", "exact"):
        solver.update(system)
        inverted = solver.equations
        inverted.factor.invert()
    details = {"estimates": "posterior mode", "solver_error_bound": last.error}
    details |= {"solver": solver.name, "reliability": "exact" if inverted else "none"}
    unfinished = (
        f"After {done:,} linearised rounds an effect may still be {last.error:.2g} standard errors "
        "from the posterior mode. Raise `blup.max_iterations` if it was set, look for records far "
        "from any such curve, or use `method: gibbs`."
    )
    fit = Fit(
        read_solutions(system, place.solution, inverted, matrices),
        Variances(matrices),
        last.converged,
        done,
        details=details,
        warnings=plan.forecast.warnings + [unfinished] * (not last.converged),
        record_weights=place.records.weights
        if system.model.residual.covariances[0].tails
        else None,
    )
    solutions = by_stage(posterior, place, fit.solutions, inverted, system)
    if plan.approximating:
        del solver
        solutions = with_approximate_errors(fit, system).solutions
        solutions = by_stage(posterior, place, solutions, None, system)
        details["reliability"] = "approximate"
    spread = np.zeros((0, len(place.solution)))
    return replace(fit, solutions=solutions), Curvature(system, place.solution, spread)


def by_stage(
    posterior: CurvePosterior,
    place: Place,
    joint: Solutions,
    inverted: DirectEquations | None,
    system: System,
) -> Solutions:
    """`system` is the one that was inverted, at or next to the place."""
    errors = inverted and np.einsum("skk->sk", inverted.leverages(posterior.of_subjects))
    weights = place.level_weights.get(len(posterior.stages.model.random))
    means = curve_means(posterior.stages, system, place.solution, inverted)
    if joint.inverse:  # Markers are still to be tested.
        joint.inverse.equations.factor.invert()
    return posterior.stages.apart(joint, place.theta, errors, weights, means)
