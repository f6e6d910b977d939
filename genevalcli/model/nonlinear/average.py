"""The average subject's parameters, as a combination of a second stage's equations."""

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.model.form import FixedReport, FixedTerm, Model


def average_of(model: Model, scales: Floats, origins: Floats2) -> FixedReport:
    """Fixed effects that have a prior count too."""
    rows, count = np.zeros((len(scales), model.starts[-1])), len(origins)
    for start, term in zip(model.starts, model.terms, strict=False):
        for one in term.columns if getattr(term, "stands_for_fixed", True) else ():
            sums = np.bincount(term.slots[one.slot], one.values, term.levels)
            if isinstance(term, FixedTerm):
                sums = sums * ~term.pinned[:, one.component]
            equations = start + term.width * np.arange(term.levels) + one.component
            rows[one.trait, equations] += sums / count * scales[one.trait]
    return FixedReport(sp.csr_array(rows), origins.mean(axis=0))
