"""Each trait's residuals, from the solutions alone, and boiled down to what a plot can show.

They are set against the fixed effects' part of the fit. Against the whole fit they would show a
slope under the true model, since a record pulls its own animal's effect towards itself.
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from genevalcli.compiled import Flags, Floats, Floats2, Longs
from genevalcli.engines.fit import Fit
from genevalcli.equations.design import Design
from genevalcli.model.building import Description
from genevalcli.model.form import SERIAL, Categories, Counts, Model
from genevalcli.model.segregation.form import DOMINANCE, FREQUENCY, NAME

FEWEST_RECORDS = 10
MOST_BINS, RECORDS_PER_BIN = 20, 50
# Dots in one plot, and in all of them.
MOST_DOTS, ALL_DOTS = 1000, 15_000
LARGEST = 5
# In SDs. Normal residuals pass the first once in 16,000, and the second once in 500 million.
FAR, WILD = 4, 6
# For a few hundred values it is quicker than importing scipy.special.
STANDARD_NORMAL = NormalDist()


@dataclass(frozen=True)
class Bins:
    """Records in order of their expected value, in groups of about equal size."""

    expected: Floats
    sizes: Longs
    means: Floats
    sds: Floats


@dataclass(frozen=True)
class NormalCheck:
    """Residuals in units of their own SD."""

    trait: str
    records: int
    skewness: float
    kurtosis: float  # in excess of the normal's
    far: int
    wild: int
    quantiles: tuple[Floats, Floats]  # the normal's, and theirs
    sample: tuple[Floats, Floats]  # expected values and residuals
    bins: Bins
    largest: list[tuple[str, float, float]]  # where, the value observed, and its residual
    against: str = "Expected from the fixed effects"


@dataclass(frozen=True)
class BinnedCheck:
    """For categories, scored 0, 1, 2 and so on, and counts: observed less fitted."""

    trait: str
    bins: Bins


def residual_checks(
    model: Model, description: Description, fit: Fit
) -> list[NormalCheck | BinnedCheck]:
    """A censored trait has none, nor has one with very few records."""
    fitted, expected = fitted_values(model, fit)
    if model.major_gene:
        fitted += _dominance_deviations(model, fit)
    if serial := model.residual.serial:  # What is left once each record's past is allowed for.
        values, matrices = fit.variances.estimate(SERIAL), fit.variances.matrices
        whitening = serial.whitening(values, matrices[len(model.random) :])
        fitted = model.response - whitening.times(model.response - fitted)
    outcomes = {one.trait: one for one in model.outcomes}
    checks: list[NormalCheck | BinnedCheck | None] = []
    for trait, rows in enumerate(description.records.observed.T):
        outcome = outcomes.get(trait)
        if outcome is None:
            response, weights = model.response[:, trait], description.residual.weights
            roots = 1 if weights is None else np.sqrt(weights[:, trait])
            short = (response - expected[:, trait]) * description.scales[trait] / roots
            own = response - fitted[:, trait], description.records.response[:, trait] - short
            checks.append(normal_check(model, description, fit, trait, *own))
        elif isinstance(outcome, Categories | Counts) and rows.sum() >= FEWEST_RECORDS:
            latent = (fitted[:, trait] + outcome.offset)[rows]
            left, variances = _left_over(model, fit, outcome, rows, latent)
            bins = _bins((expected[:, trait] + outcome.offset)[rows], left, variances)
            checks.append(BinnedCheck(description.traits[trait], bins))
    return [one for one in checks if one]


def fitted_values(model: Model, fit: Fit) -> tuple[Floats2, Floats2]:
    """By record and trait, in the model's units: from all the effects, and from the fixed ones."""
    from scipy.sparse.linalg import spsolve

    # Engines return what users read, so this goes back from that to the equations.
    design = Design(model)
    effects, report = np.zeros(design.size), model.fixed_report
    free = np.setdiff1d(np.arange(design.fixed_size), design.pinned)
    matrix = report.matrix[:, free]
    rows = np.diff(matrix.indptr) > 0
    if len(free):
        effects[free] = spsolve(matrix[rows], (fit.solutions.fixed.values - report.offset)[rows])
    for at, (term, own) in enumerate(zip(model.random, fit.solutions.random, strict=True)):
        inverse = np.linalg.inv(term.covariance.basis)
        block = design.block(effects, len(model.fixed) + at)
        block[: len(own.values)] = own.values[:, : term.width] @ inverse.T
    fitted = design.expand(effects)
    for at, term in enumerate(model.random, len(model.fixed)):
        design.block(effects, at)[:] *= term.stands_for_fixed
    return fitted, design.expand(effects)


def _dominance_deviations(model: Model, fit: Fit) -> Floats2:
    """By record: what a major gene's genotypes add beyond their breeding values."""
    assert model.major_gene
    families, drawn = model.major_gene.families, fit.variances.named[NAME]
    d, p = drawn[..., DOMINANCE], drawn[..., FREQUENCY]
    by_copies = [np.mean(2 * d * one) for one in (-(p**2), p * (1 - p), -((1 - p) ** 2))]
    by_animal = fit.tallied["genotypes"][families.level] @ by_copies
    deviations = np.zeros(model.response.shape)
    deviations[families.record, 0] = families.loading * by_animal.repeat(
        np.diff(families.record_starts)
    )
    return deviations


