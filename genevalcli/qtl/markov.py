"""The hidden Markov model of the genotypes along a chromosome, without interference."""

from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.qtl.cross import Chromosome, Cross

# Even `error_rate: 0` must let two markers at one position disagree.
LEAST_ERROR = 1e-12


def shares(genotypes: int) -> Floats:
    """The probability of each genotype, before any marker is seen."""
    return np.array([0.5, 0.5] if genotypes == 2 else [0.25, 0.5, 0.25])


def recombination(morgans: Floats) -> Floats:
    return -np.expm1(-2 * morgans) / 2


def transitions(genotypes: int, morgans: Floats) -> Floats3:
    """By distance, genotype here, and genotype there. They hold in both directions."""
    r = recombination(morgans)
    s = 1 - r
    rows = [[s, r], [r, s]]
    if genotypes == 3:
        rows = [[s * s, 2 * r * s, r * r], [r * s, s * s + r * r, r * s], [r * r, 2 * r * s, s * s]]
    return np.moveaxis(rows, -1, 0)


def allowed(genotypes: int) -> Floats2:
    """By call and genotype: 1 if the call allows it."""
    table = 1.0 * (np.arange(2**genotypes)[:, None] >> np.arange(genotypes) & 1)
    table[0] = 1
    return table


def emissions(cross: Cross) -> Floats2:
    """By call and genotype: its probability. A mistyping is as likely to give any other one."""
    error, same = max(cross.error_rate, LEAST_ERROR), np.eye(cross.genotypes)
    return allowed(cross.genotypes) @ np.where(same, 1 - error, error / (cross.genotypes - 1))


class Messages(NamedTuple):
    """By marker, genotype and individual, and summing to 1. Both count the marker's own call."""

    forward: Floats3  # P(genotype | the calls up to here)
    backward: Floats3  # in proportion to P(the calls from here on | genotype)


def messages(cross: Cross, chromosome: Chromosome) -> Messages:
    forward = np.ascontiguousarray(emissions(cross)[chromosome.calls].swapaxes(1, 2))
    backward = forward.copy()
    steps = transitions(cross.genotypes, np.diff(chromosome.morgans))
    forward[0] *= shares(cross.genotypes)[:, None]
    for passed, matrices in ((forward, steps.swapaxes(1, 2)), (backward[::-1], steps[::-1])):
        for at, message in enumerate(passed):
            if at:
                message *= matrices[at - 1] @ passed[at - 1]
            message /= message.sum(axis=0)
    return Messages(forward, backward)


def probabilities(cross: Cross, chromosome: Chromosome, positions: Floats) -> Floats3:
    """By position in cM, genotype and individual, given all the chromosome's calls."""
    forward, backward = messages(cross, chromosome)
    here, morgans = chromosome.morgans_at(positions), chromosome.morgans
    left = np.searchsorted(chromosome.positions, positions, "right") - 1
    found = transitions(cross.genotypes, here - morgans[left]).swapaxes(1, 2) @ forward[left]
    inner = left < len(morgans) - 1
    right = left[inner] + 1
    found[inner] *= transitions(cross.genotypes, morgans[right] - here[inner]) @ backward[right]
    return found / found.sum(axis=1, keepdims=True)
