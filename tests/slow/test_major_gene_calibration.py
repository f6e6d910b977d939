"""Calibration of segregation analysis, and the evidence that it finds where there is none."""

import numpy as np
import pandas as pd
import pytest
from dense import tabular_relationship
from major_genes import dropped, records_of
from populations import pedigree_frame, random_pedigree
from scipy import stats
from test_calibration import DATA_SETS, DRAWS, assert_uniform

import genevalcli
from genevalcli.engines.segregation.shapes import density_of
from genevalcli.simulation.population import breed

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")]
ANIMALS, RECORDS, THIN, WATCHED = 40, 70, 10, 2


def test_calibration():
    """The curvature is held, since its centre comes from the records. Quadrature checks it."""
    generator, ranks = np.random.default_rng(9), []
    for seed in range(DATA_SETS):
        sire, dam = random_pedigree(generator, ANIMALS, founders=6)
        sire[6:20] = WATCHED
        genetic, scale = 8 * np.array([0.4, 0.6]) / generator.chisquare(8, 2)
        p, df = generator.beta(2, 3), 2 + generator.gamma(2, 10)
        a, d = generator.normal(0, [1, 0.5]) * (generator.random() < 0.8)
        skew = stats.truncnorm(-1.6 / 0.7, 1.6 / 0.7, 0, 0.7).rvs(random_state=generator)
        copies, density = dropped(generator, sire, dam, p), density_of(df, skew)
        root = np.linalg.cholesky(genetic * tabular_relationship(sire, dam))
        values, animal = root @ generator.normal(size=ANIMALS), generator.choice(ANIMALS, RECORDS)
        errors = generator.choice(density.offsets, RECORDS, p=density.chances)
        errors += density.width * generator.standard_t(df, RECORDS)
        y = (values + np.array([-abs(a), d, abs(a)])[copies])[animal] + np.sqrt(scale) * errors
        truth = {
            "variance:animal:y": genetic,
            "variance:residual:y": scale,
            "allele_frequency:major_gene:y": p,
            "additive_effect:major_gene:y": abs(a),
            "dominance_effect:major_gene:y": d,
            "skew:residual:y": skew,
            "degrees_of_freedom:residual": df,
        }
        prior = {"present": 0.8, "frequency": [2, 3], "additive_sd": 1, "dominance_sd": 0.5}
        model = {
            "traits": ["y"],
            "random": {"animal": {"relationship": "pedigree", "prior": {"scale": 0.4, "df": 8}}},
            "residual": {"prior": {"scale": 0.6, "df": 8}},
            "major_gene": {"prior": prior, "curvature": 0},
        }
        gibbs = {"chains": 1, "seed": seed, "thin": THIN, "draws_of": [f"a{WATCHED}"]}
        gibbs |= {"burn_in": 8 * THIN, "iterations": (8 + DRAWS) * THIN}
        results = genevalcli.run(
            {"pedigree": pedigree_frame(sire, dam), "data": records_of(animal, y), "model": model}
            | {"method": "gibbs", "gibbs": gibbs, "report": False}
        )
        total = values[WATCHED] + (abs(a) + d * (1 - 2 * p)) * (copies[WATCHED] - 2 * p)
        pairs = [(results.samples[name], one) for name, one in truth.items()]
        pairs.append((results.animal_draws.value_y, total))
        # An absent gene ties with the draws that lack it.
        ranks.append(
            [generator.integers(sum(own < one), sum(own <= one) + 1) for own, one in pairs]
        )
    assert_uniform(np.array(ranks), "major gene")


TRAITS = {
    "gene": lambda genetic, rest, copies, _: genetic + rest + 1.8 * copies,
    "recessive gene": lambda genetic, rest, copies, _: genetic + rest - 4 * (copies == 2),
    "normal": lambda genetic, rest, *_: genetic + rest,
    "thick-tailed": lambda genetic, rest, _, draw: genetic + 0.6 * draw.standard_t(4, len(rest)),
    "skewed residual": lambda genetic, rest, _, draw: genetic + 0.6 * draw.gamma(2, 1, len(rest)),
    "log-normal": lambda genetic, rest, *_: np.exp(0.3 * (genetic + rest)) / 0.3,
}


@pytest.mark.parametrize("kind", TRAITS)
def test_only_a_gene_gets_evidence(kind):
    generator, count = np.random.default_rng(list(kind.encode())), 2000
    herd = breed(generator, count, 6, 0.3, 0.7, None)
    copies = dropped(generator, *herd.parents.T, 0.3)
    y = TRAITS[kind](herd.breeding_values[:, 0], herd.residuals[:, 0], copies, generator)
    group = 6 * herd.herd + herd.year
    y += generator.normal(0, 0.8, group.max() + 1)[group]
    model = {"traits": ["y"], "fixed": ["group"], "major_gene": {}}
    # A chain may start with wrong sires, which the default length waits out.
    short = {} if kind.endswith("gene") else {"iterations": 2800, "burn_in": 300, "thin": 1}
    results = genevalcli.run(
        {
            "pedigree": pedigree_frame(*herd.parents.T),
            "data": pd.DataFrame(records_of(range(count), y, group=group)),
            "model": model | {"random": {"animal": {"relationship": "pedigree"}}},
            "method": "gibbs",
            "gibbs": short,
            "report": False,
        }
    )
    evidence = results.run["major_gene"]["evidence"]
    print(f"\n{kind}, {results.run['iterations']:,} iterations: {evidence}")
    if kind.endswith("gene"):
        assert evidence["verdict"] == "strong"
    elif evidence["verdict"] != "skewed":
        assert evidence["bayes_factor"] < 3 and evidence["bound"] != "lower"
