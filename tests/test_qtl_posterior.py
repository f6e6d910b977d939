"""The posterior of one QTL, and of an unknown number."""

import numpy as np
import pandas as pd
import pytest
from loci import CELL, DEFAULTS, SHAPES, SmallCross
from reports import Page
from resuming import run  # noqa: F401
from scipy import stats

import genevalcli
from genevalcli.chains.diagnostics import mixing, statistics
from genevalcli.chains.odds import counted_factor
from genevalcli.errors import InputError
from genevalcli.qtl import reading
from genevalcli.qtl.bayes import mapping

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
LONG = {"chains": 2, "iterations": 10_100, "burn_in": 100, "thin": 2}
SHORT = {"chains": 2, "iterations": 120, "burn_in": 20, "thin": 2}
LINKED = [("1", 12), ("1", 30)]


def small(gametes, count, seed=1):
    effects = [[3, 1], [-2.5, 1]] if gametes == 2 else [4, -3]
    return SmallCross(gametes).simulate(np.random.default_rng(seed), count, LINKED, effects, 0.1)


def assert_mean(draws, exact):
    """Within four Monte Carlo errors. The draws are of two chains."""
    draws = np.reshape(draws, (2, -1)).astype(float)
    assert abs(draws.mean() - exact) < 4 * statistics().mcse(draws, method="mean")


def by_draw(results, values):
    """The sum over each draw's loci."""
    sums = values.groupby([results.qtl_draws.chain, results.qtl_draws.iteration]).sum()
    return sums.reindex(pd.MultiIndex.from_frame(results.samples.iloc[:, :2]), fill_value=0)


def assert_posterior(results, cross, intensity, means):
    loci = results.qtl_draws
    bins = results.qtl_intensity.itertuples()
    for (name, at), exact, row in zip(cross.cells(), intensity, bins, strict=True):
        inside = (loci.chromosome == name) & ((loci.position - at).abs() < CELL / 2)
        assert_mean(by_draw(results, inside), exact)
        own = loci.additive[inside]
        shown = row.start + CELL / 2, row.intensity * CELL, row.additive, row.additive_se
        assert shown == pytest.approx((at, len(own) / len(results.samples), own.mean(), own.std()))
    assert_mean(results.samples["residual_variance:y"], means[0])
    for name, exact in zip(("additive", "dominance"), means[1:], strict=False):
        assert_mean(by_draw(results, loci[name]), exact)


def test_without_the_likelihood_the_chain_returns_its_prior():
    """The records still steer the proposals, which must leave no trace."""
    cross = small(2, 80)
    cross.markers = cross.markers | {"3": [7]}
    cross.calls = np.column_stack([cross.calls, cross.calls[:, 0]])
    config = cross.config(gibbs=LONG, likelihood=False, expected_loci=2.5, most_loci=4)
    results = genevalcli.run(config)
    prior = stats.poisson(2.5).pmf(range(5)) / stats.poisson(2.5).cdf(4)
    assert results.qtl_number.prior.to_numpy() == pytest.approx(prior)
    for number, chance in enumerate(prior):
        assert_mean(results.samples["loci:y"] == number, chance)
    for table in (results.qtl_number[1:], results.qtl_chromosomes):
        assert ((table.bayes_factor - 1).abs() < 4 * table.bayes_factor_mcse).all()

    loci, rate = results.qtl_draws, prior @ range(5) / 51
    assert results.qtl_intensity.prior.to_numpy() == pytest.approx(rate)
    ends = [("1", 5), ("1", 39.5), ("2", 0), ("2", 14.5), ("3", 7), ("3", 7.5)]
    for name, start in [*ends, ("1", 14.5), ("1", 15), ("1", 22.25), ("1", 30)]:
        inside = (loci.chromosome == name) & loci.position.between(start, start + 0.5)
        assert_mean(by_draw(results, inside), rate / 2)
    assert loci[["additive", "dominance"]].std().tolist() == pytest.approx([2, 1.2], rel=0.02)
    assert_mean(1 / results.samples["residual_variance:y"], 1 / 0.3)
    assert "these results are the prior" in results.run["warnings"][-1]


