"""Nonlinear curves by the linearised method, against dense twins and random regression."""

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from dense import indicators
from dense_curves import DenseCurves
from growth import CURVES, growth_config, herd
from numpy.testing import assert_allclose
from populations import matrices_of
from resuming import run  # noqa: F401

import genevalcli
from genevalcli import ConvergenceWarning, InputError
from genevalcli.checking.findings import check

ANIMAL = {"column": "id", "relationship": "pedigree"}
SHARES = np.array([[4, 1, -1], [1, 3, 0.5], [-1, 0.5, 5]]) * 1e-3


def small(shape="gompertz"):
    """Twelve animals, with one to seven records."""
    pedigree, data = herd(shape, sires=3, progeny=4)
    kept = np.random.default_rng(1).random(len(data)) < 0.2 + data.index // 7 / 8
    return pedigree, data[kept | (data.index % 7 == 3)].reset_index(drop=True)


def given(shape, pedigree, data, pe=(), residual=(), **model):
    """A config for BLUP, and its variances."""
    units = np.array([1, 0.25, 0.004] if shape == "wood" else [1, 1, 1])
    genetic, own = (one * np.outer(units, units) for one in (SHARES, 1.5 * SHARES[::-1, ::-1]))
    noise = (0.02 * data.weight.max()) ** 2
    random = {
        "animal": ANIMAL | {"variance": genetic},
        "pe": {"column": "id", "variance": own} | dict(pe),
    }
    model |= {"random": random, "residual": {"variance": noise} | dict(residual)}
    return growth_config(pedigree, data, {"shape": shape}, "blup", **model), (genetic, own, noise)


def assert_mode(dense, results, matrices, residual):
    for found, expected in zip(dense.read(results), dense.mode(*matrices[:2], residual)):  # noqa: B905
        assert_allclose(found / expected.std(0), expected / expected.std(0), atol=2e-4, rtol=0)


def assert_same(results, expected, tolerance=1e-3):
    """In standard errors."""
    found, wanted = (
        one.breeding_values.set_index("animal").loc[expected.breeding_values.animal]
        for one in (results, expected)
    )
    gaps = (found.filter(like="ebv_") - wanted.filter(like="ebv_")).to_numpy()
    assert np.abs(gaps / wanted.filter(regex="^se_").to_numpy()).max() < tolerance
    assert_allclose(
        results.variance_components.estimate, expected.variance_components.estimate, 2e-3, 1e-6
    )


@pytest.mark.parametrize("shape", CURVES)
def test_the_mode_is_that_of_a_generic_optimiser(shape):
    pedigree, data = small(shape)
    config, matrices = given(shape, pedigree, data)
    results, dense = genevalcli.run(config), DenseCurves(shape, pedigree, data)
    assert_mode(dense, results, matrices, matrices[2] * np.eye(len(data)))
    if not any("shrunk" in one for one in results.run["warnings"]):
        errors = dense.linearised(dense.read(results)[0]).predictions(matrices, 0)[1]
        assert_allclose(dense.read(results, "se")[1] ** 2, errors, 1e-5)


@pytest.mark.parametrize("dfs", [slow({"residual": 4}), slow({"pe": 5}), {"residual": 6, "pe": 4}])
def test_the_mode_under_heavy_tails(dfs):
    pedigree, data = small()
    data.loc[len(data) - 3, "weight"] += 90
    tails = {name: {"distribution": "student-t", "df": df} for name, df in dfs.items()}
    config, matrices = given("gompertz", pedigree, data, **tails)
    results = genevalcli.run(config)
    dense = DenseCurves("gompertz", pedigree, data, dfs=dfs)
    assert_mode(dense, results, matrices, matrices[2] * np.eye(len(data)))
    assert_same(genevalcli.run(config | {"blup": {"solver": "pcg"}}), results)


def test_the_mode_with_weights_a_serial_residual_and_an_effect_on_records(tmp_path):
    pedigree, data = small()
    data["w"] = 1 + data.index % 3
    residual = {
        "weights": "w",
        "ar1": {"column": "age", "rho": 0.99},
        "sd": {"column": "age", "at": 300, "slope": [0.001]},
    }
    fixed = ["sex", {"term": "day", "traits": ["weight"]}]
    config, matrices = given("gompertz", pedigree, data, residual=residual, fixed=fixed)
    age, days = data.age.to_numpy(), indicators(data.day)
    sds = np.sqrt(matrices[2] / data.w.to_numpy()) * np.exp(0.001 * (age - 300))
    same = indicators(data["id"]) @ indicators(data["id"]).T
    dense = DenseCurves("gompertz", pedigree, data, (days - days.mean(axis=0))[:, 1:])
    results = genevalcli.run(config)
    covariance = same * 0.99 ** np.abs(age - age[:, None]) * np.outer(sds, sds)
    assert_mode(dense, results, matrices, covariance)
    iterative = genevalcli.run(config | {"blup": {"solver": "pcg"}}, output=tmp_path)
    assert (iterative.run["solver"], iterative.run["reliability"]) == ("pcg", "approximate")
    assert_same(iterative, results)


