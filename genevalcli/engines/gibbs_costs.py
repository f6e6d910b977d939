"""The memory and time of Gibbs sampling."""

from genevalcli.engines.costs import Cost, Sizes
from genevalcli.machine import granted_threads
from genevalcli.model.form import Model

# Each call to the Gibbs kernel touches about this many numbers, and so returns within a second.
WORK_PER_CALL = 5_000_000


def sweeps_per_effective_draw(model: Model) -> int:
    """Of the slowest variance. It is a guess: low heritabilities and few records need far more."""
    return 150 * max((term.width for term in model.random), default=0) + 1


def gibbs_cost(model: Model, chains: int, length: int, draws: int, thin: int) -> Cost:
    size, threads = Sizes.of(model, spectral=True), granted_threads.get()
    running = min(chains, threads)
    entries = size.records * size.touched + size.dense_entries
    plan = 24 * entries + 60 * size.levels + 40 * size.links + 60 * size.dense_entries
    # A chain's state and its moments, each with the copy that checkpoints hold.
    chain = 16 * (size.equations + size.cells + 2 * size.reported)
    batch = 32 * max(size.equations, WORK_PER_CALL / (2 * thin))
    widest = max(len(one.components) for one in model.covariances)
    kept = 8 * draws * (4 * len(model.covariances) * widest**2 + 12 * size.parameters)
    # A level with several components needs a factorisation of its own.
    factorising = sum(26 * term.levels * term.width**2 for term in model.terms if term.width > 1)
    fetching = (10 * size.levels + entries + size.prior_entries) * size.slowdown
    sweep = 1e-9 * (1000 + factorising + fetching)
    sampling = chains * length * sweep
    # A thread takes a whole chain at a time, so some may stand idle.
    elapsed = -(-chains // running) * length * sweep
    shared = (sampling - elapsed) / (1 - 1 / threads) if threads > 1 else 0.0
    diagnostics = Cost(50e6, 1.0 + 6e-6 * chains * draws * size.parameters)
    return Cost(
        plan + chains * (chain + kept) + running * batch + diagnostics.memory,
        sampling + 1e-7 * (entries + size.links) + diagnostics.seconds,
        shared,
    )
