"""One Markov chain: its state, its random stream and what it has kept."""

import threading
from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.gibbs.plan import Priors, Visits, padded
from genevalcli.engines.gibbs.single_site import State, sample
from genevalcli.equations.design import Design
from genevalcli.model.form import Model

# Rounds at the starting variances. Without them the first draw would undo their dispersion.
SETTLING_ROUNDS = 30
# Each call to the kernel visits about this many equations, and so returns in well under a second.
EQUATIONS_PER_CALL = 3_000_000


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
        return cls(len(draws), mean, np.einsum("ij,ij->j", centred, centred))

    def __add__(self, other: "Moments") -> "Moments":
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    @property
    def variance(self) -> Floats:
        return self.squares / (self.count - 1)


class Chain:
    def __init__(
        self,
        model: Model,
        design: Design,
        visits: Visits,
        priors: Priors,
        seed: np.random.SeedSequence,
    ) -> None:
        self._model, self._design, self._visits, self._priors = model, design, visits, priors
        self._generator = np.random.Generator(np.random.SFC64(seed))
        roots = [one.root(one.start) for one in model.covariances]
        for root, one in zip(roots, model.covariances, strict=True):
            if one.estimated:  # Variances from a third of the start to three times it.
                root *= 3 ** self._generator.uniform(-0.5, 0.5, (len(root), 1))
        matrices = padded([root @ root.T for root in roots])
        self._state = State(
            np.zeros(design.size), model.response.copy(), matrices, np.zeros(matrices.shape)
        )
        self.iterations = 0
        self.matrix_draws: list[np.ndarray] = []
        self.fixed = Moments(0, np.zeros(1), np.zeros(1))
        self.random = Moments(0, np.zeros(1), np.zeros(1))

    def run(self, burn_in: int, draws: int, thin: int, stop: threading.Event) -> None:
        """Go on until the burn-in is over and `draws` have been kept."""
        rounds_per_call = max(
            1, EQUATIONS_PER_CALL // (self._design.size + self._state.residuals.size)
        )
        if self.iterations == 0:
            held = self._priors._replace(estimated=np.zeros(len(self._priors.sizes), bool))
            self._sample(held, SETTLING_ROUNDS, 1)
        while self.iterations < burn_in and not stop.is_set():
            rounds = min(rounds_per_call, burn_in - self.iterations)
            self._sample(self._priors, rounds, 1)
            self.iterations += rounds
        while self.random.count < draws and not stop.is_set():
            count = min(max(1, rounds_per_call // thin), draws - self.random.count)
            effects, matrices = self._sample(self._priors, thin, count)
            self.iterations += count * thin
            self.matrix_draws.append(matrices)
            fixed, random = np.hsplit(effects, [self._design.fixed_size])
            self.fixed += Moments.of((self._model.fixed_report.matrix @ fixed.T).T)
            self.random += Moments.of(random)

    def _sample(self, priors: Priors, thin: int, count: int) -> tuple[Floats2, np.ndarray]:
        state = self._state
        # The kernel updates these sums step by step, so rounding is cleared between calls.
        for index, term in enumerate(self._model.random):
            block = self._design.block(state.effects, len(self._model.fixed) + index)
            state.squares[index, : term.width, : term.width] = term.relationship.squares(block)
        effects = np.empty((count, len(state.effects)))
        matrices = np.empty((count, *state.matrices.shape))
        sample(
            self._visits, priors, state, self._generator, thin, effects, matrices.reshape(count, -1)
        )
        return effects, matrices
