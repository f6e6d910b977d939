"""What a QTL scan does not go with. It names what it takes, so any other setting is refused."""

from collections.abc import Collection, Iterator

from genevalcli.config.qtl import QtlSettings
from genevalcli.config.sampling import PosteriorRequests
from genevalcli.config.schema import Config
from genevalcli.config.types import Faults, Section
from genevalcli.errors import Key

# Another method's settings may stay, as they may under every method.
TAKEN = ("data", "model", "method", "qtl", "report", "output", "blup", "reml", "gibbs")
INBRED = (
    "`method: qtl` is for a cross of two inbred lines, whose progeny are all equally related. "
    "Remove `{}`. Blocks and litters can go in `fixed`, and an outbred population needs "
    "`method: reml` with `genotypes` and `markers`."
)


def qtl_conflicts(config: Config) -> Faults:
    if config.method != "qtl":
        if config.qtl:
            yield ("qtl",), "`qtl` goes with `method: qtl`. Use that, or remove `qtl`."
        return
    if config.qtl is None:
        yield ("method",), "a scan needs `qtl: {cross: backcross, genotypes: FILE, map: FILE}`."
        return
    yield from _settings(config.qtl)
    model = config.model
    yield from _others(config, (), TAKEN)
    yield from _others(model, ("model",), ("traits", "fixed", "covariates"))
    for index, trait in enumerate(model.traits):
        for name in _given(trait, ("name", "split_by")):
            yield (
                ("model", "traits", index, name),
                f"a scan takes one measurement of each individual as normal. Remove `{name}`.",
            )
    for name in ("fixed", "covariates"):
        for index, term in enumerate(getattr(model, name)):
            if term.prior:
                yield ("model", name, index, "prior"), "a scan has no priors here. Remove `prior`."
    if config.qtl.posterior:
        yield from config.qtl.posterior.faults(config.qtl.cross)
        chains = set(type(config.gibbs).model_fields) - {"sampler", *PosteriorRequests.model_fields}
        yield from _others(config.gibbs, ("gibbs",), chains)


def _settings(qtl: QtlSettings) -> Faults:
    if qtl.codes is not None:
        key, lengths = ("qtl", "codes"), (3, 5) if qtl.cross == "f2" else (2, 3)
        if len(qtl.codes) not in lengths:
            yield (
                key,
                "list the codes of AA, AB and BB, and then any for 'not BB' and 'not AA'. A "
                "backcross needs only its own two.",
            )
        if len(set(qtl.codes) - set(qtl.missing)) < len(qtl.codes):
            yield key, "a code is listed twice, or is also in `missing`. Give each one meaning."
    if qtl.permutations and (qtl.permutations + 1) * qtl.significance < 1:
        yield (
            ("qtl", "permutations"),
            f"{qtl.permutations} permutations cannot show a significance of {qtl.significance:g}. "
            f"Give at least {1 / qtl.significance:,.0f}, or 0 for none.",
        )


def _others(section: Section, key: Key, taken: Collection[str]) -> Faults:
    for name in _given(section, taken):
        remedy = f"`method: qtl` does not use `{name}`. Remove it."
        if name in ("pedigree", "random"):
            remedy = INBRED.format(name)
        elif name == "genotypes":
            remedy = "a scan reads `qtl.genotypes`. Name the file there, and remove this."
        yield (*key, name), remedy


def _given(section: Section, taken: Collection[str]) -> Iterator[str]:
    """The settings beyond those taken that are not at their defaults."""
    for name, field in type(section).model_fields.items():
        if name in section.model_fields_set and name not in taken:
            value, default = getattr(section, name), field.get_default(call_default_factory=True)
            if isinstance(value, Section) and isinstance(default, Section):
                if any(_given(value, ())):
                    yield name
            elif value != default:
                yield name