@pytest.mark.parametrize("gametes, count, covariates", [(1, 7, ["x"]), (2, 5, [])])
def test_the_number_of_loci_against_enumeration(gametes, count, covariates, monkeypatch):
    """With these seeds, it fails if linked loci are taken to be independent."""
    monkeypatch.setattr(reading, "LEAST_FREEDOM", 0)
    cross = small(gametes, count, seed=gametes)
    likelihoods, intensities, means = zip(
        *(cross.enumerated(number, covariates) for number in range(3)), strict=True
    )
    exact = stats.poisson(1.5).pmf(range(3)) * likelihoods
    exact /= exact.sum()
    results = genevalcli.run(cross.config(covariates, LONG, expected_loci=1.5, most_loci=2))
    table = results.qtl_number
    assert ((table.posterior - exact).abs() < 4 * table.mcse).all()
    factors = np.divide(likelihoods[1:], likelihoods[:-1])
    assert ((table.bayes_factor[1:] - factors).abs() < 4 * table.bayes_factor_mcse[1:]).all()
    assert_posterior(results, cross, exact @ intensities, exact @ means)


@pytest.mark.parametrize("gametes, count", [(1, 12), (2, 9)])
def test_one_locus_against_enumeration(gametes, count):
    cross = small(gametes, count)
    likelihood, intensity, means = cross.enumerated(1, ["x"])
    results = genevalcli.run(cross.config(["x"], LONG, loci=1))
    assert_posterior(results, cross, intensity, means)
    factor = results.run["qtl_posterior"]["y"]["log10_bayes_factor"]
    exact = np.log10(likelihood / cross.enumerated(0, ["x"])[0])
    assert abs(factor["value"] - exact) < 4 * factor["mcse"] < 0.05


def test_one_locus_moves_between_two_strong_peaks_and_agrees_with_quadrature():
    cross = SmallCross(1, {"1": [0, 20, 40], "2": [0, 30]})
    cross.simulate(np.random.default_rng(7), 150, [("1", 12), ("2", 20)], [2, -2], 0.3, 0.4)
    cross.records["y"] -= cross.records.x
    effects, means = np.arange(-3.4, 3.5, 0.17), cross.records.y.mean() + np.arange(-5, 6) * 0.1
    exact, posterior = cross.by_quadrature(means, effects, (-0.6, 1.2, 13), 2)
    first = posterior[:20].sum()
    assert exact > 5
    assert 0.1 < first < 0.9

    results = genevalcli.run(cross.config(gibbs={"chains": 2}, loci="one"))
    assert results.converged
    assert results.run["iterations"] < 10_000
    assert_mean(results.samples["loci:1:y"], first)
    assert_mean(results.samples["additive:y"], posterior.sum(axis=0) @ effects)
    factor = results.run["qtl_posterior"]["y"]["log10_bayes_factor"]
    assert abs(factor["value"] - exact) < 4 * factor["mcse"] < 0.05
    row, along = results.qtl_chromosomes.iloc[0], np.append(0, posterior[:20].sum(axis=1).cumsum())
    shares = np.interp(
        row[["position_lower", "position", "position_upper"]].tolist(),
        np.arange(0, 41, 2),
        along / first,
    )
    assert [shares[1], shares[2] - shares[0]] == pytest.approx([0.5, 0.95], abs=0.05)


def test_a_state_that_was_hardly_visited_gives_only_a_bound():
    often = np.arange(2000).reshape(2, -1) % 2 == 0
    never, once = np.zeros_like(often), np.arange(2000).reshape(2, -1) == 1
    assert counted_factor(often, never, 2, 300)[::2] == (pytest.approx(25, rel=0.01), "lower")
    assert counted_factor(never, often, 2, 300)[::2] == (pytest.approx(0.01, rel=0.01), "upper")
    assert counted_factor(often, once, 2, 300).value < 25
    assert counted_factor(once, never, 2, 300).record() == dict.fromkeys(["value", "mcse", "bound"])


