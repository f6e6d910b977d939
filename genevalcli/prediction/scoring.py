"""One prediction from start to end."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from genevalcli.compiled import Floats, Floats2
from genevalcli.config.faults import explain
from genevalcli.config.genotypes import GenotypeSource
from genevalcli.errors import InputError, counted, listing, suggestion
from genevalcli.genomic.calls import Calls
from genevalcli.genomic.formats.reading import SELF_DESCRIBED, format_of, read_panel
from genevalcli.genomic.markers import Markers
from genevalcli.io.files import home_expanded
from genevalcli.io.labels import encode
from genevalcli.io.output import with_gaps
from genevalcli.jobs import thread_limit
from genevalcli.prediction.frequencies import check_frequencies
from genevalcli.prediction.matching import Match, match_markers
from genevalcli.prediction.relatives import remainders
from genevalcli.prediction.stored import StoredMarkers
from genevalcli.results.findings import Findings, publishing
from genevalcli.results.finished import FinishedRun, RunLike
from genevalcli.results.genetic_base import published_values
from genevalcli.results.wording import warning_lines, wrapped

if TYPE_CHECKING:
    from pandas import DataFrame

TableLike: TypeAlias = Union[str, os.PathLike[str], "DataFrame"]
TABLES = ("predictions", "marker_notes")
# The keys of `genotypes` that say how to read a file. The rest only make G.
KEYS = ("map", "coding", "missing", "call_rate", "animal", "sheet", "verbatim")


def predict(
    results: RunLike,
    genotypes: TableLike,
    *,
    pedigree: TableLike | None = None,
    output: str | os.PathLike[str] | None = None,
    any_frequencies: bool = False,
    threads: int | None = None,
    **settings: Any,
) -> Findings:
    """Score genotyped animals with the marker effects of a run, as `geneval predict` does.

    `results` is the run's folder, or what `genevalcli.run` returned. `pedigree` gives the parents
    of animals that the run did not know. `settings` are keys of a config's `genotypes`, such as
    `map`, `coding` and `call_rate`. Files are written only if `output` is given.
    """
    stored = StoredMarkers.read(FinishedRun.open(results))
    source, folder = _source(stored, genotypes, settings), home_expanded(output) if output else None
    given = (genotypes, pedigree, source.map and source.map.file)
    inputs = [Path(one) for one in given if isinstance(one, str | os.PathLike)]
    with (
        thread_limit(threads),
        publishing("predict", folder, TABLES, inputs) as publish,
    ):
        panel = read_panel(source, Path())
        name = panel.samples.name if hasattr(genotypes, "iloc") else str(genotypes)
        ids, match = panel.ids, match_markers(stored, panel, name)
        warnings = _doubts(stored, ids) + _check_coverage(name, stored, match, source.call_rate)
        calls = panel.calls.of_markers(match.columns[match.used])
        rates = (len(calls) - calls.missing_by_animal(np.ones(len(calls), bool))) / len(stored)
        scored = (rates >= source.call_rate - 1e-12) & (rates > 0)
        if not scored.any():
            raise InputError(
                f"No animal of {name} has calls at {source.call_rate:.0%} of the markers; the "
                f"best has {rates.max():.1%}. Impute the genotypes, or lower --call-rate."
            )
        if not scored.all():
            warnings.append(
                f"No prediction for {counted((~scored).sum(), 'animal')} with a call rate below "
                f"{source.call_rate:g}: {listing(ids.filter(~scored).to_pylist())}."
            )
        if not any_frequencies:
            warnings += _check_frequencies(name, stored, match, calls, scored)

        direct = np.where(scored[:, None], _marker_sums(stored, match, calls), np.nan)
        further, known = remainders(stored, ids, pedigree)
        columns = {"animal": ids, "call_rate": rates, "pedigree_known": with_gaps(known)}
        for at, trait in enumerate(stored.traits):
            if stored.dominant[at]:
                columns[f"deviation_{trait}"] = with_gaps(direct[:, at])
            else:
                values = direct[:, at] + further[:, at]
                own = {f"ebv_{trait}": values, f"dgv_{trait}": direct[:, at]}
                own |= published_values(stored.run.record.get("genetic_base"), trait, values)
                columns |= {column: with_gaps(one) for column, one in own.items()}
        notes = {note: chosen for note, chosen in match.notes().items() if chosen.any()}
        record = {
            "format_version": 1,
            "results": stored.run.name,
            "counts": {
                "animals": len(ids),
                "animals_scored": int(scored.sum()),
                "without_pedigree": int((known[scored] < 1).sum()),
                "markers": len(stored),
                "markers_used": len(calls),
                "notes": {note: int(chosen.sum()) for note, chosen in notes.items()},
            },
            "warnings": warnings,
            "checksums": {file: f"sha256:{one}" for file, one in panel.checksums.items()},
        }
        tables = pa.table(columns), _note_table(stored, notes)
        return publish(dict(zip(TABLES, tables, strict=True)), record, _summary(stored, record))


def _source(stored: StoredMarkers, file: Any, settings: Mapping[str, Any]) -> GenotypeSource:
    """The run's settings hold unless they are given, or the file's format settles them."""
    for key in settings.keys() - KEYS:
        raise InputError(f"`{key}` is not a setting of `predict`. {suggestion(key, KEYS)}")
    inherited = ["call_rate"]
    path = home_expanded(file) if isinstance(file, str | os.PathLike) else None
    in_plink = path and (path.suffix in (".bim", ".fam") or not path.is_file())
    if not (in_plink or (path and format_of(path) in SELF_DESCRIBED)):
        inherited += ["coding", "missing"]
    try:
        return GenotypeSource(
            file=file, **{key: stored.settings[key] for key in inherited} | dict(settings)
        )
    except ValidationError as error:
        raise InputError(" ".join(text for _, text in explain(error, ("genotypes",)))) from None


def _doubts(stored: StoredMarkers, ids: pa.Array) -> list[str]:
    codes, distinct = encode(ids)
    again = distinct.filter(np.bincount(codes) > 1).to_pylist()
    doubts = {
        f"{stored.run.name} did not converge.": not stored.run.record["converged"],
        "marker_effects.csv has been changed since the run wrote it.": not stored.unchanged,
        f"Some IDs have several samples, and a row for each: {listing(again)}.": again,
    }
    return [text for text, holds in doubts.items() if holds]


def _check_coverage(name: str, stored: StoredMarkers, match: Match, least: float) -> list[str]:
    """A few markers may carry much of a trait, so their variance counts as well as their number."""
    lacking, frequencies = ~match.used, stored.frequencies
    if not lacking.any():
        return []
    variances = (frequencies * (1 - frequencies))[:, None] * stored.effects**2
    lost = (variances[lacking].sum(axis=0) / np.maximum(variances.sum(axis=0), 1e-300)).max()
    strand = " or cannot tell the strand of" * bool((lacking & (match.columns >= 0)).any())
    fault = (
        f"{name} lacks{strand} {lacking.sum():,} of the run's {len(stored):,} markers, with up to "
        f"{lost:.1%} of a trait's marker variance: "
        f"{listing(stored.labels['marker'].filter(lacking).to_pylist())}."
    )
    if max(lacking.mean(), lost) > 1 - least + 1e-12 or lacking.all():
        raise InputError(f"{fault} Impute the genotypes to the run's panel, or lower --call-rate.")
    return [f"{fault} They count as missing calls."]


def _check_frequencies(
    name: str, stored: StoredMarkers, match: Match, calls: Calls, scored: np.ndarray
) -> list[str]:
    used, tallies = match.used, calls.tallies(scored)
    new = np.where(match.swapped[used], 1 - tallies.mean / 2, tallies.mean / 2)
    # Swapped markers are no such kind, since PLINK swaps just those whose frequency has turned.
    kinds = {
        "markers": used,
        "markers without named alleles": match.unverified,
        "A/T and C/G markers": match.ambiguous,
        "markers on the other strand": match.other_strand,
    }
    markers, own = stored.labels["marker"].filter(used), {k: v[used] for k, v in kinds.items()}
    return check_frequencies(name, markers, stored.frequencies[used], new, tallies.called, own)


def _marker_sums(stored: StoredMarkers, match: Match, calls: Calls) -> Floats2:
    """By animal and trait. The effects are turned to the file's alleles, and not the calls."""
    used, dominant = match.used, stored.dominant
    swapped, effects = match.swapped[used], stored.effects[used]
    means: Floats = 2 * np.where(swapped, 1 - stored.frequencies[used], stored.frequencies[used])
    sums = np.tile(stored.constants, (calls.animals, 1))
    additive = Markers(calls, means, np.where(swapped, -1.0, 1.0), means)
    sums[:, ~dominant] += additive.times(effects[:, ~dominant])
    if dominant.any():
        deviations = additive.dominance()
        sums[:, dominant] += replace(deviations, scales=np.ones(len(means))).times(
            effects[:, dominant]
        )
    return sums


