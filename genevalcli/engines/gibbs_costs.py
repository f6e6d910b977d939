"""The memory and time of Gibbs sampling, and how fast each sampler is likely to mix."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from genevalcli.engines.costs import Cost, Sizes, direct_cost, product_seconds, reml_cost
from genevalcli.engines.iterative_costs import iterative_cost
from genevalcli.linalg.symbolic import Analysis
from genevalcli.machine import granted_threads
from genevalcli.model.form import Model
from genevalcli.model.marker_model import MarkerModel, marker_term, without_markers

if TYPE_CHECKING:
    from genevalcli.model.segregation.form import MajorGene

# A chain gives way to the others, and offers a checkpoint, about this often.
SECONDS_PER_STEP = 0.2
# The most numbers that the draws of one step hold.
BATCH = 500_000
# Under this many equations a round is mostly Python's own work, unless it stays compiled.
SMALL = 2_000
# Single-site sweeps in a round with a serial residual, whose every move needs a new plan of visits.
SERIAL_SWEEPS = 10


@dataclass(frozen=True)
class Pace:
    seconds: float  # for a round
    # For the slowest variance. It is a guess: low heritabilities and few records need far more.
    rounds_per_effective: float
    burn_in: int
    shared: Cost  # of what the chains have in common
    chain_memory: float
    threaded: bool  # whether chains gain by running at once
    analysis: Analysis | None = None

    @property
    def seconds_per_effective(self) -> float:
        return self.seconds * self.rounds_per_effective


def stays_compiled(model: Model) -> bool:
    """Whether many single-site rounds can be made without a return to Python."""
    plain = model.gaussian and not any(one.rank for one in model.covariances)
    plain = plain and not marker_term(model)
    return plain and (model.starts[-1] < SMALL or not len(model.group_equations))


def rounds_per_step(model: Model, pace: Pace, thin: int) -> int:
    """A multiple of four, which is a round of the collapsed sampler."""
    rounds = min(SECONDS_PER_STEP / pace.seconds, BATCH * max(thin, 4) / model.starts[-1])
    return 4 * max(1, int(rounds) // 4)


def pace_of(model: Model, sampler: str, analysis: Analysis | None = None) -> Pace:
    """The blocked sampler is taken to use the iterative solver unless there is an analysis."""
    if found := marker_term(model):
        return _with_markers(pace_of(without_markers(model), sampler), model, *found)
    if model.major_gene:
        return _with_gene(pace_of(replace(model, major_gene=None), sampler), model.major_gene)
    if model.residual.serial:
        return _with_serial(model, sampler, analysis)
    if model.first_stage:
        return _with_curves(model, model.first_stage.model, sampler, analysis)
    size = Sizes.of(model, spectral=analysis is None)
    entries = size.records * size.touched + size.dense_entries
    plan = 48 * entries + 60 * size.levels + 40 * size.links + 60 * size.dense_entries
    shared = Cost(plan, 2e-7 * (entries + size.links))
    # A chain's state and its moments, each with the copy that checkpoints hold.
    memory = 16 * (2 * size.equations + 2 * size.cells + 2 * size.reported)
    tails = [one.tails for one in model.covariances if one.tails]
    latent, parameters = len(model.outcomes), size.parameters
    others = (4e-5 + 4e-8 * size.records) * (1 + 2 * latent + 8 * len(tails))
    width = max((term.width for term in model.random), default=0)
    rounds: float = (
        ((40 * width if parameters else 20) + 1) * (1 + 2 * bool(latent)) * (1 + bool(tails))
    )

    large = size.equations >= SMALL
    if sampler == "single-site":
        # A level with several components needs a factorisation of its own.
        factorising = sum(
            26 * term.levels * term.width**2 for term in model.terms if term.width > 1
        )
        fetching = (12 * size.levels + 3 * entries + size.prior_entries) * size.slowdown
        seconds = 1e-9 * (2000 + factorising + fetching) + others * (not stays_compiled(model))
        return Pace(
            seconds,
            rounds,
            max(1000, int(10 * rounds)),
            shared.beside(_listing_cost(size)),
            memory,
            large or stays_compiled(model),
        )
    if analysis is None:
        solving = iterative_cost(model, 60)
        seconds = solving.seconds + others
        return Pace(
            seconds, rounds / 2, max(200, int(5 * rounds)), shared, memory + solving.memory, large
        )

    once = direct_cost(model, analysis, inverting=False)
    refill = once.shared_seconds + 2e-4 + 3 * product_seconds(size) + once.seconds * bool(tails)
    if sampler == "blocked":
        memory += int(once.memory)
        return Pace(
            refill + others, rounds / 2, max(200, int(5 * rounds)), shared, memory, large, analysis
        )
    if not tails:
        rounds = (0.6 + parameters / 4) * (1 + 0.5 * latent)
    elif all(one.df for one in tails):
        rounds = 10 + 4 * parameters
    else:
        rounds *= 2
    fitting = reml_cost(model, analysis, (5 + 2 * parameters) * (1 + 2 * bool(latent)))
    return Pace(
        1.5 * (refill + others), rounds, 4 * int(7 + 2 * rounds * (1 + bool(latent))),
        Cost(plan + fitting.memory, shared.seconds + fitting.seconds),
        memory + once.memory * (1 + bool(latent)), large, analysis,
    )  # fmt: skip


def _listing_cost(size: Sizes) -> Cost:
    """A sweep lists the entries of dense blocks, and sorts a copy."""
    return Cost(44 * size.dense_links, 4e-8 * size.dense_links)


def _with_serial(model: Model, sampler: str, analysis: Analysis | None) -> Pace:
    """Each chain whitens the design and plans its visits for itself, again and again."""
    whitened = model.whitened()
    rest, size = pace_of(whitened, sampler, analysis), Sizes.of(whitened)
    entries = size.records * size.touched
    whitening, planning = 5e-4 + 1e-7 * entries, 2e-3 + 2e-7 * (entries + size.links)
    seconds = rest.seconds * (SERIAL_SWEEPS if sampler == "single-site" else 1) + whitening
    # Given the effects, the correlation is held back by each animal's own.
    planned, slowing = (0.15, 1.5) if sampler == "collapsed" else (1.0, 2.0)
    return replace(
        rest, seconds=seconds + planned * planning,
        rounds_per_effective=slowing * rest.rounds_per_effective,
        chain_memory=rest.chain_memory + 150 * entries + 40 * size.links,
    )  # fmt: skip


def curve_sweeps(model: Model) -> int:
    """Single-site sweeps in a round. Beside its other steps they are cheap, more so if small."""
    return int(min(3 + 15_000 / model.starts[-1], 50))


def _with_curves(model: Model, first: Model, sampler: str, analysis: Analysis | None) -> Pace:
    """Each round takes the curves' gradients a few times, and a pilot chain comes first."""
    rest, size = pace_of(replace(model, first_stage=None), sampler, analysis), Sizes.of(model)
    cells, directions = len(first.response) * model.response.shape[1], size.parameters + 3
    extras = bool(first.fixed) + first.heavy_tailed + 2 * bool(first.residual.serial)
    own = 3e-3 + 6e-8 * cells * (1 + extras / 2) + 5e-9 * size.equations * directions
    own += 4e-9 * size.prior_entries
    share = 1 / 4 if sampler == "collapsed" else 1  # It makes four iterations of a round.
    # With few subjects the posterior is wide, and the approximations hold over less of it.
    rounds = 2 + size.parameters * min(0.2 + 1200 / len(model.response), 3)
    second = rest.seconds * (curve_sweeps(model) if sampler == "single-site" else 1)
    rounds *= 1 + extras / 2 + model.heavy_tailed
    shared = Cost(
        rest.shared.memory + 200 * cells + 16 * size.equations * directions,
        rest.shared.seconds + 150 * own,
    )
    if sampler != "single-site":  # The pilot sweeps all the same.
        shared = shared.beside(_listing_cost(size))
    return replace(
        rest, seconds=second + share * own, rounds_per_effective=rounds / share,
        burn_in=int(7 * rounds / share), shared=shared, chain_memory=rest.chain_memory + 90 * cells,
    )  # fmt: skip


