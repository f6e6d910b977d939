"""What all the chains of a run share."""

from dataclasses import dataclass

import numpy as np

from genevalcli.engines.gibbs.coordinates import Coordinates
from genevalcli.engines.gibbs.covariances import Blocks, plan_blocks
from genevalcli.engines.gibbs.latents import Latent, latent_traits
from genevalcli.engines.gibbs.marginal import Marginal
from genevalcli.engines.gibbs.options import SamplerName
from genevalcli.engines.gibbs.plan import Patterns, Visits, plan_patterns, plan_visits
from genevalcli.engines.gibbs.proposal import Proposal, fit_proposal
from genevalcli.engines.gibbs.reduction import Reduction
from genevalcli.engines.markers.plan import MarkerPlan
from genevalcli.engines.reml.identification import check_identified, refuse_unidentified
from genevalcli.equations.canonical import exact_analysis
from genevalcli.equations.design import Design
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Model
from genevalcli.model.marker_model import marker_term, without_markers
from genevalcli.model.spectral import in_spectral_form
from genevalcli.model.weighting import with_unequal_weights


@dataclass(frozen=True)
class Scheme:
    whole: Model  # that the chains' draws of the effects belong to
    reduction: Reduction
    design: Design
    visits: Visits
    patterns: Patterns
    blocks: Blocks
    latents: list[Latent]
    analysis: Analysis | None  # if the equations are factorised
    coordinates: Coordinates
    proposal: Proposal | None  # for the collapsed sampler
    markers: MarkerPlan | None
    every_draw: bool = False  # whether each kept draw needs a draw of the effects

    @property
    def model(self) -> Model:
        return self.reduction.model

    @classmethod
    def of(cls, model: Model, sampler: SamplerName, analysis: Analysis | None) -> "Scheme":
        """`analysis` is the whole model's, if its equations are to be factorised."""
        if sampler != "collapsed":
            check_identified(model)
        blocks = plan_blocks(model)  # The priors are those of the model as it was given.
        whole = model if analysis else in_spectral_form(model)
        markers = MarkerPlan(whole, *found) if (found := marker_term(whole)) else None
        pruning = sampler != "collapsed" and not model.major_gene  # A gene needs every animal.
        reduction = Reduction(without_markers(whole), pruning, sampler == "single-site")
        model = reduction.model
        blocks = blocks._replace(count=np.array(model.sample_sizes, float)[blocks.matrix])
        design, latents = Design(model), latent_traits(model)
        coordinates, proposal = Coordinates(model, blocks, latents), None
        if analysis and sampler == "blocked":
            analysis = exact_analysis(with_unequal_weights(model), design)
        elif analysis:
            marginal = Marginal(model, design, analysis, coordinates, latents)
            likelihood = marginal.likelihood
            if likelihood.parameters.unguided.any():
                refuse_unidentified(likelihood, likelihood.evaluate(likelihood.parameters.start))
            proposal = fit_proposal(marginal)
        # The pilot chain of a curve sweeps, whatever the sampler.
        visits = plan_visits(model, design, sampler == "single-site" or bool(model.first_stage))
        return cls(
            whole, reduction, design, visits, plan_patterns(model), blocks, latents, analysis,
            coordinates, proposal, markers,
        )  # fmt: skip
