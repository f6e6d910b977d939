"""Henderson's equations at given variances, as operators.

A random effect with covariance ΛΛ' is written u = Λw, and the equations are in w:

    C = Λ'W'R⁻¹WΛ + K⁻¹ ⊗ I

Nothing inverts ΛΛ', so the equations stay sound as a variance or an eigenvalue goes to zero.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.equations.design import Design, multiply_blocks
from genevalcli.linalg.tiny import eigh, identity
from genevalcli.model.form import Model, RandomTerm


class System:
    def __init__(self, model: Model, design: Design, matrices: Sequence[Floats2]) -> None:
        self.model, self.design, self.matrices = model, design, list(matrices)
        roots = [one.root(matrix) for one, matrix in zip(model.covariances, matrices, strict=True)]
        # Λ of every term, the identity for a fixed one.
        self.loadings = [np.eye(term.width) for term in model.fixed] + roots[: len(model.random)]

        residual = model.residual
        assert not residual.serial, "the equations are those of `Model.whitened`"
        floored = np.array([root @ root.T for root in roots[len(model.random) :]])
        both = residual.observed[:, :, None] & residual.observed[:, None, :]
        padded = np.where(both, floored[residual.covariance_of], identity(both.shape[1]))
        if residual.noise is not None:
            padded += residual.noise[:, :, None] * both * identity(both.shape[1])
        # R⁻¹ of each pattern is F'F, with zeros for its missing traits. A plain inverse would
        # spread the rounding of a nearly singular R into the directions that are well known.
        values, vectors = eigh(padded)
        self.whitening = (vectors / np.sqrt(values)[:, None]).mT * residual.observed[:, None]
        self.precisions = self.whitening.mT @ self.whitening
        self.pattern_counts = design.pattern_counts(residual)
        self.residual_log_determinant = float(self.pattern_counts @ np.log(values).sum(axis=1))

    def random_terms(self) -> Iterator[tuple[int, RandomTerm]]:
        return enumerate(self.model.random, len(self.model.fixed))

    def effects(self, solution: Floats) -> Floats:
        """u = Λw."""
        return self._transform(solution.copy(), transposed=False)

    def from_effects(self, effects: Floats) -> Floats:
        """w = Λ⁻¹u, which carries a solution over from other variances."""
        solution = effects.copy()
        for index, _ in self.random_terms():
            block = self.design.block(solution, index)
            block[:] = block @ np.linalg.inv(self.loadings[index]).T
        return solution

    def loaded(self, sums: Floats) -> Floats:
        """Λ' times sums that are given by equation."""
        return self._transform(sums.copy(), transposed=True)

    def weigh(self, by_record: Floats2) -> Floats2:
        """R⁻¹ times values that are given by record and trait."""
        weighed = np.empty(by_record.shape)
        multiply_blocks(self.precisions, self.model.residual.pattern, by_record, weighed)
        return weighed

    def by_class(self, left: Floats2, right: Floats2) -> list[Floats2]:
        """Sums of products over the records that have each residual matrix."""
        residual, count = self.model.residual, len(self.model.residual.covariances)
        if count == 1:
            return [left.T @ right]
        classes = residual.covariance_of[residual.pattern]
        return [left[classes == at].T @ right[classes == at] for at in range(count)]

    def project(self, weighed: Floats2) -> Floats:
        """Λ'W' times values that are given by record and trait."""
        sums = self._transform(self.design.collect(weighed), transposed=True)
        sums[self.design.pinned] = 0
        return sums

    def right_side(self, response: Floats2) -> Floats:
        return self.project(self.weigh(response))

    def multiply(self, vector: Floats) -> Floats:
        product = self.right_side(self.design.expand(self.effects(vector)))
        for index, term in self.random_terms():
            term.relationship.add_product(
                self.design.block(vector, index), self.design.block(product, index)
            )
        return product

    def _transform(self, vector: Floats, transposed: bool) -> Floats:
        for index, term in self.random_terms():
            block, loading = self.design.block(vector, index), self.loadings[index]
            if term.width == 1:
                block *= loading
            else:
                block[:] = block @ (loading if transposed else loading.T)
        return vector
