"""Wald tests of fixed effects, and tables of estimable combinations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.linalg import null_space

from genevalcli.compiled import Floats2
from genevalcli.inference.combinations import Combinations
from genevalcli.inference.means import Row
from genevalcli.model.fixed import class_columns, slope_columns
from genevalcli.model.fixed_priors import ShrunkEffect
from genevalcli.model.fixed_settings import MEAN

# Each degree of freedom costs two solves, and a test of thousands of herds says nothing new.
MOST_LEVELS = 500
_TEXT, _NUMBER = pa.string(), pa.float64()
TESTS = pa.schema(
    {
        "effect": _TEXT,
        "trait": _TEXT,
        "df": pa.int64(),
        "denominator_df": _NUMBER,
        "f": _NUMBER,
        "p_value": _NUMBER,
        "note": _TEXT,
    }
)


def wald_tests(combinations: Combinations) -> pa.Table:
    """Each term after all the others."""
    rows, description = [], combinations.description
    for trait, design in enumerate(description.fixed.designs):
        terms = [(one.name, columns) for one, columns in class_columns(design) if one.name != MEAN]
        terms += [(one.name, columns.ravel()) for one, columns in slope_columns(design)]
        for name, columns in terms:
            row: dict[str, Any] = {"effect": name, "trait": description.traits[trait]}
            present = 1 + columns[design.counts[columns] > 0]
            if len(present) > MOST_LEVELS:
                rows.append(row | {"note": f"not tested: over {MOST_LEVELS} levels"})
                continue
            # The term can be dropped if its coefficients are such as the others could absorb.
            absorbed = combinations.null_space(trait)[present]
            lengths = np.linalg.norm(absorbed, axis=0)
            absorbed = np.column_stack(
                [absorbed[:, lengths > 0] / lengths[lengths > 0], np.zeros(len(present))]
            )
            testable = null_space(absorbed.T, rcond=1e-8)
            hypothesis = np.zeros((testable.shape[1], len(design.counts) + 1))
            hypothesis[:, present] = testable.T
            nested = {"df": 0, "note": "explained by other fixed effects"}
            rows.append(
                row | (_f_test(combinations, trait, hypothesis) if len(hypothesis) else nested)
            )
    for one in description.effects:
        if isinstance(one, ShrunkEffect):
            rows += [
                {"effect": one.source.name, "trait": description.traits[trait]}
                | {"note": "not tested: it has a prior"}
                for trait in sorted({part.trait for part in one.parts})
            ]
    return pa.Table.from_pylist(rows, TESTS)


def estimate_rows(combinations: Combinations, rows: Sequence[Row], tested: bool) -> pa.Table:
    columns, found = ["estimate", "se", "df", *["p_value"] * tested], []
    for row in rows:
        own = combinations.of_records if row.on_records else combinations
        cells: dict[str, Any] = {"note": "not estimable"}
        if row.weights is not None and own.estimable(row.trait, row.weights):
            estimate = own.estimate(row.trait, row.weights)
            variance, freedom = own.error(row.trait, row.weights)
            cells = {"estimate": estimate, "se": np.sqrt(variance)}
            if variance:
                cells["df"], cells["p_value"] = _judged(estimate**2 / variance, 1, freedom)
        found.append(row.labels | {"trait": own.description.traits[row.trait]} | cells)
    kinds = dict.fromkeys([*rows[0].labels, "trait"], _TEXT) | dict.fromkeys(columns, _NUMBER)
    return pa.Table.from_pylist(found, pa.schema(kinds | {"note": _TEXT}))


def _f_test(combinations: Combinations, trait: int, hypothesis: Floats2) -> dict[str, Any]:
    """The degrees of freedom of independent contrasts are pooled as Fai and Cornelius (1996) do."""
    count = len(hypothesis)
    variances, vectors = np.linalg.eigh(combinations.covariance(trait, hypothesis))
    contrasts = vectors.T @ hypothesis
    estimates = np.array([combinations.estimate(trait, row) for row in contrasts])
    f = float(np.mean(estimates**2 / variances))
    each = np.array([combinations.degrees_of_freedom(trait, row) for row in contrasts])
    pooled = 2 + count / np.sum(1 / (each - 2)) if 2 < each.min() < np.inf else each.min()
    freedom, p_value = _judged(f, count, pooled)
    return {"df": count, "denominator_df": freedom, "f": f, "p_value": p_value}


def _judged(f: float, count: int, freedom: float) -> tuple[float | None, float]:
    """The denominator's degrees of freedom, unless they are infinite, and the p-value."""
    from scipy.special import chdtrc, fdtrc

    if np.isfinite(freedom):
        return freedom, float(fdtrc(count, freedom, f))
    return None, float(chdtrc(count, count * f))
