"""Likelihood-ratio tests and information criteria, from the records of finished runs."""

import csv
import io
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import chdtrc

from genevalcli.errors import InputError
from genevalcli.io.labels import guard
from genevalcli.results.finished import VALUES, FinishedRun, read_record
from genevalcli.results.signature import FREE
from genevalcli.results.wording import aligned

_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int64()
COLUMNS = pa.schema(
    {
        "fit": _TEXT, "log_likelihood": _NUMBER, "parameters": _COUNT, "aic": _NUMBER,
        "bic": _NUMBER, "against": _TEXT, "statistic": _NUMBER, "df": _COUNT,
        "p_value": _NUMBER, "null_distribution": _TEXT,
    }
)  # fmt: skip
FORMATS = {
    "log_likelihood": ".3f",
    "aic": ".2f",
    "bic": ".2f",
    "statistic": ".3f",
    "p_value": ".3g",
}


@dataclass(frozen=True)
class _Fit:
    name: str
    log_likelihood: float
    restricted: bool
    signature: dict[str, Any]

    @property
    def parameters(self) -> int:
        return int(
            self.signature["variance_parameters"]
            + (not self.restricted) * self.signature["fixed_rank"]
        )

    @property
    def observations(self) -> int:
        count = sum(numbers[0] for numbers in self.signature["records"].values())
        return int(count - self.restricted * self.signature["fixed_rank"])


def compare_fits(folders: Sequence[str | os.PathLike[str]]) -> pa.Table:
    """One row for each fit, simplest first, tested against the fullest that is nested in it."""
    if len(folders) < 2:
        raise InputError("Give at least two results folders to compare.")
    fits = sorted(map(_read, map(Path, folders)), key=lambda fit: fit.parameters)
    for fit in fits[1:]:
        _refuse_incomparable(fits[0], fit)
    rows = []
    for index, fit in enumerate(fits):
        deviance = -2 * fit.log_likelihood
        row = {
            "fit": fit.name,
            "log_likelihood": fit.log_likelihood,
            "parameters": fit.parameters,
            "aic": deviance + 2 * fit.parameters,
            "bic": deviance + fit.parameters * math.log(fit.observations),
        }
        tests = (_test(smaller, fit) for smaller in reversed(fits[:index]))
        rows.append(row | next(filter(None, tests), {}))
    return pa.Table.from_pylist(rows, COLUMNS)


def is_next_release(old: FinishedRun, new: FinishedRun) -> bool:
    """Whether two runs are evaluations to compare, and not models fitted to the same records."""
    records = old.record, new.record
    if not (old.has(VALUES) and new.has(VALUES)):
        return False
    if any(one.get("method", "blup") == "blup" for one in records):
        return True
    inputs = [set(one.get("checksums", {}).values()) for one in records]
    signatures = [(one.get("comparison") or {}).get("records", {}) for one in records]
    same_files = bool(inputs[0]) and (inputs[0] <= inputs[1] or inputs[1] <= inputs[0])
    return not (same_files or _same(*signatures))


def comparison_text(table: pa.Table, as_csv: bool, formats: dict[str, str] = FORMATS) -> str:
    if as_csv:
        columns = [guard(one.combine_chunks()) if one.type == _TEXT else one for one in table]
        table = pa.table(columns, names=table.column_names)
        text = io.StringIO()
        writer = csv.DictWriter(text, table.column_names, lineterminator="\n")
        writer.writeheader()
        writer.writerows(table.to_pylist())
        return text.getvalue()
    rows = [
        [
            "" if value is None else format(value, formats.get(name, ""))
            for name, value in row.items()
        ]
        for row in table.to_pylist()
    ]
    return "\n".join(aligned([table.column_names, *rows], 1)) + "\n"


def _read(folder: Path) -> _Fit:
    record = read_record(folder)
    method, converged, priors = record["method"], record["converged"], record["priors"]
    if method != "reml":
        raise InputError(
            f"{folder} is a {method} run, which has no maximised likelihood. Use `method: reml` "
            "for every fit, or `method: gibbs` for every fit."
        )
    if record.get("algorithm") == "two-step":
        raise InputError(
            f"{folder} has a nonlinear curve. Its likelihood is that of records linearised around "
            "its own fit, so no other run's can be set against it. Compare the residual variances "
            "and the reports' residuals, and test fixed effects with `inference.tests`. "
            "`--evaluations` compares two runs' breeding values."
        )
    if "monte_carlo" in record:
        raise InputError(
            f"{folder} is from Monte Carlo REML, which gives no likelihood. Use `algorithm: ai`."
        )
    if not converged:
        raise InputError(f"{folder} did not converge, so its likelihood is not its maximum.")
    if priors:
        raise InputError(
            f"{folder} has priors, so its likelihood is not its maximum. Fit it without."
        )
    return _Fit(
        str(folder),
        record["log_likelihood"],
        record["likelihood"] == "restricted",
        record["comparison"],
    )


def _same(first: dict[str, list[float]], second: dict[str, list[float]]) -> bool:
    return first.keys() == second.keys() and all(
        np.allclose(first[key], second[key], rtol=1e-8, atol=0) for key in first
    )


def _refuse_incomparable(first: _Fit, second: _Fit) -> None:
    both = f"{first.name} and {second.name}"
    a, b = first.signature, second.signature
    if first.restricted != second.restricted:
        raise InputError(
            f"Of {both}, one maximised the restricted likelihood and one the full. "
            "Use one `reml.likelihood`."
        )
    refuse_other_records(both, a, b)
    if first.restricted and not same_fixed_effects(a, b):
        raise InputError(
            f"{both} differ in their fixed effects, groups or covariates' units, so their "
            "restricted likelihoods cannot be compared. Fit both with `reml: {likelihood: full}`."
        )


