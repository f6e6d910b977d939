"""REML, maximum likelihood or the posterior mode, and then BLUP at the estimates."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from genevalcli.engines.blup import FACTORISING, BlupOptions, blup, factor_memory, read_solutions
from genevalcli.engines.fit import Fit
from genevalcli.engines.reml.likelihood import Likelihood
from genevalcli.engines.reml.search import Round, Search
from genevalcli.engines.reml.uncertainty import describe_optimum, refuse_unidentified
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.machine import available_memory, require_memory
from genevalcli.model.form import Model
from genevalcli.progress import progress

# Before sampling, identifiability is checked on models of up to this many equations.
MOST_CHECKED = 1_000_000


@dataclass(frozen=True)
class RemlOptions:
    algorithm: Literal["ai", "em"]
    likelihood: Literal["restricted", "full"]
    max_iterations: int


@dataclass(frozen=True)
class Optimum:
    """Where a search ended, for inference that goes on from there."""

    likelihood: Likelihood
    last: Round


def reml(model: Model, options: RemlOptions, final_solve: BlupOptions) -> tuple[Fit, Optimum]:
    design, restricted = Design(model), options.likelihood == "restricted"
    analysis = analyse_equations(model, design)
    require_memory(
        factor_memory(analysis) * (1 if restricted else 2),
        FACTORISING,
        "Estimate the variances on part of the data, or use `method: gibbs`.",
    )
    likelihood = Likelihood(model, design, analysis, restricted)
    start = likelihood.evaluate(likelihood.parameters.start)
    refuse_unidentified(likelihood, start)

    rounds = islice(Search(likelihood, options.algorithm).rounds(start), options.max_iterations)
    with progress("REML iteration", every_step=True) as report:
        for iterations, last in enumerate(rounds, 1):
            report(iterations, f"log-likelihood {last.point.log_likelihood:.6f}")

    point = last.point
    variances = describe_optimum(likelihood.parameters, point.theta, last.information)
    if final_solve.solver == "pcg":
        fit = blup(model, final_solve, variances.matrices)
    else:
        inverted = None if final_solve.reliability == "none" else likelihood.equations
        if inverted and not restricted:
            inverted.factor.invert()
        solutions = read_solutions(point.system, point.solution, inverted, variances.matrices)
        details = {"solver": "direct", "reliability": "exact" if inverted else "none"}
        fit = Fit(solutions, variances, True, 1, details=details)
    unfinished = (
        f"REML stopped after {iterations} iterations, about {np.sqrt(last.distance):.2g} standard "
        "errors from the optimum. Raise `reml.max_iterations`, or simplify the model."
    )
    fit = replace(
        fit,
        variances=variances,
        converged=last.converged and fit.converged,
        iterations=iterations,
        log_likelihood=point.log_likelihood,
        details={"algorithm": options.algorithm, "likelihood": options.likelihood} | fit.details,
        warnings=fit.warnings + [unfinished] * (not last.converged),
    )
    return fit, Optimum(likelihood, last)


def check_identified(model: Model) -> None:
    """Refuse variances that only their default priors would separate, if that is cheap to see."""
    unguided = (
        one.estimated and not (one.prior and not one.prior.default) for one in model.covariances
    )
    if model.starts[-1] > MOST_CHECKED or not any(unguided):
        return
    design = Design(model)
    analysis = analyse_equations(model, design)
    if factor_memory(analysis) < available_memory() / 2:
        likelihood = Likelihood(model, design, analysis)
        refuse_unidentified(likelihood, likelihood.evaluate(likelihood.parameters.start))
