"""Settings that do not go with a structure of the residual."""

from genevalcli.config.schema import Config
from genevalcli.config.types import Faults

KEY = ("model", "residual")


def serial_conflicts(config: Config) -> Faults:
    model, residual = config.model, config.model.residual
    used = [name for name in ("ar1", "sd", "individual") if getattr(residual, name)]
    if not used:
        return
    key, name = (*KEY, used[0]), f"`residual.{used[0]}`"
    for trait in model.traits:
        if trait.type != "gaussian":
            yield (
                key,
                f"{name} is for Gaussian traits, and '{trait.name}' is {trait.type}. Analyse that "
                "trait apart, or remove this.",
            )
    for effect in (effect for effect, one in model.random.items() if one.marker_model):
        yield (
            ("model", "random", effect, "marker_model"),
            f"a marker model's sweep cannot take {name}. Remove one of them.",
        )
    for request in ("scores", "checks"):
        if getattr(config.gibbs, request) and config.method == "gibbs":
            yield (
                ("gibbs", request),
                f"`{request}` take no account of {name}, so they would be wrong. Remove them.",
            )
    if config.inference.residuals:
        yield (
            ("inference", "residuals"),
            f"the left-out residuals take no account of {name}. Remove `residuals`: the report "
            "checks the records under this model.",
        )
    if residual.individual:
        yield from _individuals(config)
    if residual.ar1 and residual.by and residual.distribution != "normal":
        yield (
            (*KEY, "by"),
            "`ar1` goes with classes or with Student-t tails, but not with both. Use `sd` for a "
            "variance that changes with time.",
        )
    if (sd := residual.sd) and sd.slope:
        if sd.at is None:
            yield (*KEY, "sd"), "a `slope` needs `at`, the time that `variance` belongs to."
        if sd.degree not in (None, len(sd.slope)):
            yield (*KEY, "sd", "slope"), f"`degree: {sd.degree}` needs {sd.degree} numbers here."


def _individuals(config: Config) -> Faults:
    key, residual = (*KEY, "individual"), config.model.residual
    if config.method != "gibbs":
        yield (
            key,
            "a few records cannot fix an individual's own variance, so it needs the shrinking that "
            "`method: gibbs` gives. Use that, or `by` for classes with many records each, or "
            "`weights` for variances that are known.",
        )
    if residual.distribution == "normal":
        yield key, "individual variances make the residual Student-t. Remove `distribution`."
    if residual.by:
        yield key, "individual variances shrink to one common value. Remove `by`, or use `sd`."
