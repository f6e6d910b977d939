"""The forecast of the engine that a config asks for, and of what it asks of the fit."""

from dataclasses import replace

from genevalcli.engines.blup import forecast_blup
from genevalcli.engines.costs import Cost, Forecast, diagonal_cost, reml_cost
from genevalcli.engines.gibbs.sampling import forecast_gibbs
from genevalcli.engines.modes.fitting import forecast_mode
from genevalcli.engines.modes.laplace import forecast_laplace
from genevalcli.engines.reml.dense import CHOLESKY, EIGEN, dense_cost
from genevalcli.engines.reml.fitting import forecast_reml, prunes, solves_again
from genevalcli.engines.reml.identification import identification
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.equations.system import System
from genevalcli.preparation import Prepared, blup_options, reml_options

# Rounds of REML that cost as much as tests, means or residuals, and as one variance's interval.
INFERENCE_ROUNDS = 2
INTERVAL_ROUNDS = 25


def forecast_evaluation(prepared: Prepared) -> Forecast:
    return _with_diagonals(prepared, _forecast(prepared)).in_full(prepared.model)


def _with_diagonals(prepared: Prepared, forecast: Forecast) -> Forecast:
    """Those of a dense H, which any reliabilities need."""
    config, cost = prepared.config, forecast.cost
    for term in prepared.model.random:
        if term.relationship.listed and (
            config.method == "gibbs" or config.blup.reliability != "none"
        ):
            cost = cost.then(diagonal_cost(term))
    return replace(forecast, cost=cost)


def _forecast(prepared: Prepared) -> Forecast:
    config, model = prepared.config, prepared.model
    solving, searching = blup_options(config), reml_options(config)
    if config.method == "gibbs":
        forecast = forecast_gibbs(model, prepared.sampling)
        scoring = prepared.posterior.cost(forecast.analysis)
        forecast = replace(forecast, cost=forecast.cost.then(scoring))
        if forecast.solver == "collapsed":  # It checks the model with the equations that it has.
            return forecast
        return replace(forecast, cost=identification(model)[1].then(forecast.cost))

    if curved := model.first_stage:
        from genevalcli.engines.nonlinear.linearising import Stages
        from genevalcli.engines.nonlinear.mode import forecast_curve_mode
        from genevalcli.engines.nonlinear.two_step import forecast_two_step

        model = Stages(model).linearised(model.response)
    whitened = model.whitened()
    design = Design(whitened)
    system = System(whitened, design, [one.start for one in model.covariances])
    if curved and config.method == "blup":
        forecast = forecast_curve_mode(prepared.model, solving)
    elif curved:
        forecast = forecast_two_step(prepared.model, searching, solving)
    elif not model.gaussian:
        forecast = (forecast_mode if config.method == "blup" else forecast_laplace)(system, solving)
    elif config.method == "blup":
        forecast = forecast_blup(system, solving)
    else:
        forecast = forecast_reml(model, design, searching)
        if solves_again(searching, solving) or prunes(model):
            final = forecast_blup(system, solving).cost
            forecast = replace(forecast, cost=forecast.cost.then(final), inverts_genomic=True)

    asked = config.inference
    rounds = INFERENCE_ROUNDS * any([asked.tests, asked.residuals, asked.means, asked.contrasts])
    if asked.intervals:
        rounds += INTERVAL_ROUNDS * sum(int(one.free.sum()) for one in model.covariances)
    if not rounds:
        return forecast
    if forecast.solver in (CHOLESKY, EIGEN):
        profiles = dense_cost(model, EIGEN, rounds) if asked.intervals else Cost(0, 0)
        return replace(forecast, cost=forecast.cost.then(profiles))
    further = reml_cost(model, forecast.analysis or analyse_equations(model, design), rounds)
    return replace(forecast, cost=forecast.cost.then(further))
