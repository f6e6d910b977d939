"""The report, the record and the other commands count a major gene as its breeding values do."""

import numpy as np
import pytest
from major_genes import dropped, records_of
from numpy.testing import assert_allclose
from populations import pedigree_frame, random_pedigree
from reports import Page

import genevalcli

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")


@pytest.fixture(scope="module")
def results():
    """A dominant gene, whose dominance deviations are far larger than the residuals."""
    generator = np.random.default_rng(3)
    sire, dam = random_pedigree(generator, 120)
    copies, owner = dropped(generator, sire, dam, 0.5), np.repeat(np.arange(120), 3)
    weights = generator.choice([1, 4], len(owner))
    values = 12 * (copies[owner] > 0) + generator.normal(size=len(owner)) / np.sqrt(weights)
    records = records_of(owner, values, weight=weights, copies=copies[owner])
    gene = {"genotypes": {"column": "copies"}, "skew": 0, "curvature": 0, "action": "dominant"}
    model = {
        "traits": ["y"],
        "random": {"animal": {"relationship": "pedigree"}},
        "residual": {"distribution": "normal", "weights": "weight"},
        "major_gene": gene,
    }
    chains = {"chains": 1, "iterations": 400, "burn_in": 200, "thin": 1}
    pedigree = pedigree_frame(sire, dam)
    config = {"pedigree": pedigree, "data": records, "model": model, "method": "gibbs"}
    return genevalcli.run(config | {"gibbs": chains})


def test_dominance_is_no_residual(results):
    page = Page(results.report())
    (row,) = page.rows("Shape of the residuals")
    shape = [float(row[key].replace("−", "-")) for key in ("Skewness", "Excess kurtosis")]
    assert_allclose(shape, 0, atol=0.45)
    assert "Allele frequency (major_gene)" in page.text("convergence")


def test_heritability_is_stated_with_the_gene(results):
    formula = results.run["heritability_formula"]["animal+major_gene"]
    draws = {
        name: results.samples[f"variance:{name}:y"] for name in ("animal", "major_gene", "residual")
    }
    draws["additive_variance"] = results.samples["additive_variance:major_gene:y"]
    assert_allclose(eval(formula, draws), results.samples["heritability:animal+major_gene:y"])
    assert results.run["prior_heritability"] == []


def test_releases_are_measured_in_the_sd_of_the_total_values(results):
    parts = results.samples[["variance:animal:y", "additive_variance:major_gene:y"]]
    found = genevalcli.compare(results, results).comparison
    assert_allclose(found.genetic_sd**2, parts.mean().sum())
