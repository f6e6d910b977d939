"""The equations solved by conjugate gradients, iterating on the data."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from genevalcli.checkpoints import Checkpoints
from genevalcli.compiled import Floats, Floats3
from genevalcli.equations.design import multiply_blocks
from genevalcli.equations.system import System
from genevalcli.linalg.conjugate_gradients import Solution, conjugate_gradients
from genevalcli.model.form import Column, RandomTerm, Term

# The largest error allowed in any breeding value, in genetic SDs.
ERROR_BOUND = 1e-4


def solve_iteratively(
    system: System,
    max_iterations: int,
    report: Callable[[int, float], None],
    checkpoints: Checkpoints,
) -> Solution:
    """Solve until no random effect can be further than ERROR_BOUND SDs from its solution.

    An effect's error is at most its standard error times the error's energy norm, and the
    standard error is at most the effect's prior SD.
    """
    model, design = system.model, system.design
    inverses = [
        np.linalg.inv(block) if block.shape[1] > 1 else 1 / block for block in _blocks(system)
    ]
    levels = np.arange(max(term.levels for term in design.terms), dtype=np.uint32)
    result = np.empty(design.size)

    def precondition(vector: Floats) -> Floats:
        for term, inverse in enumerate(inverses):
            multiply_blocks(inverse, levels, design.block(vector, term), design.block(result, term))
        return result

    widest = max(map(_largest_variance, model.random), default=1.0)
    return conjugate_gradients(
        system.multiply,
        precondition,
        system.right_side(model.response),
        tolerance=ERROR_BOUND / np.sqrt(widest),
        max_iterations=max_iterations,
        report=report,
        checkpoints=checkpoints,
    )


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
