"""The terms that a config asks for, and the columns and traits of each."""

from genevalcli.config.schema import UNKNOWN_PARENTS, Config
from genevalcli.errors import Key, SettingError
from genevalcli.model.records import TermUse, crossed, trait_indices
from genevalcli.pedigree.reading import role_of


def term_uses(config: Config) -> tuple[list[TermUse], list[TermUse]]:
    """The fixed terms and the random ones."""
    model = config.model
    unknown = config.pedigree.unknown if config.pedigree else UNKNOWN_PARENTS
    animal_columns = {
        one.column or name for name, one in model.random.items() if one.relationship == "pedigree"
    }

    def use(key: Key, name: str, term: str, traits: list[str] | None, missing: str) -> TermUse:
        numeric = key[1] == "covariates"
        columns = crossed(term)
        if numeric and len(columns) > 1:
            raise SettingError(key, f"a covariate is one column. Define `{term}` in `data.derive`.")
        if numeric and missing == "own-level":
            raise SettingError((*key, "missing"), "a covariate has no levels. Use drop or error.")
        of_animals = term in animal_columns or role_of(term) in ("sire", "dam")
        indices = trait_indices(model, traits, key)
        return TermUse(key, name, columns, indices, missing, numeric, unknown if of_animals else ())

    fixed = [
        use(("model", "fixed", index), one.term, one.term, one.traits, one.missing)
        for index, one in enumerate(model.fixed)
    ] + [
        use(("model", "covariates", index), one.column, one.column, one.traits, one.missing)
        for index, one in enumerate(model.covariates)
    ]
    random = [
        use(("model", "random", name), name, one.column or name, one.traits, one.missing)
        for name, one in model.random.items()
    ]
    for one, settings in zip(random, model.random.values(), strict=True):
        if settings.relationship == "pedigree" and len(one.columns) > 1:
            raise SettingError(one.key, "an effect on the pedigree takes one column of animals.")
    _refuse_repeats([trait.name for trait in model.traits], fixed, random)
    return fixed, random


def _refuse_repeats(traits: list[str], fixed: list[TermUse], random: list[TermUse]) -> None:
    folded = [trait.casefold() for trait in traits]
    for index, name in enumerate(traits):
        if name in traits[:index]:
            raise SettingError(("model", "traits", index), f"'{name}' is listed twice. Keep one.")
    for use in fixed + random:
        for trait in use.traits:
            if traits[trait] in use.columns or (
                folded.count(folded[trait]) == 1 and folded[trait] == use.columns[0].casefold()
            ):
                raise SettingError(
                    use.key,
                    f"'{traits[trait]}' cannot explain itself. Limit this term to the other "
                    "traits with `traits:`, or remove it.",
                )
    for index, use in enumerate(fixed):
        for other in fixed[:index]:
            if other.name == use.name and set(other.traits) & set(use.traits):
                raise SettingError(use.key, f"'{use.name}' is in the fixed part twice. Keep one.")
