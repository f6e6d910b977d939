"""The tables of variance components, genetic parameters and posterior draws."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Floats3
from genevalcli.engines.fit import Variances
from genevalcli.engines.gibbs.diagnostics import summarise
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.results.parameters import VARIANCE, Quantity, quantities

# The imaginary step that differentiates a function without the cancellation of a difference.
COMPLEX_STEP = 1e-30


def with_gaps(values: np.ndarray) -> pa.Array:
    """Numbers whose NaNs are empty cells."""
    return pa.array(values + 0.0, mask=~np.isfinite(values))  # Adding zero turns -0 into 0.


def monitored(
    model: Model, description: Description, draws: list[np.ndarray]
) -> tuple[list[str], Floats3]:
    found = quantities(model, description, draws)
    return [one.name for one in found], np.array([one.value for one in found])


def variance_tables(
    model: Model, description: Description, variances: Variances
) -> dict[str, pa.Table]:
    found = quantities(model, description, variances.matrices)
    status = np.array([_status(model, variances, one) for one in found])
    tables = {}
    if variances.draws is not None:
        names, draws = monitored(model, description, variances.draws)
        numbers = summarise(draws)
        tables["samples"] = _samples(names, draws, np.asarray(variances.draw_iterations))
    else:
        errors = _standard_errors(model, description, variances, len(found))
        numbers = {
            "estimate": np.array([one.value for one in found]),
            "se": np.where(status == "estimated", errors, np.nan),
        }

    rows = pa.table(
        {
            "parameter": [one.parameter for one in found],
            "effect": [one.effect for one in found],
            "trait1": [one.first for one in found],
            "trait2": [one.second for one in found],
        }
        | {name: with_gaps(values) for name, values in numbers.items()}
    )
    count = sum(one.parameter == VARIANCE for one in found)
    components = rows[:count].add_column(6, "status", pa.array(status[:count].tolist()))
    return {
        "variance_components": components.drop_columns("parameter"),
        "genetic_parameters": rows[count:],
    } | tables


def _status(model: Model, variances: Variances, quantity: Quantity) -> str:
    boundary = variances.boundary
    if boundary and quantity.entries and all(boundary[m][i, j] for m, i, j in quantity.entries):
        return "boundary"
    if quantity.parameter == VARIANCE:
        ((index, i, j),) = quantity.entries
        covariance = model.covariances[index]
        if not (covariance.estimated and covariance.informed[i, j]):
            return "given"
    return "estimated"


def _standard_errors(
    model: Model, description: Description, variances: Variances, count: int
) -> Floats:
    """The delta method: the root sum of squares of each quantity's slopes along the errors."""
    if variances.errors is None:
        return np.full(count, np.nan)
    nudged = [
        matrix + 1j * COMPLEX_STEP * errors
        for matrix, errors in zip(variances.matrices, variances.errors, strict=True)
    ]
    found = quantities(model, description, nudged)
    values = np.array([one.value for one in found])
    errors = np.linalg.norm(values.imag / COMPLEX_STEP, axis=1)
    # What cannot move, such as a heritability of 1 with the residual at zero, has no error.
    return np.where(errors > 1e-10 * np.abs(values.real).max(axis=1, initial=0), errors, np.nan)


def _samples(names: list[str], draws: Floats3, iterations: np.ndarray) -> pa.Table:
    chains = draws.shape[1]
    return pa.table(
        {
            "chain": np.repeat(np.arange(1, chains + 1), len(iterations)),
            "iteration": np.tile(iterations, chains),
        }
        | {name: with_gaps(values.ravel()) for name, values in zip(names, draws, strict=True)}
    )
