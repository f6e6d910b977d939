"""Effects at chosen times, which are sums of those on the parameters with weights not yet known.

The weights are the gradient of the fitted curve. So engines are asked for the sum of each pair of
components, whose error variances give all the covariances, and the outputs are made afterwards.
"""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Estimates, Fit, Variances
from genevalcli.model.building import Description
from genevalcli.model.form import Model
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
    """With the further outputs that `from_probes` reads."""
    random = [
        replace(term, outputs=np.vstack([term.outputs, _pairs(term.width)]))
        if one.derived
        else term
        for term, one in zip(model.random, description.effects, strict=True)
    ]
    return replace(model, random=random)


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
