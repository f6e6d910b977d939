"""Fixed effects that the records cannot tell apart, or keep finite, through a curve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.equations.design import design_matrix
from genevalcli.errors import InputError, listing
from genevalcli.linalg.rank import LeastSquares
from genevalcli.model.form import Model

REMEDY = "Remove such an effect, make it random, or limit it to some parameters with `traits`."
RAN_OFF = (
    "The curve's parameters ran off to where the records no longer determine them, as a mature "
    "size does if growth has not yet slowed. Try fewer parameters, make one `common`, or use "
    "`method: gibbs`, which does not linearise. The cause may also be a fixed effect or a group "
    f"that few records bear on. {REMEDY}"
)
# In starting SDs between subjects: how far the average subject may move from its starting curve.
FURTHEST = 10


def refuse_confounded(model: Model) -> None:
    """Each stage's own dependent equations are pinned. This finds those that the curve makes."""
    linear = replace(Stages(model).linearised(np.zeros(model.response.shape)), random=[])
    pinned = np.concatenate([term.pinned.ravel() for term in linear.fixed])
    term_of = np.repeat(np.arange(len(linear.fixed)), np.diff(linear.starts))
    lost = LeastSquares(design_matrix(linear), pinned, term_of >= len(model.fixed)).dependent
    if names := [linear.fixed[at].name for at in np.unique(term_of[lost & ~pinned])]:
        raise InputError(
            f"Around the average curve, some fixed effects ({listing(names)}) do to the records "
            "just what others do. Usual causes are a class on a parameter that one on the records "
            "contains, as herd*test_day contains herd, and a covariate within a level with very "
            f"few records. {REMEDY}"
        )


def refuse_runaway(model: Model, theta: Floats2) -> None:
    """Where records say little, a wider variance and a further mean can feed each other."""
    if np.abs(theta - model.response).mean(axis=0).max() > FURTHEST:
        raise InputError(RAN_OFF)


@contextmanager
def refusing_runaways() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise InputError(RAN_OFF) from None
