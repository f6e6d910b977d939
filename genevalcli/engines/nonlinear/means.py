"""The average subject's parameters at the mode, and their errors."""

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.nonlinear.linearising import Stages
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System


def curve_means(
    stages: Stages, system: System, solution: Floats, equations: DirectEquations | None
) -> tuple[Floats, Floats2 | None]:
    """With their error covariance if there are `equations`, which are factorised again.

    A mean involves every level of the fixed classes, so the selected inverse does not hold it.
    """
    average = stages.first.average
    rows = sp.csr_array(average.matrix @ stages.placing).toarray()
    if base := system.model.group_base:
        rows -= rows @ base.null @ base.measure
    loaded = np.column_stack([system.loaded(row) for row in rows])
    means = solution @ loaded + average.offset
    if not equations:
        return means, None
    equations.factorise(system)
    return means, loaded.T @ equations.factor.solve(loaded)
