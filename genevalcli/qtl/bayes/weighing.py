"""How well a locus fits at a position, with its genotypes summed out.

The regression on its expected codes (Haley and Knott's) gives a normal approximation to the
posterior of all the coefficients. Moves hold or draw their standard deviates under it, so a new
locus arrives with a likely effect, and linked loci and the fixed effects make room for it. The
approximation only proposes; the exact likelihood decides.
"""

import numpy as np

from genevalcli.compiled import Floats, Floats2, inner
from genevalcli.linalg.small import backward_in_place, forward_in_place
from genevalcli.qtl.bayes.form import Line, State, Target, Work
from genevalcli.qtl.bayes.linkage import genotype_chances

# The rows of `Work.vectors`. With L the factor, CENTRE is L' times the coefficients' mean.
CENTRE, DEVIATES, COEFFICIENTS = range(3)
# No genotype is taken to be less likely than this, in logarithms, beside the best.
FLOOR = -300.0


@inner
def dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@inner
def _add(to: Floats, scale: float, source: Floats) -> None:
    for i in range(len(to)):
        to[i] += scale * source[i]


@inner
def cell_at(edges: Floats, position: float) -> int:
    low, high = 0, len(edges) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if edges[middle] <= position else (low, middle)
    return low


@inner
def _extend(work: Work, row: int, total: float) -> None:
    """Turn a row of the precision matrix, with its right-hand side, into the factor's."""
    factor, centre = work.factor, work.vectors[CENTRE]
    forward_in_place(factor, factor, row, row)
    left = factor[row, row]
    for column in range(row):
        left -= factor[row, column] ** 2
        total -= factor[row, column] * centre[column]
    factor[row, row] = 1 / np.sqrt(max(left, 0.0) + work.precisions[row])
    centre[row] = total * factor[row, row]


@inner
def factorise(target: Target, state: State, work: Work, size: int) -> None:
    """For the first `size` columns."""
    weight = 1 / state.variance[0]
    for row in range(target.fixed):
        work.factor[row, row] = np.sqrt(state.variance[0])
    for row in range(target.fixed, size):
        for column in range(row + 1):
            work.factor[row, column] = weight * state.products[row, column]
        _extend(work, row, weight * state.totals[row])


@inner
def to_deviates(state: State, work: Work, size: int) -> None:
    for column in range(size):
        total = state.coefficients[column] / work.factor[column, column]
        for row in range(column + 1, size):
            total += work.factor[row, column] * state.coefficients[row]
        work.vectors[DEVIATES, column] = total - work.vectors[CENTRE, column]


@inner
def from_deviates(work: Work, size: int) -> None:
    vectors = work.vectors
    for row in range(size):
        vectors[COEFFICIENTS, row] = vectors[CENTRE, row] + vectors[DEVIATES, row]
    backward_in_place(work.factor, vectors, COEFFICIENTS, size)


@inner
def leave_residuals(target: Target, state: State, work: Work, size: int) -> float:
    """Those of the first `size` columns. Returns the log prior of their coefficients."""
    residuals, prior = work.residuals, 0.0
    for i in range(len(residuals)):
        residuals[i] = target.response[i]
    for row in range(size):
        coefficient = work.vectors[COEFFICIENTS, row]
        prior -= 0.5 * work.precisions[row] * coefficient**2
        _add(residuals, -coefficient, state.columns[row])
    return prior


@inner
def weigh_absence(target: Target, state: State, work: Work, size: int) -> float:
    """The log posterior, at the deviates, with no locus after the first `size` columns."""
    from_deviates(work, size)
    prior, residuals = leave_residuals(target, state, work, size), work.residuals
    return prior - 0.5 * dot(residuals, residuals) / state.variance[0]


@inner
def weigh(
    line: Line, target: Target, state: State, work: Work, others: int, position: float
) -> float:
    """The log posterior with a further locus, over the density that proposes its effects.

    If the state's last locus is at the position, this finds the deviates; otherwise it uses them.
    The coefficients and the genotypes' posterior, unscaled, are left in `work`.
    """
    effects, weight = len(target.precisions), 1 / state.variance[0]
    size, coding = target.fixed + effects * others, target.coding
    here = others < state.count[0] and position == state.positions[others]
    chances = work.chances[1 - here]
    genotype_chances(line, state, work, others, position, cell_at(line.edges, position), chances)
    for effect in range(effects):
        expected, row = work.expected[effect], size + effect
        for i in range(len(expected)):
            expected[i] = 0.0
        for genotype in range(len(chances)):
            _add(expected, coding[genotype, effect], chances[genotype])
        for column in range(row + 1):
            other = state.columns[column] if column < size else work.expected[column - size]
            work.factor[row, column] = weight * dot(expected, other)
        _extend(work, row, weight * dot(expected, target.response))
    if here:
        to_deviates(state, work, size + effects)
    from_deviates(work, size + effects)

    score = leave_residuals(target, state, work, size)
    low, middle, high = 0.0, 0.0, 0.0
    for effect in range(effects):
        row, precision = size + effect, target.precisions[effect]
        value = work.vectors[COEFFICIENTS, row]
        score += 0.5 * (work.vectors[DEVIATES, row] ** 2 - precision * value**2)
        score += np.log(np.sqrt(precision) * work.factor[row, row])
        low += value * coding[0, effect]
        middle += value * coding[1, effect]
        high += value * coding[effects, effect]
    return score + _mix(work.residuals, (low, middle, high), weight, chances)


@inner
def _mix(
    residuals: Floats, means: tuple[float, float, float], weight: float, chances: Floats2
) -> float:
    """Multiply each genotype's chance by its likelihood. Returns the log of their sums' product."""
    logarithm, product = 0.0, 1.0
    for i in range(len(residuals)):
        own, total = residuals[i], 0.0
        least = min((own - means[0]) ** 2, (own - means[1]) ** 2, (own - means[2]) ** 2)
        for genotype in range(len(chances)):
            excess = (own - means[genotype]) ** 2 - least
            chances[genotype, i] *= np.exp(max(-0.5 * weight * excess, FLOOR))
            total += chances[genotype, i]
        logarithm -= 0.5 * weight * least
        product *= total
        if product < 1e-150:
            logarithm, product = logarithm + np.log(product), 1.0
    return logarithm + np.log(product)
