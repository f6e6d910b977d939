"""What a chain keeps of its draws of the effects. `+` pools the totals of two chains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from genevalcli.checkpoints import Restored, State
from genevalcli.compiled import Floats, Floats2, Longs

BINS = 64
CELLS_AT_ONCE = 4096


@dataclass(frozen=True)
class Moments:
    """Means and variances that are updated a batch at a time (Chan, Golub and LeVeque 1979)."""

    count: int
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Moments":
        mean = draws.mean(axis=0)
        centred = draws - mean
        return cls(len(draws), mean, np.einsum("i...,i...->...", centred, centred))

    def extended(self, draws: np.ndarray) -> "Moments":
        return self.of(draws) + self

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / max(self.count - 1, 1)


@dataclass(frozen=True)
class Series:
    """Every draw of a few numbers, by chain and batch."""

    chains: list[list[np.ndarray]]

    @classmethod
    def of(cls, draws: np.ndarray) -> "Series":
        return cls([[draws]])

    def extended(self, draws: np.ndarray) -> "Series":
        self.chains[0].append(draws)
        return self

    def __add__(self, other: "Series") -> "Series":
        return Series(self.chains + other.chains)

    def draws(self) -> np.ndarray:
        """By chain and draw, as far as the shortest chain goes."""
        whole = [np.concatenate(batches) for batches in self.chains]
        return np.array([one[: min(map(len, whole))] for one in whole])


@dataclass(frozen=True)
class Histograms:
    """One for each of many cells, in a fixed number of bins that widen to hold the draws.

    A bin's width is a power of two and its edges are multiples of that, so bins merge exactly, and
    the order of the draws does not matter. Bin k of the number line is held at k modulo `BINS`.
    """

    lowest: Floats
    highest: Floats
    counts: np.ndarray  # by cell and bin

    @classmethod
    def of(cls, draws: Floats2) -> "Histograms":
        empty = np.zeros((draws.shape[1], BINS), np.uint32)
        return cls(draws.min(axis=0), draws.max(axis=0), empty).extended(draws)

    def extended(self, draws: Floats2) -> "Histograms":
        """This changes the counts in place."""
        wider = self._widened(draws.min(axis=0), draws.max(axis=0), self.counts)
        places = _bins(draws, wider._exponents()) % BINS + BINS * np.arange(len(self.counts))
        np.add.at(wider.counts.reshape(-1), places.T.ravel(), np.uint32(1))
        return wider

    def __add__(self, other: "Histograms") -> "Histograms":
        total = self._widened(other.lowest, other.highest, self.counts.copy())
        total.counts[:] += other._widened(self.lowest, self.highest, other.counts.copy()).counts
        return total

    def quantiles(self, shares: list[float]) -> Floats2:
        """By share and cell. Within a bin the draws are taken to lie as some normal's would."""
        from scipy.special import ndtri

        exponents, total = self._exponents(), int(self.counts[0].sum())
        first, found = _bins(self.lowest, exponents), np.empty((len(shares), len(exponents)))
        for cells in _pieces(np.arange(len(first))):
            in_order = self.counts[cells[:, None], (first[cells, None] + np.arange(BINS)) % BINS]
            below = np.pad(in_order.cumsum(axis=1), ((0, 0), (1, 0))) / total
            for at, share in enumerate(shares):
                own = np.argmax(below >= share, axis=1) - 1
                ends = np.take_along_axis(below, own[:, None] + [0, 1], axis=1).T
                low, high = ndtri(np.clip(ends, 0.25 / total, 1 - 0.25 / total))
                within = np.clip((ndtri(share) - low) / (high - low), 0, 1)
                found[at, cells] = np.ldexp(first[cells] + own + within, exponents[cells])
        return np.clip(found, self.lowest, self.highest)

    def _exponents(self) -> np.ndarray:
        # The second term keeps the bins' numbers within reach, where all draws are alike.
        sizes = np.maximum(self.highest, -self.lowest) * 2.0**-40 + 1e-300
        return np.frexp(np.maximum((self.highest - self.lowest) / (BINS - 2), sizes))[1]

    def _widened(self, lowest: Floats, highest: Floats, counts: np.ndarray) -> "Histograms":
        limits = np.minimum(self.lowest, lowest), np.maximum(self.highest, highest)
        wider, before = Histograms(*limits, counts), self._exponents()
        doublings = np.minimum(wider._exponents() - before, 62)
        for cells in _pieces(np.flatnonzero(doublings)):
            bins = _bins(self.lowest[cells], before[cells])[:, None] + np.arange(BINS)
            places = (bins >> doublings[cells, None]) % BINS + BINS * np.arange(len(cells))[:, None]
            moved = counts[cells[:, None], bins % BINS]
            counts[cells] = np.bincount(places.ravel(), moved.ravel(), bins.size).reshape(-1, BINS)
        return wider


def _bins(values: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    return np.floor(np.ldexp(values, -exponents)).astype(np.int64)


def _pieces(cells: Longs) -> Iterator[Longs]:
    return (cells[at : at + CELLS_AT_ONCE] for at in range(0, len(cells), CELLS_AT_ONCE))


# By name. The first word of a name may say that its total is not `Moments`.
Totals = dict[str, Any]
_KINDS: dict[str, Any] = {"series": Series, "histograms": Histograms}


def add_draws(totals: Totals, measured: dict[str, np.ndarray]) -> None:
    for name, draws in measured.items():
        kind = _KINDS.get(name.split()[0], Moments)
        totals[name] = totals[name].extended(draws) if name in totals else kind.of(draws)


def saved_totals(totals: Totals) -> State:
    state: dict[str, Any] = {}
    for name, total in totals.items():
        parts = {"chains": total.draws()} if isinstance(total, Series) else vars(total)
        if isinstance(total, Histograms):
            parts = parts | {"counts": total.counts.copy()}
        state |= {f"totals/{name}/{part}": value for part, value in parts.items()}
    return state


def restored_totals(saved: Restored) -> Totals:
    found: dict[str, dict[str, Any]] = {}
    for key in sorted(key for key in saved if key.startswith("totals/")):
        _, name, part = key.split("/")
        value = saved[key].copy() if saved[key].ndim or part != "count" else int(saved[key])
        found.setdefault(name, {})[part] = [list(saved[key])] if part == "chains" else value
    return {name: _KINDS.get(name.split()[0], Moments)(**parts) for name, parts in found.items()}
