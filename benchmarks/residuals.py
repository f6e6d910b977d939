"""Test-day records with an autoregressive residual, beside the same model without it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from harness import Bench, Row, table

TESTS, RHO, RESIDUAL, LASTING = 10, 0.98, 40, 15


def with_test_days(bench: Bench, animals: int) -> Path:
    """Ten records about a month apart. Two simulated traits give an intercept and a slope."""
    source = bench.population(animals)
    path = source / "test_days.yaml"
    if path.exists():
        return path
    generator = np.random.default_rng(bench.seed)
    records, truth = pd.read_csv(source / "records.csv"), pd.read_csv(source / "truth.csv")
    merit = truth.set_index(truth.columns[0]).loc[records.iloc[:, 0]].to_numpy()
    shape = (len(records), TESTS)
    days = np.cumsum(generator.integers(20, 41, shape), axis=1)
    errors = generator.normal(0, RESIDUAL**0.5, shape)
    for at, links in enumerate(RHO ** np.diff(days).T, 1):
        errors[:, at] = links * errors[:, at - 1] + np.sqrt(1 - links**2) * errors[:, at]
    own = merit[:, [0, 2]] + generator.normal(0, [LASTING**0.5, 2], (len(records), 2))
    herd_days = pd.factorize(records.hys)[0][:, None] * TESTS + np.arange(TESTS)
    effects = generator.normal(100, 5, herd_days.max() + 1)[herd_days]
    values = effects + own[:, :1] + own[:, 1:] * (days - 200) / 100 + errors
    columns = {"animal": records.iloc[:, 0].to_numpy().repeat(TESTS), "herd_day": herd_days.ravel()}
    frame = pd.DataFrame(columns | {"day": days.ravel(), "y": values.round(2).ravel()})
    frame.to_csv(source / "test_days.csv", index=False)
    curve = {"column": "animal", "curve": {"column": "day", "legendre": 1, "range": [0, 400]}}
    model = {"traits": "y", "fixed": "herd_day", "residual": {"ar1": "day"}}
    model["random"] = {"animal": curve | {"relationship": "pedigree"}, "pe": curve}
    files = {"pedigree": "pedigree.csv", "data": "test_days.csv"}
    path.write_text(yaml.safe_dump(files | {"model": model, "method": "reml", "report": False}))
    return path


@table("Animals", "Records", "REML with AR(1)", "Rounds", "GB", "Without it", "Rounds", "Half-life")
def autoregression(bench: Bench) -> Iterator[Row]:
    """The true half-life is 34.3 days."""
    for animals in (10_000, 100_000):
        config = with_test_days(bench, animals)
        seconds, record = bench.geneval(config)
        plain_seconds, plain = bench.geneval(config, "model.residual.ar1=null")
        yield (
            f"{animals:,}",
            f"{record['counts']['records_used']:,}",
            f"{seconds:.1f} s",
            str(record["iterations"]),
            f"{record['peak_memory_bytes'] / 1e9:.2f}",
            f"{plain_seconds:.1f} s",
            str(plain["iterations"]),
            f"{record['residual_structure']['ar1']['half_life']:.1f}",
        )
