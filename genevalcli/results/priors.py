"""Each prior in the terms of the config, and what the priors together imply for heritability."""

from typing import Any

import numpy as np

from genevalcli.compiled import Floats, Floats3
from genevalcli.engines.gibbs.tails import DF_RATE, DF_SHAPE
from genevalcli.model.building import Description
from genevalcli.model.form import Covariance, Model
from genevalcli.model.prior_densities import is_flat, prior_draws
from genevalcli.results.formulas import Formulas

MOST_DRAWS, FEWEST_DRAWS = 10_000, 400
MOST_NUMBERS = 400_000  # in the draws of all the matrices
MOST_LINES = 12


def prior_record(model: Model, description: Description, sampled: bool) -> dict[str, Any]:
    """The `priors` and `prior_heritability` of a run's record. Quantiles are simulated."""
    record = _stage_record(model, description, sampled)
    if model.first_stage and description.first_stage:
        first = model.first_stage.model, description.first_stage.description
        record["priors"] |= _stage_record(*first, sampled)["priors"]
    return record


def _stage_record(model: Model, description: Description, sampled: bool) -> dict[str, Any]:
    covariances = model.covariances
    described = [at for at, one in enumerate(covariances) if one.prior or (one.rank and sampled)]
    if not described:
        return {"priors": {}, "prior_heritability": []}
    generator = np.random.default_rng(0)
    numbers = sum(one.start.size for one in covariances)
    count = int(np.clip(MOST_NUMBERS // numbers, FEWEST_DRAWS, MOST_DRAWS))
    dfs = {
        index: 2 + generator.gamma(DF_SHAPE, 1 / DF_RATE, count)
        for index, one in enumerate(covariances)
        if one.tails and not one.tails.df
    }
    with np.errstate(all="ignore"):
        draws = [prior_draws(one, generator, count) for one in covariances]
        draws = [
            own * np.nan if one.rank and not sampled else own
            for one, own in zip(covariances, draws, strict=True)
        ]
        ratios = Formulas(model, description, draws, None, dfs).ratios(None)
        priors = {
            covariances[at].effect: _described(covariances[at], draws[at]) for at in described
        }
    implied = [
        {"effect": one.effect, "trait": one.first}
        | dict(zip(("median", "lower", "upper"), _quantiles(one.value), strict=True))
        for one in ratios
        if one.parameter == "heritability" and not model.major_gene  # whose share is not drawn
    ]
    return {"priors": priors, "prior_heritability": implied}


def _quantiles(draws: Floats) -> list[float | None]:
    """The median and the 95% range. A few draws of a very vague prior overflow."""
    known = draws[~np.isnan(draws)]
    if 2 * len(known) < len(draws):
        return [None] * 3
    found = np.quantile(known, [0.5, 0.025, 0.975], method="nearest")
    return [float(f"{one:.3g}") if np.isfinite(one) else None for one in found]


def _described(covariance: Covariance, draws: Floats3) -> dict[str, Any]:
    prior, settings = covariance.prior, dict[str, Any]()
    if prior and prior.kind == "inverse Wishart":
        scale = covariance.in_user_units(prior.sums_of_squares) / prior.df
        settings = {"scale": scale.tolist(), "df": prior.df}
    elif prior and prior.kind != "flat":
        squares = np.diag(covariance.in_user_units(prior.spread @ prior.spread.T))
        settings = {"scale_times_alpha_variance": (squares / prior.df).tolist(), "df": prior.df}
        if prior.kind == "half-t":
            df = prior.df - len(squares) + 1
            settings = {"scale": np.sqrt(squares / df).tolist(), "df": df}
    variances = np.einsum("nii->in", covariance.in_user_units(draws))
    return {
        "distribution": prior.kind if prior else "loadings normal, with the phenotypic SD",
        **settings,
        "default": not prior or (prior.default and prior.kind != "flat"),
        "proper": not is_flat(covariance),
        "median_variances": [_quantiles(one)[0] for one in variances],
    }


def prior_lines(record: dict[str, Any]) -> list[str]:
    lines = []
    for effect, prior in record["priors"].items():
        parts = [prior["distribution"], *([f"df {prior['df']:g}"] if "df" in prior else [])]
        for key in prior.keys() & {"scale", "scale_times_alpha_variance"}:
            values = np.diag(prior[key]) if np.ndim(prior[key]) == 2 else prior[key]
            name = key.replace("_times_", " * ")
            parts.append(f"{name} {', '.join(f'{one:.4g}' for one in values)}")
        lines.append(f"  {effect}: {', '.join(parts)}" + " (the default)" * prior["default"])
    implied = record["prior_heritability"]
    known = [one for one in implied if one["median"] is not None]
    lines += [
        f"  They give the heritability ({one['effect']}) of {one['trait']} a median of "
        f"{one['median']:.2g}, with 95% from {one['lower']:.2g} to {one['upper']:.3g}."
        for one in known[:MOST_LINES]
    ]
    if len(known) < len(implied):
        lines.append(
            "  No distribution of heritability follows where a prior is absent or improper, or "
            "holds too many entries to simulate."
        )
    return ["Priors", *lines] if lines else []
