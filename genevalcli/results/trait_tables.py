"""What is reported of categories, heavy tails, and fixed effects that have a prior."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.config.schema import Config
from genevalcli.engines.chances import REFERENCE
from genevalcli.engines.fit import Estimates, Fit
from genevalcli.io.output import with_gaps
from genevalcli.model.building import Description
from genevalcli.model.fixed_priors import ShrunkEffect
from genevalcli.model.fixed_settings import MEAN, Slopes
from genevalcli.model.form import Model
from genevalcli.model.needs import individual_column
from genevalcli.results.stages import SUBJECTS, of_records
from genevalcli.results.structure import INDIVIDUALS, individual_table

# Records that count for less than this are listed.
LOW_WEIGHT = 0.5


def trait_table_names(config: Config) -> list[str]:
    model = config.model
    possible = {
        "category_probabilities": any(one.categorical for one in model.traits),
        "extreme_levels": any(one.type != "gaussian" for one in model.traits),
        "downweighted_records": model.residual.distribution != "normal"
        and not model.residual.individual,
        SUBJECTS: bool(model.curve),
        INDIVIDUALS: bool(model.residual.individual),
    }
    return [name for name, wanted in possible.items() if wanted]


def trait_tables(
    model: Model, description: Description, fit: Fit, effects: dict[str, pa.Table]
) -> dict[str, pa.Table]:
    """New tables, and those of `effects` in which shrunk effects have moved to the fixed ones."""
    tables = {}
    if fit.chances and model.merit is not None:
        levels = description.effects[model.merit].levels
        columns = {"animal": levels.labels}
        for trait, chances in fit.chances.items():
            names = description.records.traits.categories[trait]
            for name, column in zip(names, chances[levels.shown].T, strict=True):
                columns[f"p_{description.traits[trait]}_{name}"] = with_gaps(column)
        tables["category_probabilities"] = pa.table(columns)
    if description.extreme:
        tables["extreme_levels"] = pa.concat_tables(
            pa.table(
                {
                    "effect": pa.repeat(one.effect, len(one.labels)),
                    "level": one.labels,
                    "trait": pa.repeat(description.traits[one.trait], len(one.labels)),
                    "records": one.records,
                    "all_are": pa.repeat(one.value, len(one.labels)),
                }
            )
            for one in description.extreme
        )
    tables |= _weight_tables(*of_records(model, description, fit))
    pairs = zip(description.effects, fit.solutions.random, strict=True)
    shrunk = [(one, estimates) for one, estimates in pairs if isinstance(one, ShrunkEffect)]
    if shrunk:
        fixed, random = effects["fixed_effects"], effects["random_effects"]
        moved = pc.is_in(random["effect"], pa.array([one.name for one, _ in shrunk]))
        rows = [row for pair in shrunk for row in _shrunk_rows(*pair, description, fixed.schema)]
        fixed = _with_origins(fixed, [one for one, _ in shrunk], description.traits)
        tables["fixed_effects"] = pa.concat_tables([fixed, *rows])
        tables["random_effects"] = random.filter(pc.invert(moved))
    return tables


def _weight_tables(model: Model, description: Description, fit: Fit) -> dict[str, pa.Table]:
    if (weights := fit.record_weights) is None:
        return {}
    if description.residual.individuals:
        return {INDIVIDUALS: individual_table(model, description, fit.variances, weights)}
    return {"downweighted_records": _downweighted(description, weights)}


def _downweighted(description: Description, weights: np.ndarray) -> pa.Table:
    records = description.records
    rows = np.flatnonzero(weights < LOW_WEIGHT)
    rows = rows[np.argsort(weights[rows], kind="stable")]
    columns = {"file": records.table.files.take(rows), "line": records.table.lines[rows]}
    if animal := individual_column(description.residual.config):
        columns["animal"] = records.table.text(animal).take(rows)
    columns["record_weight"] = weights[rows]
    for name, values in zip(description.traits, records.response[rows].T, strict=True):
        columns[f"observed_{name}"] = with_gaps(values)
    return pa.table(columns)


def _shrunk_rows(
    effect: ShrunkEffect, estimates: Estimates, description: Description, schema: pa.Schema
) -> list[pa.Table]:
    source, tables = effect.source, []
    functions = source.labels if isinstance(source, Slopes) else [None]
    for at, part in enumerate(effect.parts):
        seen = np.flatnonzero(effect.records_per_level[:, at])
        labels = effect.levels.labels.take(seen)
        if function := functions[at % len(functions)]:
            labels = pc.binary_join_element_wise(labels, function, " ", null_handling="skip")
        columns = [
            pa.repeat(source.name, len(seen)),
            labels,
            pa.repeat(description.traits[part.trait], len(seen)),
            with_gaps(estimates.values[seen, at] + (source.prior.mean if source.prior else 0)),
            with_gaps(estimates.errors[seen, at]),
        ]
        tables.append(pa.table(columns, schema=schema))
    return tables


def _with_origins(fixed: pa.Table, shrunk: list[ShrunkEffect], traits: list[str]) -> pa.Table:
    """A covariate with a prior is centred, so the mean holds at its average, and must say so."""
    levels = fixed["level"]
    for trait, name in enumerate(traits):
        centred = [
            one.source.name
            for one in shrunk
            if one.centred and any(part.trait == trait for part in one.parts)
        ]
        if centred:
            mean = pc.and_(pc.equal(fixed["effect"], MEAN), pc.equal(fixed["trait"], name))
            levels = pc.if_else(mean, f"at average {' and '.join(centred)}", levels)
    return fixed.set_column(1, "level", levels)


def outcome_counts(description: Description) -> dict[str, Any]:
    """By trait that is not plainly Gaussian, its records of each kind."""
    records, counts = description.records, {}
    for trait, name in enumerate(description.traits):
        seen = records.observed[:, trait]
        values = records.response[seen, trait]
        if names := records.traits.categories.get(trait):
            kinds = {one: values == code for code, one in enumerate(names)}
        elif trait in records.limits:
            lower, upper = records.limits[trait][:, seen]
            kinds = {
                "exact": lower == upper,
                "left-censored": np.isinf(lower),
                "right-censored": np.isinf(upper),
                "interval": (lower < upper) & np.isfinite(upper - lower),
            }
        elif records.traits.settings[trait].type == "count":
            kinds = {"zero": values == 0, "above zero": values > 0}
        else:
            continue
        counts[name] = {kind: int(rows.sum()) for kind, rows in kinds.items()}
    return counts


def trait_record(model: Model, description: Description, fit: Fit) -> dict[str, Any]:
    """For the run's record."""
    record: dict[str, Any] = {"probabilities_at": REFERENCE} if fit.chances else {}
    priors = {
        one.name: {
            "mean": one.source.prior.mean if one.source.prior else 0.0,
            "variance": dict(
                zip(one.components, np.diag(term.covariance.in_user_units(matrix)), strict=True)
            ),
            "estimated": term.covariance.estimated,
        }
        for one, term, matrix in zip(
            description.effects, model.random, fit.variances.matrices, strict=False
        )
        if isinstance(one, ShrunkEffect)
    }
    return record | ({"fixed_priors": priors} if priors else {})
