"""Conjugate gradients on equations with implicit genomic relationships.

Let S take the genotyped animals' own effects from all, and let Π impute all from theirs. Then

    M⁻¹ = ΠGwΠ' ⊗ Ω⁻¹ + (I - ΠS) M₀⁻¹ (I - ΠS)',

where M₀ is the preconditioner of the same model without genotypes. The two parts are independent
in the prior. Only the first moves the genotyped animals, and always by Gw times something known,
which is what the carrying levels hold. So an iteration takes one product with Gw, and no inverse.

The main fixed class follows each move exactly. Otherwise every direction in which genotypes can
mimic it, such as the trend, would be slow.
"""

from copy import copy
from dataclasses import replace
from itertools import product

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.equations.iteration import Iteration
from genevalcli.equations.places import main_classes
from genevalcli.equations.system import System
from genevalcli.model.form import Model, RandomTerm, Term
from genevalcli.model.implicit import Implicit, ImplicitGenotyped

# Ω is 1 plus this times the root of the records' information. It puts the bulk of the genomic
# part's eigenvalues among those of the rest; the iterations hardly change within a factor of 3.
DAMPING = 0.08
SAMPLED_RECORDS = 20_000


def without_genotypes(system: System) -> System:
    """The same system, if it has no implicit relationship. Otherwise one without a `design`."""
    model = system.model
    if all(term.relationship.listed for term in model.random):
        return system

    def plain(term: RandomTerm) -> RandomTerm:
        if not isinstance(term.relationship, Implicit):
            return term
        relationship = term.relationship.genomic.plain
        return replace(term, levels=relationship.size, relationship=relationship)

    system = copy(system)
    system.model = replace(model, random=list(map(plain, model.random)), group_base=None)
    del system.design
    return system


class _Term:
    """An implicit term, and where it lies in a vector that has all carrying levels at its end."""

    def __init__(
        self, system: System, index: int, genotyped: ImplicitGenotyped, own: slice, carried: slice
    ) -> None:
        term = system.model.terms[index]
        self.genotyped, self._own, self._carried, self._width = genotyped, own, carried, term.width
        genotyped.require_valid()
        step = len(system.model.response) // SAMPLED_RECORDS + 1
        information = step * _information(system, term, slice(None, None, step), False)[0]
        loading = system.loadings[index]
        values, vectors = np.linalg.eigh(loading.T @ information @ loading)
        self.damping = vectors / (1 + DAMPING * np.sqrt(np.maximum(values, 0))) @ vectors.T

    def effects(self, vector: Floats) -> Floats2:
        return vector[self._own].reshape(-1, self._width)

    def carried(self, vector: Floats) -> Floats2:
        return vector[self._carried].reshape(-1, self._width)

    def follow_carried(self, vector: Floats) -> None:
        """Move the effects to where the carrying levels put them."""
        genotyped = self.genotyped
        genotyped.conditioned(self.effects(vector), genotyped.times(self.carried(vector)))


class GenomicEquations:
    """What the iteration needs at given variances."""

    def __init__(self, system: System, plain: Model) -> None:
        model, starts = system.model, plain.starts
        self.plain_size = end = int(starts[-1])
        self.terms: list[_Term] = []
        self.carrying = np.zeros(model.starts[-1], bool)
        for index, term in system.random_terms():
            if isinstance(term.relationship, Implicit):
                genotyped = term.relationship.genomic
                size, stop = len(genotyped.levels) * term.width, model.starts[index + 1]
                own, carried = slice(*starts[index : index + 2]), slice(end, end + size)
                self.terms.append(_Term(system, index, genotyped, own, carried))
                self.carrying[stop - size : stop], end = True, carried.stop

        main = main_classes(model)
        self.main, free = slice(*starts[main : main + 2]), ~model.fixed[main].pinned
        blocks = _information(system, model.fixed[main], slice(None), True)
        both, eye = free[:, :, None] & free[:, None, :], np.eye(free.shape[1])
        blocks = np.where(both, blocks * (1 + 1e-10 * eye) + 1e-100 * eye, eye)
        self._inverses = np.linalg.inv(blocks) * both

    def solved_for_main(self, sums: Floats) -> Floats:
        """The main class's effects, from its own equations alone."""
        own = sums[self.main].reshape(len(self._inverses), -1)
        return np.einsum("lab,lb->la", self._inverses, own).ravel()


