"""`method: reml` for a curve, by the two steps of Lindstrom and Bates (1990): the mode of the
effects, then a round of REML on the model linearised there, until neither moves."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints, State
from genevalcli.compiled import Floats
from genevalcli.engines.blup import BlupOptions, refuse_impossible_reliabilities
from genevalcli.engines.costs import Cost, Forecast, require_fit
from genevalcli.engines.fit import Fit
from genevalcli.engines.modes.solvers import Direct
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.engines.nonlinear.mode import by_stage, curve_mode, forecast_curve_mode
from genevalcli.engines.nonlinear.posterior import CurvePosterior
from genevalcli.engines.nonlinear.refusals import refuse_confounded, refusing_runaways
from genevalcli.engines.reml.fitting import (
    Optimum,
    RemlOptions,
    effects_at,
    forecast_reml,
    search_state,
    searched,
    solves_again,
)
from genevalcli.engines.reml.likelihood import Likelihood, Point, likelihood_of
from genevalcli.engines.reml.search import Round, Search
from genevalcli.engines.reml.uncertainty import describe_optimum, refuse_unidentified
from genevalcli.equations.design import Design
from genevalcli.model.form import SERIAL, Model
from genevalcli.progress import Reading, progress

PART = "two-step"
# What may be left of the way to the end, in standard errors of the variances and of the effects.
TOLERANCE = 1e-4
# The effects are found to this share of the variances' last step, in at most so many steps.
SLACK, MOST_STEPS = 0.05, 50
# Over linear REML: the time of a search, and the bytes for each record and column.
SLOWER, COLUMN_BYTES = 1.7, 70


class Alternation(Search):
    """A search whose model is linearised again, at the mode, at each new point."""

    def __init__(self, stages: Stages, likelihood: Likelihood, algorithm: str) -> None:
        super().__init__(likelihood, algorithm, tolerance=TOLERANCE**2)
        self._stages = stages
        self._effects: Floats | None = None

    def follow(self, point: Point, distance: float) -> Point:
        """The latest point again, once the curves have followed a squared step of that length."""
        likelihood = self.likelihood
        serial = likelihood.parameters.named(point.theta).get(SERIAL)
        self.posterior = posterior = CurvePosterior(self._stages, point.system.matrices, serial)
        allowed = max(SLACK * min(distance, np.sqrt(distance)), TOLERANCE / 2)
        start = posterior.best_start(point.solution, self._effects)
        steps = posterior.climb(Direct(likelihood.equations, allowed), start, ready=True)
        *_, self.mode = islice(steps, MOST_STEPS)
        self._effects = point.system.effects(self.mode.place.solution)
        likelihood.restate(self.mode.place.linear)
        return likelihood.evaluate(point.theta)

    def rounds(self, start: Point) -> Iterator[Round]:
        """Until the effects have converged too."""
        while True:
            for last in super().rounds(start):
                converged = last.converged and self.mode.error < TOLERANCE
                yield replace(last, converged=converged)
            if converged:
                return
            start = self.follow(self.likelihood.evaluate(last.point.theta), 0)

    def _first_rise(self, current: Round, trials: Iterator[Floats]) -> Point:
        return self.follow(super()._first_rise(current, trials), current.distance)

    def state(self, last: Round, iteration: int) -> State:
        return {**search_state(self, last, iteration), "curves": self.mode.place.theta}


def forecast_two_step(model: Model, options: RemlOptions, final_solve: BlupOptions) -> Forecast:
    refuse_confounded(model)
    part = searched(model)
    forecast = _forecast_search(Stages(part).linearised(model.response), options)
    if part is not model or solves_again(options, final_solve):
        final = forecast_curve_mode(model, final_solve).cost
        return replace(forecast, cost=forecast.cost.then(final))
    return forecast


def _forecast_search(linear: Model, options: RemlOptions) -> Forecast:
    forecast = forecast_reml(linear, Design(linear), options)
    cost, cells = (
        forecast.cost,
        len(linear.response) * sum(len(one.columns) for one in linear.terms),
    )
    cost = Cost(cost.memory + COLUMN_BYTES * cells, SLOWER * cost.seconds, cost.shared_seconds)
    return replace(forecast, cost=cost, alternatives={})


@refusing_runaways()
def two_step(
    whole: Model,
    options: RemlOptions,
    final_solve: BlupOptions,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Fit, Optimum]:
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
    del linear
    search = Alternation(stages, likelihood, options.algorithm)
    if saved:
        start, first = likelihood.evaluate(saved["theta"]), int(saved["iteration"])
        search.algorithm = "ai" if saved["newton"] else "em"
    else:
        start, first = likelihood.evaluate(likelihood.parameters.start), 1
        refuse_unidentified(likelihood, start)

    start = search.follow(start, 0 if saved else 100)
    rounds = islice(search.rounds(start), max(options.max_iterations - first, 0) + 1)
    with progress("REML iteration", every_step=True) as report:
        for iterations, last in enumerate(rounds, first):
            checkpoints.offer(PART, partial(search.state, last, iterations), insist=True)
            report(iterations, Reading("step", np.sqrt(last.distance)))

    optimum, place = Optimum(likelihood, last), search.mode.place
    variances = describe_optimum(likelihood.parameters, last.point.theta, last.information)
    if model is not whole or solves_again(options, final_solve):
        given = variances.matrices, variances.estimate(SERIAL)
        fit = curve_mode(replace(whole, response=place.theta), final_solve, *given, checkpoints)[0]
    else:
        fit = effects_at(optimum, variances, final_solve)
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
        log_likelihood=last.point.log_likelihood,
        details={"algorithm": "two-step", "likelihood": options.likelihood} | fit.details,
        warnings=fit.warnings + [unfinished] * (not last.converged),
    )
    return fit, optimum
