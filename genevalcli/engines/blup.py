"""BLUP at given variances, by the direct or the iterative solver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.costs import (
    Forecast,
    direct_cost,
    least_direct_seconds,
    ordering_cost,
    require_fit,
    spare_for,
    unmade_cost,
)
from genevalcli.engines.fit import Estimates, Fit, Inverse, Solutions, Variances
from genevalcli.engines.iterative_costs import iterative_cost, solver_iterations
from genevalcli.engines.reliability.approximation import (
    approximate_errors,
    approximation_cost,
    obstacle,
)
from genevalcli.engines.solving import solve_iteratively
from genevalcli.equations.canonical import exact_analysis, exact_equations
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.parts import ranks_for
from genevalcli.equations.system import System
from genevalcli.errors import SettingError
from genevalcli.machine import held_memory, memory_text
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.genomic_forms import LONGEST_INVERSION, SAFE_SHARE
from genevalcli.model.implicit import Implicit
from genevalcli.model.spectral import in_spectral_form


@dataclass(frozen=True)
class BlupOptions:
    solver: Literal["auto", "direct", "pcg"]
    reliability: Literal["auto", "exact", "approximate", "none"]
    max_iterations: int
    # Gives effects by term, level and component for the iterative solver to start from.
    start: Callable[[], list[Floats2] | None] | None = None


def blup(
    model: Model,
    options: BlupOptions,
    matrices: list[Floats2] | None = None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Fit:
    model = model.whitened(None, matrices)
    system = System(model, Design(model), matrices or [one.start for one in model.covariances])
    forecast, approximating = plan_blup(system, options)
    require_fit(forecast, model)
    fit = _solve(system, options, forecast, checkpoints)
    return with_approximate_errors(fit, system) if approximating else fit


def with_approximate_errors(fit: Fit, system: System) -> Fit:
    terms = list(map(without_vanished, system.model.random, system.matrices))
    errors = approximate_errors(system, terms)
    random = list(map(Estimates, (one.values for one in fit.solutions.random), errors))
    details = fit.details | {"reliability": "approximate"}
    return replace(fit, solutions=replace(fit.solutions, random=random), details=details)


def _solve(
    system: System, options: BlupOptions, forecast: Forecast, checkpoints: Checkpoints
) -> Fit:
    model, design = system.model, system.design
    warnings = list(forecast.warnings)
    if analysis := forecast.analysis:
        equations = exact_equations(model, design, analysis)
        equations.factorise(system)
        solution = equations.factor.solve(system.right_side(model.response))
        exact = options.reliability in ("auto", "exact")
        if exact:
            equations.factor.invert()
        solutions = read_solutions(system, solution, equations if exact else None, system.matrices)
        details = {"solver": "direct", "reliability": "exact" if exact else "none"}
        return Fit(solutions, Variances(system.matrices), True, 1, details=details)

    earlier = options.start() if options.start else None
    if any(term.relationship.factor is not None for term in model.random):
        model = in_spectral_form(model)
        system = System(model, Design(model), system.matrices)
    start = None if earlier is None else start_from(system, earlier)
    del earlier
    if start is not None:
        # Its best multiple, since the rounding of a start on another scale would never leave.
        energy = start @ system.multiply(start)
        start *= start @ system.right_side(model.response) / energy if energy > 0 else 0
    result, details = solve_iteratively(system, options.max_iterations, start, checkpoints)
    if not result.converged:
        warnings.append(
            f"After {result.iterations:,} iterations a breeding value may still be "
            f"{result.error:.2g} genetic SD out. Raise `blup.max_iterations`, or use "
            "`solver: direct`."
        )
    return Fit(
        read_solutions(system, result.values, None, system.matrices),
        Variances(system.matrices),
        result.converged,
        result.iterations,
        details={"solver": "pcg", "reliability": "none"} | details,
        warnings=warnings,
    )


def start_from(system: System, effects: list[Floats2]) -> Floats:
    """From effects by term. One that is restated in spectral form starts at zero, and so do
    the genotyped animals of an implicit one."""
    start = np.zeros(system.design.size)
    for index, (term, own) in enumerate(zip(system.model.terms, effects, strict=True)):
        if getattr(term, "mapping", None) is None:
            block = system.design.block(start, index)
            block[:] = own
            if isinstance(relationship := getattr(term, "relationship", None), Implicit):
                relationship.genomic.forget_own(block)
    return system.from_effects(start)


def read_solutions(
    system: System, solution: Floats, inverted: DirectEquations | None, matrices: list[Floats2]
) -> Solutions:
    """Effects from the solution of the equations, with error variances if C was inverted."""
    model, design = system.model, system.design
    effects = system.effects(solution)
    if model.group_base:
        effects = model.group_base.rebased(effects)
    report = model.fixed_report
    fixed = Estimates(
        report.matrix @ effects[: design.fixed_size] + report.offset,
        inverted.combination_variances(report.matrix) if inverted else None,
    )
    random = []
    for (index, term), matrix in zip(system.random_terms(), matrices, strict=False):
        term = without_vanished(term, matrix)
        variances = None
        if inverted:
            loading = term.outputs @ system.loadings[index]
            blocks = inverted.error_covariances(index).reshape(term.levels, -1)
            variances = blocks @ np.einsum("ca,cb->abc", loading, loading).reshape(-1, len(loading))
            for column in inverted.excess.T:
                variances -= term.reported(design.block(np.ascontiguousarray(column), index)) ** 2
        random.append(Estimates(term.reported(design.block(effects, index)), variances))
    genomic = any(term.relationship.genomic for term in model.random)
    return Solutions(fixed, random, Inverse(system, inverted) if inverted and genomic else None)


def without_vanished(term: RandomTerm, matrix: Floats2) -> RandomTerm:
    """The floor keeps the equations sound, but a component without variance is exactly zero."""
    if term.relationship.groups:
        return term
    return replace(term, outputs=term.outputs * (np.diag(matrix) > 0))


def forecast_blup(system: System, options: BlupOptions) -> Forecast:
    return plan_blup(system, options)[0]


def refuse_impossible_reliabilities(model: Model, options: BlupOptions) -> None:
    if options.reliability == "approximate" and (reason := obstacle(model)):
        raise SettingError(("blup", "reliability"), f"{reason}. Use `exact` or `none`.")


def plan_blup(system: System, options: BlupOptions) -> tuple[Forecast, bool]:
    """The work to be done, and whether it ends with approximate reliabilities."""
    model, asked = system.model, options.reliability == "approximate"
    refuse_impossible_reliabilities(model, options)
    forecast = _choose_solver(system, options)
    if not asked and (options.reliability != "auto" or forecast.solver == "direct"):
        return forecast, False
    cost = approximation_cost(model, iterative_cost(model, solver_iterations(system)))
    if asked or not (obstacle(model) or cost.memory > spare_for(model)):
        warnings = [f"Reliabilities are approximate. {one}" for one in forecast.warnings]
        return replace(forecast, cost=forecast.cost.then(cost), warnings=warnings), True
    warnings = [f"Reliabilities were left out. {one}" for one in forecast.warnings]
    return replace(forecast, warnings=warnings), False


def _choose_solver(system: System, options: BlupOptions) -> Forecast:
    """The forecast has an analysis if the solver is the direct one."""
    model, inverting = system.model, options.reliability in ("auto", "exact")
    iterations = min(solver_iterations(system), options.max_iterations)
    iterating = iterative_cost(model, iterations, ranks_for(model))
    pcg = Forecast("The iterative solver", "pcg", iterating, iterations)
    if options.solver == "pcg":
        return pcg
    if not all(term.relationship.listed for term in model.random):
        left_out = (
            "Exact ones need the genomic relationships held whole. `reliability: exact` insists on "
            "them, and `approximate` or `none` leaves this warning out."
        )
        return replace(pcg, warnings=[left_out] * inverting)
    insisted = options.solver == "direct" or options.reliability == "exact"
    if ranks_for(model) > 1 and not (insisted or inverting):
        return pcg
    others = {"`blup: {solver: pcg}`, which gives no exact reliabilities,": pcg.cost}

    # Ordering is itself costly, so it is skipped where even the cheapest direct solve would lose.
    direct = Forecast("Ordering these equations", "direct", ordering_cost(model), 1, others)
    if not (insisted or inverting) and pcg.cost.seconds < least_direct_seconds(model):
        return pcg
    if direct.cost.memory <= spare_for(model):
        analysis = exact_analysis(model, system.design)
        cost = direct_cost(model, analysis, inverting)
        direct = Forecast("Factorising these equations", "direct", cost, 1, others, analysis)
    if insisted:
        return direct

    cost = direct.cost
    fits = cost.memory < SAFE_SHARE * spare_for(model)
    if not inverting:
        return direct if fits and cost.seconds < pcg.cost.seconds else pcg
    if fits and cost.seconds < LONGEST_INVERSION:
        return direct
    cost = cost.beside(unmade_cost(model))
    left_out = (
        f"Exact ones would need {'about' if direct.analysis else 'over'} "
        f"{memory_text(held_memory() + cost.memory / SAFE_SHARE)} and "
        f"{cost.seconds / 3600:.1f} core hours. `reliability: exact` insists on them, and "
        "`approximate` or `none` saves the time spent finding this out."
    )
    return replace(pcg, warnings=[left_out])
