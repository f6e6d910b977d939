"""Approximate reliabilities against exact ones."""

import numpy as np
import pytest
from conftest import ROOT
from internals import model_of, starting_system
from numpy.testing import assert_allclose
from populations import Study, pedigree_frame, random_covariance
from scenarios import PEDIGREES, Scenario

import genevalcli
from genevalcli import InputError
from genevalcli.engines.reliability import absorption, batches, propagation

APPROXIMATE = ["blup.reliability=approximate"]


def errors_of(config, overrides=(), **options):
    """Approximate less exact reliabilities, by animal and component."""
    approximate, exact = (
        genevalcli.run(config, overrides=[*overrides, *more], **options)
        for more in (APPROXIMATE, [])
    )
    assert (approximate.run["reliability"], exact.run["reliability"]) == ("approximate", "exact")
    approximate, exact = (one.breeding_values.filter(regex="^rel_") for one in (approximate, exact))
    return (approximate - exact).to_numpy()


@pytest.mark.parametrize(("size", "width"), [(1, 1), (4, 4), (7, 3)])
def test_batches_against_plain_inverses(size, width):
    generator, lower = np.random.default_rng(size), np.tril_indices(size)
    rows = generator.normal(size=(size + 2, size, 11))
    batch = np.zeros((batches.entries(size), 11))
    batches.add_squares(batch, rows, np.arange(size))
    batches.eliminate(batch, size, width)
    rest = lower[1] >= width
    batch[rest] = batches.inverted(batch[rest], size - width)
    batches.restore(batch, size, width)
    inverses = np.linalg.inv(np.einsum("rim,rjm->mij", rows, rows))
    assert_allclose(batch.T, inverses[:, *lower], atol=1e-9)


def test_propagation_is_exact_for_full_sibs_with_repeated_and_maternal_records(monkeypatch):
    """The pedigree has no other loops, and the mean is taken as known."""
    generator = np.random.default_rng(1)
    sire, dam = [-1], [-1]
    for _ in range(12):
        sire += [-1, *[int(generator.integers(len(sire)))] * 3]
        dam += [-1, *[len(dam)] * 3]
    pedigree = pedigree_frame(np.array(sire), np.array(dam))
    records = pedigree[pedigree.dam != "0"].sample(90, replace=True, random_state=1)
    records = records.assign(y1=generator.normal(size=90), y2=generator.normal(size=90), herd=0)
    records.loc[generator.random(90) < 0.3, "y2"] = np.nan
    animal = {"relationship": "pedigree", "maternal": {"column": "dam", "traits": ["y1"]}}
    random = {
        "animal": animal | {"variance": random_covariance(generator, 3)},
        "pe": {"column": "animal", "variance": random_covariance(generator, 2)},
    }
    residual = {"variance": random_covariance(generator, 2)}
    model = {"traits": ["y1", "y2"], "random": random, "residual": residual}
    tables = {"pedigree": {"file": pedigree, "monoecious": True}, "data": records}
    config = tables | {"model": model, "method": "blup"}
    system = starting_system(model_of(config))
    monkeypatch.setattr(propagation, "SETTLED", 1e-10)
    monkeypatch.setattr("genevalcli.engines.reliability.rows._uncertain_fixed", lambda *_: [])

    size, first = system.design.size, system.design.fixed_size
    inverse = np.linalg.inv(
        np.array([system.multiply(one) for one in np.eye(size)])[first:, first:]
    )
    covariances = propagation.error_covariances(system)
    for (index, term), packed in zip(system.random_terms(), covariances, strict=True):
        equations = system.design.block(np.arange(size) - first, index)
        i, j = np.tril_indices(term.width)
        assert_allclose(packed, inverse[equations[:, i], equations[:, j]], atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["pedigree.groups={by: year}"],
        ["pedigree.unknown=NA", "pedigree.metafounders={codes: 0, gamma: 0.5}"],
    ],
)
def test_errors_on_the_example(tmp_path, overrides):
    errors = np.abs(errors_of(ROOT / "configs/blup.yaml", overrides, output=tmp_path))
    assert errors.mean() < 0.01
    assert np.quantile(errors, 0.999) < 0.05


@pytest.mark.parametrize("seed", range(16))
def test_every_combination_of_terms_on_tiny_inbred_pedigrees(seed):
    """Seventy animals are nothing but loops, and so the worst case."""
    kind = PEDIGREES[seed % 8]
    errors = np.abs(errors_of(Scenario(seed, kind, dominance=False).config("blup", given=True)))
    assert errors.mean() < 0.1


def test_row_order_names_units_threads_and_batches_change_little(monkeypatch):
    study = Study.random(4, traits=2, animals=300, records=600)
    config = study.config("blup")
    plain = study.columns(genevalcli.run(config, overrides=APPROXIMATE, threads=1), "rel")
    monkeypatch.setattr(absorption, "SHORTEST", 100)
    monkeypatch.setattr(absorption, "LONGEST", 200)
    cut = [
        study.columns(genevalcli.run(config, overrides=APPROXIMATE, threads=threads), "rel")
        for threads in (1, 2)
    ]
    assert_allclose(*cut, atol=1e-6)
    assert_allclose(cut[0], plain, atol=0.01)

    study.records = study.records.sample(frac=1, random_state=1).assign(y1=lambda rows: rows.y1 * 8)
    study.pedigree = study.pedigree.sample(frac=1, random_state=1)
    scaled = [matrix * np.outer([8, 1], [8, 1]) for matrix in study.truth]
    results = genevalcli.run(study.config("blup", scaled), overrides=APPROXIMATE)
    study.pedigree = study.pedigree.sort_index()
    assert_allclose(study.columns(results, "rel"), plain, atol=0.02)


def test_an_effect_without_variance_has_no_error_and_fixed_effects_have_none_to_show():
    study = Study.random(1)
    config = study.config("blup", [study.truth[0], 0, study.truth[2]])
    results = genevalcli.run(config, overrides=APPROXIMATE)
    assert (results.random_effects.se == 0).all()
    assert results.fixed_effects.se.isna().all()


@pytest.mark.parametrize("method", ["blup", "reml"])
@pytest.mark.parametrize("kind", ["matrix", "inverse"])
def test_other_relationships_are_refused(kind, method):
    config = Scenario(1, kind).config(method, given=method == "blup")
    with pytest.raises(InputError, match="'animal' is not that of a pedigree alone"):
        genevalcli.run(config, overrides=APPROXIMATE)
    results = genevalcli.run(config | {"blup": {"solver": "pcg"}})
    assert results.run["reliability"] == "none"
