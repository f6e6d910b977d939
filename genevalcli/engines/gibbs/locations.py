"""All the effects drawn at once, given the variances and the latent values."""

from dataclasses import dataclass, replace

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.model.weighting import weighted_precisions


@dataclass(frozen=True)
class Factorised:
    """The effects' normal distribution, for as long as the equations keep their factor L."""

    system: System
    equations: DirectEquations
    response: Floats2
    record_weights: Floats | None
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
        precisions = weighted_precisions(system.model)
        log_determinant = equations.factorise(system, record_weights, precisions)
        weighed = _weigh(system, response, record_weights)
        half = equations.factor.forward(system.project(weighed))
        squares = float(np.vdot(response, weighed) - half @ half)
        return cls(system, equations, response, record_weights, half, log_determinant, squares)

    def along(self, changes: Floats3) -> tuple[Floats2, Floats2, Floats]:
        """For changes D to the response y: their halves, D'PD and D'Py."""
        weighed = [_weigh(self.system, one, self.record_weights) for one in changes]
        halves = np.array(
            [self.equations.factor.forward(self.system.project(one)) for one in weighed]
        )
        flat = np.reshape(weighed, (len(changes), -1))
        products = flat @ changes.reshape(flat.shape).T - halves @ halves.T
        return halves, products, flat @ self.response.ravel() - halves @ self.half

    def moved(
        self, response: Floats2, amounts: Floats, along: tuple[Floats2, Floats2, Floats]
    ) -> "Factorised":
        """To a response that has gained these amounts of the changes."""
        halves, products, slopes = along
        squares = self.squares + amounts @ (2 * slopes + products @ amounts)
        return replace(self, response=response, half=self.half + amounts @ halves, squares=squares)

    @property
    def log_likelihood(self) -> float:
        """The restricted one, up to a constant."""
        return -(self.log_determinant + self.system.residual_log_determinant + self.squares) / 2

    def solution(self, normals: Floats | float = 0.0) -> Floats:
        """The mean of w or, with standard normals, a draw."""
        return self.equations.factor.backward(self.half + normals)

    def draws(self, generator: np.random.Generator, count: int) -> list[Floats]:
        """Of the effects u."""
        normals = generator.standard_normal((count, len(self.half)))
        return [self.system.effects(self.solution(one)) for one in normals]


def _weigh(system: System, by_record: Floats2, record_weights: Floats | None) -> Floats2:
    weighed = system.weigh(by_record)
    return weighed if record_weights is None else weighed * record_weights[:, None]
