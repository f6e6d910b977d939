"""The steps that every sampler shares, and the single-site sampler, which needs no others."""

from dataclasses import dataclass, field

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.fit import Solutions
from genevalcli.engines.gibbs.covariances import starting_matrices, unpadded
from genevalcli.engines.gibbs.latents import Categorical, starting_thresholds
from genevalcli.engines.gibbs.loadings import draw_loadings
from genevalcli.engines.gibbs.plan import State, relatives
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.gibbs.single_site import sample
from genevalcli.engines.gibbs.tails import draw_weights, move_df, starting_dfs
from genevalcli.engines.gibbs_costs import stays_compiled
from genevalcli.equations.system import System
from genevalcli.model.weighting import root_of, with_level_weights

# Rounds at the starting variances. Without them the first draw would undo their dispersion.
SETTLING_ROUNDS = 30


def stacked(draws: list[Parameters]) -> Parameters:
    return {name: np.array([one[name] for one in draws]) for name in draws[0]}


@dataclass(frozen=True)
class Draws:
    """Joint draws from the posterior, along the first axis of each array."""

    effects: Floats2
    parameters: Parameters
    record_weights: Floats2 | None = None  # under a Student-t residual
    # If the sampler has them, the effects' means given the rest, some with their variances.
    conditionals: list[Solutions] = field(default_factory=list)
    # Under a marker model: by draw, marker or genotyped animal, and component.
    marker_effects: Floats3 | None = None
    marker_values: Floats3 | None = None
    others: dict[str, np.ndarray] = field(default_factory=dict)  # further draws to be averaged


