"""Each subject's own curve, the fixed effects on the records, and the curve in the run's record."""

from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Fit
from genevalcli.io.output import with_gaps
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.nonlinear.shapes import Curve
from genevalcli.results.effect_tables import fixed_rows
from genevalcli.results.nonlinear.moments import NUMBERS_AT_ONCE
from genevalcli.results.stages import SUBJECTS, of_records

ALONG_THE_CURVE = (
    "Gauss-Hermite quadrature over normal parameters about the average fixed effects. An effect at "
    "a time is its effects on the parameters times the average gradient there."
)


def curve_tables(
    model: Model, description: Description, fit: Fit, tables: dict[str, pa.Table]
) -> dict[str, pa.Table]:
    """The new table, and `fixed_effects` with the first stage's."""
    first, of_first, own = of_records(model, description, fit)
    fixed = [tables["fixed_effects"], fixed_rows(first, of_first, own.solutions.fixed)]
    return {"fixed_effects": pa.concat_tables(fixed), SUBJECTS: _subjects(model, description, fit)}


def _subjects(model: Model, description: Description, fit: Fit) -> pa.Table:
    of, solutions = description.first_stage, fit.solutions.curves
    assert of and solutions and model.first_stage
    curve, theta = of.curve, solutions.parameters.values
    numbers: dict[str, Floats] = {}
    for name, values, errors in zip(
        curve.names, theta.T, solutions.parameters.errors.T, strict=True
    ):
        numbers |= {name: values, f"se_{name}": errors}
    numbers |= dict(zip(curve.natural_names, curve.natural(theta).T, strict=True))
    numbers |= {of.trait + end: _summed(curve, theta, own) for end, own in of.summaries().items()}
    if solutions.weights is not None:
        numbers["subject_weight"] = solutions.weights
    columns = {"subject": of.subjects, "records": np.bincount(model.first_stage.subject)}
    return pa.table(columns | {name: with_gaps(one) for name, one in numbers.items()})


def _summed(curve: Curve, theta: Floats2, times: Floats) -> Floats:
    at, count = curve.at(times), max(NUMBERS_AT_ONCE // len(times), 1)
    parts = np.split(theta[:, None], range(count, len(theta), count))
    return np.concatenate([at.values(part).sum(axis=1) for part in parts])


def curve_record(description: Description) -> dict[str, Any]:
    of = description.first_stage
    assert of
    curve = of.curve
    return {
        "curves": {of.trait: curve.definition()},
        "nonlinear_curve": {
            "shape": of.settings.shape,
            "formula": curve.text,
            "column": of.settings.column,
            "range": [float(of.times.min()), float(of.times.max())],
            "parameters": curve.names,
            "starts": dict(zip(curve.natural_names, curve.natural(description.means), strict=True)),
            "subjects": len(of.subjects),
            "summaries": [of.trait + ending for ending in of.summaries()],
            "along_the_curve": ALONG_THE_CURVE,
        },
    }
