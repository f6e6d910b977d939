"""`geneval select` from start to end."""

import os
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from genevalcli.config.loading import ConfigLike
from genevalcli.errors import InputError
from genevalcli.io.files import home_expanded
from genevalcli.jobs import thread_limit
from genevalcli.results.findings import Findings, publishing
from genevalcli.results.finished import FinishedRun, RunLike
from genevalcli.selection.candidates import choose_candidates
from genevalcli.selection.planning import plan
from genevalcli.selection.population import Population, Relationship
from genevalcli.selection.request import Limits
from genevalcli.selection.tables import NAMES, Outcome, summarise

if TYPE_CHECKING:
    from pandas import DataFrame


def select(
    results: RunLike,
    candidates: "str | os.PathLike[str] | DataFrame | None" = None,
    *,
    born: int | Collection[int] = (),
    merit: str | None = None,
    better: Literal["higher", "lower"] = "higher",
    rate: float | None = None,
    coancestry: float | None = None,
    matings: int | None = None,
    max_per_sire: int | None = None,
    max_per_dam: int | None = None,
    max_per_pair: int | None = None,
    max_sires: int | None = None,
    max_dams: int | None = None,
    max_inbreeding: float | None = None,
    relationship: Relationship | None = None,
    config: ConfigLike | None = None,
    output: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> Findings:
    """Choose parents by optimal contributions and pair them, as `geneval select` does.

    `results` is a results folder, what `genevalcli.run` returned, or a table of breeding values.
    The other arguments are the command's options. It returns the tables `contributions`,
    `matings` and `frontier`, and writes them if `output` names a folder. A target that is out of
    reach raises `InputError`, which says what can be reached.
    """
    limits = Limits(
        rate, coancestry, matings, max_per_sire, max_per_dam, max_per_pair, max_sires, max_dams,
        max_inbreeding,
    )  # fmt: skip
    if better not in ("higher", "lower"):
        raise InputError(f"`better` cannot be '{better}'. Give 'higher' or 'lower'.")
    try:
        years = list(
            map(int, [born] if isinstance(born, str) or not isinstance(born, Collection) else born)
        )
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"--born cannot be {born}. Give a year, or several.") from None
    run = FinishedRun.open(results)
    inputs = [
        home_expanded(one) for one in (results, candidates) if isinstance(one, str | os.PathLike)
    ]
    folder = None if output is None else home_expanded(output)

    with thread_limit(threads), publishing("select", folder, NAMES, inputs) as publish:
        population = Population.of(run, merit, relationship, config)
        chosen = choose_candidates(population, candidates, years)
        usual = None
        if limits.max_per_dam is None and chosen.sexes is not None:
            usual = population.most_mates()
            limits = replace(limits, max_per_dam=max(usual, chosen.needed_per_dam(limits)))
        quotas = chosen.quotas(limits)
        values, kinship = population.merit(chosen.rows), population.kinship(chosen.rows)
        found = plan(kinship, values if better == "higher" else -values, quotas, limits)
        outcome = Outcome(found, population.ids.take(chosen.rows), values)
        record = outcome.record()
        record["settings"] = {
            "results": run.name,
            "born": years,
            "merit": population.merit_name,
            "better": better,
            "relationship": population.relationship,
        } | {key: np.asarray(one).item() for key, one in asdict(limits).items()}
        record["most_mates_of_a_dam"] = usual
        record["warnings"] += population.warnings
        return publish(outcome.tables(), record, summarise(record))
