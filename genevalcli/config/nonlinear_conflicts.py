"""Settings that do not go with a nonlinear curve."""

from genevalcli.config.nonlinear import TraitCurve
from genevalcli.config.sampling import GibbsSettings
from genevalcli.config.schema import Config
from genevalcli.config.types import Faults


def nonlinear_conflicts(config: Config) -> Faults:
    if curve := next((one.curve for one in config.model.traits if one.curve), None):
        yield from _model(config)
        yield from _requests(config, curve)


def _model(config: Config) -> Faults:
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
    for name, effect in model.random.items():
        if effect.curve:
            yield (
                ("model", "random", name, "curve"),
                "this effect acts on the parameters of the trait's own curve, so it already "
                "changes with time. Remove one of the two curves.",
            )


def _requests(config: Config, curve: TraitCurve) -> Faults:
    if config.method == "reml" and config.reml.algorithm == "monte-carlo":
        yield (
            ("reml", "algorithm"),
            "Monte Carlo REML is for linear models, since a nonlinear curve changes the equations "
            "in every round. Remove `algorithm`, or use `method: gibbs`.",
        )
    if config.method == "reml":
        yield from _tails_under_reml(config)
    if config.blup.start:
        yield (
            ("blup", "start"),
            "a nonlinear curve starts from each subject's own fit, which earlier effects would "
            "not improve on. Remove `start`.",
        )
    if config.solutions:
        yield (
            ("solutions",),
            "BLUPF90 has no nonlinear curves, so its `solutions` file has no place for their "
            "effects. Remove this, and read breeding_values.csv.",
        )
    for name in ("scores", "checks"):
        if getattr(config.gibbs, name) and config.method == "gibbs":
            yield (
                ("gibbs", name),
                f"`{name}` are for records that are linear in the effects, and not for a nonlinear "
                "curve. Remove them: the report checks the records against the curves.",
            )
    if (curve.at or curve.sums) and config.method == "gibbs":
        for name in ("interval", "above", "top_share", "draws_of", "trend"):
            if getattr(config.gibbs, name) != GibbsSettings.model_fields[name].default:
                yield (
                    ("gibbs", name),
                    f"`{name}` is measured on each draw, but breeding values at the curve's `at` "
                    "and `sums` are known only once the curve is. Remove it, or those.",
                )
    if config.markers.tests == "sampled":
        yield (
            ("markers", "tests"),
            "sampled tests are for linear models. With a nonlinear curve use `tests: exact`.",
        )


def _tails_under_reml(config: Config) -> Faults:
    residual = config.model.residual
    if all(one.distribution == "normal" for one in [*config.model.random.values(), residual]):
        return
    for name, value in (("likelihood", "full"), ("algorithm", "em")):
        if getattr(config.reml, name) == value:
            yield (
                ("reml", name),
                "under Student-t tails the variances come from Newton's steps on the restricted "
                f"likelihood's sampled score. Remove `{name}`.",
            )
    if residual.ar1 and residual.distribution != "normal":
        yield (
            ("model", "residual", "distribution"),
            "`reml` takes `ar1` or a Student-t residual, but not both. Use `method: gibbs`.",
        )
