"""What inference, genotypes and the other commands do with a nonlinear curve."""

import numpy as np
import pandas as pd
import pytest
from genomic import genotype_table
from growth import growth_config, herd
from numpy.testing import assert_allclose
from test_two_step import ANIMAL, assert_same, given, line, straight  # noqa: F401

import genevalcli
from genevalcli import InputError
from genevalcli.checking.findings import check
from genevalcli.inference.comparison import compare_fits


@pytest.mark.parametrize("method", ["reml", "blup"])
def test_inference_on_a_straight_line_is_that_of_random_regression(straight, method):  # noqa: F811
    pedigree, data = straight
    asked = {"tests": True, "means": ["sex"], "residuals": True}
    asked["contrasts"] = {"males": {"effect": "sex", "levels": {"M": 1, "F": -1}}}
    own = {"variance": [[3, 0], [0, 2e-5]]}
    slope = {"curve": {"column": "age", "degree": 1}}
    curved = {
        "traits": [{"name": "weight", "curve": line("age", "id")}],
        "fixed": [{"term": "sex", "traits": ["a"]}, {"term": "day", "traits": ["weight"]}],
        "random": {"animal": ANIMAL | own, "pe": {"column": "id"} | own},
    }
    linear = {
        "traits": "weight",
        "fixed": ["sex", "day"],
        "covariates": "age",
        "random": {name: one | slope for name, one in curved["random"].items()},
    }
    common = {"pedigree": pedigree, "data": data, "method": method, "inference": asked}
    found, expected = (
        genevalcli.run(common | {"model": one | {"residual": {"variance": 2, "weights": "w"}}})
        for one in (curved, linear)
    )

    def numbers(table):
        return table.select_dtypes("number").to_numpy()

    assert list(found.fixed_tests.effect) == ["sex", "day"]
    assert list(found.fixed_tests.trait) == ["a", "weight"]
    assert_allclose(numbers(found.fixed_tests), numbers(expected.fixed_tests[:2]), 1e-3)
    assert_allclose(numbers(found.contrasts), numbers(expected.contrasts), 1e-3)
    assert_allclose(numbers(found.residuals), numbers(expected.residuals), atol=1e-3)
    assert_allclose(-np.diff(found.adjusted_means.estimate), -found.contrasts.estimate)


