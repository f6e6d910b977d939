"""The equations assembled, factorised and selectively inverted.

The pattern depends only on the model, so it is ordered once, on the graph of levels, and refilled
for each set of variances.
"""

from collections.abc import Mapping
from copy import copy

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2, Floats3, Longs, Longs2, kernel
from genevalcli.equations.assembly import RecordSums
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.panels import PIN
from genevalcli.linalg.symbolic import Analysis, analyse
from genevalcli.model.form import GroupBase, Model


def analyse_equations(model: Model, design: Design) -> Analysis:
    terms, records = model.whitened().terms, design.shape[0]
    level_starts = np.cumsum([0, *(term.levels for term in terms)])
    sizes = np.repeat([term.width for term in terms], [term.levels for term in terms])
    nodes = np.column_stack(
        [
            start + slot
            for start, term in zip(level_starts, terms, strict=False)
            for slot in term.slots
        ]
    )
    row_starts = np.arange(records + 1) * nodes.shape[1]
    by_record = sp.csr_array(
        (np.ones(nodes.size, bool), nodes.ravel(), row_starts), shape=(records, len(sizes))
    )
    # Reported fixed effects combine equations, so their errors need those covariances too.
    report = model.fixed_report.matrix
    node_of = np.repeat(np.arange(len(sizes)), sizes)
    by_report = sp.csr_array(
        (np.ones(report.nnz, bool), node_of[report.indices], report.indptr),
        shape=(report.shape[0], len(sizes)),
    )
    groups = node_of[model.group_equations]
    by_base = sp.csr_array(
        (np.ones(len(groups), bool), groups, [0, len(groups)]), shape=(1, len(sizes))
    )
    cliques = sp.vstack([by_record, by_report, by_base], format="csr")
    priors = [sp.csr_array((level_starts[len(model.fixed)],) * 2, dtype=bool)]
    priors += [term.relationship.sparse.precision.astype(bool) for term in model.random]
    graph = cliques.T.tocsr() @ cliques + sp.block_diag(priors, format="csr")
    dense = np.zeros(len(sizes), bool)
    for start, term in zip(level_starts[len(model.fixed) :], model.random, strict=False):
        dense[start + term.relationship.dense_levels] = True
    return analyse(graph, sizes, dense, joined=True) if dense.any() else analyse(graph, sizes)


