"""A config with a curve, parted into one for the records and one for the parameters."""

from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

from genevalcli.config.schema import Config, Covariate, FixedClass, RandomEffect, Residual, Variance
from genevalcli.errors import Key, SettingError, suggestion
from genevalcli.io.table import match_name
from genevalcli.model.fixed_settings import contains
from genevalcli.model.needs import effect_columns, individual_column, subject_class
from genevalcli.model.nonlinear.shapes import KEY, Curve

# What the individual effect can be given, since it becomes a residual.
INDIVIDUAL_KEYS = {*Variance.model_fields, "structure", "variance"}

RANDOM_ON_RECORDS = "under a nonlinear curve, an effect on the records is fixed and has no prior."

_Fixed = TypeVar("_Fixed", FixedClass, Covariate)


@dataclass(frozen=True)
class StageConfigs:
    first: Config
    second: Config
    subject: str  # the class
    individual: str  # the name of the effect that is the second stage's residual
    places: dict[bool, dict[Key, Key]]  # by "first": where the user's config has each term


def stages_of(config: Config, curve: Curve) -> StageConfigs:
    model, subject = config.model, subject_class(config)
    assert model.curve and subject
    trait, known = model.traits[0], [*curve.names, *curve.natural_names]
    if match_name(trait.name, known):
        raise SettingError(KEY, f"'{trait.name}' names the trait and a parameter. Rename one.")

    def parameters(names: list[str] | None, key: Key) -> list[str] | None:
        """Those that a term is on, or None if it is on the records."""
        if names is None:
            return curve.names
        if len(names) == 1 and match_name(names[0], [trait.name]):
            return None
        found = [match_name(name, set(known)) for name in names]
        for name in compress(names, [not one for one in found]):
            raise SettingError(
                (*key, "traits"),
                f"'{name}' is not a parameter of the curve. {suggestion(name, curve.names)} For an "
                f"effect on the records, list '{trait.name}' alone.",
            )
        return [curve.names[known.index(one or "") % len(curve.names)] for one in found]

    places: dict[bool, dict[Key, Key]] = {True: {}, False: {}}

    def parted(kind: str, terms: list[_Fixed]) -> dict[bool, list[_Fixed]]:
        found: dict[bool, list[_Fixed]] = {True: [], False: []}
        for index, term in enumerate(terms):
            key: Key = ("model", kind, index)
            first = parameters(term.traits, key) is None
            if first and term.prior:
                raise SettingError((*key, "prior"), f"{RANDOM_ON_RECORDS} Remove `prior`.")
            if first and isinstance(term, Covariate) and not term.column:
                raise SettingError((*key, "traits"), "breeds act on the parameters. List those.")
            places[first]["model", kind, len(found[first])] = key
            found[first].append(term)
        return found

    def on_varying(names: list[str] | None, key: Key) -> list[str]:
        varying = list(compress(curve.names, ~curve.common))
        chosen = varying if names is None else parameters(names, key)
        if chosen is None:
            raise SettingError((*key, "traits"), f"{RANDOM_ON_RECORDS} List it under `fixed`.")
        for name in set(chosen) - set(varying):
            raise SettingError(
                (*key, "traits"), f"'{name}' is `common`, so it has no random part. Remove it."
            )
        return chosen

    fixed, covariates = parted("fixed", model.fixed), parted("covariates", model.covariates)
    individual, residual = _individual(config, subject)
    random = {}
    for name, effect in model.random.items():
        key = ("model", "random", name)
        if name != individual:
            if (maternal := effect.maternal) and maternal.traits:
                reared = on_varying(maternal.traits, (*key, "maternal"))
                maternal = maternal.model_copy(update={"traits": reared})
            changes = {"traits": on_varying(effect.traits, key), "maternal": maternal}
            random[name] = effect.model_copy(update=changes)

    # Their effects may no longer show whose record a row is, so the curve says that in both.
    named = model.curve.model_copy(update={"subject": individual_column(config)})
    traits, noise = [trait.model_copy(update={"curve": named})], model.residual
    if noise.ar1 and not noise.ar1.within:
        noise = noise.model_copy(update={"ar1": noise.ar1.model_copy(update={"within": subject})})

    def stage(first: bool, **changes: object) -> Config:
        changes |= {"traits": traits, "fixed": fixed[first], "covariates": covariates[first]}
        return config.model_copy(update={"model": model.model_copy(update=changes)})

    first = stage(True, random={}, residual=noise)
    second = stage(False, random=random, residual=residual)
    return StageConfigs(first, second, subject, individual, places)


def _individual(config: Config, subject: str) -> tuple[str, Residual]:
    """The independent effect of the subject, which is added if the config has none."""
    effects = config.model.random
    names = [
        name
        for name, one in effects.items()
        if one.relationship == "none"
        and any(
            contains(own, subject) and contains(subject, own) for own in effect_columns(name, one)
        )
    ]
    if not names:
        return "pe" if "pe" not in effects else f"pe_{subject}", Residual()
    key, effect = ("model", "random", names[-1]), effects[names[0]]
    if len(names) > 1:
        raise SettingError(key, f"'{names[0]}' is already the effect of '{subject}'. Keep one.")
    unusable = {
        name
        for name, field in RandomEffect.model_fields.items()
        if name not in {*INDIVIDUAL_KEYS, "column", "missing"}
        and getattr(effect, name) != field.default
    }
    for name in sorted(unusable) + ["structure"] * (not isinstance(effect.structure, str)):
        raise SettingError(
            (*key, name),
            f"'{names[0]}' is all that is left of each subject's parameters, so it cannot have "
            f"this `{name}`. Remove it. A parameter that does not vary takes `common: true`.",
        )
    return names[0], Residual.model_construct(
        **{one: getattr(effect, one) for one in INDIVIDUAL_KEYS}
    )
