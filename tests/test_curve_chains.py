"""MCMC for nonlinear curves, against quadrature, dense algebra and its own Jacobian."""

import numpy as np
import pandas as pd
import pytest
from conftest import slow
from dense import indicators
from genomic import genotype_table
from growth import growth_config, herd
from internals import model_of
from numpy.testing import assert_allclose
from resuming import run  # noqa: F401
from scipy import stats
from scipy.linalg import block_diag
from waves import GAP, GENETIC, INDIVIDUAL, LINE, RESIDUAL, Waves

import genevalcli
from genevalcli import InputError
from genevalcli.chains import pool
from genevalcli.engines import gibbs_costs
from genevalcli.engines.gibbs.covariances import log_prior, unpadded
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.nonlinear.mcmc import pilot
from genevalcli.engines.nonlinear.mcmc.records import RecordPlan, RecordStage
from genevalcli.engines.nonlinear.mcmc.samplers import CurveSingleSite
from genevalcli.engines.nonlinear.mcmc.subjects import Sites, Tangents, move_subjects
from genevalcli.inference.posterior.reweighting import reweight

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")

ON_RECORDS = {"term": "day", "traits": ["y"]}
HEAVY = {"distribution": "student-t"}
AR1 = {"column": "time", "lag": GAP}


def waves(seed=1, **more):
    return Waves.random(np.random.default_rng(seed), **more)


def held(variance, **more):
    return {"variance": variance, "estimate": False} | more


@pytest.fixture
def chain_of(monkeypatch):
    """A chain after the shortest of pilots."""
    monkeypatch.setattr(pilot, "FEWEST_ROUNDS", 4)
    monkeypatch.setattr(pilot, "MOST_FITS", 1)

    def start(config):
        scheme = Scheme.of(model_of(config), "single-site", None)
        chain = CurveSingleSite(pilot.guide_of(scheme, 1, 4), scheme, np.random.default_rng(1))
        chain.settle()
        chain.advance(2, 1)
        return chain

    return start


def test_one_animal_has_the_moments_that_quadrature_gives():
    """Many copies of it move at once, from a poor start and with a tangent made there."""
    copies, generator = 4000, np.random.default_rng(1)
    data = {"id": np.repeat(np.arange(copies), 3), "time": [1, 2, 4] * copies}
    curve = {"formula": "10 * (1 - exp(-K * t))", "column": "time", "subject": "id"}
    curve["parameters"] = {"K": {"positive": True}}
    model = {"traits": [{"name": "y", "curve": curve}], "residual": held(1)}
    data = pd.DataFrame(data | {"y": [3.5, 6.8, 8.2] * copies})
    stage = model_of({"data": data, "model": model, "method": "gibbs"}).first_stage
    means = (-1 - stage.origins.T) / stage.scales
    theta, records = means.copy(), RecordStage(RecordPlan.of(stage.model), generator)
    sites, values = Sites(Tangents.at(stage, theta.T), records), stage.values(theta.T)
    second, draws = (means, np.diag(stage.scales**2 / 0.25), np.ones(1)), []
    for _ in range(80):
        move_subjects(stage, records, sites, second, theta, values)
        draws.append(stage.in_user_units(theta.T))
    assert_allclose([np.mean(draws[15:]), np.std(draws[15:])], [-0.75038, 0.17431], atol=0.0015)


FEATURES = {
    "plain": {},
    "effects at both stages": {"fixed": ["sex", ON_RECORDS], "residual": {"weights": "w"}},
    "thick tails": {"animal": HEAVY, "pe": HEAVY, "residual": HEAVY | {"by": "day"}},
    "serial": {"fixed": [ON_RECORDS], "residual": {"ar1": AR1, "sd": {"column": "time"}}},
    "maternal, with held entries": {
        "animal": {
            "maternal": {"column": "dam", "traits": ["a"]},
            "hold": [["a", "a_maternal", 0]],
        },
        "pe": {"structure": "diagonal"},
    },
    "groups": {"fixed": [{"term": "sex", "traits": ["a"]}]},
    "genomic": {"animal": {"relationship": "genomic"}},
    "few markers": {"animal": {"relationship": "genomic"}},
    "reduced rank": {"animal": {"structure": {"rank": 1}}},
}


def config_with(feature, gibbs, animals=14):
    population = waves(animals=animals)
    config = population.config(gibbs, **FEATURES[feature])
    if feature == "groups":
        config["pedigree"] = {"file": population.pedigree, "groups": {"by": "line"}}
    if feature in ("genomic", "few markers"):  # Those make G singular, and so spectral.
        calls = np.random.default_rng(1).binomial(
            2, 0.5, (animals, 60 if feature == "genomic" else 6)
        )
        table = genotype_table(config.pop("pedigree").animal, calls)
        config["genotypes"] = {"file": table, "blend": 0.05 * (feature == "genomic")}
    return config


