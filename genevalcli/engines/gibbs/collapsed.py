"""The collapsed sampler: Metropolis moves of the variances that the effects do not hold back.

For Gaussian traits the effects are integrated out, and the target is the prior times the REML
likelihood. For latent traits the effects are held in the standard units of a Gaussian stand-in,
z = L'(w - ŵ), and so follow the variances (Murray and Adams 2010). The stand-in sets only how well
that mixes, and never the posterior. Student-t weights, and any latent values with them, are held.

Every few moves are followed by a round of the blocked sampler.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.blup import read_solutions
from genevalcli.engines.fit import Solutions
from genevalcli.engines.gibbs.blocked import Blocked
from genevalcli.engines.gibbs.coordinates import Values
from genevalcli.engines.gibbs.covariances import unpadded
from genevalcli.engines.gibbs.locations import Factorised
from genevalcli.engines.gibbs.records import RecordLikelihood
from genevalcli.engines.gibbs.sampler import Draws, Parameters, stacked
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System

MOVES_PER_ROUND = 4
ROUNDS_PER_INVERSION = 4
ACCEPTANCE_SOUGHT = 0.3
# Just past a right angle, which offsets the correlation that refusals leave between draws.
WIDEST_ANGLE = 1.75


@dataclass(frozen=True)
class _Visit:
    """A point, with what the chain becomes if it moves there."""

    standard: Floats
    values: Values
    log_density: float = -np.inf  # of the standard coordinates
    factorised: Factorised | None = None
    effects: Floats | None = None
    response: Floats2 | None = None


@dataclass
class _Held:
    """What stays put while the variances of a model with latent traits move."""

    normals: Floats
    positions: dict[int, Floats] = field(default_factory=dict)


class Collapsed(Blocked):
    def __init__(self, scheme: Scheme, generator: np.random.Generator) -> None:
        super().__init__(scheme, generator)
        assert scheme.proposal and scheme.analysis
        self._proposal, self._size = scheme.proposal, scheme.coordinates.size
        self._conditioned = self.heavy_records or bool(self.heavy_terms)
        self._records = None
        if scheme.latents and not self._conditioned:
            self._records = RecordLikelihood(scheme.model, scheme.latents)
            stand_in = self._proposal.stand_in
            self._stand_in = DirectEquations(stand_in, scheme.design, scheme.analysis, threads=1)
        self._df = 8.0 + 2 * self._size  # of the proposal, whose tails are those of a t
        # The moves' angle, the moves that have tuned it, and the rounds since the burn-in.
        self._tuning = np.array([WIDEST_ANGLE, 0, 0])
        self._adapting = False

    def arrays(self) -> dict[str, np.ndarray]:
        return super().arrays() | {"tuning": self._tuning}

    def settle(self) -> None:
        """Start twice as far out as the posterior reaches."""
        start = self.scheme.coordinates.at(
            self._proposal.point(2 * self.generator.standard_normal(self._size))
        )
        if np.isfinite(start.log_prior):
            self.state.matrices[:], self.thresholds[:] = start.matrices, start.thresholds
        self.set_effects(self._proposal.effects)
        self.settling_rounds = min(self.settling_rounds, 3)
        super().settle()

    def burn(self, rounds: int) -> None:
        self._adapting = True
        self.advance(rounds, 1)
        self._adapting = False

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        kept: list[Parameters] = []
        with_effects, effects, weights, conditionals = [], [], [], []
        per_round = MOVES_PER_ROUND if self._size else 1
        current = None
        for done in range(0, thin * count, per_round):
            self.draw_weights()
            if not self._records:
                self.draw_latents()
            visited, current, factorised = self._walk(min(per_round, thin * count - done), current)
            if self._records:
                self.draw_latents()
            factorised = factorised or self.factorised(self.state.matrices)
            self.draw_from(factorised)
            with_effects.append(self.parameters())
            effects.append(self.state.effects.copy())
            weights += [self.state.weights.copy()] * self.heavy_records
            if not self._adapting:
                conditionals.append(self._conditional(factorised))
            # These steps free a chain from a poor proposal. They cost the density at `current`.
            fits = self.model.gaussian and self._tuning[0] > np.pi / 2
            if not fits or self._tuning[2] % ROUNDS_PER_INVERSION == 0:
                self.run_kernel(sweeping=False)
                self.draw_loadings()
                visited[-1], current = self.parameters(), None
            kept += visited[(-done - 1) % thin :: thin]
        record_weights = np.array(weights) if weights else None
        draws = Draws(np.array(effects), stacked(with_effects), record_weights, conditionals)
        return stacked(kept), draws

    def _conditional(self, factorised: Factorised) -> Solutions:
        """The effects' means, and now and then their variances, which costs the factor."""
        mean, inverted = factorised.solution(), None
        if self._tuning[2] % ROUNDS_PER_INVERSION == 0:
            inverted = factorised.equations
            inverted.factor.invert()
        self._tuning[2] += 1
        starts = [one.start for one in self.model.covariances]
        return read_solutions(factorised.system, mean, inverted, starts)

    def _walk(
        self, moves: int, current: _Visit | None
    ) -> tuple[list[Parameters], _Visit | None, Factorised | None]:
        """The parameters after each move, where that ends, and its factor if that still stands."""
        if not (self._size or self._records):
            return [self.parameters()], None, None
        state, generator, held, latest = self.state, self.generator, _Held(np.zeros(0)), None
        if not current:
            point = self.scheme.coordinates.of(state.matrices, self.thresholds)
            current = latest = self._visit(self._proposal.standard(point), held)
        visited = []
        for _ in range(moves):
            if self._size and np.isfinite(current.log_density):
                proposed, odds = self._propose(current.standard)
                latest = self._visit(proposed, held)
                odds += latest.log_density - current.log_density
                if -generator.standard_exponential() < odds:
                    current = latest
                    state.matrices[:], self.thresholds[:] = current.values[:2]
                if self._adapting:
                    self._adapt(math.exp(min(odds, 0)) if odds > -np.inf else 0.0)
            visited.append(self.parameters())
        if current.effects is not None:
            self.response[:] = current.response
            self.set_effects(current.effects)
        return visited, current, current.factorised if current is latest else None

    def _propose(self, standard: Floats) -> tuple[Floats, float]:
        """A point, and the log of the proposal's part in the odds.

        It is a turn by some angle towards a fresh draw, which a right angle makes independent.
        """
        generator, df = self.generator, self._df
        angle = self._tuning[0] * (0.3 if generator.random() < 0.05 else 1)
        fresh = generator.standard_normal(self._size)
        if self._conditioned:  # The fitted centre is not that of the posterior given the weights.
            return standard + 2 * angle * fresh / np.sqrt(self._size), 0.0
        before = df + standard @ standard
        fresh *= np.sqrt(before / generator.chisquare(df + self._size))
        proposed = math.cos(angle) * standard + math.sin(angle) * fresh
        return proposed, (df + self._size) / 2 * math.log((df + proposed @ proposed) / before)

    def _adapt(self, chance: float) -> None:
        self._tuning[1] += 1
        change = 0.6 * (chance - ACCEPTANCE_SOUGHT) / np.sqrt(1 + self._tuning[1] / 10)
        self._tuning[0] = min(self._tuning[0] * np.exp(change), WIDEST_ANGLE)

    def _visit(self, standard: Floats, held: _Held) -> _Visit:
        point = self._proposal.point(standard)
        values = self.scheme.coordinates.at(point)
        density = values.log_prior + self._proposal.log_stretch(standard)
        if not np.isfinite(density):
            return _Visit(standard, values)
        try:
            if not self._records:
                factorised = self.factorised(values.matrices)
                return _Visit(standard, values, density + factorised.log_likelihood, factorised)
            return self._visit_stand_in(_Visit(standard, values, density), point, held)
        except np.linalg.LinAlgError:  # Only variances far beyond any that the records allow.
            return _Visit(standard, values)

    def _visit_stand_in(self, visit: _Visit, point: Floats, held: _Held) -> _Visit:
        """The first visit of a walk finds what is held, and moves the normals."""
        records, design, values = self._records, self.scheme.design, visit.values
        assert records
        system = System(self._proposal.stand_in, design, unpadded(self.model, values.matrices))
        made_up = self._proposal.response(point)
        factorised = Factorised.of(system, self._stand_in, made_up)

        def effects_at(normals: Floats | float) -> Floats:
            return system.effects(factorised.solution(normals))

        def excess(effects: Floats) -> tuple[float, Floats2]:
            """Of the records' log-likelihood over the exponent of the stand-in's."""
            fitted = design.expand(effects)
            total, response = records.evaluate(fitted, *values[:2], self.response, held.positions)
            errors = made_up - fitted
            return total + float(np.vdot(errors, system.weigh(errors))) / 2, response

        if len(held.normals):
            effects = effects_at(held.normals)
            total, response = excess(effects)
        else:  # An elliptical slice (Murray, Adams and MacKay 2010).
            generator, mean = self.generator, factorised.solution()
            normals = self._stand_in.factor.whiten(system.from_effects(self.state.effects) - mean)
            fresh, centre = generator.standard_normal(len(normals)), system.effects(mean)
            axes = np.array([self.state.effects, effects_at(fresh)]) - centre
            level = excess(self.state.effects)[0] - generator.standard_exponential()
            angle = generator.uniform(0, 2 * np.pi)
            bracket = [angle - 2 * np.pi, angle]
            while True:
                turn = np.array([math.cos(angle), math.sin(angle)])
                effects = centre + turn @ axes
                total, response = excess(effects)
                if total > level or abs(angle) < 1e-12:
                    break
                bracket[angle > 0] = angle
                angle = generator.uniform(*bracket)
            held.normals = turn[0] * normals + turn[1] * fresh
        total += visit.log_density - (factorised.log_determinant + factorised.squares) / 2
        return _Visit(visit.standard, values, total, None, effects, response)
