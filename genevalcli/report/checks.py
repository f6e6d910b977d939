"""What the report needs from the model and its fit."""

from dataclasses import replace

from genevalcli.engines.fit import Fit
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.pedigree.structure import depths
from genevalcli.report.run import Run
from genevalcli.report.writing import spared
from genevalcli.results.trend import Births, Cohorts, trend_table


def with_checks(
    run: Run, model: Model, description: Description, fit: Fit, births: Births | None
) -> Run:
    """Add what needs the model, which is then free to go."""
    with spared("The report's residuals", run.record):
        if model.first_stage:
            from genevalcli.report.curve_fits import curve_checks

            fits, checks = curve_checks(model, description, fit)
            run = replace(run, residuals=checks, curve_fits=fits)
        else:
            from genevalcli.report.residuals import residual_checks

            run = replace(run, residuals=residual_checks(model, description, fit))
    if births and births.dates is None and "breeding_values" in run.tables:
        with spared("The report's trend by generation", run.record):
            generations = depths(births.pedigree.parents, births.source.kind == "sire-mgs").longest
            values = run.tables["breeding_values"][: len(generations)]
            run = replace(
                run, by_generation=trend_table(Cohorts(generations, births.sexes), values)
            )
    return run
