"""The record of a run: what went in, what was done, and how it ended."""

from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.config.schema import Config
from genevalcli.engines.fit import Fit
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.results.accounts import ending, provenance, record_counts
from genevalcli.results.formulas import heritability_formulas
from genevalcli.results.genotype_summary import metafounder_record
from genevalcli.results.priors import prior_record
from genevalcli.results.signature import fit_signature
from genevalcli.results.stages import of_records
from genevalcli.results.structure import structure_record, structure_warnings
from genevalcli.results.trait_tables import outcome_counts, trait_record


def run_record(
    config: Config, model: Model, description: Description, fit: Fit, components: pa.Table
) -> dict[str, Any]:
    of_first, _, first = of_records(model, description, fit)
    return {
        **ending(config, fit.converged),
        "iterations": fit.iterations,
        "log_likelihood": fit.log_likelihood,
        **fit.details,
        **trait_record(model, description, fit),
        **structure_record(of_first, first.variances),
        "warnings": description.warnings
        + fit.warnings
        + _boundary_warnings(components)
        + structure_warnings(of_first, first.variances),
        "counts": run_counts(model, description),
        "heritability_formula": heritability_formulas(model, description),
        "base": _base(description),
        **_genomic(description),
        **metafounder_record(description),
        "curves": {one.name: one.curve.definition() for one in description.effects if one.curve},
        **prior_record(model, description, config.method == "gibbs"),
        "comparison": fit_signature(config, model, description)
        if config.method != "blup"
        else None,
        **provenance(config, description.checksums),
        "seed": config.gibbs.seed if config.method == "gibbs" else fit.details.get("seed"),
    }


def run_counts(model: Model, description: Description) -> dict[str, Any]:
    records = (
        description.first_stage.description if description.first_stage else description
    ).records
    levels = {term.name: term.levels for term in model.random}
    if model.first_stage:
        levels[description.residual.name] = len(model.response)
    return {
        **record_counts(records, records.observed),
        "outcomes": outcome_counts(description),
        **_pedigree_counts(description),
        **({"genotypes": own.counts} if (own := description.records.genotypes) else {}),
        "levels": levels,
        "fixed_rank": model.rank,
        "equations": int(model.starts[-1]),
    }


def _pedigree_counts(description: Description) -> dict[str, int]:
    pedigree, inheritance = description.records.pedigree, description.inheritance
    if not (pedigree and inheritance):
        return {}
    inbred = int(np.count_nonzero(inheritance.inbreeding[pedigree.genotype]))
    return pedigree.counts | {"inbred_animals": inbred, "groups": inheritance.groups}


def _genomic(description: Description) -> dict[str, Any]:
    """By effect: its form, and what G was made into."""
    found = {}
    for effect in description.effects:
        if genotyped := effect.levels.relationship.genomic:
            matrix = genotyped.matrix
            shares = {"G": matrix.of_markers, "A22": matrix.of_pedigree, "constant": matrix.of_mean}
            if effect.settings.relationship == "genomic-dominance" or not description.inheritance:
                shares["identity"] = shares.pop("A22")
            shares["identity"] = shares.get("identity", 0.0) + matrix.ridge
            tuning = matrix.tuning and dict(zip("ab", matrix.tuning, strict=True))
            found[effect.name] = genotyped.record() | {"tuning": tuning, "shares": shares}
    return {"genomic": found} if found else {}


def _base(description: Description) -> str | None:
    """What breeding values, and so their errors, are measured from."""
    if not description.inheritance:
        return None
    return {
        None: "the population that unknown parents come from",
        "fixed": "the average of the groups, weighted by the unknown parents in each",
        "random": "the population that the groups come from",
        "metafounders": "the population that the metafounders come from",
    }[description.inheritance.base.kind if description.inheritance.base else None]


def _boundary_warnings(components: pa.Table) -> list[str]:
    warnings = []
    rows = [row for row in components.to_pylist() if row["status"] == "boundary"]
    for effect in dict.fromkeys(row["effect"] for row in rows):
        own = [row for row in rows if row["effect"] == effect]
        zero = [row["trait1"] for row in own if row["trait1"] == row["trait2"]]
        pairs = [(row["trait1"], row["trait2"]) for row in own]
        tied = list(dict.fromkeys(t for pair in pairs if not set(pair) & set(zero) for t in pair))
        if zero:
            warnings.append(f"The {effect} variance of {', '.join(zero)} is at its bound of 0.")
        if tied:
            cause = (
                "are correlated by ±1" if len(tied) == 2 else "span fewer dimensions than allowed"
            )
            warnings.append(f"The {effect} effects on {', '.join(tied)} {cause}, which is a bound.")
    return warnings
