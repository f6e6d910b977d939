"""Curve runs on several ranks, and the commands that read a curve's chains."""

import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from genomic import genotype_table
from growth import growth_config, herd
from numpy.testing import assert_allclose
from ranked import finished, needs_mpi, on_ranks
from test_curve_fits import gompertz_config

import genevalcli
from genevalcli import InputError
from genevalcli.inference.posterior.comparison import Comparison
from genevalcli.inference.posterior.reweighting import reweight
from genevalcli.simulation.curves import GROWTH_GENETIC, GROWTH_PERMANENT

pytestmark = pytest.mark.slow


@needs_mpi
@pytest.mark.parametrize("method", ["reml", "blup"])
def test_ranks_change_nothing(tmp_path, method):
    """Under BLUP the ranks share the genotypes."""
    pedigree, data = herd()
    tables = {"pedigree": pedigree, "data": data}
    config = growth_config("pedigree.csv", "data.csv", method=method) | {"blup": {"solver": "pcg"}}
    if method == "blup":
        calls = np.random.default_rng(1).binomial(2, 0.4, (len(pedigree), 80))
        tables["genotypes"] = genotype_table(pedigree["id"], calls)
        config["genotypes"] = {"file": "genotypes.csv", "core": "none"}
        own = {"column": "id", "variance": (0.003 * np.eye(3)).tolist()}
        config["model"]["random"] = {"animal": own | {"relationship": "single-step"}, "pe": own}
        config["model"]["residual"] = {"variance": 80}
    for name, table in tables.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    done = finished(
        on_ranks(2, sys.executable, "-m", "genevalcli", "run", path, "-o", tmp_path / "two")
    )
    assert done.returncode == 0, done.stderr
    together = pd.read_csv(tmp_path / "two/breeding_values.csv")
    assert_allclose(together.ebv_log_K, genevalcli.run(path).breeding_values.ebv_log_K, atol=2e-5)


def test_chains_are_reweighted_but_not_scored(tmp_path):
    config = gompertz_config(1, 10, (0, 0)) | {"method": "gibbs", "gibbs": {"iterations": 1500}}
    for name, scale in ("animal", GROWTH_GENETIC), ("pe", GROWTH_PERMANENT):
        effect = config["model"]["random"].setdefault(name, {"column": "id"})
        effect["prior"] = {"scale": scale.tolist(), "df": 10}
    before = genevalcli.run(config, output=tmp_path).variance_components
    after = reweight(tmp_path, {"animal": {"half_t": {}}}).table.to_pandas()
    assert_allclose(after.before[:6], before.estimate[:6], 1e-4)
    assert np.abs(after["shift"]).max() > 0.02
    with pytest.raises(InputError, match="nonlinear curve, for which there are no scores"):
        Comparison([tmp_path, tmp_path])
