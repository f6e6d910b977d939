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
        normal = not (model.outcomes or any(one.tails for one in model.all_covariances))
        for name in ("intervals", "residuals"):
            if getattr(config.inference, name) and not normal:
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
        answers, asked = Answers(), settings.tests or any(self._rows.values())
        model = optimum.system.model if isinstance(optimum, Curvature) else self._model
        if isinstance(optimum, Curvature) and not model.gaussian:
            if asked:
                system = optimum.system
                equations = DirectEquations(model, system.design, _analysis(model, system.design))
                equations.factorise(system)
                at_mode = Combinations(description, equations, optimum.solution, optimum.spread)
                answers.tables.update(self._fixed_tables(at_mode))
        elif asked or settings.residuals:
            found: Combinations
            if isinstance(optimum, Optimum):
                likelihood = optimum.likelihood
                point = likelihood.evaluate(optimum.last.point.theta)
                found = EstimatedCombinations(description, likelihood, point, fit.variances)
            else:  # A curve's model is now the one linearised at its mode.
                likelihood = _at_given_variances(model.whitened())
                point = likelihood.evaluate(likelihood.parameters.start)
                found = Combinations(description, likelihood.equations, point.solution)
            answers.tables.update(self._fixed_tables(found))
            if settings.residuals:
                curve = description.first_stage
                answers.tables["residuals"], warnings = residual_table(
                    self._config, curve.description if curve else description, likelihood, point
                )
                answers.warnings.extend(warnings)
        if settings.intervals and isinstance(optimum, Optimum) and fit.converged:
            intervals, warnings = profile_intervals(definitions, optimum, fit.variances)
            answers.intervals.update(intervals)
            answers.warnings.extend(warnings)
        return answers

    def _fixed_tables(self, combinations: Combinations) -> Iterator[tuple[str, pa.Table]]:
        if self._config.inference.tests:
            tests = [wald_tests(combinations)]
            if self._description.first_stage:
                tests.append(wald_tests(combinations.of_records))
            yield "fixed_tests", pa.concat_tables(tests)
        for name, rows in self._rows.items():
            if rows:
                yield name, estimate_rows(combinations, rows, name == "contrasts")


def _at_given_variances(model: Model) -> Likelihood:
    design = Design(model)
    return Likelihood(model, design, _analysis(model, design))


def _analysis(model: Model, design: Design) -> Analysis:
    analysis = analyse_equations(with_unequal_weights(model), design)
    needed = reml_cost(model, analysis, rounds=1).beside(unmade_cost(model)).memory
    require_memory(needed, "Factorising these equations", "Remove `inference`.")
    return analysis
