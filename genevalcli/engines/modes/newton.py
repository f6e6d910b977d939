"""The joint posterior mode of the effects and the thresholds, at given variances."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.modes.records import LatentRecords, Quadratic, StudentRecords
from genevalcli.engines.modes.solvers import Direct, Iterative, by_record, with_precisions
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.model.form import Categories, Model
from genevalcli.model.weighting import root_of, with_level_weights

# A step shorter than this, in standard errors, is taken without a look at the posterior.
SURE_STEP = 0.01
HALVINGS = 30
# An iterative solve may leave this share of the step that is expected.
FORCING = 0.05
# Under heavy tails, the rounds that settle which mode is sought, and the secants kept after them.
PLAIN_ROUNDS, SECANTS = 8, 8


@dataclass(frozen=True)
class Point:
    solution: Floats
    thresholds: Floats  # the free ones
    records: Quadratic
    system: System  # with the curvature here
    log_posterior: float


@dataclass(frozen=True)
class Round:
    """Where a step led. The solver holds the equations of the point that it started from."""

    solution: Floats
    thresholds: Floats
    error: float  # a bound on what is left, in standard errors
    converged: bool
    origin: Point
    threshold_information: Floats2
    following: Floats2  # by threshold: how the solution follows a move of it


class Secants:
    """Limited-memory BFGS, around a solve with the equations.

    Where a large deviation could be either a residual's or an animal's, the posterior is nearly
    flat between the two, and reweighting alone would creep.
    """

    def __init__(self) -> None:
        self._pairs: deque[tuple[Floats, Floats]] = deque(maxlen=SECANTS)
        self._latest: tuple[Floats, Floats] | None = None
        self._shares: list[float] = []

    def note(self, point: Floats, slopes: Floats) -> None:
        if self._latest:
            step, fall = point - self._latest[0], self._latest[1] - slopes
            if step @ fall > 0:
                self._pairs.append((step, fall))
        self._latest = point, slopes

    def reduced(self, slopes: Floats) -> Floats:
        self._shares = []
        for step, fall in reversed(self._pairs):
            self._shares.append(step @ slopes / (step @ fall))
            slopes = slopes - self._shares[-1] * fall
        return slopes

    def corrected(self, solved: Floats) -> Floats:
        for (step, fall), share in zip(self._pairs, reversed(self._shares), strict=True):
            solved = solved + step * (share - fall @ solved / (step @ fall))
        return solved


def log_prior_of_effects(system: System, solution: Floats) -> tuple[float, dict[int, Floats]]:
    """Up to a constant. With it, the weights that heavy tails give to some random terms' rows."""
    weights, total = {}, 0.0
    for at, (index, term) in enumerate(system.random_terms()):
        block = system.design.block(solution, index)
        if (tails := term.covariance.tails) and tails.df:
            squares = np.sum((root_of(term) @ block) ** 2, axis=1)
            # A component without variance has nothing in it to weigh.
            rank = np.linalg.matrix_rank(system.matrices[at], 10 * term.covariance.floor)
            total -= (tails.df + rank) * np.log1p(squares / tails.df).sum() / 2
            weights[at] = (tails.df + rank) / (tails.df + squares)
        else:
            total -= np.trace(term.relationship.squares(block)) / 2
    return total, weights


def posterior_slopes(system: System, solution: Floats, of_records: Floats2) -> Floats:
    """By equation, for a system that has those weights."""
    slopes = system.project(of_records)
    for index, term in system.random_terms():
        blocks = (system.design.block(one, index) for one in (-solution, slopes))
        term.relationship.add_product(*blocks)
    return slopes


def carried_over(system: System, effects: Floats) -> Floats:
    """A start from the effects at other variances. What a lost variance cannot hold is dropped."""
    solution = effects.copy()
    for index, term in system.random_terms():
        block, loading = system.design.block(solution, index), system.loadings[index]
        ridge = 0 if term.relationship.groups else 1e-8 * np.eye(term.width)
        block[:] = block @ np.linalg.solve(loading @ loading.T + ridge, loading)
    return solution


