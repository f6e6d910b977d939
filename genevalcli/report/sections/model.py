"""The model that was fitted, its smaller fixed effects, and the files that it read."""

from collections.abc import Iterator
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.errors import counted
from genevalcli.report.blocks import Section, Table, number
from genevalcli.report.run import Row, Run

MOST_LEVELS, MOST_ROWS = 8, 30


def model_and_inputs(run: Run) -> Section:
    model, levels = run.record["config"]["model"], run.record["counts"].get("levels")
    terms = [(one["name"], "Trait", _trait(one)) for one in model["traits"]]
    if len(terms) > MOST_LEVELS:
        terms = [
            (f"{len(terms)} traits", "Traits", ", ".join(dict.fromkeys(one[2] for one in terms)))
        ]
    terms += [(one["term"], "Fixed class", _limited(one)) for one in model["fixed"]]
    terms += [
        (one["column"] or one["heterosis"] or one["breed_shares"], "Covariate", _covariate(one))
        for one in model["covariates"]
    ]
    terms += [(name, "Random", _random(one, levels[name])) for name, one in model["random"].items()]
    files = [
        (PurePath(name).name, digest.partition(":")[2][:12])
        for name, digest in run.record["checksums"].items()
    ]
    tables = [Table("Terms", ["Name", "Role", "Details"], terms, 3), *_tests(run), *_fixed(run)]
    if files:
        note = "run.json has the whole config, and all else that is needed to repeat the run."
        tables.append(Table("Input files", ["File", "SHA-256 begins"], files, 2, note))
    return Section("Model and inputs", tables)


def _trait(trait: Row) -> str:
    curve = trait.get("curve")
    return f"{curve['shape'] or curve['formula']} in {curve['column']}" if curve else trait["type"]


def _limited(term: Row, *more: object) -> str:
    traits = term["traits"] and f"for {', '.join(term['traits'])}"
    return "; ".join(str(one) for one in (*more, traits) if one)


def _covariate(term: Row) -> str:
    kinds = [key.replace("_", " ") for key in ("heterosis", "breed_shares", "spline") if term[key]]
    kinds += [f"{key} {term[key]}" for key in ("degree", "legendre", "within") if term[key]]
    return _limited(term, *kinds)


def _random(term: Row, levels: int) -> str:
    relationship = term["relationship"] if isinstance(term["relationship"], str) else "own"
    return _limited(
        term,
        f"{levels:,} levels",
        relationship != "none" and f"{relationship} relationships",
        term["maternal"] and "with a maternal effect",
        term["curve"] and f"a curve in {term['curve']['column']}",
    )


def _tests(run: Run) -> Iterator[Table]:
    rows = [
        (row["effect"], row["trait"], f"{row['df']:g}", number(row["f"]), _chance(row["p_value"]))
        for row in run.rows("fixed_tests")[:MOST_ROWS]
    ]
    if rows:
        yield Table("Tests of fixed effects", ["Effect", "Trait", "df", "F", "P"], rows, 2)


def _chance(value: float | None) -> str:
    return "< 0.0001" if value is not None and value < 1e-4 else number(value, 2)


def _fixed(run: Run) -> Iterator[Table]:
    if "fixed_effects" not in run.tables:
        return
    effects = run.tables["fixed_effects"]
    traits = len(effects["trait"].unique())
    sizes = pc.value_counts(effects["effect"]).to_pylist()
    small = [one["values"] for one in sizes if one["counts"] <= MOST_LEVELS * traits]
    shown = effects.filter(pc.is_in(effects["effect"], pa.array(small, pa.string())))
    rows = shown[:MOST_ROWS].to_pylist()
    columns = {
        key.capitalize(): [row[key] or "" for row in rows] for key in ("effect", "level", "trait")
    }
    columns["Estimate"] = [number(row["estimate"], 4) for row in rows]
    columns["SE"] = [number(row["se"], 2) for row in rows]
    note = "The mean is at the first level of each class, with covariates at 0."
    if more := len(effects) - len(rows):
        note += f" fixed_effects.csv has {counted(more, 'more row')}."
    if rows:
        yield Table.of("Fixed effects with few levels", columns, 3, note, ["SE"])
