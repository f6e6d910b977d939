"""The first stage in a chain: the records' own effects and their residual, given the curves."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Flags, Floats
from genevalcli.engines.gibbs.covariances import unpadded
from genevalcli.engines.gibbs.locations import Factorised
from genevalcli.engines.gibbs.sampler import Sampler
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.serial.steps import drawn_given_squares, move_serial
from genevalcli.equations.design import Design, design_matrix
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.equations.system import System
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import SERIAL, Column, FixedReport, FixedTerm, Model
from genevalcli.model.serial.whitening import Whitening


@dataclass(frozen=True)
class RecordPlan:
    """What the chains share."""

    model: Model
    scheme: Scheme  # of the whitened residuals alone
    matrix: sp.csr_array  # the design of the records' own effects
    analysis: Analysis | None  # of their equations, if there are any

    @classmethod
    def of(cls, model: Model) -> "RecordPlan":
        held: Flags = np.ones((1, 1), bool)  # A scheme needs a term, though this one never moves.
        slot = np.zeros(len(model.response), np.uint32)
        bare = replace(
            model,
            fixed=[FixedTerm("mean", 1, 1, [slot], [Column(0, 0, 0)], held)],
            fixed_report=FixedReport(sp.csr_array((0, 1)), np.zeros(0)),
            residual=replace(model.residual, serial=None),
        )
        scheme = Scheme.of(bare, "single-site", None)
        scheme = replace(scheme, blocks=drawn_given_squares(model, scheme.blocks))
        white = model.whitened()
        analysis = analyse_equations(white, Design(white)) if model.fixed else None
        return cls(model, scheme, design_matrix(model), analysis)


class RecordStage(Sampler):
    def __init__(self, plan: RecordPlan, generator: np.random.Generator) -> None:
        super().__init__(plan.scheme, generator)
        self.plan, self.effects = plan, np.zeros(plan.matrix.shape[1])
        self._serial = serial = plan.model.residual.serial
        self._named = {SERIAL: serial.start.copy()} if serial else {}
        self._whitening: Whitening | None = None
        if plan.analysis:
            white = plan.model.whitened()
            self._design = Design(white)
            self._equations = DirectEquations(white, self._design, plan.analysis, threads=1)
        self.follow()

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"effects": self.effects, "matrices": self.state.matrices, "dfs": self.dfs}
        return own | self._named | ({"weights": self.state.weights} if self.heavy_records else {})

    def parameters(self) -> Parameters:
        return {name: self.arrays()[name].copy() for name in ("matrices", "dfs", *self._named)}

    def follow(self) -> None:
        """Bring `whiten` up to date with the arrays."""
        residual, matrices = self.model.residual, self.state.matrices
        if self._serial:
            self._whitening = self._serial.whitening(self._named[SERIAL], matrices)
        roots = matrices[residual.covariance_of, 0, 0] ** -0.5
        self._roots = roots[residual.pattern] if len(roots) > 1 else roots
        if self.heavy_records:
            self._roots = self._roots * np.sqrt(self.state.weights)

    def whiten(self, values: Floats) -> Floats:
        """Residuals become independent, with a variance of 1."""
        return self._roots * self._uncorrelated(values)

    def weigh(self, white: Floats) -> Floats:
        """The transpose of `whiten`, so that the two make R⁻¹."""
        scaled = self._roots * white
        return self._whitening.transposed(scaled) if self._whitening else scaled

    def white_matrix(self) -> sp.csr_array:
        scales = sp.diags_array(self._roots * np.ones(len(self.response)))
        return scales @ design_matrix(self._uncorrelated_model())

    def without_effects(self, values: Floats, effects: Floats) -> Floats:
        return values - self.plan.matrix @ effects if len(effects) else values

    def update(self, left: Floats) -> None:
        """A round, given what the curves leave of the records."""
        state, generator = self.state, self.generator
        self.follow()
        if self.heavy_records:
            state.residuals[:, 0] = self._uncorrelated(self.without_effects(left, self.effects))
            self.draw_weights()
        if len(self.effects):
            self._draw_effects(left)
        residuals = self.without_effects(left, self.effects)
        state.residuals[:, 0] = self._uncorrelated(residuals)
        self.run_kernel(sweeping=False)
        if self._serial:
            given = self._named[SERIAL], state.matrices, residuals[:, None], state.weights
            move_serial(self.plan.model, self.scheme.blocks, *given, generator)
        self.follow()

    def _draw_effects(self, left: Floats) -> None:
        model = self._uncorrelated_model()
        design = Design(model) if self._serial else self._design
        system = System(model, design, unpadded(model, self.state.matrices))
        weights = self.state.weights if self.heavy_records else None
        factorised = Factorised.of(
            system, self._equations, self._uncorrelated(left)[:, None], weights
        )
        (self.effects[:],) = factorised.draws(self.generator, 1)

    def _uncorrelated(self, values: Floats) -> Floats:
        return self._whitening.times(values) if self._whitening else values

    def _uncorrelated_model(self) -> Model:
        if self._serial and self._whitening:
            return self._serial.applied(self.plan.model, self._whitening)
        return self.plan.model