def normal_check(
    model: Model, description: Description, fit: Fit, trait: int, left: Floats, expected: Floats
) -> NormalCheck | None:
    """The residuals `left` are in internal units, and are plotted against `expected`."""
    records = description.records
    rows = np.flatnonzero(records.observed[:, trait])
    # A record in a class of n has lost about 1/n of its variance, and one alone has lost it all.
    sizes = np.full(len(rows), len(rows))
    for one in description.fixed.designs[trait].classes:
        levels = one.levels.of_record[rows]
        sizes = np.minimum(sizes, np.bincount(levels)[levels])
    rows, sizes = rows[sizes > 1], sizes[sizes > 1]
    by_class = np.array([one[trait, trait] for one in fit.variances.matrices[len(model.random) :]])
    variances = by_class[model.residual.covariance_of][model.residual.pattern[rows]]
    scores = left[rows] / np.sqrt(np.maximum(variances, 1e-7) * (1 - 1 / sizes))
    if len(rows) < FEWEST_RECORDS or scores.std() < 1e-9:
        return None
    scores = (scores - scores.mean()) / scores.std()
    observed, expected = records.response[rows, trait], expected[rows]

    count, distances, squares = len(rows), np.abs(scores), scores**2
    # Even steps along the normal's axis, which take in every one of the extremes.
    limit = -STANDARD_NORMAL.inv_cdf(0.5 / count)
    steps = np.linspace(-limit, limit, 300)
    ranks = np.unique([int(STANDARD_NORMAL.cdf(one) * count) for one in steps])
    dots = min(MOST_DOTS, ALL_DOTS // len(description.traits))
    sample = np.random.default_rng(0).choice(count, min(dots, count), replace=False)
    worst = np.argpartition(-distances, LARGEST)[:LARGEST]
    sample = np.union1d(sample, worst[distances[worst] > FAR])
    return NormalCheck(
        trait=description.traits[trait],
        records=count,
        skewness=float(squares @ scores / count),
        kurtosis=float(squares @ squares / count - 3),
        far=int((distances > FAR).sum()),
        wild=int((distances > WILD).sum()),
        quantiles=(
            np.vectorize(STANDARD_NORMAL.inv_cdf)((ranks + 0.5) / count),
            np.sort(scores)[ranks],
        ),
        sample=(expected[sample], scores[sample]),
        bins=_bins(expected, scores),
        largest=[(records.table.where(rows[at]), observed[at], scores[at]) for at in sorted(worst)],
    )


def _left_over(
    model: Model, fit: Fit, outcome: Categories | Counts, rows: Flags, latent: Floats
) -> tuple[Floats, Floats]:
    """Observed less fitted, and the variance that the model gives that."""
    from scipy.special import expit, ndtr

    if isinstance(outcome, Counts):
        # A count's own residual raises every mean by one factor, which the total gives.
        counts, means = outcome.counts[rows], np.exp(latent)
        means *= counts.sum() / means.sum()
        return counts - means, means
    thresholds = fit.variances.thresholds[outcome.trait].reshape(-1, outcome.count - 1).mean(axis=0)
    probit = outcome.link == "probit"
    # Posterior means spread wider than modes, and give chances only with their errors added.
    errors = _error_variances(model, fit, outcome.trait)[rows] if fit.variances.draws else 0
    spread = np.sqrt(1 + errors * (1 if probit else np.pi / 8))
    link = ndtr if probit else expit
    means, squares = np.zeros((2, len(latent)))
    for at, threshold in enumerate(thresholds):
        beyond = link((latent - threshold) / spread)
        means, squares = means + beyond, squares + (2 * at + 1) * beyond
    return outcome.codes[rows] - means, squares - means**2


def _error_variances(model: Model, fit: Fit, trait: int) -> Floats:
    """Of each record's random effects, as if their errors were independent."""
    total = np.zeros(len(model.response))
    for term, estimates in zip(model.random, fit.solutions.random, strict=True):
        errors: Floats2 = estimates.errors[:, : term.width] / np.diag(term.covariance.basis)
        for column in (one for one in term.columns if one.trait == trait):
            values = 1 if column.values is None else column.values
            total += (errors[term.slots[column.slot], column.component] * values) ** 2
    return total


def _bins(expected: Floats, residuals: Floats, variances: Floats | None = None) -> Bins:
    """Equal expected values stay together. A bin without a single case has no spread of its own,
    so `variances` give the least that a bin may have."""
    count = int(np.clip(len(expected) // RECORDS_PER_BIN, 1, MOST_BINS))
    ordered = np.sort(expected)
    cuts = ordered[len(expected) * np.arange(1, count) // count] + 1e-9 * np.abs(ordered).max()
    bins = np.searchsorted(cuts, expected)
    sizes, centres, means, squares = totals = np.array(
        [np.bincount(bins, one) for one in (None, expected, residuals, residuals**2)]
    )
    totals[1:] /= np.maximum(sizes, 1)
    kept = sizes >= FEWEST_RECORDS
    least = 0 if variances is None else np.bincount(bins, variances) / np.maximum(sizes, 1)
    sds = np.sqrt(np.maximum(squares - means**2, np.maximum(least, 0)))
    return Bins(centres[kept], sizes[kept].astype(np.int64), means[kept], sds[kept])
