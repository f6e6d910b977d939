"""Gompertz curves by the linearised method, on the records of the benchmark of their MCMC."""

from collections.abc import Iterator

from curves import growth_config
from harness import REPEATS, Bench, Row, table

TAILS = "model.residual={distribution: student-t, df: 6}"
MODELS = {
    10_000: {"REML": [], "REML, AR(1)": ["model.residual={ar1: age}"], "REML, Student-t": [TAILS]},
    100_000: {"REML": []},
}


@table("Gompertz curves, 10 records each", "Animals", "Iterations", "Seconds", "GB")
def curves_by_two_steps(bench: Bench) -> Iterator[Row]:
    for animals, models in MODELS.items():
        config = growth_config(bench, animals)
        for name, changes in models.items():
            runs = (bench.geneval(config, "method=reml", *changes) for _ in range(REPEATS))
            seconds, record = min(runs, key=lambda run: run[0])
            yield (
                name,
                f"{animals:,}",
                str(record["iterations"]),
                f"{seconds:.1f}",
                f"{record['peak_memory_bytes'] / 1e9:.2f}",
            )
