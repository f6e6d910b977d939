"""C times a vector, one strip at a time, straight from the records and the pedigree."""

import numpy as np

from genevalcli.compiled import (
    Floats,
    Floats2,
    Floats3,
    Indices,
    Longs,
    Longs2,
    helper,
    inner,
    kernel,
)
from genevalcli.compiler import prefetch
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
    TRIO,
    VALUES,
    WIDTH,
    Data,
    Strip,
)
from genevalcli.model.relationship import SparseRows

# The parents of the row so far ahead are fetched from memory meanwhile.
AHEAD = 16
# The usual widths get loops of their own. As plain literals, each would compile its helpers anew.
ONE, THREE = np.int64(1), np.int64(3)


@helper
def written_level(level: int, shared: int, spare: int) -> int:
    """Where a strip adds to a level. Unsigned, like all that index the hottest loops."""
    return np.uint64(level + spare if level < shared else level)


@helper
def _gather(entries: Floats, levels: Indices, width: int, values: Floats, cells: Floats) -> None:
    for at in range(len(levels)):
        cells[at] += values[at] * entries[levels[at] * np.uint64(width)]


@helper
def _weigh(precisions: Floats3, patterns: Indices, work: Floats2, traits: int) -> float:
    """R⁻¹ times the first rows of `work`, into the next."""
    energy = 0.0
    for at in range(len(patterns)):
        pattern = patterns[at]
        for trait in range(traits):
            total = 0.0
            for other in range(traits):
                total += precisions[pattern, trait, other] * work[other, at]
            work[traits + trait, at] = total
            energy += total * work[trait, at]
    return energy


@inner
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
            fitted, records = work[trait], data.order[first:stop]
            for at in range(count):
                fitted[at] = response[records[at], trait] if len(response) else 0.0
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
        if traits == 1:
            energy += _weigh(precisions, patterns, work, ONE)
        elif traits == 3:
            energy += _weigh(precisions, patterns, work, THREE)
        else:
            energy += _weigh(precisions, patterns, work, traits)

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


@inner
def _add_row(
    roots: SparseRows, first: int, length: int, term: Longs, vector: Floats, out: Floats
) -> float:
    _, columns, values = roots
    energy, width, shared, spare = 0.0, term[WIDTH], term[SHARED], term[SPARE]
    for component in range(np.uint64(width)):
        total = 0.0
        for entry in range(length):
            at = np.uint64(first + entry)
            total += values[at] * vector[columns[at] * np.uint64(width) + component]
        energy += total * total
        for entry in range(length):
            at = np.uint64(first + entry)
            level = written_level(columns[at], shared, spare)
            out[level * np.uint64(width) + component] += values[at] * total
    return energy


@helper
def _add_trio(
    roots: SparseRows, at: int, shared: int, spare: int, vector: Floats, out: Floats, width: int
) -> float:
    """As `_add_row`, for an animal and its two parents, which is nearly all the work."""
    _, columns, values = roots
    second, third, size = at + np.uint64(1), at + np.uint64(2), np.uint64(width)
    a, b, c = columns[at], columns[second], columns[third]
    x, y, z = values[at], values[second], values[third]
    to_a, to_b = written_level(a, shared, spare) * size, written_level(b, shared, spare) * size
    to_c, energy = written_level(c, shared, spare) * size, 0.0
    for part in range(size):
        total = x * vector[a * size + part] + y * vector[b * size + part]
        total += z * vector[c * size + part]
        out[to_a + part] += x * total
        out[to_b + part] += y * total
        out[to_c + part] += z * total
        energy += total * total
    return energy


@helper
def _add_rows(roots: SparseRows, term: Longs, vector: Floats, out: Floats, width: int) -> float:
    """F'F times the vector."""
    starts, energy, shared, spare = roots.starts[term[ROW] :], 0.0, term[SHARED], term[SPARE]
    last = len(roots.columns) - 1
    for row in range(term[ROW_STOP] - term[ROW]):
        first = np.int64(starts[row])
        length = starts[row + 1] - first
        if length == TRIO:
            for entry in range(1, TRIO):  # Sires, above all, lie anywhere.
                parent = roots.columns[np.uint64(min(first + TRIO * AHEAD + entry, last))]
                prefetch(vector, parent * np.uint64(width))
                prefetch(out, written_level(parent, shared, spare) * np.uint64(width))
            energy += _add_trio(roots, np.uint64(first), shared, spare, vector, out, width)
        elif length == 1:
            source = roots.columns[first] * np.uint64(width)
            target = written_level(roots.columns[first], shared, spare) * np.uint64(width)
            for part in range(np.uint64(width)):
                image = roots.values[first] ** 2 * vector[source + part]
                out[target + part] += image
                energy += image * vector[source + part]
        else:
            energy += _add_row(roots, first, length, term, vector, out)
    return energy


@helper
def _finish(
    roots: SparseRows,
    rooted: bool,
    term: Longs,
    loading: Floats2,
    vector: Floats,
    out: Floats,
    kept: Floats,
    width: int,
) -> float:
    for first, stop in ((term[OWN], term[OWN_STOP]), (term[SPARE], term[SPARE_STOP])):
        _unload(loading, out[first * width : stop * width], width, kept)
    return _add_rows(roots, term, vector, out, width) if rooted else 0.0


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
    work = np.zeros((2 * precisions.shape[1] + 1, RUN + 24))  # Rows 4 kB apart would collide.
    kept = np.zeros(loadings.shape[1])
    for at in range(RUN):
        work[-1, at] = 1.0
    targets = np.zeros(RUN, np.uint32)
    energy = _add_records(data, strip, precisions, response, effects, out, work, targets)
    for index in range(len(strip.terms)):
        term, loading = strip.terms[index], loadings[index]
        start, width = term[START], term[WIDTH]
        rooted = not len(response)
        if width == 1:
            energy += _finish(roots, rooted, term, loading, vector[start:], out[start:], kept, ONE)
        elif width == 3:
            energy += _finish(
                roots, rooted, term, loading, vector[start:], out[start:], kept, THREE
            )
        else:
            energy += _finish(
                roots, rooted, term, loading, vector[start:], out[start:], kept, width
            )
    return energy


@helper
def fold_spare(entries: Floats, term: Longs, size: int) -> None:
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
