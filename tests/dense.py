"""The mixed model written out from V with dense matrices. It shares no code with geneval."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag, lapack, null_space
from scipy.optimize import minimize


def tabular_relationship(sire, dam):
    """A by the tabular method, for parents that come first and are -1 if unknown."""
    a = np.zeros((len(sire) + 1, len(sire) + 1))
    for i, (s, d) in enumerate(zip(sire, dam, strict=True)):
        a[i, :i] = a[:i, i] = (a[s, :i] + a[d, :i]) / 2
        a[i, i] = 1 + a[s, d] / 2
    return a[:-1, :-1]


def indicators(labels, levels=None):
    labels = np.asarray(labels)
    levels = np.unique(labels) if levels is None else np.asarray(levels)
    return 1.0 * (labels[:, None] == levels[None, :])


def independent_columns(x):
    """Those that the columns before them do not explain."""
    kept, basis = [], np.zeros((len(x), 0))
    for index, column in enumerate(x.T):
        rest = column - basis @ (basis.T @ column)
        rest -= basis @ (basis.T @ rest)
        if np.linalg.norm(rest) > 1e-8 * np.linalg.norm(column):
            kept.append(index)
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
    return x[:, kept]


@dataclass
class Effect:
    """`components` holds a trait and a records-by-levels matrix for each component."""

    components: list
    relationship: np.ndarray
    groups: np.ndarray | None = None  # each level's shares of fixed groups


class DenseModel:
    """`designs` has a fixed design for each trait. A residual for each class ends the effects."""

    def __init__(self, response, designs, effects, classes=None, weights=None):
        self.seen = ~np.isnan(response)
        records, traits = response.shape
        self.y = response.T[self.seen.T]
        designs = list(designs)
        for one in effects:
            for trait, z in one.components if one.groups is not None else ():
                designs[trait] = np.hstack([designs[trait], z @ one.groups])
        parts = [independent_columns(x[rows]) for x, rows in zip(designs, self.seen.T, strict=True)]
        self.x = block_diag(*parts)
        weights = np.ones(response.shape) if weights is None else weights
        residuals = [
            Effect(
                [(t, np.diag(rows / np.sqrt(weights[:, t]))) for t in range(traits)],
                np.eye(records),
            )
            for rows in indicators(np.zeros(records) if classes is None else classes).T
        ]
        self.effects = [*effects, *residuals]
        # A component reaches one trait's rows, so each product Z K Z' is one block of V.
        spans = [slice(*ends) for ends in pairwise([0, *np.cumsum(self.seen.sum(axis=0))])]
        self._blocks = []
        for effect, one in enumerate(self.effects):
            own = [(spans[trait], z[self.seen[:, trait]]) for trait, z in one.components]
            for i, (rows, a) in enumerate(own):
                left = a @ one.relationship
                for j, (columns, b) in enumerate(own):
                    self._blocks.append((effect, (i, j), (rows, columns), left @ b.T))

    @cached_property
    def z(self):
        """By effect and component, with a row for each observation."""
        return [[self._spread(*part) for part in one.components] for one in self.effects]

    def _spread(self, trait, matrix):
        return np.vstack([matrix[rows] * (t == trait) for t, rows in enumerate(self.seen.T)])

    @cached_property
    def kernels(self):
        """By effect: the derivative of V in each entry of its matrix."""
        sizes = [len(one.components) for one in self.effects]
        kernels = [np.zeros((size, size, len(self.y), len(self.y))) for size in sizes]
        for effect, entry, place, block in self._blocks:
            kernels[effect][entry][place] = block
        return kernels

    def covariance(self, matrices):
        pairs = zip(matrices, self.effects, strict=True)
        matrices = [np.reshape(matrix, (len(one.components),) * 2) for matrix, one in pairs]
        v = np.zeros((len(self.y), len(self.y)))
        for effect, entry, place, block in self._blocks:
            v[place] += matrices[effect][entry] * block
        return v

    def projection(self, matrices):
        inverse = self._inverse(matrices)
        weighed = inverse @ self.x
        return inverse - weighed @ np.linalg.solve(self.x.T @ weighed, weighed.T)

    def _inverse(self, matrices):
        lower = lapack.dpotri(np.linalg.cholesky(self.covariance(matrices)), lower=True)[0]
        return lower + np.tril(lower, -1).T

    def log_likelihood(self, matrices, restricted=True):
        root = np.linalg.cholesky(self.covariance(matrices))
        whitened = lapack.dtrtrs(root, np.column_stack([self.x, self.y]), lower=True)[0]
        *of_x, rest = np.abs(np.diag(lapack.dgeqrf(np.vstack([whitened, 0 * whitened[:1]]))[0]))
        determinants = 2 * (np.log(np.diag(root)).sum() + restricted * np.log(of_x).sum())
        constant = (len(self.y) - restricted * self.x.shape[1]) * np.log(2 * np.pi)
        return -(constant + determinants + rest**2) / 2

    def log_likelihoods(self, matrices):
        """The restricted ones, where any of the matrices may be a stack of draws."""
        contrasts = null_space(self.x.T)
        kernels = np.concatenate(
            [np.concatenate(contrasts.T @ k @ contrasts) for k in self.kernels]
        )
        entries = [
            np.reshape(m, (-1, len(k) ** 2)) for m, k in zip(matrices, self.kernels, strict=True)
        ]
        count, y = max(map(len, entries)), self.y @ contrasts
        entries = np.hstack([np.broadcast_to(one, (count, one.shape[1])) for one in entries])
        logs = []
        for some in np.array_split(entries, 1 + count // 500):
            roots = np.linalg.cholesky(np.tensordot(some, kernels, 1))
            whitened = np.zeros(roots.shape[:2])
            for row, value in enumerate(y):
                rest = value - np.vecdot(roots[:, row], whitened)
                whitened[:, row] = rest / roots[:, row, row]
            logs += [np.sum(2 * np.log(np.diagonal(roots, 0, 1, 2)) + whitened**2, axis=1)]
        constant = len(y) * np.log(2 * np.pi) + np.linalg.slogdet(self.x.T @ self.x)[1]
        return -(constant + np.concatenate(logs)) / 2

    def gradients(self, matrices, restricted=True):
        p = self.projection(matrices)
        inner = np.outer(p @ self.y, p @ self.y)
        inner -= p if restricted else self._inverse(matrices)
        gradients = [np.zeros((len(one.components),) * 2) for one in self.effects]
        for effect, entry, place, block in self._blocks:
            gradients[effect][entry] = np.einsum("ij,ij", block, inner[place]) / 2
        return gradients

    def standard_errors(self, matrices):
        return np.sqrt(np.diag(np.linalg.inv(self.average_information(matrices))))

    def average_information(self, matrices):
        """For the upper triangles in turn."""
        p = self.projection(matrices)
        working = np.array(
            [
                (kernel[i, j] + kernel[j, i] * (i != j)) @ (p @ self.y)
                for kernel in self.kernels
                for i, j in zip(*np.triu_indices(len(kernel)), strict=True)
            ]
        )
        return working @ p @ working.T / 2

    def predictions(self, matrices, index):
        """One effect's BLUPs and prediction error variances, by level and component."""
        p, g = self.projection(matrices), np.atleast_2d(matrices[index])
        k = self.effects[index].relationship
        values, errors = [], []
        for row, variance in zip(g, np.diag(g), strict=True):
            with_y = k @ sum(entry * z.T for entry, z in zip(row, self.z[index], strict=True))
            values.append(with_y @ (p @ self.y))
            errors.append(variance * np.diag(k) - np.sum(with_y @ p * with_y, axis=1))
        return np.column_stack(values), np.column_stack(errors)

    def estimable(self, matrices, rows):
        """Estimates and standard errors of the expected values of some observations."""
        weighed = np.linalg.solve(self.covariance(matrices), self.x)
        covariance = np.linalg.inv(self.x.T @ weighed)
        return rows @ covariance @ weighed.T @ self.y, np.sqrt(np.sum(rows @ covariance * rows, 1))

    def maximum(self, start, ranks=None):
        """The highest log-likelihood that a general optimiser finds, over Cholesky factors."""
        scales = [np.sqrt(np.diag(np.atleast_2d(matrix)))[:, None] for matrix in start]
        cuts = np.cumsum([len(scale) ** 2 for scale in scales])[:-1]

        masks = [np.tri(len(scale)) for scale in scales]
        for mask, rank in zip(masks, ranks or [], strict=False):
            mask[:, rank:] = 0

        def objective(vector):
            parts = zip(np.split(vector, cuts), scales, masks, strict=True)
            roots = [scale * mask * part.reshape(mask.shape) for part, scale, mask in parts]
            matrices = [root @ root.T for root in roots]
            try:
                value = self.log_likelihood(matrices)
            except np.linalg.LinAlgError:
                return 1e10, 0 * vector
            slopes = zip(self.gradients(matrices), roots, scales, masks, strict=True)
            slope = [
                (2 * scale * mask * (gradient @ root)).ravel()
                for gradient, root, scale, mask in slopes
            ]
            return -value, -np.concatenate(slope)

        first = [
            (np.linalg.cholesky(np.atleast_2d(matrix)) / scale).ravel()
            for matrix, scale in zip(start, scales, strict=True)
        ]
        return -minimize(objective, np.concatenate(first), jac=True, method="BFGS").fun
