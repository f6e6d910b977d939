"""The verdict on a major gene, in words."""

import textwrap
from typing import Any

VERDICTS = {
    "strong": "There is strong evidence of {}.",
    "weak": "The evidence of {} is too weak to act on.",
    "none": "There is no evidence of {}.",
    "skewed": "The trait is too skewed to judge the evidence of {}. Transform it, as by its log.",
    "unknown": "The chains are too short to judge the evidence of {}.",
}
BOUNDS = {"lower": "over ", "upper": "under ", None: ""}


def gene_lines(found: dict[str, Any]) -> list[str]:
    text = " ".join(gene_sentences(found))
    return ["Major gene", *textwrap.wrap(text, 100, initial_indent="  ", subsequent_indent="  ")]


def gene_sentences(found: dict[str, Any]) -> list[str]:
    """From the `major_gene` of a run's record."""
    evidence, allele, sentences = found["evidence"], found["counted_allele"], []
    if evidence:
        subject = "an effect of the typed gene" if found["typed"] else "a major gene"
        *others, last = found["allowed_for"] or ["normal residuals"]
        rivals = f"{', '.join(others)} and {last}" if others else last
        factor, error = float(f"{evidence['bayes_factor']:.2g}"), evidence["log_error"]
        sentences += [
            VERDICTS[evidence["verdict"]].format(subject),
            f"Against polygenes alone, with {rivals}, the Bayes factor is "
            f"{BOUNDS[evidence['bound']]}{factor:g}"
            + (f" (its log has a Monte Carlo error of {error:.2g})." if error else "."),
        ]
        if evidence["verdict"] in ("weak", "none"):
            sentences.append("Its estimates average over draws with and without an effect.")
        if evidence["verdict"] != "strong" and not found["typed"]:
            sentences.append("Do not select on the genotype probabilities.")
    if found["typed"]:
        counting = f"are those of allele {allele}; animals typed: {found['typed']:,}"
    else:
        counting = f"are those of {allele}, the allele that raises the trait"
    return [*sentences, f"The frequency and effects {counting}."]
