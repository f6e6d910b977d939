"""What a Bayesian marker model does not go with."""

from genevalcli.config.schema import Config, RandomEffect, ReducedRank
from genevalcli.config.types import Faults
from genevalcli.errors import Key


def marker_model_conflicts(config: Config) -> Faults:
    effects = config.model.random
    for name, effect in effects.items():
        if effect.pi is not None and effect.marker_model != "bayes-c":
            yield (
                ("model", "random", name, "pi"),
                "`pi` is the share of markers without an effect under `marker_model: bayes-c`. "
                "Add that, or remove `pi`.",
            )
    names = [name for name, one in effects.items() if one.marker_model]
    for name in names:
        key = ("model", "random", name)
        yield from _effect(config, effects[name], key)
        if name != names[0]:
            yield (
                (*key, "marker_model"),
                f"'{names[0]}' has a marker model already, and only one effect can. Remove this.",
            )
    if not names:
        return
    if config.gibbs.sampler in ("blocked", "collapsed"):
        yield (
            ("gibbs", "sampler"),
            "markers are drawn one at a time, so a marker model needs `single-site` or `auto`.",
        )
    if config.genotypes and not any(
        one.genomic and not one.marker_model for one in effects.values()
    ):
        for setting in ("blend", "ridge", "tune", "core"):
            value = getattr(config.genotypes, setting)
            if (
                setting in config.genotypes.model_fields_set
                and value
                and value not in ("auto", "none")
            ):
                yield (
                    ("genotypes", setting),
                    f"a marker model makes no G for `{setting}` to change. Remove it. For what the "
                    "markers miss, add a second effect with `relationship: pedigree`.",
                )


def _effect(config: Config, effect: RandomEffect, key: Key) -> Faults:
    if effect.relationship != "genomic":
        yield (
            (*key, "marker_model"),
            "a marker model is for genotyped animals, and needs `relationship: genomic`.",
        )
    if config.method != "gibbs":
        yield (
            (*key, "marker_model"),
            "a marker model needs `method: gibbs`. Without `marker_model`, `blup` and `reml` fit "
            "GBLUP, which gives marker effects too.",
        )
    for setting, several in (
        ("maternal", effect.maternal),
        ("columns", len(effect.columns or ()) > 1),
    ):
        if several:
            yield (
                (*key, setting),
                f"a marker model takes one animal a record. Remove `marker_model` for GBLUP, or "
                f"give `{setting}` to another effect.",
            )
    if isinstance(effect.structure, ReducedRank):
        yield (
            (*key, "structure"),
            "a marker's effects need a matrix of full rank. Use `unstructured` or `diagonal`.",
        )
    if effect.prior and effect.prior.shape:
        yield (
            (*key, "prior"),
            "where few markers have an effect, a flat prior leaves the posterior improper. Remove "
            "it, or use `half_t`.",
        )
