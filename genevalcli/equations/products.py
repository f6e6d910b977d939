"""C times a vector, one strip at a time, straight from the records and the pedigree."""

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3, Indices, Longs2, helper, kernel
from genevalcli.equations.strips import (
    COMPONENT,
    LANE,
    LANES,
    LEVEL,
    OWN,
    OWN_STOP,
    ROW,
    ROW_STOP,
    RUN,
    SHARED,
    SLOT,
    SPARE,
    SPARE_STOP,
    START,
    TERM,
    TRAIT,
    VALUES,
    WIDTH,
    Data,
    Strip,
)
from genevalcli.model.relationship import SparseRows


@helper
def written_level(level: int, shared: int, spare: int) -> int:
    """Where a strip adds to a level. Unsigned, like all that index the hottest loops."""
    return np.uint64(level + spare if level < shared else level)


@helper
def _gather(entries: Floats, levels: Indices, width: int, values: Floats, cells: Floats) -> None:
    for at in range(len(levels)):
        cells[at] += values[at] * entries[levels[at] * np.uint64(width)]


@helper
def _add_records(
    data: Data,
    strip: Strip,
    precisions: Floats3,
    response: Floats2,
    effects: Floats,
    out: Floats,
    work: Floats2,
    targets: Indices,
) -> float:
    traits, terms, energy = precisions.shape[1], strip.terms, 0.0
    for first in range(strip.first, strip.stop, RUN):
        stop = min(first + RUN, strip.stop)
        count = stop - first
        for trait in range(traits):
            fitted, weighed, records = work[trait], work[traits + trait], data.order[first:stop]
            for at in range(count):
                fitted[at] = response[records[at], trait] if len(response) else 0.0
                weighed[at] = 0.0
        for index in range(0 if len(response) else len(data.columns)):
            column = data.columns[index]
            width, cells = terms[column[TERM], WIDTH], work[column[TRAIT]]
            entries = effects[terms[column[TERM], START] + column[COMPONENT] :]
            values = work[-1] if column[VALUES] < 0 else data.values[column[VALUES]][first:stop]
            if column[SLOT] < 0:
                effect = entries[column[LEVEL] * width]
                for at in range(count):
                    cells[at] += values[at] * effect
            else:
                _gather(entries, data.slots[column[SLOT]][first:stop], width, values, cells)

        patterns = data.pattern[first:stop]
        for trait in range(traits):
            fitted, weighed = work[trait], work[traits + trait]
            for other in range(traits):
                cells, weights = work[other], precisions[:, trait, other]
                for at in range(count):
                    weighed[at] += weights[patterns[at]] * cells[at]
            for at in range(count):
                energy += fitted[at] * weighed[at]

        prepared = -1
        for index in range(len(data.columns)):
            column = data.columns[index]
            term, cells = terms[column[TERM]], work[traits + column[TRAIT]]
            width, shared, spare, lane = term[WIDTH], term[SHARED], term[SPARE], term[LANE]
            entries = out[term[START] + column[COMPONENT] :]
            values = work[-1] if column[VALUES] < 0 else data.values[column[VALUES]][first:stop]
            if column[SLOT] < 0:
                total = 0.0
                for at in range(count):
                    total += values[at] * cells[at]
                entries[(spare + column[LEVEL]) * width] += total
                continue
            if column[SLOT] != prepared:
                prepared = column[SLOT]
                levels = data.slots[prepared][first:stop]
                for at in range(count):
                    moved = spare + (at & (LANES - 1)) * lane
                    targets[at] = written_level(levels[at], shared, moved) * np.uint64(width)
            for at in range(count):
                entries[targets[at]] += values[at] * cells[at]
    return energy


@helper
def _unload(loading: Floats2, entries: Floats, width: int, kept: Floats) -> None:
    """Λ' times each level's block, in place."""
    for level in range(len(entries) // width):
        for row in range(width):
            kept[row] = entries[np.uint64(level * width + row)]
        for column in range(width):
            total = 0.0
            for row in range(width):
                total += loading[row, column] * kept[row]
            entries[np.uint64(level * width + column)] = total


@helper
def _add_rows(roots: SparseRows, term: Longs2, vector: Floats, out: Floats, taken: int) -> float:
    """F'F times up to three components, which is as many as stay in registers."""
    starts, columns, values = roots
    width, shared, spare = np.uint64(term[WIDTH]), term[SHARED], term[SPARE]
    one, two, energy = np.uint64(1), np.uint64(2), 0.0
    for row in range(np.uint64(term[ROW]), np.uint64(term[ROW_STOP])):
        first, stop = np.uint64(starts[row]), np.uint64(starts[row + one])
        a = b = c = 0.0
        at = first
        # The second test is never false. It keeps the compiler from unrolling a loop of three.
        while at < stop and values[at] != np.inf:
            source = columns[at] * width
            a += values[at] * vector[source]
            if taken > 1:
                b += values[at] * vector[source + one]
            if taken > 2:
                c += values[at] * vector[source + two]
            at += one
        energy += a * a + b * b + c * c
        at = first
        while at < stop and values[at] != np.inf:
            value = values[at]
            target = written_level(columns[at], shared, spare) * width
            out[target] += value * a
            if taken > 1:
                out[target + one] += value * b
            if taken > 2:
                out[target + two] += value * c
            at += one
    return energy


@kernel
def add_product(
    data: Data,
    roots: SparseRows,
    strip: Strip,
    precisions: Floats3,
    loadings: Floats3,
    response: Floats2,
    vector: Floats,
    effects: Floats,
    out: Floats,
) -> float:
    """Put the strip's share of Cw in `out`, which starts at zero, and return its share of w'Cw.

    `effects` is Λw. If there is a `response`, it is the right side that is made instead.
    """
    work = np.zeros((2 * precisions.shape[1] + 1, RUN))
    kept = np.zeros(loadings.shape[1])
    for at in range(RUN):
        work[-1, at] = 1.0
    targets = np.zeros(RUN, np.uint32)
    energy = _add_records(data, strip, precisions, response, effects, out, work, targets)
    for index in range(len(strip.terms)):
        term, loading = strip.terms[index], loadings[index]
        start, width = term[START], term[WIDTH]
        for first, stop in ((term[OWN], term[OWN_STOP]), (term[SPARE], term[SPARE_STOP])):
            entries = out[start + first * width : start + stop * width]
            if width == 1:
                _unload(loading, entries, 1, kept)
            elif width == 3:
                _unload(loading, entries, 3, kept)
            else:
                _unload(loading, entries, width, kept)
        for component in range(0, 0 if len(response) else width, 3):
            source, target = vector[start + component :], out[start + component :]
            if width == 1:
                energy += _add_rows(roots, term, source, target, 1)
            else:
                energy += _add_rows(roots, term, source, target, width - component)
    return energy


@helper
def fold_spare(entries: Floats, term: Longs2, size: int) -> None:
    """Move a strip's sums from spare levels to the shared ones. Each has `size` numbers."""
    for first in range(term[SPARE], term[SPARE_STOP], max(term[SHARED], 1)):
        spare = entries[first * size : (first + term[SHARED]) * size]
        for at in range(len(spare)):
            entries[at] += spare[at]
            spare[at] = 0.0


@kernel
def fold(terms: Longs2, out: Floats) -> None:
    """For rows of strips' tables of terms."""
    for index in range(len(terms)):
        fold_spare(out[terms[index, START] :], terms[index], terms[index, WIDTH])
