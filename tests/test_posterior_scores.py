"""Marginal likelihoods, leave-one-out scores and reweighting, against closed forms and sums."""

import io
import json
import shutil
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import yaml
from conftest import slow
from dense import DenseModel, Effect, indicators
from latent import NODES, WEIGHTS
from numpy.testing import assert_allclose
from populations import Study
from scipy import stats
from scipy.special import gammaln, logsumexp

import genevalcli
from genevalcli import InputError
from genevalcli.inference.posterior.comparison import Comparison
from genevalcli.inference.posterior.reweighting import reweight, reweighted
from genevalcli.inference.posterior.stored import StoredRun

SCORED = {"scores": True, "sampler": "collapsed", "chains": 2, "target_ess": 400}
QUICK = SCORED | {"iterations": 30_000, "sampler": "single-site"}


def scored(data, model, gibbs=SCORED, output=None):
    config = {"data": data, "model": model, "method": "gibbs", "gibbs": gibbs}
    results = genevalcli.run(config, output=output)
    return results, results.run["posterior"]["scores"]


def assert_marginal(scores, expected, error=0.0):
    assert scores["log_marginal_error"] < 0.1
    assert abs(scores["log_marginal"] - expected) < 4 * np.hypot(
        scores["log_marginal_error"], error
    )


def assert_left_out(found, expected, bias=0.0):
    """Within four Monte Carlo errors, by the spread of each record's weights over 200 draws."""
    errors = np.sqrt((1 / found.effective_share - 1) / 200)
    assert (np.abs(found.log_density - expected) < 0.005 + bias + 4 * errors).all()


def pens(seed, traits=1, records=36, levels=6):
    generator = np.random.default_rng(seed)
    pen = np.arange(records) % levels
    values = generator.normal(size=(levels, 1))[pen] + generator.normal(size=(records, traits))
    values = values * [3, 0.5][:traits] + 10
    data = pd.DataFrame(values, columns=["y1", "y2"][:traits]).assign(pen=pen)
    return data.assign(x=generator.normal(size=records))


def dense_pens(data, traits):
    z = indicators(data.pen)
    effect = Effect([(at, z) for at in range(len(traits))], np.eye(z.shape[1]))
    return DenseModel(data[traits].to_numpy(), [np.ones((len(data), 1))] * len(traits), [effect])


def test_the_bayes_factor_of_a_slope_with_a_known_variance(tmp_path):
    data, known = pens(1), {"traits": "y1", "residual": {"variance": 9, "estimate": False}}
    slope = {"covariates": [{"column": "x", "prior": {"mean": 0.5, "variance": 4}}]}
    for name, model in {"null": known, "slope": known | slope}.items():
        scored(data, model, QUICK, tmp_path / name)
    table = Comparison([tmp_path / "null", tmp_path / "slope"]).table.to_pandas()
    x = data.x - data.x.mean()
    estimate, variance = x @ data.y1 / (x @ x), 9 / (x @ x)
    odds = stats.norm.pdf(estimate, [0, 0.5], np.sqrt([variance, variance + 4]))
    assert_allclose(table.probability, odds / odds.sum())
    assert_allclose(table.bayes_factor, odds / odds.max())
    assert_allclose(table.laplace, table.log_marginal)


