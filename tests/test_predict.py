"""`geneval predict`, against evaluations that hold the new animals."""

import json

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from conftest import slow
from genomic import GenomicScenario, genotype_table
from panels import frame_of, write_bed, write_blupf90, write_vcf
from test_marker_effects import Herd

import genevalcli
from genevalcli import InputError

MARKERS = 200
PAIRS = np.array(
    [["A", "G"], ["C", "A"], ["T", "G"], ["C", "T"]] * 47 + [["A", "T"], ["G", "C"]] * 6
)
COMPLEMENT = np.vectorize({"A": "T", "C": "G", "G": "C", "T": "A"}.get)


def bed(folder, frame, alleles=PAIRS):
    properties = {"iid": list(frame["id"]), "sid": list(frame.columns[1:])}
    properties |= {"allele_1": alleles[:, 0], "allele_2": alleles[:, 1]}
    to_bed(
        folder / "new.bed", frame.iloc[:, 1:].to_numpy(float, copy=True), properties, num_threads=1
    )
    return folder / "new.bed"


def flipped(frame, chosen):
    frame = frame.copy()
    frame[frame.columns[1:][chosen]] = 2 - frame[frame.columns[1:][chosen]]
    return frame


@pytest.fixture(scope="module")
def herd():
    return Herd(markers=MARKERS)