def log_posterior(chain):
    """Of the second stage's matrices, all the effects and the parameters, written plainly."""
    model, state, records = chain.model, chain.state, chain.records
    errors = chain.stage.model.response[:, 0] - chain.stage.values(chain.response)
    errors -= records.plan.matrix @ records.effects
    total = log_prior(chain.scheme.blocks, state.matrices) - np.sum(records.whiten(errors) ** 2) / 2
    effects = np.split(state.effects, model.starts[len(model.fixed) : -1])[1:]
    own = chain.response - chain.scheme.design.expand(state.effects)
    precisions = [term.relationship.precision.toarray() for term in model.random]
    for values, precision, matrix, count in zip(
        [*effects, own.ravel()],
        [*precisions, np.diag(state.weights)],
        unpadded(model, state.matrices),
        model.sample_sizes,
        strict=True,
    ):
        total -= values @ np.kron(precision, np.linalg.inv(matrix)) @ values / 2
        total -= count * np.linalg.slogdet(matrix)[1] / 2
    return total


@pytest.mark.parametrize("feature", FEATURES)
def test_the_carrying_move_has_the_odds_of_its_map_and_can_be_undone(chain_of, feature):
    chain = chain_of(config_with(feature, {}, animals=11))
    free = np.zeros(chain.state.matrices.shape, bool)
    for mask, one in zip(free, chain.model.covariances, strict=True):
        mask[: len(one.free), : len(one.free)] = np.tril(one.free) & (not one.rank)
    parts = chain.state.effects, chain.records.effects, chain.response.reshape(-1)
    step = 0.2 * chain.trajectory.axes @ np.random.default_rng(2).normal(size=free.sum() + 2)

    def place_at(state):
        entries, *others = np.split(state, np.cumsum([free.sum(), *map(len, parts)])[:-1])
        chain.state.matrices[free] = entries
        chain.state.matrices[:] = (
            np.tril(chain.state.matrices) + np.tril(chain.state.matrices, -1).mT
        )
        for part, values in zip(parts, others, strict=True):
            part[:] = values
        return chain.carried()

    def moved(state, step):
        target = place_at(state)
        end = target(target.start.point + step)
        odds = end.log_density - target.start.log_density
        return np.concatenate([end.matrices[free], end.effects, end.theta.T.ravel()]), odds

    def density(state):
        place_at(state)
        return log_posterior(chain)

    old, nudge = np.concatenate([chain.state.matrices[free], *parts]), 1e-7
    new, odds = moved(old, step)
    jacobian = [(moved(old + one, step)[0] - new) / nudge for one in nudge * np.eye(len(old))]
    assert_allclose(odds, density(new) - density(old) + np.linalg.slogdet(jacobian)[1], atol=2e-3)
    assert_allclose(moved(new, -step)[0], old, atol=1e-8)

    target = place_at(old)
    point, direction = target.start.point + step, 1e-3 * step[::-1]
    rise = target(point + direction).log_density - target(point - direction).log_density
    assert_allclose(2 * target(point).gradient @ direction, rise, rtol=2e-3)


def test_the_stand_in_solves_the_linearised_equations(chain_of):
    chain = chain_of(config_with("serial", {}))
    chain.guide = pilot._refitted(chain)
    stand_in, sites, (term,) = chain.guide.carrier.stand_in, chain.guide.sites, chain.model.random
    genetic, individual = unpadded(chain.model, chain.state.matrices)
    subjects = indicators(chain.stage.subject)
    tangents = np.hstack([one[:, None] * subjects for one in sites.gradients])
    design = tangents @ stand_in.design.toarray()
    design[:, stand_in.size :] = chain.records.white_matrix().toarray()
    covariance = tangents @ np.kron(individual, np.eye(subjects.shape[1])) @ tangents.T
    weighed = np.linalg.solve(covariance + np.eye(len(design)), design)
    prior = np.kron(term.relationship.precision.toarray(), np.linalg.inv(genetic))
    left = design.T @ weighed + block_diag(np.zeros((2, 2)), prior, np.zeros((2, 2)))
    right = weighed.T @ chain.records.whiten(sites.tangents.response)
    assert_allclose(stand_in.slopes(chain.state.matrices, 0 * right), right, atol=1e-8)
    error = stand_in.solve(right) - np.linalg.solve(left, right)
    assert error @ left @ error < 1e-3 * right @ np.linalg.solve(left, right)


LINES = {"normal": {}, "huge df": {"distribution": "student-t", "df": 1e6}}


