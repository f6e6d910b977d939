"""Fixed effects on the records under a curve. They average zero, since the curve is the mean.

Holding one level at zero would not do: no nonlinear curve absorbs a constant, so the fit would
depend on the level chosen, and the others would add a constant that the records hardly determine.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.errors import InputError, listing
from genevalcli.model.fixed import FixedEffects
from genevalcli.model.fixed_design import TraitDesign
from genevalcli.model.fixed_settings import MEAN
from genevalcli.model.form import Column, FixedReport, FixedTerm

# The least share of what the records say of the mean curve that their own effects may leave. At
# half this, simulated means were several standard errors out.
LEAST_LEFT = 0.02


def refuse_following_time(design: TraitDesign, gradients: Floats2, column: str) -> None:
    """`gradients` are those of the mean curve, by parameter and record."""
    directions = np.linalg.qr(gradients.T)[0]
    left = design.least_squares.residuals(directions) + directions.mean(axis=0)
    if (share := np.linalg.eigvalsh(left.T @ left)[0]) < LEAST_LEFT:
        names = [one.name for one in design.classes if one.name != MEAN]
        names += [one.name for block in design.blocks for one in block.slopes]
        raise InputError(
            f"The effects on single records ({listing(names)}) follow '{column}' so closely that "
            f"they cannot be told from the curve: they leave {max(share, 0):.1%} of what the "
            f"records say of its shape, and {LEAST_LEFT:.0%} is needed. That happens where the "
            "animals of a test day are all of one age. Use classes that mix ages, or remove them "
            "and put the contemporary group on the parameters."
        )


def without_mean(fixed: FixedEffects, roots: Floats | float) -> FixedEffects:
    """`roots` are those of the records' weights."""
    (design,), (equations,) = fixed.designs, fixed.equations
    contrasts = level_contrasts(design)
    if not contrasts.shape[1]:
        report = FixedReport(sp.csr_array((0, 0)), np.zeros(0))
        return replace(fixed, terms=[], report=report, labels=fixed.labels.slice(0, 0))
    matrix = sp.csr_array(fixed.report.matrix[:, equations] @ contrasts)
    # With no mean of its own, the first row is what the first levels add to the curve.
    effects = pa.array(["first levels", *fixed.labels["effect"].to_pylist()[1:]])
    return replace(
        fixed,
        terms=[_as_term(sp.csr_array(design.matrix @ contrasts), roots)],
        report=FixedReport(matrix, np.zeros(matrix.shape[0])),
        labels=fixed.labels.set_column(0, "effect", effects),
    )


def level_contrasts(design: TraitDesign) -> sp.csr_array:
    """The design's coefficients from new ones: for classes, differences of neighbouring levels.

    Those keep the equations as sparse as the classes' own. The covariates are already centred.
    """
    free = np.flatnonzero(design.free)
    levels, slopes = free[free < design.starts[-1]], free[free >= design.starts[-1]]
    unit, counts = sp.eye_array(len(design.free), format="csc"), design.counts[levels]
    shares = unit[:, levels] @ sp.diags_array(counts.mean() / counts)
    return sp.hstack([shares[:, :-1] - shares[:, 1:], unit[:, slopes]], format="csr")


def _as_term(matrix: sp.csr_array, roots: Floats | float) -> FixedTerm:
    """Each record's entries go one to a slot. A short row is filled with zeros."""
    starts, lengths, size = matrix.indptr[:-1], np.diff(matrix.indptr), matrix.shape[1]
    slots, columns = [], []
    for slot in range(lengths.max()):
        entry = np.maximum(starts + np.minimum(slot, lengths - 1), 0)
        slots.append(matrix.indices[entry].astype(np.uint32))
        columns.append(Column(slot, 0, 0, matrix.data[entry] * (slot < lengths) * roots))
    return FixedTerm("effects on records", size, 1, slots, columns, np.zeros((size, 1), bool))
