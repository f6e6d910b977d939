"""The canonical transformation, which turns t traits into t independent ones.

It needs one random effect, one residual matrix, no missing trait and one design for all traits.
With S R S' = I and S Λ = D V' for a diagonal D, the equations are C = T' diag(C₁ ... Cₜ) T, where T
applies S to each fixed level and V' to each random one. That saves a factor of t² in flops.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.equations.system import System
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.symbolic import Analysis
from genevalcli.model.form import Column, FixedReport, Model, Residual, Term


def exact_analysis(model: Model, design: Design) -> Analysis:
    """For `exact_equations`. It is of one trait, with copies, if the transformation applies."""
    if not transformable(model):
        return analyse_equations(model, design)
    single = _one_trait(model)
    return replace(analyse_equations(single, Design(single)), copies=design.shape[1])


def exact_equations(
    model: Model, design: Design, analysis: Analysis, random_only: bool = False
) -> DirectEquations:
    build = partial(DirectEquations, analysis=analysis, random_only=random_only)
    if analysis.copies == 1:
        return build(model, design)
    return CanonicalEquations(model, design, build, random_only)


def transformable(model: Model) -> bool:
    traits, residual = model.response.shape[1], model.residual
    return (
        traits > 1
        and model.gaussian
        and not residual.serial
        and len(model.random) == len(residual.observed) == 1
        and bool(residual.observed.all())
        and not model.random[0].relationship.groups
        and all(_alike(term, traits) for term in model.terms)
        and all((term.pinned == term.pinned[:, :1]).all() for term in model.fixed)
    )


def _alike(term: Term, traits: int) -> bool:
    """Whether each trait has a component of its own, on the same columns as the first trait."""
    first, *others = (_columns_of(term, trait) for trait in range(traits))
    return (
        term.width == traits
        and all(column.component == column.trait for column in term.columns)
        and all(len(columns) == len(first) for columns in others)
        and all(
            one.slot == other.slot and np.array_equal(one.values, other.values)
            for columns in others
            for one, other in zip(first, columns, strict=True)
        )
    )


def _columns_of(term: Term, trait: int) -> list[Column]:
    return [column for column in term.columns if column.trait == trait]


def _one_trait(model: Model) -> Model:
    """The design that the canonical traits share. Its variances are set at each factorisation."""
    traits, one = model.response.shape[1], np.ones((1, 1))
    (term,) = model.random
    covariance = replace(term.covariance, start=one, floor=0.0)
    fixed = [
        replace(own, width=1, columns=_columns_of(own, 0), pinned=own.pinned[:, :1])
        for own in model.fixed
    ]
    report = model.fixed_report.matrix
    by_level = sp.kron(sp.eye_array(report.shape[1] // traits), np.ones((traits, 1)), format="csr")
    return replace(
        model,
        response=model.response[:, :1],
        fixed=fixed,
        random=[replace(term, width=1, columns=_columns_of(term, 0), covariance=covariance)],
        residual=Residual([covariance], model.residual.pattern, one > 0, np.zeros(1, np.int64)),
        fixed_report=FixedReport(abs(report) @ by_level, model.fixed_report.offset),
    )


class _Factors(Factor):
    """The traits' factors, which solve and invert as one."""

    def __init__(self, parts: list[Factor], fixed_levels: int) -> None:
        self.threads, self._traits, self._fixed_levels = parts[0].threads, parts, fixed_levels
        self.undo = [np.eye(len(parts))] * 2  # T⁻¹ of a fixed level, and of a random one

    def forward(self, right_sides: np.ndarray) -> np.ndarray:
        halves = [part.forward(own) for part, own in self._shares(right_sides)]
        return np.concatenate(halves).reshape(right_sides.shape)

    def backward(self, halves: np.ndarray) -> np.ndarray:
        by_trait = np.split(halves.reshape(len(halves), -1), len(self._traits))
        solved = [part.backward(own) for part, own in zip(self._traits, by_trait, strict=True)]
        return self._joined(solved).reshape(halves.shape)

    def solve(self, right_sides: np.ndarray) -> np.ndarray:
        solved = [part.solve(own) for part, own in self._shares(right_sides)]
        return self._joined(solved).reshape(right_sides.shape)

    def quadratic_form(self, columns: Floats2, threads: int = 1) -> Floats2:
        return np.sum([part.quadratic_form(own, threads) for part, own in self._shares(columns)], 0)

    def invert(self) -> None:
        for part in self._traits:
            part.invert()

    def _shares(self, right_sides: np.ndarray) -> Iterator[tuple[Factor, Floats2]]:
        """Each canonical trait's factor and right sides."""
        count = len(self._traits)
        by_level = right_sides.reshape(len(right_sides) // count, count, -1)
        turned = self._turned(by_level.transpose(1, 0, 2), [one.T for one in self.undo])
        return zip(self._traits, turned, strict=True)

    def _joined(self, solved: list[Floats2]) -> Floats3:
        return self._turned(np.array(solved), self.undo).transpose(1, 0, 2)

    def _turned(self, by_trait: Floats3, matrices: list[Floats2]) -> Floats3:
        fixed, random = np.split(by_trait, [self._fixed_levels], axis=1)
        parts = np.tensordot(matrices[0], fixed, 1), np.tensordot(matrices[1], random, 1)
        return np.concatenate(parts, axis=1)


class CanonicalEquations(DirectEquations):
    """They answer as the general equations do, in the model's own traits."""

    factor: _Factors

    def __init__(
        self,
        model: Model,
        design: Design,
        of_one_trait: Callable[[Model, Design], DirectEquations],
        random_only: bool = False,
    ) -> None:
        self._design, self._base, self._single = design, None, _one_trait(model)
        self._single_design = single = Design(self._single)
        first = of_one_trait(self._single, single)
        self._traits = [first, *(first.twin() for _ in range(design.shape[1] - 1))]
        self.factor = _Factors([one.factor for one in self._traits], single.fixed_size)
        self._free_levels = 0 if random_only else single.fixed_size - len(single.pinned)

    def factorise(
        self,
        system: System,
        record_weights: Floats | None = None,
        precisions: Mapping[int, sp.csr_array] | None = None,
    ) -> float:
        left, spreads, self._rotation = np.linalg.svd(system.whitening[0] @ system.loadings[-1])
        self._whitening = left.T @ system.whitening[0]
        self.factor.undo = [np.linalg.inv(self._whitening), self._rotation.T]
        self._systems = [
            System(self._single, self._single_design, [np.array([[spread**2]]), np.ones((1, 1))])
            for spread in spreads
        ]
        parts = self._each(lambda one, own: one.factorise(own, record_weights, precisions))
        return sum(parts) + 2 * self._free_levels * np.linalg.slogdet(self._whitening)[1]

    def traces(self, system: System) -> tuple[Floats3, Floats2]:
        by_pattern, by_column = zip(*self._each(type(self._traits[0]).traces), strict=True)
        derivatives = np.einsum(
            "kc,ki,kj->cij", np.array(by_column)[..., 0], self._whitening, self._rotation
        )
        trait, own = self._design.columns.trait, np.empty(len(self._design.columns.trait), np.int64)
        own[np.argsort(trait, kind="stable")] = np.tile(
            np.arange(len(derivatives)), len(self._traits)
        )
        return self._restored(by_pattern, 0), derivatives[own, trait]

    def leverages(self, system: System) -> Floats3:
        return self._restored(self._each(type(self._traits[0]).leverages), 0)

    def error_covariances(self, term: int) -> Floats3:
        variances = [one.error_covariances(term) for one in self._traits]
        return self._restored(variances, int(term >= len(self._single.fixed)))

    def dense_errors(self, term: int, levels: Longs, weights: Floats) -> Floats2:
        shares = weights @ self.factor.undo[1]
        pairs = zip(self._traits, shares[:, None], strict=True)
        return sum(one.dense_errors(term, levels, share) for one, share in pairs)

    def combination_variances(self, combinations: sp.csr_array) -> Floats:
        """Of fixed equations."""
        levels = sp.eye_array(combinations.shape[1] // len(self._traits))
        return np.sum(
            [
                one.combination_variances(
                    combinations @ sp.kron(levels, own[:, None], format="csr")
                )
                for one, own in zip(self._traits, self.factor.undo[0].T, strict=True)
            ],
            axis=0,
        )

    def _each(self, function: Callable[[DirectEquations, System], Any]) -> list[Any]:
        return list(map(function, self._traits, self._systems))

    def _restored(self, variances: Sequence[Floats3], kind: int) -> Floats3:
        """Covariance matrices, from the variances of the canonical traits."""
        undo = self.factor.undo[kind]
        return np.tensordot(
            np.array(variances)[:, :, 0, 0], np.einsum("ik,jk->kij", undo, undo), (0, 0)
        )