@pytest.mark.parametrize(
    ("sampler", "tails", "rho", "draws"),
    [
        ("single-site", "huge df", 0, 200),
        ("collapsed", "normal", 0.4, 100),
        slow("single-site", "normal", 0, 1500),
        slow("blocked", "huge df", 0.4, 500),
    ],
)
def test_a_line_at_known_variances_gives_generalised_least_squares(sampler, tails, rho, draws):
    population, gibbs = waves(formula=LINE), {"sampler": sampler, "thin": 1, "burn_in": 20}
    config = population.config(
        gibbs | {"iterations": draws + 20},
        held(GENETIC),
        held(INDIVIDUAL, **LINES[tails]),
        fixed=[ON_RECORDS],
        residual=held(RESIDUAL, **LINES[tails], ar1=AR1 | {"rho": rho} if rho else None),
    )
    results, data, animals = genevalcli.run(config), population.data, population.pedigree.animal

    own, days = indicators(data.animal, animals), indicators(data.day)
    line = np.column_stack([np.ones(len(data)), data.time])
    z = (own[:, :, None] * line[:, None]).reshape(len(data), -1)
    x = np.hstack([line, (days - days.mean(axis=0))[:, 1:]])
    gaps = np.abs(np.subtract.outer(*[data.time.to_numpy()] * 2)) / GAP
    weighed = np.linalg.solve(RESIDUAL * rho**gaps * (own @ own.T), design := np.hstack([x, z, z]))
    priors = np.kron(population.relationship, GENETIC), np.kron(np.eye(len(animals)), INDIVIDUAL)
    errors = np.linalg.inv(
        design.T @ weighed + block_diag(np.zeros((4, 4)), *map(np.linalg.inv, priors))
    )
    unit = np.eye(len(errors))
    genetic, individual = np.split(unit[4:], 2)
    theta = (np.tile(unit[:2], (len(animals), 1)) + genetic + individual)[4:-2]
    values = results.breeding_values.set_index("animal").loc[animals]
    curves = results.individual_curves.set_index("subject").loc[animals[2:-1]]
    for rows, estimates, sds in (
        (genetic, values[["ebv_a", "ebv_p"]], values[["se_a", "se_p"]]),
        (theta, curves[["a", "p"]], curves[["se_a", "se_p"]]),
    ):
        spread, allowed = np.sqrt(np.diag(rows @ errors @ rows.T)), 1 / np.sqrt(draws)
        gaps = (estimates.to_numpy().ravel() - rows @ errors @ weighed.T @ data.y) / spread
        assert np.sqrt(np.mean(gaps**2)) < 2.5 * allowed
        assert np.sqrt(np.mean((sds.to_numpy().ravel() / spread - 1) ** 2)) < 1.5 * allowed
    effects = results.fixed_effects.query("effect == 'day'").estimate.to_numpy()
    expected = (errors @ weighed.T @ data.y)[2:4]
    assert_allclose(effects[-2:], expected, atol=5 * np.sqrt(errors[2, 2] / draws))
    if tails != "normal":
        assert_allclose(curves.subject_weight, 1, atol=0.01)


def test_the_weights_of_three_parameters_average_one(chain_of):
    config = growth_config(*herd(), method="gibbs")
    config["model"]["random"]["pe"] = HEAVY | {"column": "id", "df": 4}
    chain = chain_of(config)
    generator, state, weights = np.random.default_rng(3), chain.state, []
    for _ in range(300):
        normals = generator.multivariate_normal(np.zeros(3), state.matrices[1], len(state.weights))
        state.residuals[:] = normals / np.sqrt(generator.gamma(2, 0.5, (len(normals), 1)))
        chain.draw_weights()
        weights.append(state.weights.mean())
    assert np.mean(weights) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("sampler", "feature"),
    [
        ("collapsed", "serial"),
        ("single-site", "effects at both stages"),
        slow("single-site", "thick tails"),
        *(slow("blocked", feature) for feature in ("groups", "reduced rank")),
    ],
)
def test_a_resumed_chain_gives_the_same_bytes(run, tmp_path, monkeypatch, sampler, feature):  # noqa: F811
    monkeypatch.setattr(gibbs_costs, "BATCH", 1)
    monkeypatch.setattr(pilot, "MOST_FITS", 1)
    gibbs = {"sampler": sampler, "chains": 2, "burn_in": 8, "thin": 1, "iterations": 20}
    config = config_with(feature, gibbs)
    whole, steps = run(config, tmp_path / "whole", threads=2)
    run(config, tmp_path / "broken", 3, threads=1)
    resumed, rest = run(config, tmp_path / "broken", threads=1)
    assert rest < steps
    for name in ("samples", "breeding_values", "individual_curves", "fixed_effects"):
        files = (one.folder / f"{name}.csv" for one in (whole, resumed))
        assert len({one.read_bytes() for one in files}) == 1


