"""Stretches of the genome, and how much the genotyped animals' values in each one vary."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats2, Longs
from genevalcli.config.markers import MarkerSettings
from genevalcli.errors import SettingError
from genevalcli.genomic.markers import Markers
from genevalcli.io.labels import encode_sorted
from genevalcli.io.lookalikes import matching
from genevalcli.io.output import with_gaps

MEGABASE = 1_000_000
# By default, where positions are too small to be base pairs.
MARKERS_PER_WINDOW = 20


@dataclass(frozen=True)
class Windows:
    members: list[Longs]
    labels: pa.Table

    def table(self, markers: Markers, effects: Floats2, traits: list[str]) -> pa.Table:
        variances = np.array(
            [markers.of_markers(own).times(effects[own]).var(axis=0) for own in self.members]
        )
        totals = variances.sum(axis=0)
        shares = variances / np.where(totals > 0, totals, np.nan)
        return pa.concat_tables(
            self.labels.append_column("trait", pa.repeat(trait, len(variance)))
            .append_column("variance", with_gaps(variance))
            .append_column("share", with_gaps(share))
            for trait, variance, share in zip(traits, variances.T, shares.T, strict=True)
        )


def planned_windows(table: pa.Table, settings: MarkerSettings) -> Windows | None:
    """They do not overlap. Markers without a place are in none, unless no marker has a place."""
    length, count = settings.window_mb, settings.window_markers
    if length and count:
        raise SettingError(("markers",), "give `window_mb` or `window_markers`, and not both.")
    names = table["chromosome"].combine_chunks().fill_null("0")
    chromosomes, _ = encode_sorted(names)
    positions = table["position"].cast(pa.float64()).fill_null(0).to_numpy()
    placed = np.flatnonzero(~matching(names, "0") & (positions > 0))  # As PLINK has it.
    if not len(placed):
        if length:
            raise SettingError(
                ("markers", "window_mb"),
                "no marker has a chromosome and a position. Give `genotypes` a `map`, or use "
                "`window_markers`, which then follows the order of the file.",
            )
        if not count:
            return None
        order, chromosomes = np.arange(len(table)), np.zeros(len(table), np.int64)
    else:
        keys = table["marker"].to_numpy().astype(str), positions, chromosomes
        order = placed[np.lexsort([key[placed] for key in keys])]
    chromosome = chromosomes[order]
    if length or (not count and positions.max() >= MEGABASE):
        window = np.ceil(positions[order] / ((length or 1) * MEGABASE))
    else:
        along = np.arange(len(order)) - np.searchsorted(chromosome, chromosome)
        window = along // (count or MARKERS_PER_WINDOW)
    starts = 1 + np.flatnonzero((np.diff(window) != 0) | (np.diff(chromosome) != 0))
    first, last = (
        table.take(order[np.append(0, starts)]),
        table.take(order[np.append(starts, 0) - 1]),
    )
    labels = {
        "chromosome": first["chromosome"],
        "start": first["position"],
        "end": last["position"],
        "first_marker": first["marker"],
        "last_marker": last["marker"],
        "markers": np.diff(starts, prepend=0, append=len(order)),
    }
    return Windows(np.split(order, starts), pa.table(labels))
