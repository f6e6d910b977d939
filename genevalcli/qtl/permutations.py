"""The genome-wide test: the highest LOD of each scan of shuffled records."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from genevalcli.checkpoints import Checkpoints
from genevalcli.compiled import Flags2, Floats, Floats2, Longs
from genevalcli.machine import thread_team
from genevalcli.progress import progress
from genevalcli.qtl.cross import CrossTrait

# Each batch has a random stream of its own, so threads and interruptions change nothing.
BATCH = 50
# Two strata account for this share of the variance in how much is typed; random losses give 0.64.
CLEAR_SPLIT = 0.8
LEAST_GAP = 0.5  # between two strata, in markers that half of the individuals lack
LEAST_SPLIT = 20  # individuals


def typing_strata(typed: Flags2) -> Longs:
    """Groups that clearly differ in how much is typed, from the least to the most.

    Where only extreme individuals were typed, their records are not exchangeable with the others'.
    `typed` is by marker and individual.
    """
    # A marker counts by how evenly it divides them, so that scattered losses hide no design.
    shares = typed.mean(axis=1)
    return _groups(np.round(4 * shares * (1 - shares) @ typed, 9))


def _groups(amounts: Floats) -> Longs:
    groups, ordered = np.zeros(len(amounts), np.int64), np.sort(amounts)
    if len(amounts) >= LEAST_SPLIT and np.ptp(amounts) > LEAST_GAP:
        below = np.arange(1, len(amounts))
        between = np.cumsum(ordered - ordered.mean())[:-1] ** 2 / (below * below[::-1])
        high = amounts > ordered[between.argmax()]
        gap = amounts[high].mean() - amounts[~high].mean()
        if between.max() > CLEAR_SPLIT * amounts.var() and gap > LEAST_GAP:
            groups[~high] = _groups(amounts[~high])
            groups[high] = _groups(amounts[high]) + groups.max() + 1
    return groups


def shuffled(trait: CrossTrait, strata: Longs, seed: int, batch: int) -> Floats2:
    """Freedman and Lane's way: the residuals change places, and the fixed effects are refitted."""
    keys = np.random.default_rng([seed, batch]).random((BATCH, len(strata)))
    places = np.argsort(np.argsort(strata, kind="stable"))
    return trait.without_fixed(trait.residuals[np.argsort(keys + strata)[:, places]])


def permuted_maxima(
    highest: Callable[[Floats2], Floats],
    trait: CrossTrait,
    strata: Longs,
    count: int,
    seed: int,
    checkpoints: Checkpoints,
    part: str,
) -> Floats:
    def scan(first: int) -> Floats:
        return highest(shuffled(trait, strata, seed, first // BATCH)[: count - first])

    maxima, saved = np.empty(count), checkpoints.restored(part)
    done = len(saved["maxima"]) if saved else 0
    maxima[:done] = saved["maxima"] if saved else ()
    with thread_team() as spread, progress(f"Permutations of {trait.name}", count) as report:
        for found in spread(scan, range(done, count, BATCH)):
            maxima[done : done + len(found)] = found
            done += len(found)
            checkpoints.offer(part, partial(dict, maxima=maxima[:done]), insist=True)
            report(done, "")
    return maxima


def p_values(lods: Floats, maxima: Floats) -> Floats:
    """The records as they are count as one permutation. LODs equal but for rounding are ties."""
    beaten = np.searchsorted(np.sort(maxima), lods * (1 - 1e-9) - 1e-9)
    return (1 + len(maxima) - beaten) / (1 + len(maxima)) if len(maxima) else lods * np.nan


def threshold(maxima: Floats, significance: float) -> float:
    """A LOD above it has a P value of at most `significance`. NaN if the maxima are too few."""
    above = math.floor(significance * (len(maxima) + 1) + 1e-9)
    return float(np.sort(maxima)[-above]) if 0 < above <= len(maxima) else math.nan
