"""Interweaving (Yu and Meng 2011): move a random effect together with its covariance matrix.

Given its effects, a variance over q levels can move by only a share of about sqrt(2 / q). With
u = Λf and f held instead, a row of Λ is the coefficients of a regression on the records, which is
much freer where the records say little of each level. The regression proposes, and the prior of
ΛΛ' decides.
"""

import numpy as np

from genevalcli.compiled import Floats2, Floats3, Indices, helper, inner
from genevalcli.engines.gibbs.covariances import Blocks, all_free, log_block_prior, log_scale_factor
from genevalcli.engines.gibbs.plan import State, Visits
from genevalcli.linalg.small import backward_in_place, cholesky_in_place, forward_in_place


@helper
def _deviation(state: State, equation: int) -> float:
    return state.effects[equation] - (state.expected[equation] if len(state.expected) else 0.0)


@helper
def _mix_rows(matrix: Floats2, width: int, row: int, changes: Floats2) -> None:
    """M becomes AMA', where A is the identity plus changes[0] in one row. It reads a triangle."""
    corner = 0.0
    for i in range(width):
        changes[1, i] = 0.0
        for j in range(width):
            changes[1, i] += changes[0, j] * matrix[max(i, j), min(i, j)]
        corner += changes[0, i] * changes[1, i]
    changes[1, row] += changes[1, row] + corner
    for i in range(width):
        matrix[i, row] = matrix[row, i] = matrix[max(i, row), min(i, row)] + changes[1, i]


@inner
def interweave(
    visits: Visits,
    term: int,
    pattern: Indices,
    precisions: Floats3,
    blocks: Blocks,
    block: int,
    state: State,
    generator: np.random.Generator,
    regressors: Floats2,
    work: Floats3,
) -> None:
    """Add multiples of a block's components to one of them. `work` holds five matrices."""
    index, size, members = blocks.matrix[block], blocks.size[block], blocks.members[block]
    matrix, width, residuals = state.matrices[index], visits.widths[term], state.residuals
    place = int(generator.random() * size)
    row, first, count, power = members[place], 0, size, 1
    if not all_free(blocks, block):  # Only a rescaling can leave entries held, and only at zero.
        first, count, power = place, 1, 0
        for i in range(size):
            power += blocks.free[block, place, i]
            if not blocks.free[block, place, i] and matrix[row, members[i]] != 0:
                return
    trait, shift = visits.traits[term, row], visits.value_shift[term] + row
    low, high = visits.term_starts[term], visits.term_starts[term + 1]
    start, stop = (
        visits.entry_starts[visits.group_starts[low]],
        visits.entry_starts[visits.group_starts[high]],
    )
    records, equations = visits.record[start:stop], visits.entry_equation[start:stop]
    values = visits.values[shift + start * width :]

    left, sides, changes, before = work[2], work[3], work[3], work[4]
    for i in range(count):
        own, component = regressors[i], members[first + i]
        for record in range(len(own)):
            own[record] = 0.0
        for at in range(len(records)):
            effect = _deviation(state, np.uint64(equations[at] + component))
            own[records[at]] += values[np.uint64(at * width)] * effect
        sides[1, i] = 0.0
        for other in range(residuals.shape[1]):
            total = 0.0
            for record in range(len(own)):
                weight = precisions[pattern[record], trait, other] * state.weights[record]
                total += weight * own[record] * residuals[record, other]
            sides[1, i] += total
        for j in range(i + 1):
            total = 0.0
            for record in range(len(own)):
                weight = precisions[pattern[record], trait, trait] * state.weights[record]
                total += weight * own[record] * regressors[j, record]
            left[i, j] = total

    cholesky_in_place(left, count)
    forward_in_place(left, sides, 1, count)
    for i in range(count):
        sides[1, i] += generator.standard_normal()
    backward_in_place(left, sides, 1, count)
    for i in range(width):
        changes[0, i] = 0.0
        for j in range(width):
            before[i, j] = matrix[i, j]
    for i in range(count):
        changes[0, members[first + i]] = sides[1, i]
    odds = power * np.log(abs(1 + changes[0, row])) - log_scale_factor(blocks, state.matrices)
    odds -= log_block_prior(blocks, block, matrix, work)
    _mix_rows(matrix, width, row, changes)
    odds += log_block_prior(blocks, block, matrix, work)
    # Where the records cannot tell the components apart, the odds are NaN.
    if not np.log(generator.random()) < odds + log_scale_factor(blocks, state.matrices):
        for i in range(width):
            for j in range(width):
                matrix[i, j] = before[i, j]
        return

    _mix_rows(state.squares[index], width, row, changes)
    for i in range(count):
        change = changes[0, members[first + i]]
        for record in range(len(residuals)):
            residuals[record, trait] -= change * regressors[i, record]
    for visit in range(low, high):
        equation, total = visits.equation[np.uint64(visit)], 0.0
        for i in range(width):
            total += changes[0, i] * _deviation(state, np.uint64(equation + i))
        state.effects[np.uint64(equation + row)] += total
