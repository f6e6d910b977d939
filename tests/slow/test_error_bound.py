import numpy as np
import pytest
import yaml

import genevalcli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("animals", "traits"), [(1_000_000, 1), (100_000, 3)])
def test_the_iterative_solver_keeps_its_bound_at_scale(
    root, geneval, tmp_path, monkeypatch, animals, traits
):
    geneval("simulate", "--animals", animals, "--seed", 5, "--output", ".", check=True)
    config = yaml.safe_load((root / "configs/blup.yaml").read_text())
    model = config["model"]
    model["traits"] = model["traits"][:traits]
    for part in (model["random"]["animal"], model["residual"]):
        part["variance"] = [row[:traits] for row in part["variance"][:traits]]
    config = {
        "pedigree": tmp_path / "pedigree.csv",
        "data": tmp_path / "records.csv",
        "model": model,
    }

    direct, iterative = (
        genevalcli.run(
            config | {"method": "blup", "blup": {"solver": solver, "reliability": "none"}}
        )
        for solver in ("direct", "pcg")
    )
    errors = iterative.breeding_values.filter(like="ebv_") - direct.breeding_values.filter(
        like="ebv_"
    )
    worst = (errors.abs() / np.sqrt(np.diag(model["random"]["animal"]["variance"]))).max(axis=None)
    print(f"\n{animals:,} animals: {worst:.1e} SD after {iterative.run['iterations']} iterations")
    assert worst < 1e-4

    # At this size `auto` must not spend time and memory on an ordering that it will not use.
    monkeypatch.setattr("genevalcli.engines.blup.exact_analysis", None)
    automatic = genevalcli.run(config | {"method": "blup", "blup": {"reliability": "none"}})
    assert automatic.breeding_values.equals(iterative.breeding_values)
