"""What is measured on the draws of the effects: each animal's tails, the trend, and the checks."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from conftest import ROOT, slow
from numpy.testing import assert_allclose, assert_array_equal
from populations import Study, pedigree_frame
from processes import GENEVAL, tables
from ranked import finished, needs_mpi, on_ranks
from resuming import run  # noqa: F401 - a fixture
from scipy import integrate, stats

import genevalcli
from genevalcli import InputError
from genevalcli.chains.totals import Histograms
from genevalcli.engines import gibbs_costs
from genevalcli.engines.tallies.requests import AnimalRequests

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")

EVERYTHING = {
    "interval": 0.9, "above": 0.5, "top_share": 0.25, "draws_of": ["a70", "a3"], "trend": True,
    "checks": True, "scores": True, "score_draws": 50,
}  # fmt: skip


def dated(study, variances=None, **gibbs):
    config = study.config("gibbs", variances, gibbs=gibbs)
    born = study.pedigree.assign(year=2000 + np.arange(len(study.pedigree)) // 30)
    return config | {"pedigree": {"file": born, "born": "year"}}


def test_histograms_give_the_quantiles_of_the_draws_in_any_order():
    generator, count = np.random.default_rng(1), 20_000
    normal = generator.normal(size=count)
    draws = np.column_stack(
        [
            normal, 1e6 + normal / 1e3, -1e-12 * generator.gamma(9, size=count),
            np.zeros(count), np.full(count, -7.3),
        ]
    )  # fmt: skip
    whole, pieces = Histograms.of(draws), Histograms.of(draws[-1:])
    for batch in np.split(draws[-2:4999:-1], [1, 3, 10, 500]):
        pieces = pieces.extended(batch)
    assert_array_equal((Histograms.of(draws[:5000]) + pieces).counts, whole.counts)
    shares = [0.025, 0.5, 0.975]
    errors = np.abs(whole.quantiles(shares) - np.quantile(draws, shares, axis=0))
    assert (errors <= 0.035 * (draws - draws[0]).std(axis=0)).all()


def test_rare_far_draws_leave_an_interval_sharp():
    draws, animals = 0.4 + np.random.default_rng(1).standard_t(2.5, (20_000, 50, 1)), np.arange(50)
    requests = AnimalRequests(animals, 0.95, np.ones(1), None, None, [], animals[:0], None)
    found = requests.quantiles(Histograms.of(requests.measure(draws)["histograms of animals"]))
    exact = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
    assert_allclose(found, exact, atol=0.01 * np.ptp(exact))


@pytest.mark.parametrize(("sampler", "thin"), [slow("collapsed", 1), ("single-site", 10)])
def test_at_known_variances_every_figure_is_that_of_the_normal_posterior(sampler, thin):
    study = Study.random(2)
    length = {"sampler": sampler, "iterations": 1100 * thin, "burn_in": 100 * thin, "thin": thin}
    config = dated(study, study.truth, **EVERYTHING, **length, top_among="year")
    for settings in [*config["model"]["random"].values(), config["model"]["residual"]]:
        settings["estimate"] = False
    results, dense = genevalcli.run(config), study.dense()
    prior, projection = study.truth[0] * study.relationship, dense.projection(study.truth)
    with_y = prior @ dense.z[0][0].T
    mean, covariance = with_y @ projection @ dense.y, prior - with_y @ projection @ with_y.T
    spread = np.sqrt(np.diag(covariance))
    exact = np.random.default_rng(1).multivariate_normal(mean, covariance, 40_000)
    by_year = exact.reshape(-1, 3, 30)

    found = results.animal_posteriors.set_index("animal").loc[study.pedigree.animal]
    for column, distance in (("lower", -1.645), ("median", 0), ("upper", 1.645)):
        assert_allclose((found[f"{column}_y1"] - mean) / spread, distance, atol=0.15)
    assert_allclose(found.p_above_y1, stats.norm.sf(0.5, mean, spread), atol=0.035)
    ranks = (-by_year).argsort().argsort().reshape(-1, 90)
    assert_allclose(found.p_top_y1, np.clip(7.5 - ranks, 0, 1).mean(axis=0), atol=0.035)
    assert found.p_top_y1.sum() == pytest.approx(22.5)

    draws = results.animal_draws
    assert len(draws) == 2 * len(results.samples) == 2 * results.run["posterior"]["draws"]
    own = draws[draws.animal == "a70"].value_y1
    assert (own > 0.5).mean() == pytest.approx(found.p_above_y1["a70"])
    assert own.quantile(0.95) == pytest.approx(found.upper_y1["a70"], abs=0.02 * spread[70])

    means = by_year.mean(axis=2)
    expected = np.column_stack(
        [means, means - means[:, :1], by_year.var(axis=2), (means[:, 2] - means[:, 0]) / 2]
    )
    trend = results.genetic_trend.fillna({"mcse": 0, "se": 0})
    assert list(trend.statistic[::3]) == ["mean", "response", "variance", "gain_per_year"]
    assert (np.abs(trend.estimate - expected.mean(axis=0)) <= 4.5 * trend.mcse).all()
    assert_allclose(trend.se, expected.std(axis=0), rtol=0.07)

    # The effective number of parameters is the trace of the hat matrix.
    scores = results.run["posterior"]["scores"]
    trace = len(dense.y) - np.trace(projection) * study.truth[2].item()
    assert abs(scores["conditional_p_d"] - trace) < 4 * scores["conditional_dic_error"] < 1.5
    errors = study.truth[2].item() * projection @ dense.y
    at_means = -2 * stats.norm.logpdf(errors, 0, np.sqrt(study.truth[2].item())).sum()
    assert scores["conditional_dic"] == pytest.approx(at_means + 2 * trace, abs=2)


def test_the_chance_of_a_positive_value_averages_over_heritability():
    """Example 5.10 of Sorensen and Gianola (2002). The other animals fix the total variance."""

    def chance(record, prior):
        return integrate.quad(
            lambda h: stats.norm.cdf(record * np.sqrt(h / (1 - h))) * prior.pdf(h), 0, 1
        )[0]

    assert_allclose([chance(one, stats.uniform) for one in (1, 2)], [0.8278, 0.9214], atol=1e-4)
    values = np.append([1, 2], stats.norm.ppf((np.arange(398) + 0.5) / 398))
    pedigree = pedigree_frame(*np.full((2, 400), -1))
    wide = {"prior": {"half_t": {"scale": 100}}}  # The SDs are uniform, so h² is arcsine.
    model = {"traits": "y", "random": {"animal": wide | {"relationship": "pedigree"}}}
    results = genevalcli.run(
        {
            "pedigree": pedigree,
            "data": pedigree.assign(y=values),
            "model": model | {"residual": wide},
            "method": "gibbs",
            "gibbs": {"above": 0, "sampler": "single-site", "iterations": 60_000},
        }
    )
    found = results.animal_posteriors.set_index("animal").p_above_y[["a0", "a1"]]
    assert_allclose(found, [chance(one, stats.arcsine) for one in (1, 2)], atol=0.025)


@pytest.mark.parametrize("sampler", ["single-site", "collapsed"])
def test_requests_change_no_draw_and_resume_to_the_byte(run, tmp_path, monkeypatch, sampler):  # noqa: F811
    monkeypatch.setattr(gibbs_costs, "BATCH", 1200)
    length = {"sampler": sampler, "iterations": 110, "burn_in": 20, "thin": 3, "chains": 2}
    study = Study.random(1, traits=2)
    config = dated(study, **EVERYTHING, **length) | {"report": False}
    whole, steps = run(config, tmp_path / "whole", threads=1)
    plain = genevalcli.run(dated(study, **length))
    assert whole.samples.equals(plain.samples)
    assert whole.breeding_values.equals(plain.breeding_values)
    assert len(whole.animal_draws) == 2 * len(whole.samples)

    for stop_at, threads in ((steps // 3, 2), (steps // 3, 1)):
        run(config, tmp_path / "broken", stop_at, threads=threads)
    with pytest.raises(InputError, match="comes from another model"):
        genevalcli.run(config, output=tmp_path / "broken", resume=True, overrides=["gibbs.above=1"])
    resumed, _ = run(config, tmp_path / "broken", threads=2)
    assert {"animal_posteriors.csv", "genetic_trend.csv"} < tables(whole.folder).keys()
    assert tables(resumed.folder) == tables(whole.folder)


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("requests"), Study.random(1)
    config = dated(study, **EVERYTHING, chains=3, target_ess=200)
    config["pedigree"]["file"].to_csv(folder / "pedigree.csv", index=False)
    study.records.to_csv(folder / "records.csv", index=False)
    config |= {"pedigree": {"file": "pedigree.csv", "born": "year"}, "data": "records.csv"}
    (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return genevalcli.run(folder / "config.yaml")


@pytest.mark.slow
@needs_mpi
def test_ranks_pool_what_one_process_would(from_files, tmp_path):
    config = from_files.folder.parent / "config.yaml"
    done = finished(on_ranks(2, *GENEVAL, "run", config, "-o", tmp_path, "--threads", 1))
    assert done.returncode == 0, done.stderr
    assert tables(tmp_path) == tables(from_files.folder)


PEERS = Path(os.environ.get("PEERS", ROOT / "build/peers"), "bin")
# By language: its command, what it needs, and lines that print the chains, the draws and a mean.
READERS = {
    "r": (
        [shutil.which("Rscript", path=PEERS) or "Rscript", "-e"],
        "library(coda)",
        "stopifnot(all(coda::gelman.diag(draws, multivariate = FALSE)$psrf[, 1] < 1.1));"
        "cat(coda::nchain(draws), coda::niter(draws), "
        "mean(as.matrix(draws)[, 'heritability:animal:y1']))",
    ),
    "python": (
        [os.environ.get("ARVIZ_PYTHON", sys.executable), "-c"],
        "import arviz",
        "import arviz; assert arviz.summary(draws).r_hat.astype(float).max() < 1.1\n"
        "one = draws['heritability:animal:y1']\n"
        "print(one.sizes['chain'], one.sizes['draw'], float(one.mean()))",
    ),
}


@pytest.mark.parametrize("language", READERS)
def test_the_samples_load_in_coda_and_arviz_as_documented(from_files, language):
    command, needed, shown = READERS[language]
    if not shutil.which(command[0]) or finished([*command, needed]).returncode:
        pytest.skip(f"`{needed}` fails; PEERS or ARVIZ_PYTHON may name where it is installed")
    text = (ROOT / "docs/posterior.md").read_text()
    documented = text.partition(f"```{language}\n")[2].partition("```")[0]
    done = finished([*command, documented + shown], cwd=from_files.folder.parent)
    assert done.returncode == 0, done.stderr
    samples = from_files.samples
    expected = [3, len(samples) / 3, samples["heritability:animal:y1"].mean()]
    assert_allclose(list(map(float, done.stdout.split()[-3:])), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("gibbs.draws_of=[a3, A70, x]", "has no animal 'A70', 'x'. Did you mean 'a70'"),
        ("gibbs.above={y2: 1}", "no component 'y2'. Did you mean 'y1'"),
        ("gibbs.above=high", "gibbs.above"),
        ("gibbs.interval=95", "less than 1"),
        ("gibbs.top_among=year", "goes with `top_share`"),
        ("gibbs.trend=true", "Name their column in `pedigree.born`"),
    ],
)
def test_bad_requests_are_refused_before_sampling(change, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(Study.random(1).config("gibbs"), overrides=[change])


def herds(values, trait="y", residual=None, **gibbs):
    data = pd.DataFrame({"herd": np.arange(len(values)) % 20, "y": values})
    if trait != "y" and trait["type"] == "censored":
        data["y"], data["alive"] = data.y.clip(upper=0.5), 1 * (data.y > 0.5)
    model = {"traits": [trait], "random": {"herd": {}}, "residual": residual or {}}
    gibbs = {
        "checks": True,
        "iterations": 400,
        "thin": 2,
        "chains": 2,
        "sampler": "blocked",
    } | gibbs
    results = genevalcli.run({"data": data, "model": model, "method": "gibbs", "gibbs": gibbs})
    return results.predictive_checks.set_index("statistic"), " ".join(results.run["warnings"])


def test_a_model_without_breeding_values_says_so():
    with pytest.raises(InputError, match="`above` is about breeding values"):
        herds(np.arange(100.0), above=0)


def test_each_fault_of_measured_records_fails_its_check():
    generator = np.random.default_rng(3)
    normal, heavy = generator.normal(size=1000), generator.standard_t(4, 1000)
    for trait in ("y", {"name": "y", "type": "censored", "indicator": "alive", "side": "right"}):
        checks, warnings = herds(normal, trait)
        assert checks.p_value.between(0.02, 0.98).all() and "unlike" not in warnings
    assert checks.replicated_sd["skewness"] == pytest.approx(np.sqrt(6 / 1000), rel=0.15)

    checks, warnings = herds(heavy)
    assert checks.p_value["kurtosis"] == 0 and "kurtosis of y" in warnings
    assert checks.observed["kurtosis"] == pytest.approx(stats.kurtosis(heavy), rel=0.05)
    checks, _ = herds(heavy, residual={"distribution": "student-t", "df": 4})
    assert checks.p_value.between(0.02, 0.98).all()
    assert herds(-np.exp(normal / 4))[0].p_value["skewness"] == 1
    checks, _ = herds(np.append(normal[1:], 6))
    assert checks.p_value["highest_residual"] == 0 < checks.p_value["lowest_residual"]
    checks, _ = herds(normal * (1 + 0.5 * (np.arange(1000) % 20 < 10)))
    assert checks.p_value["variance_spread[herd]"] == 0


def test_categories_and_counts_are_checked_as_they_are_seen():
    generator = np.random.default_rng(1)
    scores = generator.choice(3, 600, p=[0.2, 0.5, 0.3])
    checks, _ = herds(scores, {"name": "y", "type": "ordinal", "categories": [0, 1, 2]})
    assert_allclose(checks.observed[["count[0]", "count[1]", "count[2]"]], np.bincount(scores))
    assert checks.p_value.between(0.25, 0.75).all()

    counts, trait = (
        generator.poisson(np.exp(generator.normal(2, 0.4, 600))),
        {"name": "y", "type": "count"},
    )
    checks, _ = herds(counts, trait)
    assert checks.p_value.between(0.02, 0.98).all()
    assert checks.observed["dispersion"] == pytest.approx(counts.var() / counts.mean())
    assert herds(counts * (generator.random(600) > 0.15), trait)[0].p_value["zeros"] == 0
