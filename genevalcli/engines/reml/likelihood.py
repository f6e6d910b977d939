"""The log-likelihood, its gradient and the average information.

    -2 l = (n - p) log 2π + log|R| + log|K ⊗ I| + log|C| + e'R⁻¹e + w'(K⁻¹ ⊗ I)w

That is the restricted one. The full one has p = 0, and only the random effects in log|C|.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import cho_solve

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.parameters import Parameters
from genevalcli.engines.reml.working import WorkingVariables
from genevalcli.equations.canonical import exact_equations
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.linalg.schedule import spread
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Model
from genevalcli.model.weighting import weighted_precisions


@dataclass(frozen=True)
class Point:
    """The equations solved at one value of the parameters."""

    theta: Floats
    system: System
    solution: Floats
    weighed_residuals: Floats2  # R⁻¹e, which equals Py
    log_likelihood: float
    quadratic: float = np.nan  # y'Py


def likelihood_of(
    model: Model, design: Design, analysis: Analysis, restricted: bool = True
) -> "Likelihood":
    """For a model with or without a serial residual."""
    if not model.residual.serial:
        return Likelihood(model, design, analysis, restricted)
    from genevalcli.engines.serial.likelihood import SerialLikelihood

    return SerialLikelihood(model, analysis, restricted)


class Likelihood:
    """Holds one factor: ask for `information` before `gradients`, both at the latest point."""

    def __init__(
        self, model: Model, design: Design, analysis: Analysis, restricted: bool = True
    ) -> None:
        known = sum(term.width * term.relationship.log_determinant for term in model.random)
        equations = partial(exact_equations, model, design, analysis)
        self._set_up(model, design, restricted, equations, known)

    def _set_up(
        self,
        model: Model,
        design: Design,
        restricted: bool,
        equations: Callable[[bool], DirectEquations],
        log_determinant: float,
    ) -> None:
        """`equations` takes `random_only`. The determinant is of K ⊗ I, unless theirs holds it."""
        self.model, self.design, self.restricted = model, design, restricted
        self.equations = equations(False)
        self._traced = self.equations if restricted else equations(True)
        self.parameters = self._parameters()
        self._latest: tuple[Point, tuple[Floats2, Floats, Floats]] | None = None
        self._working = WorkingVariables(model, design, self.parameters)
        self.observations = int(model.observed.sum())
        self._constant = (
            (self.observations - restricted * model.rank) * np.log(2 * np.pi)
            + log_determinant
            - 2 * restricted * model.restricted_shift
        )

    def _parameters(self) -> Parameters:
        return Parameters(self.model.covariances)

    def restate(self, model: Model) -> None:
        """Take a model with another response, and other values in the same columns."""
        self.model, self.design = model, Design(model)

    def for_many_points(self) -> "Likelihood":
        """The same function, in the form that is cheapest for some dozens of points."""
        return self

    def evaluate(self, theta: Floats) -> Point:
        system = System(self.model, self.design, self.parameters.matrices(theta))
        precisions = weighted_precisions(self.model) or None
        log_determinant = self.equations.factorise(system, precisions=precisions)
        if not self.restricted:
            log_determinant = self._traced.factorise(system)
        solution, weighed, quadratic = self._solve(system, self.model.response)
        total = self._constant + log_determinant + system.residual_log_determinant + quadratic
        log_likelihood = self.model.log_likelihood_shift - float(total) / 2
        return Point(theta, system, solution, weighed, log_likelihood, quadratic)

    def noise(self, point: Point) -> float:
        """The rounding error in l, which grows with the observations and with any stiffness."""
        stiffness = 100 + np.abs(point.system.precisions).max() + self._relationship_stiffness()
        for index, term in point.system.random_terms():
            if term.relationship.groups and self.model.group_base:
                spread = 1 + 10 / self.model.group_base.weakest / self.observations
                stiffness += spread / np.linalg.svd(point.system.loadings[index])[1][-1] ** 2
        return 1e-15 * self.observations * stiffness

    def _relationship_stiffness(self) -> float:
        stiff = (one.relationship for one in self.model.random)
        return sum(one.precision_diagonal.mean() for one in stiff if one.factor is not None)

    def information(self, point: Point, response: Floats2 | None = None) -> tuple[Floats2, Floats]:
        """The average information F'PF / 2, and the diagonal of F'R⁻¹F / 2 that bounds it.

        F holds the working variables (∂V/∂θ) Py. Another `response` may stand in for y.
        """
        system, threads = point.system, self.equations.factor.threads
        if response is not None:
            return self._information(system, *self._solve(system, response)[:2], threads)[:2]
        if self._latest is None or self._latest[0] is not point:
            found = self._information(system, point.solution, point.weighed_residuals, threads)
            self._latest = point, found
        return self._latest[1][:2]

    def expectations(
        self, point: Point, responses: Sequence[Callable[[], Floats2]]
    ) -> tuple[Floats2, Floats]:
        """Fisher's information and the restricted score, from records drawn at the point.

        Neither needs the inverse. The score is the data's squares less their expectation.
        """

        def measure(draw: Callable[[], Floats2]) -> tuple[Floats2, Floats, Floats]:
            return self._information(point.system, *self._solve(point.system, draw())[:2], 1)

        self.information(point)
        assert self._latest
        found = spread(measure, responses, self.equations.factor.threads)
        information, _, squares = (np.mean(part, axis=0) for part in zip(*found, strict=True))
        return information, self._latest[1][2] - squares

    def _information(
        self, system: System, solution: Floats, weighed: Floats2, threads: int
    ) -> tuple[Floats2, Floats, Floats]:
        related = np.zeros(self.design.size)
        for index, term in system.random_terms():
            if term.covariance.estimated:
                self.design.block(related, index)[:] = self.related_sums(system, solution, index)
        total, sides, squares = self._working.sums(system, related, weighed, threads)
        explained = self.equations.factor.quadratic_form(sides, threads)
        return (total - explained) / 2, np.diag(total) / 2, squares / 2

    def related_sums(self, system: System, solution: Floats, term: int) -> Floats2:
        """K Z'Py, which needs no product with K because w = K Z'Py Λ."""
        relationship = self.model.random[term - len(self.model.fixed)].relationship
        random_part = relationship.without_groups(self.design.block(solution, term))
        return random_part @ np.linalg.inv(system.loadings[term])

    def products(
        self, system: System, left: Floats2, related: Iterable[Floats2], right: Floats2
    ) -> Floats:
        """By parameter, left'(∂V/∂θ)right. `related` has K Z' times `left` for each random term."""
        sums = self.design.collect(right)
        terms = enumerate(related, len(self.model.fixed))
        by_entry = [own.T @ self.design.block(sums, index) for index, own in terms]
        return self.parameters.derivatives(by_entry + system.by_class(left, right))

    def variance_slopes(self, system: System, solved: Floats) -> Floats:
        """By parameter, the derivative of k'C⁻¹k for a combination of fixed effects, from C⁻¹k.

        With its estimate written h'y, that is h'(∂V/∂θ)h.
        """
        weights = system.weigh(self.design.expand(system.effects(solved)))
        related = (-self.related_sums(system, solved, index) for index, _ in system.random_terms())
        return self.products(system, weights, related, weights) + self.whitening_slopes(weights)

    def score(self, point: Point) -> Floats:
        """The derivative of l by each parameter. This inverts the factor."""
        return self.parameters.derivatives(self.gradients(point))

    def whitening_slopes(self, weights: Floats2) -> Floats:
        """By parameter, what a serial residual adds to h'(∂V/∂θ)h, for h on whitened records."""
        return np.zeros(len(self.parameters))

    def gradients(self, point: Point) -> list[Floats2]:
        """The derivative of l by each entry of each matrix. This inverts the factor."""
        model, design, system = self.model, self.design, point.system
        self._traced.factor.invert()
        by_pattern, by_column = self._traced.traces(system)
        sums = design.collect(point.weighed_residuals)
        gradients = []
        for index, term in system.random_terms():
            # Going through ∂l/∂Λ = 2 (∂l/∂G) Λ avoids a cancellation that is fatal near zero.
            random_part = term.relationship.without_groups(design.block(point.solution, index))
            by_loading = design.block(sums, index).T @ random_part
            if term.relationship.groups and self.restricted:
                by_loading += np.linalg.solve(system.loadings[index], self._group_trace(index)).T
            own = design.slot_term[design.columns.slot] == index
            np.subtract.at(by_loading, design.columns.component[own], by_column[own, : term.width])
            gradient = by_loading @ np.linalg.inv(system.loadings[index]) / 2
            gradients.append((gradient + gradient.T) / 2)

        whitening, residual, weighed = system.whitening, model.residual, point.weighed_residuals
        counts = system.pattern_counts[:, None, None] * np.eye(design.shape[1])
        traces = whitening.mT @ (counts - whitening @ by_pattern @ whitening.mT) @ whitening
        for index, squares in enumerate(system.by_class(weighed, weighed)):
            gradients.append((squares - traces[residual.covariance_of == index].sum(axis=0)) / 2)
        return gradients

    def em_step(self, theta: Floats, score: Floats) -> Floats:
        """The EM round: the score over the information that complete data would have.

        For a free matrix G over q levels or records, that is 2 G (∂l/∂G) G / q.
        """
        step, sizes = np.zeros(len(theta)), self.model.sample_sizes
        for block in self.parameters.blocks:
            covariance, count = block.covariance, float(sizes[block.index])
            if covariance.prior:
                count += covariance.prior.df + len(covariance.components) + 1
            root = np.linalg.cholesky(
                block.slack(theta) + covariance.floor * np.eye(block.live.sum())
            )
            whitening = np.linalg.inv(root)
            whitened = whitening @ block.among_live(block.directions) @ whitening.T
            triangle = np.linalg.qr(whitened.reshape(len(whitened), -1).T, mode="r")
            step[block.span] = 2 / count * cho_solve((triangle, False), score[block.span])
        return step

    def _group_trace(self, index: int) -> Floats2:
        """Λ times the derivative of the groups' Jacobian and of the penalty on their base."""
        base, term = self.model.group_base, self.model.random[index - len(self.model.fixed)]
        assert base
        shape = (term.relationship.groups, term.width, -1)
        own = self.design.starts[index] + np.arange(shape[0] * shape[1])
        trace = shape[0] * np.eye(term.width)
        if base.null.size:
            null, measure = (
                base.null[own].reshape(shape),
                base.measure[:, own].toarray().T.reshape(shape),
            )
            trace -= np.einsum("gid,gjd->ij", null, measure)
        return trace

    def _solve(self, system: System, response: Floats2) -> tuple[Floats, Floats2, float]:
        """The solution, Py and y'Py."""
        solution = self.equations.factor.solve(system.right_side(response))
        residuals = response - self.design.expand(system.effects(solution))
        weighed = system.weigh(residuals)
        quadratic = np.vdot(residuals, weighed) + self._prior_squares(system, solution, weighed)
        return solution, weighed, float(quadratic)

    def _prior_squares(self, system: System, solution: Floats, weighed: Floats2) -> float:
        """w'(K⁻¹ ⊗ I)w."""
        return sum(
            np.trace(term.relationship.squares(self.design.block(solution, index)))
            for index, term in system.random_terms()
        )
