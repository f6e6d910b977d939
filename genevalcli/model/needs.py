"""The columns that a model needs of its records, and what to do where they are missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from genevalcli.config.schema import UNKNOWN_PARENTS, Config, RandomEffect
from genevalcli.errors import Key, SettingError
from genevalcli.pedigree.reading import base_codes, role_of


@dataclass(frozen=True)
class Need:
    key: Key
    name: str
    columns: list[str]
    traits: list[str] | None  # as the config names them
    missing: str = "drop"
    numeric: bool = False
    # Further codes for missing, in its columns of animals.
    unknown: dict[str, Sequence[str]] = field(default_factory=dict)
    insisted: bool = False  # its `missing: error` is no setting of the user's


def crossed(term: str) -> list[str]:
    return [part.strip() for part in term.split("*")]


def effect_columns(name: str, effect: RandomEffect) -> dict[str, float]:
    """The columns that give a random effect's direct levels, with their weights."""
    return effect.columns or {effect.column or name: 1.0}


def animal_columns(config: Config) -> list[str]:
    """The columns whose labels are looked up in the pedigree."""
    columns: list[str] = []
    for name, effect in config.model.random.items():
        if effect.on_pedigree or (effect.genomic and config.pedigree):
            columns += effect_columns(name, effect)
            columns += [effect.maternal.column] if effect.maternal else []
    return list(dict.fromkeys(columns))


def individual_column(config: Config) -> str | None:
    """The column that says whose record a row is, if an effect uses it."""
    candidates = []
    for name, effect in config.model.random.items():
        column, *others = effect_columns(name, effect)
        role = effect.role or role_of(column)
        if not others and "*" not in column and role in ("animal", None):
            strong = (role == "animal", effect.relationship != "none", name.lower() == "pe")
            candidates += [(strong, column)] if any(strong) else []
    if candidates:
        return max(candidates, key=lambda pair: pair[0])[1]
    subject = config.model.curve.subject if config.model.curve else None
    return None if subject and "*" in subject else subject


def subject_class(config: Config) -> str | None:
    """The class whose records lie on one curve."""
    return (config.model.curve and config.model.curve.subject) or individual_column(config)


def series_column(config: Config) -> str:
    """The class within which `ar1` correlates records."""
    ar1 = config.model.residual.ar1
    if within := (ar1 and ar1.within) or subject_class(config):
        return within
    raise SettingError(
        ("model", "residual", "ar1"),
        "no effect shows whose record a row is. Add `within: COLUMN`, the column of the animals.",
    )


def unknown_codes(config: Config, column: str) -> Sequence[str]:
    if column not in animal_columns(config) and role_of(column) not in ("sire", "dam"):
        return ()
    pedigree = config.pedigree
    return [*pedigree.unknown, *base_codes(pedigree)] if pedigree else UNKNOWN_PARENTS


def needs(config: Config) -> list[Need]:
    found = list(_needs(config))
    for need in found:
        if need.numeric and len(need.columns) > 1:
            raise SettingError(
                need.key, f"`{need.name}` must be one column. Define it in `data.derive`."
            )
    # A term on some of a curve's parameters bears on every record.
    return [replace(need, traits=None) for need in found] if config.model.curve else found


def _needs(config: Config) -> Iterator[Need]:
    model = config.model

    def labels(key: Key, term: str, traits: list[str] | None, missing: str, name: str = "") -> Need:
        unknown = {column: unknown_codes(config, column) for column in crossed(term)}
        return Need(key, name or term, crossed(term), traits, missing, False, unknown)

    def numbers(key: Key, column: str, traits: list[str] | None, missing: str = "drop") -> Need:
        return Need(key, column, crossed(column), traits, missing, True)

    for index, trait in enumerate(model.traits):
        if trait.exposure:
            yield numbers(("model", "traits", index, "exposure"), trait.exposure, [trait.name])
    if curve := model.curve:
        place: Key = ("model", "traits", 0, "curve")
        if not (subject := subject_class(config)):
            raise SettingError(place, "say whose curve each record is on, as `subject: COLUMN`.")
        yield numbers((*place, "column"), curve.column, None)
        yield labels((*place, "subject"), subject, None, "drop")
    for index, one in enumerate(model.fixed):
        yield labels(("model", "fixed", index), one.term, one.traits, one.missing)
    for index, covariate in enumerate(model.covariates):
        key: Key = ("model", "covariates", index)
        if covariate.column:
            yield numbers(key, covariate.column, covariate.traits, covariate.missing)
        else:
            animal = individual_column(config)
            if animal not in animal_columns(config):
                raise SettingError(
                    key,
                    "breeds are traced from the recorded animal, so this needs an animal model.",
                )
            yield labels(key, animal or "", covariate.traits, covariate.missing)
        if covariate.within:
            yield labels((*key, "within"), covariate.within, covariate.traits, covariate.missing)

    for name, effect in model.random.items():
        key = ("model", "random", name)
        for column in effect_columns(name, effect):
            if effect.relationship != "none" and len(crossed(column)) > 1:
                raise SettingError(key, "an effect with a relationship cannot cross columns.")
            yield labels(key, column, effect.traits, effect.missing, "" if effect.columns else name)
        if maternal := effect.maternal:
            traits = maternal.traits or effect.traits
            yield labels((*key, "maternal"), maternal.column, traits, effect.missing)
        if effect.curve:
            reared = (maternal and maternal.traits) or []
            traits = effect.traits and effect.traits + reared
            missing = "error" if effect.missing == "error" else "drop"
            for column in effect.curve.columns or [effect.curve.column or ""]:
                yield numbers((*key, "curve"), column, traits, missing)

    key, weights = ("model", "residual"), model.residual.weights
    if model.residual.by:
        yield labels((*key, "by"), model.residual.by, None, "drop")
    structure = [
        numbers((*key, name), one.column, None, "error")
        for name, one in (("ar1", model.residual.ar1), ("sd", model.residual.sd))
        if one
    ]
    if model.residual.ar1:
        structure.append(labels((*key, "ar1"), series_column(config), None, "error"))
    if model.residual.individual:
        structure.append(labels((*key, "individual"), model.residual.individual, None, "error"))
    yield from (replace(one, insisted=True) for one in structure)
    if isinstance(weights, str):
        yield numbers((*key, "weights"), weights, None)
    for name, column in weights.items() if isinstance(weights, dict) else ():
        yield numbers((*key, "weights", name), column, [name])
