"""The restricted log-likelihood, its gradient and the average information.

-2 l = (n - p) log 2π + log|R| + log|K ⊗ I| + log|C| + e'R⁻¹e + w'(K⁻¹ ⊗ I)w
"""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.parameters import Parameters
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.model.form import Model


@dataclass(frozen=True)
class Point:
    """The equations solved at one value of the parameters."""

    theta: Floats
    system: System
    solution: Floats
    weighed_residuals: Floats2  # R⁻¹e, which equals Py
    log_likelihood: float


class Likelihood:
    """Holds one factor: ask for `information` before `gradients`, both at the latest point."""

    def __init__(self, model: Model, design: Design, equations: DirectEquations) -> None:
        self.model, self.design, self.equations = model, design, equations
        self.parameters = Parameters(model.covariances)
        self.observations = int(model.observed.sum())
        self._constant = (self.observations - model.rank) * np.log(2 * np.pi) + sum(
            term.width * term.relationship.log_determinant for term in model.random
        )

    def evaluate(self, theta: Floats) -> Point:
        system = System(self.model, self.design, self.parameters.matrices(theta))
        log_determinant = self.equations.factorise(system) + system.residual_log_determinant
        solution, weighed, quadratic = self._solve(system, self.model.response)
        value = -(self._constant + log_determinant + quadratic) / 2
        return Point(theta, system, solution, weighed, value + self.model.log_likelihood_shift)

    def information(self, point: Point, response: Floats2 | None = None) -> tuple[Floats2, Floats]:
        """The average information F'PF / 2, and the diagonal of F'R⁻¹F / 2 that bounds it.

        F holds the working variables (∂V/∂θ) Py. Another `response` may stand in for y.
        """
        model, design, system = self.model, self.design, point.system
        solution, weighed = point.solution, point.weighed_residuals
        if response is not None:
            solution, weighed, _ = self._solve(system, response)
        working = np.zeros((len(self.parameters), *design.shape))
        for block in self.parameters.blocks:
            for variable, direction in zip(working[block.span], block.directions, strict=True):
                if block.index < len(model.random):
                    term = len(model.fixed) + block.index
                    # w = K Z'Py Λ, so K Z'Py needs no product with K.
                    unloading = np.linalg.solve(system.loadings[term], direction)
                    effects = np.zeros(design.size)
                    design.block(effects, term)[:] = design.block(solution, term) @ unloading
                    variable[:] = design.expand(effects)
                else:
                    own = model.residual.covariance_of == block.index - len(model.random)
                    variable[:] = weighed @ direction * own[model.residual.pattern, None]

        flat = working.reshape(len(working), design.shape[0] * design.shape[1])
        total = np.empty((len(working), len(working)))
        sides = np.empty((design.size, len(working)))
        for index, variable in enumerate(working):
            weighed = system.weigh(variable)
            total[index, : index + 1] = total[: index + 1, index] = (
                flat[: index + 1] @ weighed.ravel()
            )
            sides[:, index] = system.project(weighed)
        explained = self.equations.factor.forward(sides)
        return (total - explained.T @ explained) / 2, np.diag(total) / 2

    def gradients(self, point: Point) -> list[Floats2]:
        """The derivative of l by each entry of each matrix. This inverts the factor."""
        model, design, system = self.model, self.design, point.system
        self.equations.factor.invert()
        by_pattern, by_column = self.equations.traces(system)
        sums = design.collect(point.weighed_residuals)
        gradients = []
        for index, term in system.random_terms():
            # Going through ∂l/∂Λ = 2 (∂l/∂G) Λ avoids a cancellation that is fatal near zero.
            by_loading = design.block(sums, index).T @ design.block(point.solution, index)
            own = design.slot_term[design.columns.slot] == index
            np.subtract.at(by_loading, design.columns.component[own], by_column[own, : term.width])
            gradient = by_loading @ np.linalg.inv(system.loadings[index]) / 2
            gradients.append((gradient + gradient.T) / 2)

        precisions, residual = system.precisions, model.residual
        traces = (
            system.pattern_counts[:, None, None] * precisions - precisions @ by_pattern @ precisions
        )
        for index in range(len(residual.covariances)):
            own = residual.covariance_of == index
            weighed = point.weighed_residuals[own[residual.pattern]]
            gradients.append((weighed.T @ weighed - traces[own].sum(axis=0)) / 2)
        return gradients

    def em_update(self, point: Point, gradients: list[Floats2]) -> Floats:
        """The EM round, which for a matrix G over q levels or records is G + 2 G (∂l/∂G) G / q."""
        residual = self.model.residual
        counts = [term.levels for term in self.model.random]
        counts += np.bincount(residual.covariance_of, point.system.pattern_counts).tolist()
        updated = []
        for one, matrix, gradient, count in zip(
            self.model.covariances, point.system.matrices, gradients, counts, strict=True
        ):
            root = one.root(matrix + 2 * matrix @ gradient @ matrix / count)
            updated.append(root @ root.T)
        return self.parameters.vector(updated)

    def _solve(self, system: System, response: Floats2) -> tuple[Floats, Floats2, float]:
        """The solution, Py and y'Py."""
        solution = self.equations.factor.solve(system.right_side(response))
        residuals = response - self.design.expand(system.effects(solution))
        weighed = system.weigh(residuals)
        quadratic = np.vdot(residuals, weighed)
        for index, term in system.random_terms():
            quadratic += np.trace(term.relationship.squares(self.design.block(solution, index)))
        return solution, weighed, float(quadratic)
