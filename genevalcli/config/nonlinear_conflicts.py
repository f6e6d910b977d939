"""Settings that do not go with a nonlinear curve."""

from genevalcli.config.sampling import GibbsSettings
from genevalcli.config.schema import Config
from genevalcli.config.types import Faults


def nonlinear_conflicts(config: Config) -> Faults:
    model = config.model
    for index, trait in enumerate(model.traits):
        if not (curve := trait.curve):
            continue
        key = ("model", "traits", index, "curve")
        if len(model.traits) > 1 or trait.split_by:
            yield (
                key,
                "the parameters of a nonlinear curve take the place of traits, so it must be the "
                "only trait, and not split. Analyse the others apart, or fit a random regression.",
            )
        if trait.type != "gaussian":
            yield key, f"a nonlinear curve is for measurements, not a {trait.type} trait."
        if bool(curve.shape) == bool(curve.formula):
            yield key, "give either `shape`, such as gompertz, or a `formula`."
        elif curve.formula and not curve.parameters:
            yield key, "list the formula's unknowns, as `parameters: [A, K]`."
    for name, effect in model.random.items() if model.curve else ():
        if effect.curve:
            yield (
                ("model", "random", name, "curve"),
                "this effect acts on the parameters of the trait's own curve, so it already "
                "changes with time. Remove one of the two curves.",
            )
    if model.curve and (model.curve.at or model.curve.sums) and config.method == "gibbs":
        for name in ("interval", "above", "top_share", "draws_of", "trend"):
            if getattr(config.gibbs, name) != GibbsSettings.model_fields[name].default:
                yield (
                    ("gibbs", name),
                    f"`{name}` is measured on each draw, but breeding values at the curve's `at` "
                    "and `sums` are known only once the curve is. Remove it, or those.",
                )