def _information(system: System, term: Term, records: slice, by_level: bool) -> Floats3:
    """W'R⁻¹W within each slot, by level or in all."""
    pattern = system.model.residual.pattern[records]
    blocks = np.zeros((term.levels if by_level else 1, term.width, term.width))
    for this, that in product(term.columns, repeat=2):
        if this.slot == that.slot:
            weights = system.precisions[:, this.trait, that.trait][pattern]
            for one in (this, that):
                weights *= 1 if one.values is None else one.values[records]
            levels = term.slots[this.slot][records]
            sums = np.bincount(levels, weights, term.levels) if by_level else weights.sum()
            blocks[:, this.component, that.component] += sums
    return blocks


class GenomicIteration:
    """`plain` iterates on the model without genotypes, and serves for its products."""

    def __init__(self, plain: Iteration, equations: GenomicEquations) -> None:
        self._plain, self._equations, self._size = plain, equations, equations.plain_size
        self._solution, self._direction, self._next = np.zeros((3, len(equations.carrying)))
        self._residual, self._image = np.zeros((2, self._size))

    def aim_at(self, right_side: Floats | None) -> None:
        """The solution starts with the main class solved for, and it stays so."""
        equations, plain = self._equations, self._plain
        side = plain.right_side() if right_side is None else right_side[~equations.carrying]
        self._solution[equations.main] = equations.solved_for_main(side)
        self._residual = side - plain.times(self._solution[: self._size])

    def point_along(self, direction: Floats) -> None:
        self._direction = direction = self._inward(direction)
        for term in self._equations.terms:
            term.follow_carried(direction)
        self._follow_with_main(direction, 0.0)

    def multiply(self) -> float:
        direction = self._direction
        self._image = self._plain.times(direction[: self._size])
        for term in self._equations.terms:
            genotyped = term.genotyped
            from_pedigree = genotyped.block.inverse_times(genotyped.own(term.effects(direction)))
            genotyped.add_own(term.carried(direction) - from_pedigree, term.effects(self._image))
        return float(direction[: self._size] @ self._image)

    def descend(self, step: float) -> float:
        self._residual -= step * self._image
        rest, moved = self._residual.copy(), self._next
        for term in self._equations.terms:
            gathered = term.genotyped.gathered(term.effects(rest))
            term.genotyped.add_own(-gathered, term.effects(rest))
            term.carried(moved)[:] = gathered @ term.damping
        moved[: self._size] = self._plain.preconditioned(rest)
        for term in self._equations.terms:
            term.follow_carried(moved)
        self._follow_with_main(moved, self._residual)
        return max(float(self._residual @ moved[: self._size]), 0.0)

    def turn(self, step: float, ratio: float) -> None:
        self._solution += step * self._direction
        self._direction *= ratio
        self._direction += self._next

    def solution(self) -> Floats:
        return self._outward(self._solution)

    finish = solution

    def saved(self) -> Floats2:
        residual = np.pad(self._residual, (0, len(self._solution) - self._size))
        return np.array([self._outward(one) for one in (self._solution, residual, self._direction)])

    def restore(self, vectors: Floats2) -> None:
        self._solution, residual, self._direction = map(self._inward, vectors)
        self._residual = residual[: self._size]

    def _follow_with_main(self, vector: Floats, residual: Floats | float) -> None:
        unsolved = residual - self._plain.times(vector[: self._size])
        vector[self._equations.main] += self._equations.solved_for_main(unsolved)

    def _inward(self, vector: Floats) -> Floats:
        carrying = self._equations.carrying
        return np.concatenate([vector[~carrying], vector[carrying]])

    def _outward(self, vector: Floats) -> Floats:
        carrying, out = self._equations.carrying, np.empty(len(vector))
        out[~carrying], out[carrying] = vector[: self._size], vector[self._size :]
        return out