def test_counts_have_diagnostics_however_seldom_they_change():
    once, apart = np.zeros((2, 2, 101))
    once[0, 50] = apart[1] = 1
    assert mixing(apart[None])[1] > 1.05
    assert mixing(once[None])[1] == 1


def test_the_mice(data):
    files = {"genotypes": data / "hyper/genotypes.csv", "map": data / "hyper/map.csv"}
    qtl = {"cross": "backcross", "permutations": 0, "posterior": "unknown"} | files
    config = {"data": data / "hyper/records.csv", "model": {"traits": ["bp"]}, "qtl": qtl}
    results = genevalcli.run(config | {"method": "qtl", "gibbs": {"iterations": 500, "thin": 2}})
    table = results.qtl_chromosomes.set_index("chromosome")
    assert set(table.index[table.probability > 0.9]) == {"1", "4"}
    assert table.position["4"] == pytest.approx(29.5, abs=1.5)
    assert table.bayes_factor_bound["4"] == "lower"
    assert results.qtl_number.posterior[:2].sum() < 0.01


def test_rows_names_units_and_threads_change_no_draw():
    cross = small(2, 120)
    cross.records["pen"] = np.resize([*"abc"], 120)

    def draws(threads):
        config = cross.config(["x"], SHORT, True, **DEFAULTS)
        config["model"]["fixed"] = ["pen"]
        return genevalcli.run(config, threads=threads).qtl_draws

    before, order = draws(1), np.random.default_rng(2).permutation(120)
    cross.calls, records = cross.calls[order], cross.records.iloc[order].reset_index(drop=True)
    cross.records = records.assign(
        id=records.id[::-1].tolist(), y=1000 * records.y + 5, x=3 - records.x / 50,
        pen=records.pen.map({"a": "z", "b": "y", "c": "x"}),
    )  # fmt: skip
    after = draws(2)
    after[["additive", "dominance"]] /= 1000
    pd.testing.assert_frame_equal(before, after, rtol=1e-6)


def test_each_trait_has_its_own_records_loci_and_priors():
    cross = small(1, 150)
    other = cross.records.x + 5 * (cross.calls[:, 5] == 1) + np.cos(np.arange(150))
    cross.records["z"] = other.where((cross.calls[:, 5] >= 0) & (np.arange(150) > 20))
    config = cross.config(["x"], SHORT, loci="one", additive_sd={"z": 9})
    config["model"]["traits"] = ["z", "y"]
    results = genevalcli.run(config)
    best = results.qtl_chromosomes.query("probability > 0.95").set_index("trait")
    assert best.chromosome.to_dict() == {"z": "2", "y": "1"}
    assert best.additive["z"] == pytest.approx(5, abs=0.3)
    spread = np.sqrt(np.polyfit(cross.records.x, cross.records.y, 1, full=True)[1][0] / 148)
    priors = {
        name: one["priors"]["additive_sd"] for name, one in results.run["qtl_posterior"].items()
    }
    assert priors == pytest.approx({"z": 9, "y": spread / np.sqrt(2)})
    explained = results.qtl_parameters.query("trait == 'z' and parameter == 'variance_explained'")
    assert explained.estimate.item() == pytest.approx(6.25 / 6.75, abs=0.02)


