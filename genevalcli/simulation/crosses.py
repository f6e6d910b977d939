"""A backcross or an F2 of two inbred lines, with known loci."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from genevalcli.errors import InputError

LENGTH = 100  # cM of each chromosome
MEAN, RESIDUAL_SD, SEX_EFFECT, AGE_SLOPE = 30.0, 2.0, 3.0, 0.1
ERROR_RATE, UNTYPED = 0.01, 0.03
# The share of the variance, beside that of sex and age, that the loci add to explain.
EXPLAINED = 0.3
MOST_CALLS = 200_000_000
CODES = ["A", "H", "B"]


@dataclass(frozen=True)
class CrossDesign:
    animals: int = 300
    markers: int = 110
    chromosomes: int = 10
    qtl: int = 3
    genotyped: int | None = None  # if not all, those with the most extreme records


def cross_tables(
    generator: np.random.Generator, cross: str, design: CrossDesign
) -> dict[str, dict[str, Any]]:
    count, loci = design.animals, design.qtl
    if design.markers < 2 * design.chromosomes:
        raise InputError(
            f"--markers must be at least 2 for each of {design.chromosomes} chromosomes."
        )
    if count * (design.markers + loci) > MOST_CALLS:
        raise InputError(f"--animals times --markers and --qtl may be at most {MOST_CALLS:,}.")
    sizes = [len(one) for one in np.array_split(np.arange(design.markers), design.chromosomes)]
    chromosome = np.repeat(np.arange(design.chromosomes), sizes)
    position = np.concatenate([np.linspace(0, LENGTH, size).round(2) for size in sizes])
    # Loci share a chromosome only once each has one.
    homes = np.sort(np.resize(generator.permutation(design.chromosomes), loci))
    places = generator.uniform(0, LENGTH, loci).round(2)
    everywhere = np.append(chromosome, homes), np.append(position, places)
    doses = sum(_gametes(generator, count, *everywhere) for _ in range(1 + (cross == "f2")))
    calls, at_loci = np.split(doses, [design.markers])

    # Each locus has two thirds of the variance of the one before, down to a third of the first's.
    variances = np.maximum((2 / 3) ** np.arange(loci), 1 / 3)
    variances *= RESIDUAL_SD**2 * EXPLAINED / (1 - EXPLAINED) / variances.sum()
    additive = generator.choice([-1, 1], loci) * np.sqrt(variances * (2 if cross == "f2" else 4))
    additive = additive.round(2)
    dominance = (additive * np.resize([0, 0.5, 0], loci) * (cross == "f2")).round(2) + 0.0
    male, age = generator.random(count) < 0.5, generator.integers(55, 75, count)
    deviation = additive @ at_loci + dominance @ (at_loci == 1)
    deviation += generator.normal(0, RESIDUAL_SD, count) - deviation.mean()
    weight = MEAN + SEX_EFFECT * male + AGE_SLOPE * (age - 65) + deviation

    kinds = 2 + (cross == "f2")
    slips = generator.random(calls.shape, np.float32) < ERROR_RATE
    calls[slips] = (calls[slips] + generator.integers(1, kinds, slips.sum())) % kinds
    untyped = generator.random(calls.shape, np.float32) < UNTYPED
    untyped[:, np.argsort(-np.abs(deviation))[design.genotyped or count :]] = True
    ids = [f"M{number}" for number in range(1, count + 1)]
    markers = [f"D{at + 1}M{one + 1}" for at, size in enumerate(sizes) for one in range(size)]
    codes = pa.array([*CODES, "-"])
    truth = {"chromosome": homes + 1, "position": places, "additive": additive}
    return {
        "records": {
            "id": ids, "sex": np.where(male, "M", "F"), "age": age, "weight": weight.round(2),
        },
        "genotypes": {"id": ids}
        | dict(zip(markers, map(codes.take, np.where(untyped, len(CODES), calls)), strict=True)),
        "map": {"marker": markers, "chr": chromosome + 1, "cM": position},
        "true_qtl": truth | ({"dominance": dominance} if cross == "f2" else {}),
    }  # fmt: skip


def _gametes(
    generator: np.random.Generator, count: int, chromosome: np.ndarray, position: np.ndarray
) -> np.ndarray:
    """From the F1, without interference. By locus and gamete: 1 for the B allele."""
    order = np.lexsort((position, chromosome))
    gaps = np.diff(position[order], prepend=0)
    gaps[np.diff(chromosome[order], prepend=-1) > 0] = np.inf
    switches = (
        generator.random((len(order), count), np.float32) < -np.expm1(-gaps[:, None] / 50) / 2
    )
    return np.logical_xor.accumulate(switches)[np.argsort(order)].astype(np.int8)
