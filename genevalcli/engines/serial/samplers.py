"""The samplers on a model with a serial residual. Each chain whitens it at its own values."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.blocked import Blocked
from genevalcli.engines.gibbs.collapsed import Collapsed
from genevalcli.engines.gibbs.coordinates import Values
from genevalcli.engines.gibbs.covariances import starting_matrices, unpadded
from genevalcli.engines.gibbs.locations import Factorised
from genevalcli.engines.gibbs.plan import plan_visits
from genevalcli.engines.gibbs.sampler import Draws, Sampler
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.gibbs.targets import Visit
from genevalcli.engines.gibbs_costs import SERIAL_SWEEPS
from genevalcli.engines.serial.steps import drawn_given_squares, move_serial
from genevalcli.equations.design import Design
from genevalcli.model.form import SERIAL


class _Whitening(Sampler):
    """Its scheme, model, response and residuals are those of the whitened records."""

    def __init__(self, scheme: Scheme, generator: np.random.Generator) -> None:
        self._unwhitened = self.model = model = scheme.model
        assert model.residual.serial
        self._serial = serial = model.residual.serial
        start = serial.unbounded(serial.start)
        self.values = serial.at(start + generator.uniform(-1, 1, len(start)))[0]
        self.scheme = replace(scheme, blocks=drawn_given_squares(model, scheme.blocks))
        self._whitened_at: list[float] = []
        self._planned: bool = False  # whether the visits are of the model as it is now
        self._whiten(self.values, starting_matrices(model))
        super().__init__(self.scheme, generator)

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {SERIAL: self.values}

    def parameters(self) -> Parameters:
        return super().parameters() | {SERIAL: self.values.copy()}

    def settle(self) -> None:
        self._follow()
        super().settle()

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        self._follow()  # A checkpoint may have set the values.
        return super().advance(thin, count)

    def run_kernel(
        self, sweeping: bool, settling: bool = False, thin: int = 1, count: int = 1
    ) -> tuple[Floats2, np.ndarray]:
        """And then move the values, given the effects."""
        scheme, state = self.scheme, self.state
        if not self._planned:
            self.scheme = replace(scheme, visits=plan_visits(scheme.model, scheme.design, sweeping))
            self._planned = True
        drawn = super().run_kernel(sweeping, settling, thin, count)
        if not settling:
            given = state.matrices, self._whitening.solve(state.residuals), state.weights
            move_serial(self._unwhitened, scheme.blocks, self.values, *given, self.generator)
            self._follow()
        return drawn

    def _follow(self) -> None:
        self._whiten(self.values, self.state.matrices)
        self.set_effects(self.state.effects)

    def _whiten(self, values: Floats, matrices: Floats3) -> None:
        own = unpadded(self._unwhitened, matrices)[len(self.model.random) :]
        at = [*values, *(one[0, 0] for one in own if self._serial.classes is not None)]
        if at == self._whitened_at:
            return
        self._whitened_at, self._whitening = at, self._serial.whitening(values, own)
        reduction, self._planned = copy(self.scheme.reduction), False
        reduction.model = model = self._serial.applied(self._unwhitened, self._whitening)
        self.scheme = replace(self.scheme, reduction=reduction, design=Design(model))
        # Student-t effects keep this round's weights.
        pairs = zip(model.random, self.model.random, strict=True)
        random = [replace(new, relationship=old.relationship) for new, old in pairs]
        self.model, self.response = replace(model, random=random), model.response


class SerialSingleSite(_Whitening):
    def move_effects(self, settling: bool = False) -> None:
        self.run_kernel(True, settling, SERIAL_SWEEPS)


class SerialBlocked(_Whitening, Blocked):
    pass


class SerialCollapsed(_Whitening, Collapsed):
    """The values move with the variances, and with the effects integrated out."""

    def point(self) -> Floats:
        return self.scheme.coordinates.of(self.state.matrices, self.thresholds, self.values)

    def move_to(self, values: Values) -> None:
        super().move_to(values)
        self.values[:] = values.serial
        self._whiten(self.values, self.state.matrices)

    def factorised(self, matrices: Floats3, response: Floats2) -> Factorised:
        self._whiten(self.values, matrices)  # The last move may have been refused.
        return super().factorised(matrices, self.response)

    def integrated_target(self) -> Callable[[Floats, Values], Visit]:
        return self._visit

    def _visit(self, point: Floats, values: Values) -> Visit:
        assert values.serial is not None
        self._whiten(values.serial, values.matrices)
        factorised = super().factorised(values.matrices, self.response)
        density = values.log_prior + factorised.log_likelihood + self.model.log_likelihood_shift
        return Visit(point, values, density, factorised=factorised)


SAMPLERS = {"single-site": SerialSingleSite, "blocked": SerialBlocked, "collapsed": SerialCollapsed}
