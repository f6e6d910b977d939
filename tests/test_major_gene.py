"""Segregation analysis as users meet it: its inputs, its outputs, and the other features."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from internals import model_of
from major_genes import by_number, dropped, records_of
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from populations import parameter, pedigree_frame, random_pedigree
from resuming import run  # noqa: F401

import genevalcli
from genevalcli.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
ANIMALS, ANIMAL = 120, {"relationship": "pedigree"}
_generator = np.random.default_rng(3)
SIRE, DAM = random_pedigree(_generator, ANIMALS)
SIRE[8:30] = 0
COPIES = dropped(_generator, SIRE, DAM, 0.4)
OWNER = np.repeat(np.arange(4, ANIMALS), 2)
RECORDS = records_of(
    OWNER,
    20 + np.array([-4, 1, 4])[COPIES[OWNER]] + OWNER % 3 + _generator.normal(size=len(OWNER)),
    pen=OWNER % 3,
    visit=np.tile([1, 2], ANIMALS - 4),
)


def config(gene=None, rounds=20, model=None, **more):
    terms = {"traits": ["y"], "fixed": ["pen"], "random": {"animal": ANIMAL}, "major_gene": gene}
    return {
        "pedigree": pedigree_frame(SIRE, DAM),
        "data": RECORDS,
        "model": terms | (model or {}),
        "method": "gibbs",
        "gibbs": {"chains": 1, "iterations": rounds, "burn_in": rounds // 2, "thin": 1},
        "report": False,
    } | more


def typings(genotypes, **settings):
    table = pd.DataFrame({"animal": [f"a{one}" for one in range(len(genotypes))], "g": genotypes})
    return {"genotypes": {"file": table} | settings}


def test_a_clear_gene_is_found_beside_other_effects(tmp_path):
    terms = {"random": {"animal": ANIMAL, "pe": {"column": "animal"}}, "residual": {"by": "visit"}}
    settings = config(None, 400, terms, report=True, index={"weights": {"y": 2}})
    results = genevalcli.run(settings, output=tmp_path / "results")
    animals = by_number(results.genotype_probabilities)
    assert np.mean(animals.likeliest == np.array(["AA", "AB", "BB"])[COPIES]) > 0.93
    a, d, p = (
        results.samples[f"{name}:major_gene:y"]
        for name in ("additive_effect", "dominance_effect", "allele_frequency")
    )
    assert_allclose([a.mean(), d.mean()], [4, 1], atol=0.5)
    assert results.run["major_gene"]["evidence"]["bound"] == "lower"

    draws, additive = results.samples, 2 * p * (1 - p) * (a + d * (1 - 2 * p)) ** 2
    locus, df = additive + (2 * p * (1 - p) * d) ** 2, draws["degrees_of_freedom:residual[1]"]
    lasting = locus + draws["variance:animal:y"] + draws["variance:pe:y"]
    total = lasting + draws["variance:residual[1]:y"] * df / (df - 2)
    expected = {
        "variance:major_gene": locus,
        "variance_ratio:major_gene[1]": locus / total,
        "heritability:animal+major_gene[1]": (additive + draws["variance:animal:y"]) / total,
        "polygenic_heritability:animal[1]": draws["variance:animal:y"] / total,
        "repeatability:animal+pe[1]": lasting / total,
    }
    for name, values in expected.items():
        assert_allclose(draws[f"{name}:y"], values)
    values, genetic = results.breeding_values, (additive + draws["variance:animal:y"]).mean()
    reliability = 1 - values.se_y**2 / (1 + values.inbreeding) / genetic
    assert_allclose(values.rel_y, reliability.clip(lower=0))
    assert_allclose(values.ebv_index, 2 * values.ebv_y)
    assert_allclose(results.selection_index.genetic_sd[0] ** 2, genetic)
    assert not [one for one in results.run["warnings"] if "could not be made" in one]
    assert "Chance of AB" in (results.folder / "report.html").read_text()
    assert "Bayes factor" in repr(results)

    plain = config(method="reml")
    del plain["model"]["major_gene"]
    plain["model"]["variances"] = str(results.folder / "variance_components.csv")
    with pytest.raises(InputError, match="only what a major gene leaves"):
        genevalcli.run(plain)


def test_no_gene_is_claimed_in_a_very_skewed_trait():
    results = genevalcli.run(config(None, 100, data=RECORDS.assign(y=np.exp(RECORDS.y / 3))))
    assert results.run["major_gene"]["evidence"]["verdict"] == "skewed"
    assert "Transform it" in repr(results)


def test_typings_keep_their_labels_and_a_wrong_one_is_named():
    genotypes = np.array(["n/n", "N/n", "N/N"], object)[COPIES]
    wrong = next(i for i in range(8, 99) if COPIES[i] == COPIES[DAM[i]] == 0 <= DAM[i])
    genotypes[wrong] = "N/N"
    genotypes[100:] = None
    results = genevalcli.run(config(typings(genotypes), 200))
    assert_allclose(parameter(results, "additive_effect"), -4, atol=0.5)
    assert results.run["major_gene"]["genotypes"] == ["NN", "Nn", "nn"]
    animals = by_number(results.genotype_probabilities)
    assert np.flatnonzero(animals.p_mistyped > 0.5).tolist() == [wrong]
    assert sum(f"a{wrong}" in one for one in results.run["warnings"]) == 2


@pytest.mark.parametrize(
    ("genotypes", "alleles"),
    [
        (["AA", "BA", "BB", "--"], "AB"),
        ([0, 1, 2, None], "01"),
        (["0.0", "1.0", "2.0", ""], "01"),
        (["0/0", "0|1", "1/1", "./."], "01"),
        (["11", "12", "22", "00"], "12"),
        (["C C", "T C", "T T", "0 0"], "CT"),
        (["+/+", "mh/+", "mh/mh", "NA"], ("+", "mh")),
        (["A1A1", "A1A2", "A2A2", ""], ("A1", "A2")),
    ],
)
def test_genotypes_are_read_as_users_write_them(genotypes, alleles):
    found = model_of(config(typings(genotypes))).major_gene.typings
    assert found.alleles == tuple(alleles)
    assert sorted(found.copies)[:4] == [0, 1, 2, 3]


def test_a_trailing_separator_adds_no_column(tmp_path):
    (path := tmp_path / "typed.csv").write_text("animal,gene,\na0,AA,\na1,AB,\na2,n/a,\na3,BB,\n")
    copies = model_of(config({"genotypes": str(path)})).major_gene.typings.copies
    assert sorted(copies)[:4] == [0, 1, 2, 3]


def test_genotypes_may_be_columns_of_the_records():
    first, second = (np.where(COPIES[OWNER] > one, "T", "C") for one in (0, 1))
    data = RECORDS.assign(one=first, two=second, both=np.char.add(first, second))
    apart, together = (
        model_of(config({"genotypes": {"column": column, "allele": allele}}, data=data))
        for column, allele in ((["one", "two"], "T"), ("both", "C"))
    )
    copies = apart.major_gene.typings.copies
    assert sorted(copies[copies < 3]) == sorted(COPIES[4:])
    assert (together.major_gene.typings.copies == np.where(copies < 3, 2 - copies, 3)).all()


def test_units_and_names_change_nothing():
    def renamed(table):
        return table.replace(r"^a(\d+)$", r"ewe \1", regex=True)

    first = genevalcli.run(config({"prior": {"additive_sd": 3}}))
    second = genevalcli.run(
        config(
            {"prior": {"additive_sd": 3072}},
            data=renamed(RECORDS).assign(y=1024 * RECORDS.y),
            pedigree=renamed(pedigree_frame(SIRE, DAM)),
        )
    )
    assert_allclose(second.breeding_values.ebv_y, 1024 * first.breeding_values.ebv_y, rtol=1e-6)
    assert_allclose(second.genotype_probabilities.p_1, first.genotype_probabilities.p_1, atol=1e-6)


@pytest.mark.parametrize("kind", ["clones", "selfing", "grandsires"])
def test_unusual_pedigrees_pass_genes_on_by_their_shares(kind):
    """With no effect, a genotype's chances are Mendel's, given a parent that is surely BB."""
    table = pd.DataFrame({"animal": list("pqrs"), "sire": "0", "dam": ["0", "p", "0", "0"]})
    source, passed = {
        "clones": ({"clone_of": "ortet"}, [0.2, 1]),
        "selfing": ({"selfing_rate": 0.5}, [0.6, 1]),
        "grandsires": ({"kind": "sire-mgs"}, [0.2, 0.6]),
    }[kind]
    table = table.assign(ortet=["", "", "q", ""]) if kind == "clones" else table
    gene = {"additive": 0, "dominance": 0, "frequency": 0.2, "skew": 0, "curvature": 0}
    gene["genotypes"] = {"file": pd.DataFrame({"id": ["p"], "g": ["BB"]}), "error_rate": 1e-6}
    model = {"fixed": [], "random": {"animal": ANIMAL | {"variance": 1, "estimate": False}}}
    data = pd.DataFrame({"animal": list("pqrs"), "y": [1, 2, 4, 3]})
    results = genevalcli.run(config(gene, 10, model, pedigree={"file": table} | source, data=data))
    chances = results.genotype_probabilities.set_index("animal")
    assert_allclose(chances.p_2["r" if kind == "clones" else "q"], np.prod(passed), atol=1e-4)


def test_a_resumed_run_on_other_threads_is_the_same(run, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr("genevalcli.engines.gibbs_costs.SECONDS_PER_STEP", 0.01)
    monkeypatch.setattr("genevalcli.engines.gibbs_costs.SMALL", 0)
    settings = config(gibbs={"chains": 2, "iterations": 40, "burn_in": 20, "thin": 1})
    whole, steps = run(settings, tmp_path / "whole", threads=2)
    run(settings, tmp_path / "parts", stop_at=steps // 3, threads=1)
    run(settings, tmp_path / "parts", stop_at=steps // 2, threads=1)
    resumed, _ = run(settings, tmp_path / "parts", threads=1)
    for name in ("samples", "breeding_values", "genotype_probabilities"):
        assert_frame_equal(resumed[name], whole[name], rtol=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (config(method="reml"), "needs `method: gibbs`"),
        (config(model={"traits": ["y", "visit"]}), "one Gaussian trait"),
        (config(model={"traits": [{"name": "visit", "type": "count"}]}), "one Gaussian trait"),
        (
            config(model={"random": {"animal": ANIMAL | {"role": "sire"}}}),
            "polygenic effect of each recorded",
        ),
        (config(model={"random": {"animal": ANIMAL | {"maternal": "dam"}}}), "a second effect"),
        (config(model={"residual": {"ar1": "visit"}}), "independent residuals"),
        (config(data=RECORDS.assign(y=RECORDS.y.round().clip(18, 22))), "only 5 different values"),
        (config(gibbs={"scores": True}), "know nothing of a major gene"),
        (config(gibbs={"sampler": "collapsed"}), "`single-site` or `auto`"),
        (config(pedigree={"file": "p.csv", "groups": {"by": "year"}}), "one frequency"),
        (config({"additive": -1}), "raises the trait"),
        (config({"action": "dominant", "dominance": 1}), "sets the dominance"),
        (config({"frequency": 0.1, "prior": {"frequency": [2, 2]}}), "something that is held"),
        (config(typings(["AA", "AB", "BC"])), "row 3, column 'g': 'BC' is not two alleles"),
        (config(typings(["0", "1", "2", "9"])), "'9' is not 0, 1 or 2"),
        (config(typings(["A", "H", "B"])), "'A' is not two alleles"),
        (config(typings(["AB"], allele="C")), "has no allele 'C'"),
        (config({"genotypes": {"column": "visit"}}), "has another genotype than"),
        (config({"genotypes": {"column": "gene"}}), "has no column 'gene'"),
        (config({"genotypes": pd.DataFrame({"id": ["x"], "g": ["AB"]})}), "the pedigree lacks"),
    ],
)
def test_what_cannot_be_fitted_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        genevalcli.run(settings)


def test_the_scenario_is_checked_and_other_commands_refuse_it(invoke):
    assert invoke("simulate", "--scenario", "major-gene", "--animals", 300).returncode == 0
    typed = "model.major_gene.genotypes=typed_sires.csv"
    done = invoke("check", "simulated/config.yaml", "--json", "--set", typed)
    found = json.loads(done.stdout)
    assert found["seconds"] > 1
    assert not [one for one in found["warnings"] if "typed" in one]
    for command in ("validate", "simulate"):
        done = invoke(command, ROOT / "configs/major_gene.yaml")
        assert done.returncode == 2 and "Remove `major_gene`" in done.stderr