def test_residuals_and_means_follow_the_curves():
    pedigree, data = herd()
    config = given("gompertz", pedigree, data)[0]
    results = genevalcli.run(config | {"inference": {"residuals": True, "means": ["sex"]}})
    a, b, k = results.individual_curves[["A", "B", "K"]].to_numpy()[data.index // 7].T
    assert_allclose(results.residuals.fitted, a * np.exp(-b * np.exp(-k * data.age)), 1e-6)
    means = results.adjusted_means.query("level == 'F'")
    first = results.fixed_effects.query("effect == 'mean'")
    assert_allclose(means[["estimate", "se"]], first[["estimate", "se"]], 1e-5)


def test_tests_under_heavy_tails_are_from_the_errors_at_the_mode():
    config = given("gompertz", *herd(), residual={"distribution": "student-t", "df": 5})[0]
    results = genevalcli.run(config | {"inference": {"tests": True}})
    males = results.fixed_effects.query("level == 'M'")
    assert_allclose(results.fixed_tests.f, (males.estimate / males.se) ** 2, 1e-6)


def test_profile_intervals_are_those_of_the_linearised_model(straight):  # noqa: F811
    pedigree, data = straight
    curve = line("age", "id") | {"parameters": {"a": {}, "b": {"common": True}}}
    asked = {"inference": {"intervals": True}}
    config = growth_config(pedigree, data, curve, fixed=[])
    found = genevalcli.run(config | asked).genetic_parameters.query("parameter == 'heritability'")
    model = {
        "traits": "weight",
        "covariates": "age",
        "random": {"animal": ANIMAL, "pe": {"column": "id"}},
    }
    asked["inference"]["functions"] = {"share": "animal / (animal + pe)"}
    share = genevalcli.run(config | asked | {"model": model}).genetic_parameters.iloc[-1]
    assert_allclose(found[["estimate", "se"]].iloc[0], [share.estimate, share.se], 1e-3)
    assert found.lower.iloc[0] < share.estimate < found.upper.iloc[0] <= 1


@pytest.fixture(scope="module")
def typed(straight):  # noqa: F811
    ids = straight[0]["id"]
    return genotype_table(ids, np.random.default_rng(1).binomial(2, 0.4, (len(ids), 80)))


@pytest.mark.parametrize(("relationship", "solver"), [("single-step", "auto"), ("genomic", "pcg")])
def test_genotypes_act_as_in_random_regression(straight, typed, relationship, solver):  # noqa: F811
    pedigree, data = straight
    own = {"column": "id", "variance": [[3, 0], [0, 2e-5]]}
    random = {"animal": own | {"relationship": relationship}, "pe": own}
    fixed = [{"term": "day", "traits": ["weight"]}]
    config = growth_config(
        pedigree,
        data,
        line("age", "id"),
        "blup",
        fixed=fixed,
        random=random,
        residual={"variance": 2},
    )
    config |= {"genotypes": typed, "blup": {"solver": solver}, "markers": {"tests": "exact"}}
    slope = {"curve": {"column": "age", "degree": 1}}
    linear = {"traits": "weight", "fixed": "day", "covariates": "age", "residual": {"variance": 2}}
    linear["random"] = {name: one | slope for name, one in random.items()}
    found, expected = genevalcli.run(config), genevalcli.run(config | {"model": linear})
    for column in ("effect", "se", "p_value"):
        assert_allclose(
            found.marker_effects[column][:160], expected.marker_effects[column][:160], 5e-3, 1e-6
        )


def test_other_commands_read_the_breeding_values(tmp_path, typed):
    pedigree, data = herd(sires=12, progeny=5)
    config = given("gompertz", pedigree, data)[0]
    config["model"]["traits"][0]["curve"]["at"] = [200]
    old = genevalcli.run(config | {"data": data[data.age < 400]})
    new = genevalcli.run(config)
    moved = genevalcli.compare(old, new).comparison
    expected = np.corrcoef(*(one.breeding_values.ebv_weight_at_200 for one in (old, new)))[0, 1]
    assert np.isclose(moved.select_dtypes("number"), expected).any()

    ids = pedigree["id"]
    candidates = pd.DataFrame({"animal": ids, "sex": np.where(ids.index % 2, "M", "F")})
    chosen = genevalcli.select(new, candidates, merit="weight_at_200", coancestry=0.05)
    values = new.breeding_values.set_index("animal").ebv_weight_at_200
    parents = chosen.contributions.set_index("animal").contribution
    assert parents @ values[parents.index] > values[ids].mean() + 0.5 * values[ids].std()

    config["model"]["random"]["animal"] = config["model"]["random"]["animal"] | {
        "relationship": "single-step"
    }
    genomic = genevalcli.run(config | {"genotypes": {"file": typed, "blend": 0}}, output=tmp_path)
    predicted = genevalcli.predict(tmp_path, typed).predictions.set_index("animal")
    values = genomic.breeding_values.set_index("animal").loc[predicted.index]
    for name in ("log_A", "weight_at_200"):
        assert_allclose(
            predicted[f"ebv_{name}"], values[f"ebv_{name}"], atol=1e-4 * values[f"ebv_{name}"].std()
        )


@pytest.mark.parametrize(
    ("command", "more", "words"),
    [
        (genevalcli.run, {"reml": {"algorithm": "monte-carlo"}}, "Monte Carlo REML is for linear"),
        (genevalcli.run, {"method": "blup", "blup": {"start": "old"}}, "each subject's own fit"),
        (
            genevalcli.run,
            {"solutions": {"effects": [{"effect": "sex"}]}},
            "BLUPF90 has no nonlinear curves",
        ),
        (genevalcli.run, {"method": "gibbs", "gibbs": {"scores": True}}, "not for a nonlinear"),
        (genevalcli.run, {"method": "gibbs", "gibbs": {"checks": True}}, "not for a nonlinear"),
        (genevalcli.run, {"markers": {"tests": "sampled"}}, "use `tests: exact`"),
        (genevalcli.simulate_design, {}, "depends on its mean parameters"),
        (lambda config: genevalcli.validate(config, folds=2), {}, "not for a nonlinear curve"),
    ],
)
def test_refusals(command, more, words):
    with pytest.raises(InputError, match=words):
        command(given("gompertz", *herd())[0] | {"method": "reml"} | more)


def test_likelihoods_are_not_compared(tmp_path):
    config = growth_config(*herd(sires=4, progeny=4))
    genevalcli.run(config, output=tmp_path)
    with pytest.raises(InputError, match="linearised around its own fit"):
        compare_fits([tmp_path, tmp_path])


@pytest.mark.parametrize("method", ["reml", "blup"])
def test_the_forecast_grows_with_the_records_of_each_curve(method):
    found = [
        check(
            given("gompertz", *herd(records=records))[0]
            | {"method": method, "inference": {"tests": True}}
        )
        for records in (5, 500)
    ]
    assert [one["solver"] for one in found] == ["direct"] * 2
    assert found[1]["counts"]["records_used"] == 24_000
    assert found[0]["seconds"] < found[1]["seconds"]
