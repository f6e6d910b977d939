"""Approximate reliabilities with genotypes, against exact ones and dense algebra."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from dense import tabular_relationship
from genomic import GENOMIC_PEDIGREES, GenomicScenario, dropped_calls, genotype_table
from internals import model_of
from numpy.testing import assert_allclose
from populations import pedigree_frame
from test_reliabilities import APPROXIMATE, errors_of

import genevalcli
from genevalcli.engines.reliability.genomic import reduced
from genevalcli.engines.reliability.genomic.relatives import Relatives
from genevalcli.engines.reliability.rows import Ancestry

GENERATIONS, BORN = 5, 150


@cache
def herd():
    """Few markers make genotypes worth much. The last generation has no records."""
    generator = np.random.default_rng(1)
    first = np.repeat(np.arange(-1, GENERATIONS - 1), BORN) * BORN
    sire = np.where(first < 0, -1, first + generator.integers(12, size=len(first)))
    dam = np.where(first < 0, -1, first + generator.integers(75, BORN, len(first)))
    pedigree = pedigree_frame(sire, dam)
    used = np.isin(np.arange(len(sire)), sire)
    genotyped = used | (generator.random(len(sire)) < np.where(first < BORN, 0.1, 0.7))
    calls = dropped_calls(generator, sire, dam, 100)[genotyped]
    records = pedigree[:-BORN].assign(herd=generator.integers(10, size=len(sire) - BORN))
    records[["y1", "y2"]] = generator.normal(size=(len(records), 2))
    records.loc[generator.random(len(records)) < 0.5, "y2"] = np.nan
    return pedigree, records, genotype_table(pedigree.animal[genotyped].to_numpy(), calls)


def config_of(traits=1, relationship="single-step", **genotypes):
    pedigree, records, calls = herd()
    variances = (np.array(one)[:traits, :traits] for one in ([[1, 0.5], [0.5, 2]], np.eye(2)))
    animal = {"relationship": relationship, "variance": next(variances)}
    model = {"traits": ["y1", "y2"][:traits], "fixed": ["herd"], "random": {"animal": animal}}
    config = {"pedigree": pedigree, "data": records, "method": "blup"}
    config["model"] = model | {"residual": {"variance": next(variances)}}
    if relationship != "pedigree":
        config["genotypes"] = {"file": calls} | genotypes
    return config


def reliabilities(config, overrides=()):
    table = genevalcli.run(config, overrides=overrides, threads=1).breeding_values
    return table.set_index("animal").filter(regex="^rel_").sort_index()


@pytest.mark.parametrize(("traits", "form"), [(1, "auto"), (2, "markers"), (1, 200)])
def test_errors_in_each_class_of_animals(monkeypatch, traits, form):
    monkeypatch.setattr(reduced, "CORE", 150)
    pedigree, records, calls = herd()
    exact = reliabilities(config_of(traits, core="auto" if form == "markers" else form))
    errors = reliabilities(config_of(traits, core=form), APPROXIMATE) - exact
    kinds = [exact.index.isin(one) for one in (calls.animal, records.animal, pedigree.sire)]
    assert errors.abs().groupby(kinds).mean().max(axis=None) < 0.02
    gains = exact - reliabilities(config_of(traits, "pedigree"))
    assert gains[kinds[0] & ~kinds[1]].mean(axis=None) > 0.15


@pytest.mark.parametrize("genotypes", [{}, {"blend": 0}, {"core": "markers"}])
def test_plain_gblup(monkeypatch, genotypes):
    monkeypatch.setattr(reduced, "CORE", 120)
    config = config_of(relationship="genomic", **genotypes)
    del config["pedigree"]
    exact = reliabilities(config | {"genotypes": config["genotypes"] | {"core": "auto"}})
    assert (reliabilities(config, APPROXIMATE) - exact).abs().mean(axis=None) < 0.02


@pytest.mark.parametrize(("core", "tolerance"), [(1000, 1e-4), (80, 0.02)])
def test_reduced_error_variances_against_the_dense_inverse(monkeypatch, core, tolerance):
    monkeypatch.setattr(reduced, "CORE", core)
    genotyped = model_of(config_of()).random[0].relationship.genomic
    generator, count = np.random.default_rng(0), len(genotyped.levels)
    information = generator.exponential(size=(2, count)) ** 2 * (generator.random(count) < 0.7)
    own = reduced.Reduced(genotyped, information.mean(axis=0) + 0.1)
    found = own.unexplained(information, np.ones(information.shape))
    precision = np.linalg.inv(genotyped.matrix.dense())
    for variances, weights in zip(found, information, strict=True):
        exact = np.diag(np.linalg.inv(precision + np.diag(weights)))
        assert np.abs(variances / (1 + weights * variances) - exact).mean() < tolerance


@pytest.mark.parametrize("core", ["none", "markers"])
def test_inbred_lines_without_genotypes_keep_their_larger_variance(core):
    generator, ids = np.random.default_rng(0), np.char.add("a", np.arange(120).astype(str))
    table = genotype_table(ids[:100], 2 * generator.integers(2, size=(100, 200)))
    animal = {"relationship": "genomic", "variance": 0.3}
    config = {
        "genotypes": {"file": table},
        "data": pd.DataFrame({"animal": ids, "y": generator.normal(size=120)}),
        "model": {"traits": "y", "random": {"animal": animal}, "residual": {"variance": 0.7}},
        "method": "blup",
    }
    exact = genevalcli.run(config).breeding_values
    config["genotypes"]["core"] = core
    found = genevalcli.run(config | {"blup": {"reliability": "approximate"}}).breeding_values
    assert_allclose(found.rel_y, exact.rel_y, atol=0.04)


def litter(size):
    """A dam with progeny by different sires, and a last one that is not genotyped."""
    sire = np.append(np.full(size + 2, -1), 1 + np.arange(size + 1))
    dam = np.append(np.full(size + 2, -1), np.zeros(size + 1, int))
    pedigree = pedigree_frame(sire, dam)
    records = pd.DataFrame({"animal": pedigree.animal, "y1": 0.0, "herd": 0})
    config = config_of(relationship="pedigree") | {"pedigree": pedigree, "data": records}
    prepared = model_of(config).random[0]
    order = genevalcli.run(config).breeding_values.animal.map(
        pd.Series(range(len(sire)), pedigree.animal)
    )
    marked = np.array((order > 0) & (order < len(sire) - 1))
    a = tabular_relationship(sire, dam)[np.ix_(order, order)]
    return Relatives(Ancestry.of(prepared), np.flatnonzero(marked), 0), marked, a


@pytest.mark.parametrize("size", [1, 30])
def test_many_genotyped_progeny_do_not_count_their_gain_many_times(size):
    """Halving every error among the genotyped halves what they reveal of the others."""
    relatives, marked, a = litter(size)
    imputed = np.diag(a[:, marked] @ np.linalg.solve(a[np.ix_(marked, marked)], a[marked]))
    halves = np.full(marked.sum(), 0.5)
    assert_allclose(
        relatives.with_gains(np.ones(len(a)), halves, halves), 1 - imputed / 2, atol=1e-5
    )


def test_the_records_of_genotyped_animals_are_recovered_from_their_errors():
    relatives, marked, a = litter(6)
    information = marked * np.random.default_rng(0).uniform(0, 3, len(a))
    errors = np.diag(np.linalg.inv(np.linalg.inv(a) + np.diag(information)))
    assert_allclose(
        1 / errors[marked] - relatives.from_others(errors), information[marked], atol=1e-3
    )


@pytest.mark.parametrize("seed", range(len(GENOMIC_PEDIGREES)))
def test_every_combination_of_terms_on_tiny_inbred_pedigrees(seed):
    """Their loops cost much accuracy, and genotypes should cost little more."""
    config = GenomicScenario(seed, dominance=False).config("blup", given=True)
    errors = np.abs(errors_of(config, threads=1)).mean()
    del config["genotypes"]
    config["model"]["random"]["animal"]["relationship"] = "pedigree"
    assert errors < np.abs(errors_of(config, threads=1)).mean() + 0.02


def test_a_threshold_trait_and_an_index():
    config = config_of(2) | {"index": {"weights": {"y1": 1, "y2": -1}}}
    config["data"] = config["data"].assign(y1=lambda rows: 1 * (rows.y1 > 0))
    config["model"]["traits"] = [{"name": "y1", "type": "binary"}, "y2"]
    assert np.abs(errors_of(config, threads=1)).mean(axis=0).max() < 0.02


def test_row_order_and_units_change_little(monkeypatch):
    monkeypatch.setattr(reduced, "CORE", 60)
    config = config_of()
    plain = reliabilities(config, APPROXIMATE)
    for key in ("pedigree", "data"):
        config[key] = config[key].sample(frac=1, random_state=0)
    config["genotypes"]["file"] = config["genotypes"]["file"].sample(frac=1, random_state=0)
    config["model"]["random"]["animal"]["variance"] = config["model"]["residual"]["variance"] = 1e4
    assert_allclose(reliabilities(config, APPROXIMATE), plain, atol=0.02)


def test_auto_approximates_where_the_matrix_is_never_formed():
    assert genevalcli.run(config_of(core="markers"), threads=1).run["reliability"] == "approximate"
