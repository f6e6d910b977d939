"""Validation, the comparison of releases, and planning, each beside one run of the same config."""

from collections.abc import Iterator

from harness import GENEVAL, Bench, Row, table, timed

HEADER = ("Command", "Animals", "Seconds", "Times one run")


def _row(name: str, animals: int, run: float, *arguments: object) -> Row:
    seconds = timed(*GENEVAL, *arguments)[0]
    return name, f"{animals:,}", f"{seconds:.1f}", f"{seconds / run:.1f}"


@table(*HEADER)
def validation(bench: Bench) -> Iterator[Row]:
    for animals in (10_000, 100_000):
        for method in ("blup", "reml"):
            config = bench.config(animals, 1, method)
            run, command = (
                bench.geneval(config)[0],
                ("validate", config, "-o", bench.work / "valid"),
            )
            yield _row(f"`validate`, {method}", animals, run, *command)
            yield _row(f"`validate --folds 5`, {method}", animals, run, *command, "--folds", 5)


@table(*HEADER)
def planning(bench: Bench) -> Iterator[Row]:
    for animals in (10_000, 100_000):
        config = bench.config(animals, 1, "blup")
        run, command = bench.geneval(config)[0], ("simulate", config, "-o", bench.work / "planned")
        yield _row("`simulate CONFIG --replicates 0`", animals, run, *command, "--replicates", 0)
        yield _row("`simulate CONFIG`", animals, run, *command)


@table(*HEADER)
def releases(bench: Bench) -> Iterator[Row]:
    for animals in (10_000, 100_000, 1_000_000):
        config = bench.config(animals, 1, "blup", blup={"solver": "pcg"})
        old, earlier = bench.work / "earlier", "data={file: records.csv, keep: year < 2020}"
        timed(*GENEVAL, "run", config, "--quiet", "--output", old, "--set", earlier)
        run = bench.geneval(config)[0]
        yield _row("`compare OLD NEW`", animals, run, "compare", old, bench.work / "results")
