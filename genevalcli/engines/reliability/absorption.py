"""The exchange of information between the rows of a table and the levels that they touch.

The slots are absorbed in turn. A level is absorbed into a row with the information that it has from
everywhere else, and rows that then touch the same levels are added. That is exact for whatever
those rows share, as with full sibs, repeated records or a dam's two effects. The way back gives
each absorbed level's error covariance, and so the row's message: what it adds to its information.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from genevalcli.compiled import Floats, Floats2, Indices, Longs
from genevalcli.engines.reliability import batches
from genevalcli.engines.reliability.rows import Slot, sorted_rows
from genevalcli.equations.system import System
from genevalcli.machine import in_parallel

# A batch ends where the rows have least in common, within these numbers of rows.
SHORTEST, LONGEST = 1500, 3000


@dataclass(frozen=True)
class Elimination:
    """One stage. Its matrices start with the `width` components that it absorbs."""

    term: int
    width: int
    size: int
    arrivals: Longs  # by entry of the stage before: its entry here, or -1 if it was absorbed
    # Where the root's entries join: by component, its place in each relative's slot.
    root_places: list[Longs]


@dataclass
class Batch:
    """Rows that stay in cache together. The lists have an item for each stage."""

    pattern: Indices
    values: Floats2 | None  # by column of the design and row
    root_entries: Floats2  # by relative and row of their stage
    sum_of: list[Indices]  # for each row of the stage before
    levels: list[Indices]
    messages: list[Floats2]


class Absorption:
    def __init__(self, system: System, slots: list[Slot]) -> None:
        self._relatives = [at for at, one in enumerate(slots) if one.root_entries is not None]
        self._lay_out(system, slots)
        model, order = system.model, sorted_rows(system.model, slots)
        # The last pattern has nothing observed, and serves the rows that are not records.
        whitening = np.pad(system.whitening, ((0, 1), (0, 0), (0, 0)))
        self._whitening = whitening.transpose(1, 2, 0)[:, self._traits].copy()
        pattern = np.append(model.residual.pattern, np.uint32(len(whitening) - 1))
        records = len(model.response) if self._traits else 0
        levels = np.array([slot.levels[order] for slot in slots]).view(np.uint32)
        # For each row, the number of stages in which it stands apart from the row before.
        apart = np.zeros(len(order), np.int8)
        for stage, own in enumerate(levels, 1):
            apart[1:][own[1:] != own[:-1]] = stage

        def batch(span: tuple[int, int]) -> Batch:
            rows = order[slice(*span)]
            record = np.where(rows < records, rows, -1)
            stands = np.append(len(slots), apart[span[0] + 1 : span[1]])
            entries = [one.root_entries[rows] for one in slots if one.root_entries is not None]
            return self._batch(entries, record, pattern[record], levels[:, slice(*span)], stands)

        self.batches = in_parallel(batch, pairwise(_cuts(apart)))

    def _lay_out(self, system: System, slots: list[Slot]) -> None:
        widths = [system.model.terms[slot.term].width for slot in slots]
        owned = np.split(np.arange(sum(widths)), np.cumsum(widths)[:-1])
        before = np.concatenate(
            [[], *(own for own, one in zip(owned, slots, strict=True) if one.columns)]
        )
        self._size = len(before)

        # Columns of the design with the same trait and values act as one.
        loadings: dict[tuple[int, int], Floats] = {}
        self._values, self._traits = [], []
        for slot, own in zip(slots, owned, strict=True):
            for one in slot.columns:
                key = (one.trait, id(one.values))
                if key not in loadings:
                    loadings[key] = np.zeros(len(before))
                    self._values.append(one.values)
                    self._traits.append(one.trait)
                loadings[key][np.isin(before, own)] += system.loadings[slot.term][one.component]
        self._loadings = np.array(list(loadings.values())).T

        self.stages = []
        for at, slot in enumerate(slots):
            born = [owned[one] for one in self._relatives] if [at] == self._relatives[:1] else []
            held = np.unique(np.concatenate([before[before >= owned[at][0]], owned[at], *born]))
            place = np.searchsorted(held, before)
            i, j = np.tril_indices(len(before))
            arrivals = np.where(before[j] < held[0], -1, place[i] * (place[i] + 1) // 2 + place[j])
            places = [np.searchsorted(held, same) for same in zip(*born, strict=True)]
            self.stages.append(Elimination(slot.term, widths[at], len(held), arrivals, places))
            before = held

    def _batch(
        self,
        entries: list[Floats],
        records: Longs,
        pattern: Indices,
        levels: np.ndarray,
        apart: Longs,
    ) -> Batch:
        values = None
        if any(one is not None for one in self._values):
            ones = np.ones(len(records))
            values = np.array([ones if one is None else one[records] for one in self._values])
        batch = Batch(pattern, values, np.zeros((0, 0)), [], [], [])
        before = np.arange(len(records))
        for at, stage in enumerate(self.stages):
            first = apart > at
            number = np.cumsum(first, dtype=np.uint32) - np.uint32(1)
            batch.sum_of.append(number[before])
            before = np.flatnonzero(first)
            batch.levels.append(levels[at, before])
            batch.messages.append(np.zeros((batches.entries(stage.width), len(before))))
            if stage.root_places:
                batch.root_entries = np.array([np.bincount(number, one) for one in entries])
        return batch

    def start_from(self, term: int, variances: Floats) -> None:
        """Let the rows that hold a term's parents send each level its prior."""
        for at, stage in enumerate(self.stages):
            for batch in self.batches if stage.root_places and stage.term == term else ():
                prior = (batch.root_entries[0] != 0) / variances.take(batch.levels[at], mode="clip")
                batch.messages[at][batches.diagonal(stage.width)] = prior

    def messages(self) -> Iterator[tuple[int, Indices, Floats2]]:
        """With the term and the levels that they go to."""
        for batch in self.batches:
            for stage, levels, sent in zip(self.stages, batch.levels, batch.messages, strict=True):
                yield stage.term, levels, sent

    def renew(self, totals: dict[int, Floats2]) -> None:
        """New messages, given each term's information by level, of which the old ones are part."""
        in_parallel(lambda batch: self._renew(batch, totals), self.batches)

    def _renew(self, batch: Batch, totals: dict[int, Floats2]) -> None:
        steps = list(zip(self.stages, batch.sum_of, batch.levels, batch.messages, strict=True))
        matrices = [self._from_records(batch)]
        for stage, sum_of, levels, elsewhere in steps:
            own = np.zeros((batches.entries(stage.size), len(levels)))
            batches.transfer(matrices[-1], own, stage.arrivals, sum_of, True)
            for places in stage.root_places:
                batches.add_squares(own, batch.root_entries[None], places)
            batches.exchange(elsewhere, totals[stage.term], levels, False)
            own[: len(elsewhere)] += elsewhere
            batches.eliminate(own, stage.size, stage.width)
            matrices.append(own)
        for stage, sum_of, _, message in steps[::-1]:
            own = matrices.pop()
            batches.restore(own, stage.size, stage.width)
            np.subtract(batches.inverted(own[: len(message)], stage.width), message, out=message)
            if len(matrices) > 1:
                batches.transfer(matrices[-1], own, stage.arrivals, sum_of, False)

    def _from_records(self, batch: Batch) -> Floats2:
        information = np.zeros((batches.entries(self._size), len(batch.pattern)))
        if self._size:
            whitened = self._whitening.take(batch.pattern, axis=2)
            if batch.values is not None:
                whitened *= batch.values
            batches.add_squares(information, self._loadings @ whitened, np.arange(self._size))
        return information


def _cuts(apart: np.ndarray) -> list[int]:
    cuts = [0]
    while cuts[-1] + LONGEST < len(apart):
        start = cuts[-1] + SHORTEST
        cuts.append(start + int(apart[start : cuts[-1] + LONGEST].argmax()))
    return [*cuts, len(apart)]
