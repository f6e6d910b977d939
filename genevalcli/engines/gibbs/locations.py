"""All the effects drawn at once, given the variances and the latent values."""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System


@dataclass(frozen=True)
class Factorised:
    """The effects' normal distribution, for as long as the equations keep their factor L."""

    system: System
    equations: DirectEquations
    half: Floats  # L⁻¹ times the right side
    log_determinant: float  # of the equations in u, less that of the prior's precision
    squares: float  # y'Py

    @classmethod
    def of(
        cls,
        system: System,
        equations: DirectEquations,
        response: Floats2,
        record_weights: Floats | None = None,
    ) -> "Factorised":
        precisions = {
            index: term.relationship.precision
            for index, term in system.random_terms()
            if term.covariance.tails
        }
        log_determinant = equations.factorise(system, record_weights, precisions)
        for index, term in system.random_terms():
            if groups := term.relationship.groups:
                log_determinant -= 2 * groups * np.linalg.slogdet(system.loadings[index])[1]
        weighed = system.weigh(response)
        if record_weights is not None:
            weighed *= record_weights[:, None]
        half = equations.factor.forward(system.project(weighed))
        squares = float(np.vdot(response, weighed) - half @ half)
        return cls(system, equations, half, log_determinant, squares)

    @property
    def log_likelihood(self) -> float:
        """The restricted one, up to a constant."""
        return -(self.log_determinant + self.system.residual_log_determinant + self.squares) / 2

    def solution(self, normals: Floats | float = 0.0) -> Floats:
        """The mean of w or, with standard normals, a draw."""
        return self.equations.factor.backward(self.half + normals)
