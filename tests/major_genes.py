"""The posterior of a major gene by enumeration, sharing no code with the product."""

from itertools import product

import numpy as np
import pandas as pd
from dense import tabular_relationship
from populations import pedigree_frame
from scipy import stats

TEXTBOOK = {"skew": 0, "curvature": 0}
FREQUENCIES = (np.arange(200) + 0.5) / 200


def configurations(sire, dam, frequencies):
    """Every possible set of genotypes, and its chance at each frequency."""
    copies = np.array(list(product(range(3), repeat=len(sire))))

    def chances(copies, frequencies):
        found = np.ones((len(copies), len(frequencies)))
        for own, *parents in zip(copies.T[:, :, None], sire, dam, strict=True):
            one, two = (frequencies if at < 0 else copies[:, [at]] / 2 for at in parents)
            neither, both = (1 - one) * (1 - two), one * two
            found *= np.where(own == 0, neither, np.where(own == 2, both, 1 - neither - both))
        return found

    copies = copies[chances(copies, np.array([0.5]))[:, 0] > 0]
    return copies, chances(copies, frequencies)


def enumerated(sire, dam, records, variances, effects, beta, typed=None, mean=True):
    """`effects` has rows of a, d and their prior chance. `typed` is by animal, with its error."""
    copies, chances = configurations(sire, dam, FREQUENCIES)
    chances *= stats.beta(*beta).pdf(FREQUENCIES)
    for animal, seen in (typed[0] if typed else {}).items():
        chances *= np.where(copies[:, [animal]] == seen, 1 - typed[1], typed[1] / 2)
    prior, frequency = chances.sum(axis=1), chances @ FREQUENCIES / chances.sum(axis=1)

    animal, genetic = records.number.to_numpy(), variances[0] * tabular_relationship(sire, dam)
    weights = records.get("weight", np.ones(len(animal)))
    inverse = np.linalg.inv(genetic[np.ix_(animal, animal)] + np.diag(variances[1] / weights))
    if mean:
        inverse -= np.outer(inverse.sum(axis=0), inverse.sum(axis=0)) / inverse.sum()
    a, d, chance = np.transpose(effects)
    own, y = copies[:, animal], records.y.to_numpy()
    parts = np.stack([np.broadcast_to(y, own.shape), 1 - own, -1.0 * (own == 1)], axis=1)
    multiples = np.array([np.ones(len(a)), a, d])
    squares = np.einsum("ie,cij,je->ce", multiples, parts @ inverse @ parts.mT, multiples)
    joint = prior[:, None] * chance * np.exp(-squares / 2)
    joint /= joint.sum()
    by_set, by_effect = joint.sum(axis=1), joint.sum(axis=0)
    left = np.einsum("ci,cir->r", joint @ multiples.T, parts)
    squared = chances @ FREQUENCIES**2 / prior
    of_gene = (joint @ a) @ (copies - 2 * frequency[:, None]) + (joint @ d) @ (
        copies * (1 - 2 * frequency[:, None]) + (4 * squared - 2 * frequency)[:, None]
    )
    return {
        "allele_frequency": by_set @ frequency,
        "additive_effect": by_effect @ a,
        "dominance_effect": by_effect @ d,
        "gene_probability": by_effect @ (a != 0),
        "genotypes": np.array([by_set @ (copies == one) for one in range(3)]).T,
        "polygenic": genetic[:, animal] @ inverse @ left,
        "gene": of_gene,
    }


def records_of(animals, values, **columns):
    names = [f"a{one}" for one in animals]
    return pd.DataFrame({"animal": names, "number": animals, "y": values} | columns)


def textbook_config(sire, dam, records, variances, gene, rounds):
    """With normal residuals, and the variances held."""
    genetic, residual = ({"variance": one, "estimate": False} for one in variances)
    residual |= {"distribution": "normal"} | ({"weights": "weight"} if "weight" in records else {})
    model = {
        "traits": ["y"],
        "random": {"animal": {"relationship": "pedigree"} | genetic},
        "residual": residual,
        "major_gene": TEXTBOOK | gene,
    }
    return {
        "pedigree": {"file": pedigree_frame(np.array(sire), np.array(dam)), "monoecious": True},
        "data": records,
        "model": model,
        "method": "gibbs",
        "gibbs": {"chains": 1, "iterations": rounds, "burn_in": 100, "thin": 1},
        "report": False,
    }


def by_number(table):
    return table.set_index("animal").loc[[f"a{one}" for one in range(len(table))]]


def dropped(generator, sire, dam, frequency):
    """Each animal's copies."""
    copies = np.append(np.zeros(len(sire)), 2 * frequency)
    for animal, parents in enumerate(zip(sire, dam, strict=True)):
        copies[animal] = (2 * generator.random(2) < copies[list(parents)]).sum()
    return copies[:-1].astype(int)