class Sampler:
    settling_rounds = SETTLING_ROUNDS
    burning = False  # moves are tuned only then

    def __init__(self, scheme: Scheme, generator: np.random.Generator) -> None:
        self.scheme, self.generator, model = scheme, generator, scheme.model
        matrices, size = starting_matrices(model, generator), scheme.design.size
        self.state = State(
            np.zeros(size), model.response.copy(), matrices, np.zeros(matrices.shape),
            np.ones(len(model.response)), np.zeros(size if len(model.group_equations) else 0),
        )  # fmt: skip
        self.response = model.response.copy()
        self.thresholds, self.dfs = starting_thresholds(model), starting_dfs(model)
        self.heavy_records = any(one.tails for one in model.residual.covariances)
        self.heavy_terms = [at for at, one in enumerate(model.random) if one.covariance.tails]
        self.model = model  # with this round's weights on its relationships
        self._reduced_ranks = [
            index
            for index, term in enumerate(model.random)
            if term.covariance.rank and not term.relationship.groups
        ]

    def arrays(self) -> dict[str, np.ndarray]:
        """All that one call of `advance` leaves for the next."""
        state = self.state
        own = {"effects": state.effects, "residuals": state.residuals, "response": self.response}
        return own | {"matrices": state.matrices, "thresholds": self.thresholds, "dfs": self.dfs}

    def parameters(self) -> Parameters:
        """The padded `matrices`, the `thresholds` by trait and the `dfs` by matrix.

        What a subclass adds becomes `Variances.named`.
        """
        return {name: self.arrays()[name].copy() for name in ("matrices", "thresholds", "dfs")}

    def settle(self) -> None:
        for _ in range(self.settling_rounds):
            self.draw_latents()
            self.move_effects(settling=True)

    def burn(self, rounds: int) -> None:
        self.burning = True
        self.advance(rounds, 1)
        self.burning = False

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        """Make `thin` rounds for each of `count` draws of the parameters."""
        kept, effects, weights = [], [], []
        for round_ in range(1, thin * count + 1):
            self.make_round()
            if round_ % thin == 0:
                kept.append(self.parameters())
                effects.append(self.state.effects.copy())
                weights += [self.state.weights.copy()] * self.heavy_records
        parameters = stacked(kept)
        return parameters, Draws(
            np.array(effects), parameters, np.array(weights) if weights else None
        )

    def make_round(self) -> None:
        self.draw_weights()
        self.draw_latents()
        self.move_effects()
        self.draw_loadings()

    def move_effects(self, settling: bool = False) -> None:
        """And, unless settling, the matrices."""
        raise NotImplementedError

    def system(self) -> System:
        return System(self.model, self.scheme.design, unpadded(self.model, self.state.matrices))

    def set_effects(self, effects: Floats) -> None:
        self.state.effects[:] = effects
        self.state.residuals[:] = self.response - self.scheme.design.expand(effects)

    def draw_weights(self) -> None:
        """Of Student-t records and levels, after any degrees of freedom that are estimated."""
        model, state, level_weights = self.scheme.model, self.state, {}

        def weights(index: int, lengths: Floats, sizes: np.ndarray) -> Floats:
            covariance = model.covariances[index]
            if covariance.tails and not covariance.tails.df:
                rest = (self.dfs, state.matrices, self.scheme.blocks, self.generator)
                lengths = move_df(covariance, index, lengths, sizes, *rest)
            return draw_weights(lengths, sizes, self.dfs[index], self.generator)

        for index in self.heavy_terms:
            width = model.random[index].width
            parts = root_of(model.random[index]) @ self._effects_of(index)
            whitening = np.linalg.inv(np.linalg.cholesky(state.matrices[index, :width, :width]))
            lengths = np.sum((parts @ whitening.T) ** 2, axis=1)
            level_weights[index] = weights(index, lengths, np.full(len(parts), width))
        if level_weights:
            self.model = with_level_weights(model, level_weights)
        if self.heavy_records:
            residual = model.residual
            lengths = np.einsum("rt,rt->r", state.residuals, self.system().weigh(state.residuals))
            if residual.individual is not None:
                from genevalcli.engines.serial.steps import draw_individual_weights

                rest = (state.matrices, self.dfs, self.generator)
                state.weights[:] = draw_individual_weights(
                    model, self.scheme.blocks, lengths, *rest
                )
                return
            sizes = residual.observed.sum(axis=1)[residual.pattern]
            classes = residual.covariance_of[residual.pattern]
            for index in range(len(residual.covariances)):
                own = classes == index
                state.weights[own] = weights(len(model.random) + index, lengths[own], sizes[own])

    def draw_latents(self) -> None:
        """A trait at a time, given the record's others, after its thresholds."""
        if not self.scheme.latents:
            return
        state, system = self.state, self.system()
        for latent in self.scheme.latents:
            trait, rows = latent.trait, latent.rows
            precision = np.take(system.precisions[:, trait, trait], self.model.residual.pattern)[
                rows
            ]
            values = self.response[:, trait][rows]
            centre = values - system.weigh(state.residuals)[:, trait][rows] / precision
            given = centre, 1 / np.sqrt(precision * state.weights[rows]), self.thresholds[trait]
            if isinstance(latent, Categorical) and latent.gaps:
                latent.move_thresholds(*given, self.generator)
            drawn = latent.draw(values, *given, self.generator)
            self.response[:, trait][rows] = drawn
            state.residuals[:, trait][rows] += drawn - values

    def draw_loadings(self) -> None:
        for index in self._reduced_ranks:
            draw_loadings(self.system(), self.state, index, self.scheme.blocks, self.generator)

    def run_kernel(
        self, sweeping: bool, settling: bool = False, thin: int = 1, count: int = 1
    ) -> tuple[Floats2, np.ndarray]:
        """Draws of the effects and matrices. With fixed groups, one round interweaves."""
        scheme, state, visits = self.scheme, self.state, self.scheme.visits
        for index, term in enumerate(self.model.random):
            if groups := term.relationship.groups:
                expected = scheme.design.block(state.expected, len(self.model.fixed) + index)
                expected[:] = term.relationship.from_groups(self._effects_of(index)[:groups])
            if not sweeping:
                squares = term.relationship.squares(self._effects_of(index))
                state.squares[index, : term.width, : term.width] = squares
        if sweeping and self.heavy_terms:
            visits = visits._replace(**relatives(self.model, visits.equation))
        effect_draws = np.empty((count, len(state.effects)))
        matrix_draws = np.empty((count, *state.matrices.shape))
        sample(
            visits, scheme.patterns, scheme.blocks._replace(drawn=0) if settling else scheme.blocks,
            state, self.generator, sweeping, self.heavy_records, thin, effect_draws,
            matrix_draws.reshape(count, -1),
        )  # fmt: skip
        return effect_draws, matrix_draws

    def _effects_of(self, index: int) -> Floats2:
        return self.scheme.design.block(self.state.effects, len(self.model.fixed) + index)


class SingleSite(Sampler):
    def move_effects(self, settling: bool = False) -> None:
        self.run_kernel(True, settling)

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        if not stays_compiled(self.scheme.reduction.full):
            return super().advance(thin, count)
        effects, matrices = self.run_kernel(True, thin=thin, count=count)
        parameters = {
            name: np.broadcast_to(one, (count, *one.shape))
            for name, one in self.parameters().items()
        }
        parameters["matrices"] = matrices
        return parameters, Draws(effects, parameters)
