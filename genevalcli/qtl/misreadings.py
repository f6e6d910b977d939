"""Calls that show that the codes, the cross or the map are not what the config says."""

import numpy as np

from genevalcli.compiled import Floats2, Longs
from genevalcli.errors import InputError
from genevalcli.io.faults import refuse
from genevalcli.qtl.cross import Chromosome, Cross
from genevalcli.qtl.maps import IN_CM, haldane_morgans
from genevalcli.qtl.markov import recombination, shares

# Evidence counts from this many standard errors on.
SURE = 5
# A genotype's share of the genome may be this far from Mendel's by selection alone.
DISTORTED = 0.15
# By genotypes: over a whole autosome, selection hardly leaves less than these shares. An X does.
SCARCE = {2: [0.1, 0.1], 3: [0.05, 1 / 3, 0.05]}
# Recombination is counted between markers this far apart, beside which typing errors are small.
APART, LEAST_ERRORS = 25, 0.02
# How far the calls may stretch or shrink a map of no stated unit, and one in cM. Then, a stretch
# that only a map in Morgans needs.
UNSTATED, STATED, MORGANS = 1.25, 2, 10


def genotype_counts(cross: Cross) -> Longs:
    """By marker and genotype. A marker with partly informative calls has none."""
    calls = np.vstack([one.calls for one in cross.chromosomes])
    counts = np.column_stack([(calls == 1 << at).sum(axis=1) for at in range(cross.genotypes)])
    return counts * (counts.sum(axis=1) == np.count_nonzero(calls, axis=1))[:, None]


def refuse_other_ratios(cross: Cross, codes: list[str], name: str) -> None:
    counts, expected = genotype_counts(cross), shares(cross.genotypes)
    if (typed := counts.sum(axis=1).max()) < 20:
        return
    found = counts.sum(axis=0) / counts.sum()
    limit = np.maximum(DISTORTED, SURE * np.sqrt(expected * (1 - expected) / typed))
    if (np.abs(found - expected) > limit).any() or not found.all():
        seen = ", ".join(
            f"{code} in {share:.0%}" for code, share in zip(codes, found, strict=False)
        )
        ratio = ":".join(f"{one:g}" for one in expected / expected.min())
        raise InputError(
            f"{name} has {seen} of its calls, where this cross gives {ratio}. Check `qtl.cross`. "
            "If it is right, list the codes in `qtl.codes`, in the order AA, AB, BB."
        )


def _framework(cross: Cross, chromosome: Chromosome) -> tuple[Longs, Floats2]:
    """The well typed markers, and their centred doses.

    Others may be typed only in recombinants, or show only one of the genotypes.
    """
    doses = np.full(2**cross.genotypes, np.nan)
    doses[1 << np.arange(cross.genotypes)] = cross.coding[:, 0]
    values = doses[chromosome.calls]
    typed = np.isfinite(values).sum(axis=1)
    typed *= typed == np.count_nonzero(chromosome.calls, axis=1)
    markers = np.flatnonzero(2 * typed >= max(typed.max(), 1))
    return markers, values[markers]


def refuse_reversed_markers(cross: Cross, name: str) -> None:
    pairs = []
    for chromosome in cross.chromosomes:
        markers, doses = _framework(cross, chromosome)
        products = np.nan_to_num(doses[1:] * doses[:-1])
        opposed = products.sum(axis=1) < -SURE * np.linalg.norm(products, axis=1)
        names = [chromosome.markers[one] for one in markers]
        pairs += [(names[at], names[at + 1], chromosome.name) for at in np.flatnonzero(opposed)]
    refuse(
        pairs,
        lambda pair: (
            f"{name}: the neighbours '{pair[0]}' and '{pair[1]}' on chromosome {pair[2]} mostly "
            "have opposite alleles, so one is coded the other way round."
        ),
        "Code every marker by the parental line that its alleles come from, not by the reference "
        "or the commoner allele.",
    )


def refuse_sex_linkage(
    cross: Cross, autosome: Chromosome, sexes: dict[str, Longs], codes: list[str], name: str
) -> None:
    """An X lacks a genotype in one sex, and in an F2 half of its heterozygotes or more."""
    doses, expected = _framework(cross, autosome)[1], shares(cross.genotypes)
    counts = np.array([(doses == dose).sum(axis=0) for dose in cross.coding[:, 0]])
    groups = {f" where sex is '{sex}'": counts[:, own] for sex, own in sexes.items() if sex}
    for where, own in (groups | {"": counts}).items():
        found, typed = own.sum(axis=1) / max(own.sum(), 1), own.any(axis=0).sum()
        sure = (expected - found) * np.sqrt(typed / expected / (1 - expected)) > SURE
        for at in np.flatnonzero(sure & (found < SCARCE[cross.genotypes])):
            raise InputError(
                f"{name}: chromosome {autosome.name} has {codes[at]} in {found[at]:.0%} of its "
                f"calls{where}, where an autosome has {expected[at]:.0%}. If it is the X (or Z), "
                "call it so in the map. If not, list it under `qtl` in `skip_chromosomes`, or in "
                "`distorted_chromosomes` to scan it as it is."
            )


def map_scale_warnings(cross: Cross, name: str, in_cm: bool) -> list[str]:
    """Where recombination belies the map. That is refused unless it is `in_cm` by its heading."""
    gaps, meioses, recombinant = _intervals(cross)
    intact = (1 - 2 * max(cross.error_rate, LEAST_ERRORS)) ** 2

    def excess(chances: np.ndarray) -> float:
        """In standard errors."""
        return (recombinant - meioses @ chances) / np.sqrt(meioses @ (chances * (1 - chances)) + 1)

    def longer(stretch: float) -> bool:
        """Even with interference and typing errors."""
        morgans = np.diff(haldane_morgans(np.cumsum([0, *(stretch * gaps)]), "kosambi"))
        return excess((1 - intact * (1 - 2 * recombination(morgans))) / 2) > SURE

    limit = STATED if in_cm else UNSTATED
    if not (longer(limit) or excess(recombination(gaps / limit / 100)) < -SURE):
        return []
    fault = (
        f"{name}: markers that are {np.average(gaps, weights=meioses):.3g} apart on average "
        f"recombine in {recombinant / meioses.sum():.0%} of meioses, where centimorgans would give "
        f"{np.average(recombination(gaps / 100), weights=meioses):.0%}."
    )
    if longer(MORGANS):
        raise InputError(f"{fault} Is the map in Morgans? {IN_CM}")
    if not in_cm:
        raise InputError(f"{fault} Is the map in Mb, or another unit? {IN_CM}")
    return [f"{fault} Check the map's unit and order, and `qtl.cross` and `qtl.error_rate`."]


def _intervals(cross: Cross) -> tuple[np.ndarray, np.ndarray, float]:
    """Between spaced markers: each one's length and meioses, and the recombinations in all."""
    gaps, meioses, recombinant = [], [], 0.0
    for chromosome in cross.chromosomes:
        markers, doses = _framework(cross, chromosome)
        positions, start = chromosome.positions[markers], 0
        while start < len(markers) - 1:
            end = min(np.searchsorted(positions, positions[start] + APART), len(markers) - 1)
            changes = doses[end] - doses[start]
            gaps.append(positions[end] - positions[start])
            meioses.append(np.isfinite(changes).sum() * (cross.genotypes - 1))
            # In an F2, two recombinations that add make up for two that cancel.
            recombinant, start = recombinant + np.nansum(changes**2), end
    return np.array(gaps), np.array(meioses), recombinant
