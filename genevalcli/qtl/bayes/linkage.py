"""Genotype probabilities at any position, given the calls and the genotypes of other loci.

These are the steps of `markov`, restarted at the nearest locus on each side.
"""

import numpy as np

from genevalcli.compiled import Floats2, helper, inner
from genevalcli.qtl.bayes.form import Line, State, Work


@inner
def _carry(source: Floats2, to: Floats2, morgans: float) -> None:
    swap = -0.5 * np.expm1(-2 * abs(morgans))
    stay = 1 - swap
    if len(to) == 2:
        for i in range(to.shape[1]):
            first, second = source[0, i], source[1, i]
            to[0, i], to[1, i] = stay * first + swap * second, swap * first + stay * second
        return
    none, one, both = stay * stay, stay * swap, swap * swap
    for i in range(to.shape[1]):
        first, second, third = source[0, i], source[1, i], source[2, i]
        to[0, i] = none * first + one * second + both * third
        to[1, i] = 2 * one * (first + third) + (none + both) * second
        to[2, i] = both * first + one * second + none * third


@inner
def _combine(first: Floats2, second: Floats2, to: Floats2, heterozygote: float) -> None:
    """Their product, with a further weight on an F2's heterozygote, scaled to sum to 1."""
    if len(to) == 2:
        for i in range(to.shape[1]):
            low, high = first[0, i] * second[0, i], first[1, i] * second[1, i]
            scale = 1 / (low + high)
            to[0, i], to[1, i] = low * scale, high * scale
        return
    for i in range(to.shape[1]):
        low, high = first[0, i] * second[0, i], first[2, i] * second[2, i]
        middle = first[1, i] * second[1, i] * heterozygote
        scale = 1 / (low + middle + high)
        to[0, i], to[1, i], to[2, i] = low * scale, middle * scale, high * scale


@helper
def _morgans_at(line: Line, marker: int, position: float) -> float:
    """In the interval after the marker."""
    at, morgans = line.marker_at, line.morgans
    share = (position - at[marker]) / (at[marker + 1] - at[marker])
    return morgans[marker] + share * (morgans[marker + 1] - morgans[marker])


@inner
def genotype_chances(
    line: Line, state: State, work: Work, others: int, position: float, cell: int, out: Floats2
) -> None:
    """Given the first `others` loci."""
    here, called = _morgans_at(line, line.marker[cell], position), work.messages[2]
    for side in range(2):
        step, nearest, message = 1 - 2 * side, -1, work.messages[side]
        for locus in range(others):
            own = state.positions[locus]
            linked = line.chromosome[state.cells[locus]] == line.chromosome[cell]
            nearer = nearest < 0 or step * (own - state.positions[nearest]) > 0
            if linked and nearer and (own > position) == side:
                nearest = locus
        flank = line.marker[cell] + side
        if nearest < 0:
            source = line.from_right if side else line.from_left
            _carry(source[flank], message, here - line.morgans[flank])
            continue
        for genotype in range(len(out)):
            for i in range(out.shape[1]):
                out[genotype, i] = state.genotypes[nearest, i] == genotype
        behind = line.marker[state.cells[nearest]]
        at = _morgans_at(line, behind, state.positions[nearest])
        for passed in range(abs(line.marker[cell] - behind)):
            marker = behind + side + step * (passed + 1)
            for genotype in range(len(out)):
                for i in range(out.shape[1]):
                    called[genotype, i] = line.emissions[line.calls[marker, i], genotype]
            _carry(out, message, line.morgans[marker] - at)
            _combine(message, called, out, 1.0)
            at = line.morgans[marker]
        _carry(out, message, here - at)
    # Both messages hold the genotypes' shares, which must count only once.
    _combine(work.messages[0], work.messages[1], out, 0.5)
