"""The single-site sampler with a sweep of the markers, which moves their prior as it goes.

Given the effects of thousands of markers, their variance and π could hardly move. So each round
proposes a change to one of those, and the sweep that carries the effects over decides on it.
"""

import math
from dataclasses import replace

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.chains.tuning import GuidedSteps
from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.gibbs.coordinates import FURTHEST_LOG, Coordinates
from genevalcli.engines.gibbs.covariances import FLOOR
from genevalcli.engines.gibbs.sampler import Draws, Sampler
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.markers.sweep import Priors, sweep

# The share of sweeps that are kept. Steps are tuned to it in the burn-in.
ACCEPTANCE = 0.6
FIRST_STEP, FIRST_PI_STEP = 0.1, 0.4  # in a log SD or a Fisher transform, and in log odds
# Chains start with π from 0.88 to 0.98.
START_LOG_ODDS = (2.0, 4.0)
# Where the sums show how the animals' values moved, those are worked out anew only once in this
# many kept sweeps, before rounding builds up.
FRESH_VALUES = 16


class MarkerSampler(Sampler):
    def __init__(self, scheme: Scheme, generator: np.random.Generator) -> None:
        super().__init__(scheme, generator)
        assert scheme.markers
        self._plan = plan = scheme.markers
        self._coordinates = Coordinates(scheme.model, scheme.blocks, [], only=plan.index)
        self._effects = np.zeros((plan.relationship.markers.count, plan.width))
        self._values = np.zeros((plan.width, plan.animals))
        given, steps = plan.relationship.pi, [FIRST_STEP] * self._coordinates.size
        self._pi = np.array(
            [_chance(generator.uniform(*START_LOG_ODDS)) if given is None else given]
        )
        steps += [FIRST_PI_STEP] * (given is None)
        self._moved = len(steps)
        self._steps = GuidedSteps(np.array(steps), generator, ACCEPTANCE, variety=3)
        self._turns, self._kept = np.zeros((2, 1), np.int64)

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"marker effects": self._effects, "marker values": self._values, "pi": self._pi}
        own |= {"turns": self._turns, "kept sweeps": self._kept}
        return super().arrays() | own | self._steps.arrays()

    def parameters(self) -> Parameters:
        return super().parameters() | {"pi": self._pi[0], "markers": self._effects.copy()}

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        """Where markers are selected, the matrix that is kept is the one that they realise."""
        plan, (parameters, draws) = self._plan, super().advance(thin, count)
        if self.burning:
            return parameters, draws
        effects = parameters.pop("markers")
        values = plan.breeding_values(effects)
        if plan.relationship.selects:
            matrices, own = parameters["matrices"].copy(), slice(plan.width)
            matrices[:, plan.index, own, own] = plan.realised(values) + FLOOR * np.eye(plan.width)
            parameters = parameters | {"matrices": matrices}
        return parameters, replace(draws, marker_effects=effects, marker_values=values)

    def move_effects(self, settling: bool = False) -> None:
        self.run_kernel(True, settling)
        if settling or not self._moved:
            self._move_markers(self._matrix(self.state.matrices), self._pi[0], 0.0)
            return
        place = int(self._turns[0]) % self._moved
        self._turns += 1
        step, of_matrix = self._steps.step(place), place < self._coordinates.size
        kept = self._move_matrix(place, step) if of_matrix else self._move_pi(step)
        self._steps.ended(place, kept, self.burning)

    def _move_matrix(self, place: int, step: float) -> bool:
        coordinates, matrices = self._coordinates, self.state.matrices
        point = coordinates.of(matrices, self.thresholds)
        before = coordinates.at(point, matrices)
        point[place] += step
        after = coordinates.at(point, matrices)
        if after.log_prior == -np.inf:
            return False
        old, new = self._matrix(before.matrices), self._matrix(after.matrices)
        odds = after.log_prior - before.log_prior
        odds += self._of_ungenotyped(new) - self._of_ungenotyped(old)
        return self._move_markers(new, self._pi[0], odds)

    def _move_pi(self, step: float) -> bool:
        """Its prior is uniform."""
        old = self._pi[0]
        log_odds = math.log(old / (1 - old)) + step
        if abs(log_odds) > FURTHEST_LOG:
            return False
        new = _chance(log_odds)
        odds = math.log(new * (1 - new) / (old * (1 - old)))
        return self._move_markers(self._matrix(self.state.matrices), new, odds)

    def _move_markers(self, matrix: Floats2, pi: float, log_odds: float) -> bool:
        """Sweep to another prior, whose own odds are given. Returns whether that was kept."""
        plan, state, generator, system = self._plan, self.state, self.generator, self.system()
        shares: Floats = 1 - np.array([self._pi[0], pi])
        precisions = np.linalg.inv([self._matrix(state.matrices), matrix]) * shares[:, None, None]
        priors = Priors(shares, precisions, np.sqrt(np.linalg.det(precisions)))
        sums = plan.sums(system.weigh(state.residuals) * state.weights[:, None])
        effects, backwards = self._effects.copy(), generator.random() < 0.5
        information, before = plan.information(system, state.weights), sums.copy()
        log_odds += sweep(plan.rows, information, priors, sums, effects, backwards, generator)
        if not generator.standard_exponential() > -log_odds:
            return False
        self._kept += 1
        if information.even and self._kept[0] % FRESH_VALUES:
            fall = (before - sums)[:, : plan.animals].astype(float)
            values = self._values + np.linalg.solve(information.factors, fall)
        else:
            values = plan.values(effects)
        plan.take_from(state.residuals, values - self._values)
        self._effects[:], self._values[:], self._pi[0] = effects, values, pi
        self._matrix(state.matrices)[:] = matrix
        return True

    def _matrix(self, matrices: np.ndarray) -> Floats2:
        return matrices[self._plan.index, : self._plan.width, : self._plan.width]

    def _of_ungenotyped(self, matrix: Floats2) -> float:
        """The log density of the term's levels that the ordinary sweep draws."""
        index = self._plan.index
        term = self.model.random[index]
        squares = term.relationship.squares(self._effects_of(index))
        spread = np.trace(np.linalg.solve(matrix, squares))
        return -float(term.levels * np.linalg.slogdet(matrix)[1] + spread) / 2


def _chance(log_odds: float) -> float:
    return 1 / (1 + math.exp(-log_odds))