def refuse_other_records(both: str, a: dict[str, Any], b: dict[str, Any]) -> None:
    """`a` and `b` are the signatures of the fits that `both` names."""
    if not _same(a["records"], b["records"]):
        sizes = " and ".join(
            ", ".join(f"{own[0]:,} of {trait}" for trait, own in one["records"].items())
            for one in (a, b)
        )
        raise InputError(
            f"{both} were fitted to different records or values ({sizes}), so their likelihoods "
            "cannot be compared. Use `data.keep` to give them the same ones, or --evaluations to "
            "compare their breeding values."
        )
    if a.get("outcomes", {}) != b.get("outcomes", {}):
        raise InputError(
            f"{both} differ in a trait's type, link, categories or censoring, so their likelihoods "
            "cannot be compared. Give them the same `model.traits`."
        )


def same_fixed_effects(a: dict[str, Any], b: dict[str, Any]) -> bool:
    same_units = math.isclose(a["fixed_determinant"], b["fixed_determinant"], abs_tol=1e-5)
    return _same(a["fixed"], b["fixed"]) and same_units and a["fixed_rank"] == b["fixed_rank"]


def _test(smaller: _Fit, larger: _Fit) -> dict[str, Any] | None:
    df = larger.parameters - smaller.parameters
    on_bounds = _bounds_lifted(smaller, larger)
    if on_bounds is None or df < 1:
        return None
    statistic = 2 * (larger.log_likelihood - smaller.log_likelihood)
    if statistic < -1e-3:
        raise InputError(
            f"{larger.name} contains {smaller.name} by its settings, but has a lower likelihood. "
            "If their columns are the same, it stopped at a local maximum: start it from the "
            "other, with `model.variances`."
        )
    statistic = statistic if statistic > 1e-5 else 0.0
    p_value, null = chdtrc(df, statistic), f"chi2({df})"
    if on_bounds:
        # Exact for one variance on its bound, and an upper limit for several (Kodde and Palm 1986).
        p_value = (p_value + (chdtrc(df - 1, statistic) if df > 1 else 0)) / 2
        null = f"(chi2({df - 1}) + chi2({df}))/2" + ", conservative" * (on_bounds > 1)
    return {
        "against": smaller.name,
        "statistic": statistic,
        "df": df,
        "p_value": p_value if statistic else 1.0,
        "null_distribution": null,
    }


def _bounds_lifted(smaller: _Fit, larger: _Fit) -> int | None:
    """How many variances the smaller model holds at zero, or None if it is not nested."""
    a, b = smaller.signature, larger.signature
    fixed_nested = smaller.restricted or all(
        any(
            (trait, function) == (other[0], other[2]) and set(columns) <= set(other[1])
            for other in b["fixed_terms"]
        )
        for trait, columns, function in a["fixed_terms"]
    )
    if (
        not fixed_nested
        or a["weights"] != b["weights"]
        or a["residual_by"] not in (None, b["residual_by"])
    ):
        return None
    residuals = a["residual"] if a["residual_by"] else a["residual"] * len(b["residual"])
    lifted = [
        _lifted(
            {
                key: one
                for key, one in small.items()
                if a["residual_by"] or key in large or not b["residual_by"]
            },
            large,
        )
        for small, large in zip(residuals, b["residual"], strict=True)
    ]

    lifted.append(_structure_lifted(*(one.get("residual_structure", {}) for one in (a, b))))

    unmatched = list(b["random"])
    for effect in a["random"]:
        match = next((other for other in unmatched if _contains(other, effect)), None)
        if match is None:
            return None
        unmatched.remove(match)
        lifted.append(_lifted(effect["entries"], match["entries"]))
        if effect["rank"] or match["rank"]:
            lifted[-1] = _rank(match) - _rank(effect)
    for effect in unmatched:
        lifted.append(_rank(effect) if _lifted({}, effect["entries"]) is not None else None)
    return None if None in lifted else sum(filter(None, lifted))


def _structure_lifted(small: dict[str, Any], large: dict[str, Any]) -> int | None:
    """1 if only the larger has an autocorrelation, whose bound is 0, and None if not nested."""
    for name in small | large:
        own, other = (one.get(name, {}).get("values", []) for one in (small, large))
        if own and small[name]["of"] != large.get(name, {}).get("of"):
            return None
        if own != other and (set(other) != {FREE} or len(own) > len(other)):
            return None
    without = [one.get("ar1", {}).get("values", [None]) == [None] for one in (small, large)]
    return int(without == [True, False])


def _contains(large: dict[str, Any], small: dict[str, Any]) -> bool:
    return (
        all(large[key] == small[key] for key in ("levels", "relationship"))
        and small["maternal"] in (None, large["maternal"])
        and small["curve"] in (None, large["curve"])
        and all(
            math.isclose(own, large["grouping"].get(trait, own))
            for trait, own in small["grouping"].items()
        )
        and _lifted(small["entries"], large["entries"]) is not None
        and _rank(small) <= _rank(large)
    )


def _is_variance(entry: str) -> bool:
    first, _, second = entry.partition("\t")
    return first == second


def _rank(effect: dict[str, Any]) -> int:
    return int(effect["rank"] or sum(map(_is_variance, effect["entries"])))


def _lifted(small: dict[str, Any], large: dict[str, Any]) -> int | None:
    """The variances that are zero in one matrix and free in the other, if that contains it."""
    if any(large.get(key, 0) not in (FREE, small.get(key, 0)) for key in small | large):
        return None
    return sum(_is_variance(key) and key not in small for key in large)
