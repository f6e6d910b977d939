"""Markers and QTL dropped through pedigrees, and `geneval simulate --markers`."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from bed_reader import open_bed

from genevalcli.simulation.markers.genes import Genes
from genevalcli.simulation.markers.genome import BASES_PER_MORGAN, Loci, chromosome
from genevalcli.simulation.markers.meiosis import unpacked
from genevalcli.simulation.markers.plink import write_plink

COVARIANCE = np.array([[4.0, -1.0], [-1.0, 1.0]])


def random_parents(generator, animals):
    parents = (generator.random((animals, 2)) * np.arange(animals)[:, None]).astype(np.int64)
    return np.where((np.arange(animals)[:, None] < 10) | (parents % 7 == 0), -1, parents)


def counts_of(loci, parents):
    haplotypes = loci.blank(len(parents))
    loci.inherit(haplotypes, 0, parents, np.arange(len(parents)))
    return unpacked(haplotypes, len(loci)).reshape(len(parents), 2, -1).sum(axis=1)


def test_crossovers_follow_haldane():
    positions = np.arange(1, 200) * BASES_PER_MORGAN // 200
    loci, gametes = Loci(positions, np.zeros((2, len(positions)), bool), 5), 20_000
    haplotypes = loci.blank(1 + gametes // 2)
    haplotypes[1] = ~haplotypes[0]
    loci.inherit(haplotypes, 1, np.zeros((gametes // 2, 2), np.int64), np.arange(gametes // 2))
    strands = unpacked(haplotypes[2:], len(loci))
    assert np.abs(strands.mean(axis=0) - 0.5).max() < 0.015
    for first, second in [(0, 1), (63, 64), (60, 70), (100, 140), (0, 198)]:
        expected = (1 - np.exp(-2 * (second - first) / 200)) / 2
        found = np.mean(strands[:, first] != strands[:, second])
        assert abs(found - expected) < 4 * np.sqrt(expected / gametes)


def test_markers_and_qtl_share_their_crossovers():
    generator = np.random.default_rng(1)
    loci, parents = chromosome(generator, 150, 0)[0], random_parents(generator, 200)
    some = np.array([0, 17, 64, 65, 149])
    assert np.array_equal(counts_of(loci.subset(some), parents), counts_of(loci, parents)[:, some])


@pytest.mark.parametrize("count", [1, 31, 32, 67])
def test_the_bed_file_holds_the_haplotypes_of_the_chosen_animals(count, tmp_path):
    generator = np.random.default_rng(count)
    genes, parents = Genes(generator, 131, 2, 9), random_parents(generator, 150)
    genes.begin(150, COVARIANCE)
    values = np.vstack([genes.inherit(parents[:40]), genes.inherit(parents[40:])])
    chosen = generator.choice(150, count, replace=False)
    write_plink(tmp_path / "g.bed", genes, chosen, pa.array([f"a{at}" for at in range(150)]))

    bed = open_bed(tmp_path / "g.bed")
    assert bed.iid.tolist() == [f"a{at}" for at in chosen]
    expected = np.hstack([counts_of(loci, parents) for loci in genes.markers])
    assert np.array_equal(bed.read(), expected[chosen])
    qtl = genes.qtl_table(["a", "b"]).to_pandas()
    counts = np.hstack([counts_of(loci, parents) for loci in genes.qtl])
    centred = counts - 2 * qtl["frequency"].to_numpy()
    np.testing.assert_allclose(values, centred @ qtl[["a", "b"]].to_numpy(), atol=1e-12)


def test_founders_have_the_stated_covariance():
    genes, count = Genes(np.random.default_rng(2), 10, 2, 150), 40_000
    genes.begin(count, COVARIANCE)
    values = genes.inherit(np.full((count, 2), -1))
    scale = np.sqrt(np.diag(COVARIANCE))
    assert np.abs(values.mean(axis=0) / scale).max() < 0.02
    assert np.abs((np.cov(values.T) - COVARIANCE) / np.outer(scale, scale)).max() < 0.03


def test_linkage_disequilibrium_decays_with_distance():
    loci = chromosome(np.random.default_rng(3), 600, 0)[0]
    squares = np.corrcoef(loci.base.T) ** 2
    near, middle, far = (np.diag(squares, lag).mean() for lag in (1, 20, 300))
    assert 0.2 < near < 0.45 and 0.03 < middle < 0.15 and far < 0.025


@pytest.mark.parametrize("scenario", ["flock", "beef", "dairy", "pigs", "trees"])
def test_every_scenario_has_mendelian_genotypes_and_a_single_step_config(
    scenario, invoke, tmp_path
):
    options = ("--animals", 400, "--years", 4, "--markers", 90, "--chromosomes", 3, "--qtl", 30)
    assert (
        invoke(
            "simulate", "-o", tmp_path, "--scenario", scenario, "--genotyped", 400, *options
        ).returncode
        == 0
    )
    bed = open_bed(tmp_path / "genotypes.bed")
    calls, pedigree = bed.read(), pd.read_csv(tmp_path / "pedigree.csv")
    for side in ("sire", "dam"):
        parent = pd.Index(bed.iid).get_indexer(pedigree[side].astype(str))
        assert not (np.abs(calls - calls[parent]) == 2)[parent >= 0].any()
    checked = invoke("check", "config.yaml")
    assert checked.returncode == 0, checked.stderr
    assert "relationship: single-step" in (tmp_path / "config.yaml").read_text()


def test_the_genomic_sample_is_what_simulate_writes_and_responds_to_selection(
    root, invoke, tmp_path
):
    options = ("--markers", 1200, "--genotyped", 400, "--chromosomes", 6, "--qtl", 60)
    assert invoke("simulate", "-o", tmp_path, "--animals", 1500, *options).returncode == 0
    for name in ("genotypes.bed", "genotypes.fam", "pedigree.csv"):
        assert (tmp_path / name).read_bytes() == (root / "sample_data/genomic" / name).read_bytes()
    true = pd.read_csv(tmp_path / "true_breeding_values.csv")["weight"]
    assert true[-150:].mean() > true[:150].mean() + 6**0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--genotyped", 50), "goes with --markers"),
        (("--markers", 50, "--genotyped", 5000), "more than the 3,000 animals"),
        (("--markers", 50, "--qtl", 2, "--chromosomes", 2), "at least 3 QTL"),
    ],
)
def test_impossible_panels_are_refused(options, message, invoke, tmp_path):
    done = invoke("simulate", "-o", "out", *options)
    assert done.returncode == 2 and message in done.stderr
    assert not (tmp_path / "out").exists()
