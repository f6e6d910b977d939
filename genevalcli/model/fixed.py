"""The fixed terms of all traits, and how they are reported.

Users read a mean, differences from each class's first level, and slopes in their own units.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from genevalcli.compiled import Floats, Longs
from genevalcli.errors import listing
from genevalcli.model.fixed_design import SlopeBlock, TraitDesign
from genevalcli.model.fixed_settings import MEAN, FixedClass, Slopes
from genevalcli.model.form import Column, FixedReport, FixedTerm


@dataclass(frozen=True)
class FixedEffects:
    terms: list[FixedTerm]
    designs: list[TraitDesign]
    equations: list[Longs]  # by trait: the equation of each column of its design
    report: FixedReport
    labels: pa.Table  # effect, level and trait of each row of the report
    warnings: list[str]


def fixed_effects(
    designs: list[TraitDesign], traits: list[str], means: Floats, scales: Floats
) -> FixedEffects:
    terms, equations = _terms(designs)
    size = sum(term.levels * term.width for term in terms)
    matrices, offsets, labels, warnings = [], [], [], []
    for trait, design in enumerate(designs):
        matrix, label = _report(design)
        matrices.append(scales[trait] * matrix @ sp.eye_array(size, format="csr")[equations[trait]])
        offsets.append(means[trait] * (np.arange(len(label)) == 0))
        labels.append(label.append_column("trait", pa.repeat(traits[trait], len(label))))
        warnings += _confounding(design, traits[trait])
    report = FixedReport(sp.vstack(matrices, format="csr"), np.concatenate(offsets))
    return FixedEffects(terms, designs, equations, report, pa.concat_tables(labels), warnings)


def _terms(designs: list[TraitDesign]) -> tuple[list[FixedTerm], list[Longs]]:
    """A term for each class, one for each nested covariate, and one for all plain covariates."""
    # By the class that gives a term's levels: each component's trait, design columns and values.
    components: dict[FixedClass | None, list[tuple[int, Longs, Floats | None]]] = {}
    for trait, design in enumerate(designs):
        for start, one in zip(design.starts, design.classes, strict=False):
            components.setdefault(one, []).append(
                (trait, start + np.arange(len(one.levels.labels)), None)
            )
    for trait, design in enumerate(designs):
        for block in design.blocks:
            for places, values in zip(block.columns.T, block.basis, strict=True):
                components.setdefault(block.within, []).append((trait, places, values))

    equations = [np.zeros(len(design.counts), np.int64) for design in designs]
    terms, first = [], 0
    for owner, parts in components.items():
        levels, width = len(parts[0][1]), len(parts)
        for component, (trait, places, _) in enumerate(parts):
            equations[trait][places] = first + component + width * np.arange(levels)
        slot = owner.levels.of_record if owner else np.zeros(len(designs[0].rows), np.uint32)
        columns = [Column(0, at, trait, values) for at, (trait, _, values) in enumerate(parts)]
        pinned = np.column_stack([~designs[trait].free[places] for trait, places, _ in parts])
        terms.append(
            FixedTerm(owner.name if owner else "covariates", levels, width, [slot], columns, pinned)
        )
        first += levels * width
    return terms, equations


def _zeroed(design: TraitDesign, columns: Longs) -> Longs:
    """The places among some columns that have records but no equation."""
    return np.flatnonzero(~design.free[columns] & (design.counts[columns] > 0))


def class_columns(design: TraitDesign) -> list[tuple[FixedClass, Longs]]:
    starts = design.starts
    return [(one, np.arange(*starts[at : at + 2])) for at, one in enumerate(design.classes)]


def slope_columns(design: TraitDesign) -> list[tuple[Slopes, Longs]]:
    """Each covariate's columns, by level and function."""

    def split(block: SlopeBlock) -> list[Longs]:
        return np.hsplit(block.columns, np.cumsum([len(one.labels) for one in block.slopes])[:-1])

    return [
        pair for block in design.blocks for pair in zip(block.slopes, split(block), strict=True)
    ]


def _slope_labels(slopes: Slopes) -> pa.Array:
    labels = pa.array(slopes.labels, pa.string())
    if not slopes.within:
        return labels
    levels = slopes.within.levels.labels
    level, function = np.divmod(np.arange(len(levels) * len(labels)), len(labels))
    return pc.binary_join_element_wise(
        levels.take(level), labels.take(function), " ", null_handling="skip"
    )


def _report(design: TraitDesign) -> tuple[sp.csr_array, pa.Table]:
    """Rows for the mean, each level and each slope, over the columns of a trait's design."""
    user = design.to_user
    mean = user[[0]]
    blocks, effects, levels = [], [pa.array([MEAN])], [pa.nulls(1, pa.string())]
    for one, columns in class_columns(design):
        present, zeroed = np.flatnonzero(design.counts[columns]), _zeroed(design, columns)
        reference = 1 + columns[zeroed[0] if len(zeroed) > 1 else present[0]]
        mean = mean + user[[reference]]
        if one.name != MEAN:
            blocks.append(user[1 + columns[present]] - user[np.full(len(present), reference)])
            effects.append(pa.repeat(one.name, len(present)))
            levels.append(one.levels.labels.take(present))
    for slopes, columns in slope_columns(design):
        present = np.flatnonzero(design.counts[columns.ravel()])
        blocks.append(user[1 + columns.ravel()[present]])
        effects.append(pa.repeat(slopes.name, len(present)))
        levels.append(_slope_labels(slopes).take(present))
    labels = pa.table({"effect": pa.concat_arrays(effects), "level": pa.concat_arrays(levels)})
    return sp.vstack([mean, *blocks], format="csr"), labels


def _confounding(design: TraitDesign, trait: str) -> list[str]:
    """Name what was set to zero, and the effects that it depends on."""
    terms = [(one.name, columns, one.levels.labels, 1) for one, columns in class_columns(design)]
    terms += [
        (one.name, columns.ravel(), _slope_labels(one), 0) for one, columns in slope_columns(design)
    ]
    found = []
    for name, columns, labels, expected in terms:
        zeroed = _zeroed(design, columns)
        if len(zeroed) <= expected:
            continue
        # One mix of the zeroed columns shows every term that helps to explain them.
        mix = np.zeros(len(design.counts) + 1)
        mix[1 + columns[zeroed]] = np.random.default_rng(0).uniform(1, 2, len(zeroed))
        matrix = design.working_matrix()
        explained = design.to_working @ design.least_squares.solve(
            matrix @ mix - np.mean(matrix @ mix)
        )
        parts = {
            other: np.std(matrix[:, 1 + places] @ explained[1 + places])
            for other, places, *_ in terms
        }
        partners = [
            one
            for one, size in parts.items()
            if one != name and size > 1e-6 * np.std(matrix @ mix) > 0
        ]
        shown = [label for label in labels.take(zeroed[:20]).to_pylist() if label]
        which = f"{name} ({listing(shown, len(zeroed))})" if shown else name
        found.append(f"{which} with {' and '.join(partners) or 'the mean or itself'}")
    if not found:
        return []
    return [
        f"For {trait}, these fixed effects are confounded, and the first named were set to 0: "
        f"{'; '.join(found)}. Breeding values and variances are not affected."
    ]
