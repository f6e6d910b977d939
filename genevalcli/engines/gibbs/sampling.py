"""Run several chains side by side until they are long enough, and pool them."""

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats3
from genevalcli.engines.costs import Forecast, gibbs_cost, require_fit, sweeps_per_effective_draw
from genevalcli.engines.fit import Estimates, Fit, Solutions, Variances
from genevalcli.engines.gibbs.chain import SETTLING_ROUNDS, Chain, Plan
from genevalcli.engines.gibbs.diagnostics import mixing, statistics
from genevalcli.engines.reml.fitting import check_identified
from genevalcli.errors import InputError
from genevalcli.machine import granted_threads, spare_memory
from genevalcli.model.form import Covariance, Model
from genevalcli.model.spectral import in_spectral_form
from genevalcli.progress import progress

DEFAULT_BURN_IN = 2_000
FIRST_STRETCH = 10_000
LONGEST_CHAIN = 500_000
TARGET_RHAT = 1.01
# Past these the run has not converged.
WORST_RHAT = 1.05
LEAST_ESS = 100
# A held matrix with a smaller eigenvalue pins the effects, and a single-site chain cannot move.
LEAST_HELD = 1e-4

# From draws of the matrices to draws of every quantity that is reported.
Monitor = Callable[[list[np.ndarray]], tuple[list[str], Floats3]]


@dataclass(frozen=True)
class GibbsOptions:
    iterations: int | None
    burn_in: int | None
    thin: int
    chains: int
    seed: int
    target_ess: int

    def first_stretch(self) -> tuple[int, int]:
        """The burn-in, and the draws that each chain keeps before anything is judged."""
        length, burn_in = self.iterations, self.burn_in
        if burn_in is None:
            burn_in = length // 10 if length else DEFAULT_BURN_IN
        if length:
            return burn_in, (length - burn_in) // self.thin
        return burn_in, max(FIRST_STRETCH // self.thin, 100)


def forecast_gibbs(model: Model, options: GibbsOptions) -> Forecast:
    _refuse_frozen(model)
    burn_in, draws = options.first_stretch()
    if not options.iterations:
        likely = options.target_ess * sweeps_per_effective_draw(model) / options.chains
        draws = max(draws, int(min(likely, LONGEST_CHAIN)) // options.thin)
    length = burn_in + draws * options.thin
    costs = {
        chains: gibbs_cost(model, chains, SETTLING_ROUNDS + length, draws, options.thin)
        for chains in range(options.chains, 0, -1)
    }
    spare = spare_memory()
    fewer = next((chains for chains, cost in costs.items() if cost.memory <= spare), 1)
    others = {f"`gibbs.chains: {fewer}`": costs[fewer]}
    return Forecast("Gibbs sampling", "single-site", costs[options.chains], length, others)


def gibbs(
    model: Model, options: GibbsOptions, monitor: Monitor, checkpoints: Checkpoints = NO_CHECKPOINTS
) -> Fit:
    require_fit(forecast_gibbs(model, options))
    check_identified(model)
    plan = Plan.of(in_spectral_form(model))
    seeds = np.random.SeedSequence(options.seed).spawn(options.chains)
    chains = [Chain(plan, seed, checkpoints) for seed in seeds]

    thin, length = options.thin, options.iterations
    burn_in, draws = options.first_stretch()
    draws = max(draws, *(chain.wanted for chain in chains))
    while True:
        _advance(chains, burn_in, draws, thin)
        matrices = _matrix_draws(model, chains)
        names, quantities = monitor(matrices)
        ess, rhat = mixing(quantities)
        lacking = options.target_ess / np.nanmin(ess, initial=np.inf)
        enough = lacking <= 1 and np.nanmax(rhat, initial=0) < TARGET_RHAT
        if length or enough or draws >= LONGEST_CHAIN // thin:
            break
        draws = min(int(draws * np.clip(1.1 * lacking, 1.25, 4)), LONGEST_CHAIN // thin)

    # R-hat is undefined for very short chains, which have not converged either.
    failing = (ess < LEAST_ESS) | (~(rhat <= WORST_RHAT) & ~np.isnan(ess))
    converged = not failing.any() and draws * len(chains) >= LEAST_ESS
    warnings = []
    if not converged or not (length or enough):
        worst = int(np.nanargmin(np.where(np.isnan(ess), np.inf, ess)))
        warnings.append(
            f"The chains are too short: {names[worst]} has an effective size of {ess[worst]:.0f}, "
            f"and the largest R-hat is {np.nanmax(rhat, initial=1):.3f}. Raise `gibbs.iterations`."
        )
    kept_at = burn_in + thin * np.arange(1, draws + 1)
    means = [one.mean(axis=(0, 1)) for one in matrices]
    return Fit(
        solutions=_solutions(model, chains),
        variances=Variances(means, draws=matrices, draw_iterations=kept_at),
        converged=converged,
        iterations=length or int(kept_at[-1]),
        details={"sampler": "single-site", "burn_in": burn_in, "reliability": "posterior"},
        warnings=warnings,
    )


def _advance(chains: list[Chain], burn_in: int, draws: int, thin: int) -> None:
    stop = threading.Event()
    total = len(chains) * (burn_in + draws * thin)
    with (
        ThreadPoolExecutor(granted_threads.get()) as pool,
        progress("Gibbs iteration", total) as report,
    ):
        try:
            running = [pool.submit(chain.run, burn_in, draws, thin, stop) for chain in chains]
            statistics()  # The import costs nothing while the chains run.
            while running:
                ended, unfinished = wait(running, 0.2, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                running = list(unfinished)
                report(sum(chain.iterations for chain in chains), "")
        finally:
            stop.set()


def _matrix_draws(model: Model, chains: list[Chain]) -> list[np.ndarray]:
    stacked = np.array([np.concatenate(chain.matrix_draws) for chain in chains])
    draws = []
    for index, one in enumerate(model.covariances):
        size = len(one.components)
        draws.append(np.where(one.free, stacked[:, :, index, :size, :size], one.start))
    return draws


def _solutions(model: Model, chains: list[Chain]) -> Solutions:
    fixed, *random = (
        reduce(add, parts) for parts in zip(*(chain.moments for chain in chains), strict=True)
    )
    return Solutions(
        Estimates(fixed.mean + model.fixed_report.offset, fixed.variance),
        [Estimates(one.mean, one.variance) for one in random],
    )


def _refuse_frozen(model: Model) -> None:
    """Stop where a singular matrix would pin effects that are moved one level at a time."""

    def singular(one: Covariance) -> bool:
        return bool(
            one.rank or (np.linalg.eigvalsh(one.start)[0] < LEAST_HELD and not one.free.all())
        )

    if any(map(singular, model.residual.covariances)):
        raise InputError(
            "A residual variance is held at or near zero, where a single-site chain cannot move. "
            "Estimate it, or use `method: reml` or `blup`."
        )
    for term in model.random:
        if term.relationship.groups and singular(term.covariance):
            raise InputError(
                f"The covariance matrix of '{term.name}' is singular, so a single-site chain "
                "cannot move its fixed groups. Use random groups, or `method: reml`."
            )
