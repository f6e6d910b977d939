"""The sampler in a chain. Each trait has loci of its own, and the traits advance together."""

from collections.abc import Sequence

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.chains.totals import Totals, add_draws
from genevalcli.compiled import Floats2
from genevalcli.qtl.bayes.form import State, Target, Work
from genevalcli.qtl.bayes.moves import MOVES, POSITIONS, advance
from genevalcli.qtl.bayes.traits import Trait, number_prior


class Loci:
    """Those of one trait. At first there are none."""

    def __init__(self, trait: Trait, generator: np.random.Generator) -> None:
        self.trait, self._generator = trait, generator
        target, effects = trait.target, len(trait.effects)
        individuals, size = len(target.response), target.fixed + effects * target.most
        columns = np.zeros((size, individuals))
        columns[: target.fixed] = trait.basis
        self.state = State(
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
        self._work = Work(
            precisions=np.r_[np.zeros(target.fixed), np.tile(target.precisions, target.most)],
            factor=np.zeros((size, size)),
            vectors=np.zeros((3, size)),
            messages=np.zeros((3, len(target.coding), individuals)),
            chances=np.zeros((2, len(target.coding), individuals)),
            expected=np.zeros((effects, individuals)),
            residuals=np.zeros(individuals),
        )

    def sample(self, target: Target, thin: int, count: int = 1) -> tuple[Floats2, Floats2]:
        """The draws, and their coefficients."""
        line, state, generator = self.trait.line, self.state, self._generator
        draws = np.zeros((count, POSITIONS + target.most))
        coefficients = np.zeros((count, len(state.coefficients)))
        chi_squares = generator.chisquare(len(target.response) + target.prior_df, (count, thin))
        advance(line, target, state, self._work, generator, chi_squares, draws, coefficients)
        return draws, coefficients


class LociWalker:
    def __init__(self, traits: Sequence[Trait], generator: np.random.Generator) -> None:
        self._loci, self._generator = [Loci(trait, generator) for trait in traits], generator

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            f"{name} {index}": array
            for index, loci in enumerate(self._loci)
            for name, array in loci.state._asdict().items()
        }

    def settle(self) -> None:
        """The chains start apart, each with a number of loci from the prior."""
        for loci in self._loci:
            prior = number_prior(loci.trait.target)
            count = int(self._generator.choice(len(prior), p=prior))
            loci.sample(loci.trait.target._replace(fewest=count, most=count), 1)

    def burn(self, rounds: int) -> None:
        for loci in self._loci:
            loci.sample(loci.trait.target, rounds)

    def keep(self, thin: int, count: int, totals: Totals) -> Parameters:
        kept = {}
        for index, loci in enumerate(self._loci):
            loci.state.moves[:] = 0
            drawn = loci.sample(loci.trait.target, thin, count)
            kept[f"draws {index}"], kept[f"coefficients {index}"] = drawn
            add_draws(totals, {f"moves {index}": loci.state.moves[None]})
        return kept