def test_an_unknown_variance_gives_students_t():
    data, model = pens(2), {"traits": "y1", "residual": {"prior": {"scale": 5, "df": 4}}}
    results, scores = scored(data, model, QUICK)

    def marginal(y):
        df, squares = 4 + len(y) - 1, 20 + len(y) * y.var(ddof=0)
        total = gammaln(df / 2) - gammaln(2) + 2 * np.log(20) - df / 2 * np.log(squares)
        return total - (len(y) - 1) / 2 * np.log(np.pi) - np.log(len(y)) / 2

    assert_marginal(scores, marginal(data.y1))
    assert scores["laplace"] == pytest.approx(marginal(data.y1), abs=0.02)
    assert scores["p_d"] == pytest.approx(1, abs=0.35)
    # Leaving a record out takes it out of the variance's posterior too.
    refitted = [marginal(data.y1) - marginal(data.y1.drop(row)) for row in data.index]
    assert_left_out(results.record_scores, refitted)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        ({"scale": 4, "df": 3}, stats.invgamma(1.5, scale=6)),
        ({"half_t": {"scale": 2, "df": 3}}, stats.f(1, 3, scale=4)),
        ({"expanded": {"scale": 2, "df": 5, "alpha_variance": 3}}, stats.f(1, 5, scale=6)),
    ],
)
def test_two_variances_match_quadrature(prior, distribution):
    data = pens(3)
    model = {"traits": "y1", "random": {"pen": {"prior": prior}}}
    _, scores = scored(data, model | {"residual": {"prior": {"scale": 8, "df": 5}}}, QUICK)
    dense, pen, residual = dense_pens(data, ["y1"]), np.arange(-12, 8, 0.4), np.arange(1, 4, 0.15)
    likelihoods = np.array([dense.log_likelihoods([np.exp(a), np.exp(residual)]) for a in pen])
    logs = likelihoods + (distribution.logpdf(np.exp(pen)) + pen)[:, None]
    logs += stats.invgamma(2.5, scale=20).logpdf(np.exp(residual)) + residual
    expected = logsumexp(logs) + np.log(0.4 * 0.15)
    assert_marginal(scores, expected)
    assert scores["laplace"] == pytest.approx(expected, abs=0.15)
    weights = np.exp(logs - logsumexp(logs))
    means = [weights.sum(axis=1) @ np.exp(pen), weights.sum(axis=0) @ np.exp(residual)]
    dic = -4 * np.sum(weights * likelihoods) + 2 * dense.log_likelihood(means)
    assert abs(scores["dic"] - dic) < 4 * scores["dic_error"] < 2


@pytest.mark.parametrize("kind", ["unstructured", "half-t", "diagonal", "held", "rank"])
@pytest.mark.slow
def test_two_traits_match_the_average_of_the_likelihood_over_the_prior(kind):
    data, count = pens(4, traits=2, records=12, levels=4), 6000
    data.loc[[0, 5], "y1"] = data.loc[2, "y2"] = np.nan
    generator, scale = np.random.default_rng(1), np.array([[9, 0.5], [0.5, 0.25]])
    settings, pen = (
        {"prior": {"scale": scale, "df": 8}},
        stats.invwishart(8, 8 * scale).rvs(count, generator),
    )
    if kind == "half-t":
        settings = {"prior": {"half_t": {"scale": [3, 0.5], "df": 4}}}
        mixed = 4 * np.array([9, 0.25]) * generator.chisquare(1, (count, 2))
        pen = stats.invwishart(5, np.eye(2)).rvs(count, generator)
        pen *= np.sqrt(mixed[:, :, None] * mixed[:, None])
    elif kind == "diagonal":
        settings["structure"] = "diagonal"
        pen = np.eye(2) * 8 * np.diag(scale) / generator.chisquare(7, (count, 1, 2))
    elif kind == "held":  # The regression on the first trait and the rest are independent of it.
        settings["hold"] = [["y1", "y1", 5]]
        slope, rest = pen[:, 0, 1] / pen[:, 0, 0], np.linalg.det(pen) / pen[:, 0, 0]
        pen = np.array([[5 + 0 * slope, 5 * slope], [5 * slope, rest + 5 * slope**2]]).T
    elif kind == "rank":
        settings = {"structure": {"rank": 1}}
        loadings = data[["y1", "y2"]].std().to_numpy() * generator.normal(size=(count, 1, 2))
        pen = loadings.mT @ loadings
    residual = stats.invwishart(20, 20 * scale).rvs(count, generator)
    dense = dense_pens(data, ["y1", "y2"])
    weights = np.exp(dense.log_likelihoods([pen, residual]))
    model = {"traits": ["y1", "y2"], "random": {"pen": settings}}
    model["residual"] = {"prior": {"scale": scale, "df": 20}}
    _, scores = scored(data, model, SCORED if kind == "rank" else QUICK)
    assert_marginal(scores, np.log(weights.mean()), stats.sem(weights) / weights.mean())


def test_leaving_a_record_out_is_deleting_it_and_refitting():
    study = Study.random(3, traits=2, animals=30, records=40)
    study.records.loc[0, "herd"], study.records["w"] = 99, np.linspace(0.5, 3, 40)
    study.records.loc[7, ["y1", "y2"]] = study.records[["y1", "y2"]].mean() + 12
    config = study.config("gibbs", study.truth, gibbs=SCORED)
    for settings in [*config["model"]["random"].values(), config["model"]["residual"]]:
        settings["estimate"] = False
    config["model"]["residual"]["weights"] = "w"
    results, effects = genevalcli.run(config), study.dense().effects[:2]

    def likelihood(without):
        response = study.records[study.traits].to_numpy(copy=True)
        response[without] = np.nan
        weights = np.tile(study.records.w, (2, 1)).T
        dense = DenseModel(response, [study.fixed_design()] * 2, effects, weights=weights)
        return dense.log_likelihood(study.truth)

    found, whole = results.record_scores.log_density, likelihood([])
    assert_allclose(found[1:], [whole - likelihood([row]) for row in range(1, 40)], rtol=1e-6)
    assert np.isnan(found[0]) and found.idxmin() == 7


