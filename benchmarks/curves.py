"""MCMC for Gompertz curves, with ten records on every animal of the benchmarks' pedigree."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from effective_sizes import ANIMALS, EFFECTIVE_SIZE, ess_row, scaling_row
from harness import AGAINST_BARS, Bench, Row, table

from genevalcli.pedigree.ancestry import inbreeding, mendelian_variances, pass_down
from genevalcli.simulation.curves import GROWTH_GENETIC, GROWTH_PERMANENT, weighings
from genevalcli.simulation.population import correlated

JOB = "Gompertz curves by MCMC"


def growth_config(bench: Bench, animals: int) -> Path:
    """The founders, which have no records there, make one more class."""
    folder, generator = bench.population(animals), np.random.default_rng(bench.seed)
    pedigree = pd.read_csv(folder / "pedigree.csv", index_col="animal")
    known = pd.read_csv(folder / "records.csv", index_col="animal").reindex(pedigree.index)
    known["hys"] = known.hys.fillna("founders")
    known["sex"] = known.sex.fillna(pd.Series(generator.choice(["M", "F"], animals), known.index))
    parents = np.column_stack(
        [pedigree.index.get_indexer(pedigree[one]) for one in ("sire", "dam")]
    )
    classes = pd.factorize(known.hys)[0], (known.sex == "M").to_numpy()
    spread = np.sqrt(mendelian_variances(parents, 0.5, 1 + inbreeding(parents)))
    genetic = spread[:, None] * correlated(generator, GROWTH_GENETIC, animals)
    pass_down(parents, np.full(parents.shape, 0.5), genetic)
    own = genetic + correlated(generator, GROWTH_PERMANENT, animals)
    animal, age, weight = weighings(generator, own, *classes)
    known[["hys", "sex"]].iloc[animal].assign(age=age, weight=weight).to_csv(folder / "growth.csv")

    model = {
        "traits": [{"name": "weight", "curve": {"shape": "gompertz", "column": "age"}}],
        "fixed": ["hys", "sex"],
        "random": {"animal": {"relationship": "pedigree"}},
    }
    settings = {"pedigree": "pedigree.csv", "data": "growth.csv", "model": model, "method": "gibbs"}
    path = folder / "growth.yaml"
    path.write_text(yaml.safe_dump(settings | {"report": False}))
    return path


@table(*AGAINST_BARS)
def curves_by_mcmc(bench: Bench) -> Iterator[Row]:
    seconds, _ = bench.geneval(growth_config(bench, ANIMALS), f"gibbs.target_ess={EFFECTIVE_SIZE}")
    yield ess_row(bench, JOB, seconds)


@table(*AGAINST_BARS)
def curve_iterations(bench: Bench) -> Iterator[Row]:
    yield scaling_row(bench, JOB, partial(growth_config, bench), (40, 140))
