"""The sums of squares that make up REML's score, for the real records or for simulated ones.

The score of a variance is (y'P V' P y - tr(P V')) / 2, where V' is the derivative of V. The trace
is the mean of the first term over records drawn from the model, so each sample costs one solve, and
the mean of m samples moves no estimate by more than 1 / √m of its standard error.

A sample is never formed. With F'F = K⁻¹ and white noise z, the true effects are w = F⁻¹z, and the
error of their prediction is d = C⁻¹(Λ'W'R⁻¹e - F'z). Then Fŵ = z + Fd and ê = e - WΛd, which need
no pass down the pedigree, and so no more from other ranks than a solve does.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2, Longs, kernel
from genevalcli.equations.design import multiply_blocks
from genevalcli.equations.draws import related_draws
from genevalcli.equations.parts import Part
from genevalcli.equations.system import System
from genevalcli.model.relationship import RootedRelationship
from genevalcli.model.weighting import root_of


@dataclass(frozen=True)
class Sample:
    """Records, less the random effects that `noise` stands for."""

    response: Floats2
    noise: dict[int, Floats2]  # z, by term


class Samples:
    """A sample keeps its random numbers whatever the variances, the threads and the ranks."""

    def __init__(self, part: Part, seed: int) -> None:
        self._seed, self._records = seed, part.records
        self._rows, self._draws = {}, {}
        for effect, term in enumerate(part.model.random):
            index = len(part.model.fixed) + effect
            if type(term.relationship) is RootedRelationship:
                self._rows[index] = part.root_rows(effect)
            else:
                self._draws[index] = related_draws(term.relationship)

    def draw(self, system: System, number: int) -> Sample:
        design, residual = system.design, system.model.residual
        keys = np.random.SeedSequence([self._seed, number]).generate_state(len(design.terms))

        def signs(key: int, rows: Longs, width: int) -> Floats2:
            drawn = np.empty((len(rows), width))
            _fill_with_signs(int(key), rows, drawn)
            return drawn

        # Symmetric roots change smoothly with the variances, where eigenvectors may not.
        missing = ~residual.observed[:, :, None] * np.eye(design.shape[1])
        values, vectors = np.linalg.eigh(system.precisions + missing)
        roots = (vectors / np.sqrt(values)[:, None]) @ vectors.mT - missing
        response = np.empty(design.shape)
        white = signs(keys[0], self._records, design.shape[1])
        multiply_blocks(roots, residual.pattern, white, response)
        if self._draws:
            solution, generator = np.zeros(design.size), np.random.default_rng(keys)
            for index, draw in self._draws.items():
                drawn = draw(generator, design.terms[index].width)
                design.block(solution, index)[:] = drawn @ axes(system, index)
            response += design.expand(system.effects(solution))
        noise = {
            index: signs(keys[index], rows, design.terms[index].width) @ axes(system, index)
            for index, rows in self._rows.items()
        }
        return Sample(response, noise)


def axes(system: System, term: int) -> Floats2:
    """The directions of a term's Λ."""
    return system.loadings[term] / np.linalg.norm(system.loadings[term], axis=0)


def sums_of_squares(
    system: System, sample: Sample, solve: Callable[[Floats], Floats]
) -> tuple[list[Floats2], Floats, Floats2]:
    """y'P V' P y for each entry of each matrix, the solution, and Py. Sums are this rank's."""
    design = system.design
    side = system.right_side(sample.response)
    for index, term in system.random_terms():
        if index in sample.noise:
            design.block(side, index)[:] -= root_of(term).T @ sample.noise[index]
    solution = solve(side)
    weighed = system.weigh(sample.response - design.expand(system.effects(solution)))

    sums = []
    for index, term in system.random_terms():
        if index in sample.noise:
            independent = root_of(term) @ design.block(solution, index)
            independent += sample.noise[index]
            squares = independent.T @ independent
        else:
            squares = term.relationship.squares(design.block(solution, index))
        inverse = np.linalg.inv(system.loadings[index])
        sums.append(inverse.T @ squares @ inverse)
    return sums + system.by_class(weighed, weighed), solution, weighed


@kernel
def _fill_with_signs(key: int, rows: Longs, out: Floats2) -> None:
    """±1, from the SplitMix64 hash of the place. Signs leave less error than normal draws."""
    for at in range(len(rows)):
        for column in range(out.shape[1]):
            place = np.uint64(rows[at] * out.shape[1] + column) + (np.uint64(key) << np.uint64(32))
            mixed = place * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            out[at, column] = 2.0 * np.int64(mixed >> np.uint64(63)) - 1.0
