"""The normal posterior that the effects would have if the curves were their tangents.

Its unknowns are the second stage's effects and then the records' own, with θ integrated out. It is
solved by conjugate gradients, so nothing here grows faster than the data.
"""

from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.covariances import unpadded
from genevalcli.engines.nonlinear.mcmc.records import RecordStage
from genevalcli.engines.nonlinear.mcmc.subjects import Normals, Sites
from genevalcli.equations.design import design_matrix
from genevalcli.linalg.cholesky import factor_of
from genevalcli.model.form import Model, RandomTerm

# These leave under a thousandth of a solution's energy, and what is left only slows the chains.
TOLERANCE, MOST_ITERATIONS = 1e-2, 20
RIDGE = 1e-8  # on the fixed equations, which a tangent may leave undetermined


class Levels:
    """A random term, and how much its levels learn from the subjects that they reach."""

    def __init__(self, term: RandomTerm, start: int, matrix: Floats2, precision: Floats2) -> None:
        """`precision` is that of the average subject's estimate of its mean."""
        self._span, self._width = slice(start, start + term.levels * term.width), term.width
        self._products, self._traits = np.zeros(matrix.shape), np.zeros(term.width, np.int64)
        counts, slot_of = np.zeros(term.levels), attrgetter("slot")
        for slot, columns in groupby(sorted(term.columns, key=slot_of), slot_of):
            values = np.zeros((term.width, len(term.slots[slot])))
            for one in columns:
                values[one.component] += 1.0 if one.values is None else one.values
                self._traits[one.component] = one.trait
            self._products += values @ values.T
            counts += np.bincount(term.slots[slot], np.sum(values**2, axis=0), term.levels)

        # In this basis the prior is the identity, and the information is diagonal and falls.
        root = np.linalg.cholesky(matrix)
        learnt, vectors = np.linalg.eigh(root.T @ self._information(precision) @ root)
        self._basis, learnt = root @ vectors[:, ::-1], np.maximum(learnt[::-1], 0)
        shares, prior = counts / counts.sum(), term.relationship.precision_diagonal + RIDGE
        self._diagonals = prior[:, None] + np.outer(shares, learnt)
        known = shares * learnt.mean()
        reliability = np.mean(known / (prior + known))
        self._typical = reliability / (1 - reliability) / (learnt.mean() + RIDGE)

    def block(self, vector: Floats) -> Floats2:
        return vector[self._span].reshape(-1, self._width)

    def precondition(self, block: Floats2) -> Floats2:
        return (block @ self._basis / self._diagonals) @ self._basis.T

    def spreads(self, inverses: Floats3, precisions: Floats3) -> Floats3:
        """Roots of a typical level's error covariance, for each of its matrix's inverses."""
        basis, joint = self._basis, inverses + self._typical * self._information(precisions)
        return basis @ np.linalg.cholesky(np.linalg.inv(basis.T @ joint @ basis))

    def _information(self, precisions: np.ndarray) -> np.ndarray:
        return self._products * precisions[..., self._traits[:, None], self._traits]


@dataclass(frozen=True)
class _Terms:
    normals: Normals
    inverses: list[Floats2]  # of the random terms' matrices, and then of the residual's


