"""Each animal's genotype, and the evidence that there is a gene at all."""

from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.chains.odds import FEWEST_VISITS, counted_factor
from genevalcli.engines.fit import Estimates, Fit
from genevalcli.errors import counted, listing
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.model.segregation.form import CURVATURE, DOMINANCE, NAME, SKEW, UNTYPED, MajorGene
from genevalcli.results.segregation.quantities import PRESENT

TABLE = "genotype_probabilities"
# Kass and Raftery's (1995) limits for strong evidence, and for any worth a mention.
STRONG, SLIGHT = 20, 3
# Where the rivals clearly give more skewness than this, a gene can take up what they fit badly.
MOST_SKEWNESS = 0.4
UNNAMED_ALLELES = ("A", "B")


def add_findings(
    model: Model,
    description: Description,
    fit: Fit,
    tables: dict[str, pa.Table],
    record: dict[str, Any],
) -> None:
    gene = model.major_gene
    assert gene
    tables[TABLE] = table = _animals(gene, description, fit)
    rivals = {
        "thick tails": model.residual.covariances[0].tails,
        "a skewed residual": gene.held.get(SKEW) != 0,
        "a curved scale": gene.held.get(CURVATURE) != 0,
    }
    record[NAME] = own = {
        "genotypes": _genotypes(gene),
        "counted_allele": _alleles(gene)[1],
        "typed": 0,
        "allowed_for": [name for name, used in rivals.items() if used],
        "prior": _prior(gene),
        "evidence": _evidence(gene, fit, tables),
    }
    if gene.typings:
        own["typed"] = len(table) - table["typed"].null_count
        own["impossible_typings"] = gene.typings.conflicts
        doubtful = table["animal"].filter(table["p_mistyped"].fill_null(0).to_numpy() > 0.5)
        if len(doubtful):
            record["warnings"].append(
                f"The typings of {counted(len(doubtful), 'animal')} are more likely wrong than "
                f"right: {listing(doubtful.to_pylist())}. See {TABLE}.csv."
            )
    elif not all(rivals.values()):
        lacking = " or ".join(name for name, used in rivals.items() if not used)
        record["warnings"].append(
            f"The model does not allow for {lacking}, which can imitate a major gene. Leave out "
            "`residual.distribution`, `skew` and `curvature` to test the gene against them."
        )


def _alleles(gene: MajorGene) -> tuple[str, str]:
    return gene.typings.alleles if gene.typings else UNNAMED_ALLELES


def _genotypes(gene: MajorGene) -> list[str]:
    """By the copies of the allele that is counted."""
    first, second = _alleles(gene)
    between = "" if len(first + second) == 2 and (first + second).isalpha() else "/"
    return [between.join(pair) for pair in ((first, first), (first, second), (second, second))]


def _animals(gene: MajorGene, description: Description, fit: Fit) -> pa.Table:
    levels, trait = description.effects[gene.term].levels, description.traits[0]
    names = _genotypes(gene)
    chances = fit.tallied["genotypes"][levels.shown].clip(0, 1)
    columns: dict[str, Any] = {"animal": levels.labels}
    # By number, since alleles such as N and n would give names that differ only in case.
    columns |= {f"p_{copies}": chances[:, copies].round(10) for copies in range(3)}
    columns["likeliest"] = pa.array(names).take(chances.argmax(axis=1))
    if gene.typings:
        seen = gene.typings.copies[levels.shown]
        untyped, seen = seen == UNTYPED, seen % UNTYPED
        columns["typed"] = pa.array(names).take(pa.array(seen, mask=untyped))
        wrong = 1 - chances[np.arange(len(seen)), seen]
        columns["p_mistyped"] = pa.array(wrong.round(10), mask=untyped)
    for part in ("gene", "polygenic"):
        own = Estimates(fit.tallied[part], fit.tallied[f"variance of {part}"])
        columns[f"{part}_ebv_{trait}"] = gene.unit * own.values[levels.shown]
        columns[f"{part}_se_{trait}"] = gene.unit * own.errors[levels.shown]
    return pa.table(columns)


def _prior(gene: MajorGene) -> dict[str, Any]:
    additive, dominance = (gene.unit * one for one in gene.effect_sds)
    free = gene.degree is None and DOMINANCE not in gene.held
    return {
        "present": gene.chance_present,
        "frequency": list(gene.frequency_counts),
        "additive_sd": additive,
        "dominance_sd": dominance if free else None,
    }


def _is_skewed(fit: Fit) -> bool:
    """The two rivals can stand in for each other, or cancel, so both sum and curve count."""
    draws = fit.variances.named[NAME].T
    of_curve = 3 * draws[CURVATURE]
    parts = of_curve, of_curve + draws[SKEW]
    return any(abs(one.mean()) > max(MOST_SKEWNESS, 2 * one.std()) for one in parts)


def _evidence(gene: MajorGene, fit: Fit, tables: dict[str, pa.Table]) -> dict[str, Any] | None:
    """The Bayes factor is the odds that a draw has the gene, over its prior odds."""
    rows = tables["genetic_parameters"].to_pylist()
    sizes = {row["parameter"]: row["ess"] for row in rows if row["effect"] == NAME}
    if PRESENT not in sizes:
        return None
    samples = tables["samples"]
    (name,) = (one for one in samples.column_names if one.startswith(f"{PRESENT}:"))
    present = samples[name].to_numpy().reshape(samples["chain"][-1].as_py(), -1) > 0
    size = sizes[PRESENT] or min(filter(None, sizes.values()), default=0)
    # Fewer draws would bound nothing, and their verdict is `unknown` in any case.
    size = max(size, 2 * FEWEST_VISITS)
    prior_odds = gene.chance_present / (1 - gene.chance_present)
    factor, error, bound = counted_factor(present, ~present, prior_odds, size)
    verdict = "strong" if factor >= STRONG else "weak" if factor >= SLIGHT else "none"
    if (verdict != "none" or bound == "lower") and not gene.typings and _is_skewed(fit):
        verdict = "skewed"
    elif not fit.converged:
        verdict = "unknown"
    return {
        "bayes_factor": factor,
        "bound": bound,
        "log_error": None if bound else error / factor,
        "verdict": verdict,
    }
