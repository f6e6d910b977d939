"""The requests under `gibbs`: checked before the chains run, and answered after them."""

from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.chains.diagnostics import statistics
from genevalcli.config.schema import Config
from genevalcli.engines.costs import Cost
from genevalcli.engines.fit import Fit
from genevalcli.engines.tallies.requests import NO_REQUESTS, Requests
from genevalcli.errors import SettingError, listing
from genevalcli.inference.posterior.animals import Animals, animal_table_names
from genevalcli.inference.posterior.stored import flat_scales, stored_covariances
from genevalcli.inference.requests import Answers
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.marker_model import marker_term

# A predictive check is warned of if its p-value is this near 0 or 1.
SURPRISING = 0.005


def posterior_table_names(config: Config) -> list[str]:
    asked = config.gibbs
    names = ["predictive_checks"] * asked.checks + ["record_scores"] * asked.scores
    return animal_table_names(config) + names if config.method == "gibbs" else []


class PosteriorAnswers:
    def __init__(self, config: Config, model: Model, description: Description) -> None:
        self._config, self._model, self._description = config, model, description
        self._animals, self.requests = None, NO_REQUESTS
        asked = config.gibbs
        if config.method != "gibbs":
            return
        if asked.top_among != "all" and not asked.top_share:
            raise SettingError(("gibbs", "top_among"), "`top_among` goes with `top_share`. Add it.")
        if asked.scores and model.outcomes and model.residual.covariances[0].tails:
            raise SettingError(
                ("gibbs", "scores"),
                "no score is available where a Student-t residual meets categories, limits or "
                "counts. Remove `scores`, and use `checks: true`.",
            )
        if animal_table_names(config):
            self._animals = Animals(config, model, description)
        self.requests = Requests(
            self._animals.requests if self._animals else None,
            [_classes(description, at) for at in range(len(description.traits))]
            if asked.checks
            else None,
            asked.scores,
            self._animals.cells if self._animals else 0,
        )

    def cost(self, analysis: Analysis | None) -> Cost:
        """Of what follows the chains."""
        asked = self._config.gibbs
        if not asked.scores or marker_term(self._model):
            return Cost(0, 0)
        from genevalcli.inference.posterior.scores import scoring_cost

        return scoring_cost(self._model, analysis, asked.score_draws)

    def answer(self, fit: Fit, answers: Answers) -> dict[str, Any]:
        """Add tables and warnings to `answers`, and return additions to the run's record."""
        if not fit.variances.draws:
            return {}
        tallied, (chains, length) = fit.tallied, fit.variances.draws[0].shape[:2]
        record: dict[str, Any] = {
            "draws": chains * length,
            "covariances": stored_covariances(self._model),
            "flat_in_units_of": flat_scales(self._model, self._description.traits),
        }
        if self._animals:
            answers.tables.update(self._animals.tables(tallied))
        if self.requests.checked_classes:
            answers.tables["predictive_checks"] = table = self._checks(tallied)
            answers.warnings.extend(_surprises(table))
        if marker_term(self._model):
            record["scores"] = {"integrated": "the markers' effects cannot be integrated out"}
            record["scores"] |= _conditional_dic(tallied) if self.requests.deviance else {}
        elif self.requests.deviance:
            scores, table = {"integrated": "the chains did not converge"}, None
            if fit.converged:
                from genevalcli.inference.posterior.scores import model_scores

                scores, table = model_scores(
                    self._config, self._model, self._description, fit.variances
                )
            record["scores"] = scores | _conditional_dic(tallied)
            answers.tables.update({"record_scores": table} if table else {})
        return {"posterior": record}

    def _checks(self, tallied: dict[str, np.ndarray]) -> pa.Table:
        from genevalcli.engines.tallies.checks import check_names

        traits = self._description.records.traits
        names = [
            (traits.names[trait], name)
            for trait, classes in enumerate(self.requests.checked_classes or ())
            for name in check_names(
                self._model, trait, list(classes), traits.categories.get(trait, [])
            )
        ]
        observed, replicated, higher = tallied["checks"].T
        return pa.table(
            {
                "trait": [trait for trait, _ in names],
                "statistic": [name for _, name in names],
                "observed": observed,
                "replicated": replicated,
                "replicated_sd": np.sqrt(tallied["variances of checks"][:, 1]),
                "p_value": higher.round(12),
            }
        )


def _classes(description: Description, trait: int) -> dict[str, np.ndarray]:
    """The fixed and random classes whose levels have, on average, two records or more."""
    classes = {one.name: one.levels.of_record for one in description.fixed.designs[trait].classes}
    for effect in description.effects:
        if not effect.genetic and any(part.trait == trait for part in effect.parts):
            classes[effect.name] = effect.levels.codes[0]
    rows = description.records.observed[:, trait]
    codes = {name: np.unique(one[rows], return_inverse=True)[1] for name, one in classes.items()}
    return {name: one for name, one in codes.items() if 2 <= one.max() + 1 <= len(one) / 2}


def _surprises(checks: pa.Table) -> list[str]:
    failed = [
        f"{row['statistic']} of {row['trait']} ({row['observed']:.3g} against "
        f"{row['replicated']:.3g})"
        for row in checks.to_pylist()
        if abs(row["p_value"] - 0.5) > 0.5 - SURPRISING
    ]
    text = f"The records are unlike what the model predicts, in {listing(failed)}."
    return [f"{text} See predictive_checks.csv."] if failed else []


def _conditional_dic(tallied: dict[str, np.ndarray]) -> dict[str, Any]:
    deviances = tallied["series of deviances"]
    mean, error = deviances.mean(), statistics().mcse(deviances, method="mean")
    effective = float(mean - tallied["deviance at the means"])
    return {
        "conditional_dic": float(mean + effective),
        "conditional_p_d": effective,
        "conditional_dic_error": float(np.nan_to_num(error)),
    }
