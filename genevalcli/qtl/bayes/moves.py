"""The sampler's rounds: births and deaths (Green 1995), moves along the map, and Gibbs steps.

Labels are exchangeable, so a move that picks a locus first makes it the last.
"""

import numpy as np

from genevalcli.compiled import Floats2, inner, kernel
from genevalcli.linalg.small import short_loops
from genevalcli.qtl.bayes.form import Line, State, Target, Work
from genevalcli.qtl.bayes.weighing import (
    COEFFICIENTS,
    DEVIATES,
    cell_at,
    dot,
    factorise,
    from_deviates,
    leave_residuals,
    to_deviates,
    weigh,
    weigh_absence,
)

MOVES = ("birth", "death", "shift", "leap")
BIRTH, DEATH, SHIFT, LEAP = range(len(MOVES))
JUMPS, LEAPS = 8, 2  # in a round
# The SD of a shift is log-uniform between these, in cM, to suit peaks of any width.
SHORTEST, LONGEST = 0.5, 30.0
# The columns of a draw, which the loci's positions follow.
COUNT, VARIANCE, EXPLAINED, POSITIONS = range(4)


@inner
def _log_offer(line: Line, target: Target, position: float) -> float:
    """The density that proposes a position, over its prior."""
    cell, edges = cell_at(line.edges, position), line.edges
    chance = target.offers[cell + 1] - target.offers[cell]
    return np.log(chance * edges[len(edges) - 1] / (edges[cell + 1] - edges[cell]))


@inner
def _enter(line: Line, target: Target, state: State, locus: int) -> None:
    """Make a locus's columns from its position and genotypes."""
    effects, genotypes = len(target.precisions), state.genotypes[locus]
    state.cells[locus] = cell_at(line.edges, state.positions[locus])
    for effect in range(effects):
        row = target.fixed + effects * locus + effect
        column = state.columns[row]
        for i in range(len(column)):
            column[i] = target.coding[genotypes[i], effect]
        for other in range(target.fixed + effects * state.count[0]):
            product = dot(column, state.columns[other])
            state.products[row, other] = state.products[other, row] = product
        state.totals[row] = dot(column, target.response)


@inner
def _make_last(line: Line, target: Target, state: State, locus: int) -> None:
    short_loops()
    effects, last = len(target.precisions), state.count[0] - 1
    if locus == last:
        return
    positions, genotypes, values = state.positions, state.genotypes, state.coefficients
    positions[locus], positions[last] = positions[last], positions[locus]
    for i in range(genotypes.shape[1]):
        genotypes[locus, i], genotypes[last, i] = genotypes[last, i], genotypes[locus, i]
    for row in range(target.fixed, target.fixed + effects):
        one, other = row + effects * locus, row + effects * last
        values[one], values[other] = values[other], values[one]
    _enter(line, target, state, locus)
    _enter(line, target, state, last)


