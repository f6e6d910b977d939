"""Starting the iterative solver from an earlier run's results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from populations import Study
from scenarios import Scenario

import genevalcli

pytestmark = pytest.mark.filterwarnings("ignore::genevalcli.ConvergenceWarning")
PCG = {"solver": "pcg", "reliability": "none"}


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 6, 10])
def test_a_run_starts_at_its_own_results(tmp_path, seed):
    # Dams that neither file names are not reported, so pedigrees go without maternal effects.
    scenario = Scenario(seed, dominance=False, maternal=seed == 10)
    cold = genevalcli.run(scenario.config("blup", True, blup=PCG), output=tmp_path)
    config = scenario.config("blup", True, blup=PCG | {"start": str(tmp_path)})
    warm = genevalcli.run(config, output=tmp_path)
    assert_allclose(scenario.reported(warm, "ebv"), scenario.reported(cold, "ebv"), atol=1e-4)
    assert warm.run["iterations"] < cold.run["iterations"]
    config["blup"]["max_iterations"] = 1
    first = genevalcli.run(config)
    assert_allclose(scenario.reported(first, "ebv"), scenario.reported(cold, "ebv"), atol=1e-4)
    assert not list(tmp_path.glob("*kept*"))


def test_last_week_had_fewer_animals_herds_and_traits(tmp_path):
    study = Study.random(3, 2, animals=200, records=500)
    earlier = study.config("blup", [one[:1, :1] for one in study.truth], blup=PCG)
    old = study.pedigree.animal[:170]
    earlier["model"]["traits"] = ["y1"]
    earlier["pedigree"] = study.pedigree[:170][::-1]
    earlier["data"] = study.records[study.records.animal.isin(old) & (study.records.herd > 1)]
    genevalcli.run(earlier, output=tmp_path)

    def error(**settings):
        results = genevalcli.run(study.config("blup", blup=PCG | settings))
        return np.abs(study.columns(results, "ebv") - study.dense().predictions(study.truth, 0)[0])

    assert error(start=str(tmp_path)).max() < 1e-4
    warm, cold = error(start=str(tmp_path), max_iterations=1), error(max_iterations=1)
    assert warm[:, 0].mean() < cold[:, 0].mean()


def test_a_start_on_another_scale_changes_no_result(tmp_path):
    study = Study.random(1)
    huge = study.config("blup", [1e26 * one for one in study.truth], blup=PCG)
    genevalcli.run(
        huge | {"data": study.records.assign(y1=1e13 * study.records.y1)}, output=tmp_path
    )
    results = genevalcli.run(study.config("blup", blup=PCG | {"start": str(tmp_path)}))
    expected = study.dense().predictions(study.truth, 0)[0]
    assert_allclose(study.columns(results, "ebv"), expected, atol=1e-4)


def test_a_start_in_the_home_of_nobody_only_warns():
    results = genevalcli.run(Study.random(1).config("blup", blup=PCG | {"start": "~no such user"}))
    assert "started from zero" in results.run["warnings"][-1]


@pytest.mark.parametrize("content", [None, "", "effect,level\nmean,\n", "\0\1"])
def test_a_start_that_cannot_be_read_only_warns(tmp_path, content):
    if content is not None:
        (tmp_path / "fixed_effects.csv").write_text(content)
    study = Study.random(1)
    results = genevalcli.run(study.config("blup", blup=PCG | {"start": str(tmp_path)}))
    assert "started from zero" in results.run["warnings"][-1]
    assert "fixed_effects.csv" in results.run["warnings"][-1]
    assert results.breeding_values.equals(
        genevalcli.run(study.config("blup", blup=PCG)).breeding_values
    )