@pytest.mark.parametrize("kind", ["binary", slow("count"), slow("censored")])
def test_latent_traits_match_quadrature(kind):
    data = pens(5, records=60)
    latent, trait, residual = (data.y1.to_numpy() - 10) / 3, {"name": "y", "type": kind}, {}
    means = np.arange(-5, 5, 0.1)[:, None]  # of a pen
    if kind == "binary":
        data["y"] = 1 * (latent > 0)
        logs = stats.norm.logcdf(means * (2 * data.y.to_numpy() - 1))
    elif kind == "count":
        data["y"] = np.random.default_rng(1).poisson(np.exp(1 + latent / 2))
        rates = np.exp(means + 0.5 * NODES)[:, None]
        logs = np.log(stats.poisson.pmf(data.y.to_numpy()[:, None], rates) @ WEIGHTS)
        residual = {"variance": 0.25, "estimate": False}
    else:
        data["y"], data["alive"] = np.minimum(latent, 0.3), 1 * (latent > 0.3)
        logs = np.where(
            latent > 0.3, stats.norm.logsf(0.3 - means), stats.norm.logpdf(latent - means)
        )
        trait |= {"indicator": "alive", "side": "right"}
        residual = {"variance": 1, "estimate": False}
    variances = np.exp(np.arange(-3.5, 2.5, 0.2))
    priors = stats.invgamma(5, scale=3).logpdf(variances) + np.log(0.2 * variances)
    spreads = 0.1 * stats.norm.pdf(means - means.T, 0, np.sqrt(variances)[:, None, None])

    def marginal(kept):
        by_pen = np.exp((logs * kept) @ indicators(data.pen))
        return logsumexp(np.log(spreads @ by_pen + 1e-300).sum(axis=2).T + priors) + np.log(0.1)

    model = {"traits": [trait], "random": {"pen": {"prior": {"scale": 0.6, "df": 10}}}}
    results, scores = scored(data, model | {"residual": residual})
    whole = marginal(1)
    assert scores["log_marginal"] == pytest.approx(whole, abs=0.12)
    assert scores["laplace"] == pytest.approx(whole, abs=0.12)
    refitted = np.array([whole - marginal(kept) for kept in 1 - np.eye(60)])
    # Without its one odd record a pen's effect is skewed, and expectation propagation, which takes
    # it to be normal, then scores that record about 5% too high.
    odd = (kind == "binary") & (refitted < -2)
    assert_left_out(results.record_scores, refitted, 0.05 * -refitted * odd)
    assert scores["loo"] == pytest.approx(refitted.sum(), rel=0.01)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """From files. Only `with` and `without` were asked for scores."""
    folder, study = tmp_path_factory.mktemp("runs"), Study.random(1)
    study.pedigree.to_csv(folder / "pedigree.csv", index=False)
    study.records.to_csv(folder / "records.csv", index=False)
    config = study.config(
        "gibbs", gibbs=QUICK | {"score_draws": 60, "iterations": 12_000}, report=False
    )
    config |= {"pedigree": "pedigree.csv", "data": "records.csv"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    changes = {
        "with": [],
        "without": ["model.random={animal: {relationship: pedigree}}"],
        "plain": ["gibbs.scores=false"],
        "flat": ["model.residual.prior=flat"],
        "ageless": ["model.covariates=[]"],
        "fewer": ["data.keep=herd > 1"],
        "heavy": ["model.residual={distribution: student-t, df: 30}", "gibbs.iterations=2000",
                  "gibbs.sampler=collapsed", "gibbs.thin=2"],
    }  # fmt: skip
    for name, overrides in changes.items():
        genevalcli.run(folder / "config.yaml", output=folder / name, overrides=overrides)
    return folder


def test_the_command_compares_and_averages(runs, invoke, tmp_path):
    done = invoke("compare", runs / "with", runs / "without", "--csv", "--average", "mean.csv")
    table = pd.read_csv(io.StringIO(done.stdout))
    assert table.notna().all(axis=None) and "some of these are defaults" in done.stderr
    own = [
        pd.read_csv(runs / name / "record_scores.csv").log_density for name in ("with", "without")
    ]
    assert table.loo_difference.min() == pytest.approx(-abs((own[0] - own[1]).sum()))
    assert table.loo_difference_se.max() == pytest.approx(160 * stats.sem(own[0] - own[1]))

    a, b = (pd.read_csv(runs / name / "breeding_values.csv") for name in ("with", "without"))
    found, (p, q) = pd.read_csv(tmp_path / "mean.csv"), table.probability
    assert_allclose(found.ebv_y1, p * a.ebv_y1 + q * b.ebv_y1)
    between = p * q * (a.ebv_y1 - b.ebv_y1) ** 2
    assert_allclose(found.se_y1**2, p * a.se_y1**2 + q * b.se_y1**2 + between)
    again = invoke("compare", runs / "with", runs / "without", "--average", "mean.csv")
    assert again.returncode == 2 and "name a new file" in again.stderr


def test_a_run_without_scores_is_scored_from_its_files(runs, tmp_path):
    comparison = Comparison([runs / "with", runs / "plain"])
    table = comparison.table.to_pandas().set_index("fit")
    assert_allclose(*table[["log_marginal", "laplace", "dic", "loo"]].to_numpy(), atol=1e-6)
    assert "needs `gibbs: {scores: true}`" in comparison.text()

    moved = shutil.copytree(runs, tmp_path / "moved")
    record = json.loads((moved / "plain/run.json").read_text())
    record["config_folder"] = str(tmp_path / "gone")
    (moved / "plain/run.json").write_text(json.dumps(record))
    assert Comparison([moved / "with", moved / "plain"]).table["loo"] == comparison.table["loo"]
    (moved / "records.csv").write_text((runs / "records.csv").read_text().replace(",M,", ",F,", 1))
    with pytest.raises(InputError, match=r"have changed\. Run it again with `gibbs: \{scores"):
        Comparison([moved / "with", moved / "plain"])
    del record["posterior"]
    (moved / "plain/run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="from an earlier geneval"):
        Comparison([moved / "with", moved / "plain"])


@pytest.mark.parametrize(
    ("other", "given", "reason"),
    [
        ("flat", ["loo", "dic", "conditional_dic"], "the prior of 'residual' is flat"),
        ("ageless", ["loo", "conditional_dic"], "differ in their fixed effects"),
        ("heavy", ["conditional_dic"], "Student-t"),
    ],
)
def test_only_what_is_comparable_is_given(runs, other, given, reason):
    comparison = Comparison([runs / "with", runs / other])
    table = comparison.table.to_pandas()[["log_marginal", "loo", "dic", "conditional_dic"]]
    assert list(table.dropna(axis=1, how="all")) == given
    assert reason in " ".join(comparison.notes)
    with pytest.raises(InputError, match=f"Averaging needs Bayes factors.*{reason}"):
        comparison.averaged()


@pytest.mark.slow
def test_default_priors_of_a_binary_trait_are_compared_only_with_their_like(tmp_path):
    data = pens(5, records=60).assign(y=lambda frame: 1 * (frame.y1 > 10))
    for name, settings in {"default": {}, "own": {"prior": {"half_t": {"scale": 1}}}}.items():
        model = {"traits": [{"name": "y", "type": "binary"}], "random": {"pen": settings}}
        scored(data, model, output=tmp_path / name)
    notes = Comparison([tmp_path / "default", tmp_path / "own"]).notes
    assert "flat on different scales" in notes[0]
    # They differ by the factor 1 / s on the mean's prior, and in nothing else.
    default, own = (StoredRun.read(tmp_path / name) for name in ("default", "own"))
    factors = (1 + own.samples["variance:pen:y"] * data.pen.nunique() / len(data)) ** -0.5
    logs = [one.record["posterior"]["scores"]["log_marginal"] for one in (default, own)]
    assert logs[0] - logs[1] == pytest.approx(np.log(factors.mean()), abs=0.1)
    assert "stay flat" in reweight(tmp_path / "default", {"pen": {"half_t": {"df": 9}}}).verdict


def test_other_records_are_refused(runs):
    with pytest.raises(InputError, match="different records"):
        Comparison([runs / "with", runs / "fewer"])


@pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model.residual={ar1: age}", "`residual.ar1`"),
        ("model.residual={sd: age}", "`residual.sd`"),
        ("model.residual={individual: herd}", "`residual.individual`"),
        ("model.major_gene={}", "a major gene"),
    ],
)
def test_models_without_scores_are_not_scored_as_plainer_ones(runs, tmp_path, change, named):
    short = "gibbs={iterations: 4, thin: 1, chains: 1, sampler: single-site}"
    results = genevalcli.run(runs / "config.yaml", output=tmp_path, overrides=[change, short])
    (tmp_path / "run.json").write_text(json.dumps(results.run | {"converged": True}))
    with pytest.raises(InputError, match=f"has {named}, for which there are no scores"):
        Comparison([runs / "with", tmp_path])


