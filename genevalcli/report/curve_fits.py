"""What the report needs of a nonlinear fit: its residuals, and curves to draw beside records."""

from dataclasses import dataclass, replace

import numpy as np

from genevalcli.compiled import Floats, Floats2, Longs
from genevalcli.engines.fit import Estimates, Fit
from genevalcli.model.building import Description
from genevalcli.model.form import SERIAL, FixedReport, Model
from genevalcli.model.nonlinear.starts import products_by_subject
from genevalcli.report.residuals import NormalCheck, fitted_values, normal_check
from genevalcli.results.nonlinear.parameters import CurveDefinitions
from genevalcli.results.stages import of_records

POINTS, MOST_CURVES, MOST_DOTS = 60, 5000, 1000
# The subjects shown have these ranks by height, among those with the most records.
SHOWN = (0.98, 0.65, 0.35, 0.02)


@dataclass(frozen=True)
class OwnCurve:
    subject: str
    values: Floats
    records: tuple[Floats, Floats]


@dataclass(frozen=True)
class CurveFits:
    """Records are times and values, less any fixed effects on them."""

    times: Floats
    mean: Floats  # of the subjects' fitted curves
    spread: Floats2  # the limits of the middle 95% of those
    records: tuple[Floats, Floats]  # a sample
    subjects: list[OwnCurve]


def curve_checks(
    model: Model, description: Description, fit: Fit
) -> tuple[CurveFits, list[NormalCheck]]:
    stage, of, solutions = model.first_stage, description.first_stage, fit.solutions.curves
    assert stage and of and solutions
    first, of_first, first_fit = of_records(model, description, fit)
    theta = solutions.parameters.values
    adjusted = first.response[:, 0] - _record_effects(first, first_fit)
    values, gradients = stage.linearised((theta - stage.origins) / stage.scales)
    left = adjusted - values
    matrices = first_fit.variances.matrices
    if serial := first.residual.serial:
        whitening = serial.whitening(first_fit.variances.estimate(SERIAL), matrices)
        left, gradients = whitening.times(left), whitening.times(gradients.T.copy()).T

    # A record pulls its own curve towards itself, most of all at the ends.
    variances = np.maximum(np.ravel(matrices), 1e-7)[first.residual.covariance_of]
    spread = CurveDefinitions(model, description, {}).spread(fit.variances)
    design = gradients / np.sqrt(variances[first.residual.pattern])
    leverages = _leverages(design, stage.subject, spread / np.outer(stage.scales, stage.scales))
    left /= np.sqrt(np.maximum(1 - leverages, 1e-6))
    check = normal_check(first, of_first, first_fit, 0, left, of.times)
    checks = [replace(check, against=of.settings.column)] if check else []

    times = np.linspace(of.times.min(), of.times.max(), POINTS)
    some = _sample(len(theta), MOST_CURVES)
    curves, records = of.curve.at(times).values(theta[some, None]), adjusted / stage.factors
    counts = np.bincount(stage.subject)[some]
    full = np.flatnonzero(counts >= np.quantile(counts, 0.9, method="lower"))
    ranked = full[np.argsort(curves[full].mean(axis=1), kind="stable")]
    subjects = []
    for at in dict.fromkeys(ranked[(np.array(SHOWN) * len(ranked)).astype(int)]):
        own = stage.subject == some[at]
        subjects.append(
            OwnCurve(str(of.subjects[some[at]]), curves[at], (of.times[own], records[own]))
        )
    dots = _sample(len(records), MOST_DOTS)
    limits = np.quantile(curves, [0.025, 0.975], axis=0)
    fits = CurveFits(times, curves.mean(axis=0), limits, (of.times[dots], records[dots]), subjects)
    return fits, checks


def _sample(count: int, most: int) -> Longs:
    return np.sort(np.random.default_rng(0).choice(count, min(most, count), replace=False))


def _record_effects(first: Model, fit: Fit) -> Floats | float:
    if not first.fixed:
        return 0.0
    # The first row of their report follows from the others.
    report = FixedReport(first.fixed_report.matrix[1:], first.fixed_report.offset[1:])
    solutions = replace(fit.solutions, fixed=Estimates(fit.solutions.fixed.values[1:], None))
    own = replace(first, fixed_report=report), replace(fit, solutions=solutions)
    return fitted_values(*own)[0][:, 0]


def _leverages(design: Floats2, subject: np.ndarray, spread: Floats2) -> Floats:
    """As if the subjects were unrelated. `design` is by parameter and record."""
    errors = np.linalg.solve(
        np.eye(len(spread)) + spread @ products_by_subject(design, subject), spread
    )
    cells = np.ndindex(spread.shape)
    return np.sum([errors[:, i, j][subject] * design[i] * design[j] for i, j in cells], axis=0)
