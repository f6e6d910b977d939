"""Which sampler to use, how long to run it at first, and what that will cost."""

from dataclasses import dataclass, replace

from genevalcli.chains.chain import Stretch
from genevalcli.chains.running import first_stretch
from genevalcli.engines.costs import Forecast, ordering_cost, spare_for
from genevalcli.engines.gibbs.options import GibbsOptions, SamplerName
from genevalcli.engines.gibbs.propriety import pins_effects, refuse_improper
from genevalcli.engines.gibbs_costs import Pace, chains_cost, pace_of
from genevalcli.equations.canonical import exact_analysis
from genevalcli.equations.design import Design
from genevalcli.errors import InputError
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Model
from genevalcli.model.genomic_forms import SAFE_SHARE
from genevalcli.model.marker_model import marker_term
from genevalcli.model.weighting import with_unequal_weights

# A set length goes to the sampler with the cheapest rounds, if they give this share of the target.
AMPLE_SHARE = 0.25
CURVE_THIN = 2


@dataclass(frozen=True)
class Choice:
    sampler: SamplerName
    pace: Pace
    thin: int
    first: Stretch
    forecast: Forecast


def choose_sampler(model: Model, options: GibbsOptions) -> Choice:
    if model.first_stage:
        from genevalcli.engines.nonlinear.mcmc.refusals import refuse_unsampled

        refuse_unsampled(model)
    refuse_improper(model.whitened())
    wanted, frozen = options.sampler, _frozen(model)
    if frozen and wanted in ("single-site", "blocked"):
        raise InputError(f"{frozen}, where a {wanted} chain cannot move. Use `sampler: auto`.")
    if model.major_gene:
        if frozen:
            raise InputError(f"{frozen}, where genotypes cannot move. Let it be estimated.")
        wanted = "single-site"
    if marker_term(model):
        if frozen:
            raise InputError(f"{frozen}, where a marker model cannot move. Remove `marker_model`.")
        wanted = "single-site"
    single_site = _choice(model, options, "single-site", pace_of(model, "single-site"))
    # A curve's own move does what collapsing would, and its cost grows only with the data.
    if wanted == "single-site" or (wanted == "auto" and model.first_stage and not frozen):
        return single_site
    if wanted == "blocked":
        return _blocked(model, options)

    insisted, ordering = bool(frozen) or wanted == "collapsed", ordering_cost(model)
    cramped = single_site.forecast.cost.memory > spare_for(model)  # by a dense block's entries
    enough = (
        options.lengths.set_length
        and not cramped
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
    faster = pace.seconds_per_effective < single_site.pace.seconds_per_effective
    if insisted or (fits and (faster or cramped)):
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
    thinning = 1 if sampler == "collapsed" else CURVE_THIN if model.first_stage else 10
    thinning = 2 if model.major_gene else thinning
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
    if any(map(pins_effects, model.residual.covariances)):
        return "A residual variance is held at or near zero"
    for term in model.random:
        if term.relationship.groups and pins_effects(term.covariance):
            return f"'{term.name}' has fixed groups and a singular covariance matrix"
    return None
