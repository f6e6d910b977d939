"""Fixed effects that the records cannot tell apart, or keep finite, through a curve."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.equations.design import design_matrix
from genevalcli.errors import InputError, listing
from genevalcli.linalg.rank import LeastSquares
from genevalcli.model.form import Model

REMEDY = "Remove such an effect, make it random, or limit it to some parameters with `traits`."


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


@contextmanager
def refusing_runaways() -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError:
        raise InputError(
            "The curve's parameters ran off to where the records no longer determine them, as a "
            "mature size does if growth has not yet slowed. Try a curve with fewer parameters. The "
            f"cause may also be a fixed effect or a group that few records bear on. {REMEDY}"
        ) from None