class JointPosterior:
    def __init__(self, model: Model, design: Design, tolerance: float = 1e-7) -> None:
        """`tolerance` is for the records with several correlated latent values."""
        self.model, self.design, self.weighted = model, design, by_record(model)
        self.records = LatentRecords(model, tolerance) if model.outcomes else StudentRecords(model)
        self.set_variances([one.start for one in model.covariances])

    def set_variances(self, matrices: list[Floats2]) -> None:
        self.system = System(self.model, self.design, matrices)

    def at(self, solution: Floats, thresholds: Floats) -> Point:
        system = self.system
        predictors = self.design.expand(system.effects(solution))
        records = self.records.at(system, predictors, thresholds)
        prior, weights = log_prior_of_effects(system, solution)
        weighted = with_precisions(
            system, with_level_weights(self.weighted, weights), records.precisions
        )
        return Point(solution, thresholds, records, weighted, float(records.value + prior))

    def first_guess(self, solver: Direct | Iterative) -> Floats:
        """The linear solution for working values. Under Student-t that is BLUP."""
        model, system = self.model, self.system
        predictors = model.response.copy()
        for one in model.outcomes:
            if isinstance(one, Categories):
                predictors[:, one.trait] = predictors[one.codes >= 0, one.trait].mean()
        if model.outcomes:
            records = self.records.at(system, predictors, self.records.start)
            slopes, precisions = records.slopes, records.precisions
        else:
            slopes, precisions = 0 * predictors, system.precisions[model.residual.pattern]
        weighted = with_precisions(system, self.weighted, precisions)
        solver.update(weighted)
        side = weighted.project(weighted.weigh(predictors) + slopes)
        return solver.solve(side, None, FORCING * first_step(model))[0]

    def rounds(
        self, solver: Direct | Iterative, solution: Floats, thresholds: Floats
    ) -> Iterator[Round]:
        """Newton's steps, until one has converged."""
        point, following = self.at(solution, thresholds), None
        before, expected, rate = np.inf, first_step(self.model), 0.0
        heavy, secants = self.model.heavy_tailed, Secants()
        for done in count():
            system, records = point.system, point.records
            solver.update(system)
            slope = posterior_slopes(system, point.solution, records.slopes)
            slopes = np.append(slope, records.threshold_slopes)
            if heavy and done >= PLAIN_ROUNDS:
                secants.note(np.append(point.solution, point.thresholds), slopes)
            side, threshold_side = np.split(secants.reduced(slopes), [len(slope)])
            allowed = max(solver.tolerance * (1 - rate) / 2, FORCING * expected)
            step, unsolved = solver.solve(side, None, allowed)
            sides, following, information = _threshold_equations(point, solver, following)
            move = np.linalg.solve(information, threshold_side + sides @ step)
            whole = secants.corrected(np.append(step + move @ following, move))
            size = np.sqrt(max(whole @ slopes, 0)) + unsolved
            step, move = np.split(whole, [len(slope)])

            # If the steps went on shrinking at this rate, their sum would be the error.
            rate = min(size / before if before < np.inf else 0.5, 0.99)
            error = unsolved + size * rate / (1 - rate)
            converged = error < solver.tolerance and size < 100 * solver.tolerance
            converged |= before <= size < 1e-6  # Rounding has the last word.
            before, expected = size, size * np.clip(rate, 0.02, 0.3)
            if converged:
                ahead = (point.solution + step, point.thresholds + move)
                yield Round(*ahead, error, True, point, information, following)
                return
            if isinstance(self.records, StudentRecords):
                self.records.least_curvature = max(self.records.least_curvature / 2, 0.05)
            origin, point = point, self._ascend(point, step, move, size < SURE_STEP)
            yield Round(
                point.solution, point.thresholds, error, False, origin, information, following
            )

    def _ascend(self, point: Point, step: Floats, move: Floats, sure: bool) -> Point:
        for share in 0.5 ** np.arange(HALVINGS):
            thresholds = point.thresholds + share * move
            if all((np.diff(one) > 0).all() for one in self.records.by_trait(thresholds).values()):
                with np.errstate(all="ignore"):
                    trial = self.at(point.solution + share * step, thresholds)
                if sure or trial.log_posterior > point.log_posterior:
                    return trial
        return point


def first_step(model: Model) -> float:
    """About how far a linear solution is from the mode, in standard errors."""
    return 0.1 * np.sqrt(len(model.response))


def _threshold_equations(
    point: Point, solver: Direct | Iterative, starts: Floats2 | None
) -> tuple[Floats2, Floats2, Floats2]:
    """The thresholds border the equations, with -B. This gives B', B'C⁻¹ and their information."""
    system, records = point.system, point.records
    sides, following = np.zeros((2, len(records.shares), system.design.size))
    information = records.stiffness.copy()
    for at, (trait, share) in enumerate(records.shares):
        weighed = records.precisions[:, :, trait] * share[:, None]
        information[at] += [weighed[:, other] @ theirs for other, theirs in records.shares]
        sides[at] = system.project(weighed)
        start = None if starts is None else starts[at]
        following[at] = solver.solve(sides[at], start, 0.01 * np.sqrt(information[at, at]))[0]
    if len(sides):  # In this form, the error of an iterative solve counts only by its square.
        explained = sides @ following.T
        information += following @ np.transpose([system.multiply(one) for one in following])
        information -= explained + explained.T
    return sides, following, information
