"""BLUP at given variances, by the direct or the iterative solver."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Estimates, Fit, Solutions, Variances
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.equations.iterative import solve_iteratively
from genevalcli.equations.system import System
from genevalcli.linalg.symbolic import Analysis
from genevalcli.machine import available_memory, require_memory
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.spectral import in_spectral_form
from genevalcli.progress import progress

# Rough costs in seconds, which only have to rank the two solvers.
LEAST_DIRECT_PER_EQUATION = 6e-6
ITERATION_PER_ENTRY = 1.2e-9
ITERATION_OVERHEAD = 2e-4
TYPICAL_ITERATIONS = 150
# `reliability: auto` gives up exact reliabilities that would take longer than this.
LONGEST_INVERSION = 4 * 3600
FACTORISING = "Factorising these equations"


@dataclass(frozen=True)
class BlupOptions:
    solver: Literal["auto", "direct", "pcg"]
    reliability: Literal["auto", "exact", "none"]
    max_iterations: int


def blup(model: Model, options: BlupOptions, matrices: list[Floats2] | None = None) -> Fit:
    design = Design(model)
    system = System(model, design, matrices or [one.start for one in model.covariances])
    analysis, warnings = _choose_solver(system, options)
    if analysis:
        equations = DirectEquations(model, design, analysis)
        equations.factorise(system)
        solution = equations.factor.solve(system.right_side(model.response))
        exact = options.reliability != "none"
        if exact:
            equations.factor.invert()
        solutions = read_solutions(system, solution, equations if exact else None, system.matrices)
        details = {"solver": "direct", "reliability": "exact" if exact else "none"}
        return Fit(solutions, Variances(system.matrices), True, 1, details=details)

    if any(term.relationship.factor is not None for term in model.random):
        model = in_spectral_form(model)
        system = System(model, Design(model), system.matrices)
    with progress("Solver iteration") as report:
        result = solve_iteratively(
            system, options.max_iterations, lambda done, error: report(done, f"error {error:.1e}")
        )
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
        details={"solver": "pcg", "reliability": "none", "solver_error_bound": result.error},
        warnings=warnings,
    )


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
    return Solutions(fixed, random)


def without_vanished(term: RandomTerm, matrix: Floats2) -> RandomTerm:
    """The floor keeps the equations sound, but a component without variance is exactly zero."""
    if term.relationship.groups:
        return term
    return replace(term, outputs=term.outputs * (np.diag(matrix) > 0))


def factor_memory(analysis: Analysis) -> int:
    """Bytes for the factor, with its indices and working space."""
    return int(1.5 * 8 * analysis.stored)


def _choose_solver(system: System, options: BlupOptions) -> tuple[Analysis | None, list[str]]:
    """The analysis for a direct solve, or None for an iterative one; and any warnings."""
    model, design = system.model, system.design
    if options.solver == "pcg":
        return None, []
    if options.solver == "direct" or options.reliability == "exact":
        analysis = analyse_equations(model, design)
        require_memory(
            factor_memory(analysis),
            FACTORISING,
            "Use `blup: {solver: pcg}`, which gives no reliabilities.",
        )
        return analysis, []

    iterative = _iterative_seconds(system)
    # Ordering is itself costly, so it is skipped where even the cheapest direct solve would lose.
    if options.reliability == "none" and iterative < LEAST_DIRECT_PER_EQUATION * design.size:
        return None, []
    analysis = analyse_equations(model, design)
    fits = factor_memory(analysis) < 0.8 * available_memory()
    if options.reliability == "none":
        return analysis if fits and analysis.seconds < iterative else None, []
    if fits and 3 * analysis.seconds < LONGEST_INVERSION:
        return analysis, []
    return None, [
        f"Reliabilities were left out: they would need about {factor_memory(analysis) / 1e9:.0f} "
        f"GB and {3 * analysis.seconds / 3600:.1f} core hours. `reliability: exact` insists on "
        "them, and `reliability: none` saves the time spent finding this out."
    ]


def _iterative_seconds(system: System) -> float:
    design = system.design
    entries = 2 * design.shape[0] * len(design.columns.slot) + 4 * design.size
    entries += sum(term.relationship.multiplications * term.width for term in system.model.random)
    # Iterations grow as the root of the condition number, which a small residual drives up.
    stiffness = np.sqrt(max(1.0, np.linalg.eigvalsh(system.precisions).max() / 10))
    return TYPICAL_ITERATIONS * stiffness * (ITERATION_OVERHEAD + ITERATION_PER_ENTRY * entries)
