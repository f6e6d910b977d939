"""A model's marginal likelihood, marginal DIC and leave-one-out scores, from its variances' draws.

The effects are integrated out at each of some draws, so the sampler that made them is no matter.
"""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats, Floats2
from genevalcli.config.schema import Config
from genevalcli.engines.costs import Cost, ordering_cost, reml_cost
from genevalcli.engines.fit import Variances
from genevalcli.engines.gibbs.coordinates import Values
from genevalcli.engines.gibbs.latents import by_categorical_trait
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.inference.posterior.evidence import bridge, log_prior_constant
from genevalcli.inference.posterior.integrated import IntegratedLikelihood
from genevalcli.io.output import with_gaps
from genevalcli.linalg.symbolic import Analysis
from genevalcli.machine import memory_text, spare_memory
from genevalcli.model.building import Description
from genevalcli.model.form import Model
from genevalcli.progress import progress

PROPOSAL_DF = 10
MOST_FITTED = 2000
BATCHES = 10
# Rounds of REML that cost as much as one draw's scores: for Gaussian traits, and for others.
ROUNDS_PER_DRAW = (1.0, 6.0)
HEAVY_TAILS = "with Student-t tails the effects cannot be integrated out"


def scoring_cost(model: Model, analysis: Analysis | None, draws: int) -> Cost:
    if model.heavy_tailed or ordering_cost(model).memory > spare_memory():
        return Cost(0, 0)
    analysis = analysis or analyse_equations(model, Design(model))
    cost = reml_cost(model, analysis, draws * ROUNDS_PER_DRAW[bool(model.outcomes)])
    return cost if cost.memory <= spare_memory() else Cost(0, 0)


def model_scores(
    config: Config, model: Model, description: Description, variances: Variances
) -> tuple[dict[str, Any], pa.Table | None]:
    """The scores, and a table by record. `integrated` and `evidence` say why any are lacking."""
    if model.heavy_tailed:
        return {"integrated": HEAVY_TAILS}, None
    design, needed, analysis = Design(model), ordering_cost(model).memory, None
    if needed <= spare_memory():
        analysis = analyse_equations(model, design)
        needed = reml_cost(model, analysis, rounds=1).memory * (1 + 2 * bool(model.outcomes))
    if not analysis or needed > spare_memory():
        return {"integrated": f"factorising its equations needs {memory_text(needed)}"}, None

    integrated = IntegratedLikelihood(model, design, analysis)
    coordinates, generator = integrated.coordinates, np.random.default_rng(config.gibbs.seed)
    draws = _padded(model, variances, coordinates.start)
    # The first half of each chain shapes the proposal, and the second is scored.
    half = draws.matrices.shape[1] // 2
    fitted = _evenly(draws, slice(half), MOST_FITTED)
    scored = _evenly(draws, slice(half, None), config.gibbs.score_draws if coordinates.size else 1)

    constant = log_prior_constant(model.covariances, generator)
    bridging = not isinstance(constant, str) and coordinates.size > 0
    likelihoods, left_out = np.empty(len(scored)), _LeftOut(len(model.response), len(scored))
    with progress("Scoring draw", len(scored) * (1 + bridging)) as report:
        for at, values in enumerate(scored):
            likelihoods[at], densities = integrated.with_left_out(values)
            left_out.add(densities)
            report(at + 1, "")
        means = Values(draws.matrices.mean(axis=(0, 1)), draws.thresholds.mean(axis=(0, 1)), 0)
        deviances = -2 * (likelihoods + list(map(integrated.log_scale_factor, scored)))
        at_means = -2 * (integrated.log_likelihood(means) + integrated.log_scale_factor(means))
        scores: dict[str, Any] = {
            "dic": float(2 * deviances.mean() - at_means),
            "p_d": float(deviances.mean() - at_means),
            "dic_error": float(2 * deviances.std() / np.sqrt(len(scored))),
            "scored_draws": len(scored),
            "exact": not model.outcomes,
            "records_in_order": _digest(description),
        }
        if isinstance(constant, str):
            scores["evidence"] = constant
        else:
            value, error = float(likelihoods[0]), 0.0
            if bridging:
                from scipy.stats import multivariate_t

                earlier, later = (
                    np.array([coordinates.of(*one[:2]) for one in own]) for own in (fitted, scored)
                )
                proposal = multivariate_t(earlier.mean(axis=0), _spread(earlier), PROPOSAL_DF)
                fresh = proposal.rvs(len(later), generator).reshape(later.shape)
                at_fresh = np.full(len(fresh), -np.inf)
                for at, values in enumerate(map(coordinates.at, fresh)):
                    if np.isfinite(values.log_prior):
                        at_fresh[at] = values.log_prior + integrated.log_likelihood(values)
                    report(len(scored) + at + 1, "")
                at_later = likelihoods + [coordinates.at(one).log_prior for one in later]
                value, error = bridge(
                    at_later - proposal.logpdf(later), at_fresh - proposal.logpdf(fresh)
                )
            laplace = integrated.laplace()
            scores |= {
                "log_marginal": value + constant.value,
                "log_marginal_error": float(np.hypot(error, constant.error)),
                "laplace": None if laplace is None else laplace + constant.value,
            }
    table = _record_table(description, integrated, left_out)
    scores["loo"] = float(np.nansum(table["log_density"]))
    scores["loo_error"] = left_out.error()
    return scores, table


