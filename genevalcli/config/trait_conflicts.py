"""Settings of trait types and heavy tails that do not go together."""

from genevalcli.config.schema import Config, Trait
from genevalcli.config.types import Faults
from genevalcli.errors import Key

# The types that each key of a trait belongs to.
TYPES_OF_KEY = {
    "case": ["binary"],
    "categories": ["ordinal", "binary"],
    "link": ["binary", "ordinal"],
    "indicator": ["censored"],
    "side": ["censored"],
    "lower": ["censored"],
    "upper": ["censored"],
    "exposure": ["count"],
}


def trait_conflicts(config: Config) -> Faults:
    for index, trait in enumerate(config.model.traits):
        key = ("model", "traits", index)
        yield from _trait(trait, key)
        if trait.link == "logit" and config.method == "gibbs":
            yield (*key, "link"), "Gibbs sampling uses the probit link. Remove `link`."
    latent = [one for one in config.model.traits if one.type != "gaussian"]
    if latent and (config.method, config.reml.algorithm) == ("reml", "em"):
        yield (
            ("reml", "algorithm"),
            f"EM is for linear models, and '{latent[0].name}' is {latent[0].type}. Remove "
            "`algorithm`.",
        )
    yield from _tails(config)


def _trait(trait: Trait, key: Key) -> Faults:
    for name, types in TYPES_OF_KEY.items():
        if getattr(trait, name) != Trait.model_fields[name].default and trait.type not in types:
            yield (*key, name), f"`{name}` goes with `type: {types[0]}`. Add that, or remove it."
    if trait.type == "binary" and trait.categories:
        if len(trait.categories) != 2 or trait.case:
            yield (
                (*key, "categories"),
                "a binary trait takes `case`, or two `categories` with the case last. For more "
                "categories use `type: ordinal`.",
            )
    elif trait.categories is not None and len(trait.categories) < 2:
        yield (*key, "categories"), "list at least two categories, from the lowest to the highest."
    if trait.type == "censored":
        given = (bool(trait.indicator), bool(trait.lower), bool(trait.upper))
        if given not in ((True, False, False), (False, True, True)):
            yield (
                key,
                "a censored trait needs either `indicator`, a column that is 1 where the value is "
                "only a limit, or both `lower` and `upper`, the columns of its limits.",
            )
        elif bool(trait.indicator) != bool(trait.side):
            yield (
                key,
                "`indicator` and `side` go together. Use `side: right` if the true value is above "
                "the recorded one, and `side: left` if it is below.",
            )


def _tails(config: Config) -> Faults:
    model = config.model
    residual = ("model", "residual")
    effects = [(("model", "random", name), one) for name, one in model.random.items()]
    for key, one in [*effects, (residual, model.residual)]:
        if one.distribution == "normal":
            if one.df:
                yield (*key, "df"), "`df` goes with `distribution: student-t`. Add that."
        elif config.method == "reml" and not model.curve:
            yield (
                (*key, "distribution"),
                "REML has no likelihood for Student-t effects. Estimate their scales with "
                "`method: gibbs`, or give them under `method: blup`.",
            )
        elif config.method != "gibbs" and not one.df:
            yield (
                (*key, "distribution"),
                f"`method: {config.method}` needs the degrees of freedom. Add `df: 4`, say, or "
                "estimate them with `method: gibbs`.",
            )
    censored = [one.name for one in model.traits if one.type == "censored"]
    if censored and model.residual.distribution != "normal" and config.method == "blup":
        yield (
            (*residual, "distribution"),
            f"a Student-t residual on the censored trait '{censored[0]}' needs `method: gibbs`.",
        )
    discrete = [one for one in model.traits if one.categorical or one.type == "count"]
    if discrete and model.residual.distribution != "normal":
        yield (
            (*residual, "distribution"),
            f"the link of the {discrete[0].type} trait '{discrete[0].name}' sets the distribution "
            "of its residual. Remove `distribution`, or analyse that trait apart.",
        )
