"""What a major gene does not go with."""

from genevalcli.config.major_gene import MajorGeneSettings
from genevalcli.config.schema import Config
from genevalcli.config.types import Faults

KEY = ("model", "major_gene")


def major_gene_conflicts(config: Config) -> Faults:
    model, gene = config.model, config.model.major_gene
    if not gene:
        return
    if config.method != "gibbs":
        yield KEY, "a major gene's genotypes are sampled, so it needs `method: gibbs`."
        return
    trait, *others = model.traits
    if others or trait.type != "gaussian" or trait.split_by or trait.curve:
        yield (
            ("model", "traits"),
            "a major gene is fitted to one Gaussian trait without `curve` or `split_by`. Keep one "
            "such trait, or remove `major_gene`.",
        )
    if "major_gene" in model.random:
        yield ("model", "random", "major_gene"), "the results use this name. Rename the effect."
    for name, effect in model.random.items():
        key = ("model", "random", name)
        if effect.genomic:
            yield (
                (*key, "relationship"),
                "markers would take up the major gene. Use `relationship: pedigree`, and give any "
                "typings of the gene under `major_gene.genotypes`.",
            )
        if effect.distribution != "normal":
            yield (
                (*key, "distribution"),
                "beside a major gene only the residual can be Student-t. Remove `distribution`.",
            )
    for name in ("groups", "metafounders"):
        if getattr(config.pedigree, name, None):
            yield (
                ("pedigree", name),
                "a major gene has one frequency among all unknown parents, which `"
                f"{name}` would split. Remove them, and fit origin as a fixed effect.",
            )
    for name in ("ar1", "sd", "individual"):
        if getattr(model.residual, name):
            yield (
                ("model", "residual", name),
                f"a major gene is fitted with independent residuals. Remove `{name}`, and use a "
                "`pe` effect or `by`.",
            )
    if config.gibbs.sampler in ("blocked", "collapsed"):
        yield ("gibbs", "sampler"), "a major gene needs `single-site` or `auto`."
    for name in ("checks", "scores"):
        if getattr(config.gibbs, name):
            yield (
                ("gibbs", name),
                f"`{name}` know nothing of a major gene. Remove this; the run gives the Bayes "
                "factor for the gene.",
            )
    yield from _settings(gene)


def _settings(gene: MajorGeneSettings) -> Faults:
    if gene.dominance is not None and gene.action != "free":
        yield (*KEY, "dominance"), f"`action: {gene.action}` sets the dominance. Keep one."
    if (gene.additive or 0) < 0 and not gene.genotypes:
        yield (
            (*KEY, "additive"),
            "without `genotypes` the allele that is counted is the one that raises the trait. Give "
            "a positive effect, with that allele's frequency.",
        )
    unused = {
        "frequency": gene.frequency is not None,
        "additive_sd": gene.additive is not None,
        "dominance_sd": gene.dominance is not None or gene.action != "free",
        "present": gene.additive is not None or bool(gene.dominance),
    }
    for name in filter(unused.get, unused):
        if getattr(gene.prior, name) != type(gene.prior).model_fields[name].default:
            yield (*KEY, "prior", name), "this is a prior on something that is held. Remove it."
    if gene.genotypes and gene.genotypes.file is None and not gene.genotypes.column:
        yield (*KEY, "genotypes"), "give the `file` of genotypes, or their `column` in the records."
