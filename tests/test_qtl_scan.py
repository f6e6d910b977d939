"""The numbers of a QTL scan: against published values, dense twins, and its own invariances."""

import numpy as np
import pandas as pd
import pytest
from crosses import enumerated, mixture_fit, regression, scan_config, simulated
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from resuming import run  # noqa: F401
from scipy import stats

import genevalcli
from genevalcli.qtl import markov, permutations
from genevalcli.qtl.cross import Chromosome, Cross, CrossTrait
from genevalcli.qtl.intervals import bayes_interval, lod_interval
from genevalcli.qtl.maps import haldane_morgans
from genevalcli.qtl.permutations import p_values, shuffled, threshold, typing_strata

ALGORITHMS = ["em", "haley-knott"]
COVARIATES = {"fixed": ["sex"], "covariates": ["age"]}


def mice(data, **settings):
    tables = {name: data / f"hyper/{name}.csv" for name in ("records", "genotypes", "map")}
    config = scan_config("backcross", tables, {"traits": ["bp"]}, step=1, **settings)
    return genevalcli.run(config)


def partly_informative(tables):
    genotypes = tables["genotypes"].copy()
    genotypes.iloc[:, 1::4] = genotypes.iloc[:, 1::4].replace(["A", "H"], "D")
    genotypes.iloc[:, 3::4] = genotypes.iloc[:, 3::4].replace(["B", "H"], "C")
    return tables | {"genotypes": genotypes}


def test_the_mice_give_the_published_peaks_by_em(data):
    results = mice(data)
    peaks = results.qtl_peaks.set_index("chromosome")
    chosen = peaks.loc[["1", "2", "4", "6", "15"]]
    assert chosen.position.tolist() == [48.3, 52.7, 29.5, 24.0, 19.5]
    assert chosen.lod.round(3).tolist() == [3.515, 1.604, 8.023, 1.928, 1.765]
    assert peaks.nearest_marker["4"] == "D4Mit164"
    assert peaks.index.tolist() == [*map(str, range(1, 20)), "X"]


def test_the_mice_give_the_published_peaks_and_threshold_by_haley_knott(data):
    results = mice(data, algorithm="haley-knott", permutations=1000, strata="none")
    chosen = results.qtl_peaks.set_index("chromosome").loc[["1", "4"]]
    assert chosen.position.tolist() == [48.3, 29.5]
    assert chosen.lod.round(3).tolist() == [3.548, 8.086]
    # Each of the two thresholds has a Monte Carlo error of about 0.06.
    assert results.qtl_thresholds.lod[1] == pytest.approx(2.65, abs=0.2)
    assert "`strata: auto`" in " ".join(results.run["warnings"])


def test_the_selectively_typed_mice_are_permuted_within_strata(data):
    results = mice(data, algorithm="haley-knott", permutations=1000)
    assert results.run["qtl"]["strata"] == {"bp": [158, 92]}
    # R/qtl 1.74 gives 5.04 in these strata, and the Monte Carlo error here is about 0.13.
    assert results.qtl_thresholds.lod[1] == pytest.approx(5.04, abs=0.4)
    assert "overstates" in results.run["warnings"][0]


def test_an_f2_with_covariates_and_dominant_markers_agrees_with_r_qtl(root):
    """R/qtl 1.74: scanone, lodint at its drop of 1.5, and fitqtl."""
    names = ("records", "genotypes", "map")
    tables = partly_informative(
        {one: pd.read_csv(root / f"sample_data/f2/{one}.csv") for one in names}
    )

    def peak(**settings):
        config = scan_config("f2", tables, COVARIATES, **{"step": 1} | settings)
        return genevalcli.run(config).qtl_peaks.iloc[4]

    found = peak(lod_drop=1.5)[["position", "lod", "lod_lower", "lod_upper"]]
    assert found.tolist() == pytest.approx([87, 10.798246, 77, 99], abs=1e-6)
    effects = ["position", "additive", "se_additive", "dominance", "se_dominance"]
    expected = [92, -1.250905099, 0.187737999, -0.772485553, 0.283810102]
    assert peak(algorithm="haley-knott")[effects].tolist() == pytest.approx(expected, abs=1e-8)
    assert peak(step=1000, map_function="kosambi").lod == pytest.approx(10.58, abs=0.005)


def test_the_textbook_probabilities_between_two_markers():
    assert_allclose(
        markov.recombination(np.array([0.2, 0.05, 0.15])), [0.16484, 0.04758, 0.12959], atol=5e-6
    )
    calls = np.array([[1, 1, 2, 2], [1, 2, 1, 2]], np.uint8)
    chromosome = Chromosome("1", ["M", "N"], np.array([0.0, 20]), np.array([0, 0.2]), calls)
    found = markov.probabilities(Cross(2, 0, [chromosome], None, []), chromosome, np.array([5.0]))
    assert_allclose(found[0, 0], [0.99262, 0.74876, 0.25124, 0.00738], atol=5e-6)


