"""REML, maximum likelihood or the posterior mode, and then BLUP at the estimates."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Literal

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints, Restored, State
from genevalcli.compiled import Floats2
from genevalcli.engines.blup import (
    BlupOptions,
    blup,
    forecast_blup,
    read_solutions,
    refuse_impossible_reliabilities,
)
from genevalcli.engines.costs import (
    REML_ROUNDS,
    Forecast,
    draws_pay,
    ordering_cost,
    reml_cost,
    require_fit,
    spare_for,
)
from genevalcli.engines.fit import Fit, Variances
from genevalcli.engines.gibbs_costs import gibbs_cost
from genevalcli.engines.monte_carlo.costs import forecast_monte_carlo
from genevalcli.engines.monte_carlo.estimation import monte_carlo_reml
from genevalcli.engines.reml.dense import CHOLESKY, DenseLikelihood, dense_cost, dense_route
from genevalcli.engines.reml.identification import refuse_unidentified
from genevalcli.engines.reml.likelihood import Likelihood, Point, likelihood_of
from genevalcli.engines.reml.search import Round, Search, default_tolerance
from genevalcli.engines.reml.starts import MOST_RATIOS, Expectations, along_ratio, has_one_ratio
from genevalcli.engines.reml.uncertainty import describe_optimum
from genevalcli.equations.canonical import exact_analysis
from genevalcli.equations.covariance_form import has_covariance_form
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import SERIAL, Model
from genevalcli.model.pruning import informative_levels, pruned
from genevalcli.progress import Reading, progress

PART = "reml"
# Seconds of one factorisation, below which inversions are not worth saving.
LEAST_SAVING = 0.02
LEAST_PRUNED = 5000  # equations
# What a serial residual multiplies the work of a search by.
SERIAL_ROUNDS = 2


@dataclass(frozen=True)
class RemlOptions:
    algorithm: Literal["ai", "em", "monte-carlo"]
    likelihood: Literal["restricted", "full"]
    max_iterations: int
    samples: int = 300
    seed: int = 1


@dataclass(frozen=True)
class Optimum:
    """Where a search ended, for inference that goes on from there."""

    likelihood: Likelihood
    last: Round


def forecast_reml(model: Model, design: Design, options: RemlOptions) -> Forecast:
    if options.algorithm == "monte-carlo":
        return forecast_monte_carlo(model, design, options.samples)
    return _forecast_search(searched(model), model, options)


def searched(model: Model) -> Model:
    """Without uninformative animals, if they are enough to pay for a last pass with them all."""
    kept = informative_levels(model)
    lost = sum(int((~own).sum()) * term.width for own, term in zip(kept, model.random, strict=True))
    return pruned(model, kept) if lost > max(LEAST_PRUNED, model.starts[-1] / 2) else model


def _forecast_search(model: Model, whole: Model, options: RemlOptions) -> Forecast:
    rounds = min(REML_ROUNDS[options.algorithm], options.max_iterations)
    if has_covariance_form(model):
        route = dense_route(model, options.algorithm)
        cost = dense_cost(model, route, rounds)
        return Forecast("REML", route, cost, rounds, inverts_genomic=False)
    others, serial = {}, model.residual.serial
    if not serial:
        sampled = forecast_monte_carlo(whole, Design(whole), options.samples)
        others["`reml: {algorithm: monte-carlo}`"] = sampled.cost
    others["`method: gibbs`"] = gibbs_cost(model, chains=4, length=0, draws=5000)
    ordering = ordering_cost(model)
    if ordering.memory > spare_for(model):
        return Forecast("Ordering the equations for REML", "direct", ordering, rounds, others)
    analysis = exact_analysis(model, Design(model))
    if serial:
        rounds *= SERIAL_ROUNDS
    elif _saves_inversions(options, analysis):  # These many whole rounds cost as much.
        rounds = 3 if has_one_ratio(model) else rounds - draws_pay(model, analysis)
    cost = reml_cost(model.whitened(), analysis, rounds, options.likelihood == "restricted")
    return Forecast("REML", "direct", cost, rounds, others, analysis)


def reml(
    model: Model,
    options: RemlOptions,
    final_solve: BlupOptions,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Fit, Optimum | None]:
    refuse_impossible_reliabilities(model, final_solve)
    if options.algorithm == "monte-carlo":
        require_fit(forecast_reml(model, Design(model), options), model)
        return monte_carlo_reml(model, options, final_solve, checkpoints), None
    whole, model, restricted = model, searched(model), options.likelihood == "restricted"
    # Where the last solve needs more than the search does, its refusal should not wait.
    insisted = final_solve.solver == "direct" or final_solve.reliability == "exact"
    if (model is not whole and insisted) or (
        solves_again(options, final_solve) and has_covariance_form(model)
    ):
        plain = whole.whitened()
        starting = System(plain, Design(plain), [one.start for one in whole.covariances])
        require_fit(forecast_blup(starting, final_solve), whole)
    forecast, design = _forecast_search(model, whole, options), Design(model)
    require_fit(forecast, model)
    likelihood, analysis = _likelihood(model, design, forecast, restricted)
    saved = checkpoints.restored(PART)
    search = Search(likelihood, "ai" if saved and saved["newton"] else options.algorithm)
    start, first = starting_point(likelihood, saved)

    if _saves_inversions(options, analysis or forecast.solver) and not model.residual.serial:
        if not has_one_ratio(model):
            if restricted and analysis and draws_pay(model, analysis):
                search.expectations = Expectations(likelihood)
            start = start if saved else search.approach(start)
        elif not saved or "trail" in saved:
            trail = saved["trail"] if saved else np.zeros((0, 3))
            start = _best_ratio(likelihood, start, trail, checkpoints)

    rounds = islice(search.rounds(start), max(options.max_iterations - first, 0) + 1)
    with progress("REML iteration", every_step=True) as report:
        for iterations, last in enumerate(rounds, first):
            checkpoints.offer(PART, partial(search_state, search, last, iterations), insist=True)
            report(iterations, Reading("log-likelihood", last.point.log_likelihood))

    point = last.point
    variances = describe_optimum(likelihood.parameters, point.theta, last.information)
    if model is not whole or solves_again(options, final_solve):
        plain = whole.whitened(variances.estimate(SERIAL), variances.matrices)
        fit = blup(plain, final_solve, variances.matrices, checkpoints)
    else:
        fit = effects_at(Optimum(likelihood, last), variances, final_solve)
        if isinstance(likelihood, DenseLikelihood):
            fit.tallied.update(likelihood.marker_effects(point, variances.matrices[0]))
    unfinished = (
        f"REML stopped after {iterations} iterations, about {np.sqrt(last.distance):.2g} standard "
        "errors from the optimum. Raise `reml.max_iterations`, or simplify the model."
    )
    search_details = {
        "algorithm": options.algorithm,
        "likelihood": options.likelihood,
        "route": "mixed model equations" if analysis else forecast.solver,
    }
    fit = replace(
        fit,
        variances=variances,
        converged=last.converged and fit.converged,
        iterations=iterations,
        log_likelihood=point.log_likelihood,
        details=search_details | fit.details,
        warnings=fit.warnings + [unfinished] * (not last.converged),
    )
    return fit, Optimum(likelihood, last)


def starting_point(likelihood: Likelihood, saved: Restored | None) -> tuple[Point, int]:
    """With its iteration. A saved round is done again, since that is what gives the next step."""
    if saved:
        return likelihood.evaluate(saved["theta"]), int(saved["iteration"])
    start = likelihood.evaluate(likelihood.parameters.start)
    refuse_unidentified(likelihood, start)
    return start, 1


def effects_at(optimum: Optimum, variances: Variances, final_solve: BlupOptions) -> Fit:
    """From the search's last factor."""
    likelihood, point = optimum.likelihood, optimum.last.point
    inverted = None if final_solve.reliability == "none" else likelihood.equations
    if inverted and not likelihood.restricted:
        inverted.factor.invert()
    solutions = read_solutions(point.system, point.solution, inverted, variances.matrices)
    details = {"solver": "direct", "reliability": "exact" if inverted else "none"}
    return Fit(solutions, variances, True, 1, details=details)