class _LeftOut:
    """Weighting the draws by 1 / p(y_i | the others, θ) takes record i out of θ's posterior."""

    def __init__(self, records: int, draws: int) -> None:
        self.draws, self.squares = draws, np.full(records, -np.inf)
        self._batch_of = np.arange(draws) * min(BATCHES, draws) // draws
        self._batches = np.full((min(BATCHES, draws), records), -np.inf)
        self._added = 0

    def add(self, log_densities: Floats) -> None:
        batch = self._batches[self._batch_of[self._added]]
        self._added += 1
        with np.errstate(invalid="ignore"):
            batch[:] = np.logaddexp(batch, -log_densities)
            self.squares = np.logaddexp(self.squares, -2 * log_densities)

    @property
    def sums(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.logaddexp.reduce(self._batches)

    def error(self) -> float:
        """Of the total score, by leaving out one batch of draws at a time."""
        count = len(self._batches)
        if count == 1:
            return 0.0
        totals = []
        for batch, size in enumerate(np.bincount(self._batch_of)):
            with np.errstate(invalid="ignore"):
                others = np.logaddexp.reduce(np.delete(self._batches, batch, axis=0))
            totals.append(np.nansum(np.log(self.draws - size) - others))
        return float(np.std(totals) * np.sqrt(count - 1))


def _record_table(
    description: Description, integrated: IntegratedLikelihood, left_out: _LeftOut
) -> pa.Table:
    residual, table = description.residual, description.records.table
    units = description.scales / (1 if residual.weights is None else np.sqrt(residual.weights))
    shifts = np.sum(integrated.densities.exact * np.log(units), axis=1)
    return pa.table(
        {
            "file": table.files,
            "line": table.lines,
            "log_density": with_gaps(np.log(left_out.draws) - left_out.sums - shifts),
            "effective_share": with_gaps(
                np.exp(2 * left_out.sums - left_out.squares) / left_out.draws
            ),
        }
    )


def _padded(model: Model, variances: Variances, start: Values) -> Values:
    """With leading axes for the chain and the draw."""
    assert variances.draws
    leading = (*variances.draws[0].shape[:2],)
    matrices = np.tile(start.matrices, (*leading, 1, 1, 1))
    thresholds = np.tile(start.thresholds, (*leading, 1, 1))
    for at, (one, own) in enumerate(zip(model.covariances, variances.draws, strict=True)):
        if one.estimated:
            matrices[:, :, at, : len(one.start), : len(one.start)] = own
    for trait, place in by_categorical_trait(model, thresholds).items():
        place[:] = variances.thresholds[trait]
    return Values(matrices, thresholds, 0)


def _evenly(draws: Values, span: slice, most: int) -> list[Values]:
    matrices, thresholds = draws.matrices[:, span], draws.thresholds[:, span]
    count = matrices.shape[0] * matrices.shape[1]
    chosen = np.arange(min(most, count)) * count // min(most, count)
    places = zip(*np.unravel_index(chosen, matrices.shape[:2]), strict=True)
    return [Values(matrices[at], thresholds[at], 0) for at in places]


def _spread(points: Floats2) -> Floats2:
    """The covariance, shrunk as far as the draws are few, so that it is never singular."""
    covariance = np.atleast_2d(np.cov(points.T))
    share = len(covariance) / (len(covariance) + len(points)) / 10
    return (1 - share) * covariance + share * np.diag(np.diag(covariance) + 1e-9)


def _digest(description: Description) -> str:
    """It is the same if the records are, row by row, whatever the order of the traits."""
    response = description.records.response[:, np.argsort(description.traits)]
    return hashlib.sha256(
        np.nan_to_num(response, nan=np.inf).astype(np.float32).tobytes()
    ).hexdigest()
