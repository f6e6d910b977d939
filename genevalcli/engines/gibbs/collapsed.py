"""The collapsed sampler: Metropolis moves of the variances, between rounds of the blocked one.

A Gaussian model moves on its exact marginal posterior. Latent traits move with the effects
whitened and, where that alone would be slow, also with the effects integrated out given the
latent values. Student-t models have only the second kind of move.
"""

from collections.abc import Callable

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Floats
from genevalcli.engines.blup import read_solutions
from genevalcli.engines.fit import Solutions
from genevalcli.engines.gibbs.blocked import Blocked
from genevalcli.engines.gibbs.coordinates import Values
from genevalcli.engines.gibbs.locations import Factorised
from genevalcli.engines.gibbs.moves import Move, Step, Turn
from genevalcli.engines.gibbs.records import RecordLikelihood
from genevalcli.engines.gibbs.sampler import Draws, stacked
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.gibbs.targets import IntegratedEffects, Visit, Whitened
from genevalcli.engines.gibbs.trading import Trading, traded_pairs
from genevalcli.engines.tallies.requests import aside
from genevalcli.equations.direct import DirectEquations

MOVES_PER_ROUND = 4
ROUNDS_PER_INVERSION = 4
# Whitening is enough while the effects are known to within this share of the residual variance.
LOOSEST_WHITENED = 0.4


class Collapsed(Blocked):
    def __init__(self, scheme: Scheme, generator: np.random.Generator) -> None:
        super().__init__(scheme, generator)
        assert scheme.proposal and scheme.analysis
        self._proposal = proposal = scheme.proposal
        self._whitened: Move | None = None
        self._integrated: Move | None = None
        heavy = self.heavy_records or bool(self.heavy_terms)
        if scheme.latents and not heavy:
            self._whitened, self._records = (
                Turn(proposal),
                RecordLikelihood(self.model, scheme.latents),
            )
            self._stand_in = DirectEquations(
                proposal.stand_in, scheme.design, scheme.analysis, threads=1
            )
        entries = scheme.coordinates.size - sum(one.gaps for one in scheme.coordinates.ordinal)
        if entries and self.model.gaussian:
            self._integrated = Turn(proposal)
        elif entries and (heavy or self.model.first_stage or proposal.looseness > LOOSEST_WHITENED):
            self._integrated = Step(proposal, entries)
        if self._integrated and (pairs := traded_pairs(scheme)):
            self._integrated = Trading(self._integrated, pairs)
        self._rounds = np.zeros(1, np.int64)  # since the burn-in

    def arrays(self) -> dict[str, np.ndarray]:
        moves = {"whitened": self._whitened, "integrated": self._integrated}
        tunings = {name: move.tuning for name, move in moves.items() if move}
        return super().arrays() | tunings | {"rounds": self._rounds}

    def settle(self) -> None:
        """Start twice as far out as the posterior reaches."""
        standard = 2 * self.generator.standard_normal(self.scheme.coordinates.size)
        start = self.scheme.coordinates.at(self._proposal.point(standard))
        if np.isfinite(start.log_prior):
            self.move_to(start)
        self.set_effects(self._proposal.effects)
        self.settling_rounds = min(self.settling_rounds, 3)
        super().settle()

    def point(self) -> Floats:
        return self.scheme.coordinates.of(self.state.matrices, self.thresholds)

    def move_to(self, values: Values) -> None:
        self.state.matrices[:], self.thresholds[:] = values.matrices, values.thresholds

    def integrated_target(self) -> Callable[[Floats, Values], Visit]:
        return IntegratedEffects(self)

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        kept: list[Parameters] = []
        with_effects, effects, weights, conditionals = [], [], [], []
        per_round, current = MOVES_PER_ROUND if self.scheme.coordinates.size else 1, None
        for done in range(0, thin * count, per_round):
            moves, factorised = min(per_round, thin * count - done), None
            visited = [self.parameters()] * moves
            self.draw_weights()
            if self._whitened:
                target = Whitened(self, self._records, self._stand_in)
                visited = self._walk(self._whitened, target, moves)[0]
            self.draw_latents()
            if self._integrated:
                further, current, factorised = self._walk(
                    self._integrated, self.integrated_target(), moves, current
                )
                visited = visited if self._whitened else further
            factorised = factorised or self.factorised(self.state.matrices, self.response)
            self.draw_from(factorised)

            drawn = [self.state.effects.copy()]
            if self.scheme.every_draw and thin < moves:
                drawn += factorised.draws(aside(self.generator), (moves - 1) // thin)
            effects += drawn
            with_effects += [self.parameters()] * len(drawn)
            weights += [self.state.weights.copy()] * self.heavy_records * len(drawn)
            if not self.burning:
                conditionals.append(self._conditional(factorised))
            if not self._fits or self._rounds[0] % ROUNDS_PER_INVERSION == 0:
                self.run_kernel(sweeping=False)
                self.draw_loadings()
                visited[-1], current = self.parameters(), None
            kept += visited[(-done - 1) % thin :: thin]
        record_weights = np.array(weights) if weights else None
        draws = Draws(np.array(effects), stacked(with_effects), record_weights, conditionals)
        return stacked(kept), draws

    @property
    def _fits(self) -> bool:
        """Whether the moves need little help from the Gibbs steps, which cost them a factor."""
        return isinstance(self._integrated, Turn) and self._integrated.tuning[0] > np.pi / 2

    def _conditional(self, factorised: Factorised) -> Solutions:
        """The effects' means, and now and then their variances, which costs the factor."""
        mean, inverted = factorised.solution(), None
        if self._rounds[0] % ROUNDS_PER_INVERSION == 0:
            inverted = factorised.equations
            inverted.factor.invert()
        self._rounds += 1
        starts = [one.start for one in self.model.covariances]
        return read_solutions(factorised.system, mean, inverted, starts)

    def _walk(
        self,
        move: Move,
        target: Callable[[Floats, Values], Visit],
        moves: int,
        current: Visit | None = None,
    ) -> tuple[list[Parameters], Visit, Factorised | None]:
        """The parameters after each move, where that ends, and its factor if that still stands."""
        coordinates = self.scheme.coordinates

        def visit(point: Floats) -> Visit:
            values = coordinates.at(point)
            try:
                return target(point, values) if values.log_prior > -np.inf else Visit(point, values)
            except np.linalg.LinAlgError:  # Only at variances far beyond what the records allow.
                return Visit(point, values)

        latest, visited = None, []
        if not current:
            current = latest = visit(self.point())
        for _ in range(moves):
            if coordinates.size and np.isfinite(current.log_density):
                point, odds = move.propose(current.point, self.generator)
                latest = visit(point)
                odds += latest.log_density - current.log_density
                if -self.generator.standard_exponential() < odds:
                    current = latest
                    self.move_to(current.values)
                if self.burning:
                    move.tune(odds)
            visited.append(self.parameters())
        if current.response is not None:
            self.response[:] = current.response
        if current.effects is not None:
            self.set_effects(current.effects)
        return visited, current, current.factorised if current is latest else None
