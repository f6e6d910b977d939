"""The steps of segregation analysis against dense twins, and its chains against enumeration."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from dense import tabular_relationship
from internals import model_of, prepared
from major_genes import by_number, configurations, enumerated, records_of, textbook_config
from numpy.testing import assert_allclose
from populations import random_pedigree
from scipy import stats

import genevalcli
from genevalcli.engines.gibbs.sampling import gibbs
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.segregation.carrying import carry
from genevalcli.engines.segregation.sampler import GeneSampler
from genevalcli.engines.segregation.shapes import REACH, STEPS, Curve, density_of
from genevalcli.engines.segregation.trends import Trends
from genevalcli.equations.design import design_matrix

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
# Table 13.2 of Sorensen and Gianola (2002), whose first animal is a phantom.
BOOK = [-1, -1, -1, 1, 1, 3, 1, 5], [-1, -1, -1, 0, 2, 4, 4, 6]
BOOK_RECORDS = records_of([3, 4, 5, 6], [1.8, -0.4, 0.3, -1.5])
BOOK_GENOTYPES = {
    1: [0.29463, 0.61870, 0.08667],
    3: [0.04015, 0.44873, 0.51112],
    7: [0.43814, 0.46226, 0.09960],
}
# Full sibs, an unknown sire, a sire mated to his daughter, and selfing.
LOOPS = [-1, -1, 0, 0, -1, 0, 3, 0], [-1, -1, 1, 1, 2, 4, 3, 1]
LOOP_RECORDS = records_of(
    [0, 1, 2, 2, 3, 4, 5, 5, 6, 7],
    [0.4, -0.2, 2.1, 2.7, -1.6, 0.3, 2.4, 1.5, -2.0, 0.2],
    weight=[1, 1, 2, 0.5, 1, 1, 1, 3, 1, 1.5],
)
VARIANCES = 0.25, 0.5


def sampler_of(config, seed=0):
    model = model_of(config)
    return GeneSampler(Scheme.of(model, "single-site", None), np.random.default_rng(seed))


def test_enumeration_gives_the_values_of_the_textbook_example():
    exact = enumerated(*BOOK, BOOK_RECORDS, VARIANCES, [[1, 0, 1]], (2, 5), mean=False)
    assert_allclose(exact["allele_frequency"], 0.34835, atol=1e-5)
    assert_allclose(exact["genotypes"][[1, 3, 7]], list(BOOK_GENOTYPES.values()), atol=1e-5)


@pytest.mark.parametrize(("rounds", "phantom"), [(1500, False), slow(15_000, True)])
def test_the_chain_gives_the_textbook_example(rounds, phantom):
    gene = {"additive": 1, "dominance": 0, "prior": {"frequency": [2, 5]}}
    config = textbook_config(*BOOK, BOOK_RECORDS, VARIANCES, gene, rounds)
    if not phantom:
        config["pedigree"]["file"] = config["pedigree"]["file"][1:].replace("a0", "0")
    run = prepared(config)
    model, description = run.model, run.description
    without_mean = replace(
        model,
        response=model.response + description.means / description.scales,
        fixed=[replace(one, pinned=one.pinned | True) for one in model.fixed],
        major_gene=replace(model.major_gene, mean=0 * model.major_gene.mean),
    )
    fit = gibbs(without_mean, run.sampling, lambda _: (["none"], np.ones((1, 1, 4))))
    levels, limit = description.effects[0].levels, 2 / np.sqrt(rounds)
    rows = [levels.shown[levels.labels.index(f"a{one}").as_py()] for one in BOOK_GENOTYPES]
    assert_allclose(fit.tallied["genotypes"][rows], list(BOOK_GENOTYPES.values()), atol=limit)
    assert_allclose(fit.variances.named["major_gene"][..., 2].mean(), 0.34835, atol=limit / 2)


def effect_grid(action, signed):
    """Half of the prior is on no effect."""
    points = (np.arange(-25, 25) + 0.5) / 5
    a, d = (
        one.ravel() for one in np.meshgrid(points if signed else points[25:], points[::2] + 0.1)
    )
    d = {"free": d, "additive": 0 * a, "dominant": a, "recessive": -a}[action]
    chances = stats.norm.pdf(a, 0, 1.2) * (stats.norm.pdf(d, 0, 0.8) if action == "free" else 1)
    return [[0, 0, 1], *np.column_stack([a, d, chances / chances.sum()])]


@pytest.mark.parametrize(
    ("action", "typed", "many", "rounds"),
    [
        ("free", True, 12, 1200),
        slow("free", False, 12, 12_000),
        slow("free", True, 2, 8000),
        slow("recessive", False, 2, 8000),
    ],
)
def test_the_chain_gives_the_enumerated_posterior(action, typed, many, rounds, monkeypatch):
    monkeypatch.setattr("genevalcli.model.segregation.families.MANY_PROGENY", many)
    prior = {"frequency": [2, 3], "additive_sd": 1.2, "dominance_sd": 0.8}
    gene, seen = {"action": action, "prior": prior}, ({2: 0, 4: 1, 6: 2}, 0.05) if typed else None
    if action != "free":
        del prior["dominance_sd"]
    if typed:
        typings = pd.DataFrame({"animal": ["a2", "a4", "a6"], "gene": ["C/C", "T/C", "T/T"]})
        gene["genotypes"] = {"file": typings, "error_rate": 0.05}
    exact = enumerated(*LOOPS, LOOP_RECORDS, VARIANCES, effect_grid(action, typed), (2, 3), seen)
    results = genevalcli.run(textbook_config(*LOOPS, LOOP_RECORDS, VARIANCES, gene, rounds))

    rows = results.genetic_parameters.set_index("parameter").loc[list(exact)[:4]]
    errors = np.maximum(rows.mcse.fillna(0), 2 / rounds)
    assert (np.abs(rows.estimate - list(exact.values())[:4]) < 4 * errors).all(), (rows, exact)
    animals, limit = by_number(results.genotype_probabilities), 3 / np.sqrt(rounds)
    assert_allclose(animals[["p_0", "p_1", "p_2"]], exact["genotypes"], atol=limit)
    assert_allclose(animals.polygenic_ebv_y, exact["polygenic"], atol=1.5 * limit)
    total = by_number(results.breeding_values).ebv_y
    assert_allclose(total, exact["polygenic"] + exact["gene"], atol=3 * limit)
    assert_allclose(total, animals.polygenic_ebv_y + animals.gene_ebv_y, atol=1e-9)


@pytest.mark.parametrize("rounds", [1000, slow(8000)])
def test_a_gene_without_effect_gives_the_prior_and_the_animal_model(rounds):
    """The curvature is estimated, and is checked by quadrature."""
    gene = {"additive": 0, "dominance": 0, "prior": {"frequency": [2, 5]}, "curvature": None}
    records = LOOP_RECORDS.drop(columns="weight").assign(y=np.exp(LOOP_RECORDS.y / 2))
    results = genevalcli.run(textbook_config(*LOOPS, records, VARIANCES, gene, rounds))

    animal, genetic = records.number, VARIANCES[0] * tabular_relationship(*map(np.array, LOOPS))
    inverse = np.linalg.inv(genetic[np.ix_(animal, animal)] + VARIANCES[1] * np.eye(len(animal)))
    inverse -= np.outer(inverse.sum(axis=0), inverse.sum(axis=0)) / inverse.sum()
    curvature, unit = np.linspace(-1.5, 1.5, 300)[:, None], records.y.std()
    inner = 3 * (1 + curvature * (records.y - records.y.mean()).to_numpy() / unit)
    straight = unit * np.sqrt(10) / (3 * curvature) * np.arcsinh(inner)
    logs = -np.sum(straight @ inverse * straight + np.log(1 + inner**2), axis=1) / 2
    chances = np.exp(logs - logs.max()) * stats.norm.pdf(curvature[:, 0], 0, 0.3)
    chances /= chances.sum()

    rows = results.genetic_parameters.set_index("parameter").loc[["allele_frequency", "curvature"]]
    assert (np.abs(rows.estimate - [2 / 7, chances @ curvature[:, 0]]) < 4 * rows.mcse).all()
    assert_allclose(rows.se.iloc[0], stats.beta(2, 5).std(), rtol=5 / np.sqrt(rounds))
    values = genetic[:, animal] @ inverse @ (chances @ straight)
    assert_allclose(by_number(results.breeding_values).ebv_y, values, atol=3 / np.sqrt(rounds))


@pytest.mark.parametrize("seed", range(6))
def test_peeling_sums_over_all_genotypes_but_the_pivots(seed):
    generator = np.random.default_rng(seed)
    sire, dam = LOOPS if seed < 2 else random_pedigree(generator, 8, founders=3, unknown=0.2)
    records = LOOP_RECORDS.assign(y=LOOP_RECORDS.y + 40 * (np.arange(10) == 4) * (seed % 2))
    config = textbook_config(sire, dam, records, VARIANCES, {"skew": -0.8}, 200)
    config["model"]["residual"] |= {"distribution": "student-t", "df": 5}
    sampler, levels = sampler_of(config, seed), prepared(config).description.effects[0].levels
    sampler.settle()
    now, families, animals = sampler._begin(), sampler._families, sampler._animals
    number = np.array([int(one[1:]) for one in levels.labels.to_pylist()])[families.level]

    copies, chances = configurations(sire, dam, np.array([now.locus.frequency]))
    pivots, owner = families.pivots, np.repeat(np.arange(8), np.diff(families.record_starts))
    agree = (copies[:, number[pivots]] == animals.copies[pivots]).all(axis=1)
    values = now.locus.values[copies[agree][:, number[owner]]] + animals.polygenic[owner]
    errors, scale = animals.net - families.loading * values, 1 / now.locus.inverse_scales[0]
    core = stats.t(5, scale * now.density.offsets, scale * now.density.width)
    densities = core.pdf(errors[..., None]) @ now.density.chances
    exact = np.log(chances[agree, 0] @ densities.prod(axis=1))
    assert_allclose(now.log_density, exact, atol=3e-3)


def test_carrying_keeps_the_prior_density_and_its_jacobian():
    sampler = sampler_of(textbook_config(*LOOPS, LOOP_RECORDS, VARIANCES, {}, 200))
    sampler.settle()
    locus = sampler._carried_moves(sampler._begin(), [], False).locus
    families, animals, guide = sampler._families, sampler._animals, sampler._guide
    parents = np.where(families.parents == 8, -1, families.parents.astype(int))
    inherited = np.zeros((8, 9))
    np.add.at(inherited, (np.arange(8)[:, None], parents), 0.5)
    root, gaps = np.eye(8) - inherited[:, :8], []
    changed = locus._replace(polygenic=0.9, variance=0.1, average_effect=-0.4)
    for other, sharpness in ((locus, 1.0), (changed, 1.3)):
        found = carry(families, animals, guide, other, sharpness, False)
        values = animals.polygenic[:8].copy()
        slopes = []
        for animal in np.flatnonzero(~families.is_pivot):
            guide.place[animal] += 1
            carry(families, animals, guide, other, sharpness, False)
            slopes.append((animals.polygenic[:8] - values)[~families.is_pivot[:8]])
            guide.place[animal] -= 1
        prior = stats.norm.logpdf(root @ values, 0, np.sqrt(other.polygenic * families.mendelian))
        gaps.append(found - prior.sum() - np.linalg.slogdet(slopes)[1])
    assert_allclose(*gaps)


def test_trends_are_drawn_from_their_conditional_distribution():
    records = LOOP_RECORDS.drop(columns="weight").assign(year=list("aabbbccccc"))
    config = textbook_config(*LOOPS, records, VARIANCES, {}, 200)
    config["model"]["fixed"] = ["year"]
    model, generator = model_of(config), np.random.default_rng(0)
    trends, design = Trends(model, 0, model.major_gene.mean), design_matrix(model).toarray()
    start, precisions = generator.normal(size=design.shape[1]), generator.uniform(1, 3, 10)

    def moved(normals):
        effects, errors = start.copy(), model.response[:, 0] - design @ start
        given = SimpleNamespace(standard_normal=lambda _: normals)
        trends.draw(effects[:-8], effects[-8:], errors, precisions, 0.7, given)
        assert_allclose(errors, model.response[:, 0] - design @ effects, atol=1e-12)
        return effects

    equations = design.T * precisions @ design
    equations[-8:, -8:] += model.random[0].relationship.precision.toarray() / 0.7
    mean = moved(np.zeros(3))
    spread = np.array([moved(one) - mean for one in np.eye(3)])
    gradient = design.T @ (precisions * model.response[:, 0]) - equations @ mean
    assert_allclose(spread @ gradient, 0, atol=1e-9)
    assert_allclose(spread @ equations @ spread.T, np.eye(3), atol=1e-9)


@pytest.mark.parametrize(("df", "skew"), [(np.inf, 0), (np.inf, 1.5), (30.0, -0.7)])
def test_the_residual_has_the_moments_that_are_reported(df, skew):
    points = np.arange(-STEPS * REACH, STEPS * REACH + 1) / STEPS
    moments = [density_of(df, skew).table @ points**power / STEPS for power in range(4)]
    assert_allclose(moments, [1, 0, 1 / (1 - 2 / df), skew], atol=1e-3)


def test_the_curve_gives_its_own_jacobian():
    departure, changes = np.random.default_rng(0).normal(size=20) * 3, np.empty((2, 21))
    loading = np.append(np.zeros(20), 1)  # so that the mean of the others is left alone
    for change, nudge in zip(changes, (0, 1e-7), strict=True):
        found = Curve(np.append(departure + nudge, 0), loading).apply(0.4, change)
    slopes = 1 + np.diff(changes, axis=0)[0, :20] / 1e-7
    at_zero = Curve(np.zeros(1), np.ones(1)).apply(0.4, np.empty(1))
    assert_allclose(found - at_zero, np.log(slopes).sum(), atol=1e-5)
