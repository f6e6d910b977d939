"""`geneval select`: its time at scale, and its gain over generations beside truncation."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from harness import AGAINST_BARS, GENEVAL, REPEATS, Bench, Row, table, timed

import genevalcli

CANDIDATES, BAR = 20_000, 3
PLANS = {
    "defaults": (),
    "no limits": ("--max-per-dam", CANDIDATES),
    "5,000 matings, 1 a dam and 100 a sire": (
        "--matings", 5000, "--max-per-dam", 1, "--max-per-sire", 100, "--rate", 0.0025,
    ),
}  # fmt: skip

GENERATIONS, REPLICATES, HERITABILITY = 10, 20, 0.3
MATINGS, PROGENY_PER_MATING, MOST_PER_DAM = 100, 2, 4
RATE = 0.01
# The numbers of sires and of dams under truncation, whose rates lie on either side of that.
TRUNCATIONS = [(38, 38), (44, 44)]


@table(*AGAINST_BARS)
def selection_at_scale(bench: Bench) -> Iterator[Row]:
    config = bench.config(1_000_000, 1, "blup", blup={"reliability": "none"})
    records = pd.read_csv(config.with_name("records.csv"), usecols=["animal", "sex"])
    candidates = bench.work / "candidates.csv"
    records[-CANDIDATES:].to_csv(candidates, index=False)
    blup = min(bench.geneval(config)[0] for _ in range(REPEATS))
    command = (*GENEVAL, "select", bench.work / "results", "--quiet")
    command += ("--candidates", candidates, "--output", bench.work / "selection")
    timed(*command)  # It compiles its kernels when first used.
    for name, options in PLANS.items():
        seconds = min(timed(*command, *options)[0] for _ in range(REPEATS))
        yield (
            f"Select among {CANDIDATES:,} of 1,000,000 animals: {name}",
            f"{seconds:.1f} s", f"{blup:.1f} s (a BLUP run)", f"{seconds / blup:.2f}",
            f"{BAR}", seconds <= BAR * blup,
        )  # fmt: skip


def breed(seed: int, truncation: tuple[int, int] | None) -> tuple[float, float]:
    """The true gain in genetic SDs, and the rate of inbreeding that the pedigree shows.

    Every animal has one record, and each generation is evaluated by BLUP on all the data.
    Both methods pair by geneval's mating list, so they differ only in their contributions.
    """
    generator, size = np.random.default_rng(seed), MATINGS * PROGENY_PER_MATING
    parents, true = np.full((size, 2), -1), generator.normal(size=size)
    residual, male = (1 - HERITABILITY) / HERITABILITY, np.arange(size) % 2 == 0
    errors = generator.normal(0, np.sqrt(residual), size * GENERATIONS)
    related = np.eye(size)  # among the youngest
    model = {
        "traits": ["y"],
        "random": {"animal": {"relationship": "pedigree", "variance": 1}},
        "residual": {"variance": residual},
    }
    for _ in range(GENERATIONS):
        ids = np.arange(len(true)) + 1
        pedigree = pd.DataFrame(np.column_stack([ids, parents + 1]), columns=["id", "sire", "dam"])
        values = genevalcli.run(
            {
                "pedigree": pedigree,
                "data": {"file": pd.DataFrame({"animal": ids, "y": true + errors[: len(ids)]})},
                "model": model, "method": "blup", "blup": {"reliability": "none"}, "report": False,
            },
            threads=1,
        ).breeding_values  # fmt: skip
        candidates = pd.DataFrame({"animal": ids[-size:], "sex": np.where(male, "M", "F")})
        limits = {"rate": RATE, "max_per_dam": MOST_PER_DAM}
        if truncation:
            merit = values.set_index("animal").ebv_y[candidates.animal.astype(str)].to_numpy()
            counts = np.zeros(size, int)
            for side, number in zip((male, ~male), truncation, strict=True):
                best = np.flatnonzero(side)[np.argsort(-merit[side])[:number]]
                counts[best] = np.bincount(np.arange(MATINGS) % number)
            candidates, limits = (
                candidates.assign(min_matings=counts, max_matings=counts),
                {"rate": 0.9},
            )
        pairs = genevalcli.select(values, candidates, matings=MATINGS, threads=1, **limits).matings
        new = pairs[["sire", "dam"]].to_numpy(int).repeat(PROGENY_PER_MATING * pairs.matings, 0) - 1

        sire, dam = (new - (len(true) - size)).T
        shares = (np.eye(size)[sire] + np.eye(size)[dam]) / 2
        mendelian = 1 - (np.diag(related)[sire] + np.diag(related)[dam]) / 4
        inherited = shares @ related @ shares.T
        related = inherited + np.diag(mendelian)
        young = true[new].mean(axis=1) + np.sqrt(mendelian) * generator.normal(size=size)
        parents, true = np.vstack([parents, new]), np.append(true, young)
    rate = 1 - (1 - inherited.mean() / 2) ** (1 / GENERATIONS)
    return true[-size:].mean() - true[:size].mean(), rate


@table("Ten generations of selection", "Rate of inbreeding", "Gain, genetic SDs", "Optimal over it")
def gain_over_generations(bench: Bench) -> Iterator[Row]:
    seeds = range(1000 * bench.seed, 1000 * bench.seed + REPLICATES)
    plans = [None, *TRUNCATIONS]
    gains, rates = np.array([[breed(seed, plan) for seed in seeds] for plan in plans]).transpose(
        2, 0, 1
    )

    def shown(values: np.ndarray, form: str) -> str:
        error = values.std(ddof=1) / np.sqrt(len(values))
        return f"{values.mean():{form}} ± {error:{form.lstrip('+')}}"

    def row(name: str, gain: np.ndarray, rate: np.ndarray) -> Row:
        extra = (
            "" if np.array_equal(gain, gains[0]) else shown((gains[0] - gain) / gain.mean(), "+.1%")
        )
        return name, shown(rate, ".2%"), shown(gain, ".2f"), extra

    yield row("Optimal contributions", gains[0], rates[0])
    for plan, gain, rate in zip(TRUNCATIONS, gains[1:], rates[1:], strict=True):
        yield row("Truncation, {} sires and {} dams".format(*plan), gain, rate)
    # Between the two truncations whose realised rates lie on either side.
    order = 1 + np.argsort(rates[1:].mean(axis=1))
    weights = [
        np.interp(rates[0].mean(), rates[order].mean(axis=1), one) for one in np.eye(len(order))
    ]
    yield row(
        "Truncation at the same rate, interpolated", weights @ gains[order], weights @ rates[order]
    )
