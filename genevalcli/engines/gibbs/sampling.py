"""Gibbs sampling of a model: its chains, and their draws as a `Fit`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.chains.pool import Pool
from genevalcli.chains.running import Course, deadline_of, run_chains
from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats3
from genevalcli.engines.costs import Forecast, require_fit
from genevalcli.engines.fit import Fit, Variances
from genevalcli.engines.gibbs.choice import choose_sampler
from genevalcli.engines.gibbs.covariances import unpadded
from genevalcli.engines.gibbs.latents import by_categorical_trait
from genevalcli.engines.gibbs.options import GibbsOptions
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.gibbs.walker import ModelWalker, sampler_kind
from genevalcli.engines.gibbs_costs import rounds_per_step
from genevalcli.engines.tallies.tally import Tally
from genevalcli.model.form import Model
from genevalcli.ranks import launched_ranks


def forecast_gibbs(model: Model, options: GibbsOptions) -> Forecast:
    return choose_sampler(model, options).forecast


def gibbs(
    model: Model,
    options: GibbsOptions,
    reported: Callable[[Variances], tuple[list[str], Floats3]] | None,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Fit:
    """The chains are judged on what is `reported` of their draws, which only rank 0 needs."""
    deadline, choice = deadline_of(options.lengths), choose_sampler(model, options)
    chosen = launched_ranks.get().broadcast(choice.sampler)
    if chosen != choice.sampler:  # This rank has another amount of memory.
        choice = choose_sampler(model, replace(options, sampler=chosen))
    require_fit(choice.forecast, model)
    scheme = Scheme.of(model, choice.sampler, choice.pace.analysis)
    scheme = replace(scheme, every_draw=bool(options.requests))
    tally = Tally(scheme.whole, options.requests)
    kind = sampler_kind(scheme, choice.sampler, options.lengths.seed, choice.first.burn_in)
    course = Course(
        choice.sampler, partial(ModelWalker, scheme, kind, tally), choice.first,
        choice.thin, rounds_per_step(model, choice.pace, choice.thin), choice.pace.threaded,
    )  # fmt: skip

    def monitor(parameters: Parameters) -> tuple[list[str], Floats3]:
        assert reported
        return reported(_variances(model, parameters))

    conclude = partial(_fit, model, tally, choice.sampler)
    return run_chains(course, options.lengths, deadline, monitor, conclude, checkpoints)


def _fit(model: Model, tally: Tally, sampler: str, pool: Pool, warnings: list[str]) -> Fit:
    moments, burn_in = pool.moments(), pool.stretch.burn_in
    fit = Fit(
        solutions=tally.solutions(moments),
        variances=replace(_variances(model, pool.parameters), draw_iterations=pool.iterations),
        converged=pool.converged,
        iterations=burn_in + pool.thin * pool.length,
        details={
            "sampler": sampler,
            "burn_in": burn_in,
            "thin": pool.thin,
            "reliability": "posterior",
        },
        warnings=warnings,
        record_weights=tally.record_weights(moments),
        chances=tally.chances(moments),
        tallied=tally.answers(moments),
    )
    if model.first_stage:
        from genevalcli.engines.nonlinear.mcmc.samplers import with_curves

        return with_curves(fit, moments)
    if model.major_gene:
        from genevalcli.engines.segregation.sampler import with_gene

        return with_gene(model.major_gene, fit, moments)
    return fit


def _variances(model: Model, parameters: Parameters) -> Variances:
    named = dict(parameters)
    matrices, thresholds, dfs = map(named.pop, ("matrices", "thresholds", "dfs"))
    draws = [
        np.where(one.free, own, one.start)
        for one, own in zip(model.all_covariances, unpadded(model, matrices), strict=True)
    ]
    return Variances(
        [one.mean(axis=(0, 1)) for one in draws],
        draws=draws,
        thresholds=by_categorical_trait(model, thresholds),
        dfs={
            index: dfs[:, :, index]
            for index, one in enumerate(model.all_covariances)
            if one.tails and not one.tails.df
        },
        named=named,
    )
