"""What cannot be asked of a run with a nonlinear curve."""

from genevalcli.config.schema import Config
from genevalcli.config.types import Faults


def curve_request_conflicts(config: Config) -> Faults:
    if not config.model.curve:
        return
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
