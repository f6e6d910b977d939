"""The equations of one dense effect with one record a level, answered through V and not K⁻¹.

A record with the value z on its level has the variance V = rH, where H = I + s zKz and s is the
effect's variance over the residual's r. So K needs no inverse, may be singular, and matters only
among the recorded levels. Several traits become single ones by the canonical transformation.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag, solve_triangular

from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.equations.canonical import CanonicalEquations, transformable
from genevalcli.equations.design import Design, design_matrix
from genevalcli.equations.direct import DirectEquations
from genevalcli.equations.system import System
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.shifted import ByCholesky, ByEigenvectors, Root, Shifted, threaded
from genevalcli.model.dense import Dense
from genevalcli.model.form import Model, Term

# Levels without records whose error variances are found at once.
LEVELS_AT_ONCE = 1024


def has_covariance_form(model: Model) -> bool:
    one_trait = model.response.shape[1] == len(model.random) == len(model.residual.observed) == 1
    if model.residual.serial or not ((one_trait and model.gaussian) or transformable(model)):
        return False
    (term,) = model.random
    if not isinstance(term.relationship, Dense) or len(term.columns) != model.response.shape[1]:
        return False
    levels, values = _incidence(term)
    return bool(np.bincount(levels).max() == 1 and values.all())


def _incidence(term: Term) -> tuple[Longs, Floats]:
    """Each record's level and its value, which all the traits share."""
    column = term.columns[0]
    levels = term.slots[column.slot].astype(np.int64)
    return levels, np.ones(len(levels)) if column.values is None else column.values


class CovarianceForm:
    """What the traits share. Its records are in the order of their levels."""

    def __init__(self, model: Model, by_eigenvectors: bool) -> None:
        self._model, (term,) = model, model.random
        assert isinstance(term.relationship, Dense)
        levels, values = _incidence(term)
        self.order = np.argsort(levels)
        self.levels, self.values = levels[self.order], values[self.order, None]
        self.others = np.setdiff1d(np.arange(term.levels), levels)
        self.covariance = _whole_matrix(term.relationship)
        # The first trait's rows and equations stand for all.
        traits = model.response.shape[1]
        pinned = np.concatenate([one.pinned.ravel() for one in model.fixed])
        self.free = np.flatnonzero(~pinned[::traits])
        self.fixed = design_matrix(replace(model, random=[]))[self.order][:, traits * self.free]

        own = self.covariance
        if len(self.others) or (values != 1).any():
            own = self.with_records(self.levels)
            own *= self.values.T
        self.shifted: Shifted = (ByEigenvectors if by_eigenvectors else ByCholesky)(own)
        with threaded(len(own)):
            self.turned_fixed = self.shifted.turn(self.fixed.toarray())

    def equations(self, design: Design, random_only: bool = False) -> DirectEquations:
        def of_one_trait(_: Model, own: Design) -> DirectEquations:
            return CovarianceEquations(self, own, random_only)

        if design.shape[1] == 1:
            return of_one_trait(self._model, design)
        return CanonicalEquations(self._model, design, of_one_trait, random_only)

    def with_records(self, levels: Longs) -> Floats2:
        """zK, by record and each of these levels."""
        across = self.covariance[np.ix_(self.levels, levels)]
        across *= self.values
        return across

    @cached_property
    def turned_others(self) -> Floats2:
        return self.shifted.turn(self.with_records(self.others))


def _whole_matrix(relationship: Dense) -> Floats2:
    matrix, genotyped = relationship.matrix, relationship.genomic
    if genotyped:
        if genotyped.matrix.of_mean < 0:  # Only then can it be invalid, which this would refuse.
            _ = matrix.log_determinant
        covariance = matrix.covariance
    else:  # Rounding in a file can leave negative eigenvalues, which the factor goes without.
        factor = matrix.factor()
        with threaded(len(factor)):
            covariance = factor @ factor.T
    apart = relationship.variances[len(covariance) :]
    return block_diag(covariance, np.diag(apart)) if len(apart) else covariance


