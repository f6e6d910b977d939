"""Wald tests of fixed effects, and tables of estimable combinations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.linalg import null_space

from genevalcli.compiled import Floats2
from genevalcli.inference.combinations import Combinations
from genevalcli.inference.means import Row
from genevalcli.model.building import Description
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


def wald_tests(combinations: Combinations, description: Description) -> pa.Table:
    """Each term after all the others."""
    rows = []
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


def estimate_rows(
    combinations: Combinations, description: Description, rows: Sequence[Row], tested: bool
) -> pa.Table:
    found = []
    for row in rows:
        numbers: dict[str, Any] = dict.fromkeys(["estimate", "se", "df", *["p_value"] * tested])
        if row.weights is not None and combinations.estimable(row.trait, row.weights):
            variance = max(combinations.covariance(row.trait, row.weights[None])[0, 0], 0.0)
            numbers |= {
                "estimate": combinations.estimate(row.trait, row.weights),
                "se": np.sqrt(variance),
            }
            if variance:
                test = _f_test(combinations, row.trait, row.weights[None])
                numbers["df"] = test["denominator_df"]
                numbers |= {"p_value": test["p_value"]} if tested else {}
        note = None if numbers["se"] is not None else "not estimable"
        found.append(
            row.labels | {"trait": description.traits[row.trait]} | numbers | {"note": note}
        )
    kinds = {name: _NUMBER if name in numbers else _TEXT for name in found[0]}
    return pa.Table.from_pylist(found, pa.schema(kinds))


def _f_test(combinations: Combinations, trait: int, hypothesis: Floats2) -> dict[str, Any]:
    """The degrees of freedom of independent contrasts are pooled as Fai and Cornelius (1996) do."""
    from scipy.special import chdtrc, fdtrc

    count = len(hypothesis)
    covariance = combinations.covariance(trait, hypothesis)
    variances, vectors = np.linalg.eigh(covariance)
    contrasts = vectors.T @ hypothesis
    estimates = np.array([combinations.estimate(trait, row) for row in contrasts])
    f = float(np.mean(estimates**2 / variances))
    each = np.array(
        [
            combinations.degrees_of_freedom(trait, *pair)
            for pair in zip(contrasts, variances, strict=True)
        ]
    )
    if not np.isfinite(each).any():
        return {
            "df": count,
            "denominator_df": None,
            "f": f,
            "p_value": float(chdtrc(count, count * f)),
        }
    pooled = each.min() if count == 1 or each.min() <= 2 else 2 + count / np.sum(1 / (each - 2))
    return {
        "df": count,
        "denominator_df": pooled,
        "f": f,
        "p_value": float(fdtrc(count, pooled, f)),
    }