def test_kosambis_function_holds_between_neighbouring_markers():
    gaps = np.diff(haldane_morgans(np.array([5.0, 25, 25, 90]), "kosambi"))
    assert_allclose(
        markov.recombination(gaps), np.tanh(2 * np.array([0.2, 0, 0.65])) / 2, atol=1e-15
    )


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_at_a_typed_marker_the_lod_is_that_of_least_squares(algorithm):
    tables = simulated("f2")
    tables["genotypes"] = tables["genotypes"].replace("-", "H")
    config = scan_config("f2", tables, algorithm=algorithm, error_rate=0)
    y = tables["records"].weight
    for row in genevalcli.run(config).qtl_scan.dropna().itertuples():
        left = y - y.groupby(tables["genotypes"][row.marker]).transform("mean")
        assert row.lod == pytest.approx(len(y) / 2 * np.log10(y.var() / left.var()), abs=1e-7)


@pytest.mark.parametrize("cross", ["backcross", "f2"])
@pytest.mark.parametrize(("algorithm", "twin"), [("em", mixture_fit), ("haley-knott", regression)])
def test_a_scan_matches_its_dense_twin(cross, algorithm, twin):
    tables = simulated(cross, markers=6, genotyped=60)
    tables = partly_informative(tables) if cross == "f2" else tables
    config = scan_config(cross, tables, COVARIATES, algorithm=algorithm, error_rate=0.03)
    results, records = genevalcli.run(config), tables["records"]
    fixed = np.column_stack([pd.get_dummies(records.sex), records.age - 65]).astype(float)
    codes = np.array([[0], [1]] if cross == "backcross" else [[-1, 0], [0, 1], [1, 0]])
    names = ["additive", "dominance"][: codes.shape[1]]
    for _, row in pd.concat([results.qtl_peaks, results.qtl_scan[3::11]]).iterrows():
        chances = enumerated(cross, tables, int(row.chromosome), row.position, 0.03)
        lod, effects, errors = twin(chances, codes, fixed, records.weight.to_numpy())
        assert row.lod == pytest.approx(lod, abs=1e-7)
        assert_allclose(row[names].tolist(), effects[: len(names)], atol=2e-4)
        if pd.notna(row.nearest_marker):
            assert_allclose([row[f"se_{one}"] for one in names], errors[: len(names)], rtol=1e-4)
            assert row.variance_explained == pytest.approx(1 - 10 ** (-2 * lod / len(records)))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_permutation_is_a_scan_of_shuffled_residuals(algorithm, monkeypatch):
    tables, seen = simulated("f2", genotyped=50), []

    def spying(trait, *rest):
        seen.append((trait, shuffled(trait, *rest)))
        return seen[-1][1]

    monkeypatch.setattr(permutations, "shuffled", spying)
    settings = {"algorithm": algorithm}
    results = genevalcli.run(scan_config("f2", tables, COVARIATES, permutations=20, **settings))
    ((trait, residuals),) = seen
    for at in (0, 19):
        tables["records"].loc[trait.rows, "weight"] = residuals[at]
        scan = genevalcli.run(scan_config("f2", tables, COVARIATES, **settings)).qtl_scan
        assert results.qtl_permutations.lod[at] == pytest.approx(scan.lod.max(), abs=1e-4)


def test_em_scans_the_normal_scores_of_a_trait_that_is_far_from_normal():
    """In wide gaps, a mixture fits the shape of the records themselves."""
    tables = simulated("f2", animals=200, markers=4)
    normal = stats.zscore(tables["records"].weight)

    def scan(values, **settings):
        tables["records"]["weight"] = values
        return genevalcli.run(scan_config("f2", tables, **settings))

    assert_frame_equal(scan(normal).qtl_scan, scan(normal, normal_scores=False).qtl_scan)
    expected = scan(stats.norm.ppf((stats.rankdata(normal) - 0.5) / 200)).qtl_peaks.lod
    scored = scan(np.exp(normal))
    assert_allclose(scored.qtl_peaks.lod, expected, atol=0.1)
    assert "heavy tails" in scored.run["warnings"][0]
    assert "only 6 values, so the scan is of its normal" in scan(normal.round()).run["warnings"][0]
    assert tables["true_qtl"].chromosome.tolist() == [1]
    assert scan(np.exp(normal), normal_scores=False).qtl_peaks.lod[1] > 4 > 1 > expected[1]


def test_records_change_places_only_within_their_strata():
    strata, y = np.array([2, 0, 1] * 4), np.arange(12.0)
    trait = CrossTrait("y", None, None, y, np.full((12, 1), 12**-0.5))
    moved = (shuffled(trait, strata, 1, 0) + y.mean()).round().astype(int)
    assert (np.sort(moved) == y).all()
    assert (strata[moved] == strata).all()
    assert all(len(set(column)) == 4 for column in moved.T)


def test_strata_are_found_only_where_typing_clearly_differs():
    generator = np.random.default_rng(1)
    assert not typing_strata(generator.random((100, 300)) < 0.8).any()
    typed = generator.random((100, 300)) < 0.97
    assert not typing_strata(typed).any()
    groups = generator.permutation(np.repeat([0, 1, 2], [150, 70, 80]))
    typed[:10] = groups > 0
    typed[10:12] = groups > 1
    assert (typing_strata(typed) == groups).all()


