"""Which sampler to use, how long to run it at first, and what that will cost."""

from dataclasses import dataclass, replace

import numpy as np

from genevalcli.chains.chain import Stretch
from genevalcli.chains.running import first_stretch
from genevalcli.engines.costs import Forecast, ordering_cost, spare_for
from genevalcli.engines.gibbs.options import GibbsOptions, SamplerName
from genevalcli.engines.gibbs.propriety import refuse_improper
from genevalcli.engines.gibbs_costs import Pace, chains_cost, pace_of
from genevalcli.equations.canonical import exact_analysis
from genevalcli.equations.design import Design
from genevalcli.errors import InputError
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Covariance, Model
from genevalcli.model.genomic_forms import SAFE_SHARE
from genevalcli.model.marker_model import marker_term
from genevalcli.model.weighting import with_unequal_weights

# A held matrix with a smaller eigenvalue pins the effects, and the chain cannot move.
LEAST_HELD = 1e-4
# A set length goes to the sampler with the cheapest rounds, if they give this share of the target.
AMPLE_SHARE = 0.25


@dataclass(frozen=True)
class Choice:
    sampler: SamplerName
    pace: Pace
    thin: int
    first: Stretch
    forecast: Forecast


def choose_sampler(model: Model, options: GibbsOptions) -> Choice:
    refuse_improper(model.whitened())
    wanted, frozen = options.sampler, _frozen(model)
    if frozen and wanted in ("single-site", "blocked"):
        raise InputError(f"{frozen}, where a {wanted} chain cannot move. Use `sampler: auto`.")
    if marker_term(model):
        if frozen:
            raise InputError(f"{frozen}, where a marker model cannot move. Remove `marker_model`.")
        wanted = "single-site"
    single_site = _choice(model, options, "single-site", pace_of(model, "single-site"))
    if wanted == "single-site":
        return single_site
    if wanted == "blocked":
        return _blocked(model, options)

    insisted, ordering = bool(frozen) or wanted == "collapsed", ordering_cost(model)
    enough = (
        options.lengths.set_length
        and _effective(single_site, options) >= AMPLE_SHARE * options.lengths.target_ess
    )
    if not insisted and (enough or ordering.memory > spare_for(model)):
        return single_site
    if ordering.memory > spare_for(model):
        return replace(
            single_site, forecast=Forecast("Ordering the equations", wanted, ordering, 1)
        )
    pace = pace_of(model, "collapsed", _analysis(model))
    collapsed = _choice(model, options, "collapsed", pace)
    fits = collapsed.forecast.cost.memory < SAFE_SHARE * spare_for(model)
    if insisted or (fits and pace.seconds_per_effective < single_site.pace.seconds_per_effective):
        if not frozen:
            collapsed.forecast.alternatives["`sampler: single-site`"] = single_site.forecast.cost
        return collapsed
    return single_site


def _blocked(model: Model, options: GibbsOptions) -> Choice:
    iterative = _choice(model, options, "blocked", pace_of(model, "blocked"))
    if options.solver == "pcg" or (
        options.solver == "auto" and ordering_cost(model).memory > spare_for(model)
    ):
        return iterative
    pace = pace_of(model, "blocked", _analysis(model))
    direct = _choice(model, options, "blocked", pace)
    direct.forecast.alternatives["`blup: {solver: pcg}`"] = iterative.forecast.cost
    fits = direct.forecast.cost.memory < SAFE_SHARE * spare_for(model)
    better = fits and pace.seconds < iterative.pace.seconds
    return direct if options.solver == "direct" or better else iterative


def _analysis(model: Model) -> Analysis:
    return exact_analysis(with_unequal_weights(model), Design(model))


def _effective(choice: Choice, options: GibbsOptions) -> float:
    return (
        options.lengths.chains
        * choice.first.draws
        * min(choice.thin / choice.pace.rounds_per_effective, 1)
    )


def _choice(model: Model, options: GibbsOptions, sampler: SamplerName, pace: Pace) -> Choice:
    pace = replace(pace, chain_memory=pace.chain_memory + options.requests.chain_memory)
    thinning = 1 if sampler == "collapsed" else 10
    first, thin, likely = first_stretch(
        options.lengths, pace.burn_in, thinning, pace.rounds_per_effective
    )
    length = first.burn_in + likely * thin
    costs = {
        chains: chains_cost(model, pace, chains, length, likely)
        for chains in range(options.lengths.chains, 0, -1)
    }
    spare = spare_for(model)
    fewer = next((chains for chains, cost in costs.items() if cost.memory <= spare), 1)
    others = {f"`gibbs.chains: {fewer}`": costs[fewer]}
    forecast = Forecast(
        "Gibbs sampling", sampler, costs[options.lengths.chains], length, others, pace.analysis
    )
    return Choice(sampler, pace, thin, first, forecast)


def _frozen(model: Model) -> str | None:
    """Where a singular matrix ties the effects to the variances, only collapsing can move them."""

    def singular(one: Covariance) -> bool:
        return bool(
            one.rank or (np.linalg.eigvalsh(one.start)[0] < LEAST_HELD and not one.free.all())
        )

    if any(map(singular, model.residual.covariances)):
        return "A residual variance is held at or near zero"
    for term in model.random:
        if term.relationship.groups and singular(term.covariance):
            return f"'{term.name}' has fixed groups and a singular covariance matrix"
    return None
