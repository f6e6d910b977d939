"""The least time that a job could take on this machine, from its measured rates.

A floor is the sum of start-up, reading and writing, ordering, random draws, and the arithmetic:
its flops at LAPACK's rate or its bytes at memory bandwidth, whichever is slower. The iterations
are those that the run itself reports, and for REML at least two.
"""

import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import timed
from scipy.linalg import lapack

from genevalcli.config.loading import load_config
from genevalcli.engines.costs import Sizes
from genevalcli.equations.design import Design
from genevalcli.equations.direct import analyse_equations
from genevalcli.jobs import Clock
from genevalcli.machine import available_threads, using_threads
from genevalcli.preparation import prepare

IMPORTS = "import numpy, scipy.sparse, scipy.linalg, pandas, numba"
FEWEST_ROUNDS = 2


def seconds_of(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@dataclass(frozen=True)
class Rates:
    start_up: float  # seconds
    flops: float  # a second, on all cores, like the next two
    bytes: float
    draws: float

    @classmethod
    def measured(cls) -> "Rates":
        threads, order, length = available_threads(), 3000, 20_000_000
        matrix = np.asfortranarray(np.eye(order) + 1)
        pairs = [np.ones((2, length)) for _ in range(threads)]
        with ThreadPoolExecutor(threads) as pool:

            def on_each(work: Callable[[np.ndarray], object]) -> float:
                return seconds_of(lambda: list(pool.map(work, pairs)), 3) / threads

            copying = on_each(lambda pair: np.copyto(*pair))
            drawing = on_each(lambda pair: np.random.default_rng().standard_normal(out=pair[0]))
        return cls(
            min(timed(sys.executable, "-c", IMPORTS)[0] for _ in range(3)),
            order**3 / 3 / seconds_of(lambda: lapack.dpotrf(matrix, clean=False), 3),
            16 * length / copying,
            length / drawing,
        )

    def arithmetic(self, flops: float, moved: float) -> float:
        return max(flops / self.flops, moved / self.bytes)


def reading(files: Iterable[Path]) -> float:
    """pyarrow's parsing, and its coding of the text."""

    def read() -> None:
        for file in files:
            for column in pyarrow.csv.read_csv(file).columns:
                if pa.types.is_string(column.type):
                    column.dictionary_encode()

    return seconds_of(read)


def writing(folder: Path) -> float:
    """pyarrow's writing of the same tables."""
    tables = [pyarrow.csv.read_csv(file) for file in folder.glob("*.csv")]
    return seconds_of(lambda: [pyarrow.csv.write_csv(one, os.devnull) for one in tables])


class Equations:
    """What one pass of each kind over a model's equations costs at least."""

    def __init__(self, rates: Rates, config: Path, changes: Iterable[str]) -> None:
        with using_threads(available_threads()):
            prepared = prepare(load_config(config, list(changes)), None, Clock())
        self.rates, self.model, self.size = rates, prepared.model, Sizes.of(prepared.model)
        self.inputs = [config.parent / name for name in prepared.inputs]
        size = self.size
        values = {id(one.values) for term in self.model.terms for one in term.columns} - {id(None)}
        data = size.records * (4 * size.slots + 4 + 8 * len(values)) + 6 * size.links
        self.blocks = sum(
            4 * term.levels * term.width * (term.width + 1) for term in self.model.terms
        )
        # The data and each level's block once, and the five vectors of the solver in and out.
        self.product = (data + self.blocks + 80 * size.equations) / rates.bytes
        # A sweep reads the data for each level that a record touches.
        moved = data + 16 * (size.records * size.touched + size.equations)
        self.draw = (size.equations + size.records * len(self.model.outcomes)) / rates.draws
        self.sweep = moved / rates.bytes + self.draw

    def ordered(self) -> tuple[float, float, float]:
        """Seconds for the ordering, for a factorisation, and for a solve with the factor."""
        design, start = Design(self.model), time.perf_counter()
        with using_threads(available_threads()):
            analysis = analyse_equations(self.model, design)
        ordering = time.perf_counter() - start
        widths, heights = analysis.widths.astype(float), analysis.heights.astype(float)
        flops = np.sum(widths**3 / 3 + widths**2 * heights + widths * heights**2)
        # The factor is filled, and then read and written.
        factorising = self.rates.arithmetic(flops, 24 * analysis.stored) + self.product
        return ordering, factorising, 16 * analysis.stored / self.rates.bytes + self.product

    def fitting(self, record: dict[str, Any]) -> float:
        """The run's engine and its inference."""
        iterations, parameters, asked = record["iterations"], self.size.parameters, record["config"]
        chains = asked["gibbs"]["chains"]
        if record.get("sampler") == "single-site":
            return chains * iterations * self.sweep
        if sampled := record.get("monte_carlo"):
            return sampled["solver_iterations"] * self.product + sampled["solves"] * self.draw
        if record.get("solver") == "pcg":
            # In three rounds, each level's four messages and their totals go in and out.
            passes = 3 * 4 * 4 * self.blocks * (record["reliability"] == "approximate")
            return iterations * self.product + passes / self.rates.bytes

        ordering, factorising, solving = self.ordered()
        if record["method"] == "gibbs":
            return ordering + chains * iterations * (factorising + solving + self.draw)
        inverting = 2 * factorising
        one_round = factorising + inverting + (1 + parameters / 2) * solving
        if record["method"] == "blup":
            seconds = iterations * (factorising + solving)
            seconds += inverting * (record["reliability"] != "none")
        else:
            # The run does not count the rounds that find its start.
            seconds = max(iterations, FEWEST_ROUNDS) * one_round
        inference = asked["inference"]
        if any(inference[name] for name in ("tests", "means", "contrasts", "residuals")):
            seconds += factorising + (1 + parameters) * solving + inverting * inference["residuals"]
        if inference["intervals"]:  # Two rounds for each limit of a ratio to each parameter.
            seconds += 4 * parameters * one_round
        return ordering + seconds
