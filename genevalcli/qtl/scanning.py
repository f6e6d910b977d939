"""The scan of each trait along the genome, and its tables."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa

from genevalcli.checkpoints import Checkpoints
from genevalcli.compiled import Floats, Floats2, Floats3, Longs
from genevalcli.config.qtl import QtlSettings
from genevalcli.io.output import with_gaps
from genevalcli.qtl.cross import Cross, CrossTrait
from genevalcli.qtl.haley_knott import HaleyKnott
from genevalcli.qtl.intervals import LOD_DROPS, bayes_interval, lod_interval
from genevalcli.qtl.markov import probabilities
from genevalcli.qtl.permutations import p_values, permuted_maxima, threshold

TABLES = ("qtl_scan", "qtl_peaks", "qtl_thresholds", "qtl_permutations")
LEVELS = (0.1, 0.05, 0.01)


class Scanner(Protocol):
    """Of one trait, made from the probabilities of its records' genotypes."""

    def profile(self) -> tuple[Floats, Floats2]:
        """By position: the LOD, and the effects."""

    def highest(self, residuals: Floats2) -> Floats:
        """The highest LOD for each row, taken in the place of the trait's residuals."""

    def errors(self, position: int) -> Floats:
        """Of the effects there."""


@dataclass(frozen=True)
class Genome:
    """The positions that are scanned, with the chromosomes end to end."""

    cross: Cross
    positions: Floats
    spans: list[slice]  # by chromosome
    of_markers: Longs  # the place of each among the positions

    @classmethod
    def of(cls, cross: Cross, step: float) -> "Genome":
        grids = [one.grid(step) for one in cross.chromosomes]
        starts = np.cumsum([0, *map(len, grids)])
        places = [
            start + np.searchsorted(grid, one.positions)
            for start, grid, one in zip(starts, grids, cross.chromosomes, strict=False)
        ]
        spans = [slice(*ends) for ends in pairwise(starts)]
        return cls(cross, np.concatenate(grids), spans, np.concatenate(places))

    def probabilities(self) -> Floats3:
        cross = self.cross
        found = np.empty((len(self.positions), cross.genotypes, len(cross.ids)))
        for chromosome, span in zip(cross.chromosomes, self.spans, strict=True):
            found[span] = probabilities(cross, chromosome, self.positions[span])
        return found

    def rows(self) -> tuple[Longs, pa.Array, pa.Array]:
        """A row for each marker and each position between: its place, chromosome and marker."""
        chromosomes = self.cross.chromosomes
        between = np.setdiff1d(np.arange(len(self.positions)), self.of_markers)
        places = np.concatenate([self.of_markers, between])
        markers = [name for one in chromosomes for name in one.markers] + [None] * len(between)
        order = np.argsort(places, kind="stable")
        owners = np.searchsorted([span.stop for span in self.spans], places[order], "right")
        names = pa.array([one.name for one in chromosomes])
        return places[order], names.take(owners), pa.array(markers).take(order)


def scan_tables(
    genome: Genome,
    chances: Floats3,
    strata: list[Longs],
    settings: QtlSettings,
    checkpoints: Checkpoints,
) -> dict[str, pa.Table]:
    """`chances` are the genome's probabilities, and `strata` are by trait and record."""
    cross, parts = genome.cross, []
    places, chromosomes, markers = genome.rows()
    for at, trait in enumerate(cross.traits):
        scanner = _kind(settings)(chances.take(trait.individuals, axis=2), cross.coding, trait)
        lods, effects = scanner.profile()
        shuffles = strata[at], settings.permutations, settings.seed
        maxima = permuted_maxima(scanner.highest, trait, *shuffles, checkpoints, f"trait {at}")
        scan = {
            "chromosome": chromosomes,
            "position": genome.positions[places],
            "lod": lods[places],
            "marker": markers,
            **dict(zip(cross.effects, map(with_gaps, effects[places].T), strict=True)),
        }
        levels = sorted({*LEVELS, settings.significance}, reverse=True)
        limits = np.array([threshold(maxima, one) for one in levels])
        own = [
            scan,
            _peaks(genome, trait, scanner, lods, effects, maxima, settings),
            {"significance": levels, "lod": with_gaps(limits)},
            {"permutation": 1 + np.arange(len(maxima)), "lod": maxima},
        ]
        tables = map(pa.table, own)
        parts.append(
            [one.append_column("trait", pa.repeat(trait.name, len(one))) for one in tables]
        )
        del scanner
    return dict(zip(TABLES, map(pa.concat_tables, zip(*parts, strict=True)), strict=True))


def _kind(settings: QtlSettings) -> Callable[[Floats3, Floats2, CrossTrait], Scanner]:
    if settings.algorithm == "haley-knott":
        return HaleyKnott
    from genevalcli.qtl.mixture import Mixture

    return Mixture


def lod_drop(cross: Cross, settings: QtlSettings) -> float:
    return settings.lod_drop or LOD_DROPS[cross.genotypes]


def _peaks(
    genome: Genome,
    trait: CrossTrait,
    scanner: Scanner,
    lods: Floats,
    effects: Floats2,
    maxima: Floats,
    settings: QtlSettings,
) -> dict[str, object]:
    """The highest position of each chromosome."""
    cross, positions = genome.cross, genome.positions
    peaks = np.array([span.start + lods[span].argmax() for span in genome.spans])
    drop, chance = lod_drop(cross, settings), p_values(lods[peaks], maxima)
    ends = [
        lod_interval(positions[span], lods[span], drop)
        + bayes_interval(positions[span], lods[span], settings.interval)
        for span in genome.spans
    ]
    columns = {
        "chromosome": [one.name for one in cross.chromosomes],
        "position": positions[peaks],
        "lod": lods[peaks],
        "p_value": with_gaps(chance),
        "significant": pa.array(chance <= settings.significance, mask=np.isnan(chance)),
        "nearest_marker": [
            one.markers[np.abs(one.positions - positions[peak]).argmin()]
            for one, peak in zip(cross.chromosomes, peaks, strict=True)
        ],
    }
    names = ("lod_lower", "lod_upper", "bayes_lower", "bayes_upper")
    columns |= zip(names, np.round(np.transpose(ends), 7), strict=True)
    errors = np.array([scanner.errors(peak) for peak in peaks])
    for name, values, error in zip(cross.effects, effects[peaks].T, errors.T, strict=True):
        columns |= {name: with_gaps(values), f"se_{name}": with_gaps(error)}
    return columns | {"variance_explained": 1 - 10 ** (-2 * lods[peaks] / len(trait.response))}
