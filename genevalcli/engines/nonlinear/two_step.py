"""`method: reml` for a curve: its forecast, its search, and the effects at the estimates."""

from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.engines.blup import BlupOptions, refuse_impossible_reliabilities
from genevalcli.engines.costs import Cost, Forecast, require_fit
from genevalcli.engines.fit import Fit
from genevalcli.engines.modes.fitting import Curvature
from genevalcli.engines.nonlinear.alternation import Alternation
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.engines.nonlinear.mode import by_stage, curve_mode, forecast_curve_mode
from genevalcli.engines.nonlinear.refusals import refuse_confounded, refusing_runaways
from genevalcli.engines.nonlinear.tails import DRAWS, SampledAlternation
from genevalcli.engines.reml.fitting import (
    Optimum,
    RemlOptions,
    effects_at,
    forecast_reml,
    searched,
    solves_again,
    starting_point,
)
from genevalcli.engines.reml.likelihood import likelihood_of
from genevalcli.engines.reml.uncertainty import describe_optimum
from genevalcli.equations.design import Design
from genevalcli.model.form import SERIAL, Model
from genevalcli.model.weighting import with_unequal_weights
from genevalcli.progress import Reading, progress

PART = "two-step"
# Over linear REML: the time of a search, and the bytes for each record and column.
SLOWER, COLUMN_BYTES = 1.7, 70
# Under heavy tails: the rounds before any are pooled, and a draw's time over a linear round's.
APPROACHES, DRAW_SHARE = 4, 0.7


def forecast_two_step(model: Model, options: RemlOptions, final_solve: BlupOptions) -> Forecast:
    refuse_confounded(model)
    part = searched(model)
    forecast = _forecast_search(Stages(part).linearised(model.response), options)
    if part is not model or solves_again(options, final_solve):
        final = forecast_curve_mode(model, final_solve).cost
        return replace(forecast, cost=forecast.cost.then(final))
    return forecast


def _forecast_search(linear: Model, options: RemlOptions) -> Forecast:
    forecast = forecast_reml(with_unequal_weights(linear), Design(linear), options)
    cost, rounds, slower = forecast.cost, forecast.iterations, SLOWER
    if linear.heavy_tailed:
        rounds = APPROACHES + options.samples // DRAWS
        slower = DRAW_SHARE * DRAWS * rounds / forecast.iterations
    cells = len(linear.response) * sum(len(one.columns) for one in linear.terms)
    cost = Cost(cost.memory + COLUMN_BYTES * cells, slower * cost.seconds, cost.shared_seconds)
    return replace(forecast, cost=cost, iterations=rounds, alternatives={})


@refusing_runaways()
def two_step(
    whole: Model,
    options: RemlOptions,
    final_solve: BlupOptions,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Fit, Optimum | Curvature]:
    refuse_impossible_reliabilities(whole, final_solve)
    refuse_confounded(whole)
    model, saved = searched(whole), checkpoints.restored(PART)
    stages = Stages(model)
    linear = stages.linearised(saved["curves"] if saved else model.response)
    forecast = _forecast_search(linear, options)
    require_fit(forecast, model)
    assert forecast.analysis
    restricted = options.likelihood == "restricted"
    likelihood = likelihood_of(linear, Design(linear), forecast.analysis, restricted)
    kind = SampledAlternation if linear.heavy_tailed else Alternation
    search = kind(stages, likelihood, options, saved)
    del linear
    start, first = starting_point(likelihood, saved)
    start = search.follow(start, 0 if saved else 100)
    rounds = islice(search.rounds(start), max(options.max_iterations - first, 0) + 1)
    with progress("REML iteration", every_step=True) as report:
        for iterations, last in enumerate(rounds, first):
            checkpoints.offer(PART, partial(search.state, last, iterations), insist=True)
            report(iterations, Reading("step", np.sqrt(last.distance)))

    optimum: Optimum | Curvature = Optimum(likelihood, last)
    place = search.mode.place
    details: dict[str, Any] = {"algorithm": "two-step", "likelihood": options.likelihood}
    variances = describe_optimum(likelihood.parameters, last.point.theta, last.information)
    if sampled := isinstance(search, SampledAlternation):
        error = None
        if last.converged:
            variances, error = search.with_sampling_errors(variances)
        sampling = {"samples": options.samples, "error_in_standard_errors": error}
        details |= {"monte_carlo": sampling, "seed": options.seed}
    if sampled or model is not whole or solves_again(options, final_solve):
        given = variances.matrices, variances.estimate(SERIAL), checkpoints
        fit, at_mode = curve_mode(replace(whole, response=place.theta), final_solve, *given)
        optimum = at_mode if sampled else optimum
    else:
        fit = effects_at(Optimum(likelihood, last), variances, final_solve)
        inverted = None if final_solve.reliability == "none" else likelihood.equations
        solutions = by_stage(search.posterior, place, fit.solutions, inverted, last.point.system)
        fit = replace(fit, solutions=solutions)
    unfinished = (
        f"The two-step method stopped after {iterations} iterations, when the variances still "
        f"moved by {np.sqrt(last.distance):.2g} standard errors and the effects by "
        f"{search.mode.error:.2g}. Raise `reml.max_iterations`, let fewer effects or parameters "
        "vary, or use `method: gibbs`."
    )
    fit = replace(
        fit,
        variances=variances,
        converged=last.converged and fit.converged,
        iterations=iterations,
        log_likelihood=None if sampled else last.point.log_likelihood,
        details=details | fit.details,
        warnings=fit.warnings + [unfinished] * (not last.converged),
    )
    return fit, optimum
