"""Row order, IDs, trait order and units change nothing."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from populations import Study, matrices_of

import genevalcli


@pytest.fixture(scope="module", params=[(1, 1), (2, 2), (3, 3)], ids=str)
def fitted(request):
    study = Study.random(*request.param)
    return study, genevalcli.run(study.config("reml"))


def assert_same_fit(study, results, original, expected, order=slice(None), units=1.0, shift=0.0):
    assert results.run["log_likelihood"] + shift == pytest.approx(
        expected.run["log_likelihood"], abs=1e-6
    )
    for kind, scale in (("ebv", units), ("se", units), ("rel", 1)):
        assert_allclose(
            (study.columns(results, kind) / scale)[:, order],
            original.columns(expected, kind),
            atol=2e-5,
        )
    for matrix, wanted in zip(matrices_of(results), matrices_of(expected), strict=True):
        assert_allclose((matrix / np.outer(units, units))[order, order], wanted, atol=2e-5)


def test_row_order(fitted):
    study, expected = fitted
    tables = {
        "pedigree": study.pedigree.sample(frac=1, random_state=1),
        "data": study.records[::-1],
    }
    results = genevalcli.run(study.config("reml") | tables)
    assert_same_fit(study, results, study, expected)
    assert_allclose(results.fixed_effects.estimate, expected.fixed_effects.estimate, atol=2e-5)


def test_renamed_ids_and_levels(fitted):
    study, expected = fitted
    numbers = np.random.default_rng(0).permutation(len(study.pedigree))
    names = dict(zip(study.pedigree.animal, (f"NÖ {n}/x" for n in numbers), strict=True))
    records = study.records.replace({"animal": names}).assign(herd=10 - study.records.herd)
    renamed = replace(study, pedigree=study.pedigree.replace(names), records=records)
    assert_same_fit(renamed, genevalcli.run(renamed.config("reml")), study, expected)


def test_trait_order(fitted):
    study, expected = fitted
    turned = replace(study, traits=study.traits[::-1])
    assert_same_fit(
        turned, genevalcli.run(turned.config("reml")), study, expected, slice(None, None, -1)
    )


def test_units_and_origins(fitted):
    study, expected = fitted
    units = np.array([1e6, 1e-5, 3.0])[: len(study.traits)]
    records = study.records.assign(age=1000 * (study.records.age + 1e6))
    records[study.traits] = (records[study.traits] + 1e4) * units
    scaled = replace(study, records=records)
    freedom = records[study.traits].count().to_numpy() - 7
    shift = freedom @ np.log(units) + len(units) * np.log(1000)
    assert_same_fit(
        scaled, genevalcli.run(scaled.config("reml")), study, expected, units=units, shift=shift
    )


def test_the_default_prior_is_free_of_units():
    study = Study.random(1, 2)
    units = np.array([1e4, 1e-3])
    scaled = replace(study, records=study.records.copy())
    scaled.records[study.traits] *= units
    settings = {"gibbs": {"iterations": 6000, "thin": 5}}
    first, second = (genevalcli.run(one.config("gibbs", **settings)) for one in (study, scaled))
    assert_allclose(study.columns(second, "ebv") / units, study.columns(first, "ebv"), atol=1e-7)
