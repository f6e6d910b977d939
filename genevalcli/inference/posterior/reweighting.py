"""The posterior under other priors, by weighting a run's draws with the ratio of the priors."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from genevalcli.chains.diagnostics import are_moving, statistics
from genevalcli.compiled import Floats2
from genevalcli.config.faults import explain
from genevalcli.config.schema import Variance
from genevalcli.errors import InputError, SettingError, suggestion
from genevalcli.inference.posterior.stored import HIDDEN_SD, StoredRun
from genevalcli.io.output import with_gaps
from genevalcli.io.table import match_name
from genevalcli.model.covariances import CovariancePlan, build_covariance
from genevalcli.model.form import Covariance
from genevalcli.model.prior_densities import effective_size, is_flat, log_kernel

LEAST_EFFECTIVE = 100
# Above this shape of their tail, the weights' mean settles too slowly (Vehtari and others 2024).
HEAVIEST_TAIL = 0.7
KEPT_SCALE = (
    " The fixed effects of categorical traits stay flat in units of the SD that records leave "
    "hidden, as they are only in a run with a default prior."
)
FORMATS = dict.fromkeys(["before", "estimate", "se", "median", "lower", "upper"], ".4g")
FORMATS |= {"shift": "+.2f", "mcse": ".2g", "ess": ".0f"}


@dataclass(frozen=True)
class Reweighted:
    table: pa.Table
    draws: int
    effective: float  # of the weights: their sum squared over their sum of squares
    tail: float | None  # the shape of a Pareto distribution that is fitted to the largest
    note: str = ""

    @property
    def reliable(self) -> bool:
        enough = min(self.effective, np.nanmin(self.table["ess"], initial=np.inf))
        return bool(enough >= LEAST_EFFECTIVE and (self.tail or 0) <= HEAVIEST_TAIL)

    @property
    def verdict(self) -> str:
        text = (
            f"The weights have an effective size of {self.effective:,.0f}, of {self.draws:,} draws"
        )
        text += "." if self.tail is None else f", and a Pareto k of {self.tail:.2f}."
        text += self.note
        doubt = " The new prior reaches where these draws seldom go, so DO NOT USE these figures."
        return text if self.reliable else f"{text}{doubt} Make a run with it."


def reweight(folder: str | os.PathLike[str], priors: Mapping[str, Any]) -> Reweighted:
    """`priors` holds, by effect, what a config would under `prior`."""
    run = StoredRun.read(Path(folder))
    changes = [pair for name, prior in priors.items() for pair in _changes(run, name, prior)]
    if len({old.effect for old, _ in changes}) < len(changes) or not changes:
        raise InputError("Give at least one prior, and no more than one for each effect.")
    log_weights = 0.0
    for old, new in changes:
        try:
            draws = run.matrices(old)
        except InputError as error:
            raise InputError(f"Reweighting fails: {error}. Make a run with this prior.") from None
        for block in old.blocks():
            own = draws[:, :, block[:, None], block].reshape(-1, len(block), len(block))
            free = old.free[np.ix_(block, block)]
            before, after = (log_kernel(one.prior_of(block), free, own) for one in (old, new))
            log_weights += after - before
    found = reweighted(run.samples, np.reshape(log_weights, draws.shape[:2]))
    standardised = HIDDEN_SD in run.record["posterior"]["flat_in_units_of"].values()
    return replace(found, note=KEPT_SCALE * standardised)


def _changes(run: StoredRun, name: str, prior: Any) -> Iterator[tuple[Covariance, Covariance]]:
    """`residual` stands for all its classes."""
    names = [one.effect for one in run.covariances]
    names += ["residual"] * any(one.startswith("residual[") for one in names)
    if not (found := match_name(name, names)):
        advice = suggestion(name, names) if names else "It has none."
        raise InputError(f"{run.folder} has no estimated variance of '{name}'. {advice}")
    if run.record.get("genomic", {}).get(found, {}).get("marker_model") == "bayes-c":
        raise InputError(
            f"The draws of '{found}' are the variances that its markers realise, and not the ones "
            "that have the prior. Make a run with this prior."
        )
    linear = not (run.record["comparison"]["outcomes"] or "nonlinear_curve" in run.record)
    try:
        settings = Variance.model_validate({"prior": prior or {}})
        for old in run.covariances:
            if old.effect == found or (found == "residual" and old.effect.startswith("residual[")):
                yield old, _with_prior(old, settings, linear)
    except ValidationError as error:
        fault = explain(error, ("model", "random", found))[0][1]
        raise InputError(f"The prior of '{found}': {fault}") from None
    except SettingError as error:
        raise InputError(f"The prior of '{found}': {error}") from None


def _with_prior(old: Covariance, settings: Variance, linear: bool) -> Covariance:
    if old.rank:
        raise SettingError((), "a matrix of reduced rank takes no other prior.")
    plan = CovariancePlan(
        (), old.effect, settings, None, old.components, old.basis, np.eye(len(old.start)),
        old.informed, old.floor, diagonal=False,
    )  # fmt: skip
    new = replace(old, prior=build_covariance(plan, "gibbs", None).prior)
    if linear or not is_flat(new):
        return new
    raise SettingError((), "it is flat, so the posterior may be improper. Give another.")


def reweighted(samples: Mapping[str, Floats2], log_weights: Floats2) -> Reweighted:
    """The draws and their weights are by chain and draw."""
    log_weights = np.nan_to_num(log_weights, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.mean()
    names, rows = [], []
    for name, draws in samples.items():
        if not are_moving(draws):
            continue
        before, mean = draws.mean(), np.mean(weights * draws)
        deviation = np.sqrt(np.mean(weights * (draws - mean) ** 2))
        # The error of a ratio of means, with the chains' correlation.
        error = statistics().mcse(weights * (draws - mean), method="mean")
        effective = min((deviation / error) ** 2 if error else 1, draws.size)
        shift = (mean - before) / draws.std()
        names.append(name)
        rows.append(
            [before, mean, deviation, *_median_and_hpd(draws, weights), shift, error, effective]
        )
    columns = dict(zip(FORMATS, map(with_gaps, np.array(rows).T), strict=True))
    return Reweighted(
        pa.table({"quantity": names} | columns), weights.size, effective_size(log_weights.ravel()),
        _tail(weights),
    )  # fmt: skip


def _median_and_hpd(draws: Floats2, weights: Floats2) -> tuple[float, float, float]:
    order = np.argsort(draws, axis=None)
    values, shares = draws.ravel()[order], weights.ravel()[order] / weights.sum()
    through = np.cumsum(shares)
    ends = np.searchsorted(through, through - shares + 0.95)
    starts = np.flatnonzero(ends < len(values))
    best = starts[np.argmin(values[ends[starts]] - values[starts])]
    return values[np.searchsorted(through, 0.5)], values[best], values[ends[best]]


def _tail(weights: Floats2) -> float | None:
    """None where no weight stands out, since a fit to nearly equal ones means nothing."""
    if weights.max() < 2:
        return None
    distinct = np.unique(weights)  # A refused move repeats a draw.
    with np.errstate(all="ignore"):
        fitted = len(distinct) >= 50 and statistics().pareto_khat(
            distinct[None], r_eff=1, tail="right"
        )
    return float(fitted) if fitted and np.isfinite(fitted) else np.inf
