"""The restricted likelihood as the search needs it, from iterative solves alone."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.monte_carlo.anchors import Anchor
from genevalcli.engines.monte_carlo.squares import Sample, Samples, axes, sums_of_squares
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.parameters import Parameters
from genevalcli.engines.reml.steps import positive_definite
from genevalcli.equations.design import Design
from genevalcli.equations.iterative import IterativeSolver
from genevalcli.equations.parts import Part
from genevalcli.equations.system import System

# Iteration loses a variance much below these, so here they are the boundary.
LEAST_RANDOM, LEAST_RESIDUAL = 1e-6, 1e-4
# The solver's tolerances. What is left of a start from other variances passes straight into the
# score, but from zero it is the error's square that does, so that one is multiplied by the fourth
# root of the observations. That for a working variable is multiplied by its length.
FROM_A_START, FROM_ZERO, FOR_INFORMATION = 0.03, 0.05, 0.015
# A rough solve stops at this many times the tolerance.
ROUGH = 25
RECORDS = -1  # in place of a sample's number
# The information is found again once some variance has changed by this share.
STALE = 0.02
# A change in a variance is measured against its size plus this share of the phenotypic variance.
SMALL = 0.02


class Unsolved(Exception):
    """The iterative solver did not converge."""


def few_samples(observations: int, samples: int) -> int:
    """Small data sets move further from an anchor, relative to their variances, so need more."""
    return min(samples, max(2, round(2000 / observations**0.5)))


class SampledLikelihood(Likelihood):
    """The score comes from a few samples, plus what the rest added to them at the anchor.

    There is no determinant, so the log-likelihood is the score's integral along the search's path.
    """

    def __init__(self, part: Part, seed: int, samples: int, max_iterations: int) -> None:
        self.model, self.design, self.restricted = part.model, Design(part.model), True
        floors = [LEAST_RANDOM] * len(part.model.random)
        floors += [LEAST_RESIDUAL] * len(part.model.residual.covariances)
        self.parameters = Parameters(
            [
                replace(one, floor=max(one.floor, floor))
                for one, floor in zip(part.model.covariances, floors, strict=True)
            ]
        )
        self.observations = int(part.ranks.sum(np.array([part.model.observed.sum()], float))[0])
        self.few = few_samples(self.observations, samples)
        self.samples, self.solves, self.iterations = samples, 0, 0
        # The few samples miss a change in the traces by about its share over their root.
        self.reach = 0.4 * (self.few / samples) ** 0.5
        self.anchor: Anchor | None = None
        self.roughness = 1.0  # the solver's tolerances are multiplied by this
        self._precision = FOR_INFORMATION

        self._part, self._samples, self._max_iterations = part, Samples(part, seed), max_iterations
        self._solver: IterativeSolver | None = None
        self._starts: dict[int, Floats] = {}
        self._score = np.zeros(0)
        self._few_sums = np.zeros((0, 0))
        self._accepted: tuple[Floats, Floats, float] | None = None
        self._known: tuple[Floats, tuple[Floats2, Floats]] | None = None

    def evaluate(self, theta: Floats) -> Point:
        system = System(self.model, self.design, self.parameters.matrices(theta))
        if self._solver is None:
            self._solver = IterativeSolver(system, self._part)
        else:
            self._solver.update(system)
        self._observed, solution, weighed = self._sums(system, RECORDS)
        self._few_sums = np.array([self._sums(system, number)[0] for number in range(self.few)])
        return self._scored(Point(theta, system, solution, weighed, 0.0))

    def anchored(
        self, point: Point, begun: Anchor | None, report: Callable[[Anchor], None]
    ) -> Point:
        """Draw all the samples at the latest point, of which `begun` may hold some."""
        system = point.system
        covariance = np.linalg.inv(positive_definite(self.information(point)[0]))
        if (anchor := begun) is None:
            before, sample = self.iterations, self._samples.draw(system, 0)
            tolerance = ROUGH * self._tolerance(system, False)
            sums_of_squares(system, sample, partial(self._solved, tolerance=tolerance))
            rough = np.zeros((0, len(point.theta)))
            anchor = Anchor(point.theta, max(self.iterations - before, 1), rough, self._few_sums)
        while len(anchor.rough) < self.samples:
            sums = self._sums(system, len(anchor.rough), anchor.iterations)[0]
            report(anchor := replace(anchor, rough=np.vstack([anchor.rough, sums])))
        while not anchor.bias_is_known(covariance):
            sums = self._sums(system, len(anchor.full))[0]
            report(anchor := replace(anchor, full=np.vstack([anchor.full, sums])))
        self.anchor, self._accepted = anchor, None
        return self._scored(point)

    def holds_at(self, theta: Floats) -> bool:
        """Whether the anchor is near enough for the few samples to follow the traces from it."""
        if self.anchor is None:
            return False
        return self.few == self.samples or self.change(self.anchor.theta, theta) < self.reach

    def _scored(self, point: Point) -> Point:
        expected = self._few_sums.mean(axis=0)
        if self.anchor:
            expected += self.anchor.mean - self.anchor.full[: self.few].mean(axis=0)
        self._score = (self._observed - expected) / 2
        if not self._accepted:
            return replace(point, log_likelihood=0.0)
        origin, score, height = self._accepted
        gain = (score + self._score) @ (point.theta - origin) / 2
        return replace(point, log_likelihood=float(height + gain))

    def gradients(self, point: Point) -> list[Floats2]:
        self._accepted = point.theta, self._score, point.log_likelihood
        gradients = [np.zeros(one.start.shape) for one in self.model.covariances]
        for block in self.parameters.blocks:
            shares = self._score[block.span] / block.directions.sum(axis=(1, 2))
            gradients[block.index] = np.tensordot(shares, block.directions, 1)
        return gradients

    def noise(self, point: Point) -> float:
        return 1e-5

    def em_step(self, theta: Floats, score: Floats) -> Floats:
        """With no true likelihood to test it on, EM is no fallback."""
        return np.zeros(len(theta))

    def change(self, theta: Floats, other: Floats) -> float:
        """The largest relative change in any variance, or mix of variances, between two points."""
        changes = [0.0]
        for block in self.parameters.blocks:
            this, that = block.matrix(theta), block.matrix(other)
            scale = (this + that) / 2 + SMALL * np.eye(len(this))
            changes.append(np.abs(np.linalg.eigvals(np.linalg.solve(scale, this - that))).max())
        return max(changes)

    def information(self, point: Point, response: Floats2 | None = None) -> tuple[Floats2, Floats]:
        if response is not None:
            sample = Sample(response, {})
            _, *solved = sums_of_squares(
                point.system, sample, partial(self._solved, tolerance=self._precision)
            )
            return self._average_information(point.system, *solved)
        if not self._known or self.change(self._known[0], point.theta) > STALE:
            found = self._average_information(point.system, point.solution, point.weighed_residuals)
            self._known = point.theta, found
        return self._known[1]

    @contextmanager
    def precisely(self, tolerance: float) -> Iterator[None]:
        """Solve so well that a singular information matrix shows as one."""
        before, self._known = self.roughness, None
        self.roughness, self._precision = tolerance / FROM_A_START, tolerance
        yield
        self.roughness, self._precision = before, FOR_INFORMATION

    def _average_information(
        self, system: System, solution: Floats, weighed: Floats2
    ) -> tuple[Floats2, Floats]:
        """One solve for each working variable. None is kept, so memory is that of one."""
        model, design, ranks = self.model, self.design, self._part.ranks
        # K Z'Py, plus the groups' part, which lies among the fixed effects and so adds nothing.
        related = [
            design.block(solution, index) @ np.linalg.inv(system.loadings[index])
            for index, _ in system.random_terms()
        ]
        columns, bounds = [], []
        for block in self.parameters.blocks:
            for direction in block.directions:
                if block.index < len(related):
                    effects = np.zeros(design.size)
                    own = design.block(effects, len(model.fixed) + block.index)
                    own[:] = related[block.index] @ direction
                    variable = design.expand(effects)
                else:
                    own = model.residual.covariance_of == block.index - len(related)
                    variable = weighed @ direction * own[model.residual.pattern, None]
                side = system.weigh(variable)
                bounds.append(ranks.sum(np.array([np.vdot(variable, side)]))[0])
                tolerance = self._precision * np.sqrt(bounds[-1]) + 1e-300
                fitted = system.effects(self._solved(system.project(side), tolerance))
                projected = system.weigh(variable - design.expand(fitted))
                columns.append(ranks.sum(self.products(system, weighed, related, projected)))
        information = np.array(columns).reshape(len(columns), len(columns))
        return (information + information.T) / 4, np.array(bounds) / 2

    def _sums(
        self, system: System, number: int, iterations: int | None = None
    ) -> tuple[Floats, Floats, Floats2]:
        """For a sample or the RECORDS: solved in full, or else with so many iterations."""

        def solve(side: Floats) -> Floats:
            warm = number < self.few and not iterations
            tolerance = self._tolerance(system, warm)
            if not warm:
                return self._solved(side, tolerance, iterations=iterations)
            start = self._starts.get(number)
            start = None if start is None else _turned(system, start)
            solution = self._solved(side, tolerance, start)
            self._starts[number] = _turned(system, solution, back=True)
            return solution

        real = number == RECORDS
        sample = Sample(self.model.response, {}) if real else self._samples.draw(system, number)
        sums, solution, weighed = sums_of_squares(system, sample, solve)
        return self._part.ranks.sum(self.parameters.derivatives(sums)), solution, weighed

    def _tolerance(self, system: System, warm: bool) -> float:
        # What the records say of a small variance shrinks with its root.
        loadings = system.loadings[len(self.model.fixed) :]
        estimated = [
            loadings[one.index] for one in self.parameters.blocks if one.index < len(loadings)
        ]
        smallest = min((np.linalg.norm(one, axis=0).min() for one in estimated), default=1.0)
        own = FROM_A_START if warm else FROM_ZERO * self.observations**0.25
        return own * self.roughness * min(1.0, 4 * smallest)

    def _solved(
        self,
        side: Floats,
        tolerance: float,
        start: Floats | None = None,
        iterations: int | None = None,
    ) -> Floats:
        assert self._solver
        result = self._solver.solve(
            side, start, tolerance=tolerance, max_iterations=iterations or self._max_iterations
        )
        self.solves, self.iterations = self.solves + 1, self.iterations + result.iterations
        if not (result.converged or iterations):
            raise Unsolved
        return result.values


def _turned(system: System, vector: Floats, back: bool = False) -> Floats:
    """From the components' own axes to those of Λ, or back."""
    turned = vector.copy()
    for index, _ in system.random_terms():
        rotation = axes(system, index)
        block = system.design.block(turned, index)
        block[:] = block @ (rotation.T if back else rotation)
    return turned
