"""The equations solved by conjugate gradients, iterating on the data."""

from collections.abc import Callable, Iterator
from copy import copy
from itertools import product

import numpy as np

from genevalcli.checkpoints import NO_CHECKPOINTS, Checkpoints
from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.equations.design import multiply_blocks
from genevalcli.equations.parts import Part
from genevalcli.equations.system import System
from genevalcli.linalg.conjugate_gradients import Solution, conjugate_gradients
from genevalcli.model.form import Column, RandomTerm, Term

# The largest error allowed in any breeding value, in genetic SDs.
ERROR_BOUND = 1e-4
MAX_ITERATIONS = 20_000


class IterativeSolver:
    """Solves Cx = b for one model, whatever its variances. Vectors are in the model's order.

    With a `part`, the system is that of `part.model`, and every rank makes the same calls. A right
    side is then the rank's own sum over its records and rows, and a solution holds the rank's
    levels. The work is done on the threads granted to the caller: one, in a thread of its own.
    """

    def __init__(self, system: System, part: Part | None = None) -> None:
        widest = max(map(_largest_variance, system.model.random), default=1.0)
        # An effect's error is at most its standard error times the error's energy norm, and the
        # standard error is at most the effect's prior SD.
        self.tolerance = ERROR_BOUND / np.sqrt(widest)
        self.update(system)

    def update(self, system: System) -> None:
        """Take new variances, weights, column values or patterns. The slots must be the same."""
        self.system = system
        self._inverses = [
            np.linalg.inv(block) if block.shape[1] > 1 else 1 / block for block in _blocks(system)
        ]

    def twin(self) -> "IterativeSolver":
        """A solver that another thread may update and use, sharing what never changes."""
        return copy(self)

    def solve(
        self,
        right_side: Floats,
        start: Floats | None = None,
        *,
        tolerance: float | None = None,
        max_iterations: int = MAX_ITERATIONS,
        report: Callable[[int, float], None] = lambda *_: None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> Solution:
        """Solve until sqrt(e'Ce) is below `tolerance`, where e is the error.

        No combination of effects is then out by more than `tolerance` times its standard error.
        By default no random effect is out by more than ERROR_BOUND SDs.
        """
        system, design = self.system, self.system.design
        levels = np.arange(max(term.levels for term in design.terms), dtype=np.uint32)
        result = np.empty(design.size)

        def precondition(vector: Floats) -> Floats:
            for term, inverse in enumerate(self._inverses):
                multiply_blocks(
                    inverse, levels, design.block(vector, term), design.block(result, term)
                )
            return result

        solution = conjugate_gradients(
            system.multiply,
            precondition,
            right_side if start is None else right_side - system.multiply(start),
            tolerance=tolerance or self.tolerance,
            max_iterations=max_iterations,
            report=report,
            checkpoints=checkpoints,
        )
        if start is not None:
            solution.values[:] += start
        return solution

    def solve_several(
        self,
        right_sides: Floats2,
        starts: Floats2 | None = None,
        *,
        tolerance: float | None = None,
        max_iterations: int = MAX_ITERATIONS,
    ) -> list[Solution]:
        """As `solve`, for each row."""
        return [
            self.solve(
                side,
                None if starts is None else starts[at],
                tolerance=tolerance,
                max_iterations=max_iterations,
            )
            for at, side in enumerate(right_sides)
        ]


def _largest_variance(term: RandomTerm) -> float:
    mapping = term.mapping
    variances = term.relationship.variances if mapping is None else np.sum(mapping**2, axis=1)
    return max(float(variances.max()), 1.0)


def _meeting_columns(term: Term) -> Iterator[tuple[Column, Column]]:
    """The pairs of columns that can name one level on one record."""
    by_slot: list[list[Column]] = [[] for _ in term.slots]
    for column in term.columns:
        by_slot[column.slot].append(column)
    apart = isinstance(term, RandomTerm) and term.mapping is not None
    for columns in by_slot if apart else [term.columns]:
        yield from product(columns, repeat=2)


def _blocks(system: System) -> list[Floats3]:
    """The diagonal blocks of C, one for each level."""
    model = system.model
    blocks = []
    for term, loading in zip(model.terms, system.loadings, strict=True):
        block = np.zeros((term.levels, term.width, term.width))
        for this, that in _meeting_columns(term):
            weights = system.precisions[:, this.trait, that.trait][model.residual.pattern]
            for values in (this.values, that.values):
                weights = weights if values is None else weights * values
            if this.slot != that.slot:
                weights = weights * (term.slots[this.slot] == term.slots[that.slot])
            sums = np.bincount(term.slots[this.slot], weights, term.levels)
            block[:, this.component, that.component] += sums
        blocks.append(np.einsum("ca,lcd,db->lab", loading, block, loading, optimize=True).copy())

    for block, fixed in zip(blocks, model.fixed, strict=False):
        free = ~fixed.pinned
        block[:] = np.where(free[:, :, None] & free[:, None, :], block, np.eye(fixed.width))
    for index, random in system.random_terms():
        diagonal = random.relationship.precision_diagonal
        blocks[index] += diagonal[:, None, None] * np.eye(random.width)
    return blocks
