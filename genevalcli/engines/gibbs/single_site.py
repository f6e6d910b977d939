"""The compiled round of Gibbs sampling (Sorensen and Gianola 2002, sections 13.2 and 13.4).

A round interweaves; draws each level's components together, given the observed traits only; then
the missing residuals; then every covariance matrix. The order matters, because the first steps
integrate out what the third fills in.
"""

import numpy as np
from numba import carray

from genevalcli.compiled import Floats, Floats2, Floats3, helper, inner, kernel
from genevalcli.engines.gibbs.covariances import Blocks, draw_blocks
from genevalcli.engines.gibbs.normals import fill_normal
from genevalcli.engines.gibbs.plan import Patterns, State, Visits
from genevalcli.engines.gibbs.weaving import interweave
from genevalcli.linalg.small import (
    backward_in_place,
    cholesky_in_place,
    forward_in_place,
    invert_into,
    stack_space,
)

# Random numbers are made a batch ahead, so that the sweep does not wait for each.
NOISE_BATCH = 256
# Sums of squares are updated step by step, and interweaving multiplies their rounding errors.
ROUNDS_PER_COUNT = 20
# Interweaving has little to add until the levels have moved again.
ROUNDS_PER_WEAVE = 2


@helper
def _draw_levels(
    visits: Visits,
    term: int,
    span: tuple[int, int],
    shape: tuple[int, int, bool, bool],
    precisions: Floats3,
    prior: Floats2,
    state: State,
    noise: Floats,
    left: Floats2,
    work: Floats2,
    squares: Floats2,
) -> None:
    """Make a span of visits. Each level moves by C⁻¹ times its equations' residual, plus noise.

    `shape` gives the components and the traits, whether every level has exactly one record, and
    whether records have weights.
    """
    width, traits, single, weighted = shape
    effects, residuals = state.effects, state.residuals
    move, related = 0, 1  # rows of `work`
    trait_of, value_shift = visits.traits[term], visits.value_shift[term]
    for step in range(span[1] - span[0]):
        visit, after = np.uint64(span[0] + step), np.uint64(span[0] + step + 1)
        first, own = visits.equation[visit], visits.own_precision[visit]
        group = visits.group_starts[visit]
        groups = 1 if single else visits.group_starts[after] - group
        for i in range(width):
            total = 0.0
            for at in range(visits.relative_starts[visit], visits.relative_starts[after]):
                total += visits.relative_precision[at] * effects[visits.relative_equation[at] + i]
            work[related, i] = total

        for i in range(width):
            total = 0.0
            for j in range(width):
                total -= prior[i, j] * work[related, j]
                left[i, j] = own * prior[i, j]
            if first < len(visits.pins):
                left[i, i] = visits.pins[first + i]
            for next_group in range(groups):
                now = np.uint64(group + next_group)
                entry = visits.entry_starts[now]
                entries = 1 if single else visits.entry_starts[now + np.uint64(1)] - entry
                weights = precisions[visits.group_pattern[now], trait_of[i] if traits > 1 else 0]
                for other in range(traits):
                    summed = 0.0
                    for k in range(entries):
                        value = visits.values[np.uint64(value_shift + (entry + k) * width + i)]
                        record = visits.record[np.uint64(entry + k)]
                        value *= state.weights[record] if weighted else 1.0
                        summed += value * residuals[record, other]
                    total += weights[other] * summed
                line = (group + next_group) * (width * (width + 1) // 2) + i * (i + 1) // 2
                for j in range(i + 1):
                    product = visits.products[np.uint64(visits.product_shift[term] + line + j)]
                    for k in range(entries if weighted else 0):
                        place = np.uint64(value_shift + (entry + k) * width)
                        value = visits.values[place + np.uint64(i)]
                        value *= visits.values[place + np.uint64(j)]
                        product += value * (state.weights[visits.record[np.uint64(entry + k)]] - 1)
                    left[i, j] += product * weights[trait_of[j] if traits > 1 else 0]
            work[move, i] = total

        cholesky_in_place(left, width)
        forward_in_place(left, work, move, width)
        for i in range(width):
            work[move, i] += noise[step * width + i]
        backward_in_place(left, work, move, width)

        entry = visits.entry_starts[group]
        entries = 1 if single else visits.entry_starts[np.uint64(group + groups)] - entry
        for i in range(width):
            change, trait = work[move, i], trait_of[i] if traits > 1 else 0
            effects[first + i] += change
            for k in range(entries):
                value = visits.values[np.uint64(value_shift + (entry + k) * width + i)]
                residuals[visits.record[np.uint64(entry + k)], trait] -= value * change
            for j in range(i + 1):
                squares[i, j] += change * (work[related, j] + own * work[move, j])
                squares[i, j] += work[related, i] * work[move, j]


@inner
def _count_squares(visits: Visits, term: int, effects: Floats, squares: Floats2) -> None:
    """u'K⁻¹u."""
    for i in range(visits.widths[term]):
        for j in range(i + 1):
            total = 0.0
            for visit in range(visits.term_starts[term], visits.term_starts[term + 1]):
                related, starts = 0.0, visits.relative_starts[visit : visit + 2]
                for at in range(starts[0], starts[1]):
                    other = effects[visits.relative_equation[at] + np.uint64(i)]
                    related += visits.relative_precision[at] * other
                total += related * effects[visits.equation[visit] + np.uint64(j)]
            squares[i, j] = total


@inner
def _set_precisions(
    patterns: Patterns, matrices: Floats3, precisions: Floats3, work: Floats2
) -> None:
    """The inverse of each pattern's part of its residual matrix, with zeros for the rest."""
    traits = precisions.shape[1]
    for pattern in range(len(precisions)):
        seen, matrix = patterns.observed[pattern], matrices[patterns.covariance_of[pattern]]
        for i in range(traits):
            for j in range(i + 1):
                work[i, j] = matrix[i, j] if seen[i] and seen[j] else 1.0 * (i == j)
        invert_into(work, traits, precisions[pattern])
        for i in range(traits):
            precisions[pattern, i, i] *= seen[i]


@inner
def _residual_squares(
    patterns: Patterns,
    state: State,
    traits: int,
    precisions: Floats3,
    roots: Floats3,
    generator: np.random.Generator,
    work: Floats2,
) -> None:
    """Sum ee' for each residual matrix, after drawing the missing parts of e.

    With e* a draw from N(0, R), e* + R P (e - e*) keeps the observed parts and gives the others
    their conditional distribution.
    """
    residuals, matrices = state.residuals, state.matrices
    fresh, weighed = 0, 1  # rows of `work`
    for record in range(len(residuals) if traits > 1 else 0):
        pattern = patterns.pattern[record]
        index = patterns.covariance_of[pattern]
        complete = True
        for i in range(traits):
            complete &= patterns.observed[pattern, i]
        if complete:
            continue
        for i in range(traits):
            work[weighed, i] = generator.standard_normal() / np.sqrt(state.weights[record])
            work[fresh, i] = work[weighed, i] / roots[index, i, i]
            for j in range(i):
                work[fresh, i] += roots[index, i, j] * work[weighed, j]
        for i in range(traits):
            work[weighed, i] = 0.0
            for j in range(traits):
                gap = residuals[record, j] - work[fresh, j]
                work[weighed, i] += precisions[pattern, i, j] * gap
        for i in range(traits):
            if not patterns.observed[pattern, i]:
                residuals[record, i] = work[fresh, i]
                for j in range(traits):
                    residuals[record, i] += matrices[index, i, j] * work[weighed, j]

    first = patterns.covariance_of.min()
    for i in range(traits):
        for j in range(i + 1):
            for index in range(first, len(matrices)):
                state.squares[index, i, j] = 0.0
            total = 0.0
            for record in range(len(residuals)):
                product = residuals[record, i] * residuals[record, j] * state.weights[record]
                if first + 1 == len(matrices):  # One class, which sums in a register.
                    total += product
                else:
                    state.squares[patterns.covariance_of[patterns.pattern[record]], i, j] += product
            state.squares[first, i, j] += total


@kernel
def sample(
    visits: Visits,
    patterns: Patterns,
    blocks: Blocks,
    state: State,
    generator: np.random.Generator,
    sweeping: bool,
    weighted: bool,
    thin: int,
    effect_draws: Floats2,
    matrix_draws: Floats2,
) -> None:
    """Run `thin` rounds for each row of the draws, and keep the last of them.

    Without `sweeping` the levels and their squares are left to the caller.
    """
    matrices, terms, traits = state.matrices, len(visits.widths), state.residuals.shape[1]
    random = patterns.covariance_of.min()
    size = max(visits.traits.shape[1], matrices.shape[1], 2)
    scratch = np.zeros((5, size, size))
    left, work = scratch[0], scratch[1]
    prior, squares = np.zeros((size, size)), np.zeros((size, size))
    precisions = np.zeros((len(patterns.observed), traits, traits))
    roots, noise = np.zeros(matrices.shape), np.zeros(max(NOISE_BATCH, size))
    regressors = np.empty((matrices.shape[1], len(state.residuals)))

    for round_ in range(thin * len(effect_draws)):
        _set_precisions(patterns, matrices, precisions, left)
        for index in range(random if sweeping and round_ % ROUNDS_PER_COUNT == 0 else 0):
            _count_squares(visits, index + terms - random, state.effects, state.squares[index])
        # Once groups have moved, what the levels expect of them is out of date.
        weaving = round_ == 0 or (round_ % ROUNDS_PER_WEAVE == 0 and not len(state.expected))
        for block in range(blocks.drawn if weaving else 0):
            if blocks.matrix[block] < random:
                term = blocks.matrix[block] + terms - random
                where = (visits, term, patterns.pattern, precisions)
                interweave(*where, blocks, block, state, generator, regressors, scratch)
        for term in range(terms if sweeping else 0):
            index, width = term - (terms - random), visits.widths[term]
            for i in range(width):
                for j in range(width):
                    prior[i, j] = squares[i, j] = 0.0
                    left[i, j] = matrices[index, i, j] if index >= 0 else 0.0
            if index >= 0:
                invert_into(left, width, prior)
            end, batch = visits.term_starts[term + 1], len(noise) // width
            for start in range(visits.term_starts[term], end, batch):
                span = (start, min(start + batch, end))
                fill_normal(generator, noise, (span[1] - start) * width)
                # The same code, compiled again with constant sizes and its work arrays in
                # registers, loses all its inner loops.
                rest = (precisions, prior, state, noise)
                if width > 1 or traits > 1 or weighted:
                    shape = (width, traits, False, weighted)
                    _draw_levels(visits, term, span, shape, *rest, left, work, squares)
                    continue
                space = carray(stack_space(4), (4, 1))
                scalars = (space[:1], space[1:3], space[3:])
                space[3, 0] = 0.0
                if span[1] <= visits.single_ends[term]:
                    _draw_levels(visits, term, span, (1, 1, True, False), *rest, *scalars)
                else:
                    _draw_levels(visits, term, span, (1, 1, False, False), *rest, *scalars)
                squares[0, 0] += space[3, 0]
            for i in range(width if index >= 0 else 0):
                for j in range(i + 1):
                    state.squares[index, i, j] += squares[i, j]

        for index in range(random, len(matrices)):
            for i in range(traits):
                for j in range(i + 1):
                    roots[index, i, j] = matrices[index, i, j]
            cholesky_in_place(roots[index], traits)
        _residual_squares(patterns, state, traits, precisions, roots, generator, work)
        draw_blocks(blocks, state.squares, matrices, generator, scratch)

        if (round_ + 1) % thin == 0:
            for at in range(len(state.effects)):
                effect_draws[round_ // thin, at] = state.effects[at]
            for at in range(matrices.size):
                matrix_draws[round_ // thin, at] = matrices.flat[at]
