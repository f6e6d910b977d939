import json

import numpy as np
import pandas as pd
import pytest
from dense import tabular_relationship
from genomic import blended, dropped_calls, genotype_table, single_step, vanraden
from populations import pedigree_frame, random_pedigree
from scipy.optimize import linprog, minimize

import genevalcli
from genevalcli import InputError, select
from genevalcli.selection import optimum
from genevalcli.selection.pairing import transport

ANIMALS, FIRST = 260, 60
FREE = {"rate": 0.04, "max_per_dam": 1000}


class Herd:
    """Its last animals are the candidates. Even numbers are males."""

    def __init__(self, animals=ANIMALS, first=FIRST, seed=1):
        self.generator = generator = np.random.default_rng(seed)
        self.sire, self.dam = random_pedigree(generator, animals, founders=30, unknown=0.15)
        self.a = tabular_relationship(self.sire, self.dam)
        self.pedigree = pedigree_frame(self.sire, self.dam)
        self.merit = np.linalg.cholesky(self.a) @ generator.normal(size=animals)
        self.values = self.pedigree.replace("0", None).assign(ebv_y=self.merit)
        self.rows = np.arange(first, animals)
        self.male = self.rows % 2 == 0
        self.candidates = pd.DataFrame(
            {"animal": self.pedigree.animal[first:], "sex": np.where(self.male, "M", "F")}
        )

    def config(self, relationship="pedigree", **more):
        records = self.pedigree[["animal"]].assign(y=self.merit, z=self.merit[::-1])
        effect = {"relationship": relationship, "variance": 1}
        model = {"traits": ["y"], "random": {"animal": effect}, "residual": {"variance": 1}}
        return {"pedigree": self.pedigree, "data": records, "model": model, "method": "blup"} | more

    def among(self, matrix):
        return matrix[np.ix_(self.rows, self.rows)]

    def column(self, found, name):
        return found.contributions.set_index("animal")[name][self.candidates.animal].to_numpy()


@pytest.fixture(scope="module")
def herd():
    return Herd()


@pytest.fixture(scope="module")
def small():
    return Herd(70, 40)


def reference(a, merit, sides, limit, lower=0.0, upper=0.5):
    """A general solver on the whole dense problem. Without a limit, the least coancestry."""
    sums = np.array(sides, float)
    rules = [{"type": "eq", "fun": lambda c: sums @ c - 1 / len(sums), "jac": lambda c: sums}]
    objective = lambda c: (c @ a @ c / 2, a @ c)  # noqa: E731
    if limit is not None:
        rules += [{"type": "ineq", "fun": lambda c: limit - c @ a @ c / 2, "jac": lambda c: -a @ c}]
        objective = lambda c: (-merit @ c, -merit)  # noqa: E731
    bounds = np.column_stack(np.broadcast_arrays(lower, upper, merit)[:2])
    found = minimize(
        objective, np.full(len(a), 1 / len(a)), jac=True, bounds=bounds, constraints=rules,
        method="SLSQP", options={"ftol": 1e-13, "maxiter": 500},
    )  # fmt: skip
    return found.x


def assert_optimal(herd, found, matrix, sides=None, **bounds):
    a, merit = herd.among(matrix), herd.column(found, "merit")
    limit = found.run["target"]["coancestry"]
    expected = reference(a, merit, sides or [herd.male, ~herd.male], limit, **bounds)
    shares = herd.column(found, "contribution")
    assert shares @ a @ shares / 2 == pytest.approx(limit, abs=1e-8)
    assert shares @ merit == pytest.approx(expected @ merit, abs=1e-7)
    counts = herd.column(found, "matings") / (2 * found.run["matings"])
    assert counts @ a @ counts / 2 == pytest.approx(found.run["mating_list"]["coancestry"])
    assert counts @ a @ counts / 2 <= limit + 1e-9
    place = dict(zip(herd.pedigree.animal, range(len(matrix)), strict=True))
    pairs = found.matings.sire.map(place), found.matings.dam.map(place)
    np.testing.assert_allclose(found.matings.inbreeding, matrix[pairs] / 2, atol=1e-9)
    return shares, expected


