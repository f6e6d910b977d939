"""Effects at chosen times, which are sums of those on the parameters with weights not yet known.

The weights are the gradient of the fitted curve. So engines are asked for the sum of each pair of
components, whose error variances give all the covariances, and the outputs are made afterwards.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Estimates, Fit, Variances
from genevalcli.model.building import Description
from genevalcli.model.form import FixedReport, Model
from genevalcli.model.nonlinear.form import MEANS
from genevalcli.results.nonlinear.parameters import CurveDefinitions


def with_times(definitions: CurveDefinitions, variances: Variances) -> tuple[Model, Description]:
    """The model whose outputs are the components, and then the curve's `at` and `sums`."""
    model, description = definitions.model, definitions.description
    of = description.first_stage
    assert of
    gradients = {
        ending: definitions.moments(times, variances).gradients.sum(axis=0)
        for ending, times in of.summaries().items()
    }
    random, effects = [], []
    for term, effect in zip(model.random, description.effects, strict=True):
        rows: dict[str, Floats] = {}
        for name, parts in of.sides(effect).items():
            basis = term.covariance.basis[[part.components.start for part in parts]]
            traits = [part.trait for part in parts]
            rows |= {name + ending: one[traits] @ basis for ending, one in gradients.items()}
        outputs = np.vstack([term.outputs[: term.width], *rows.values()])
        random.append(replace(term, outputs=outputs))
        effects.append(replace(effect, derived=list(rows), indices=[]))
    return replace(model, random=random), replace(description, effects=effects)


def with_probes(model: Model, description: Description) -> Model:
    """With the further outputs, and rows of the fixed report, that `from_probes` reads."""
    assert model.first_stage
    random = [
        replace(term, outputs=np.vstack([term.outputs, _pairs(term.width)]))
        if one.derived
        else term
        for term, one in zip(model.random, description.effects, strict=True)
    ]
    scales, report = model.first_stage.scales, model.fixed_report
    rows = sp.csr_array(_pairs(len(scales)) / scales) @ model.first_stage.average.matrix
    rows = rows[:, : report.matrix.shape[1]]
    matrix = sp.vstack([report.matrix, rows], format="csr")
    offset = np.append(report.offset, np.zeros(rows.shape[0]))
    return replace(model, random=random, fixed_report=FixedReport(matrix, offset))


def with_means(model: Model, fit: Fit) -> tuple[Model, Fit]:
    """Without the fixed probes, and with the means that they give among the variances."""
    assert model.first_stage
    scales, fixed, variances = model.first_stage.scales, fit.solutions.fixed, fit.variances
    kept = len(fixed.values) - len(_pairs(len(scales)))
    errors = fixed.error_variances
    if not variances.draws:
        centre = _components(fixed.values, len(scales)) * scales + model.first_stage.average.offset
        directions = np.zeros((len(scales), len(scales)))
        if errors is not None:
            values, vectors = np.linalg.eigh(np.nan_to_num(_covariances(errors, len(scales))))
            directions = (vectors * np.sqrt(np.maximum(values, 0))).T * scales
        variances = _with_independent(variances, centre, directions)
    fixed = Estimates(fixed.values[:kept], None if errors is None else errors[:kept])
    report = FixedReport(model.fixed_report.matrix[:kept], model.fixed_report.offset[:kept])
    fit = replace(fit, variances=variances, solutions=replace(fit.solutions, fixed=fixed))
    return replace(model, fixed_report=report), fit


def from_probes(model: Model, description: Description, fit: Fit) -> Fit:
    """The estimates of this model's outputs, from a fit with probes."""
    random = list(fit.solutions.random)
    for at, (term, effect) in enumerate(zip(model.random, description.effects, strict=True)):
        if effect.derived:
            rows, errors = term.outputs, random[at].error_variances
            if errors is not None:
                errors = np.einsum("oi,lij,oj->lo", rows, _covariances(errors, term.width), rows)
            random[at] = Estimates(_components(random[at].values, term.width) @ rows.T, errors)
    return replace(fit, solutions=replace(fit.solutions, random=random))


def _pairs(size: int) -> Floats2:
    """The sums of two components, of which the first are those of each with itself."""
    i, j = np.triu_indices(size, 1)
    return np.vstack([2 * np.eye(size), np.eye(size)[i] + np.eye(size)[j]])


def _components(values: np.ndarray, size: int) -> np.ndarray:
    """From values whose last axis ends with the pairs'."""
    return values[..., -len(_pairs(size)) :][..., :size] / 2


def _covariances(variances: np.ndarray, size: int) -> np.ndarray:
    own, (i, j) = _components(variances, size) / 2, np.triu_indices(size, 1)
    matrices = own[..., None] * np.eye(size)
    sums = variances[..., variances.shape[-1] - len(i) :]
    matrices[..., i, j] = matrices[..., j, i] = (sums - own[..., i] - own[..., j]) / 2
    return matrices


def _with_independent(variances: Variances, centre: Floats, directions: Floats2) -> Variances:
    """The errors of fixed effects are independent of those of the variances."""
    errors = variances.errors or [np.zeros((0, *one.shape)) for one in variances.matrices]

    def longer(own: np.ndarray) -> np.ndarray:
        return np.concatenate([own, np.zeros((len(directions), *own.shape[1:]))])

    named_errors = {name: longer(own) for name, own in variances.named_errors.items()}
    named_errors[MEANS] = np.pad(directions, ((len(errors[0]), 0), (0, 0)))
    named = variances.named | {MEANS: centre}
    return replace(
        variances, errors=list(map(longer, errors)), named=named, named_errors=named_errors
    )
