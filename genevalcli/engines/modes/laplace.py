"""Variances of latent traits, with the effects integrated out by Laplace's approximation.

    -2 l = -2 log p(y | mode) + w'(K⁻¹ ⊗ I)w + log|K ⊗ I| + log|C| - p log 2π

C is the curvature at the mode. The restricted likelihood has the fixed effects and the thresholds
in it. The full one has p = 0, and takes them at the mode. There are few variances where this is
sound, so its derivatives are differences.
"""

from dataclasses import replace
from itertools import combinations, islice

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.blup import BlupOptions
from genevalcli.engines.costs import Cost, Forecast, require_fit
from genevalcli.engines.fit import Fit, Variances
from genevalcli.engines.modes.fitting import MOST_ROUNDS, Curvature, forecast_mode, posterior_mode
from genevalcli.engines.modes.newton import JointPosterior, carried_over
from genevalcli.engines.modes.solvers import Direct
from genevalcli.engines.reml.fitting import RemlOptions
from genevalcli.engines.reml.identification import check_identified
from genevalcli.engines.reml.parameters import Parameters
from genevalcli.engines.reml.penalties import log_prior
from genevalcli.engines.reml.steps import positive_definite
from genevalcli.engines.reml.uncertainty import describe_optimum
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.errors import InputError
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Categories, Counts, Covariance, Limits, Model, Outcome
from genevalcli.progress import Reading, progress

PART = "laplace"
# The events that a typical record's level must have. docs/traits.md shows the bias around it.
LEAST_EVENTS = 2
# The step of a difference, in internal units, and the squared step in SEs that ends the search.
STEP, TOLERANCE = 3e-4, 1e-8
LONGEST_STEP = 0.5
ROUNDS = 6


def refuse_biased(model: Model) -> None:
    """The approximation needs each level's effect to be nearly normal given its records."""
    traits = model.residual.covariances[0].components
    for outcome in model.outcomes:
        rows = model.observed[:, outcome.trait]
        rate, events = _events(outcome, rows)
        # A count's own residual variance has to be told from the effect's.
        needed = LEAST_EVENTS * (2 if isinstance(outcome, Counts) else 1)
        for term in model.random:
            if term.stands_for_fixed and not term.covariance.estimated:
                continue
            for slot in {one.slot for one in term.columns if one.trait == outcome.trait}:
                own = next(
                    one for one in term.columns if (one.slot, one.trait) == (slot, outcome.trait)
                )
                levels = term.slots[slot][rows if own.values is None else rows & (own.values != 0)]
                typical = np.median(np.bincount(levels)[levels]) if len(levels) else np.inf
                if typical * rate < needed:
                    raise InputError(
                        f"Laplace's approximation, which `method: reml` uses for "
                        f"'{traits[outcome.trait]}', would badly bias its variances: a typical "
                        f"level of '{term.name}' has {typical:g} of its records, and so "
                        f"{typical * rate:.2g} {events}, where {needed} are needed. Use "
                        "`method: gibbs`, or effects with larger levels, as in a sire model."
                    )


def _events(outcome: Outcome, rows: np.ndarray) -> tuple[float, str]:
    """How many a record has on average, and what they are."""
    if isinstance(outcome, Categories):
        return 1 - np.bincount(
            outcome.codes[rows]
        ).max() / rows.sum(), "outside the commonest category"
    if isinstance(outcome, Limits):
        return np.isfinite(outcome.upper - outcome.lower)[rows].mean(), "with both limits"
    return outcome.counts[rows].mean(), "counted events"


class _FreeEntries:
    """Free numbers for the estimated entries: Cholesky factors, in which a bound is nothing
    special, or else the entries themselves, where some of a block's are held."""

    def __init__(self, covariances: list[Covariance]) -> None:
        self._covariances = covariances
        self._blocks: list[tuple[int, tuple[np.ndarray, ...], np.ndarray, bool]] = []
        start = []
        for index, one in enumerate(covariances):
            for members in one.blocks():
                own = np.ix_(members, members)
                factored, entries = bool(one.free[own].all()), np.tril(one.free[own])
                entries[:, one.rank or len(members) :] = False
                values = np.linalg.cholesky(one.start[own]) if factored else one.start[own]
                self._blocks.append((index, own, entries, factored))
                start.append(values[entries])
        self._cuts = np.cumsum([len(one) for one in start])
        self.start = np.concatenate([[], *start])

    def matrices(self, point: Floats) -> list[Floats2]:
        matrices = [one.start.copy() for one in self._covariances]
        for block, values in zip(self._blocks, np.split(point, self._cuts), strict=False):
            index, own, entries, factored = block
            lower = np.tril(matrices[index][own]) * (not factored)
            lower[entries] = values
            floor = self._covariances[index].floor * np.eye(len(lower))
            matrices[index][own] = (
                lower @ lower.T + floor if factored else lower + np.tril(lower, -1).T
            )
        return matrices


