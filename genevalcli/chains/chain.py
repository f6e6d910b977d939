"""One Markov chain: its sampler, its random stream and what it has kept."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from genevalcli import checkpoints
from genevalcli.chains.totals import Totals, restored_totals, saved_totals

# Draws by name, with any leading axes.
Parameters = dict[str, np.ndarray]


class Walker(Protocol):
    """A sampler, as its chain sees it."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that one call leaves for the next. A checkpoint is restored into these."""

    def settle(self) -> None:
        """Whatever comes before the first round."""

    def burn(self, rounds: int) -> None: ...

    def keep(self, thin: int, count: int, totals: Totals) -> Parameters:
        """Make `thin` rounds for each of `count` draws, and add the bulky ones to `totals`."""


@dataclass(frozen=True, order=True)
class Stretch:
    """How far every chain is to run before they are judged."""

    burn_in: int
    draws: int


@dataclass
class Kept:
    """Since the burn-in."""

    batches: list[Parameters] = field(default_factory=list)
    moments: Totals = field(default_factory=dict)
    count: int = 0

    def parameters(self) -> Parameters:
        names = self.batches[0] if self.batches else ()
        return {name: np.concatenate([one[name] for one in self.batches]) for name in names}


class Chain:
    """Its draws depend on where its steps end, so it is saved only between steps."""

    def __init__(
        self,
        name: str,
        start: Callable[[np.random.Generator], Walker],
        seed: np.random.SeedSequence,
        store: checkpoints.Checkpoints,
    ) -> None:
        self._store, self._part = store, f"{name} chain {seed.spawn_key[-1]}"
        self._generator = np.random.Generator(np.random.SFC64(seed))
        self._sampler = start(self._generator)
        self.iterations, self.stretch, self.kept = 0, Stretch(0, 0), Kept()
        if saved := store.restored(self._part):
            self._restore(saved)

    @property
    def finished(self) -> bool:
        return self.kept.count >= self.stretch.draws

    def aim(self, stretch: Stretch) -> None:
        """A longer burn-in discards what was kept."""
        if stretch.burn_in > self.stretch.burn_in:
            self.kept = Kept()
        self.stretch = stretch

    def step(self, rounds: int, thin: int) -> None:
        """Make about this many rounds."""
        sampler, kept = self._sampler, self.kept
        if self.iterations == 0:
            sampler.settle()
        if self.iterations < self.stretch.burn_in:
            rounds = min(rounds, self.stretch.burn_in - self.iterations)
            sampler.burn(rounds)
            self.iterations += rounds
        else:
            count = min(max(1, rounds // thin), self.stretch.draws - kept.count)
            kept.batches.append(sampler.keep(thin, count, kept.moments))
            kept.count += count
            self.iterations += count * thin
        # No chain may be saved in a later stretch while another is saved within this one.
        self.offer(insist=self.finished)

    def offer(self, insist: bool) -> None:
        self._store.offer(self._part, self._saved, insist)

    def _saved(self) -> checkpoints.State:
        bits, kept = self._generator.bit_generator.state, self.kept
        state = {name: array.copy() for name, array in self._sampler.arrays().items()}
        state |= {f"draws/{name}": one for name, one in kept.parameters().items()}
        state |= saved_totals(kept.moments)
        counts = [self.iterations, kept.count, self.stretch.burn_in, self.stretch.draws]
        return state | {
            "counts": np.array(counts),
            "bits": bits["state"]["state"],
            "spare bits": np.array([bits["has_uint32"], bits["uinteger"]]),
        }

    def _restore(self, saved: checkpoints.Restored) -> None:
        def under(prefix: str) -> dict[str, np.ndarray]:
            return {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}

        self.iterations, count, *stretch = saved["counts"].tolist()
        self.stretch = Stretch(*stretch)
        bits = self._generator.bit_generator.state
        bits["state"]["state"] = saved["bits"]
        bits["has_uint32"], bits["uinteger"] = saved["spare bits"].tolist()
        self._generator.bit_generator.state = bits
        for name, array in self._sampler.arrays().items():
            array[:] = saved[name]
        self.kept = Kept([under("draws/")] if count else [], restored_totals(saved), count)