@pytest.fixture(scope="module")
def run(herd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    config = herd.config({"file": str(bed(folder, herd.genotypes)), "blend": 0})
    return genevalcli.run(config, output=folder / "results")


def assert_as_evaluated(predicted, results, column="ebv_y", **tolerance):
    expected = results.breeding_values.set_index("animal")[column][predicted.predictions["animal"]]
    np.testing.assert_allclose(
        predicted.predictions[column], expected, **{"atol": 1e-6} | tolerance
    )


@pytest.mark.parametrize("kind", ["frame", "csv", "bed", "vcf", "blupf90"])
def test_every_format_and_order_gives_the_gblup_values(kind, herd, tmp_path):
    results = genevalcli.run(herd.config({"blend": 0}), output=tmp_path / "results")
    order = 1 + np.random.default_rng(1).permutation(MARKERS)
    new, settings = herd.genotypes.iloc[::-2, [0, *order]].assign(extra=1.0), {}
    if kind == "csv":
        new.to_csv(new := tmp_path / "g.csv", index=False)
    elif kind == "bed":
        write_bed(new, new := tmp_path / "g.bed")
    elif kind == "vcf":
        pytest.importorskip("cyvcf2")
        new = write_vcf(new, tmp_path / "g.vcf")
    elif kind == "blupf90":
        settings["map"] = pd.DataFrame({"marker": new.columns[1:], "chromosome": 1, "position": 1})
        new = write_blupf90(new, tmp_path / "g.txt")
    predicted = genevalcli.predict(tmp_path / "results", new, **settings)
    assert len(predicted.predictions) == 35 and not predicted.run["warnings"]
    assert_as_evaluated(predicted, results)


def test_an_unseen_animal_gets_what_an_evaluation_with_it_gives():
    herd = Herd(missing=0)
    settings = {"frequencies": 0.5, "blend": 0.1}
    base = {"animals": pd.DataFrame({"animal": ["a1", "a2", "a3"]}), "transmitting": True}
    base["rescale"] = {"mean": 100, "sd": 12, "reverse": "y"}
    whole = genevalcli.run(herd.config(settings, base=base))
    part = genevalcli.run(herd.config(settings | {"file": herd.genotypes[:-10]}, base=base))
    predicted = genevalcli.predict(part, herd.genotypes)
    assert predicted.predictions["pedigree_known"].tolist() == [1] * 60 + [0] * 10
    for column in ("ebv_y", "rbv_y", "pta_y"):
        assert_as_evaluated(predicted, whole, column)
    assert "--pedigree" not in predicted.summary
    parents = pd.DataFrame({"animal": herd.genotypes["id"][-1:], "sire": "a1", "dam": "a2"})
    with pytest.raises(InputError, match="used no pedigree"):
        genevalcli.predict(part, herd.genotypes, pedigree=parents)


@pytest.mark.parametrize(("kind", "share"), [("sire-dam", 0.5), ("sire-mgs", 0.25)])
def test_new_parents_are_read_as_the_runs_pedigree_was(kind, share, herd):
    known = pd.DataFrame({"tag": herd.genotypes["id"], "pa": "-1", "ma": "-1"})
    known.loc[len(known)] = "lamb", "a1", "a2"
    source = {"animal": "tag", "sire": "pa", "dam": "ma", "kind": kind, "unknown": ["-1"]}
    config = herd.config(pedigree=source | {"file": known[["ma", "pa", "tag"]]})
    config["model"]["random"]["animal"]["relationship"] = "single-step"
    results, new = genevalcli.run(config), herd.genotypes[:1].assign(id="0")
    assert "For 1 animal" in genevalcli.predict(results, new).summary
    parts = results.non_marker_values.set_index("animal")["part_y"]
    for parents in (
        {"ma": "a2", "pa": "a1", "tag": "0"},
        {"animal": "0", "sire": "a1", "dam": "a2"},
    ):
        found = genevalcli.predict(results, new, pedigree=pd.DataFrame([parents])).predictions
        expected = parts["a1"] / 2 + share * parts["a2"]
        np.testing.assert_allclose(found["ebv_y"] - found["dgv_y"], expected)


@pytest.mark.parametrize(
    "kind", ["fixed groups", "metafounders", slow("plain"), slow("random groups")]
)
def test_single_step_predictions_with_parents_equal_a_new_evaluation(kind):
    scenario = GenomicScenario(4, kind, {"tune": False, "frequencies": 0.5}, dominance=False)
    config, generator = scenario.config("blup", given=True), np.random.default_rng(1)
    results, source = genevalcli.run(config), config["genotypes"]
    assert_as_evaluated(genevalcli.predict(results, source["file"]), results, "ebv_y1")

    # Progeny of genotyped parents tell nothing of anyone else, so no other value changes.
    sire = next(one for one in scenario.genotyped if one in scenario.sire)
    dam = next(one for one in scenario.genotyped if one in scenario.dam)
    young = pd.DataFrame({"animal": ["grandchild", "child"], "sire": ["child", scenario.ids[sire]]})
    young = young.assign(dam=scenario.ids[dam], year=2001)
    new = genotype_table(young["animal"], generator.integers(3, size=(2, scenario.calls.shape[1])))
    config["genotypes"] = source | {"file": pd.concat([source["file"], new]), "conflicts": "report"}
    config["pedigree"] = config["pedigree"] | {
        "file": pd.concat([config["pedigree"]["file"], young])
    }
    predicted = genevalcli.predict(results, new, pedigree=young, any_frequencies=True)
    assert_as_evaluated(predicted, genevalcli.run(config), "ebv_y1")
    assert predicted.predictions["pedigree_known"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "kind", ["random groups", "metafounders", slow("plain"), slow("fixed groups")]
)
def test_an_ungenotyped_animal_has_the_mean_of_its_parents_other_parts(kind):
    scenario = GenomicScenario(5, kind)
    values = genevalcli.run(scenario.config("blup", given=True)).non_marker_values
    values = values.set_index("animal").loc[scenario.ids].to_numpy()
    sire, dam = scenario.sire, scenario.dam
    young = np.setdiff1d(
        np.flatnonzero((sire >= 0) & (dam >= 0)), [*sire, *dam, *scenario.genotyped]
    )
    assert len(young) > 3 and values[young].std() > 0
    np.testing.assert_allclose(values[young], (values[sire] + values[dam])[young] / 2, atol=1e-9)


def test_dominance_deviations_survive_swapped_alleles(herd, tmp_path):
    config = herd.config({"file": str(bed(tmp_path, herd.genotypes)), "blend": 0})
    dominance = {"column": "animal", "relationship": "genomic-dominance", "variance": 1}
    config["model"]["random"]["dom"] = dominance
    results = genevalcli.run(config)
    swapped = bed(tmp_path, flipped(herd.genotypes, slice(None)), PAIRS[:, ::-1])
    predicted = genevalcli.predict(results, swapped)
    assert_as_evaluated(predicted, results)
    expected = results.random_effects.set_index("level")["estimate"][herd.genotypes["id"]]
    np.testing.assert_allclose(predicted.predictions["deviation_dom_y"], expected, atol=1e-6)


def test_swapped_alleles_and_plinks_absent_ones_are_resolved(herd, run, tmp_path):
    swap = np.arange(MARKERS) % 3 == 0
    alleles = np.where(swap[:, None], PAIRS[:, ::-1], np.char.lower(PAIRS))
    one = flipped(herd.genotypes, swap)[-1:]
    alleles[one.iloc[0, 1:].to_numpy(float) == 0, 0] = "0"
    predicted = genevalcli.predict(run.folder, bed(tmp_path, one, alleles))
    assert_as_evaluated(predicted, run)
    assert predicted.marker_notes["marker"].tolist() == herd.genotypes.columns[1:][swap].tolist()


def test_the_other_strand_is_read_and_makes_ambiguous_markers_missing(herd, run, tmp_path):
    turned = np.where(np.arange(MARKERS)[:, None] % 2, COMPLEMENT(PAIRS), PAIRS)
    predicted = genevalcli.predict(run, bed(tmp_path, herd.genotypes, turned))
    blanked = herd.genotypes.copy()
    blanked.iloc[:, -12:] = np.nan
    expected = genevalcli.predict(run, bed(tmp_path, blanked))
    pd.testing.assert_frame_equal(predicted.predictions, expected.predictions)
    assert "cannot tell the strand of 12" in predicted.run["warnings"][0]


def test_absent_markers_add_nothing_and_poor_samples_get_no_value(herd, run):
    new = herd.genotypes.drop(columns=["m0", "m7"])
    new.iloc[2, 1:60] = np.nan
    predicted = genevalcli.predict(run, new)
    centred = herd.filled - herd.filled.mean(axis=0)
    expected = np.delete(centred, [0, 7], 1) @ np.delete(run.marker_effects["effect"], [0, 7])
    expected[2] = np.nan
    np.testing.assert_allclose(predicted.predictions["ebv_y"], expected, atol=1e-6)
    np.testing.assert_allclose(
        predicted.predictions["call_rate"], new.iloc[:, 1:].count(axis=1) / 200
    )
    assert (
        "lacks 2 of" in predicted.summary and "1 animal with a call rate below" in predicted.summary
    )


def test_dosages_and_the_runs_coding(herd, run):
    halves = herd.genotypes[:2].copy()
    halves.iloc[:, 1:] = herd.filled[:2].round(4) / 2 + herd.filled[2:4].round(4) / 2
    values = run.breeding_values["ebv_y"].to_numpy()
    found = genevalcli.predict(run, halves).predictions["ebv_y"]
    np.testing.assert_allclose(found, (values[:2] + values[2:4]) / 2, atol=1e-3)
    signed = herd.genotypes.copy()
    signed.iloc[:, 1:] -= 1
    results = genevalcli.run(herd.config({"file": signed, "coding": "-1/0/1"}))
    assert_as_evaluated(genevalcli.predict(results, signed), results)


def other_alleles(frame, folder):
    return bed(folder, frame, np.where(np.arange(MARKERS)[:, None] == 4, ["A", "C"], PAIRS))


def zero_or_one(frame, _):
    return pd.concat([frame[["id"]], frame.iloc[:, 1:] // 2], axis=1)


def shuffled(frame, _):
    return frame.set_axis(["id", *np.random.default_rng(1).permutation(frame.columns[1:])], axis=1)


def without_calls(frame, _):
    return frame.mask((np.indices(frame.shape).sum(axis=0) % 3 == 0) & (frame.columns != "id"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (other_alleles, "marker 'm4' has the alleles A/C, but A/G"),
        (lambda frame, _: frame.iloc[:, :120], "lacks 81 of the run's 200 markers"),
        (lambda frame, _: frame.rename(columns=lambda name: name.replace("m", "snp")), "No marker"),
        (lambda frame, folder: write_blupf90(frame, folder / "g"), "does not name its markers"),
        (zero_or_one, "no call is 2"),
        (lambda frame, _: flipped(frame, slice(None)), "counts the other allele"),
        (lambda frame, _: flipped(frame, slice(None))[:1], "probably"),
        (lambda frame, _: flipped(frame, slice(0, None, 3)), "rare allele is the common one"),
        (shuffled, "has them mixed up"),
        (without_calls, "No animal"),
    ],
)
def test_a_mismatch_is_refused(spoil, message, herd, run, tmp_path):
    with pytest.raises(InputError, match=message):
        genevalcli.predict(run, spoil(herd.genotypes, tmp_path), output=tmp_path / "out")
    assert not (tmp_path / "out/predictions.csv").exists()


def test_frequencies_show_ambiguous_markers_to_be_on_the_other_strand(herd, tmp_path):
    ambiguous = np.arange(MARKERS) % 4 == 0
    alleles = np.where(ambiguous[:, None], ["A", "T"], ["A", "G"])
    results = genevalcli.run(herd.config({"file": str(bed(tmp_path, herd.genotypes, alleles))}))
    turned = bed(tmp_path, flipped(herd.genotypes[:15], ambiguous), alleles)
    with pytest.raises(InputError, match="A/T and C/G"):
        genevalcli.predict(results, turned)


@pytest.mark.parametrize("animals", [1, 5, 25])
def test_a_batch_that_counts_its_own_minor_alleles_is_accepted(animals, herd, run, tmp_path):
    swap = herd.filled[:animals].mean(axis=0) > 1
    alleles = np.where(swap[:, None], PAIRS[:, ::-1], PAIRS)
    batch = bed(tmp_path, flipped(herd.genotypes[:animals], swap), alleles)
    assert_as_evaluated(genevalcli.predict(run, batch), run)


def test_a_cross_whose_frequencies_are_all_a_half_is_accepted(herd):
    cross = frame_of(2 * np.random.default_rng(1).integers(2, size=(140, 1000)))
    results = genevalcli.run(herd.config({"file": cross[:70]}))
    assert genevalcli.predict(results, cross[70:]).predictions["ebv_y"].notna().all()


def test_unnamed_markers_are_matched_in_order_even_after_some_were_removed(herd, tmp_path):
    frame = herd.genotypes.assign(m3=0.0)
    file = write_blupf90(frame, tmp_path / "g.txt")
    results = genevalcli.run(herd.config({"file": str(file)}))
    assert_as_evaluated(genevalcli.predict(results, file), results)
    with pytest.raises(InputError, match="has 199 markers, and the run's file had 200"):
        genevalcli.predict(results, write_blupf90(frame.drop(columns="m3"), file))
    with pytest.raises(InputError, match="have no names"):
        genevalcli.predict(results, frame)


def test_stored_results_are_checked(herd, tmp_path):
    folder = tmp_path / "results"
    results = genevalcli.run(herd.config(), output=folder)
    file, record = folder / "marker_effects.csv", json.loads((folder / "run.json").read_text())
    results.marker_effects[::-1].to_csv(
        file, sep=";", decimal=",", index=False, encoding="utf-8-sig"
    )
    resaved = genevalcli.predict(folder, herd.genotypes)
    assert_as_evaluated(resaved, results)
    assert "has been changed" in resaved.summary
    results.non_marker_values.set_axis(["animal", "y"], axis=1).to_csv(
        folder / "non_marker_values.csv"
    )
    with pytest.raises(InputError, match="no column 'part_y'"):
        genevalcli.predict(folder, herd.genotypes)
    results.marker_effects[1:].to_csv(file, index=False)
    with pytest.raises(InputError, match="one row for each of 200 markers"):
        genevalcli.predict(folder, herd.genotypes)
    for markers, message in [({"format_version": 2}, "later version"), (None, "marker effects")]:
        (folder / "run.json").write_text(json.dumps(record | {"markers": markers}))
        with pytest.raises(InputError, match=message):
            genevalcli.predict(folder, herd.genotypes)


def test_the_command_writes_a_folder_and_spares_the_runs(herd, run, invoke, tmp_path):
    command = ["predict", run.folder, bed(tmp_path, herd.genotypes), "--output"]
    done = invoke(*command, "out")
    assert done.returncode == 0 and "Scored 70 of 70 animals" in done.stdout
    written = pd.read_csv(tmp_path / "out/predictions.csv")
    np.testing.assert_allclose(written["ebv_y"], run.breeding_values["ebv_y"], atol=1e-6)
    refused = invoke(*command, run.folder)
    assert refused.returncode == 2 and "holds the results of an evaluation" in refused.stderr


@pytest.mark.parametrize("value", [-1, 2, np.nan, "high"])
def test_a_bad_call_rate_is_named(run, herd, value):
    with pytest.raises(InputError, match="call_rate"):
        genevalcli.predict(run, herd.genotypes, call_rate=value)