@pytest.mark.parametrize("most_dense", [600, 15])
def test_200_candidates_match_a_dense_solution(herd, most_dense, monkeypatch):
    monkeypatch.setattr(optimum, "MOST_DENSE", most_dense)
    found = select(herd.values, herd.candidates, matings=100, max_per_sire=12, max_per_dam=3)
    shares, expected = assert_optimal(herd, found, herd.a, upper=np.where(herd.male, 12, 3) / 200)
    np.testing.assert_allclose(shares, expected, atol=2e-6)
    assert found.run["target"]["rate"] == pytest.approx(0.01)
    optimal, listed = found.run["optimum"], found.run["mating_list"]
    assert 0.99 * optimal["gain"] < listed["gain"] <= optimal["gain"]


def test_own_limits_hold_in_the_contributions_and_the_list(small):
    least, most = np.zeros(30), np.full(30, np.nan)
    worst, best = np.argsort(small.merit[small.rows])[[0, -1]]
    least[worst], most[best] = 3, 1
    candidates = small.candidates.assign(**{"Min matings": least, "max_matings": most})
    found = select(small.values, candidates, rate=0.03, matings=30, max_per_dam=4)
    upper = np.where(np.isnan(most), np.where(small.male, 30, 4), most)
    assert_optimal(small, found, small.a, lower=least / 60, upper=upper / 60)
    counts = small.column(found, "matings")
    assert ((least <= counts) & (counts <= upper)).all()
    used = pd.concat([found.matings.groupby(role).matings.sum() for role in ("sire", "dam")])
    assert used.reindex(small.candidates.animal, fill_value=0).tolist() == counts.tolist()
    assert found.matings.matings.sum() == 30


def test_the_current_coancestry_is_where_the_last_round_ended(small):
    first = select(small.values, small.candidates, rate=0.03, matings=20)
    pairs = first.matings.loc[first.matings.index.repeat(2 * first.matings.matings)]
    young = pairs[["sire", "dam"]].assign(animal=[f"b{at}" for at in range(40)], ebv_y=range(40))
    listed = young[["animal"]].assign(sex=["M", "F"] * 20)
    second = select(pd.concat([small.values, young]), listed, rate=0.03)
    assert second.run["current_coancestry"] == pytest.approx(first.run["mating_list"]["coancestry"])


def test_unrelated_founders_follow_wrights_formula():
    values = pd.DataFrame({"animal": range(1, 51), "sire": None, "dam": None, "ebv_y": range(50)})
    listed = values[["animal"]].assign(sex=["M"] * 10 + ["F"] * 40)
    with pytest.raises(InputError, match=r"The least for these candidates is 0\.01563"):
        select(values, listed)  # 1/(8 × 10) + 1/(8 × 40)
    found = select(values, listed, rate=1 / 64)
    assert found.contributions.matings.tolist() == [4] * 10 + [1] * 40


