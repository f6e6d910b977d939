"""The likelihood of a model with a serial residual, whose precision is L'D⁻¹L.

The whitened model has the residual D and gives the usual terms. Whatever changes L adds to them:
the serial values, and the variances of classes that meet within a series.
"""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reml.likelihood import Likelihood, Point
from genevalcli.engines.reml.parameters import Parameters
from genevalcli.equations.design import Design, multiply_blocks
from genevalcli.equations.system import System
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import SERIAL, Model
from genevalcli.model.serial.whitening import Whitening


class SerialLikelihood(Likelihood):
    """Its `model` is the one whitened at the latest point."""

    def __init__(self, model: Model, analysis: Analysis, restricted: bool = True) -> None:
        self.restate(model)
        start = model.whitened()
        super().__init__(start, Design(start), analysis, restricted)

    def _parameters(self) -> Parameters:
        return Parameters(self.model.covariances, self._serial)

    def restate(self, model: Model) -> None:
        assert model.residual.serial
        self._unwhitened, self._serial = model, model.residual.serial

    def evaluate(self, theta: Floats) -> Point:
        self._values = self.parameters.named(theta)[SERIAL]
        self._matrices = self.parameters.matrices(theta)[len(self.model.random) :]
        self.whitening = self._serial.whitening(self._values, self._matrices)
        super().restate(self._serial.applied(self._unwhitened, self.whitening))
        return super().evaluate(theta)

    def score(self, point: Point) -> Floats:
        score, weighed = super().score(point), point.weighed_residuals
        residuals, counts = self._residuals(weighed), self.model.observed.sum(axis=1)
        for at, change in self._changes().items():
            score[at] += counts @ (change.own / self.whitening.own)
            score[at] -= np.vdot(change.times(residuals), weighed)
            score[at] -= self._determinant_slope(point.system, change) / 2
        return score

    def whitening_slopes(self, weights: Floats2) -> Floats:
        slopes, residuals = super().whitening_slopes(weights), self._residuals(weights)
        for at, change in self._changes().items():
            slopes[at] = -2 * np.vdot(change.times(residuals), weights)
        return slopes

    def _information(
        self, system: System, solution: Floats, weighed: Floats2, threads: int
    ) -> tuple[Floats2, Floats, Floats]:
        """A working variable gains -L̇e - D L'⁻¹ L̇' Py, where Py is that of the whitened model."""
        information, bound, squares = super()._information(system, solution, weighed, threads)
        changes, residuals = self._changes(), self._residuals(weighed)
        gains = np.zeros((len(changes), *weighed.shape))
        for gain, change in zip(gains, changes.values(), strict=True):
            passed = self.whitening.solve(change.transposed(weighed), transposed=True)
            gain -= (change.times(residuals) + self._times_variances(passed)) * self.model.observed

        places = list(changes)
        related = [self.related_sums(system, solution, at) for at, _ in system.random_terms()]
        for at, gain in zip(places, gains, strict=True):
            projected = self._solve(system, gain)[1]
            usual = self.products(system, weighed, related, projected) / 2
            information[at] += usual
            information[:, at] += usual
            information[at, places] += np.tensordot(gains, projected, 2) / 2
            bound[at] += np.vdot(gain, system.weigh(gain)) / 2
            squares[at] += np.vdot(gain, weighed) / 2
        return (information + information.T) / 2, bound, squares

    def _changes(self) -> dict[int, Whitening]:
        """The derivative of L by each parameter that it depends on."""
        serial, parameters, whitening = self._serial, self.parameters, self.whitening
        changes = {}
        if serial.free.any():
            with np.errstate(all="ignore"):  # A correlation that is held at 0 has none.
                every = serial.changes(self._values, whitening)
            free = (every[at] for at in np.flatnonzero(serial.free))
            changes = dict(enumerate(free, parameters.scalars.start))
        if serial.series and serial.classes is not None:
            for block in parameters.blocks:
                if (index := block.index - len(self.model.random)) >= 0:
                    own = (serial.classes == index) / (2 * self._matrices[index][0, 0])
                    before = whitening.before * (own - own[serial.series.previous])
                    changes[block.span.start] = replace(whitening, own=0 * own, before=before)
        return changes

    def _determinant_slope(self, system: System, change: Whitening) -> float:
        """Of log|C|. The equations are quadratic in L, so a central difference is exact."""
        parts = [one for one in (change.own, change.before) if one is not None]
        step = 0.5 / max(float(np.abs(np.array(parts) / self.whitening.own).max()), 1e-100)
        totals = []
        for amount in (step, -step):
            model = self._serial.applied(self._unwhitened, self.whitening.plus(amount, change))
            totals.append(
                self._traced.total_leverage(System(model, Design(model), system.matrices))
            )
        return (totals[0] - totals[1]) / (2 * step)

    def _residuals(self, weighed: Floats2) -> Floats2:
        """e, from D⁻¹Le."""
        return self.whitening.solve(self._times_variances(weighed))

    def _times_variances(self, values: Floats2) -> Floats2:
        residual, result = self.model.residual, np.empty(values.shape)
        matrices = np.array(self._matrices)[residual.covariance_of] * residual.observed[:, :, None]
        multiply_blocks(matrices, residual.pattern, np.ascontiguousarray(values), result)
        return result
