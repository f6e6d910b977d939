"""The sampler in a chain. Each trait has loci of its own, and the traits advance together."""

from collections.abc import Sequence

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.chains.totals import Totals, add_draws
from genevalcli.qtl.bayes.form import State, Target, Work
from genevalcli.qtl.bayes.moves import MOVES, POSITIONS, advance
from genevalcli.qtl.bayes.traits import Trait, number_prior


def _empty_state(trait: Trait) -> tuple[State, Work]:
    """With no loci."""
    target, effects = trait.target, len(trait.effects)
    individuals, size = len(target.response), target.fixed + effects * target.most
    columns = np.zeros((size, individuals))
    columns[: target.fixed] = trait.basis
    state = State(
        count=np.zeros(1, np.int64),
        variance=np.ones(1),
        positions=np.zeros(target.most),
        cells=np.zeros(target.most, np.int64),
        genotypes=np.zeros((target.most, individuals), np.uint8),
        columns=columns,
        products=np.zeros((size, size)),
        totals=np.zeros(size),
        coefficients=np.zeros(size),
        moves=np.zeros(2 * len(MOVES), np.int64),
    )
    return state, Work(
        precisions=np.r_[np.zeros(target.fixed), np.tile(target.precisions, target.most)],
        factor=np.zeros((size, size)),
        vectors=np.zeros((3, size)),
        messages=np.zeros((3, len(target.coding), individuals)),
        chances=np.zeros((2, len(target.coding), individuals)),
        expected=np.zeros((effects, individuals)),
        residuals=np.zeros(individuals),
    )


class LociWalker:
    def __init__(self, traits: Sequence[Trait], generator: np.random.Generator) -> None:
        self._traits, self._generator = traits, generator
        self._states = [_empty_state(trait) for trait in traits]

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name} {index}": array
            for index, (state, _) in enumerate(self._states)
            for name, array in state._asdict().items()
        }

    def settle(self) -> None:
        """The chains start apart, each with a number of loci from the prior."""
        for index, trait in enumerate(self._traits):
            prior = number_prior(trait.target)
            count = int(self._generator.choice(len(prior), p=prior))
            self._advance(index, trait.target._replace(fewest=count, most=count), 1, 1)

    def burn(self, rounds: int) -> None:
        for index, trait in enumerate(self._traits):
            self._advance(index, trait.target, rounds, 1)

    def keep(self, thin: int, count: int, totals: Totals) -> Parameters:
        kept = {}
        for index, (trait, (state, _)) in enumerate(zip(self._traits, self._states, strict=True)):
            state.moves[:] = 0
            kept[f"draws {index}"], kept[f"coefficients {index}"] = self._advance(
                index, trait.target, thin, count
            )
            add_draws(totals, {f"moves {index}": state.moves[None]})
        return kept

    def _advance(
        self, index: int, target: Target, thin: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        draws = np.zeros((count, POSITIONS + target.most))
        line, (state, work) = self._traits[index].line, self._states[index]
        coefficients = np.zeros((count, len(state.coefficients)))
        chi_squares = self._generator.chisquare(
            len(target.response) + target.prior_df, (count, thin)
        )
        advance(line, target, state, work, self._generator, chi_squares, draws, coefficients)
        return draws, coefficients