class StandIn:
    def __init__(self, model: Model, matrices: Floats3, sites: Sites, records: RecordStage) -> None:
        self.model, self._sites, self._records = model, sites, records
        self.stage = sites.tangents.stage
        self.size, subjects = int(model.starts[-1]), len(model.response)
        self._weights, self._white = np.ones(1), records.white_matrix()
        self.design = design_matrix(model)
        self.design.resize(model.response.size, self.size + len(records.effects))
        self._terms = terms = self._terms_at(matrices, np.zeros(self.design.shape[1]))

        inverse, roots = terms.inverses[-1], terms.normals.roots
        covariances = np.einsum("kis,kjs->ijs", roots, roots)
        average = inverse - inverse @ covariances.mean(axis=2) @ inverse
        average += RIDGE * inverse
        # The sampling covariance of the average subject's own estimate of θ.
        self.noise = np.linalg.inv(average) - np.linalg.inv(inverse)
        self.levels = [
            Levels(term, start, matrix, average)
            for term, start, matrix in zip(
                model.random,
                model.starts[len(model.fixed) :],
                unpadded(model, matrices),
                strict=False,
            )
        ]

        free = np.concatenate([~term.pinned.ravel() for term in model.fixed])
        self.fixed = np.append(np.flatnonzero(free), np.arange(self.size, self.design.shape[1]))
        rows = self._fixed_rows(sp.kron(inverse, sp.eye_array(subjects), "csr"), covariances)
        corner = rows[:, self.fixed]
        corner += sp.diags_array(RIDGE * (1 + corner.diagonal()))
        self._factor = factor_of(sp.csr_array((corner + corner.T) / 2), threads=1)
        rows.data[np.isin(rows.indices, self.fixed)] = 0
        rows.eliminate_zeros()
        self._across, self._back, self.transposed = rows, rows.T, self.design.T

    def following(self, effects: Floats) -> Floats:
        """How much of the fixed effects the random ones take over."""
        return self._factor.solve(self._across @ effects)

    def following_transposed(self, slopes: Floats) -> Floats:
        return self._back @ self._factor.solve(slopes)

    def slopes(self, matrices: Floats3, effects: Floats) -> Floats:
        """Of the log density, at any matrices."""
        terms = self._terms_at(matrices, effects)
        white = self._records.whiten(self._sites.tangents.response)
        return self._slopes(terms, effects, terms.normals.centres, white)

    def solve(self, right_side: Floats) -> Floats:
        shape = (len(right_side),) * 2
        equations, rough = (
            LinearOperator(shape, one, dtype=float) for one in (self._multiply, self._rough)
        )
        free = right_side.copy()
        free[: self.model.starts[len(self.model.fixed)]] = 0
        free[self.fixed] = right_side[self.fixed]
        return cg(equations, free, rtol=TOLERANCE, maxiter=MOST_ITERATIONS, M=rough)[0]

    def means(self, effects: Floats) -> Floats2:
        """Of θ, by parameter and subject."""
        return (self.design @ effects).reshape(self.model.response.shape[::-1])

    def _terms_at(self, matrices: Floats3, effects: Floats) -> _Terms:
        inverses = [np.linalg.inv(one) for one in unpadded(self.model, matrices)]
        given = self._sites.pulls(effects[self.size :]), self.means(effects), inverses[-1]
        return _Terms(Normals(self._sites, *given, self._weights), inverses)

    def _multiply(self, effects: Floats) -> Floats:
        terms, sites = self._terms, self._sites
        pulls = sites.pulls(effects[self.size :]) - sites.pulls(effects[:0])
        centres = terms.normals.solve(pulls + terms.inverses[-1] @ self.means(effects))
        return -self._slopes(terms, effects, centres, 0.0)

    def _slopes(
        self, terms: _Terms, effects: Floats, theta: Floats2, white: Floats | float
    ) -> Floats:
        slopes = self.transposed @ (terms.inverses[-1] @ (theta - self.means(effects))).ravel()
        if len(own := effects[self.size :]):
            left = white - self._white @ own - self._sites.expected(theta)
            slopes[self.size :] = self._white.T @ left
        for term, levels, inverse in zip(
            self.model.random, self.levels, terms.inverses, strict=False
        ):
            term.relationship.add_product(levels.block(effects) @ -inverse, levels.block(slopes))
        return slopes

    def _rough(self, slopes: Floats) -> Floats:
        """A level at a time, with the fixed effects absorbed."""
        solved, left = np.zeros(len(slopes)), slopes - self.following_transposed(slopes[self.fixed])
        for levels in self.levels:
            levels.block(solved)[:] = levels.precondition(levels.block(left))
        solved[self.fixed] = self._factor.solve(slopes[self.fixed]) - self.following(solved)
        return solved

    def _fixed_rows(self, inverse: sp.csr_array, covariances: Floats3) -> sp.csr_array:
        """Of the equations. `inverse` and `covariances` are θ's, before and after its records."""
        sites, count = self._sites, covariances.shape[2]
        records = np.arange(self._white.shape[0])
        white = sp.hstack([sp.csr_array((len(records), self.size)), self._white], format="csr")
        places = self.stage.subject, records
        by_subject = [sp.csr_array((one, places), (count, len(records))) for one in sites.gradients]
        weighed = inverse @ self.design
        pulls = weighed - sp.vstack(by_subject, format="csr") @ white
        spread = sp.block_array([[sp.diags_array(one) for one in row] for row in covariances])
        design, own, pulled = (one[:, self.fixed].T.tocsr() for one in (self.design, white, pulls))
        return sp.csr_array(design @ weighed + own @ white - pulled @ spread.tocsr() @ pulls)