class DirectEquations:
    """With `random_only`, every fixed effect is held at zero, as the full likelihood needs."""

    def __init__(
        self,
        model: Model,
        design: Design,
        analysis: Analysis,
        random_only: bool = False,
        threads: int | None = None,
    ) -> None:
        assert len(analysis.position) == design.size
        self._design, self._pinned, self._base = design, design.pinned, model.group_base
        self._groups = groups = model.group_equations
        if random_only:
            self._pinned, self._base = np.append(np.arange(design.fixed_size), groups), None
        # The constraint on the groups is a penalty. Any weight gives the same solution, and this
        # one keeps its pivots well above rounding.
        self._base_weight = float(design.shape[0])
        self._group_pairs = np.tril_indices(len(groups))
        self._group_places = analysis.locate(*(groups[side] for side in self._group_pairs))
        self.factor = Factor(analysis, threads)
        self._sums = RecordSums(design, analysis, model.residual.pattern, self.factor.threads)
        starts = design.starts
        self._priors = {
            index: _Prior(term.relationship.sparse.precision, starts[index], term.width, analysis)
            for index, term in enumerate(model.random, len(model.fixed))
        }
        self._blocks = [
            (starts[index] + term.width * levels + component, term.relationship.block)
            for index, term in enumerate(model.random, len(model.fixed))
            if len(levels := term.relationship.dense_levels)
            for component in range(term.width)
        ]
        self._pinned_places = self.factor.diagonal_places[self._pinned]
        self._pivot_places = np.sort(np.delete(self.factor.diagonal_places, self._pinned))

    def twin(self) -> "DirectEquations":
        """Equations with a factor of their own, which share the sums and so their weights."""
        other = copy(self)
        other.factor = Factor(self.factor.analysis, self.factor.threads)
        return other

    def factorise(
        self,
        system: System,
        record_weights: Floats | None = None,
        precisions: Mapping[int, sp.csr_array] | None = None,
    ) -> float:
        """Assemble and factorise C, and return log|C| as likelihoods need it: without the pinned
        equations or the penalty on the base, and with fixed groups as g and not Λ⁻¹g.

        `record_weights` multiply each record's R⁻¹, here and in the `traces` that follow.
        `precisions` replaces K⁻¹ of some terms, by their index, with no entry outside its pattern.
        The system may have another design, with the same levels, or other residual patterns.
        """
        factor, values, pattern = self.factor, self.factor.values, system.model.residual.pattern
        if self._sums.design is not system.design or self._sums.pattern is not pattern:
            if self._sums.serves(system.design, pattern):
                self._sums = self._sums.of_design(system.design, record_weights)
            else:
                self._sums = RecordSums(system.design, factor.analysis, pattern, factor.threads)
                self._sums.weigh(record_weights)
        else:
            self._sums.weigh(record_weights)
        factor.clear()
        for index, prior in self._priors.items():
            prior.write(values, (precisions or {}).get(index))
        for equations, block in self._blocks:
            factor.add_block(equations, block)
        values[self._pinned_places] = PIN
        self._sums.assemble(system.loadings, system.precisions, values)
        added = self._hold_base(system, self._base) if self._base else 0.0
        factor.factorise()
        return 2 * float(np.log(values.take(self._pivot_places)).sum()) - added

    def _hold_base(self, system: System, base: GroupBase) -> float:
        """Add the penalty, and return what it and the groups' Λ add to log|C|."""
        rows = np.array([system.loaded(row)[self._groups] for row in base.measure.toarray()])
        rows = rows.reshape(-1, len(self._groups))
        penalty = self._base_weight * rows.T @ rows
        self.factor.values[self._group_places] += penalty[self._group_pairs]
        return len(rows) * np.log(self._base_weight) + sum(
            2 * term.relationship.groups * np.linalg.slogdet(system.loadings[index])[1]
            for index, term in system.random_terms()
            if term.relationship.groups
        )

    @property
    def excess(self) -> Floats2:
        """E, by equation: the inverse holds the effects' error covariances plus EE'.

        That is the price of setting the base by a penalty, and it is nothing without groups.
        """
        if not self._base:
            return np.zeros((self._design.size, 0))
        return self._base.null / np.sqrt(self._base_weight)

    def traces(self, system: System) -> tuple[Floats3, Floats2]:
        """After inversion, with B a record's rows of WΛ and P its residual precision:

        the sum of B C⁻¹ B' for each pattern, and half the derivative of log|C| with respect to
        the row of Λ that each column of a random term uses.
        """
        return self._sums.traces(system.loadings, system.precisions, self.factor.values)

    def total_leverage(self, system: System) -> float:
        """After inversion, tr(C⁻¹ B'PB) for a system with other values in its design."""
        sums = self._sums.of_design(system.design, None)
        by_pattern = sums.traces(system.loadings, system.precisions, self.factor.values)[0]
        return float(np.vdot(by_pattern, system.precisions))

    def leverages(self, system: System) -> Floats3:
        """After inversion, B C⁻¹ B' for each record."""
        factor, each = self.factor, np.arange(system.design.shape[0], dtype=np.uint32)
        sums = RecordSums(system.design, factor.analysis, each, factor.threads)
        precisions = system.precisions[system.model.residual.pattern]
        return sums.traces(system.loadings, precisions, factor.values)[0]

    def error_covariances(self, term: int) -> Floats3:
        """After inversion, the diagonal block of C⁻¹ for each level of a term."""
        width = self._design.terms[term].width
        first = np.arange(*self._design.starts[term : term + 2], width)
        rows, columns = np.indices((width, width))
        places = (
            self.factor.diagonal_places[first, None, None]
            + self.factor.analysis.strides[first, None, None] * np.maximum(rows, columns)
            + np.minimum(rows, columns)
        )
        return self.factor.values[places]

    def dense_errors(self, term: int, levels: Longs, weights: Floats) -> Floats2:
        """After inversion, C⁻¹ among some dense levels, for one weighted sum of components."""
        width = len(weights)
        equations = self._design.starts[term] + width * levels[:, None] + np.arange(width)
        block = self.factor.block(equations.ravel())
        if width == 1:
            return np.multiply(block, weights**2, out=block)
        return weights @ (block.reshape(len(levels), width, len(levels), width) @ weights)

    def combination_variances(self, combinations: sp.csr_array) -> Floats:
        """After inversion, the error variance of each row's combination of equations."""
        lengths = np.diff(combinations.indptr)
        row = np.repeat(np.arange(len(lengths)), lengths**2)
        within = np.arange(len(row)) - np.repeat(np.cumsum(lengths**2) - lengths**2, lengths**2)
        this, that = combinations.indptr[row] + np.divmod(within, lengths[row])
        covariances = self.factor.entries(combinations.indices[this], combinations.indices[that])
        weights = combinations.data[this] * combinations.data[that]
        excess = combinations @ self.excess[: combinations.shape[1]]
        return np.bincount(row, weights * covariances, len(lengths)) - np.sum(excess**2, axis=1)


class _Prior:
    """Where K⁻¹ ⊗ I of one term lies in the factor."""

    def __init__(self, precision: sp.csr_array, start: int, width: int, analysis: Analysis) -> None:
        self._precision, self._term = precision, (start, width, analysis)
        rows = np.repeat(np.arange(precision.shape[0]), np.diff(precision.indptr))
        self._lower = precision.indices <= rows
        rows, columns = (
            start + width * at[self._lower].astype(np.int64) for at in (rows, precision.indices)
        )
        places = analysis.locate(rows, columns)
        if width > 1:
            first = np.where(analysis.position[rows] < analysis.position[columns], rows, columns)
            places = places + np.arange(width)[:, None] * (analysis.strides[first] + 1)
        self._places, self._values = places.reshape(width, -1), precision.data[self._lower]
        self._alike: _Prior | None = None

    def write(self, values: Floats, replacement: sp.csr_array | None) -> None:
        if replacement is None:
            _scatter(values, self._places, self._values)
            return
        known = self._alike or self
        if not (
            np.array_equal(replacement.indptr, known._precision.indptr)
            and np.array_equal(replacement.indices, known._precision.indices)
        ):
            known = self._alike = _Prior(replacement.copy(), *self._term)
        _scatter(values, known._places, replacement.data[known._lower])


@kernel
def _scatter(values: Floats, places: Longs2, entries: Floats) -> None:
    for entry in range(len(entries)):
        for component in range(len(places)):
            values[np.uint64(places[component, entry])] = entries[entry]
