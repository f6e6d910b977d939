"""A new release of breeding values against the one before."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from genevalcli.compiled import Floats, Longs
from genevalcli.errors import InputError, check_number, counted, suggestion
from genevalcli.io.files import home_expanded
from genevalcli.io.output import RECORD, unconverged_folder, with_gaps
from genevalcli.io.table import match_name
from genevalcli.jobs import thread_limit
from genevalcli.machine import in_parallel
from genevalcli.releases.limits import Limits, Row
from genevalcli.releases.movement import Movement, drift, roughness
from genevalcli.releases.published import Published
from genevalcli.releases.reading import Component, Matched, Release
from genevalcli.releases.summary import summary
from genevalcli.results.findings import Findings, publishing
from genevalcli.results.finished import VALUES, FinishedRun, RunLike

TABLES = ("comparison", "moved_animals", "new_and_gone")
# The chance that any animal is listed as moved, among all, when nothing is wrong.
FALSE_ALARM = 0.05
FEWEST = 3
# A change in the ratios of variances that is worth a word.
NOTABLE_DRIFT = 0.01
_TEXT, _NUMBER, _COUNT = pa.string(), pa.float64(), pa.int64()
_MEASURES = (
    "correlation", "regression", "base_change", "declared_base_change", "genetic_sd",
    "top_overlap", "bottom_overlap", "reliability_change", "movement",
)  # fmt: skip
COLUMNS = pa.schema(
    {"trait": _TEXT, "animals": _COUNT} | dict.fromkeys(_MEASURES, _NUMBER) | {"moved": _COUNT}
)
MOVED = pa.schema(
    {"animal": _TEXT, "trait": _TEXT}
    | dict.fromkeys(["old", "new", "expected", "sd", "z", "rel_old", "rel_new"], _NUMBER)
    | {"other_parents": pa.bool_()}
)


def compare(
    old: RunLike,
    new: RunLike,
    *,
    traits: Sequence[str] = (),
    top: int = 100,
    min_correlation: float | None = None,
    max_regression_error: float | None = None,
    max_base_change: float | None = None,
    min_top_overlap: float | None = None,
    max_moved: int | None = None,
    max_gone: int | None = None,
    max_records_lost: float | None = None,
    output: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> Findings:
    """Compare two evaluations of one population, as `geneval compare` does.

    Each is a results folder, what `run` returned, or a file or DataFrame of breeding values.
    The result has the tables `comparison`, `moved_animals` and `new_and_gone`. With limits,
    `run["passed"]` says whether the new release keeps them, and `run["broken"]` why not.
    """
    limits = Limits(
        min_correlation, max_regression_error, max_base_change, min_top_overlap, max_moved,
        max_gone, max_records_lost,
    )  # fmt: skip
    check_number("--top", top, 1, whole=True)
    runs = FinishedRun.open(old, "the old release"), FinishedRun.open(new, "the new release")
    folder = None if output is None else home_expanded(output)
    with thread_limit(threads), publishing("compare", folder, TABLES, ()) as publish:
        before, after = in_parallel(Release.read, runs)
        matched, names = Matched.of(before, after), _names(before, after, traits)
        cut = -ndtri(FALSE_ALARM / 2 / (len(matched.old_rows) * len(names)))
        found = in_parallel(lambda name: _Compared(before, after, matched, name, top, cut), names)
        rows, bounded = [one.row for one in found], [one.name for one in found if one.bounded]
        failures = list(_failures(*runs))
        for one in found:
            for published in Published.of(before, after, matched, one.name):
                rows += _published_rows(published, one.row, top)
                failures += published.changes(before, after)
        moved = pa.concat_tables([one.moved for one in found])
        changes = ["new", "gone"], [len(matched.added), len(matched.gone)]
        tables = {
            "comparison": pa.Table.from_pylist(rows, COLUMNS),
            "moved_animals": moved.take(np.argsort(-np.abs(moved["z"].to_numpy()), kind="stable")),
            "new_and_gone": pa.table(
                {
                    "animal": pa.concat_arrays([matched.added, matched.gone]),
                    "change": pa.concat_arrays(list(map(pa.repeat, *changes))),
                }
            ),
        }
        counts = {"common": len(matched.old_rows), **dict(zip(*changes, strict=True))}
        counts["moved"] = len(moved["animal"].unique())
        lost = counts["gone"] + len(np.unique(np.concatenate([one.lost for one in found])))
        broken = list(limits.broken(rows, counts["moved"], lost, bounded))
        if limits.given:
            broken += [*failures, *limits.too_much_lost(_information(before, after, found))]
        record: dict[str, Any] = {
            "converged": True,
            "old": runs[0].name,
            "new": runs[1].name,
            "counts": counts,
            "top": min(top, _most_on_top(counts["common"])),
            "z_limit": float(cut),
            "limits": limits.given,
            "passed": not broken if limits.given else None,
            "broken": broken,
            "warnings": [*failures, *matched.warnings, *_warnings(before, after, found)],
        }
        return publish(tables, record, summary(tables, record))


class _Compared:
    """One component. Where too few animals have it in both releases, its measures are None."""

    def __init__(
        self, old: Release, new: Release, matched: Matched, name: str, top: int, cut: float
    ) -> None:
        before, after = old.component(name, matched.old_rows), new.component(name, matched.new_rows)
        had, has = ~np.isnan(before.values), ~np.isnan(after.values)
        both = np.flatnonzero(had & has)
        self.name, self.lost, self.bounded = name, np.flatnonzero(had & ~has), False
        self.row: Row = dict.fromkeys(COLUMNS.names) | {"trait": name, "animals": len(both)}
        self.moved, self.reliabilities = MOVED.empty_table(), (np.nan, np.nan)
        if len(both) < FEWEST:
            return
        if len(both) < len(had):
            before, after = _among(before, both), _among(after, both)
        movement = Movement.of(before, after, roughness(old, new), drift(old, new))
        (intercept, slope), self.bounded = movement.lines[0], movement.bounded
        gaps = after.values - intercept - slope * before.values
        far = np.flatnonzero(np.abs(gaps) > cut * movement.spreads)
        expected = movement.expected(before.values[far], after.values[far])
        scores = (after.values[far] - expected) / movement.spreads[far]
        far, expected, scores = (one[np.abs(scores) > cut] for one in (far, expected, scores))

        self.reliabilities = before.reliabilities.mean(), after.reliabilities.mean()
        measures = _agreement(before.values, after.values, top) | {
            "declared_base_change": before.shift - after.shift,
            "genetic_sd": np.sqrt(after.variance if after.variance >= 0 else before.variance),
            "reliability_change": self.reliabilities[1] - self.reliabilities[0],
        }
        if not movement.bounded:
            measures["movement"] = np.linalg.norm(gaps) / np.linalg.norm(movement.spreads)
        self.row |= _finite(measures)
        self.row["moved"] = len(far)

        numbers = [before.values[far], after.values[far], expected, movement.spreads[far], scores]
        numbers += [before.reliabilities[far], after.reliabilities[far]]
        parents = matched.other_parents(old, new, both[far])
        columns = [new.ids.take(matched.new_rows[both[far]]), pa.repeat(name, len(far))]
        columns += map(with_gaps, numbers)
        columns.append(pa.nulls(len(far), pa.bool_()) if parents is None else pa.array(parents))
        self.moved = pa.table(columns, schema=MOVED)


def _agreement(old: Floats, new: Floats, top: int) -> Row:
    measures: Row = {"base_change": np.mean(new - old)}
    if np.ptp(old) > 0 and np.ptp(new) > 0:
        top, products = min(top, _most_on_top(len(old))), np.cov(old, new)
        measures |= {
            "correlation": min(products[0, 1] / np.sqrt(np.diag(products).prod()), 1),
            "regression": products[0, 1] / products[0, 0],
            "top_overlap": _overlap(old, new, top),
            "bottom_overlap": _overlap(-old, -new, top),
        }
    return measures


def _finite(measures: Row) -> Row:
    return {key: float(one) for key, one in measures.items() if np.isfinite(one)}


def _published_rows(published: Published, component: Row, top: int) -> Iterator[Row]:
    """Its animals move with the component's, so they are not counted again."""
    both = ~np.isnan(published.old + published.new)
    if both.sum() >= FEWEST:
        measures = _agreement(published.old[both], published.new[both], top)
        measures["genetic_sd"] = abs(published.slopes[1]) * (component["genetic_sd"] or np.nan)
        labels = {"trait": published.column, "animals": int(both.sum())}
        yield dict.fromkeys(COLUMNS.names) | labels | _finite(measures)


