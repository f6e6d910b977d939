"""Calls that show that the codes, the cross or the map's unit are not what the config says."""

import numpy as np

from genevalcli.compiled import Floats2, Longs
from genevalcli.config.qtl import QtlSettings
from genevalcli.errors import InputError
from genevalcli.io.faults import refuse
from genevalcli.qtl.cross import Chromosome, Cross
from genevalcli.qtl.maps import IN_CM
from genevalcli.qtl.markov import recombination, shares

# Evidence counts from this many standard errors on.
SURE = 5
# A genotype's share of the genome may be this far from Mendel's by selection alone.
DISTORTED = 0.15
# No chromosome has this many Morgans, and few have so few centimorgans.
SHORT = 10


def refuse_misreadings(
    cross: Cross, codes: list[str], settings: QtlSettings, genotypes: str, genetic_map: str
) -> None:
    if not settings.codes:
        _refuse_other_ratios(cross, codes, genotypes)
    frames = [_framework(cross, one) for one in cross.chromosomes]
    _refuse_reversed_markers(cross, frames, genotypes)
    if max(np.ptp(one.positions) for one in cross.chromosomes) < SHORT:
        _refuse_morgans(cross, frames, genetic_map)


def genotype_counts(cross: Cross) -> Longs:
    """By marker and genotype. A marker with partly informative calls has none."""
    calls = np.vstack([one.calls for one in cross.chromosomes])
    counts = np.column_stack([(calls == 1 << at).sum(axis=1) for at in range(cross.genotypes)])
    return counts * (counts.sum(axis=1) == np.count_nonzero(calls, axis=1))[:, None]


def _refuse_other_ratios(cross: Cross, codes: list[str], name: str) -> None:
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
    """The well typed markers, and their centred doses. Others may be typed only in recombinants."""
    doses = np.full(2**cross.genotypes, np.nan)
    doses[1 << np.arange(cross.genotypes)] = cross.coding[:, 0]
    values = doses[chromosome.calls]
    typed = np.isfinite(values).sum(axis=1)
    markers = np.flatnonzero(2 * typed >= typed.max())
    return markers, values[markers]


def _refuse_reversed_markers(cross: Cross, frames: list[tuple[Longs, Floats2]], name: str) -> None:
    pairs = []
    for chromosome, (markers, doses) in zip(cross.chromosomes, frames, strict=True):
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


def _refuse_morgans(cross: Cross, frames: list[tuple[Longs, Floats2]], name: str) -> None:
    """By the correlation of each chromosome's ends, which is 1 - 2r."""
    ends = np.hstack([doses[[0, -1]] for _, doses in frames])
    ends = ends[:, np.isfinite(ends).all(axis=0)]
    if not ends.any():
        return
    longest = max(np.ptp(one.positions) for one in cross.chromosomes)
    found = (1 - np.mean(ends[0] * ends[1]) / np.mean(ends**2)) / 2
    expected = recombination(longest / 100) + 2 * max(cross.error_rate, 0.02)
    if found - expected > SURE * np.sqrt(expected / ends.shape[1]):
        raise InputError(
            f"{name}: no chromosome is longer than {longest:g} cM, but their ends recombine in "
            f"{found:.0%} of meioses. Is the map in Morgans? {IN_CM}"
        )