def test_a_resumed_run_writes_the_same_bytes(run, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(mapping, "SECONDS_PER_STEP", 0.002)
    config = small(2, 30).config(["x"], SHORT, normal_scores=True) | {"report": False}
    whole, steps = run(config, tmp_path / "whole")
    assert steps > 10
    for stop in (2, steps // 2):
        run(config, tmp_path / "parts", stop)
    parts, _ = run(config, tmp_path / "parts")
    assert parts.run["qtl_posterior"] == whole.run["qtl_posterior"]
    for name in whole:
        assert len({(one.folder / f"{name}.csv").read_bytes() for one in (whole, parts)}) == 1


def test_short_chains_exit_with_3_and_say_so(invoke, root, tmp_path):
    config = root / "configs/qtl_posterior.yaml"
    done = invoke("run", config, "--output", "out", "--set", "gibbs.iterations=100")
    assert done.returncode == 3
    assert "any number of QTL DID NOT CONVERGE" in done.stdout
    assert "Bayes factor over one fewer" in done.stdout
    page = Page((tmp_path / "out.unconverged/report.html").read_text())
    assert "Number of QTL: weight" in page.text("posterior")
    assert "Moves accepted" in page.text("convergence")
    assert "assuming 3,200 iterations" in invoke("check", config).stdout


def test_the_report_of_one_locus():
    results = genevalcli.run(small(2, 60).config(gibbs=SHORT, loci="one"))
    page = Page(results.report())
    assert "for one QTL against none" in page.text("posterior")
    assert "Dominance: y" in page.text("convergence")


def test_a_posterior_that_reaches_the_default_limit_is_warned_of():
    config = small(1, 20).config(gibbs=SHORT, expected_loci=28, additive_sd=0.01)
    assert "Raise `qtl.posterior.most_loci`" in genevalcli.run(config).run["warnings"][-1]


@pytest.mark.parametrize(
    "posterior, message",
    [
        ({"loci": 2}, "from: one, unknown"),
        ({"loci": "one", "expected_loci": 2}, "for `loci: unknown`"),
        ({"expected_loci": 40}, "over `most_loci`"),
        ({"dominance_sd": 1}, "no dominance"),
        ({"additive_sd": {"yy": 1}}, "Did you mean 'y'"),
        ({"additive_sd": 1e-9}, "trait's own units"),
        ({"residual_scale": 0}, "greater than 0"),
    ],
)
def test_refusals(posterior, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(small(1, 20).config(**posterior))


def test_without_the_likelihood_one_locus_is_as_likely_as_none():
    results = genevalcli.run(small(2, 20).config(gibbs=SHORT, loci="one", likelihood=False))
    factor = results.run["qtl_posterior"]["y"]["log10_bayes_factor"]
    assert abs(factor["value"]) < 4 * factor["mcse"] < 0.1


def default_run(cross, normal_scores):
    gibbs = SHORT | {"iterations": 320}
    return genevalcli.run(cross.config(["x"], gibbs, normal_scores, **DEFAULTS))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_shape_of_a_trait_is_not_taken_for_loci(shape):
    cross = SmallCross(2, {name: [0, 80] for name in "123"})
    cross.simulate(np.random.default_rng(1), 150, [], [], 1)
    cross.records["y"] = SHAPES[shape](cross.records.y - cross.records.x - 10)
    assert default_run(cross, True).qtl_chromosomes.probability.max() < 0.7
    as_they_are = default_run(cross, False)
    assert as_they_are.qtl_chromosomes.probability.max() > 0.95
    assert "which a mixture may take for QTL" in as_they_are.run["warnings"][0]


@pytest.mark.parametrize("effect", [1, 8])
def test_normal_scores_leave_a_normal_trait_its_effects_even_beside_a_wild_record(effect):
    cross = SmallCross(1, {name: [0, 25, 50] for name in "12"})
    cross.simulate(np.random.default_rng(2), 200, [("1", 20)], [effect], 1, 0.1)

    def medians(normal_scores):
        results = default_run(cross, normal_scores)
        return results.qtl_chromosomes.additive[0], results.samples["residual_variance:y"].median()

    exact = medians(False)
    assert medians(True) == pytest.approx(exact, rel=0.06)
    cross.records.loc[3, "y"] = -731.4
    assert medians(True)[0] == pytest.approx(exact[0], abs=0.15)


def test_a_trait_that_a_locus_fits_exactly_is_refused():
    cross = small(1, 100)
    cross.records["y"] = 1.0 * (cross.records.x > 0)
    config = cross.config()
    config["qtl"]["algorithm"] = "haley-knott"
    with pytest.raises(InputError, match=r"only 2 values.*no `posterior`"):
        genevalcli.run(config)
