"""Run several chains side by side until they are long enough, and pool them."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import TypeVar

import numpy as np

from genevalcli.chains.chain import Chain, Stretch, Walker
from genevalcli.chains.diagnostics import statistics
from genevalcli.chains.pool import Monitor, Pool
from genevalcli.checkpoints import Checkpoints
from genevalcli.config.sampling import Lengths
from genevalcli.errors import InputError
from genevalcli.machine import granted_threads
from genevalcli.progress import progress
from genevalcli.ranks import launched_ranks

_T = TypeVar("_T")

LONGEST_CHAIN = 500_000
# A burn-in that geneval sets is at least this many times the rounds of one effective draw.
BURN_IN_MARGIN = 4


@dataclass(frozen=True)
class Course:
    """The kind of chain to run, and how it is stepped."""

    name: str
    start: Callable[[np.random.Generator], Walker]
    first: Stretch
    thin: int
    rounds_per_step: int  # draws depend on it, so it must not depend on the machine
    threaded: bool  # whether the chains gain by running on several threads


def first_stretch(
    lengths: Lengths, burn_in: int, thin: int, rounds_per_effective: float
) -> tuple[Stretch, int, int]:
    """With the thinning, and the draws that will likely be needed. The user's settings win."""
    if lengths.set_length:
        burn_in, thin, draws = lengths.set_length
        return Stretch(burn_in, draws), thin, draws
    burn_in, thin = burn_in if lengths.burn_in is None else lengths.burn_in, lengths.thin or thin
    rounds = lengths.target_ess * max(rounds_per_effective, thin) / lengths.chains
    likely = max(int(min(rounds, LONGEST_CHAIN)) // thin, 100)
    # The guess is rough, so the chains are first judged well short of it.
    draws = max(likely // 2, min(likely, int(1.1 * lengths.target_ess / lengths.chains)), 100)
    return Stretch(burn_in, draws), thin, likely


def deadline_of(lengths: Lengths) -> float:
    return monotonic() + 60 * (lengths.max_minutes or np.inf)


def run_chains(
    course: Course,
    lengths: Lengths,
    deadline: float,
    monitor: Monitor,
    conclude: Callable[[Pool, list[str]], _T],
    checkpoints: Checkpoints,
) -> _T:
    """What `conclude` makes of the pooled chains and any warnings.

    Under MPI each rank runs some of the chains, and only the first monitors and concludes.
    """
    ranks = launched_ranks.get()
    seeds = np.random.SeedSequence(lengths.seed).spawn(lengths.chains)[ranks.rank :: ranks.size]
    chains = [Chain(course.name, course.start, seed, checkpoints) for seed in seeds]

    furthest = max([course.first, *(chain.stretch for chain in chains)])
    stretch = ranks.broadcast(max(ranks.gather(furthest), default=None))
    pool = None  # If time runs out in a longer burn-in, the draws before it still serve.
    while stretch:
        _advance(course, chains, stretch, deadline)
        by_rank, latest = ranks.gather([chain.kept for chain in chains]), None
        if by_rank:
            kept = [by_rank[at % ranks.size][at // ranks.size] for at in range(lengths.chains)]
            latest = Pool.of(kept, stretch, course.thin, monitor)
        pool = latest or pool
        stretch = ranks.broadcast(_next_stretch(latest, lengths) if latest else None)
    cut_short = not all(ranks.broadcast(ranks.gather(all(chain.finished for chain in chains))))
    if cut_short:
        for chain in chains:
            chain.offer(insist=True)
        checkpoints.keep()
    if by_rank and not pool:
        raise InputError(
            f"`gibbs.max_minutes: {lengths.max_minutes:g}` ran out during the burn-in. Raise it, "
            "or add --resume to go on from here."
        )
    found = ranks.broadcast(conclude(pool, _warnings(pool, lengths, cut_short)) if pool else None)
    assert found is not None
    return found


def _warnings(pool: Pool, lengths: Lengths, cut_short: bool) -> list[str]:
    remedy = "Raise `gibbs.iterations`."
    if cut_short:
        remedy = "`gibbs.max_minutes` ran out. Add --resume to go on from here."
    elif pool.converged and (lengths.set_length or pool.reaches(lengths.target_ess)):
        return []
    return [f"The chains are too short: {pool.shortfall()}. {remedy}"]


def _next_stretch(pool: Pool, lengths: Lengths) -> Stretch | None:
    burn_in, draws, thin = pool.stretch.burn_in, pool.stretch.draws, pool.thin
    most = (LONGEST_CHAIN - burn_in) // thin
    if lengths.set_length or pool.length < draws or draws >= most:
        return None
    slowest = thin * (pool.size / pool.least_ess - 1)
    if lengths.burn_in is None and burn_in < BURN_IN_MARGIN * slowest and 4 * draws < most:
        return Stretch(burn_in + draws * thin, 2 * draws)
    if pool.reaches(lengths.target_ess):
        return None
    lacking = lengths.target_ess / pool.least_ess
    return Stretch(burn_in, min(int(draws * np.clip(1.05 * lacking, 1.15, 4)), most))


def _advance(course: Course, chains: list[Chain], stretch: Stretch, deadline: float) -> None:
    """The threads take the chains in turn, a step at a time, so that all keep pace."""
    thin, rounds = course.thin, course.rounds_per_step
    for chain in chains:
        chain.aim(stretch)
    waiting, stop = deque(chain for chain in chains if not chain.finished), threading.Event()

    def work() -> None:
        while not stop.is_set() and monotonic() < deadline:
            chain = None
            with suppress(IndexError):
                chain = waiting.popleft()
            if not chain:
                return
            chain.step(rounds, thin)
            if not chain.finished:
                waiting.append(chain)

    threads = granted_threads.get() if course.threaded else 1
    total = len(chains) * (stretch.burn_in + stretch.draws * thin)
    with ThreadPoolExecutor(threads) as pool, progress("Gibbs iteration", total) as report:
        try:
            running = {pool.submit(work) for _ in range(threads)}
            statistics()  # The import costs little while the chains run.
            while running:
                ended, running = wait(running, 0.2, FIRST_EXCEPTION)
                for future in ended:
                    future.result()
                report(sum(chain.iterations for chain in chains), "")
        finally:
            stop.set()
