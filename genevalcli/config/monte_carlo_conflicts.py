"""Settings that Monte Carlo REML cannot serve."""

from genevalcli.config.schema import Config
from genevalcli.config.types import Faults


def monte_carlo_conflicts(config: Config) -> Faults:
    if config.reml.likelihood == "full":
        yield (
            ("reml", "likelihood"),
            "the full likelihood is for comparing models, and `algorithm: monte-carlo` gives no "
            "likelihood to compare. Remove `likelihood`, or use `algorithm: ai`.",
        )
    for index, trait in enumerate(config.model.traits):
        if trait.type != type(trait).model_fields["type"].default:
            yield (
                ("model", "traits", index),
                f"`algorithm: monte-carlo` is for linear models, and '{trait.name}' is "
                f"{trait.type}. Use `method: gibbs`.",
            )
    for name in config.inference.needing_factor:
        yield (
            ("inference", name),
            f"`{name}` need the factor that `algorithm: monte-carlo` does without. Remove them, "
            "or use `algorithm: ai`.",
        )
