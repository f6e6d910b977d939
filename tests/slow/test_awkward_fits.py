"""REML from its default starts on many small and awkward data sets."""

import numpy as np
import pandas as pd
import pytest
from dense import DenseModel, independent_columns, indicators, tabular_relationship
from populations import parameter, pedigree_frame, random_covariance, random_pedigree
from scipy.linalg import block_diag, cho_factor, lapack

import genevalcli

pytestmark = pytest.mark.slow
DATA_SETS = 500


class KroneckerModel(DenseModel):
    """The same calculation with V as Kronecker products and one inverse, to optimise faster."""

    def __init__(self, response, design, relationship):
        self.seen = ~np.isnan(response)
        self.y, self.rows = response.T[self.seen.T], np.flatnonzero(self.seen.T)
        self.x = block_diag(*(independent_columns(design[rows]) for rows in self.seen.T))
        self.parts = relationship, np.eye(len(relationship))

    def log_likelihood(self, matrices):
        v = sum(np.kron(*pair) for pair in zip(matrices, self.parts, strict=True))
        factor = cho_factor(v[np.ix_(self.rows, self.rows)], lower=True)[0]
        inverse = np.tril(lapack.dpotri(factor, lower=True)[0])
        inverse += np.tril(inverse, -1).T
        weighed = inverse @ self.x
        self.p = inverse - weighed @ np.linalg.solve(self.x.T @ weighed, weighed.T)
        determinants = 2 * np.log(np.diag(factor)).sum() + np.linalg.slogdet(self.x.T @ weighed)[1]
        constant = (len(self.y) - self.x.shape[1]) * np.log(2 * np.pi)
        return -(constant + determinants + self.y @ self.p @ self.y) / 2

    def gradients(self, matrices):
        """At the matrices last evaluated."""
        inner = np.zeros((self.seen.size,) * 2)
        inner[np.ix_(self.rows, self.rows)] = np.outer(*2 * [self.p @ self.y]) - self.p
        inner = inner.reshape(self.seen.T.shape * 2)
        return [np.einsum("aibj,ij->ab", inner, part) / 2 for part in self.parts]


def awkward_study(seed):
    """A config, its dense twin and the true matrices."""
    generator = np.random.default_rng(seed)
    traits = generator.choice(np.arange(1, 7), p=[0.4, 0.3, 0.15, 0.07, 0.04, 0.04])
    count = generator.integers(30, 90)
    if generator.random() < 0.4:  # A few half-sib families.
        families = generator.integers(3, 9)
        sire = np.append(np.full(families, -1), np.arange(count) % families)
        dam, recorded = np.full(len(sire), -1), np.arange(families, len(sire))
    else:
        (sire, dam), recorded = random_pedigree(generator, count), np.arange(count)
    a = tabular_relationship(sire, dam)

    def correlations():
        matrix = random_covariance(generator, traits)
        if generator.random() < 0.35:
            matrix = 0.01 * matrix + np.outer(*2 * [generator.choice([-1, 1], traits)])
        return matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))

    heritability = generator.choice([0.01, 0.1, 0.3, 0.5, 0.8, 0.99], traits)
    units = 10 ** generator.uniform(-2, 3, traits)
    truth = [
        correlations() * np.outer(*2 * [units * np.sqrt(share)])
        for share in (heritability, 1 - heritability)
    ]
    genetic, residual = (
        generator.normal(size=(len(a), traits)) @ np.linalg.cholesky(one).T for one in truth
    )
    herd = generator.integers(3, size=len(recorded))
    response = (np.linalg.cholesky(a) @ genetic + residual)[recorded] + np.outer(herd, units)
    response[:, 1:][generator.random((len(recorded), traits - 1)) < generator.choice([0, 0.2])] = (
        np.nan
    )

    pedigree, names = pedigree_frame(sire, dam), [f"y{trait}" for trait in range(traits)]
    data = pd.DataFrame(response, columns=names).assign(
        animal=pedigree.animal[recorded].array, herd=herd
    )
    model = {"traits": names, "fixed": "herd", "random": {"animal": {"relationship": "pedigree"}}}
    config = {"pedigree": pedigree, "data": data, "model": model, "method": "reml"}
    dense = KroneckerModel(response, indicators(herd), a[np.ix_(recorded, recorded)])
    return config | {"inference": {"intervals": bool(traits <= 2)}}, dense, truth


def test_every_fit_converges_to_the_dense_maximum():
    shortfalls, iterations, on_boundary, lost_limits = [], [], 0, []
    covered = {"heritability": [], "correlation": []}
    for seed in range(DATA_SETS):
        config, dense, truth = awkward_study(seed)
        results = genevalcli.run(config)
        assert results.converged, seed
        total = np.diag(np.diag(sum(truth)))
        shortfalls.append(dense.maximum([total / 2] * 2) - results.run["log_likelihood"])
        iterations.append(results.run["iterations"])
        on_boundary += "boundary" in set(results.variance_components.status)

        if config["inference"]["intervals"]:
            lost_limits.append(any("profile limit" in text for text in results.run["warnings"]))
            genetic = np.diag(truth[0])
            true = {
                "heritability": genetic / np.diag(total),
                "correlation": truth[0][0, 1:] / np.sqrt(genetic.prod()),
            }
            for name, values in true.items():
                lower, upper = (
                    parameter(results, name, "animal", side) for side in ("lower", "upper")
                )
                covered[name] += list((lower <= values) & (values <= upper))

    print(
        f"\n{DATA_SETS} fits, {on_boundary} on a boundary; median {np.median(iterations):.0f} and "
        f"at most {max(iterations)} iterations; at worst {max(shortfalls):.1e} below the maximum"
    )
    print(f"{sum(lost_limits)} of {len(lost_limits)} fits lack some profile limit, which is a miss")
    for name, hits in covered.items():
        print(f"95% profile intervals cover {np.mean(hits):.1%} of {len(hits)} for {name}")
        assert np.mean(hits) > 0.92
    assert max(shortfalls) < 1e-4, np.flatnonzero(np.array(shortfalls) > 1e-4)
