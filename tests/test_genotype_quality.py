import json

import numpy as np
import pandas as pd
import pytest
import yaml
from numpy.testing import assert_allclose
from panels import dense_z, frame_of, genotypes_of, random_counts, write_bed

import genevalcli
from genevalcli.checking.findings import check
from genevalcli.checking.summary import summarise_check
from genevalcli.config.loading import load_config
from genevalcli.errors import InputError
from genevalcli.model.records import read_records

FOUNDERS, ANIMALS, MARKERS = 40, 130, 600


class Herd:
    """Even animals are male. Founders are of two breeds, and markers are unlinked."""

    def __init__(self, sex_linked=0):
        generator = np.random.default_rng(7)
        self.frequencies = generator.uniform(0.15, 0.85, (2, MARKERS))
        self.breed = np.arange(FOUNDERS) // 2 % 2
        self.parents = np.full((ANIMALS, 2), -1)
        genes = np.zeros((ANIMALS, 2, MARKERS), int)
        genes[:FOUNDERS] = (
            generator.random((FOUNDERS, 2, MARKERS)) < self.frequencies[self.breed, None]
        )
        for at in range(ANIMALS):
            if at >= FOUNDERS:
                self.parents[at] = 2 * generator.integers(8), 2 * generator.integers(at // 2) + 1
                for side, parent in enumerate(self.parents[at]):
                    genes[at, side] = np.choose(generator.integers(2, size=MARKERS), genes[parent])
            if at % 2 == 0:
                genes[at, 0, :sex_linked] = genes[at, 1, :sex_linked]
        self.counts, self.ids = genes.sum(axis=1).astype(float), [f"a{at}" for at in range(ANIMALS)]
        self.y = generator.normal(size=ANIMALS)

    def config(self, genotypes=None, pedigree=None, columns=None, relationship="single-step"):
        names = np.array([*self.ids, "0"])
        sires, dams = names[self.parents.T]
        table = pd.DataFrame({"animal": self.ids, "sire": sires, "dam": dams} | (columns or {}))
        effect = {"relationship": relationship, "variance": 1}
        return {
            "pedigree": {"file": table} | (pedigree or {}),
            "data": pd.DataFrame({"animal": self.ids, "y": self.y}),
            "genotypes": {"file": frame_of(self.counts)} | (genotypes or {}),
            "model": {"traits": ["y"], "random": {"animal": effect}, "residual": {"variance": 2}},
            "method": "blup",
            "report": False,
        }


def checked(config):
    loaded = load_config(config)
    return read_records(loaded.config, loaded.folder).genotypes


def rows(genotypes, table, *columns):
    return [tuple(row[one] for one in columns) for row in genotypes.tables[table].to_pylist()]


@pytest.mark.parametrize("dosages", [False, True])
def test_removals_are_counted_and_listed_and_the_rest_is_untouched(dosages):
    counts = random_counts(101, 60, missing=0.01)
    counts[50, 9] = 0.5 if dosages else 1
    counts[:, 0], counts[:, 1], counts[:, 2], counts[:15, 3], counts[:, 4] = 2, 1, 0, np.nan, np.nan
    counts[:, 5], counts[7, [2, 5]], counts[8, 5] = 2, 1, 1  # m5 is just on the limit.
    counts[33, 10:20] = np.nan
    found = genotypes_of(frame_of(counts))
    assert rows(found, "removed_samples", "animal", "line", "reason") == [("a33", 34, "call rate")]
    assert dict(rows(found, "removed_markers", "marker", "reason")) == {
        "m0": "monomorphic", "m1": "monomorphic", "m2": "minor allele frequency",
        "m3": "call rate", "m4": "call rate",
    }  # fmt: skip
    kept = np.delete(counts, 33, 0)[:, 5:]
    assert found.counts["removed_markers"]["call rate"] == 2
    assert found.counts["calls_filled"] == np.isnan(kept).sum()
    assert_allclose(found.markers.block(0, 55).T, dense_z(kept), atol=1e-14)
    lenient = genotypes_of(frame_of(counts), maf=0, call_rate=0, method="standardised")
    assert lenient.markers.count == 57 and np.isfinite(lenient.markers.relationships()).all()


def test_nothing_left_is_an_error():
    with pytest.raises(InputError, match=r"leaves no marker.*monomorphic \(2\)"):
        genotypes_of(frame_of(np.array([[0, 2], [0, 2]])))
    with pytest.raises(InputError, match="leaves no pair of animals"):
        genotypes_of(frame_of(np.array([[0, 2], [np.nan, np.nan]])), call_rate=0)


def test_samples_of_one_id_are_merged_in_any_order():
    counts = random_counts(30, 200)
    again, failed = counts[3].copy(), np.full(200, np.nan)
    again[0], again[1], counts[3, 2] = (counts[3, 0] + 1) % 3, np.nan, np.nan
    frame = frame_of(np.vstack([counts, again, failed]), [f"a{at}" for at in (*range(30), 3, 4)])
    counts[3, 0], counts[3, 2] = np.nan, again[2]
    for step in (1, -1):
        found = genotypes_of(frame[::step])
        order = np.argsort([int(one[1:]) for one in found.ids.to_pylist()])
        assert_allclose(found.markers.block(0, 200).T[order], dense_z(counts), atol=1e-14)
        assert found.counts["removed_samples"] == {"call rate": 1, "merged with another sample": 1}
    frame.loc[5, "id"] = "a6"
    with pytest.raises(InputError, match=r"row 6: 'a6' should have the genotype of 'a6' .*row 7"):
        genotypes_of(frame)


def test_clones_share_a_genotype():
    herd = Herd()
    herd.parents[129], herd.counts[129] = herd.parents[128], herd.counts[128]
    settings = {"pedigree": {"clone_of": "ortet"}, "columns": {"ortet": [""] * 129 + ["a128"]}}
    found = checked(herd.config(**settings))
    assert rows(found, "duplicate_samples", "animal", "same_as", "action") == [
        ("a129", "a128", "merged")
    ]
    assert len(set(found.animals)) == 129 and not found.warnings
    herd.counts[129] = herd.counts[0]
    with pytest.raises(InputError, match="clone_of"):
        checked(herd.config(**settings))


def test_near_identical_samples():
    counts = random_counts(300, 2100)
    counts[[200, 250]] = counts[17]
    counts[200, ::100] = 1
    counts[np.random.default_rng(2).random(counts.shape) < 0.03] = np.nan
    frame = frame_of(counts)[::-1]
    found = genotypes_of(frame)
    assert rows(found, "duplicate_samples", "animal", "same_as") == [
        ("a200", "a17"),
        ("a250", "a17"),
    ]
    assert len(found.ids) == 300 and "a200, a250" in found.warnings[0]
    assert genotypes_of(frame, duplicates="remove").counts["removed_samples"] == {
        "near-identical": 3
    }
    with pytest.raises(InputError, match="'a200' has the calls of 'a17'"):
        genotypes_of(frame, duplicates="error")


@pytest.mark.parametrize("dosages", [False, True])
def test_wrong_parents_are_found_with_the_true_ones(dosages):
    herd, generator = Herd(), np.random.default_rng(3)
    errors = generator.random(herd.counts.shape) < 0.003
    herd.counts[errors] = generator.integers(3, size=errors.sum())
    herd.counts[generator.random(herd.counts.shape) < 0.02] = np.nan
    herd.counts = np.abs(herd.counts - 0.1 * dosages)
    sire, dam = herd.parents[100, 0], herd.parents[120, 1]
    herd.parents[100, 0], herd.parents[120, 1] = 30, 39 if dam != 39 else 37
    found = checked(herd.config())
    assert rows(found, "parent_conflicts", "animal", "role", "likely_parent") == [
        ("a100", "sire", f"a{sire}"), ("a120", "dam", f"a{dam}"),
    ]  # fmt: skip
    assert found.counts["parents_tested"] == 180 and len(found.ids) == ANIMALS
    removed = checked(herd.config({"conflicts": "remove"}))
    assert rows(removed, "removed_samples", "animal") == [("a100",), ("a120",)]
    with pytest.raises(InputError, match=f"'a100' and its sire 'a30'.*'a{sire}' would fit"):
        checked(herd.config({"conflicts": "error"}))


@pytest.mark.parametrize("action", ["auto", "remove"])
def test_a_sire_that_all_progeny_oppose_is_the_wrong_sample(action):
    herd = Herd()
    herd.counts[2] = np.random.default_rng(1).binomial(2, herd.frequencies[1])
    assert rows(checked(herd.config({"conflicts": action})), "removed_samples", "animal") == [
        ("a2",)
    ]


def test_swapped_samples_are_left_out_by_default():
    herd = Herd()
    without = genevalcli.run(herd.config({"file": frame_of(herd.counts)[:128]}))
    herd.counts[[128, 129]] = herd.counts[[129, 128]]
    swapped = genevalcli.run(herd.config())
    assert swapped.run["counts"]["genotypes"]["removed_samples"] == {"parent conflict": 2}
    assert_allclose(swapped.breeding_values.ebv_y, without.breeding_values.ebv_y, atol=1e-10)
    assert len(checked(herd.config({"conflicts": "report"})).ids) == ANIMALS


def test_a_sire_that_fits_his_parents_stays_when_a_group_is_wrongly_put_to_him():
    herd = Herd()
    herd.parents[110:122, 0] = 100
    found = checked(herd.config())
    assert rows(found, "parent_conflicts", "parent", "action") == [("a100", "kept")] * 12
    assert len(found.ids) == ANIMALS


def test_sex_chromosomes_and_inbred_lines_make_no_conflicts(tmp_path):
    herd = Herd(sex_linked=60)
    assert checked(herd.config()).counts["parent_conflicts"] == 0
    # One sire and son cannot show which markers are sex-linked, so the map must.
    herd.parents[:128] = herd.parents[129] = -1
    bed = write_bed(frame_of(herd.counts), tmp_path / "g.bed", ["chrX"] * 60 + ["1"] * 540)
    counts = checked(herd.config({"file": bed})).counts
    assert counts["parent_conflicts"] == 0 and counts["markers_compared"] == 540
    skipped = checked(herd.config({"file": bed, "skip_chromosomes": ["chrX"]}))
    assert skipped.counts["removed_markers"] == {"skipped chromosome": 60}

    lines = Herd()
    fixed = 2.0 * np.random.default_rng(1).integers(2, size=lines.counts.shape)
    lines.counts = np.where(lines.counts == 1, fixed, lines.counts)
    assert checked(lines.config()).counts["parents_tested"] == 0


def test_the_run_tells_all_of_it(tmp_path):
    herd = Herd()
    herd.counts[:, 0], herd.counts[50, 300:] = 0, np.nan
    extra = np.random.default_rng(1).binomial(2, herd.frequencies[0]) * (np.arange(MARKERS) > 0)
    config = herd.config({"file": frame_of(np.vstack([herd.counts, extra]))})
    results = genevalcli.run(config, output=tmp_path)
    counts = json.loads((tmp_path / "run.json").read_text())["counts"]
    assert (counts["genotyped_animals_added"], counts["recorded_animals_added"]) == (1, 0)
    assert 0.8 < counts["genotypes"]["agreement"]["slope"] < 1.3
    assert "a130" in set(results.breeding_values["animal"])
    assert list(pd.read_csv(tmp_path / "removed_markers.csv")["marker"]) == ["m0"]
    for text in (repr(results), summarise_check(check(config))):
        assert "130 of 131 samples and 599 of 600 markers" in text
        assert "1 sample removed: call rate" in text and "1 animal added" in text


def test_scrambled_ids_stop_the_run():
    herd = Herd()
    herd.counts = np.random.default_rng(1).permutation(herd.counts)
    for settings in ({}, {"conflicts": "remove"}):
        with pytest.raises(InputError, match=r"rule out 1\d\d of 180 parents.*conflicts: report"):
            genevalcli.run(herd.config(settings))
    warnings = " ".join(check(herd.config({"conflicts": "report"}))["warnings"])
    assert "So many suggest" in warnings and "slope of G on A22" in warnings
    tiny = genevalcli.run(herd.config({"file": frame_of(herd.counts[:, :50])}))
    assert tiny.run["counts"]["genotypes"]["animals"] == ANIMALS


def test_scrambled_ids_stop_the_run_where_no_parent_is_genotyped():
    herd = Herd()
    young = np.setdiff1d(np.arange(ANIMALS), herd.parents)
    ids, counts = [herd.ids[at] for at in young], herd.counts[young]
    # Dosages that are shrunk to the mean, on given frequencies, make G small but not wrong.
    shrunk = frame_of(0.6 * counts + 0.4 * counts.mean(axis=0), ids)
    results = genevalcli.run(herd.config({"file": shrunk, "frequencies": 0.5, "tune": False}))
    assert 0.8 < results.run["counts"]["genotypes"]["agreement"]["slope"] < 1.2
    with pytest.raises(InputError, match=r"slope of G on A22 is -?0\.[01].*conflicts: report"):
        genevalcli.run(herd.config({"file": frame_of(np.roll(counts, 1, axis=0), ids)}))


@pytest.mark.parametrize("pedigree", [True, False])
def test_ids_that_match_nothing_or_nearly(pedigree):
    herd = Herd()

    def with_ids(ids):
        config = herd.config({"file": frame_of(herd.counts, ids)}, relationship="genomic")
        return config if pedigree else config | {"pedigree": None}

    with pytest.raises(InputError, match=r"No ID in .* same IDs"):
        checked(with_ids([f"b{at}" for at in range(ANIMALS)]))
    with pytest.raises(InputError, match=r"(?is)'a7' has no .* looks like 'a7'.*No ID in"):
        checked(with_ids([one.upper() for one in herd.ids[7:8]] + [f"b{at}" for at in range(129)]))
    with pytest.raises(InputError, match=r"(?i)looks like 'a0'"):
        checked(with_ids(["A0", *herd.ids[1:]]))


def test_gamma_is_the_gls_estimate_and_near_the_truth():
    herd = Herd()
    config = herd.config(pedigree={"metafounders": {"codes": ["M0", "M1"]}})
    table = config["pedigree"]["file"]
    table.loc[: FOUNDERS - 1, "sire"] = table.loc[: FOUNDERS - 1, "dam"] = [
        f"M{b}" for b in herd.breed
    ]
    config["genotypes"]["file"] = frame_of(herd.counts)[20:]
    passing = np.eye(ANIMALS)
    for side in herd.parents[FOUNDERS:].T:
        passing[np.arange(FOUNDERS, ANIMALS), side] -= 0.5
    genes, own = np.linalg.inv(passing), np.ones(ANIMALS)
    for at in range(FOUNDERS, ANIMALS):
        own[at] = 1 - (genes[herd.parents[at]] ** 2 @ own).sum() / 4
    a, q = (genes * own @ genes.T)[20:, 20:], (genes[:, :FOUNDERS] @ np.eye(2)[herd.breed])[20:]
    weighted = np.linalg.solve(a, q)
    base = np.linalg.solve(q.T @ weighted, weighted.T @ herd.counts[20:]) / 2 - 0.5

    estimated = genevalcli.run(config)
    record = estimated.run["metafounders"]
    assert record["method"] == "gls" and estimated.run["counts"]["genotypes"]["frequencies"] == 0.5
    assert_allclose(record["gamma"], 8 * base @ base.T / MARKERS, atol=1e-10)
    true = herd.frequencies - 0.5
    assert_allclose(record["gamma"], 8 * true @ true.T / MARKERS, atol=0.08)
    config["pedigree"]["metafounders"]["gamma"] = record["gamma"]
    given = genevalcli.run(config)
    assert_allclose(given.breeding_values["ebv_y"], estimated.breeding_values["ebv_y"], atol=1e-10)

    config["pedigree"]["metafounders"]["gamma"] = "estimate"
    config["genotypes"]["file"] = frame_of(herd.counts)[:FOUNDERS][herd.breed == 0]
    with pytest.raises(InputError, match="too few genotyped animals descend from M1,"):
        checked(config)


@pytest.mark.parametrize("pedigree", [True, False])
def test_init_notices_genotypes(pedigree, invoke, tmp_path, monkeypatch):
    herd = Herd()
    config = herd.config()
    monkeypatch.chdir(tmp_path)
    config["data"].rename(columns={"animal": "line"}).to_csv("yields.csv", index=False)
    if pedigree:
        config["pedigree"]["file"].to_csv("pedigree.csv", index=False)
        write_bed(frame_of(herd.counts), tmp_path / "herd.bed")
    else:
        frame_of(herd.counts).to_csv("snps.csv", index=False)
    done = invoke("init", "--output", "c.yaml")
    assert done.returncode == 0 and "mend this" not in done.stderr
    written = yaml.safe_load((tmp_path / "c.yaml").read_text())
    assert written["genotypes"] == {"file": "herd.bed" if pedigree else "snps.csv"}
    relationship = "single-step" if pedigree else "genomic"
    assert written["model"]["random"]["animal"] == {"column": "line", "relationship": relationship}
