"""The Bayes factor for one locus against none."""

import numpy as np
from scipy.special import gammaln

from genevalcli.chains.odds import Factor, error_of_mean
from genevalcli.compiled import Floats, Floats2
from genevalcli.qtl.bayes.draws import Draws
from genevalcli.qtl.bayes.form import Target

POINTS, TAIL_DF, FEWEST_TO_FIT = 5000, 5, 30
CHANCES_AT_ONCE = 500_000
# The share of the points that are spread evenly over a chromosome, where draws may be lacking.
DEFENCE = 0.2


def against_none(draws: Draws, seed: int) -> tuple[Factor, float]:
    """For one locus against none, in log10, and the effective number of points behind it.

    Importance sampling integrates the posterior over each chromosome that has enough draws to
    shape a proposal. The chains say what share of the whole those hold.
    """
    trait, generator = draws.trait, np.random.default_rng(seed)
    visits = np.bincount(draws.chromosome)
    chosen = np.flatnonzero(visits >= min(FEWEST_TO_FIT, visits.max()))
    inside = np.isin(draws.chromosome, chosen).reshape(draws.count.shape)
    logarithms = []
    for at, points in zip(
        chosen, generator.multinomial(POINTS, visits[chosen] / inside.sum()), strict=True
    ):
        share = visits[at] / inside.sum()
        logarithms.append(_log_weights(draws, at, points, generator) - np.log(share))
    weights = np.concatenate(logarithms) - _log_integral_without_a_locus(trait.target)
    relative = np.exp(weights - weights.max())
    error = np.hypot(
        relative.std() / relative.mean() / np.sqrt(POINTS),
        np.nan_to_num(error_of_mean(inside)) / inside.mean(),
    )
    value = weights.max() + np.log(relative.mean() / inside.mean())
    return Factor(value / np.log(10), error / np.log(10)), relative.sum() ** 2 / (
        relative @ relative
    )


def _log_integral_without_a_locus(target: Target) -> float:
    shape = (len(target.response) - target.fixed + target.prior_df) / 2
    squares = target.response @ target.response + target.prior_squares
    return target.fixed / 2 * np.log(2 * np.pi) + gammaln(shape) - shape * np.log(squares / 2)


def _log_weights(
    draws: Draws, chromosome: int, points: int, generator: np.random.Generator
) -> Floats:
    """The posterior with its locus on this chromosome, over the density of points drawn for it."""
    trait, layout, own = draws.trait, draws.layout, draws.chromosome == chromosome
    target, edges = trait.target, trait.line.edges
    widths = np.diff(edges) * (trait.line.chromosome == chromosome)
    visited = np.histogram(draws.position[own], edges)[0]
    chances = (1 - DEFENCE) * visited / visited.sum() + DEFENCE * widths / widths.sum()
    cells = generator.choice(len(widths), points, p=chances)
    positions = edges[cells] + widths[cells] * generator.random(points)
    weights = np.log(widths[cells] / edges[-1] / chances[cells])

    known = np.column_stack([draws.coefficients, np.log(draws.variance.ravel() / trait.unit**2)])
    drawn, density = _like(known[own], known.std(axis=0), points, generator)
    fixed, effects, logarithms = np.split(drawn, [target.fixed, -1], axis=1)
    inverses = np.exp(-logarithms[:, 0].clip(-200, 200))
    weights += (np.log(target.precisions / 2 / np.pi) - target.precisions * effects**2).sum(
        axis=1
    ) / 2
    weights += (len(target.response) + target.prior_df) / 2 * np.log(inverses)
    weights -= target.prior_squares * inverses / 2 + density

    on_map = layout.on_map(positions, np.full(points, chromosome))
    at_once = CHANCES_AT_ONCE // max(len(target.response), 1)
    for start in range(0, points, at_once):
        part = slice(start, start + at_once)
        priors = layout.probabilities(chromosome, on_map[part], trait.individuals)
        residuals = target.response - fixed[part] @ trait.basis
        residuals = residuals[:, None] - (effects[part] @ target.coding.T)[..., None]
        exponents = -0.5 * inverses[part, None, None] * residuals**2
        best = exponents.max(axis=1)
        mixed = (priors * np.exp(exponents - best[:, None])).sum(axis=1)
        weights[part] += (best + np.log(mixed)).sum(axis=1)
    return weights


def _like(
    known: Floats2, spreads: Floats, points: int, generator: np.random.Generator
) -> tuple[Floats2, Floats]:
    """Student-t points shaped like the known ones, and their log densities.

    The fewer those are, the more the shape leans on independent `spreads`.
    """
    (count, size), centred = known.shape, known - known.mean(axis=0)
    root = np.linalg.cholesky((centred.T @ centred + size * np.diag(spreads**2)) / (count + size))
    deviates = generator.standard_normal((points, size))
    deviates /= np.sqrt(generator.chisquare(TAIL_DF, (points, 1)) / TAIL_DF)
    power = (TAIL_DF + size) / 2
    constant = gammaln(power) - gammaln(TAIL_DF / 2) - size / 2 * np.log(TAIL_DF * np.pi)
    density = (
        constant
        - np.log(root.diagonal()).sum()
        - power * np.log1p((deviates**2).sum(axis=1) / TAIL_DF)
    )
    return known.mean(axis=0) + deviates @ root.T, density
