"""The tables of breeding values, other effects, and records that were set aside."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats2
from genevalcli.engines.fit import Estimates, Fit
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.pedigree.building import Pedigree
from genevalcli.results.variance_tables import with_gaps

_TEXT, _NUMBER = pa.string(), pa.float64()
EFFECTS = pa.schema(
    {"effect": _TEXT, "level": _TEXT, "trait": _TEXT, "estimate": _NUMBER, "se": _NUMBER}
)
NOTES = pa.schema(
    {"file": _TEXT, "line": pa.int64(), "trait": _TEXT, "action": _TEXT, "reason": _TEXT}
)


def effect_tables(model: Model, description: Description, fit: Fit) -> dict[str, pa.Table]:
    tables = {}
    if description.pedigree:
        tables["breeding_values"] = _breeding_values(model, description, description.pedigree, fit)
    return tables | {
        "fixed_effects": _fixed_effects(model, description, fit.solutions.fixed),
        "random_effects": _random_effects(model, description, fit),
        "record_notes": _record_notes(description),
    }


def _errors(estimates: Estimates) -> np.ndarray:
    if estimates.error_variances is None:
        return np.full(estimates.values.shape, np.nan)
    return np.sqrt(np.maximum(estimates.error_variances, 0))


def _breeding_values(
    model: Model, description: Description, pedigree: Pedigree, fit: Fit
) -> pa.Table:
    columns = {"animal": pedigree.ids}
    for role, parents in (("sire", pedigree.sire), ("dam", pedigree.dam)):
        columns[role] = pedigree.ids.take(pa.array(parents, mask=parents < 0))
    columns["inbreeding"] = pa.array(pedigree.inbreeding)

    genetic = [index for index, one in enumerate(description.effects) if one.on_pedigree]
    for index in genetic:
        term, estimates = model.random[index], fit.solutions.random[index]
        prior = np.outer(term.relationship.variances, np.diag(fit.variances.matrices[index]))
        errors, scales = _errors(estimates), term.covariance.scales
        numbers = {
            "ebv": estimates.values * scales,
            "se": errors * scales,
            "rel": _reliabilities(errors, prior),
        }
        prefix = "" if index == genetic[0] else f"{term.name}_"
        for at, component in enumerate(term.covariance.components):
            for kind, values in numbers.items():
                columns[f"{kind}_{prefix}{component}"] = with_gaps(values[: len(pedigree), at])
    return pa.table(columns)


def _reliabilities(errors: Floats2, prior: Floats2) -> Floats2:
    """1 - PEV / prior variance, which tends to 0 as the variance does."""
    unexplained = np.divide(errors**2, prior, out=errors * 0 + 1, where=prior > 0)
    return np.where(unexplained > 1 - 1e-12, 0.0, 1 - unexplained)


def _fixed_effects(model: Model, description: Description, estimates: Estimates) -> pa.Table:
    set_to_zero = np.diff(model.fixed_report.matrix.indptr) == 0
    errors = np.where(set_to_zero, np.nan, _errors(estimates))
    numbers = [with_gaps(estimates.values), with_gaps(errors)]
    return pa.table([*description.fixed_labels.columns, *numbers], schema=EFFECTS)


def _random_effects(model: Model, description: Description, fit: Fit) -> pa.Table:
    parts = [EFFECTS.empty_table()]
    for term, effect, estimates in zip(
        model.random, description.effects, fit.solutions.random, strict=True
    ):
        if effect.on_pedigree:
            continue
        scales, errors = term.covariance.scales, _errors(estimates)
        for at, component in enumerate(term.covariance.components):
            labels = [
                pa.repeat(term.name, term.levels),
                effect.labels,
                pa.repeat(component, term.levels),
            ]
            numbers = [with_gaps(one[:, at] * scales[at]) for one in (estimates.values, errors)]
            parts.append(pa.table(labels + numbers, schema=EFFECTS))
    return pa.concat_tables(parts)


def _record_notes(description: Description) -> pa.Table:
    parts = [NOTES.empty_table()]
    for note in description.notes:
        file, *rest = (
            pa.repeat(pa.scalar(text, _TEXT), len(note.lines))
            for text in (note.file, note.trait, note.action, note.reason)
        )
        parts.append(pa.table([file, note.lines, *rest], schema=NOTES))
    return pa.concat_tables(parts)
