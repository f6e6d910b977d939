"""The `inference` section of a config: checked before the fit, and answered after it."""

from dataclasses import dataclass, field

import pyarrow as pa

from genevalcli.config.schema import Config
from genevalcli.engines.costs import reml_cost
from genevalcli.engines.fit import Fit
from genevalcli.engines.reml.fitting import Optimum
from genevalcli.engines.reml.likelihood import Likelihood
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.inference.combinations import Combinations
from genevalcli.inference.fixed_tests import estimate_rows, wald_tests
from genevalcli.inference.means import contrast_rows, mean_rows
from genevalcli.inference.profiles import profile_intervals
from genevalcli.inference.residuals import residual_table
from genevalcli.machine import require_memory
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.results.parameters import Definitions


@dataclass(frozen=True)
class Answers:
    tables: dict[str, pa.Table] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Inference:
    def __init__(self, config: Config, model: Model, description: Description) -> None:
        self._config, self._model, self._description = config, model, description
        self._rows = {
            "adjusted_means": mean_rows(config.inference.means, description),
            "contrasts": contrast_rows(config.inference.contrasts, description),
        }

    def run(self, definitions: Definitions, fit: Fit, optimum: Optimum | None) -> Answers:
        settings, description = self._config.inference, self._description
        answers = Answers()
        if settings.tests or settings.residuals or any(self._rows.values()):
            likelihood = optimum.likelihood if optimum else self._at_given_variances()
            point = likelihood.evaluate(
                optimum.last.point.theta if optimum else likelihood.parameters.start
            )
            combinations = Combinations(description, likelihood, point, fit.variances)
            if settings.tests:
                answers.tables["fixed_tests"] = wald_tests(combinations, description)
            for name, rows in self._rows.items():
                if rows:
                    answers.tables[name] = estimate_rows(
                        combinations, description, rows, name == "contrasts"
                    )
            if settings.residuals:
                answers.tables["residuals"], warnings = residual_table(
                    self._config, description, likelihood, point
                )
                answers.warnings.extend(warnings)
        if settings.intervals and optimum and fit.converged:
            intervals, warnings = profile_intervals(definitions, optimum, fit.variances)
            answers.intervals.update(intervals)
            answers.warnings.extend(warnings)
        return answers

    def _at_given_variances(self) -> Likelihood:
        design = Design(self._model)
        analysis = analyse_equations(self._model, design)
        needed = reml_cost(self._model, analysis, rounds=1).memory
        require_memory(needed, "Factorising these equations", "Remove `inference`.")
        return Likelihood(self._model, design, analysis)
