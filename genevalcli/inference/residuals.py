"""Each record's fit, and how it would be predicted if it were left out."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats2, Floats3
from genevalcli.config.schema import Config
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.errors import counted, listing
from genevalcli.io.output import with_gaps
from genevalcli.model.building import Description
from genevalcli.model.needs import individual_column

# The chance that data without outliers have any record marked as one.
FALSE_ALARM = 0.05
# A record with less than this left to the others, as when alone in its class, predicts itself.
ALONE = 1e-9


def left_out_errors(point: Point, spread: Floats3) -> tuple[Floats2, Floats3]:
    """Each record's errors when it is left out, and their covariance, given its leverages.

    With Q the record's block of P, they are Q⁻¹(Py) and Q⁻¹. NaN marks what cannot be predicted.
    """
    precision = point.system.precisions[point.system.model.residual.pattern]
    if precision.shape[1] == 1:  # LAPACK would be called for each record.
        values, vectors = (precision - precision**2 * spread)[:, 0], np.ones(precision.shape)
    else:
        values, vectors = np.linalg.eigh(precision - precision @ spread @ precision)
    lost = values < ALONE * np.minimum(np.abs(precision).max(axis=(1, 2)), 1e3)[:, None]
    inverse = vectors * np.where(lost, 0, 1 / np.where(lost, 1, values))[:, None, :] @ vectors.mT
    predictable = np.sum(vectors**2 * lost[:, None, :], axis=2) < 1e-8
    errors = np.einsum("rij,rj->ri", inverse, point.weighed_residuals)
    return np.where(predictable, errors, np.nan), inverse


def residual_table(
    config: Config, description: Description, likelihood: Likelihood, point: Point
) -> tuple[pa.Table, list[str]]:
    """Leaving a record out is exact at these variances. This inverts the factor."""
    from scipy.special import ndtri

    system, records = point.system, description.records
    model, observed = system.model, records.observed
    likelihood.equations.factor.invert()
    spread = likelihood.equations.leverages(system)
    precision = system.precisions[model.residual.pattern]
    residual = model.response - system.design.expand(system.effects(point.solution))

    left_out, inverse = left_out_errors(point, spread)
    with np.errstate(invalid="ignore", divide="ignore"):
        studentised = left_out / np.sqrt(np.einsum("rii->ri", inverse))
    outlier = np.abs(studentised) > -ndtri(FALSE_ALARM / 2 / observed.sum())

    weights = description.residual.weights
    units = description.scales / (1 if weights is None else np.sqrt(weights))
    row, trait = np.nonzero(observed)
    column = individual_column(config)
    numbers = {
        "observed": records.response,
        "fitted": records.response - residual * units,
        "residual": residual * units,
        "leverage": np.einsum("rij,rji->ri", spread, precision),
        "left_out_residual": left_out * units,
        "studentised": studentised,
    }
    table = pa.table(
        {
            "file": records.table.files.take(row),
            "line": records.table.lines[row],
            "animal": records.table.text(column).take(row)
            if column
            else pa.nulls(len(row), pa.string()),
            "trait": pa.array(description.traits).take(trait),
        }
        | {name: with_gaps(one[observed]) for name, one in numbers.items()}
        | {"outlier": outlier[observed]}
    )

    worst = sorted(np.argwhere(outlier).tolist(), key=lambda cell: -abs(studentised[tuple(cell)]))
    shown = [
        f"{description.traits[trait]} {records.response[row, trait]:g} ({records.table.where(row)})"
        for row, trait in worst[:5]
    ]
    warning = f"{counted(len(worst), 'likely outlier')}, marked in residuals.csv: "
    warning += listing(shown, len(worst), "; ") + "."
    return table, [warning] if worst else []
