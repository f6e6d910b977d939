"""The chromosomes end to end, on one line along which loci move."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genevalcli.compiled import Floats, Floats3, Longs
from genevalcli.qtl import markov
from genevalcli.qtl.bayes.form import Line
from genevalcli.qtl.cross import Chromosome, Cross, CrossTrait

# In cM. No chromosome is taken to be shorter than a cell, so a lone marker can hold a locus.
CELL = 1.0


@dataclass(frozen=True)
class Layout:
    cross: Cross
    step: float  # the width of the bins that results are given in

    @cached_property
    def chromosomes(self) -> list[Chromosome]:
        return [_lengthened(one) for one in self.cross.chromosomes]

    @property
    def names(self) -> list[str]:
        return [one.name for one in self.chromosomes]

    @cached_property
    def starts(self) -> Floats:
        """Of each chromosome, and then the line's end."""
        return np.cumsum([0, *(np.ptp(one.positions) for one in self.chromosomes)])

    @property
    def bins(self) -> Floats:
        """Their edges. The last of a chromosome takes in any remainder of under half a step."""
        lengths = np.maximum(np.diff(self.starts) - self.step / 2, self.step / 2)
        inside = [
            at + np.arange(0, one, self.step) for at, one in zip(self.starts, lengths, strict=False)
        ]
        return np.concatenate([*inside, self.starts[-1:]])

    def chromosome_at(self, positions: Floats) -> Longs:
        return np.searchsorted(self.starts[1:-1], positions, "right")

    def on_map(self, positions: Floats, chromosomes: Longs) -> Floats:
        origins = np.array([one.positions[0] for one in self.chromosomes])
        return positions - self.starts[chromosomes] + origins[chromosomes]

    def probabilities(self, chromosome: int, on_map: Floats, individuals: Longs) -> Floats3:
        return markov.probabilities(
            self.cross, _of(self.chromosomes[chromosome], individuals), on_map
        )

    def expected_codes(self, trait: CrossTrait) -> Iterator[Floats3]:
        """Of each chromosome, by cell, effect and record. They are free of the fixed effects."""
        for at, chromosome in enumerate(self.chromosomes):
            grid = chromosome.grid(CELL)
            chances = self.probabilities(at, (grid[:-1] + grid[1:]) / 2, trait.individuals)
            yield trait.without_fixed(self.cross.coding.T @ chances)

    def line(self, individuals: Longs) -> Line:
        cross = self.cross
        own = [_of(one, individuals) for one in self.chromosomes]
        marker_at = self._on_line([one.positions for one in own])
        edges = np.append(self._on_line([one.grid(CELL)[:-1] for one in own]), self.starts[-1])
        from_left, from_right = (
            np.concatenate(side)
            for side in zip(*(markov.messages(cross, one) for one in own), strict=True)
        )
        from_right *= markov.shares(cross.genotypes)[:, None]
        return Line(
            edges=edges,
            chromosome=self.chromosome_at(edges[:-1]),
            marker=np.searchsorted(marker_at, edges[:-1], "right") - 1,
            marker_at=marker_at,
            morgans=np.concatenate([one.morgans for one in own]),
            calls=np.ascontiguousarray(np.concatenate([one.calls for one in own])),
            emissions=markov.emissions(cross),
            from_left=from_left,
            from_right=from_right,
        )

    def _on_line(self, positions: list[Floats]) -> Floats:
        return np.concatenate(
            [at + (own - own[0]) for at, own in zip(self.starts, positions, strict=False)]
        )


def _of(chromosome: Chromosome, individuals: Longs) -> Chromosome:
    return replace(chromosome, calls=chromosome.calls[:, individuals])


def _lengthened(chromosome: Chromosome) -> Chromosome:
    """A short one gains a marker without calls."""
    lacking = CELL - np.ptp(chromosome.positions)
    if lacking < 1e-6:
        return chromosome
    return replace(
        chromosome,
        markers=[*chromosome.markers, ""],
        positions=np.append(chromosome.positions, round(chromosome.positions[0] + CELL, 6)),
        morgans=np.append(chromosome.morgans, chromosome.morgans[-1] + lacking / 100),
        calls=np.pad(chromosome.calls, ((0, 1), (0, 0))),
    )