class Laplace:
    def __init__(self, model: Model, design: Design, analysis: Analysis, restricted: bool) -> None:
        self.coordinates, self.parameters = (
            _FreeEntries(model.covariances),
            Parameters(model.covariances),
        )
        self._posterior = posterior = JointPosterior(model, design, 1e-10)
        self._solver = Direct(DirectEquations(posterior.weighted, design, analysis), 1e-10)
        self._random_only = (
            None if restricted else DirectEquations(posterior.weighted, design, analysis, True)
        )
        thresholds = posterior.records.start
        self._latest = posterior.system.effects(posterior.first_guess(self._solver)), thresholds
        self._constant = (
            sum(term.width * term.relationship.log_determinant for term in model.random)
            - restricted * (model.rank + len(thresholds)) * np.log(2 * np.pi)
            - 2 * (model.log_likelihood_shift + restricted * model.restricted_shift)
        )

    def log_likelihood(self, matrices: list[Floats2]) -> float:
        posterior, (effects, thresholds) = self._posterior, self._latest
        posterior.set_variances(matrices)
        system = posterior.system
        solution = carried_over(system, effects)
        *_, last = islice(posterior.rounds(self._solver, solution, thresholds), MOST_ROUNDS)
        if not last.converged:
            return -np.inf
        self._latest = system.effects(last.solution), last.thresholds
        if self._random_only:
            total = self._random_only.factorise(last.origin.system)
        else:
            total = self._solver.log_determinant + np.linalg.slogdet(last.threshold_information)[1]
        return float(last.origin.log_posterior - (total + self._constant) / 2)

    def objective(self, point: Floats) -> float:
        """With the priors on the variances."""
        matrices = self.coordinates.matrices(point)
        if min(np.linalg.eigvalsh(one)[0] / max(np.trace(one), 1) for one in matrices) < -1e-6:
            return -np.inf
        prior = log_prior(self.parameters, self.parameters.vector(matrices)).value
        return self.log_likelihood(matrices) + prior

    def derivatives(self, point: Floats, value: float) -> tuple[Floats, Floats2]:
        """The slopes and the negative curvature."""
        steps = STEP * np.eye(len(point))
        up, down = (np.array([self.objective(point + one) for one in s * steps]) for s in (1, -1))
        curvature = np.diag(2 * value - up - down)
        for i, j in combinations(range(len(point)), 2):
            both = sum(self.objective(point + sign * (steps[i] + steps[j])) for sign in (1, -1))
            along = 2 * value - both
            curvature[i, j] = curvature[j, i] = (along - curvature[i, i] - curvature[j, j]) / 2
        return (up - down) / (2 * STEP), curvature / STEP**2


def forecast_laplace(system: System, solving: BlupOptions) -> Forecast:
    refuse_biased(system.model)
    forecast = forecast_mode(system, replace(solving, solver="direct", reliability="none"))
    count = len(_FreeEntries(system.model.covariances).start)
    modes = ROUNDS * (1 + count * (count + 1)) / 2
    cost = Cost(2 * forecast.cost.memory, modes * forecast.cost.seconds)
    return replace(forecast, job="REML", cost=cost, iterations=ROUNDS, alternatives={})


def laplace(
    model: Model,
    options: RemlOptions,
    final_solve: BlupOptions,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> tuple[Fit, Curvature]:
    design = Design(model)
    forecast = forecast_laplace(
        System(model, design, [one.start for one in model.covariances]), final_solve
    )
    require_fit(forecast, model)
    assert forecast.analysis
    check_identified(replace(model, outcomes=[]))
    likelihood = Laplace(model, design, forecast.analysis, options.likelihood == "restricted")
    point, iteration = likelihood.coordinates.start, 1
    if saved := checkpoints.restored(PART):
        point, iteration = saved["point"], int(saved["round"])
    value = likelihood.objective(point)
    with progress("Laplace iteration", every_step=True) as report:
        while True:
            checkpoints.offer(PART, {"point": point, "round": iteration}.copy, insist=True)
            report(iteration, Reading("log-likelihood", value))
            with np.errstate(invalid="ignore"):
                slopes, curvature = likelihood.derivatives(point, value)
            if not np.isfinite(curvature).all():
                raise InputError(
                    "The Laplace estimates run to the edge of what the held variances allow, as "
                    "when two traits' residuals are correlated by ±1. Use `method: gibbs`, or "
                    "`structure: diagonal` on the residual."
                )
            curvature = positive_definite(curvature)
            step = np.linalg.solve(curvature, slopes)
            distance = float(step @ slopes)
            if distance < TOLERANCE or iteration >= options.max_iterations:
                break
            step /= max(1, np.abs(step).max() / LONGEST_STEP)
            for _ in range(10):
                if (trial := likelihood.objective(point + step)) > value or distance < 1e-4:
                    point, value = point + step, trial
                    break
                step /= 3
            iteration += 1

    converged = distance < TOLERANCE
    point = point + step * converged
    variances = _described(likelihood, point, curvature)
    log_likelihood = likelihood.log_likelihood(likelihood.coordinates.matrices(point))
    del likelihood, forecast
    fit, at_mode = posterior_mode(model, final_solve, variances.matrices)
    unfinished = (
        f"REML stopped after {iteration} iterations, about {np.sqrt(distance):.2g} standard errors "
        "from the optimum. Raise `reml.max_iterations`, or use `method: gibbs`."
    )
    return replace(
        fit,
        variances=replace(fit.variances, boundary=variances.boundary, errors=variances.errors),
        converged=converged and fit.converged,
        iterations=iteration,
        log_likelihood=log_likelihood,
        details={"algorithm": "laplace", "likelihood": options.likelihood} | fit.details,
        warnings=fit.warnings + [unfinished] * (not converged),
    ), at_mode


def _described(likelihood: Laplace, point: Floats, curvature: Floats2) -> Variances:
    coordinates, parameters = likelihood.coordinates, likelihood.parameters
    theta = parameters.vector(coordinates.matrices(point))
    variances = describe_optimum(parameters, theta, np.eye(len(theta)))
    errors = [np.zeros((len(point), *one.shape)) for one in variances.matrices]
    # The matrices are quadratic in the coordinates, so these differences are exact.
    for at, direction in enumerate(np.linalg.inv(np.linalg.cholesky(curvature))):
        ends = (coordinates.matrices(point + sign * direction) for sign in (1, -1))
        for own, up, down in zip(errors, *ends, strict=True):
            own[at] = (up - down) / 2
    return replace(variances, errors=errors)