def _with_gene(rest: Pace, gene: "MajorGene") -> Pace:
    """A round passes over the pedigree for each move of a parameter, and over each block."""
    families = gene.families
    animals, records = len(families.level), len(families.record)
    in_blocks = np.diff(families.spans).sum() * (1 + records / animals)
    seconds = 1e-3 + 1.5e-7 * animals + 3e-7 * records + 4e-8 * in_blocks
    memory = rest.chain_memory + 350 * animals + 50 * records
    return Pace(seconds + rest.seconds / 2, 30, 600, rest.shared, memory, animals >= SMALL / 2)


def _with_markers(rest: Pace, model: Model, index: int, relationship: MarkerModel) -> Pace:
    term, markers = model.random[index], relationship.markers
    calls = markers.count * min(markers.animals, len(model.response))
    with_effect = 1 - (0.7 if relationship.pi is None else relationship.pi)
    passes = term.width * (1 + with_effect * (1 + 2 * term.width))
    if len(model.residual.observed) > 1 or model.heavy_tailed:
        passes += term.width * (term.width + 1) / 2
    seconds = 5e-11 * passes * calls + 5e-8 * markers.count * term.width + 5e-4
    moved = int(np.triu(term.covariance.free).sum()) + 2 * (relationship.pi is None)
    rounds = max(rest.rounds_per_effective, 30 * moved)
    size = markers.calls.data.nbytes * calls / markers.count / markers.animals
    return Pace(
        rest.seconds + seconds, rounds, max(rest.burn_in, int(10 * rounds)),
        Cost(rest.shared.memory + size, rest.shared.seconds + 2e-9 * calls),
        rest.chain_memory + 8 * markers.count * term.width * (term.width + 16), calls > 1e6,
    )  # fmt: skip


def chains_cost(model: Model, pace: Pace, chains: int, length: int, draws: int) -> Cost:
    size, threads = Sizes.of(model), granted_threads.get()
    running = min(chains, threads) if pace.threaded else 1
    widest = max(len(one.components) for one in model.covariances)
    kept = 8 * draws * (4 * len(model.covariances) * widest**2 + 12 * size.parameters)
    batch = 40 * max(size.equations, min(BATCH, draws * size.equations))
    sampling = chains * length * pace.seconds
    shared = sampling * (1 - 1 / running) / (1 - 1 / threads) if threads > 1 else 0.0
    diagnostics = Cost(50e6, 1.0 + 6e-6 * chains * draws * size.parameters)
    return Cost(
        pace.shared.memory
        + chains * (pace.chain_memory + kept)
        + running * batch
        + diagnostics.memory,
        pace.shared.seconds + sampling + diagnostics.seconds,
        shared,
    )


def gibbs_cost(model: Model, chains: int, length: int, draws: int) -> Cost:
    """Of the sampler that needs no factor."""
    return chains_cost(model, pace_of(model, "single-site"), chains, length, draws)
