"""The tables of variance components, genetic parameters and posterior draws."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from genevalcli.chains.diagnostics import summarise
from genevalcli.compiled import Floats, Floats3
from genevalcli.engines.fit import Variances
from genevalcli.io.output import with_gaps
from genevalcli.results.formulas import VARIANCE, Quantity
from genevalcli.results.parameters import Definitions

# The step of a central difference, in standard errors.
STEP = 1e-4
# Beyond this, the digits of a variance are the rounding of its change of units.
DIGITS = 12


def monitored(definitions: Definitions, variances: Variances) -> tuple[list[str], Floats3]:
    assert variances.draws
    found = definitions.quantities(variances.draws, curves=False, rest=variances)
    return [one.name for one in found], np.array([one.value for one in found])


def variance_tables(
    definitions: Definitions, variances: Variances, intervals: Mapping[str, tuple[float, float]]
) -> dict[str, pa.Table]:
    found = definitions.quantities(variances.draws or variances.matrices, rest=variances)
    status = np.array([_status(definitions, variances, one) for one in found])
    on_curve = np.array([one.times is not None for one in found])
    tables = {}
    if variances.draws is not None:
        draws = np.array([one.value for one in found])
        numbers = summarise(draws)
        names = [one.name for one in found if not one.times]
        tables["samples"] = samples_table(
            names, draws[~on_curve], np.asarray(variances.draw_iterations)
        )
    else:
        errors = standard_errors(definitions, variances)
        errors = np.where(
            [one.error is None for one in found], errors, [one.error or 0 for one in found]
        )
        numbers = {
            "estimate": np.array([one.value for one in found]),
            "se": np.where(status == "estimated", errors, np.nan),
        }
        if variances.sampling_errors is not None:
            errors = standard_errors(definitions, _mixed(variances, variances.sampling_errors))
            numbers["mcse"] = np.where(np.isnan(numbers["se"]), np.nan, errors)

    def rounded(values: Floats) -> pa.Array:
        return with_gaps(np.array([float(f"{value:.{DIGITS}g}") for value in values]))

    rows = pa.table(
        {
            "parameter": [one.parameter for one in found],
            "effect": pa.array([one.effect for one in found], pa.string()),
            "trait1": pa.array([one.first for one in found], pa.string()),
            "trait2": pa.array([one.second for one in found], pa.string()),
        }
        | {name: rounded(values) for name, values in numbers.items()}
    )
    component = np.array([one.is_a(VARIANCE) for one in found]) & ~on_curve
    parameters = rows
    if intervals:
        limits = np.array([intervals.get(one.name, (np.nan, np.nan)) for one in found])
        parameters = rows.append_column("lower", rounded(limits[:, 0])).append_column(
            "upper", rounded(limits[:, 1])
        )
    if on_curve.any():
        times = np.array([one.times for one in found if one.times])
        curves = rows.filter(on_curve).add_column(3, "time1", [times[:, 0]])
        tables["curves"] = curves.add_column(5, "time2", [times[:, 1]])
    components = rows.add_column(6, "status", [status.tolist()]).drop_columns("parameter")
    return {
        "variance_components": components.filter(component),
        "genetic_parameters": parameters.filter(~component & ~on_curve),
    } | tables


def _mixed(variances: Variances, mixes: np.ndarray) -> Variances:
    """With these mixes of its first directions of error in their place."""

    def mixed(errors: np.ndarray) -> np.ndarray:
        return np.tensordot(mixes, np.nan_to_num(errors[: mixes.shape[1]]), 1)

    named = {name: mixed(one) for name, one in variances.named_errors.items()}
    return replace(variances, errors=list(map(mixed, variances.errors or ())), named_errors=named)


def _status(definitions: Definitions, variances: Variances, quantity: Quantity) -> str:
    boundary = variances.boundary
    if boundary and quantity.entries and all(boundary[m][i, j] for m, i, j in quantity.entries):
        return "boundary"
    if quantity.is_a(VARIANCE) and quantity.entries and not quantity.times:
        ((index, i, j),) = quantity.entries
        covariance = definitions.model.all_covariances[index]
        if not (covariance.free[i, j] and covariance.informed[i, j]):
            return "given"
    return "estimated"


def standard_errors(definitions: Definitions, variances: Variances) -> Floats:
    """The delta method: the root sum of squares of each quantity's slopes along the errors."""
    errors = variances.errors or [np.zeros((0, *matrix.shape)) for matrix in variances.matrices]
    nudged = [
        matrix + STEP * np.array([own, -own])
        for matrix, own in zip(variances.matrices, errors, strict=True)
    ]
    named = {
        name: variances.named[name] + STEP * np.array([own, -own])
        for name, own in variances.named_errors.items()
    }
    found = definitions.quantities(nudged, rest=Variances(nudged, named=named))
    values = np.array([one.value for one in found])
    lengths = np.linalg.norm(values[:, 0] - values[:, 1], axis=1) / (2 * STEP)
    # What cannot move, such as a heritability of 1 with the residual at zero, has no error.
    return np.where(lengths > 1e-7 * np.abs(values).max(axis=(1, 2), initial=0), lengths, np.nan)


def samples_table(names: list[str], draws: Floats3, iterations: np.ndarray) -> pa.Table:
    chains = draws.shape[1]
    return pa.table(
        {
            "chain": np.repeat(np.arange(1, chains + 1), len(iterations)),
            "iteration": np.tile(iterations, chains),
        }
        | {name: with_gaps(values.ravel()) for name, values in zip(names, draws, strict=True)}
    )