def test_a_lod_is_over_the_threshold_when_its_p_value_is_small():
    maxima, lods = np.arange(1.0, 100), np.array([0.5, 95, 95.5, 200])
    assert (threshold(maxima, 0.05), np.isnan(threshold(maxima, 0.005))) == (95, True)
    assert_allclose(p_values(lods, maxima), [1, 0.06, 0.05, 0.01])


def test_the_intervals_of_a_normal_curve_on_an_uneven_grid():
    positions = np.union1d(np.arange(0, 100, 0.05), np.arange(50, 52, 0.001))
    lods = 400 - (positions - 50) ** 2 / 50 / np.log(10)
    assert_allclose(bayes_interval(positions, lods, 0.95), [40.2, 59.8], atol=0.06)
    half = np.sqrt(1.5 * 50 * np.log(10))
    assert_allclose(lod_interval(positions, lods, 1.5), [50 - half, 50 + half], atol=0.05)
    assert lod_interval(positions[:1], lods[:1], 1.5) == bayes_interval(
        positions[:1], lods[:1], 0.95
    )


@pytest.mark.parametrize(("algorithm", "width"), [("em", 0.01), ("em", 4), ("haley-knott", 0.01)])
def test_order_names_units_threads_and_other_traits_change_nothing(algorithm, width):
    tables = simulated("f2", genotyped=50)
    tables["records"]["weight"] = (tables["records"].weight / width).round() * width
    tables["records"].loc[:9, "weight"] = np.nan
    settings = {"algorithm": algorithm, "permutations": 110, "step": 20}
    plain = genevalcli.run(scan_config("f2", tables, COVARIATES, **settings), threads=1)

    other = {name: one.sample(frac=1, random_state=1) for name, one in tables.items()}
    for name in ("records", "genotypes"):
        other[name]["id"] = "x" + other[name].id.str[::-1]
    other["genotypes"] = other["genotypes"].iloc[:, ::-1]
    records = other["records"]
    other["records"] = records.assign(weight=1e6 + 1000 * records.weight, first=records.index % 7)
    model = COVARIATES | {"traits": ["first", "weight"]}
    changed = genevalcli.run(scan_config("f2", other, model, **settings), threads=2)
    for name in ("qtl_scan", "qtl_peaks", "qtl_thresholds", "qtl_permutations"):
        table = changed[name].query("trait == 'weight'").reset_index(drop=True)
        table[table.filter(regex="additive|dominance").columns] /= 1000
        assert_frame_equal(table, plain[name], atol=1e-5)


def test_an_interrupted_scan_goes_on_to_the_same_results(run, tmp_path):  # noqa: F811
    model = {"traits": ["weight", "age"]}
    settings = {"algorithm": "haley-knott", "permutations": 170}
    config = scan_config("backcross", simulated("backcross"), model, **settings) | {"report": False}
    whole, steps = run(config, tmp_path / "whole")
    run(config, tmp_path / "parts", stop_at=6)
    with pytest.raises(genevalcli.InputError, match="comes from another model"):
        run(config, tmp_path / "parts", overrides=["qtl.seed=2"])
    resumed, further = run(config, tmp_path / "parts")
    assert (steps, further) == (8, 2)
    assert_frame_equal(resumed.qtl_permutations, whole.qtl_permutations, check_exact=True)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_mendelian_trait_and_chromosomes_without_information(algorithm):
    tables = simulated("f2", markers=9, chromosomes=3)
    genotypes = tables["genotypes"].replace("-", "H").assign(D2M1="-", D2M2="-", D2M3="-")
    tables["records"]["weight"] = genotypes.D1M2.map({"A": 0, "H": 70, "B": 100})
    tables["records"]["weight"] += np.random.default_rng(1).normal(0, 0.01, len(genotypes))
    tables["genotypes"] = genotypes.drop(columns=["D3M1", "D3M3"])
    config = scan_config("f2", tables, algorithm=algorithm, error_rate=0, step=1000)
    results = genevalcli.run(config)
    first, untyped, single = results.qtl_peaks.itertuples()
    assert_allclose([first.position, first.additive, first.dominance], [50, 50, 20], atol=0.01)
    assert untyped.lod < 1e-9
    assert np.isnan(untyped.se_additive)
    assert (single.lod_lower, single.bayes_upper) == (50, 50)
    results.report()
    assert not results.run["warnings"]


def test_planted_typing_errors_are_listed():
    tables = simulated("backcross", markers=50, chromosomes=1)
    tables["genotypes"].iloc[3, 1:] = ["A"] * 24 + ["H"] + ["A"] * 25
    found = genevalcli.run(scan_config("backcross", tables)).qtl_typing_errors.query("id == 'M4'")
    assert found[["marker", "call", "likeliest"]].to_numpy().tolist() == [["D1M25", "H", "A"]]
    assert found.probability_wrong.item() > 0.9