def _information(
    old: Release, new: Release, found: list[_Compared]
) -> dict[str, tuple[float, float]]:
    """How much each release knew: each trait's records or, in a lone table, the reliabilities."""
    before, after = (one.run.record.get("counts", {}).get("observations") for one in (old, new))
    if not (before and after):
        return {f"mean reliability of {one.name}": one.reliabilities for one in found}
    return {
        f"number of records of {name}": (count, after[same])
        for name, count in before.items()
        if (same := match_name(name, after))
    }


def _among(one: Component, rows: Longs) -> Component:
    return replace(
        one, values=one.values[rows], errors=one.errors[rows], reliabilities=one.reliabilities[rows]
    )


def _most_on_top(animals: int) -> int:
    return max(1, animals // 10)


def _overlap(old: Floats, new: Floats, top: int) -> float:
    """Animals that tie with the last one are all in."""
    first, second = (one >= np.partition(one, -top)[-top] - 1e-9 * one.std() for one in (old, new))
    return float((first & second).sum() / max(first.sum(), second.sum()))


def _names(old: Release, new: Release, wanted: Sequence[str]) -> list[str]:
    """A component that only the old release has is a loss, which no limit may overlook."""
    known = [*new.names, *(one for one in old.names if not match_name(one, new.names))]
    for name in wanted:
        if not match_name(name, known):
            raise InputError(f"--trait {name}: neither release has it. {suggestion(name, known)}")
    if not any(match_name(one, old.names) for one in new.names):
        raise InputError(
            f"{old.run.name} has {', '.join(old.names)}, and {new.run.name} has "
            f"{', '.join(new.names)}, so there is nothing to compare. Use the same names."
        )
    return list(dict.fromkeys(match_name(one, known) or "" for one in wanted)) or known


def _failures(old: FinishedRun, new: FinishedRun) -> Iterator[str]:
    for run in (old, new):
        if not run.record.get("converged", True):
            yield f"{run.name} did not converge."
    # Such a run leaves the results before it in place, and the next good one removes this folder.
    if new.folder and ((later := unconverged_folder(new.folder)) / RECORD).is_file():
        yield f"{new.name} is out of date: the latest run did not converge, and is in {later}."


def _warnings(old: Release, new: Release, found: list[_Compared]) -> Iterator[str]:
    for run, table in ((old.run, old.table), (new.run, new.table)):
        if run.record.get("file_checksums") and not run.as_written(VALUES, table):
            yield f"{table.name} has been saved again or changed since its run."
    if old.table.checksum and old.table.checksum == new.table.checksum:
        yield "The two tables are the same file or copies, so nothing is new."
    used = [one.run.record.get("counts", {}).get("records_used") for one in (old, new)]
    if all(used) and used[1] < used[0]:
        yield f"The new release has fewer records ({used[1]:,}) than the old ({used[0]:,})."
    if (change := drift(old, new)) > NOTABLE_DRIFT:
        yield f"A ratio of variances changed by {np.expm1(change):.0%}, which allows more movement."
    for one in found:
        weights = old.index_weights(one.name), new.index_weights(one.name)
        if all(weights) and weights[0] != weights[1]:
            yield f"The weights of {one.name} changed, which moves animals too."
        if len(one.lost):
            yield f"{counted(len(one.lost), 'animal')} no longer had a value for {one.name}."
    if bounded := [one.name for one in found if one.bounded]:
        yield (
            f"Reliabilities of {', '.join(bounded)} are missing, so only changes too large for any "
            "gain in reliability were found."
        )
