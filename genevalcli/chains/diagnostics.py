"""Summaries of draws that are arranged by quantity, chain and draw."""

from typing import Any

import numpy as np

from genevalcli.compiled import Floats, Floats3


def statistics() -> Any:
    """ArviZ, imported late because that takes most of a second."""
    from arviz_stats.base import array_stats

    return array_stats


def mixing(draws: Floats3) -> tuple[Floats, Floats]:
    """Bulk effective sizes and rank-normalised split R-hats; NaN for a quantity that is held."""
    ess, rhat = np.full((2, len(draws)), np.nan)
    moving = are_moving(draws)
    if moving.any():
        ess[moving] = statistics().ess(draws[moving], method="bulk")
        # ArviZ wants two chains, so a lone one is compared half with half.
        half = draws.shape[2] // 2
        compared = draws if draws.shape[1] > 1 else draws[:, 0, : 2 * half].reshape(-1, 2, half)
        with np.errstate(divide="ignore", invalid="ignore"):  # A count can be constant in halves.
            rhat[moving] = statistics().rhat(compared[moving])
        if compared.shape[2] >= 4:  # It is undefined if only a draw that halving drops differs.
            rhat[moving & np.isnan(rhat)] = 1
    return ess, rhat


def summarise(draws: Floats3) -> dict[str, Floats]:
    pooled = draws.reshape(len(draws), -1)
    moving = are_moving(draws)
    lower, upper, mcse, deviation = np.full((4, len(draws)), np.nan)
    if moving.any():
        lower[moving], upper[moving] = statistics().hdi(pooled[moving], 0.95).T
        mcse[moving] = statistics().mcse(draws[moving], method="mean")
        deviation[moving] = pooled[moving].std(axis=1, ddof=1)
    ess, rhat = mixing(draws)
    return {
        "estimate": np.where(moving, pooled.mean(axis=1), pooled[:, 0]),
        "se": deviation,
        "median": np.median(pooled, axis=1),
        "lower": lower,
        "upper": upper,
        "mcse": mcse,
        "ess": ess,
        "rhat": rhat,
    }


def are_moving(draws: np.ndarray) -> np.ndarray:
    """Beyond rounding, over the last two axes."""
    return np.ptp(draws, axis=(-2, -1)) > 1e-7 * np.abs(draws).max(axis=(-2, -1))
