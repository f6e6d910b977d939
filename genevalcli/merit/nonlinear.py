"""Breeding values and indices along a nonlinear curve, whose weights only the fit can give."""

from dataclasses import replace
from pathlib import Path

from genevalcli.config.schema import Config
from genevalcli.engines.fit import Fit, Variances
from genevalcli.merit.publishing import Merit, Published
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.results.nonlinear.outputs import from_probes, with_probes, with_times
from genevalcli.results.nonlinear.parameters import CurveDefinitions, with_means


def before_curves(
    config: Config, model: Model, description: Description, folder: Path
) -> tuple[Merit, CurveDefinitions]:
    """The definitions are for the model to fit. Until then the starting curve gives the weights."""
    starts = Variances([one.start for one in model.all_covariances])
    model, description = with_times(CurveDefinitions(model, description, {}), starts)
    merit = Merit.of(config, model, description, folder)
    model, description = merit.extended(model, description)
    model = with_probes(model, description)
    return merit, CurveDefinitions(model, description, config.inference.functions)


def after_curves(merit: Merit, model: Model, description: Description, fit: Fit) -> Published:
    """As `Merit.after`, for a model with probes."""
    fit = with_means(fit)
    model, description = with_times(CurveDefinitions(model, description, {}), fit.variances)
    indices = [one.on(model.random[one.effect]) for one in merit.indices]
    merit = replace(merit, indices=indices)
    model, description = merit.extended(model, description)
    return merit.after(model, description, from_probes(model, description, fit))