def test_requests_and_reweighting_use_the_draws_of_both_stages(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "LEAST_ESS", 1)  # A stored run must have converged.
    monkeypatch.setattr(pool, "WORST_RHAT", 9)
    population, old, new = waves(), {"scale": 1, "df": 5}, {"scale": 0.5, "df": 8}
    gibbs = {"iterations": 70, "burn_in": 10, "thin": 1, "draws_of": "a3"}
    results = genevalcli.run(population.config(gibbs, residual={"prior": old}), output=tmp_path)
    row, drawn = results.breeding_values.query("animal == 'a3'"), results.animal_draws.value_p
    assert_allclose([row.ebv_p, row.se_p], [[drawn.mean()], [drawn.std()]])

    residuals = results.samples["variance:residual:y"]
    priors = (
        stats.invgamma(one["df"] / 2, scale=one["df"] * one["scale"] / 2) for one in (old, new)
    )
    before, after = (one.pdf(residuals) for one in priors)
    table = reweight(tmp_path, {"residual": new}).table.to_pandas().set_index("quantity")
    expected = np.average(residuals, weights=after / before)
    assert table.estimate["variance:residual:y"] == pytest.approx(expected)
    with pytest.raises(InputError, match="improper"):
        reweight(tmp_path, {"animal": "flat"})


def test_values_along_the_curve_follow_from_the_draws(monkeypatch):
    """A wave's moments over normal parameters have closed forms."""
    monkeypatch.setattr(pilot, "MOST_FITS", 1)
    priors = [{"prior": {"scale": one, "df": 30}} for one in (GENETIC, INDIVIDUAL)]
    config = waves().config({"iterations": 30, "burn_in": 5, "thin": 1}, *priors)
    drawn = genevalcli.run(config, overrides=["gibbs.draws_of=a3"]).animal_draws
    config["model"]["traits"][0]["curve"]["at"] = [2]
    results = genevalcli.run(config)

    def at_two(draws):
        """The curve's mean and variance, its average slope in p, and the genetic variance."""
        genetic, own = (
            np.array([draws[f"variance:{effect}:{name}"] for name in ("a", "a:p", "p")])
            for effect in ("animal", "pe")
        )
        (a, shared, p), phase = genetic + own, 2 + draws["mean:curve:p"]
        wave, slope = 3 * np.exp(-p / 2) * np.array([np.sin(phase), np.cos(phase)])
        total = a + 2 * shared * slope + 4.5 * (1 - np.cos(2 * phase) * np.exp(-2 * p)) - wave**2
        heritable = genetic[0] + 2 * genetic[1] * slope + genetic[2] * slope**2
        return draws["mean:curve:a"] + wave, total, slope, heritable

    mean, total, _, heritable = at_two(results.samples)
    share = heritable / (total + results.samples["variance:residual:y"])
    rows = results.curves.query("time1 == 2 == time2").set_index(["parameter", "effect"])
    keys = ("mean", "curve"), ("variance", "curve"), ("heritability", "animal")
    for key, draws in zip(keys, (mean, total, share), strict=True):
        found = rows.estimate[key], rows.se[key]
        assert_allclose(found, [np.mean(draws), np.std(draws, ddof=1)], rtol=5e-3)

    estimates = results.samples.mean()
    estimates["mean:curve:p"] = results.samples["mean:curve:p"].median()
    values = drawn.value_a + drawn.value_p * at_two(estimates)[2]
    row = results.breeding_values.set_index("animal").loc["a3"]
    assert_allclose([row.ebv_y_at_2, row.se_y_at_2], [values.mean(), values.std()], rtol=1e-3)
    own = results.individual_curves
    assert_allclose(own.y_at_2, own.a + 3 * np.sin(2 + own.p))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ({"animal": {"relationship": "genomic", "marker_model": "bayes-c"}}, "marker model cannot"),
        ({"pe": {"prior": "flat"}}, "flat prior"),
        ({"residual": {"prior": "flat"}}, "flat prior"),
        ({"pe": held([[1, 0], [0, 0]])}, "held at or near zero"),
        ({}, "Remove `common`"),
    ],
)
def test_what_cannot_be_sampled_is_refused(model, reason):
    config = waves().config({}, **model)
    if "animal" in model:
        config = config_with("genomic", {}) | {"model": config["model"]}
        del config["genotypes"]["blend"]
    if not model:
        config["model"]["traits"][0]["curve"]["parameters"]["p"] = {"common": True, "start": 0}
    with pytest.raises(InputError, match=reason):
        genevalcli.run(config)