def _likelihood(
    model: Model, design: Design, forecast: Forecast, restricted: bool
) -> tuple[Likelihood, Analysis | None]:
    if has_covariance_form(model):
        return DenseLikelihood(model, design, forecast.solver, restricted), None
    analysis = forecast.analysis or exact_analysis(model, design)
    return likelihood_of(model, design, analysis, restricted), analysis


def _saves_inversions(options: RemlOptions, route: Analysis | str) -> bool:
    """A low limit on iterations asks for those very iterations, from the values given."""
    costly = (
        route == CHOLESKY if isinstance(route, str) else route.copies * route.seconds > LEAST_SAVING
    )
    return options.algorithm == "ai" and options.max_iterations >= MOST_RATIOS and costly


def _best_ratio(
    likelihood: Likelihood, start: Point, trail: Floats2, checkpoints: Checkpoints
) -> Point:
    points = along_ratio(likelihood, start, trail, default_tolerance(likelihood.observations))
    with progress("REML start", every_step=True) as report:
        for point, before in points:
            state: State = {"theta": point.theta, "iteration": 1, "newton": True, "trail": before}
            checkpoints.offer(PART, partial(dict, state), insist=True)
            report(len(before) + 1, Reading("log-likelihood", point.log_likelihood))
    return point


def solves_again(options: RemlOptions, final_solve: BlupOptions) -> bool:
    """Whether the effects come from a run of BLUP, and not from the search's last factor."""
    wanted = final_solve.solver == "pcg" or final_solve.reliability == "approximate"
    return wanted or options.algorithm == "monte-carlo"


def prunes(model: Model) -> bool:
    """Whether the search leaves out some animals, so that a run of BLUP has to follow it."""
    return searched(model) is not model


def search_state(search: Search, last: Round, iteration: int) -> State:
    return {"theta": last.point.theta, "iteration": iteration, "newton": search.algorithm == "ai"}
