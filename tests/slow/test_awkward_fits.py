"""REML from its default starts on many small and awkward data sets."""

import numpy as np
import pandas as pd
import pytest
from dense import DenseModel, Effect, indicators, tabular_relationship
from populations import matrices_of, parameter, pedigree_frame, random_covariance, random_pedigree

import genevalcli

pytestmark = pytest.mark.slow
DATA_SETS = 500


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
    effect = Effect([(trait, np.eye(len(a))[recorded]) for trait in range(traits)], a)
    dense = DenseModel(response, [indicators(herd)] * traits, [effect])
    return config | {"inference": {"intervals": bool(traits <= 2)}}, dense, truth


def test_every_fit_converges_to_the_dense_maximum():
    shortfalls, iterations, on_boundary = [], [], 0
    covered = {"heritability": [], "correlation": []}
    for seed in range(DATA_SETS):
        config, dense, truth = awkward_study(seed)
        results = genevalcli.run(config)
        assert results.converged, seed
        total = np.diag(np.diag(sum(truth)))
        starts = ([total / 2] * 2, [matrix + 0.01 * total for matrix in matrices_of(results)])
        shortfalls.append(max(map(dense.maximum, starts)) - results.run["log_likelihood"])
        iterations.append(results.run["iterations"])
        on_boundary += "boundary" in set(results.variance_components.status)

        if config["inference"]["intervals"]:
            genetic = np.diag(truth[0])
            true = {
                "heritability": genetic / np.diag(total),
                "correlation": truth[0][0, 1:] / np.sqrt(genetic.prod()),
            }
            for name, values in true.items():
                lower, upper = (
                    parameter(results, name, "animal", side) for side in ("lower", "upper")
                )
                assert not np.isnan([lower, upper]).any(), seed
                covered[name] += list((lower <= values) & (values <= upper))

    print(
        f"\n{DATA_SETS} fits, {on_boundary} on a boundary; median {np.median(iterations):.0f} and "
        f"at most {max(iterations)} iterations; at worst {max(shortfalls):.1e} below the maximum"
    )
    for name, hits in covered.items():
        print(f"95% profile intervals cover {np.mean(hits):.1%} of {len(hits)} for {name}")
        assert np.mean(hits) > 0.92
    assert max(shortfalls) < 1e-4, np.flatnonzero(np.array(shortfalls) > 1e-4)
