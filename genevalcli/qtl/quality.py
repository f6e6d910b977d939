"""What the calls say of themselves: likely typing errors, and distorted or misplaced markers."""

import math

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats3
from genevalcli.errors import counted, listing
from genevalcli.io.output import with_gaps
from genevalcli.qtl.codes import CALLS
from genevalcli.qtl.cross import Cross
from genevalcli.qtl.markov import allowed, shares
from genevalcli.qtl.misreadings import genotype_counts

TABLES = ("qtl_markers", "qtl_typing_errors")
LIKELY_WRONG = 0.5
# A marker is named if this many of its calls are likely wrong, and this share of its own or the
# usual number. One that is typed only in recombinants has few calls, and most of them surprise.
MANY_WRONG, SHARE_WRONG = 5, 0.1
DISTORTED = 0.001  # the P value over all markers


def marker_quality(
    cross: Cross, at_markers: Floats3, codes: list[str]
) -> tuple[dict[str, pa.Table], list[str]]:
    """The tables and the warnings, from the probabilities by marker, genotype and individual."""
    chromosomes = cross.chromosomes
    markers = pa.table(
        {
            "marker": [name for one in chromosomes for name in one.markers],
            "chromosome": [one.name for one in chromosomes for _ in one.markers],
            "position": np.concatenate([one.positions for one in chromosomes]),
        }
    )
    calls = np.vstack([one.calls for one in chromosomes])
    wrong = np.zeros(calls.shape)
    for genotype, excluded in enumerate(1 - allowed(cross.genotypes).T):
        wrong += excluded[calls] * at_markers[:, genotype]
    marker, individual = np.nonzero(wrong > LIKELY_WRONG)
    code_of = dict(zip(CALLS, codes, strict=False))
    errors = {
        "id": cross.ids.take(individual),
        **{name: markers[name].take(marker) for name in markers.column_names},
        "call": pa.array([code_of[one] for one in calls[marker, individual]], pa.string()),
        "likeliest": pa.array(codes).take(at_markers[marker, :, individual].argmax(axis=1)),
        "probability_wrong": wrong[marker, individual],
    }

    typed, likely = np.count_nonzero(calls, axis=1), np.bincount(marker, minlength=len(calls))
    p_values = _distortion(cross)
    further = {"typed": typed, "likely_errors": likely, "p_segregation": with_gaps(p_values)}
    table = pa.table(dict(zip(markers.column_names, markers.columns, strict=True)) | further)
    doubts = {
        "many calls that their neighbours contradict": (
            (likely >= MANY_WRONG) & (likely > SHARE_WRONG * np.maximum(typed, np.median(typed))),
            "Check their places on the map, and their coding.",
        ),
        "genotypes far from Mendel's ratio": (
            p_values < DISTORTED / len(calls),
            "Selection or faulty typing can do that, as can an X chromosome under another name.",
        ),
    }
    warnings = [
        f"There are {what} at {counted(found.sum(), 'marker')} "
        f"({listing(markers['marker'].filter(found).to_pylist())}). {advice}"
        for what, (found, advice) in doubts.items()
        if found.any()
    ]
    return dict(zip(TABLES, (table, pa.table(errors)), strict=True)), warnings


def _distortion(cross: Cross) -> np.ndarray:
    """By marker: the P value of the chi-square test, whose tails are closed on 1 and 2 df."""
    counts = genotype_counts(cross)
    typed = counts.sum(axis=1, keepdims=True)
    expected = np.where(typed, typed, np.nan) * shares(cross.genotypes)
    halves = np.sum((counts - expected) ** 2 / expected, axis=1) / 2
    return np.exp(-halves) if cross.genotypes == 3 else np.vectorize(math.erfc)(np.sqrt(halves))
