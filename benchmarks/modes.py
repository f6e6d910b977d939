"""Posterior modes of each kind of trait, beside the linear BLUP of the same animals."""

from collections.abc import Iterator

from harness import REPEATS, Bench, Row, table

LIABILITY = ["model.random.animal.variance=0.43", "model.residual="]
HEAVY = "model.residual={variance: 35, distribution: student-t, df: 4}"
MODELS = {
    "Linear": [],
    "Binary, probit": ["model.traits=[{name: binary, type: binary}]", *LIABILITY],
    "Binary, logit": ["model.traits=[{name: binary, type: binary, link: logit}]", *LIABILITY],
    "Ordinal": ["model.traits=[{name: score, type: ordinal}]", *LIABILITY],
    "Count": [
        "model.traits=[{name: score, type: count}]",
        "model.random.animal.variance=0.05",
        "model.residual.variance=0.05",
    ],
    "Student-t residual": [HEAVY],
    "Gaussian and binary": [
        "model.traits=[y2, {name: binary, type: binary}]",
        "model.random.animal.variance=[[20, 1], [1, 0.43]]",
        "model.residual.variance=[[60, 1.5], [1.5, 1]]",
    ],
}


@table("Posterior mode", "Animals", "Reliabilities", "Rounds", "Seconds", "Times linear", "GB")
def modes(bench: Bench) -> Iterator[Row]:
    for animals, reliability in ((100_000, "exact"), (1_000_000, "none")):
        config, linear = bench.config(animals, 1, "blup", blup={"reliability": reliability}), 0.0
        for name, changes in MODELS.items():
            runs = (bench.geneval(config, *changes) for _ in range(REPEATS))
            seconds, record = min(runs, key=lambda run: run[0])
            linear = linear or seconds
            yield (
                name,
                f"{animals:,}",
                reliability,
                str(record["iterations"]) if changes else "",
                f"{seconds:.1f}",
                f"{seconds / linear:.1f}",
                f"{record['peak_memory_bytes'] / 1e9:.2f}",
            )
