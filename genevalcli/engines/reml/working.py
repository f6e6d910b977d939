"""The working variables F = (∂V/∂θ) Py, one for each parameter, and the sums made from them."""

from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Indices, Longs, Longs2, helper, kernel
from genevalcli.engines.reml.parameters import Parameters
from genevalcli.equations.design import Columns, Design
from genevalcli.equations.system import System
from genevalcli.linalg.lapack import PLAIN, TRANSPOSED, dgemm
from genevalcli.linalg.schedule import spread
from genevalcli.linalg.small import add_row, short_loops
from genevalcli.linalg.symbolic import offsets
from genevalcli.model.form import Model

# Records whose variables are held at once.
RUN = 256


class Recipe(NamedTuple):
    """What each parameter's variable adds to each trait of a record."""

    random: Longs2  # a column of the design, the parameter, and a component of K Z'Py
    residual: Longs2  # class by class: the trait, the parameter, and a trait of Py
    class_starts: Longs
    class_of: Longs  # by pattern


class Sums(NamedTuple):
    total: Floats2  # F'R⁻¹F
    sides: Floats2  # Λ'W'R⁻¹F, by equation and parameter
    squares: Floats  # F'Py, which is twice the data's part of the score


class WorkingVariables:
    def __init__(self, model: Model, design: Design, parameters: Parameters) -> None:
        self._count, columns = len(parameters), design.columns
        self._term_of = design.slot_term[columns.slot]
        random, residual = [], []
        counts = np.zeros(len(model.residual.covariances), np.int64)
        for block in parameters.blocks:
            own = self._term_of == len(model.fixed) + block.index
            for parameter, row, other in np.argwhere(block.directions):
                parameter += block.span.start
                if block.index < len(model.random):
                    reached = np.flatnonzero(own & (columns.component == row))
                    random += [(column, parameter, other) for column in reached]
                else:
                    residual.append((row, parameter, other))
                    counts[block.index - len(model.random)] += 1
        self._recipe = Recipe(
            np.array(random, np.int64).reshape(-1, 3),
            np.array(residual, np.int64).reshape(-1, 3),
            offsets(counts),
            model.residual.covariance_of.astype(np.int64),
        )

    def sums(self, system: System, related: Floats, weighed: Floats2, threads: int = 1) -> Sums:
        """From K Z'Py, by equation, and Py."""
        design, count = system.design, self._count
        columns = design.columns
        loadings = np.zeros((len(columns.slot), max(map(len, system.loadings))))
        for row, term, component in zip(loadings, self._term_of, columns.component, strict=True):
            row[: len(system.loadings[term])] = system.loadings[term][component]
        whitening = np.ascontiguousarray(system.whitening)
        given = columns, self._recipe, loadings, whitening, system.model.residual.pattern
        # Each part has its own copy of the sides, so more than two would cost too much memory.
        cuts = np.linspace(0, len(weighed), min(threads, 2) + 1).astype(int)

        def run(part: int) -> Sums:
            sums = Sums(np.zeros((count, count)), np.zeros((design.size, count)), np.zeros(count))
            if count:
                _add_records(
                    *given,
                    related,
                    weighed,
                    cuts[part],
                    cuts[part + 1],
                    *sums[:2],
                    sums.squares[None],
                )
            return sums

        sums, *others = spread(run, range(len(cuts) - 1), threads)
        for other in others:
            for total, part in zip(sums, other, strict=True):
                total += part
        sums.sides[design.pinned] = 0
        return sums


@helper
def _clear(rows: Floats2) -> None:
    for at in range(rows.size):
        rows.flat[at] = 0.0


@kernel
def _add_records(
    columns: Columns,
    recipe: Recipe,
    loadings: Floats2,
    whitening: Floats3,
    pattern: Indices,
    related: Floats,
    weighed: Floats2,
    begin: int,
    end: int,
    total: Floats2,
    sides: Floats2,
    squares: Floats2,
) -> None:
    short_loops()
    traits, count, index = weighed.shape[1], len(total), np.uint64
    plain, white = np.zeros((traits, count)), np.zeros((RUN * traits, count))
    values = np.zeros(len(columns.slot))
    for record in range(begin, end):
        kind, line = pattern[record], (record - begin) % RUN * traits
        for column in range(len(values)):
            row = columns.value_row[column]
            values[column] = 1.0 if row < 0 else columns.values[row, record]
        for entry in range(len(recipe.random)):
            column = index(recipe.random[entry, 0])
            level = columns.first[index(columns.slot[column]), record]
            plain[index(columns.trait[column]), index(recipe.random[entry, 1])] += (
                values[column] * related[index(level + recipe.random[entry, 2])]
            )
        own = recipe.class_of[kind]
        for entry in range(index(recipe.class_starts[own]), index(recipe.class_starts[own + 1])):
            plain[index(recipe.residual[entry, 0]), index(recipe.residual[entry, 1])] += weighed[
                record, index(recipe.residual[entry, 2])
            ]

        for i in range(traits):
            add_row(squares, 0, weighed[record, i], plain, i)
            for j in range(traits):
                if whitening[kind, i, j] != 0:
                    add_row(white, line + i, whitening[kind, i, j], plain, j)
        _clear(plain)
        for j in range(traits):
            for i in range(traits):
                if whitening[kind, i, j] != 0:
                    add_row(plain, j, whitening[kind, i, j], white, line + i)
        for column in range(len(values)):
            level = columns.first[index(columns.slot[column]), record]
            for j in range(loadings.shape[1]):
                if loadings[column, j] != 0:
                    scale = values[column] * loadings[column, j]
                    add_row(sides, level + j, scale, plain, columns.trait[column])
        _clear(plain)
        if line + traits == len(white) or record == end - 1:
            dgemm(
                PLAIN, TRANSPOSED, count, count, line + traits,
                1.0, white, count, white, count, 1.0, total, count,
            )  # fmt: skip
            _clear(white)
