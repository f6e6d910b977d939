"""One Markov chain: its state, its random stream and what it has kept."""

import threading
from dataclasses import dataclass

import numpy as np

from genevalcli import checkpoints
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.blup import without_vanished
from genevalcli.engines.costs import WORK_PER_CALL
from genevalcli.engines.gibbs.covariances import Blocks, padded, plan_blocks
from genevalcli.engines.gibbs.loadings import FLOOR, draw_loadings
from genevalcli.engines.gibbs.plan import Patterns, Visits, plan_patterns, plan_visits
from genevalcli.engines.gibbs.single_site import State, sample
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.model.form import Model

# Rounds at the starting variances. Without them the first draw would undo their dispersion.
SETTLING_ROUNDS = 30


@dataclass
class Moments:
    """Means and variances that are updated a batch at a time (Chan, Golub and LeVeque 1979)."""

    count: int
    mean: Floats
    squares: Floats

    @classmethod
    def of(cls, draws: Floats2) -> "Moments":
        mean = draws.mean(axis=0)
        centred = draws - mean
        return cls(len(draws), mean, np.einsum("i...,i...->...", centred, centred))

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    @property
    def variance(self) -> Floats:
        return self.squares / (self.count - 1)


@dataclass(frozen=True)
class Plan:
    """What all chains share."""

    model: Model
    design: Design
    visits: Visits
    patterns: Patterns
    blocks: Blocks

    @classmethod
    def of(cls, model: Model) -> "Plan":
        design = Design(model)
        return cls(
            model, design, plan_visits(model, design), plan_patterns(model), plan_blocks(model)
        )