def _note_table(stored: StoredMarkers, notes: Mapping[str, np.ndarray]) -> pa.Table:
    markers = [stored.labels["marker"].filter(chosen) for chosen in notes.values()]
    texts = [pa.repeat(note, len(own)) for note, own in zip(notes, markers, strict=True)]
    columns = {"marker": markers, "note": texts}
    return pa.table({name: pa.chunked_array(own, pa.string()) for name, own in columns.items()})


def _summary(stored: StoredMarkers, record: dict[str, Any]) -> str:
    counts = record["counts"]
    lines = [
        f"Scored {counts['animals_scored']:,} of {counted(counts['animals'], 'animal')}, with "
        f"{counts['markers_used']:,} of the {len(stored):,} markers of {stored.run.name}."
    ]
    lines += [f"  {count:,} {note}" for note, count in counts["notes"].items()]
    if counts["without_pedigree"] and stored.pedigree_settings:
        pairs = zip(stored.traits, stored.by_trait("non_marker_sd"), strict=True)
        sds = listing([f"{sd:.3g} in {trait}" for trait, sd in pairs if sd])
        lines += wrapped(
            f"For {counted(counts['without_pedigree'], 'animal')}, some or all of what groups and "
            f"the pedigree add to the markers is left out. That part has an SD of {sds}. Give "
            "their parents with --pedigree FILE."
        )
    return "\n".join(lines + warning_lines(record))