def test_the_deviance_of_student_t_records():
    data = pens(6)
    residual = {"distribution": "student-t", "df": 4, "variance": 9, "estimate": False}
    _, scores = scored(data, {"traits": "y1", "residual": residual}, QUICK | {"iterations": 3000})
    means = np.linspace(5, 15, 500)
    deviances = -2 * stats.t(4, means[:, None], 3).logpdf(data.y1).sum(axis=1)
    weights = np.exp((deviances.min() - deviances) / 2)
    at_mean = -2 * stats.t(4, np.average(means, weights=weights), 3).logpdf(data.y1).sum()
    expected = 2 * np.average(deviances, weights=weights) - at_mean
    assert scores["conditional_dic"] == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize(
    ("successes", "failures", "mean", "variance"),
    [(4, 1, 0.6364, 0.019284), (12, 3, 0.7143, 0.009276)],
)
def test_reweighting_a_uniform_prior_to_a_beta(successes, failures, mean, variance):
    """Example 12.3 of Sorensen and Gianola (2002)."""
    draws = np.random.default_rng(1).beta(successes + 1, failures + 1, (4, 10_000))
    found = reweighted({"p": draws}, stats.beta(3, 3).logpdf(draws))
    (row,), exact = found.table.to_pylist(), stats.beta(successes + 3, failures + 3)
    assert found.reliable and abs(row["estimate"] - mean) < 4 * row["mcse"] < 0.004
    assert [row["se"] ** 2, row["median"]] == pytest.approx([variance, exact.median()], rel=0.02)
    assert exact.cdf(row["upper"]) - exact.cdf(row["lower"]) == pytest.approx(0.95, abs=0.004)
    assert exact.pdf(row["upper"]) == pytest.approx(exact.pdf(row["lower"]), rel=0.25)