class Chain:
    """Its draws depend on where calls to the kernel end, so it is saved only between calls."""

    def __init__(
        self, plan: Plan, seed: np.random.SeedSequence, store: checkpoints.Checkpoints
    ) -> None:
        self._store, self._part = store, f"chain {seed.spawn_key[-1]}"
        self._plan, model = plan, plan.model
        self._generator = np.random.Generator(np.random.SFC64(seed))
        self._loadings: dict[int, Floats2] = {}
        starts = []
        for index, one in enumerate(model.covariances):
            # Variances from a third of the start to three times it, where that moves nothing held.
            movable = (one.free | (one.start == 0)).all(axis=1)
            spread = 3 ** (movable * self._generator.uniform(-0.5, 0.5, len(movable)))
            root = one.root(one.start * np.outer(spread, spread))
            if one.rank:
                root = self._loadings[index] = root[:, -one.rank :]
            exact = not one.rank and np.linalg.eigvalsh(one.start)[0] > FLOOR
            starts.append(
                one.start * np.outer(spread, spread)
                if exact
                else root @ root.T + FLOOR * np.eye(len(root))
            )
        matrices = padded(starts)
        self._state = State(
            np.zeros(plan.design.size), model.response.copy(), matrices, np.zeros(matrices.shape)
        )
        self.iterations = self.kept = self.wanted = 0
        self.matrix_draws: list[np.ndarray] = []
        # Of the reported fixed effects, and then of each random term.
        self.moments = [Moments(0, np.zeros(1), np.zeros(1))] * (1 + len(model.random))
        if saved := store.restored(self._part):
            self._restore(saved)

    def run(self, burn_in: int, draws: int, thin: int, stop: threading.Event) -> None:
        """Go on until the burn-in is over and `draws` have been kept."""
        plan, self.wanted = self._plan, draws
        rounds_per_call = max(1, WORK_PER_CALL // (plan.design.size + len(plan.visits.values) // 2))
        if stop.is_set():
            return
        if self.iterations == 0:
            self._sweep(plan.blocks._replace(drawn=0), SETTLING_ROUNDS, 1)
        while self.iterations < burn_in and not stop.is_set():
            rounds = min(rounds_per_call, burn_in - self.iterations)
            self._sample(rounds, 1)
            self.iterations += rounds
            self._store.offer(self._part, self._saved)
        while self.kept < draws and not stop.is_set():
            count = min(max(1, rounds_per_call // thin), draws - self.kept)
            effects, matrices = self._sample(thin, count)
            self.iterations += count * thin
            self.kept += count
            self.matrix_draws.append(matrices)
            self.moments = [
                old + Moments.of(new)
                for old, new in zip(self.moments, self._reported(effects), strict=True)
            ]
            # No chain may be saved in a later stretch while another is saved within this one.
            self._store.offer(self._part, self._saved, insist=self.kept == draws)

    def _saved(self) -> checkpoints.State:
        bits = self._generator.bit_generator.state
        state = {name: array.copy() for name, array in self._state._asdict().items()}
        state |= {f"loadings {index}": one for index, one in self._loadings.items()}
        for index, one in enumerate(self.moments):
            state |= {f"mean {index}": one.mean, f"squares {index}": one.squares}
        return state | {
            "counts": np.array([self.iterations, self.kept, self.wanted]),
            "bits": bits["state"]["state"],
            "spare bits": np.array([bits["has_uint32"], bits["uinteger"]]),
            "draws": np.concatenate([self._state.matrices[None][:0], *self.matrix_draws]),
        }

    def _restore(self, saved: checkpoints.Restored) -> None:
        self.iterations, self.kept, self.wanted = saved["counts"].tolist()
        bits = self._generator.bit_generator.state
        bits["state"]["state"] = saved["bits"]
        bits["has_uint32"], bits["uinteger"] = saved["spare bits"].tolist()
        self._generator.bit_generator.state = bits
        self._state = State(*(saved[name].copy() for name in State._fields))
        self._loadings = {index: saved[f"loadings {index}"] for index in self._loadings}
        self.matrix_draws = [saved["draws"]]
        self.moments = [
            Moments(self.kept, saved[f"mean {index}"], saved[f"squares {index}"])
            for index in range(len(self.moments))
        ]

    def _reported(self, effects: Floats2) -> list[np.ndarray]:
        model, design = self._plan.model, self._plan.design
        if model.group_base:
            effects = model.group_base.rebased(effects.T).T
        fixed, *random = np.hsplit(effects, design.starts[len(model.fixed) : -1])
        return [(model.fixed_report.matrix @ fixed.T).T] + [
            without_vanished(term, term.covariance.start).reported(
                own.reshape(len(own), -1, term.width)
            )
            for term, own in zip(model.random, random, strict=True)
        ]

    def _sample(self, thin: int, count: int) -> tuple[Floats2, np.ndarray]:
        plan, state = self._plan, self._state
        if not self._loadings:
            return self._sweep(plan.blocks, thin, count)
        effects, matrices = [], []
        for round_ in range(1, thin * count + 1):
            self._sweep(plan.blocks, 1, 1)
            sizes = [len(one.components) for one in plan.model.covariances]
            system = System(
                plan.model,
                plan.design,
                [one[:size, :size] for one, size in zip(state.matrices, sizes, strict=True)],
            )
            for index, loadings in self._loadings.items():
                self._loadings[index] = draw_loadings(
                    system, state, index, loadings, self._generator
                )
            if round_ % thin == 0:
                effects.append(state.effects.copy())
                matrices.append(state.matrices.copy())
        return np.array(effects), np.array(matrices)

    def _sweep(self, blocks: Blocks, thin: int, count: int) -> tuple[Floats2, np.ndarray]:
        plan, state = self._plan, self._state
        # The kernel updates these sums step by step, so rounding is cleared between calls.
        for index, term in enumerate(plan.model.random):
            block = plan.design.block(state.effects, len(plan.model.fixed) + index)
            state.squares[index, : term.width, : term.width] = term.relationship.squares(block)
        effects = np.empty((count, len(state.effects)))
        matrices = np.empty((count, *state.matrices.shape))
        sample(
            plan.visits,
            plan.patterns,
            blocks,
            state,
            self._generator,
            thin,
            effects,
            matrices.reshape(count, -1),
        )
        return effects, matrices
