"""The `inference` section of a config: checked before the fit, and answered after it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from genevalcli.config.schema import Config
from genevalcli.engines.costs import reml_cost, unmade_cost
from genevalcli.engines.fit import Fit
from genevalcli.engines.modes.fitting import Curvature
from genevalcli.engines.reml.fitting import Optimum
from genevalcli.engines.reml.likelihood import Likelihood
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.errors import SettingError
from genevalcli.inference.combinations import Combinations, EstimatedCombinations
from genevalcli.inference.fixed_tests import estimate_rows, wald_tests
from genevalcli.inference.means import contrast_rows, mean_rows
from genevalcli.inference.profiles import profile_intervals
from genevalcli.inference.residuals import residual_table
from genevalcli.linalg.symbolic import Analysis
from genevalcli.machine import require_memory
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.weighting import with_unequal_weights
from genevalcli.results.parameters import Definitions


@dataclass(frozen=True)
class Answers:
    tables: dict[str, pa.Table] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Inference:
    def __init__(self, config: Config, model: Model, description: Description) -> None:
        self._config, self._model, self._description = config, model, description
        for name in ("intervals", "residuals"):
            if getattr(config.inference, name) and not model.gaussian:
                raise SettingError(
                    ("inference", name),
                    f"`{name}` hold only where every trait and effect is Gaussian. Remove it. "
                    "`method: gibbs` gives intervals for every model.",
                )
        self._rows = {
            "adjusted_means": mean_rows(config.inference.means, description),
            "contrasts": contrast_rows(config.inference.contrasts, description),
        }

    def run(
        self, definitions: Definitions, fit: Fit, optimum: Optimum | Curvature | None
    ) -> Answers:
        settings, description = self._config.inference, self._description
        answers = Answers()
        if isinstance(optimum, Curvature):
            if settings.tests or any(self._rows.values()):
                system = optimum.system
                equations = DirectEquations(
                    system.model, system.design, self._analysis(system.design)
                )
                equations.factorise(system)
                at_mode = Combinations(description, equations, optimum.solution, optimum.spread)
                answers.tables.update(self._fixed_tables(at_mode))
            return answers
        if settings.tests or settings.residuals or any(self._rows.values()):
            likelihood = optimum.likelihood if optimum else self._at_given_variances()
            point = likelihood.evaluate(
                optimum.last.point.theta if optimum else likelihood.parameters.start
            )
            combinations = EstimatedCombinations(description, likelihood, point, fit.variances)
            answers.tables.update(self._fixed_tables(combinations))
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

    def _fixed_tables(self, combinations: Combinations) -> Iterator[tuple[str, pa.Table]]:
        if self._config.inference.tests:
            yield "fixed_tests", wald_tests(combinations, self._description)
        for name, rows in self._rows.items():
            if rows:
                yield (
                    name,
                    estimate_rows(combinations, self._description, rows, name == "contrasts"),
                )

    def _at_given_variances(self) -> Likelihood:
        model = self._model.whitened()
        design = Design(model)
        return Likelihood(model, design, self._analysis(design))

    def _analysis(self, design: Design) -> Analysis:
        analysis = analyse_equations(with_unequal_weights(self._model), design)
        needed = reml_cost(self._model, analysis, rounds=1).beside(unmade_cost(self._model)).memory
        require_memory(needed, "Factorising these equations", "Remove `inference`.")
        return analysis