@pytest.mark.slow
def test_reweighting_gives_what_a_run_with_that_prior_does(tmp_path):
    config = Study.random(2, traits=2).config("gibbs", gibbs=QUICK | {"scores": False, "chains": 4})
    config["model"]["random"]["pen"] = {"structure": "diagonal", "prior": {"half_t": {"scale": 2}}}
    priors = {
        "pen": {"expanded": {"df": 10, "alpha_variance": [0.2, 0.1]}},
        "residual": {"scale": [[1, 0.2], [0.2, 0.7]], "df": 12},
    }
    other = deepcopy(config)
    other["model"]["random"]["pen"]["prior"], other["model"]["residual"]["prior"] = priors.values()
    genevalcli.run(config, output=tmp_path)
    found = reweight(tmp_path, priors)
    table, direct = found.table.to_pandas().set_index("quantity"), genevalcli.run(other).samples
    assert found.reliable and table["shift"].abs().max() > 0.4
    assert (np.abs(table.estimate - direct[table.index].mean()) < 5 * table.mcse).all()


def test_the_command_reweights_and_says_when_it_cannot(runs, invoke):
    near = invoke("reweight", runs / "plain", "--prior", "Animal={half_t: {scale: 1}}")
    assert near.returncode == 0 and "The weights have an effective size of" in near.stdout
    far = invoke("reweight", runs / "plain", "--prior", "residual={scale: 30, df: 500}", "--csv")
    assert far.returncode == 3 and "DO NOT USE" in far.stderr and far.stdout.startswith("quantity,")


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"animl": "flat"}, "Did you mean 'animal'"),
        ({"pen": {"scale": 1}}, "The prior of 'pen': a prior is one of"),
        ({"pen": {"scale": 1, "dff": 3}}, "Did you mean 'df'"),
        ({"pen": {"scale": 0, "df": 3}}, "improper"),
    ],
)
def test_bad_priors_are_refused(runs, priors, message):
    with pytest.raises(InputError, match=message):
        reweight(runs / "plain", priors)
