"""Scores for a run that did not ask for them, from its draws and the files that it read."""

import logging
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.config.schema import Config
from genevalcli.engines.fit import Variances
from genevalcli.errors import InputError
from genevalcli.inference.posterior.scores import model_scores
from genevalcli.inference.posterior.stored import StoredRun
from genevalcli.model.building import Description, build_model
from genevalcli.model.form import Model
from genevalcli.results.inputs import CHANGED, as_they_were, reread
from genevalcli.version import VERSION

log = logging.getLogger(__name__)


def refuse_unscored(run: StoredRun) -> None:
    """Scores are for independent records that are linear in the effects."""
    residual = run.record["config"]["model"]["residual"]
    if "nonlinear_curve" in run.record:
        has, remedy = "a nonlinear curve", "Compare the reports' residuals"
    elif "major_gene" in run.record:
        has, remedy = "a major gene", "Take the Bayes factor from its own summary"
    elif residual.get("individual"):
        has, remedy = "`residual.individual`", "Judge it by its estimated `df`"
    elif name := next(filter(residual.get, ("ar1", "sd")), None):
        has, remedy = f"`residual.{name}`", "Compare fits by `method: reml`"
    else:
        return
    raise InputError(
        f"{run.folder} has {has}, for which there are no scores. {remedy}, or use --evaluations "
        "to compare the breeding values."
    )


def scores_of(run: StoredRun) -> tuple[dict[str, Any], pa.Table | None]:
    if scores := run.record["posterior"].get("scores"):
        return scores, None if "integrated" in scores else run.table("record_scores")
    log.info("Scoring %s. With `gibbs.scores: true` the run would do this once.", run.folder)
    try:
        config, model, description = _rebuilt(run)
        variances = _draws(run, model, description)
    except InputError as error:
        raise InputError(
            f"{run.folder} holds no scores, and they cannot be worked out now: "
            f"{str(error).rstrip('.')}. Run it again with `gibbs: {{scores: true}}`."
        ) from None
    return model_scores(config, model, description, variances)


def _rebuilt(run: StoredRun) -> tuple[Config, Model, Description]:
    if run.record["versions"]["geneval"] != VERSION:
        raise InputError("it comes from another version of geneval")
    config, records, home = reread(run.record, run.folder)
    model, description = build_model(config, records, home)
    if not as_they_were(description.checksums, run.record):
        raise InputError(CHANGED)
    return config, model, description


def _draws(run: StoredRun, model: Model, description: Description) -> Variances:
    draws, traits, thresholds = list(map(run.matrices, model.covariances)), description.traits, {}
    for trait, categories in description.records.traits.categories.items():
        own = [np.zeros(draws[0].shape[:2])] + [
            run.draws_of("threshold", f"{low}|{high}", traits[trait], traits[trait])
            for low, high in pairwise(categories[1:])
        ]
        thresholds[trait] = np.stack(own, axis=-1)
    return Variances([one.start for one in model.covariances], draws=draws, thresholds=thresholds)
