"""Lander and Botstein's interval mapping: at each position a mixture of normals, fitted by EM."""

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, helper, kernel
from genevalcli.qtl.cross import CrossTrait
from genevalcli.qtl.haley_knott import DEPENDENT, LEAST_VARIANCE

# The gains in log-likelihood at which EM stops. A permutation gives no effects, which settle later.
SETTLED, LOD_SETTLED = 1e-10, 1e-6
MOST_ITERATIONS = 4000
# This many likelihoods, each over exp(-40), can be multiplied before a logarithm is taken.
_MULTIPLIED = 16


class Mixture:
    """A `Scanner`."""

    def __init__(self, probabilities: Floats3, coding: Floats2, trait: CrossTrait) -> None:
        self._probabilities, self._coding, self._trait = probabilities, coding, trait
        self._basis = np.ascontiguousarray(trait.basis.T)

    def profile(self) -> tuple[Floats, Floats2]:
        residuals = self._trait.residuals
        lods, means, _ = self._fitted(self._probabilities, residuals, SETTLED)
        differences = self._coding[1:] - self._coding[0]
        return lods, np.linalg.solve(differences, means[:, 1:].T).T * residuals.std()

    def highest(self, residuals: Floats2) -> Floats:
        fits = (self._fitted(self._probabilities, one, LOD_SETTLED) for one in residuals)
        return np.array([lods.max() for lods, _, _ in fits])

    def errors(self, position: int) -> Floats:
        """From the observed information, so they count what is unknown of the genotypes."""
        trait, effects = self._trait, self._coding.shape[1]
        own = self._probabilities[position : position + 1]
        _, (means,), (first, second, baseline, _) = self._fitted(own, trait.residuals, SETTLED)
        weights = np.array([1 - first - second, first, second])[: len(means)]
        deviations = baseline - means[:, None]
        spread = np.sqrt(max(np.mean(np.sum(weights * deviations**2, axis=0)), LEAST_VARIANCE))

        # For the coefficients in residual SDs, and then the log of that SD.
        information, scores = 0.0, 0.0
        for code, weight, z in zip(self._coding, weights, deviations / spread, strict=True):
            design = np.column_stack([np.tile(code, (len(z), 1)), trait.basis])
            score, rows = (np.column_stack([design * z[:, None], z**2 - 1]), weight[:, None])
            slope = np.column_stack([design, 2 * z])
            complete = slope.T @ (rows * slope)
            complete[-1, -1] /= 2
            information, scores = (
                information + complete - score.T @ (rows * score),
                scores + rows * score,
            )
        values, vectors = np.linalg.eigh(information + np.transpose(scores) @ scores)
        if values[0] <= np.sqrt(DEPENDENT):
            return np.full(effects, np.nan)
        return np.sqrt(vectors[:effects] ** 2 @ (1 / values)) * spread * trait.residuals.std()

    def _fitted(
        self, probabilities: Floats3, residuals: Floats, tolerance: float
    ) -> tuple[Floats, Floats2, Floats2]:
        """The LODs, each genotype's mean less the first's in SDs, and the last position's work."""
        positions, genotypes, count = probabilities.shape
        lods, means, work = np.empty(positions), np.zeros((positions, 3)), np.zeros((4, count))
        _fit(probabilities, self._basis, residuals / residuals.std(), tolerance, lods, means, work)
        return lods, means[:, :genotypes], work


@helper
def _decay(x: float) -> float:
    """exp(x) for x up to 0, within 1e-12. Unlike the library's, it compiles to vector code."""
    u = (x if x > -40.0 else -40.0) / 64
    y = 1 / 720 + u * (1 / 5040 + u * (1 / 40320))
    y = 1 + u * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u * (1 / 120 + u * y)))))
    for _ in range(6):
        y *= y
    return y


@kernel
def _fit(
    probabilities: Floats3,
    basis: Floats2,
    y: Floats,
    tolerance: float,
    lods: Floats,
    means: Floats2,
    work: Floats2,
) -> None:
    """`y` is free of the orthonormal rows of `basis`, and has the mean square 1."""
    count, three = len(y), probabilities.shape[1] == 3
    # The weights of genotypes 1 and 2, the deviations from genotype 0's mean, and the likelihoods.
    w1, w2, baseline, totals = work[0], work[1], work[2], work[3]
    overlaps = np.empty((len(basis), 2))
    for position in range(len(probabilities)):
        p0, p1 = probabilities[position, 0], probabilities[position, 1]
        p2 = probabilities[position, 2 if three else 1]
        for i in range(count):
            w1[i], w2[i] = p1[i], p2[i] if three else 0.0
        gain, a1, a2 = 0.0, 0.0, 0.0
        for _ in range(MOST_ITERATIONS):
            m11, m12, m22, t1, t2 = 0.0, 0.0, 0.0, 0.0, 0.0
            for i in range(count):
                m11, m22, t1, t2 = m11 + w1[i], m22 + w2[i], t1 + w1[i] * y[i], t2 + w2[i] * y[i]
                baseline[i] = y[i]
            for j in range(len(basis)):
                o1, o2 = 0.0, 0.0
                for i in range(count):
                    o1, o2 = o1 + basis[j, i] * w1[i], o2 + basis[j, i] * w2[i]
                overlaps[j, 0], overlaps[j, 1] = o1, o2
                m11, m12, m22 = m11 - o1 * o1, m12 - o1 * o2, m22 - o2 * o2
            inverse = 1 / m11 if m11 > DEPENDENT * count else 0.0
            m22 -= m12 * m12 * inverse
            a2 = (t2 - m12 * inverse * t1) / m22 if m22 > DEPENDENT * count else 0.0
            a1 = (t1 - m12 * a2) * inverse
            precision = 1 / max(1 - (a1 * t1 + a2 * t2) / count, LEAST_VARIANCE)
            for j in range(len(basis)):
                shift = overlaps[j, 0] * a1 + overlaps[j, 1] * a2
                for i in range(count):
                    baseline[i] += shift * basis[j, i]

            squares = 0.0
            for i in range(count):
                d0 = baseline[i] ** 2
                d1, d2 = (baseline[i] - a1) ** 2, (baseline[i] - a2) ** 2
                least = d0 if d0 < d1 else d1
                least = d2 if d2 < least else least
                e0 = p0[i] * _decay((least - d0) * precision / 2)
                e1 = p1[i] * _decay((least - d1) * precision / 2)
                e2 = p2[i] * _decay((least - d2) * precision / 2) if three else 0.0
                totals[i] = total = e0 + e1 + e2
                w1[i], w2[i] = e1 / total, e2 / total
                squares += least
            before, gain = gain, (count * (1 + np.log(precision)) - squares * precision) / 2
            for first in range(0, count, _MULTIPLIED):
                product = 1.0
                for i in range(np.uint32(first), np.uint32(min(first + _MULTIPLIED, count))):
                    product *= totals[i]
                gain += np.log(product)
            if gain - before < tolerance:
                break
        lods[position] = max(gain, 0.0) / np.log(10.0)
        means[position, 1], means[position, 2] = a1, a2