@pytest.mark.parametrize(
    "shape", [one if one in ("brody", "wood") else slow(one) for one in CURVES]
)
def test_reml_ends_where_neither_step_moves(shape):
    """So few animals put both matrices on the boundary, where no gradient may point inwards."""
    pedigree, data = herd(shape, sires=4, progeny=4)
    data = data[data.index % 7 <= 2 + data.index // 7].assign(late=lambda one: one.index % 7 > 3)
    results = genevalcli.run(
        growth_config(pedigree, data, {"shape": shape}, residual={"by": "late"})
    )
    dense, matrices = DenseCurves(shape, pedigree, data), matrices_of(results)
    noise = np.where(data.late, matrices[3][0, 0], matrices[2][0, 0])
    assert_mode(dense, results, matrices, np.diag(noise))
    linear = dense.linearised(dense.read(results)[0], data.late)
    assert results.run["log_likelihood"] == pytest.approx(linear.log_likelihood(matrices), abs=1e-4)
    totals = [matrices[0] + matrices[1]] * 2 + matrices[2:]
    for gradient, matrix, total in zip(linear.gradients(matrices), matrices, totals, strict=True):
        sds = np.sqrt(np.diag(total))
        assert np.linalg.eigvalsh(gradient * np.outer(sds, sds))[-1] < 2e-3
        assert np.abs(sds[:, None] * gradient @ matrix / sds).max() < 2e-3


def test_unrelated_animals_give_what_nlme_does():
    """The figures are from nlme 3.1-170 with `method = "ML"`, on these simulated records."""
    pedigree, data = herd(sires=10, progeny=4, records=12, seed=3)
    config = growth_config(None, data, {"shape": "gompertz", "subject": "id"}, random={})
    results = genevalcli.run(config | {"reml": {"likelihood": "full"}})
    variances = [7.10652e-3, 3.29985e-4, -6.59550e-4, 5.97675e-3, 7.37012e-4, 6.21198e-3, 80.60942]
    assert_allclose(results.variance_components.estimate, variances, 1e-6, 3e-7)
    fixed = results.fixed_effects.dropna(subset="se")
    effects = [6.215727, 0.122266, 1.089750, 0.018394, -4.833134, -0.005775]
    assert_allclose(fixed.estimate, effects, atol=2e-6)
    assert_allclose(fixed.se, [0.019181, 0.027071, 0.021089, 0.029261, 0.020926, 0.029075], 1e-4)
    assert results.run["log_likelihood"] == pytest.approx(-1908.7875, abs=1e-4)

    dense = DenseCurves("gompertz", pedigree, data)
    linear, matrices = (
        dense.linearised(results.individual_curves.filter(regex="^log_").to_numpy()),
        matrices_of(results),
    )
    assert linear.log_likelihood([np.zeros((3, 3)), *matrices], False) == pytest.approx(
        -1908.7875, abs=1e-4
    )


def test_a_serial_residual_whose_sd_grows_gives_what_nlme_does():
    """As above, with `corCAR1` and `varExp`. Its search stops 0.0003 short of the maximum."""
    data = herd(sires=10, progeny=4, records=12, seed=3)[1]
    noise = np.convolve(np.random.default_rng(1).normal(size=len(data) + 2), [1, 0.8, 0.5], "valid")
    data["weight"] += noise * (3 + data.age / 60)
    data["age"] += data.index % 12 / 100
    residual = {"ar1": {"column": "age", "lag": 50}, "sd": {"column": "age", "at": 300}}
    curve = {"shape": "gompertz", "subject": "id"}
    config = growth_config(None, data, curve, random={}, residual=residual)
    results = genevalcli.run(config | {"reml": {"likelihood": "full"}})
    variances = [8.5558e-3, -1.0518e-3, -2.7559e-3, 6.3604e-3, 2.2459e-3, 8.9251e-3, 142.91]
    assert_allclose(results.variance_components.estimate, variances, 4e-3)
    serial = results.genetic_parameters.query("effect in ['age lag 50', 'age from 300']")
    assert (np.abs(serial.estimate - [0.045137, 8.4898e-4]) < 0.02 * serial.se).all()
    assert results.run["log_likelihood"] == pytest.approx(-2011.5789, abs=5e-4)


def test_one_animal_has_the_mode_that_a_search_gives():
    """Its prior is N(-1, 0.25), since many others lie exactly on that mean's curve."""
    times = np.tile([1, 2, 4], 1001)
    data = pd.DataFrame({"id": 1 + np.arange(len(times)) // 3, "age": times})
    data["weight"] = [3.5, 6.8, 8.2, *(10 - 10 * np.exp(-times[3:] / np.e))]
    curve = {"formula": "10 * (1 - exp(-K * t))", "parameters": {"K": {"positive": True}}}
    model = {"random": {"pe": {"column": "id", "variance": 0.25}}, "residual": {"variance": 1}}
    results = genevalcli.run(growth_config(None, data, curve, "blup", fixed=[], **model))
    assert results.individual_curves.log_K[0] == pytest.approx(-0.752, abs=5e-4)


def line(column, subject):
    curve = {"formula": "a + b * t", "parameters": ["a", "b"], "column": column}
    return curve | {"subject": subject}


@pytest.mark.parametrize(
    ("file", "columns", "fixed", "expected"),
    [
        (
            "orthodont",
            "distance age Subject",
            [],
            [5.4151, -0.321061, 0.0512696, 1.7162, -221.3183],
        ),
        ("rats", "weight Time Rat", ["Diet"], [1364.50, -1.36791, 0.0617082, 19.7456, -575.8599]),
    ],
)
def test_published_straight_lines(data, file, columns, fixed, expected):
    trait, *others = columns.split()
    model = {"traits": [{"name": trait, "curve": line(*others)}], "fixed": fixed}
    results = genevalcli.run(
        {"data": data / f"growth/{file}.csv", "model": model, "method": "reml"}
    )
    assert_allclose(results.variance_components.estimate, expected[:4], 1e-4)
    assert results.run["log_likelihood"] == pytest.approx(expected[4], abs=1e-4)


@pytest.fixture(scope="module")
def straight():
    pedigree, data = herd(sires=12, progeny=5, records=6, seed=4)
    generator, animal = np.random.default_rng(2), data.index // 6
    own = generator.normal(size=(60, 2)) + 0.5 * generator.normal(size=(12, 2)).repeat(5, axis=0)
    noise = np.convolve(generator.normal(size=len(data) + 2), [1, 0.9, 0.6], "valid")
    data["weight"] = 20 + 2 * own[animal, 0] + (8 + own[animal, 1]) * data.age / 200 + noise
    pedigree["year"] = pedigree.index % 3
    return pedigree, data.assign(w=1 + data.index % 2, late=data.age > 300)


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "classes and weights",
        "ar1",
        "groups",
        *map(slow, ["sd", "full", "em", "rank", "prior"]),
    ],
)
def test_a_straight_line_is_random_regression(straight, kind):
    pedigree, data = straight
    residual = {
        "classes and weights": {"by": "late", "weights": "w"},
        "ar1": {"ar1": "age"},
        "sd": {"sd": "age"},
        "prior": {"prior": {"scale": 2, "df": 10}},
    }.get(kind, {})
    animal = ANIMAL | ({"structure": {"rank": 1}} if kind == "rank" else {})
    slope = {"curve": {"column": "age", "degree": 1}}
    common = {"pedigree": pedigree, "data": data, "method": "reml"}
    common["reml"] = {"full": {"likelihood": "full"}, "em": {"algorithm": "em"}}.get(kind, {})
    if kind == "groups":
        common["pedigree"] = {"file": pedigree, "groups": {"by": "year"}}
    curved = {
        "traits": [{"name": "weight", "curve": line("age", "id")}],
        "fixed": ["sex", {"term": "day", "traits": ["weight"]}],
        "random": {"animal": animal},
    }
    linear = {
        "traits": "weight",
        "fixed": ["sex", "day"],
        "covariates": {"column": "age", "within": "sex"},
        "random": {"animal": animal | slope, "pe": {"column": "id"} | slope},
    }
    found, expected = (
        genevalcli.run(common | {"model": one | {"residual": residual}}) for one in (curved, linear)
    )
    assert_allclose(found.variance_components.se, expected.variance_components.se, 2e-3)
    for ours, theirs in zip(matrices_of(found), matrices_of(expected), strict=True):
        sds = np.sqrt(np.diag(theirs))
        assert_allclose(ours / np.outer(sds, sds), theirs / np.outer(sds, sds), atol=3e-4)
    for prefix in ("ebv_", "se_"):
        ours, theirs = (
            one.breeding_values.filter(regex=f"^{prefix}").to_numpy()[:, :2]
            for one in (found, expected)
        )
        assert_allclose(ours / np.abs(theirs).max(0), theirs / np.abs(theirs).max(0), atol=1e-3)
    if residual.keys() & {"ar1", "sd"}:
        ours, theirs = (
            one.genetic_parameters.query("parameter in ['autocorrelation', 'log_sd_slope']")
            for one in (found, expected)
        )
        assert len(ours)
        assert_allclose(ours[["estimate", "se"]], theirs[["estimate", "se"]], 2e-3)


@pytest.fixture(scope="module")
def families():
    config = growth_config(*herd())
    return config, genevalcli.run(config)


def test_order_names_and_units_change_nothing(families):
    config, expected = families
    data = config["data"].sample(frac=1, random_state=1)
    data = data.assign(weight=data.weight * 1000, age=data.age / 365, sex=data.sex == "F")
    results = genevalcli.run(config | {"data": data, "pedigree": config["pedigree"][::-1]})
    results.variance_components.loc[12, "estimate"] /= 1e6
    assert_same(results, expected)


def test_other_ways_to_the_effects_agree(families):
    config, expected = families
    assert_same(genevalcli.run(config | {"blup": {"solver": "pcg"}}), expected)
    idle = pd.DataFrame({"id": [f"y{one}" for one in range(2000)], "sire": "s0", "dam": "0"})
    pruned = genevalcli.run(config | {"pedigree": pd.concat([config["pedigree"], idle])})
    assert_same(pruned, expected)
    assert_allclose(pruned.individual_curves.se_log_A, expected.individual_curves.se_log_A, 1e-3)


def test_the_errors_of_the_curves_are_those_of_the_linearised_model():
    pedigree, data = small()
    config, (genetic, own, noise) = given("gompertz", pedigree, data)
    results, dense = genevalcli.run(config), DenseCurves("gompertz", pedigree, data)
    linear = dense.linearised(dense.read(results)[0])
    design = np.hstack(linear.z[1])
    prior = np.kron(genetic, dense.z @ dense.a @ dense.z.T) + np.kron(own, np.eye(12))
    prior += np.kron(1e3 * np.eye(3), dense.x @ dense.x.T)  # Nearly flat.
    errors = np.diag(np.linalg.inv(design.T @ design / noise + np.linalg.inv(prior)))
    found = results.individual_curves.filter(like="se_log").to_numpy()
    assert_allclose(found.T.ravel() ** 2, errors, 1e-4)


@pytest.mark.parametrize("method", ["reml", "blup"])
def test_an_unfinished_search_says_so(method):
    config = given("gompertz", *small())[0] | {"method": method, method: {"max_iterations": 2}}
    with pytest.warns(ConvergenceWarning, match=f"{method}.max_iterations"):
        assert genevalcli.run(config).run["status"] == "unconverged"


@pytest.mark.parametrize("method", ["reml", "blup"])
def test_a_run_is_resumed(run, tmp_path, method):  # noqa: F811
    config = given("gompertz", *herd())[0] | {"method": method}
    expected, steps = run(config, tmp_path / "whole")
    run(config, tmp_path / "cut", stop_at=4)
    results, left = run(config, tmp_path / "cut")
    assert left <= steps - 2
    assert_same(results, expected)


@pytest.mark.parametrize(("animals", "records"), [(1, 1), (8, 2)])
def test_a_level_that_cannot_have_a_curve_of_its_own_is_shrunk(animals, records):
    pedigree, data = herd("logistic")
    young = data.index // 7 < animals
    data = data.assign(sex=data.sex.where(~young, "calf"))[~young | (data.index % 7 < records)]
    results = genevalcli.run(growth_config(pedigree, data, {"shape": "logistic"}))
    assert "1 level of sex (calf) are too few" in " ".join(results.run["warnings"])
    effects = results.fixed_effects.query("trait == 'log_A'").set_index("level").estimate
    assert effects["M"] - effects["F"] == pytest.approx(0.1, abs=0.05)
    assert abs(effects["calf"]) < 0.2


@pytest.mark.parametrize("command", [genevalcli.run, check])
def test_effects_that_the_curve_confounds_are_refused(straight, command):
    pedigree, data = straight
    fixed = [{"term": "sex", "traits": ["a"]}, {"term": "male", "traits": ["weight"]}]
    data = data.assign(
        male=(data.sex == "M") & (data.index < 180), sex=data.sex + (data.index < 180).astype(str)
    )
    with pytest.raises(InputError, match=r"effects on records.* just what others do"):
        command(growth_config(pedigree, data, line("age", "id"), fixed=fixed))


def test_parameters_that_run_off_are_reported(monkeypatch):
    def singular(*_):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("genevalcli.engines.modes.solvers.Direct.update", singular)
    with pytest.raises(InputError, match="no longer determine them"):
        genevalcli.run(given("gompertz", *small())[0])