@inner
def _move(
    line: Line, target: Target, state: State, work: Work, generator: np.random.Generator, kind: int
) -> None:
    short_loops()
    effects, count = len(target.precisions), state.count[0]
    others = count - (kind != BIRTH)
    size, position = target.fixed + effects * others, 0.0
    if kind != BIRTH:
        _make_last(line, target, state, int(generator.random() * count))
    factorise(target, state, work, size)
    # With this, a locus's weight is on the scale of its absence.
    rate = np.log(target.expected / (others + 1))

    if kind == BIRTH:
        to_deviates(state, work, size)
        before = weigh_absence(target, state, work, size)
    else:
        position = state.positions[others]
        before = weigh(line, target, state, work, others, position) + rate
        before -= _log_offer(line, target, position) * (kind != SHIFT)

    after = -np.inf
    if kind == DEATH:
        after = weigh_absence(target, state, work, size)
    else:
        if kind == SHIFT:
            spread = SHORTEST * np.exp(np.log(LONGEST / SHORTEST) * generator.random())
            position += spread * generator.standard_normal()
        else:
            cell = cell_at(target.offers, generator.random())
            width = line.edges[cell + 1] - line.edges[cell]
            position = line.edges[cell] + width * generator.random()
            # Where only the extremes are typed, the approximation overstates all large effects
            # alike. Half the leaps therefore keep the deviates' sizes.
            deviates, kept = work.vectors[DEVIATES], kind == LEAP and generator.random() < 0.5
            for row in range(size, size + effects):
                fresh = generator.standard_normal()
                deviates[row] = np.copysign(deviates[row], fresh) if kept else fresh
        if 0 <= position < line.edges[len(line.edges) - 1]:
            after = weigh(line, target, state, work, others, position) + rate
            after -= _log_offer(line, target, position) * (kind != SHIFT)

    accepted = np.log(generator.random()) < after - before or count < target.fewest
    state.moves[kind] += 1
    if accepted:
        state.moves[len(MOVES) + kind] += 1
        state.count[0] = others + (kind != DEATH)
        state.positions[others] = position
        for row in range(target.fixed + effects * state.count[0]):
            state.coefficients[row] = work.vectors[COEFFICIENTS, row]
    if state.count[0] > others and (accepted or kind == SHIFT):
        chances, genotypes = work.chances[int(accepted)], state.genotypes[others]
        for i in range(len(genotypes)):
            first, second = chances[0, i], chances[0, i] + chances[1, i]
            point = generator.random() * (second + chances[2, i] if len(chances) == 3 else second)
            genotypes[i] = int(point > first) + int(point > second)
        _enter(line, target, state, others)


@inner
def _draw_coefficients(
    target: Target, state: State, work: Work, generator: np.random.Generator
) -> float:
    """All together. Returns the residual sum of squares."""
    short_loops()
    size = target.fixed + len(target.precisions) * state.count[0]
    factorise(target, state, work, size)
    for row in range(size):
        work.vectors[DEVIATES, row] = generator.standard_normal()
    from_deviates(work, size)
    for row in range(size):
        state.coefficients[row] = work.vectors[COEFFICIENTS, row]
    leave_residuals(target, state, work, size)
    return dot(work.residuals, work.residuals)


@inner
def _explained(target: Target, state: State, size: int) -> float:
    """The variance of the loci's joint effect, about the fixed effects."""
    short_loops()
    squares = 0.0
    for row in range(size):
        product = 0.0
        for column in range(target.fixed, size):
            product += state.products[row, column] * state.coefficients[column]
        squares += product * (-product if row < target.fixed else state.coefficients[row])
    return max(squares, 0.0) / max(len(target.response) - target.fixed, 1)


@kernel
def advance(
    line: Line, target: Target, state: State, work: Work, generator: np.random.Generator,
    chi_squares: Floats2, draws: Floats2, coefficients: Floats2,
) -> None:  # fmt: skip
    """Make a round for each of a draw's `chi_squares`, which give the residual variance.

    The target's fewest loci are either none or its most.
    """
    short_loops()
    effects, jumps = len(target.precisions), JUMPS * (target.fewest < target.most)
    for draw in range(len(draws)):
        for chi_square in chi_squares[draw]:
            turn = 0
            # Jumps come first, since they change how many shifts there are: one for each locus.
            while turn < jumps + LEAPS + state.count[0]:
                count, kind = state.count[0], SHIFT if turn >= jumps + LEAPS else LEAP
                if count < target.fewest:  # Only at the start.
                    kind = BIRTH
                elif turn < jumps:
                    kind = BIRTH if generator.random() < 0.5 else DEATH
                if (count < target.most) if kind == BIRTH else count > 0:
                    _move(line, target, state, work, generator, kind)
                turn += 1
            squares = _draw_coefficients(target, state, work, generator)
            state.variance[0] = (squares + target.prior_squares) / chi_square
        count, size = state.count[0], target.fixed + effects * state.count[0]
        draws[draw, COUNT], draws[draw, VARIANCE] = count, state.variance[0]
        draws[draw, EXPLAINED] = _explained(target, state, size)
        for locus in range(count):
            draws[draw, POSITIONS + locus] = state.positions[locus]
        for row in range(size):
            coefficients[draw, row] = state.coefficients[row]