class _Solver(Factor):
    """One trait's equations at given variances. There is no L, so it only solves.

    The fixed effects have the information X'H⁻¹X / r = TT' / r, and `basis` is WXT'⁻¹.
    """

    root: Root

    def __init__(self, form: CovarianceForm, fixed_size: int, random_only: bool) -> None:
        self.threads, self._form, self._fixed_size = 1, form, fixed_size
        count = 0 if random_only else len(form.free)
        self.free, self.fixed = form.free[:count], form.fixed[:, :count]

    def set_variances(self, loading: float, residual: float) -> None:
        form, self.loading, self.residual = self._form, loading, residual
        self.scale = loading**2 / residual
        self.root = form.shifted.at(self.scale)
        self._halves = self.root.half(form.turned_fixed[:, : len(self.free)])
        self.triangle = np.linalg.cholesky(self._halves.T @ self._halves)
        vars(self).pop("basis", None)

    @cached_property
    def basis(self) -> Floats2:
        return self.standardised(self._halves.T).T

    def standardised(self, rows: Floats2) -> Floats2:
        """T⁻¹ times them."""
        return solve_triangular(self.triangle, rows, lower=True, check_finite=False)

    def invert(self) -> None:
        """Whatever is asked of the inverse is worked out then."""

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        form, sides = self._form, right_sides.reshape(len(right_sides), -1)
        solution, (fixed, random) = np.zeros(sides.shape), np.split(sides, [self._fixed_size])
        with threaded(len(form.levels)):
            records, sums = self._as_records(random), np.zeros(random.shape)
            sums[form.others] = random[form.others]
            beyond = self._beyond(fixed, records)
            if sums.any():  # K times those solves their equations, and adds to the records' fit.
                records -= self.loading * form.values * (form.covariance @ sums)[form.levels]
            halves, standard = self._absorbed(beyond, records)
            effects = solve_triangular(self.triangle.T, standard, check_finite=False)
            weighed = self.root.back(halves - self._halves @ effects) / self.residual
            sums[form.levels] = self.loading * form.values * weighed
            solution[self.free], solution[self._fixed_size :] = effects, form.covariance @ sums
        return solution.reshape(right_sides.shape)

    def quadratic_form(self, columns: Floats2, threads: int = 1) -> Floats2:
        fixed, random = np.split(columns, [self._fixed_size])
        if random[self._form.others].any():
            return columns.T @ self.solve(columns)
        with threaded(len(self._form.levels)):
            records = self._as_records(random)
            halves, standard = self._absorbed(self._beyond(fixed, records), records)
            return (records.T @ records - halves.T @ halves + standard.T @ standard) / self.residual

    def _as_records(self, random: Floats2) -> Floats2:
        """The records that would give the recorded levels these right sides."""
        return random[self._form.levels] * (self.residual / self.loading / self._form.values)

    def _beyond(self, fixed: Floats2, records: Floats2) -> Floats2:
        """What the fixed effects' right sides have beyond what those records give them, times r."""
        return self.residual * fixed[self.free] - self.fixed.T @ records

    def _absorbed(self, beyond: Floats2, records: Floats2) -> tuple[Floats2, Floats2]:
        """W times the records, and T' times the solution for the fixed effects."""
        halves = self.root.half(self._form.shifted.turn(records))
        return halves, self.standardised(beyond + self._halves.T @ halves)


class CovarianceEquations(DirectEquations):
    """They answer as the general equations do, except that `factorise` gives log|C| + log|K|."""

    factor: _Solver

    def __init__(self, form: CovarianceForm, design: Design, random_only: bool) -> None:
        self._form, self._design, self._base = form, design, None
        self.factor = _Solver(form, design.fixed_size, random_only)

    def twin(self) -> "CovarianceEquations":
        other = copy(self)
        other.factor = copy(self.factor)
        return other

    def factorise(
        self,
        system: System,
        record_weights: Floats | None = None,
        precisions: Mapping[int, sp.csr_array] | None = None,
    ) -> float:
        assert record_weights is None and not precisions
        own = self.factor
        with threaded(len(self._form.levels)):
            own.set_variances(system.loadings[-1].item(), 1 / system.precisions.item())
        fixed = np.log(np.diag(own.triangle) ** 2 / own.residual).sum()
        return own.root.log_determinant + float(fixed)

    def traces(self, system: System) -> tuple[Floats3, Floats2]:
        own, count = self.factor, len(self._form.levels)
        with threaded(count):
            explained = count - own.root.trace + own.root.back_squares(own.basis)
        by_column = np.zeros((len(self._design.columns.slot), 1))
        by_column[-1] = (explained - len(own.free)) / own.loading
        return np.full((1, 1, 1), own.residual * explained), by_column

    def leverages(self, system: System) -> Floats3:
        own, found = self.factor, np.empty(len(self._form.levels))
        with threaded(len(found)):
            found[self._form.order] = 1 - own.root.diagonal + _squares(own.root.back(own.basis))
        return own.residual * found[:, None, None]

    def error_covariances(self, term: int) -> Floats3:
        """Of the random effect."""
        form, own = self._form, self.factor
        assert term == len(self._design.terms) - 1
        found = np.diag(form.covariance).copy()
        with threaded(len(form.levels)):
            of_fixed = own.standardised(own.fixed.T.toarray()).T - own.root.back(own.basis)
            fitted = 1 - own.root.diagonal + _squares(of_fixed)
            found[form.levels] = fitted / (own.scale * form.values[:, 0] ** 2)
            for first in range(0, len(form.others), LEVELS_AT_ONCE):
                some = slice(first, first + LEVELS_AT_ONCE)
                found[form.others[some]] -= _squares(self._revealed(form.turned_others[:, some]).T)
        return found[:, None, None]

    def dense_errors(self, term: int, levels: Longs, weights: Floats) -> Floats2:
        form = self._form
        with threaded(len(form.levels)):
            revealed = self._revealed(form.shifted.turn(form.with_records(levels)))
            return weights**2 * (form.covariance[np.ix_(levels, levels)] - revealed.T @ revealed)

    def combination_variances(self, combinations: sp.csr_array) -> Floats:
        """Of fixed equations."""
        own = self.factor
        return own.residual * _squares(own.standardised(combinations[:, own.free].T.toarray()).T)

    def _revealed(self, turned: Floats2) -> Floats2:
        """For levels' covariances with the records: A, where the records take A'A from their K."""
        own = self.factor
        halves = own.root.half(turned)
        halves -= own.basis @ (own.basis.T @ halves)
        return np.multiply(halves, np.sqrt(own.scale), out=halves)


def _squares(rows: Floats2) -> Floats:
    return np.einsum("ij,ij->i", rows, rows)
