"""The equations assembled, factorised and selectively inverted.

The pattern depends only on the model, so it is ordered once, on the graph of levels, and refilled
for each set of variances.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import (
    Floats,
    Floats2,
    Floats3,
    Indices,
    Ints,
    Longs,
    Longs2,
    helper,
    kernel,
)
from genevalcli.equations.design import Columns, Design
from genevalcli.equations.system import System
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.panels import PIN
from genevalcli.linalg.symbolic import Analysis, analyse
from genevalcli.model.form import Model


class RecordPlaces(NamedTuple):
    """Where the blocks that each record touches lie in the factor."""

    places: Longs2  # by record and pair of slots
    position: Longs  # of each equation in the factor
    stride: Ints  # between rows, in the panel that holds each equation
    slot_starts: Longs  # a record's equations, slot after slot


def analyse_equations(model: Model, design: Design) -> Analysis:
    terms, records = design.terms, design.shape[0]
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
    priors += [term.relationship.precision.astype(bool) for term in model.random]
    return analyse(cliques.T.tocsr() @ cliques + sp.block_diag(priors, format="csr"), sizes)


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
        first = design.columns.first.astype(np.int64)
        places = [
            analysis.locate(first[a], first[b]) for a in range(len(first)) for b in range(a + 1)
        ]
        self._strides = analysis.widths[analysis.supernodes.owner[analysis.position]]
        widths = [design.terms[term].width for term in design.slot_term]
        self._records = RecordPlaces(
            np.column_stack(places),
            analysis.position,
            self._strides.astype(np.int32),
            np.cumsum([0, *widths]),
        )

        places, values = [np.zeros(0, np.int64)], [np.zeros(0)]
        for index, term in enumerate(model.random, len(model.fixed)):
            lower = sp.tril(term.relationship.precision)
            rows, columns = (
                design.starts[index] + term.width * at.astype(np.int64) for at in lower.coords
            )
            places += [analysis.locate(rows + part, columns + part) for part in range(term.width)]
            values += [lower.data] * term.width
        self._prior_places, self._prior_values = np.concatenate(places), np.concatenate(values)

    def factorise(self, system: System) -> float:
        """Assemble and factorise C, and return log|C| without the pinned equations."""
        values = self.factor.values
        values.fill(0.0)
        values[self._prior_places] = self._prior_values
        values[self.factor.diagonal_places[self._pinned]] = PIN
        self._exchange(system, system.model.residual.pattern, assemble=True)
        constraints = 0
        if self._base:
            rows = np.array(
                [system.loaded(row)[self._groups] for row in self._base.measure.toarray()]
            )
            rows = rows.reshape(-1, len(self._groups))
            values[self._group_places] += self._base_weight * (rows.T @ rows)[self._group_pairs]
            constraints = len(rows)
        self.factor.factorise()
        pivots = np.delete(self.factor.diagonal, self._pinned)
        return 2 * float(np.log(pivots).sum()) - constraints * np.log(self._base_weight)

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
        the row of Λ that each column of the design uses.
        """
        return self._exchange(system, system.model.residual.pattern, assemble=False)

    def leverages(self, system: System) -> Floats3:
        """After inversion, B C⁻¹ B' for each record."""
        return self._exchange(
            system, np.arange(self._design.shape[0], dtype=np.uint32), assemble=False
        )[0]

    def error_covariances(self, term: int) -> Floats3:
        """After inversion, the diagonal block of C⁻¹ for each level of a term."""
        width = self._design.terms[term].width
        first = np.arange(*self._design.starts[term : term + 2], width)
        rows, columns = np.indices((width, width))
        places = (
            self.factor.diagonal_places[first, None, None]
            + self._strides[first, None, None] * np.maximum(rows, columns)
            + np.minimum(rows, columns)
        )
        return self.factor.values[places]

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

    def _exchange(self, system: System, bins: Indices, assemble: bool) -> tuple[Floats3, Floats2]:
        design = self._design
        columns = design.columns
        loadings = np.zeros((len(columns.slot), max(term.width for term in design.terms)))
        for row, slot, component in zip(loadings, columns.slot, columns.component, strict=True):
            loading = system.loadings[design.slot_term[slot]][component]
            row[: len(loading)] = loading
        by_bin, by_column = (
            np.zeros((bins.max() + 1, *system.precisions.shape[1:])),
            np.zeros(loadings.shape),
        )
        _exchange(
            columns, self._records, loadings, system.precisions, system.model.residual.pattern,
            self.factor.values, assemble, bins, by_bin, by_column,
        )  # fmt: skip
        return by_bin, by_column


@helper
def _product(left: Floats2, right: Floats2, out: Floats2) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = 0.0
        for k in range(left.shape[1]):
            if left[i, k] != 0:
                for j in range(out.shape[1]):
                    out[i, j] += left[i, k] * right[k, j]


@kernel
def _exchange(
    columns: Columns,
    records: RecordPlaces,
    loadings: Floats2,
    precisions: Floats3,
    pattern: Indices,
    values: Floats,
    assemble: bool,
    bins: Indices,
    by_bin: Floats3,
    by_column: Floats2,
) -> None:
    """Add each record's B'PB to `values`, or read its part of C⁻¹ from there for the traces."""
    starts = records.slot_starts
    traits, size = precisions.shape[1], starts[-1]
    design, weighed = np.zeros((traits, size)), np.zeros((traits, size))
    spread, inverse = np.zeros((traits, size)), np.zeros((size, size))
    for record in range(len(pattern)):
        precision = precisions[pattern[record]]
        for trait in range(traits):
            for j in range(size):
                design[trait, j] = 0.0
        for column in range(len(columns.slot)):
            slot, row = columns.slot[column], columns.value_row[column]
            value = 1.0 if row < 0 else columns.values[row, record]
            for j in range(starts[slot + 1] - starts[slot]):
                design[columns.trait[column], starts[slot] + j] += value * loadings[column, j]
        if assemble:
            _product(precision, design, weighed)

        pair = 0
        for this in range(len(starts) - 1):
            for that in range(this + 1):
                a, b = this, that
                one, other = columns.first[a, record], columns.first[b, record]
                if records.position[one] < records.position[other]:
                    a, b, other = b, a, one
                same_level = columns.first[a, record] == other
                for i in range(starts[a + 1] - starts[a]):
                    for j in range(i + 1 if this == that else starts[b + 1] - starts[b]):
                        line, cell = (j, i) if same_level and j > i else (i, j)
                        place = records.places[record, pair] + line * records.stride[other] + cell
                        left, right = starts[a] + i, starts[b] + j
                        if assemble:
                            total = 0.0
                            for trait in range(traits):
                                total += design[trait, left] * weighed[trait, right]
                            # Two slots on one level meet on the diagonal from both sides.
                            twice = same_level and i == j and this != that
                            values[place] += 2 * total if twice else total
                        else:
                            inverse[left, right] = inverse[right, left] = values[place]
                pair += 1
        if assemble:
            continue

        _product(design, inverse, spread)
        _product(precision, spread, weighed)
        for i in range(traits):
            for j in range(traits):
                total = 0.0
                for k in range(size):
                    total += spread[i, k] * design[j, k]
                by_bin[bins[record], i, j] += total
        for column in range(len(columns.slot)):
            slot, row = columns.slot[column], columns.value_row[column]
            value = 1.0 if row < 0 else columns.values[row, record]
            for j in range(starts[slot + 1] - starts[slot]):
                by_column[column, j] += value * weighed[columns.trait[column], starts[slot] + j]
