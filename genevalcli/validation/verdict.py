"""What the statistics say, in words."""

from typing import Any

import pyarrow as pa

from genevalcli.results.wording import aligned, paragraphs, warning_lines, wrapped
from genevalcli.validation.intervals import TESTED, Row

# The chance that a right model fails, over all the tests together.
FALSE_ALARM = 0.05
# A bias in genetic SDs, or a dispersion's distance from 1, that is too small to fail a model.
SLIGHT = 0.1
# With a wider margin on the dispersion, even a doubled heritability would often pass.
WEAK = 0.25
MOST_SHOWN = 12


def verdict(table: pa.Table) -> tuple[bool | None, list[str]]:
    """Whether the model passed, if anything could be tested, and the sentences that say so."""
    rows = [row for row in table.to_pylist() if row["statistic"] in TESTED]
    tests = [row for row in rows if row["p_value"] is not None]
    faulty = [row for row in tests if row["p_value"] < FALSE_ALARM / len(tests)]
    failed = [row for row in faulty if _size(row) >= SLIGHT]
    slopes = [row for row in rows if row["statistic"] == "dispersion"]
    sentences = [_fault(row) for row in sorted(faulty, key=_size, reverse=True)]
    biases = "no bias, and " * (len(slopes) < len(rows))
    if tests and not faulty:
        sentences.append(f"The held-out records show {biases}no wrong spread beyond chance.")
    if weak := [
        row["trait"]
        for row in slopes
        if row["se"] and row["upper"] - row["estimate"] > WEAK and row not in faulty
    ]:
        sentences.append(
            f"For {', '.join(weak)} the test is weak: the dispersion's interval is so wide that a "
            "real fault could hide in it."
        )
    if untested := [row["trait"] for row in slopes if row["p_value"] is None]:
        sentences.append(
            f"The spread of {', '.join(untested)} could not be tested: there are too few focal "
            "animals, no genetic variance, or no relatives with records to predict them from."
        )
    abilities = [row for row in table.to_pylist() if row["statistic"] == "predictive_ability"]
    for words, names in (
        ("better", [row["trait"] for row in abilities if (row["lower"] or 0) > 0]),
        ("not clearly better", [row["trait"] for row in abilities if (row["lower"] or 0) <= 0]),
    ):
        if names:
            sentences.append(
                f"Records of {', '.join(names)} were predicted {words} than by chance."
            )
    return (not failed if len(untested) < len(slopes) or failed else None), sentences


def _size(row: Row) -> float:
    unit = row["genetic_sd"] if row["statistic"] == "bias" else 1
    return float(abs(row["estimate"] - row["expected"]) / unit)


def _fault(row: Row) -> str:
    name, value, size = row["trait"], row["estimate"], _size(row)
    if row["statistic"] == "bias":
        fault = (
            f"{name} is biased: the focal animals were predicted {abs(value):.3g} too "
            f"{'high' if value > 0 else 'low'}, or {size:.2f} genetic SD."
        )
        cause = "Usual causes are missing groups, wrong variances, and selection on unused records."
    else:
        wide = value < row["expected"]
        fault = (
            f"{name} is spread too {'widely' if wide else 'narrowly'}: a predicted "
            f"difference of 1 came true as {value:.2f}."
        )
        cause = "Usual causes are too low a heritability, and missing groups."
        if wide:
            cause = (
                "Usual causes are too high a heritability, missing groups, a missing litter or "
                "herd effect, and wrong parents."
            )
    return f"{fault} {'That is beyond chance, but slight.' if size < SLIGHT else cause}"


def summary(table: pa.Table, record: dict[str, Any]) -> str:
    heading = {True: "Passed.", False: "FAILED.", None: "No verdict."}[record["passed"]]
    if not record["converged"]:
        heading = "No verdict: a fit DID NOT CONVERGE."
    first, *others = record["verdict"]
    traits = list(dict.fromkeys(table["trait"].to_pylist()))
    shown = traits if len(traits) <= MOST_SHOWN else traits[: MOST_SHOWN // 2] + traits[-6:]
    lines = [["", "", "count", "estimate", "95% interval", "expected"]]
    for trait in shown:
        for at, row in enumerate(one for one in table.to_pylist() if one["trait"] == trait):
            style = ".3g" if row["statistic"] == "bias" else ".3f"
            estimate, lower, upper, expected = (
                "" if row[name] is None else format(row[name], style)
                for name in ("estimate", "lower", "upper", "expected")
            )
            names = [trait * (not at), row["statistic"].replace("_", " "), f"{row['count']:,}"]
            lines.append([*names, estimate, lower and f"{lower} to {upper}", expected])
    design = wrapped(
        record["design"], f"Focal: {record['focal']}. Variances: {record['variances']}."
    )
    findings = wrapped(f"{heading} {first}", *others)
    return paragraphs([design, aligned(lines, 2), findings, warning_lines(record)])
