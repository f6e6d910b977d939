"""The part of a fit that is about the records, which under a nonlinear curve is its first stage."""

from dataclasses import replace

from genevalcli.engines.fit import Fit, Solutions, Variances
from genevalcli.model.building import Description
from genevalcli.model.form import Model

SUBJECTS = "individual_curves"


def of_records(model: Model, description: Description, fit: Fit) -> tuple[Model, Description, Fit]:
    if not (model.first_stage and description.first_stage):
        return model, description, fit
    assert fit.solutions.curves
    solutions = Solutions(fit.solutions.curves.fixed, [])
    own = replace(fit, solutions=solutions, variances=first_variances(model, fit.variances))
    return model.first_stage.model, description.first_stage.description, own


def first_variances(model: Model, variances: Variances) -> Variances:
    """Without their errors."""
    first = len(model.covariances)
    return Variances(
        variances.matrices[first:],
        draws=variances.draws and variances.draws[first:],
        dfs={index - first: one for index, one in variances.dfs.items() if index >= first},
        named=variances.named,
    )
