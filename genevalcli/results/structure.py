"""What is reported of a residual's structure: its serial values, and individuals' variances."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats
from genevalcli.engines.fit import Variances
from genevalcli.model.building import Description
from genevalcli.model.form import SERIAL, Model
from genevalcli.results.formulas import Quantity

AUTOCORRELATION, SLOPE, SUCCESSIVE = "autocorrelation", "log_sd_slope", "successive records"
INDIVIDUALS = "residual_variances"


def serial_quantities(model: Model, values: np.ndarray) -> Iterator[Quantity]:
    """`values` may have leading axes."""
    serial = model.residual.serial
    assert serial
    if series := serial.series:
        rho = np.exp(-series.decay(values[..., 0]) * series.lag)
        yield Quantity(AUTOCORRELATION, f"{series.column} lag {series.lag:g}", None, None, rho)
        yield Quantity(AUTOCORRELATION, SUCCESSIVE, None, None, 1 - 1 / (1 + values[..., 0]))
    if trend := serial.trend:
        slopes = values[..., serial.coefficients] / trend.units
        for power in range(1, trend.degree + 1):
            name = f"{trend.column}{f'^{power}' * (power > 1)} from {trend.at:.8g}"
            yield Quantity(SLOPE, name, None, None, slopes[..., power - 1])


def structure_record(model: Model, variances: Variances) -> dict[str, Any]:
    """The `residual_structure` of a run's record, from which `model.variances` takes the values."""
    if not (serial := model.residual.serial):
        return {}
    values, found = _estimates(model, variances), dict[str, Any]()
    if series := serial.series:
        found["ar1"] = {
            "column": series.column,
            "within": series.within,
            "half_life": float(np.log(2) / series.decay(values[0])),
            "mean_gap": float(series.usual_gaps.shares @ series.usual_gaps.points),
        }
    if trend := serial.trend:
        found["sd"] = {
            "column": trend.column,
            "at": trend.at,
            "slope": (values[serial.coefficients] / trend.units).tolist(),
            "range": [float(trend.times.min()), float(trend.times.max())],
        }
    return {"residual_structure": found}


def structure_warnings(model: Model, variances: Variances) -> list[str]:
    if not (serial := model.residual.serial) or variances.draws:
        return []
    values, (low, high) = _estimates(model, variances), serial.bounds
    warnings = []
    for at in np.flatnonzero(serial.free & (np.minimum(values - low, 1 - values / high) < 1e-6)):
        where = f"{serial.names[at].replace('the', 'The', 1)} is at its bound"
        if at >= serial.coefficients.start:
            warnings.append(f"{where}: at some times the model fits the records exactly.")
        elif values[at] < 0.5:
            warnings.append(f"{where} of 0, so the fit is that without `ar1`.")
        else:
            warnings.append(
                f"{where} next to 1. The residual is then a random walk, and its variance, and any "
                "heritability, mean little."
            )
    return warnings


def structure_signature(model: Model, free: str) -> dict[str, Any]:
    """For comparing fits. By part: what it is a function of, and its values if they are held."""
    if not (serial := model.residual.serial):
        return {}
    found = {}
    if series := serial.series:
        held = float(f"{series.decay(serial.start[0]):.8g}") if serial.start[0] else None
        # The columns may have other names, but the same gaps are the same series.
        of = f"{series.follows.sum()} {np.log(series.gaps[series.follows]).sum():.8g}"
        found["ar1"] = {"of": of, "values": [free if serial.free[0] else held]}
    if trend := serial.trend:
        slopes = serial.start[serial.coefficients] / trend.units
        values = [free if serial.free[-1] else f"{one:.8g} from {trend.at:.8g}" for one in slopes]
        found["sd"] = {"of": trend.column.casefold(), "values": values}
    return found


def individual_table(
    model: Model, description: Description, variances: Variances, weights: Floats
) -> pa.Table:
    """Each one's variance is the common one over its mean weight."""
    levels = description.residual.individuals
    assert levels
    counts = np.bincount(levels.of_record)
    means = np.bincount(levels.of_record, weights) / counts
    common = np.diag(model.covariances[-1].in_user_units(variances.matrices[-1]))
    columns = {"level": levels.labels, "records": counts, "weight": means}
    by_trait = zip(description.traits, common, strict=True)
    return pa.table(columns | {f"variance_{trait}": one / means for trait, one in by_trait})


def _estimates(model: Model, variances: Variances) -> Floats:
    assert model.residual.serial
    values = variances.estimate(SERIAL)
    return model.residual.serial.start if values is None else values
