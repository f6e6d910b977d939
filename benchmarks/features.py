"""Every feature and command, small and large, beside its floor."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from families import scenario
from floors import Equations, Rates, reading, writing
from harness import GENEVAL, Bench, Row, table, timed
from shapes import SHAPES, shaped

BAR = 3
SMALL = 3000
API = """
import json, os, sys, yaml, genevalcli
os.chdir(os.path.dirname(sys.argv[1]))
results = genevalcli.run(yaml.safe_load(open(sys.argv[1])), overrides=sys.argv[2:])
results.breeding_values, results.variance_components
"""


class Feature(NamedTuple):
    population: str  # a scenario, a shape, or the baselines' with a method and a number of traits
    large: int
    changes: tuple[str, ...] = ()


def gibbs(sampler: str, iterations: int) -> tuple[str, ...]:
    # A run that has not converged takes as long, so these are short.
    return (f"gibbs={{sampler: {sampler}, iterations: {iterations}, chains: 2}}", "method=gibbs")


NONE = "blup.reliability=none"
BINARY = "model.traits=[{name: binary, type: binary}]"
GIVEN = ("model.random.animal.variance=0.25", "model.residual=")
FEATURES = {
    "BLUP with exact reliabilities": Feature("blup 1", 200_000),
    "BLUP, iterative, three traits": Feature("blup 3", 300_000, ("blup.solver=pcg", NONE)),
    "The same, with approximate reliabilities": Feature("blup 3", 300_000, ("blup.solver=pcg",)),
    "REML": Feature("reml 1", 200_000),
    "REML by EM": Feature("reml 1", 50_000, ("reml.algorithm=em",)),
    "REML, three traits": Feature("reml 3", 50_000),
    "Monte Carlo REML": Feature("reml 1", 50_000, ("reml.algorithm=monte-carlo", NONE)),
    "Gibbs, single-site": Feature("reml 1", 30_000, gibbs("single-site", 2000)),
    "Gibbs, collapsed": Feature("reml 1", 20_000, gibbs("collapsed", 300)),
    "Binary trait, posterior mode": Feature("blup 1", 50_000, (BINARY, *GIVEN)),
    "Binary trait, Gibbs": Feature("reml 1", 20_000, (BINARY, *gibbs("auto", 400))),
    "Tests, means and residuals": Feature(
        "flock", 100_000, ("inference={tests: true, means: [sex], residuals: true}",)
    ),
    "Profile intervals": Feature("flock", 50_000, ("inference.intervals=true",)),
    "REML, closed lines of 50 generations": Feature("closed lines", 100_000),
    "REML, families of 200 full sibs": Feature("full sibs", 300_000),
    "REML, open-pollinated trials": Feature("trees", 300_000),
    "REML, test days": Feature("dairy", 30_000, ("data.keep=lactation == 1",)),
    "REML, maternal effects": Feature("beef", 50_000, ("model.traits=weaning",)),
    "REML, a last year without records": Feature("reml 1", 200_000, ("data.keep=year < 2021",)),
}


@cache
def rates() -> Rates:
    return Rates.measured()


def config_of(bench: Bench, population: str, animals: int) -> Path:
    if population in SHAPES:
        return shaped(bench, population, animals)
    method, _, traits = population.partition(" ")
    return (
        bench.config(animals, int(traits), method) if traits else scenario(bench, method, animals)
    )


def once(*command: object) -> float:
    """The time of a command, which may end without converging."""
    return timed(sys.executable, *command, allowed=(0, 3))[0]


def beside(seconds: float, floor: float) -> str:
    return f"{seconds:.1f} s, {seconds / floor:.1f} floors"


@table("Job", "Animals", "Floor", "Command line", "Python", f"At most {BAR} floors")
def features(bench: Bench) -> Iterator[Row]:
    """The Python API is timed as a whole script, which makes DataFrames and writes no files."""
    for name, feature in FEATURES.items():
        for animals in (SMALL, feature.large):
            yield name, f"{animals:,}", *_feature(bench, feature, animals)


def _feature(bench: Bench, feature: Feature, animals: int) -> Row:
    config, folder = config_of(bench, feature.population, animals), bench.work / "features"
    shutil.rmtree(folder, ignore_errors=True)
    settings = [word for change in feature.changes for word in ("--set", change)]
    command = once("-m", "genevalcli", "run", config, "-q", "-o", folder / "results", *settings)
    script = once("-W", "ignore", "-c", API, config, *feature.changes)
    (record,) = folder.glob("*/run.json")
    equations = Equations(rates(), config, feature.changes)
    unwritten = rates().start_up + reading(equations.inputs)
    unwritten += equations.fitting(json.loads(record.read_text()))
    floor = unwritten + writing(record.parent)
    met = bool(command <= BAR * floor and script <= BAR * unwritten)
    return f"{floor:.1f} s", beside(command, floor), beside(script, unwritten), met


@table("Job", "Animals", "Floor", "Command line", "Python", f"At most {BAR} floors")
def commands(bench: Bench) -> Iterator[Row]:
    for animals in (SMALL, 300_000):
        for name, arguments, work in _commands(bench, animals):
            seconds = once("-m", "genevalcli", *arguments)
            floor = rates().start_up + work()
            met = bool(seconds <= BAR * floor)
            yield name, f"{animals:,}", f"{floor:.1f} s", beside(seconds, floor), "", met


def _commands(bench: Bench, animals: int) -> Iterator[tuple[str, list, Callable[[], float]]]:
    """Each with its arguments, and the floor of its work once it has run."""
    config, folder = bench.config(animals, 1, "reml"), bench.work / "commands"
    pedigree, records = files = [config.parent / f"{one}.csv" for one in ("pedigree", "records")]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    yield (
        "`check`",
        ["check", config, "-q", "-o", folder / "results"],
        lambda: reading(files) + Equations(rates(), config, []).ordered()[0],
    )
    yield (
        "`init`",
        ["init", pedigree, records, "-q", "-o", folder / "config.yaml"],
        lambda: reading(files),
    )
    yield (
        "`pedigree --inverse`",
        ["pedigree", pedigree, "--inverse", "-q", "-o", folder / "pedigree"],
        lambda: reading([pedigree]) + writing(folder / "pedigree"),
    )
    for name in ("flock", "dairy"):
        made = folder / name
        yield (
            f"`simulate --scenario {name}`",
            ["simulate", "--scenario", name, "--animals", animals, "--force", "-q", "-o", made],
            lambda made=made: writing(made) + 10 * animals / rates().draws,
        )
    if animals == SMALL:  # It reads only the records of the runs.
        shared = ("-q", "--set", "model.fixed=[sex]")
        fits = [folder / "full", folder / "reduced"]
        for fit, more in zip(fits, (["--set", "model.random.hys.column=hys"], []), strict=True):
            timed(*GENEVAL, "run", config, "-o", fit, *shared, *more)
        yield "`compare`", ["compare", *fits], lambda: 0.0