def test_the_frontier_runs_from_the_least_coancestry_to_truncation(small):
    found = select(small.values, small.candidates, rate=0.03, matings=20, max_per_dam=4)
    frontier, a, merit = found.frontier, small.among(small.a), small.merit[small.rows]
    sides, upper = [small.male, ~small.male], np.where(small.male, 0.5, 0.1)
    least = reference(a, merit, sides, None, upper=upper)
    assert frontier.coancestry[0] == pytest.approx(least @ a @ least / 2)
    best = (merit[small.male].max() + np.sort(merit[~small.male])[-5:].mean()) / 2
    assert frontier.merit.iloc[-1] == pytest.approx(best)
    assert (np.diff(np.diff(frontier.merit) / np.diff(frontier.rate)) < 0).all()
    middle = frontier.iloc[len(frontier) // 2]
    expected = reference(a, merit, sides, middle.coancestry, upper=upper)
    assert middle.merit == pytest.approx(expected @ merit)
    assert np.isclose(frontier.rate, 0.03).sum() == 1


def test_order_names_units_and_direction_change_nothing(small):
    options = {"rate": 0.04, "matings": 25, "max_per_dam": 3}
    expected = select(small.values, small.candidates, **options)

    def renamed(frame):
        return frame.replace("^a", "Ω-", regex=True).sample(frac=1, random_state=1)

    values = renamed(small.values.assign(ebv_y=7e5 - 1e3 * small.merit))
    found = select(values, renamed(small.candidates), better="lower", **options)
    for name in ("contributions", "matings"):
        pd.testing.assert_frame_equal(
            found[name].drop(columns="merit").replace("^Ω-", "a", regex=True),
            expected[name].drop(columns="merit"),
            atol=1e-8,
        )
    assert found.run["optimum"]["gain"] == pytest.approx(-1e3 * expected.run["optimum"]["gain"])


def test_by_default_a_dam_has_no_more_mates_than_any_has_had(small):
    def most(values, **options):
        found = select(values, small.candidates, rate=0.9, **options)
        return found.matings.groupby("dam").matings.sum().max(), found.summary

    values = small.values.assign(born=2000 + np.arange(70) // 3)
    ever, yearly = (values.groupby(by).sire.nunique().max() for by in ("dam", ["dam", "born"]))
    count, summary = most(values.drop(columns="born"))
    assert yearly < count == ever < 15 and f"A dam has up to {ever} matings, as the ped" in summary
    assert most(values)[0] == yearly == most(values, max_dams=3)[0]
    count, summary = most(values, matings=100)
    assert count == 7 and "as --matings needs" in summary
    count, summary = most(values, max_per_dam=99)
    assert count == 15 and "A dam has" not in summary


def test_the_number_of_parents_can_be_limited(herd):
    options = {"rate": 0.01, "matings": 60, "max_per_dam": 60}
    free = select(herd.values, herd.candidates, **options).run["mating_list"]
    few = select(herd.values, herd.candidates, max_sires=5, max_dams=7, **options).run[
        "mating_list"
    ]
    assert few["sires"] <= 5 < free["sires"] and few["dams"] <= 7 < free["dams"]
    assert few["rate"] <= 0.01 and 0.85 * free["gain"] < few["gain"] < free["gain"]


@pytest.mark.parametrize("seed", range(12))
def test_pairing_matches_linear_programming(seed):
    generator = np.random.default_rng(seed)
    rows, columns, most = generator.integers(3, 14), generator.integers(2, 7), 1 + seed % 4
    cost = generator.random((rows, columns)).round(1 + seed % 2 * 5)
    need = generator.integers(1, 5, rows)
    room = generator.multinomial(need.sum(), np.full(columns, 1 / columns))
    sums = np.vstack([np.kron(np.eye(rows), np.ones(columns)), np.tile(np.eye(columns), rows)])
    expected = linprog(cost.ravel(), A_eq=sums, b_eq=[*need, *room], bounds=(0, most))
    flow = np.zeros((columns, rows), np.int64)
    assert transport(cost, need.copy(), room.copy(), int(most), flow) == expected.success
    if expected.success:
        assert (sums @ flow.T.ravel()).tolist() == [*need, *room] and flow.max() <= most
        assert (flow.T * cost).sum() == pytest.approx(expected.fun)


def test_close_relatives_are_avoided_or_counted(herd):
    options = {"rate": 0.02, "matings": 40, "max_per_dam": 2}
    found = select(herd.values, herd.candidates, max_per_pair=1, **options)
    progeny = found.run["progeny_inbreeding"]
    assert found.matings.matings.max() == 1 and not found.run["warnings"]
    assert progeny["highest"] < progeny["close"] and progeny["mean"] < progeny["at_random"]
    strict = select(herd.values, herd.candidates, max_inbreeding=0, **options)
    close = strict.matings.matings[strict.matings.inbreeding > 0].sum()
    assert close and strict.run["warnings"][0].startswith(f"{close} mating")
    assert close <= (found.matings.inbreeding > 0).sum()


def test_monoecious_plants_and_their_clones(small):
    pedigree = small.pedigree.assign(ortet=None)
    pedigree.loc[69, ["sire", "dam", "ortet"]] = "0", "0", "a68"
    config = small.config(pedigree={"file": pedigree, "monoecious": True, "clone_of": "ortet"})
    results, genotype = genevalcli.run(config), [*range(69), 68]
    with pytest.raises(InputError, match=r"it read a DataFrame. Name the run's config"):
        select(results, small.candidates[["animal"]])
    found = select(results, small.candidates[["animal"]], config=config, rate=0.04, matings=21)
    assert_optimal(small, found, small.a[np.ix_(genotype, genotype)], [np.ones(30)])
    assert found.matings.matings.sum() == 21 and found.contributions.sex.isna().all()
    assert not (found.matings.sire == found.matings.dam).any()


@pytest.mark.parametrize("base", ["groups", "metafounders"])
def test_metafounders_are_related_and_groups_are_not(small, base):
    settings = {"codes": ["M"]} | ({"gamma": 0.4} if base == "metafounders" else {})
    config = small.config(pedigree={"file": small.pedigree.replace("0", "M"), base: settings})
    found = select(genevalcli.run(config), small.candidates, config=config, **FREE)
    assert_optimal(small, found, 0.8 * small.a + 0.4 if base == "metafounders" else small.a)
    plain = select(small.values, small.candidates, rate=0.04).run["current_coancestry"]
    expected = 0.8 * plain + 0.2 if base == "metafounders" else plain
    assert found.run["current_coancestry"] == pytest.approx(expected)


@pytest.mark.parametrize("genotyped", [np.arange(35, 70), np.arange(0, 70, 3), None])
def test_genomic_relationships(small, genotyped, tmp_path):
    rows = np.arange(70) if genotyped is None else genotyped
    calls = dropped_calls(np.random.default_rng(2), small.sire, small.dam, 150)[rows]
    genotypes = {"file": genotype_table(small.pedigree.animal[rows].tolist(), calls), "maf": 0}
    config = small.config("genomic" if genotyped is None else "single-step", genotypes=genotypes)
    if genotyped is None:
        del config["pedigree"]
        matrix = blended(vanraden(calls), np.eye(70), tune=False)
    else:
        matrix = single_step(small.a, rows, blended(vanraden(calls), small.a[np.ix_(rows, rows)]))
    results = genevalcli.run(config)
    found = select(results, small.candidates, config=config, **FREE)
    assert found.run["settings"]["relationship"] == "genomic"
    assert_optimal(small, found, matrix)
    if genotyped is not None:
        found = select(results, small.candidates, relationship="pedigree", **FREE)
        assert_optimal(small, found, small.a)


def test_metafounders_with_an_estimated_gamma(small):
    calls = dropped_calls(np.random.default_rng(2), small.sire, small.dam, 150)[35:]
    pedigree = {"file": small.pedigree.replace("0", "M")}
    config = small.config(
        "single-step",
        genotypes={"file": genotype_table(small.pedigree.animal[35:].tolist(), calls), "maf": 0},
        pedigree=pedigree | {"metafounders": {"codes": ["M"], "gamma": "estimate"}},
        report=False,
    )
    results = genevalcli.run(config)
    gamma = results.run["metafounders"]["gamma"][0][0]
    a, z = (1 - gamma / 2) * small.a + gamma, calls - 1.0
    h = single_step(a, np.arange(35, 70), blended(z @ z.T / 75, a[35:, 35:], tune=False))
    for kind, matrix in (("genomic", h), ("pedigree", a)):
        found = select(results, small.candidates, config=config, relationship=kind, **FREE)
        assert_optimal(small, found, matrix)


def test_a_pedigree_that_was_cut_short_is_warned_of(small):
    config = small.config(pedigree={"file": small.pedigree, "depth": 1}, report=False)
    results = genevalcli.run(config | {"data": config["data"][60:]})
    found = select(results, small.candidates[20:], rate=0.2)
    left_out = 70 - len(results.breeding_values)
    assert found.run["warnings"][-1].startswith(f"`pedigree.depth` left {left_out} animals out")


def test_the_command_finds_the_index_the_years_the_sexes_and_the_genotypes(small, tmp_path, invoke):
    calls = dropped_calls(np.random.default_rng(2), small.sire, small.dam, 60)
    config = small.config("single-step", index={"weights": {"y": 1, "z": -1}}, report=False)
    config["model"] |= {"traits": ["y", "z"], "residual": {"variance": np.eye(2).tolist()}}
    config["model"]["random"]["animal"]["variance"] = np.eye(2).tolist()
    files = {
        "pedigree": small.pedigree.assign(year=2000 + np.arange(70) // 10, sex=["M", "F"] * 35),
        "data": config["data"],
        "genotypes": genotype_table(small.pedigree.animal, calls),
    }
    for name, table in files.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        config[name] = {"file": f"{name}.csv"}
    config["pedigree"] |= {"born": "year", "sex": "sex"}
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    results = genevalcli.run(tmp_path / "config.yaml")

    years = [word for year in (2004, 2005, 2006) for word in ("--born", year)]
    done = invoke("select", "results", *years, "--rate", 0.04)
    assert done.returncode == 0 and "for higher index, on genomic" in done.stdout
    written = pd.read_csv(tmp_path / "selection/matings.csv")
    expected = select(results, small.candidates, rate=0.04).matings
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    with pytest.raises(InputError, match="holds the results of an evaluation"):
        select(results, born=2006, output=tmp_path / "results")
    with pytest.raises(InputError, match=r"No animal was born in 2007. Choose among 2006"):
        select(results, born=2007)
    files["genotypes"][1:].to_csv(tmp_path / "genotypes.csv", index=False)
    with pytest.raises(InputError, match="its input files have changed"):
        select(results, born=2006)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("animal,sex\na68,M\nzz,F\n", {}, r"line 3, column 'animal': 'zz' is not in"),
        ("animal,sex\na68,M\na68,M\n", {}, r"line 3.*on an earlier row"),
        ("animal,sex\na68,M\na69,\n", {}, "The sex of 1 candidate is unknown: a69"),
        ("animal,sex\na68,M\n", {}, "no females"),
        ("a68,M\na69,F\n", {}, "several columns and no header"),
        ("animal,sex,max\na68,M,1\n", {}, "'max' looks like a limit"),
        ("animal,sex,max_matings\na68,M,1.5\n", {}, r"line 2.*'1.5' is not a number of matings"),
        ("animal,sex,min_matings,max_matings\na68,M,2,1\n", {}, "is above the candidate's"),
        ("animal,sex,min_matings\na68,M,2\na69,F,\n", {"matings": 1}, "do not fit in 1 mating"),
        (None, {"matings": 50, "max_per_dam": 2}, "females can make 30 matings, and not 50"),
        (None, {"matings": 2, "rate": 0.04}, "The least found with 2 matings is 0"),
        (None, {"max_sires": 1, "rate": 0.04}, "The least found with so few parents"),
        (None, {"max_sires": 2, "max_per_sire": 3, "rate": 0.2}, "The best 2 parents"),
        (None, {"rate": 0.5, "max_per_pair": 1}, "cannot be paired"),
        (None, {"rate": 1}, "such as 0.01 for 1%"),
        (None, {"rate": 0.1, "coancestry": 0.1}, "Give one of them"),
        (None, {"matings": 0}, "Give a whole number"),
        (None, {"merit": "yy"}, "Did you mean 'y'"),
        (None, {"born": 2020}, "has no years of birth"),
        (None, {"relationship": "genomic"}, "has no genomic relationships"),
    ],
)
def test_faults_are_named(small, tmp_path, text, options, message):
    if text:
        (tmp_path / "candidates.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        select(small.values, tmp_path / "candidates.csv" if text else small.candidates, **options)


def test_runs_that_cannot_serve_are_refused(small):
    config = small.config(pedigree={"file": small.pedigree, "kind": "sire-mgs"})
    with pytest.raises(InputError, match="no dams to choose"):
        select(genevalcli.run(config), small.candidates)
    with pytest.raises(InputError, match="Choose one with --merit"):
        select(small.values.assign(ebv_z=1), small.candidates)
    with pytest.raises(InputError, match="has no row of its own"):
        select(small.values[20:], small.candidates)
    dam = small.pedigree.dam[small.dam >= 0].iloc[-1]
    with pytest.raises(InputError, match="means male, but this animal is a dam"):
        select(small.values, pd.DataFrame({"animal": [dam], "sex": "M"}))
