"""Curve models whose posterior these samplers cannot explore, or that may have none."""

from genevalcli.engines.gibbs.propriety import REMEDY, pins_effects
from genevalcli.errors import InputError, SettingError
from genevalcli.model.form import Model
from genevalcli.model.marker_model import marker_term


def refuse_unsampled(model: Model) -> None:
    stage, individual = model.first_stage, model.residual.covariances[0]
    assert stage
    if stage.common.any():
        raise SettingError(
            ("model", "traits", 0, "curve", "parameters"),
            "under `gibbs` every parameter varies between subjects. Remove `common`, or use "
            "`method: reml`.",
        )
    if pins_effects(individual):
        raise SettingError(
            ("model", "random", individual.effect),
            "a variance is held at or near zero, where the curves' parameters cannot move. "
            "Estimate it, or use `method: reml`.",
        )
    if marker_term(model):
        raise InputError("A marker model cannot have a nonlinear curve. Remove `marker_model`.")
    for index, one in enumerate(model.all_covariances):
        if one.estimated and one.prior and one.prior.kind == "flat":
            own = ("random", one.effect) if index < len(model.covariances) else ("residual",)
            raise SettingError(
                ("model", *own, "prior"),
                "a nonlinear curve's likelihood need not vanish as a variance grows, so a flat "
                f"prior can leave the posterior improper. {REMEDY}",
            )
