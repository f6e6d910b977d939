"""Fixed effects: a well-conditioned set of independent equations, and how to report them.

Inside, each trait's largest class keeps all its levels and carries the mean, and covariates are
centred and made orthonormal. Users read a mean, differences from each class's first level, and
slopes in their own units.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.compiled import Flags, Floats, Floats2, Longs
from genevalcli.errors import listing
from genevalcli.linalg.rank import LeastSquares
from genevalcli.model.form import Column, FixedReport, FixedTerm
from genevalcli.model.levels import Levels, class_levels
from genevalcli.model.records import Records, TermUse

MEAN = "mean"
# A covariate with less than this share of its size left by the earlier ones adds nothing.
COLLINEAR = 1e-7


@dataclass(frozen=True)
class _Class:
    name: str
    levels: Levels
    traits: list[int]


@dataclass(frozen=True)
class TraitDesign:
    """One trait's fixed design: its classes' levels side by side, then its covariates."""

    rows: Flags
    classes: list[_Class]
    covariates: list[str]
    basis: Floats2  # orthonormal covariates, on the trait's rows
    to_basis: Floats2  # upper triangular: basis = centred covariates @ to_basis
    centres: Floats
    counts: Longs  # records in each column
    least_squares: LeastSquares

    @property
    def starts(self) -> list[int]:
        return np.cumsum([0, *(len(one.levels.labels) for one in self.classes)]).tolist()


@dataclass(frozen=True)
class FixedEffects:
    terms: list[FixedTerm]
    report: FixedReport
    labels: pa.Table  # effect, level and trait of each row of the report
    log_determinant_shift: float  # what log|X'V⁻¹X| gains with covariates in the user's units
    warnings: list[str]


def trait_designs(records: Records, uses: Sequence[TermUse]) -> list[TraitDesign]:
    observed = records.observed
    classes = [
        _Class(use.name, class_levels(records, use), use.traits) for use in uses if not use.numeric
    ]
    unclassed = [t for t in range(observed.shape[1]) if not any(t in c.traits for c in classes)]
    if unclassed:
        one_level = Levels(np.zeros(len(observed), np.uint32), pa.array([""]))
        classes.append(_Class(MEAN, one_level, unclassed))
    values = {use.name: records.table.numbers(use.columns[0]) for use in uses if use.numeric}

    designs: list[TraitDesign] = []
    for trait, rows in enumerate(observed.T):
        own = [one for one in classes if trait in one.traits]
        covariates = [use.name for use in uses if use.numeric and trait in use.traits]
        alike = (
            design
            for design in designs
            if (list(map(id, design.classes)), design.covariates)
            == (list(map(id, own)), covariates)
            and np.array_equal(design.rows, rows)
        )
        designs.append(
            next(alike, None) or _design(rows, own, {name: values[name] for name in covariates})
        )
    return designs


def _design(rows: Flags, classes: list[_Class], covariates: dict[str, Floats]) -> TraitDesign:
    count = int(rows.sum())
    sizes = [len(one.levels.labels) for one in classes]
    starts = np.cumsum([0, *sizes])
    size = starts[-1] + len(covariates)
    indices = np.empty((count, len(classes) + len(covariates)), np.int32)
    for place, one in enumerate(classes):
        indices[:, place] = starts[place] + one.levels.of_record[rows]
    indices[:, len(classes) :] = np.arange(starts[-1], size)
    counts = np.bincount(indices.ravel(), minlength=size)

    # Every class sums to the mean, so all but one give up a level: the one that is best known.
    excluded = np.zeros(size, bool)
    by_class = np.split(counts, starts[1:])[:-1]
    anchor = int(np.argmax([np.count_nonzero(one) for one in by_class]))
    for place, tally in enumerate(by_class):
        excluded[starts[place] + tally.argmax()] = place != anchor
    is_covariate = np.arange(size) >= starts[-1]

    raw = np.array([values[rows] for values in covariates.values()]).reshape(-1, count)
    centres = raw.mean(axis=1)
    values = np.ones(indices.shape)
    while True:
        basis, to_basis = _orthonormal(raw, centres, excluded[is_covariate])
        values[:, len(classes) :] = basis.T
        row_starts = np.arange(0, indices.size + 1, indices.shape[1], np.int32)
        matrix = sp.csr_array((values.ravel(), indices.ravel(), row_starts), shape=(count, size))
        least_squares = LeastSquares(matrix, excluded, is_covariate)
        # A covariate that the classes explain must not stay mixed into the later ones.
        aliased = least_squares.dependent & is_covariate & ~excluded
        if not aliased.any():
            names = list(covariates)
            return TraitDesign(
                rows, classes, names, basis, to_basis, centres, counts, least_squares
            )
        excluded[aliased.argmax()] = True


def _orthonormal(raw: Floats2, centres: Floats, skipped: Flags) -> tuple[Floats2, Floats2]:
    """Gram-Schmidt on the rows of `raw`, leaving zeros for the skipped and the collinear."""
    basis, to_basis = raw - centres[:, None], np.eye(len(raw))
    for j, vector in enumerate(basis):
        size = max(np.sqrt(np.mean(vector**2)), 1e-6 * abs(centres[j]))
        for _ in range(2 if j else 0):  # The second pass removes the rounding of the first.
            overlap = basis[:j] @ vector / len(vector)
            vector -= overlap @ basis[:j]
            to_basis[:, j] -= to_basis[:, :j] @ overlap
        left = np.sqrt(np.mean(vector**2))
        scale = 0.0 if skipped[j] or left <= COLLINEAR * size else 1 / left
        vector *= scale
        to_basis[:, j] *= scale
    return basis, to_basis


def fixed_effects(
    designs: list[TraitDesign], traits: list[str], means: Floats, scales: Floats
) -> FixedEffects:
    terms, equations = _terms(designs)
    size = sum(term.levels * term.width for term in terms)
    matrices, offsets, labels, warnings = [], [], [], []
    for trait, design in enumerate(designs):
        matrix, label = _report(design)
        placing = sp.csr_array(
            (np.ones(matrix.shape[1]), (np.arange(matrix.shape[1]), equations[trait])),
            shape=(matrix.shape[1], size),
        )
        matrices.append(scales[trait] * matrix @ placing)
        offsets.append(means[trait] * (np.arange(len(label)) == 0))
        labels.append(label.append_column("trait", pa.repeat(traits[trait], len(label))))
        warnings += _confounding(design, traits[trait])
    slopes = np.concatenate([np.diag(design.to_basis) for design in designs])
    return FixedEffects(
        terms=terms,
        report=FixedReport(sp.vstack(matrices, format="csr"), np.concatenate(offsets)),
        labels=pa.concat_tables(labels),
        log_determinant_shift=-2 * float(np.log(slopes[slopes > 0]).sum()),
        warnings=warnings,
    )


def _terms(designs: list[TraitDesign]) -> tuple[list[FixedTerm], list[Longs]]:
    """The terms, and for each trait the equation of each column of its design."""
    equations = [np.zeros(len(design.counts), np.int64) for design in designs]
    terms, first = [], 0
    for one in {id(one): one for design in designs for one in design.classes}.values():
        levels, width = len(one.levels.labels), len(one.traits)
        pinned = np.zeros((levels, width), bool)
        for component, trait in enumerate(one.traits):
            design = designs[trait]
            start = design.starts[list(map(id, design.classes)).index(id(one))]
            pinned[:, component] = design.least_squares.dependent[start : start + levels]
            equations[trait][start : start + levels] = first + component + width * np.arange(levels)
        columns = [Column(0, component, trait) for component, trait in enumerate(one.traits)]
        terms.append(FixedTerm(one.name, levels, width, [one.levels.of_record], columns, pinned))
        first += levels * width

    columns, dependent = [], []
    for trait, design in enumerate(designs):
        for index, vector in enumerate(design.basis, design.starts[-1]):
            values = np.zeros(len(design.rows))
            values[design.rows] = vector
            equations[trait][index] = first + len(columns)
            columns.append(Column(0, len(columns), trait, values))
            dependent.append(design.least_squares.dependent[index])
    if columns:
        slot = np.zeros(len(designs[0].rows), np.uint32)
        terms.append(
            FixedTerm("covariates", 1, len(columns), [slot], columns, np.array([dependent]))
        )
    return terms, equations


def _zeroed(design: TraitDesign, place: int) -> Longs:
    """The levels of a class that have records but no equation."""
    span = slice(*design.starts[place : place + 2])
    return np.flatnonzero(design.least_squares.dependent[span] & (design.counts[span] > 0))


def _report(design: TraitDesign) -> tuple[sp.csr_array, pa.Table]:
    """Rows for the mean, each level and each covariate, over the columns of a trait's design."""
    size, starts = len(design.counts), design.starts
    free = sp.diags_array(1.0 * ~design.least_squares.dependent, format="csr")
    mean = np.zeros(size)
    mean[starts[-1] :] = -design.centres @ design.to_basis
    blocks, effects, levels = [], [pa.array([MEAN])], [pa.nulls(1, pa.string())]
    for place, one in enumerate(design.classes):
        present = np.flatnonzero(design.counts[starts[place] : starts[place + 1]])
        zeroed = _zeroed(design, place)
        reference = starts[place] + (zeroed[0] if len(zeroed) > 1 else present[0])
        mean[reference] = 1
        if one.name != MEAN:
            blocks.append(free[starts[place] + present] - free[np.full(len(present), reference)])
            effects.append(pa.repeat(one.name, len(present)))
            levels.append(one.levels.labels.take(present))
    blocks.append(sp.csr_array(design.to_basis) @ free[starts[-1] :])
    effects.append(pa.array(design.covariates, pa.string()))
    levels.append(pa.nulls(len(design.covariates), pa.string()))
    matrix = sp.vstack([sp.csr_array(mean[None]) @ free, *blocks], format="csr")
    return matrix, pa.table(
        {"effect": pa.concat_arrays(effects), "level": pa.concat_arrays(levels)}
    )


def _confounding(design: TraitDesign, trait: str) -> list[str]:
    found = [
        f"{one.name} ({listing(one.levels.labels.take(zeroed[:20]).to_pylist(), len(zeroed))})"
        for place, one in enumerate(design.classes)
        if len(zeroed := _zeroed(design, place)) > 1
    ]
    slopes = design.least_squares.dependent[design.starts[-1] :]
    found += [name for name, aliased in zip(design.covariates, slopes, strict=True) if aliased]
    if not found:
        return []
    return [
        f"For {trait}, these fixed effects depend on others and were set to 0: {'; '.join(found)}. "
        "Breeding values and variances are not affected."
    ]
