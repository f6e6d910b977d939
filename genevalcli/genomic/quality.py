"""Quality control: which samples and markers are used, and an account of the others."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.config.genotypes import GenotypeSource
from genevalcli.config.schema import PedigreeSource
from genevalcli.errors import InputError, SettingError, counted, listing
from genevalcli.genomic.calls import Calls
from genevalcli.genomic.duplicates import ALIKE, merge_samples, near_identical
from genevalcli.genomic.formats.panel import Panel
from genevalcli.genomic.parentage import Family, find_conflicts
from genevalcli.genomic.planes import Planes
from genevalcli.io.faults import refuse
from genevalcli.io.labels import encode_sorted
from genevalcli.io.lookalikes import matching
from genevalcli.io.table import to_flags
from genevalcli.pedigree.building import Pedigree
from genevalcli.pedigree.sexes import sexes_of

# Animals are compared on the most informative markers, if there are enough to tell them apart.
COMPARED_MARKERS = 2048
FEWEST_COMPARED = 100
NOTABLE_LOSS = 0.25  # of the markers
# So many conflicts, and this share of the pairs tested, are more than errors of recording explain.
MANY_CONFLICTS, MANY_CONFLICTS_SHARE = 5, 1 / 3
MISMATCH_REMEDY = (
    "Check that the IDs are in the order of the genotypes, and that the pedigree is theirs. To use "
    "both as they are, set `conflicts: report` under `genotypes`."
)
_NOT_AUTOSOMES = r"(?:chr|bta|oar|ssc|gga)?_?(?:x|y|z|w|m|mt|xy)"
_ROUNDING = 1e-12

_TEXT, _WHOLE, _NUMBER = pa.string(), pa.int64(), pa.float64()
COLUMNS = {
    "removed_markers": {"marker": _TEXT, "chromosome": _TEXT, "reason": _TEXT, "value": _NUMBER},
    "removed_samples": {"animal": _TEXT, "line": _WHOLE, "reason": _TEXT, "value": _NUMBER},
    "duplicate_samples": {"animal": _TEXT, "same_as": _TEXT, "agreement": _NUMBER, "action": _TEXT},
    "parent_conflicts": {
        "animal": _TEXT, "role": _TEXT, "parent": _TEXT, "opposing": _WHOLE, "compared": _WHOLE,
        "likely_parent": _TEXT, "action": _TEXT,
    },
}  # fmt: skip


class Screening:
    """The steps narrow `samples` and `markers`. Merging writes into the panel's calls."""

    def __init__(self, panel: Panel, source: GenotypeSource) -> None:
        self.panel, self.source, self.ids = panel, source, panel.ids
        self.samples, self.markers = np.ones(len(self.ids), bool), np.ones(len(panel.table), bool)
        self.tallies = panel.calls.tallies()
        self.warnings: list[str] = []
        self._counts: dict[str, Any] = {"parents_tested": 0}
        self._parts: dict[str, list[pa.Table]] = {name: [] for name in COLUMNS}
        self._tallied = len(self.ids)

    def drop_unusable_markers(self) -> None:
        table, skipped = self.panel.table, self.source.skip_chromosomes
        chromosomes = table["chromosome"].combine_chunks()
        present = chromosomes.unique().drop_null().to_pylist()
        for name in (name for name in skipped if name not in present):
            known = f"There are: {', '.join(present[:50])}." if present else "Give a `map`."
            raise SettingError(
                ("genotypes", "skip_chromosomes"), f"no marker is on chromosome '{name}'. {known}"
            )
        on_skipped = pc.is_in(chromosomes, pa.array(skipped, _TEXT))
        self.drop_markers(to_flags(on_skipped), "skipped chromosome")
        several = pc.match_substring(table["allele"].combine_chunks(), ",")
        self.drop_markers(to_flags(several), "more than two alleles")

    def drop_poor_samples(self) -> None:
        """Markers that failed in most samples do not count against any."""
        working = self.markers & (2 * self.tallies.called >= len(self.ids))
        working = working if working.any() else self.markers
        rates = 1 - self.panel.calls.missing_by_animal(working) / max(working.sum(), 1)
        least = self.source.animal_call_rate
        least = self.source.call_rate if least is None else least
        poor = np.flatnonzero(rates < max(least, 2 * _ROUNDING) - _ROUNDING)
        self._drop_samples(poor, "call rate", rates[poor])
        if len(poor):
            self.warnings.append(
                f"{counted(len(poor), 'sample')} had too few calls, and went unused: "
                f"{self._listing(poor)}. They are in removed_samples.csv."
            )

    def merge_repeats(self, animals: Longs) -> None:
        """Samples with the same number in `animals` are of one ID, or of clones."""
        shared = np.bincount(animals, self.samples)[animals] > 1
        rows = np.flatnonzero(self.samples & shared)
        if not len(rows):
            return
        rows = rows[np.argsort(animals[rows], kind="stable")]
        sets = np.split(rows, np.flatnonzero(np.diff(animals[rows])) + 1)
        agreements = np.array([merge_samples(self.panel.calls, one) for one in sets])
        table = self.panel.samples

        def describe(at: int) -> str:
            first, *others = sets[at]
            same = listing([f"'{self.ids[one]}' ({table.where(one)})" for one in others])
            return (
                f"{table.where(first)}: '{self.ids[first]}' should have the genotype of {same}, "
                f"but only {agreements[at]:.0%} of their calls agree."
            )

        refuse(
            np.flatnonzero(agreements < ALIKE),
            describe,
            "Keep the right sample or, if these are different animals, mend the IDs or `clone_of`.",
        )
        further = np.concatenate([one[1:] for one in sets])
        of_set = np.repeat(np.arange(len(sets)), [len(one) - 1 for one in sets])
        first = np.array([one[0] for one in sets])[of_set]
        self._list_duplicates(further, first, agreements[of_set], "merged")
        self._drop_samples(further, "merged with another sample", agreements[of_set])

    def compare_animals(
        self, pedigree: Pedigree | None, source: PedigreeSource | None, animals: Longs
    ) -> None:
        """Look for near-identical samples, and for parents that are ruled out."""
        self._retally()
        called, mean, variance = self.tallies
        table, rows = self.panel.table, np.flatnonzero(self.samples)
        # By 2pq, or by the variance if that is less, as where nearly all are heterozygous.
        worth = np.minimum(mean * (1 - mean / 2), 2 * variance) * called / len(rows)
        sexual = matching(table["chromosome"].combine_chunks(), _NOT_AUTOSOMES)
        usable = np.flatnonzero(self.markers & ~sexual & (worth > 0.05))
        self._counts["markers_compared"] = 0
        if len(usable) < FEWEST_COMPARED:
            return
        by_name = encode_sorted(table["marker"].combine_chunks())[0][usable]
        chosen = usable[np.lexsort((by_name, -worth[usable].round(9)))[:COMPARED_MARKERS]]
        self._counts["markers_compared"] = len(chosen)
        calls = self.panel.calls.of_markers(chosen).rounded()
        planes, rank = Planes.of(calls.of_animals(rows)), encode_sorted(self.ids)[0][rows]
        del calls
        self._find_alike(planes, rows, rank)
        if pedigree and source:
            family = _family(pedigree, source, animals[rows])
            self._test_parents(planes, rows, rank, family, (mean * (1 - mean / 2))[chosen])

    def drop_poor_markers(self) -> None:
        self._retally()
        called, mean, variance = self.tallies
        rates, minor = called / self._tallied, np.minimum(mean, 2 - mean) / 2
        self.drop_markers(
            rates < max(self.source.call_rate - _ROUNDING, _ROUNDING), "call rate", rates
        )
        self.drop_markers(variance < 1e-10, "monomorphic", minor)
        self.drop_markers(minor < self.source.maf - _ROUNDING, "minor allele frequency", minor)
        lost = int(np.count_nonzero(rates < self.source.call_rate - _ROUNDING))
        if lost > NOTABLE_LOSS * len(rates):
            self.warnings.append(
                f"{lost:,} of {len(rates):,} markers had too few calls, and went unused. If the "
                "animals are on different chips, impute them to one first."
            )

    def drop_markers(self, faulty: Flags, reason: str, values: Floats | None = None) -> None:
        at = np.flatnonzero(faulty & self.markers)
        self.markers[at] = False
        names = (self.panel.table[name].take(at) for name in ("marker", "chromosome"))
        self._list("removed_markers", *names, reason, None if values is None else values[at])
        if not self.markers.any():
            self._refuse_nothing_left("marker", "removed_markers")

    def kept_calls(self) -> Calls:
        """This spends the panel's calls."""
        kept = np.flatnonzero(self.markers), np.flatnonzero(self.samples)
        return self.panel.calls.compacted(*kept)

    def tables(self) -> dict[str, pa.Table]:
        return {name: self._table(name) for name in COLUMNS}

    def counts(self) -> dict[str, Any]:
        animals, markers = int(self.samples.sum()), int(self.markers.sum())
        alike = self._table("duplicate_samples")["action"].to_pylist()
        return {
            "samples_read": len(self.samples),
            "animals": animals,
            "markers_read": len(self.markers),
            "markers": markers,
            "dosages": not self.panel.calls.packed,
            "calls_filled": animals * markers - int(self.tallies.called[self.markers].sum()),
            "removed_samples": self._reasons("removed_samples"),
            "removed_markers": self._reasons("removed_markers"),
            "near_identical": len(alike) - alike.count("merged"),
            "parent_conflicts": len(self._table("parent_conflicts")),
            **self._counts,
        }

    def _find_alike(self, planes: Planes, rows: Longs, rank: Longs) -> None:
        first, second, agreements = near_identical(planes, rank)
        first, second, action = rows[first], rows[second], self.source.duplicates
        if not len(first):
            return
        refuse(
            range(len(first) * (action == "error")),
            lambda at: (
                f"{self.panel.samples.where(first[at])}: '{self.ids[first[at]]}' has the calls of "
                f"'{self.ids[second[at]]}' at {agreements[at]:.1%} of the markers compared."
            ),
            "Remove the wrong sample, name twins in `clone_of`, or use `duplicates: report`.",
        )
        self._list_duplicates(
            first, second, agreements, "removed" if action == "remove" else "kept"
        )
        if action == "remove":
            self._drop_samples(np.union1d(first, second), "near-identical")
        else:
            self.warnings.append(
                f"The genotypes of {counted(len(first), 'animal')} are nearly those of another: "
                f"{self._listing(first)}. That is real in twins and sister lines, and otherwise a "
                "mix-up. See duplicate_samples.csv; `duplicates: remove` leaves such samples out."
            )

    def _test_parents(
        self, planes: Planes, rows: Longs, rank: Longs, family: Family, variances: Floats
    ) -> None:
        found, action = find_conflicts(planes, family, variances, rank), self.source.conflicts
        self._counts["parents_tested"] = found.tested
        if not len(found.progeny):
            return
        progeny, parent = self.ids.take(rows[found.progeny]), self.ids.take(rows[found.parent])
        likely = self.ids.take(pa.array(rows[found.likely], mask=found.likely < 0))
        roles = pa.array(["sire", "dam"]).take(found.side)

        def describe(at: int) -> str:
            return (
                f"{self.panel.samples.where(rows[found.progeny[at]])}: '{progeny[at]}' and its "
                f"{roles[at]} '{parent[at]}' share no allele at {found.opposing[at]:,} of "
                f"{found.compared[at]:,} markers."
            ) + f" '{likely[at]}' would fit." * likely[at].is_valid

        share = (
            f"The genotypes rule out {len(progeny):,} of {counted(found.tested, 'parent')} tested"
        )
        many = len(progeny) >= max(MANY_CONFLICTS, MANY_CONFLICTS_SHARE * found.tested)
        if many and action != "report":
            raise InputError(f"{share}. The first is in {describe(0)} {MISMATCH_REMEDY}")
        refuse(
            range(len(progeny) * (action == "error")),
            describe,
            "Correct the pedigree or the sample, or use `conflicts: auto`.",
        )
        # Any other conflict is more likely the pedigree's fault, and then G is the better guide.
        gone = found.misfit & (action != "report")
        if action == "remove":
            gone[found.progeny[~gone[found.parent]]] = True
        outcomes = ["kept", "animal's sample removed", "parent's sample removed", "both removed"]
        done = pa.array(outcomes).take(gone[found.progeny] + 2 * gone[found.parent])
        self._drop_samples(rows[gone], "parent conflict")
        self._list(
            "parent_conflicts", progeny, roles, parent, found.opposing, found.compared, likely, done
        )
        self.warnings.append(
            f"{share}, and name a likely one for {len(likely) - likely.null_count:,}: see "
            "parent_conflicts.csv. "
            + f"{counted(int(gone.sum()), 'sample')} went unused: {self._listing(rows[gone])}. "
            * bool(gone.any())
            + (
                "So many suggest that the IDs are not in the order of the genotypes."
                if many
                else "Correct the pedigree or the samples."
            )
        )

    def _retally(self) -> None:
        if self._tallied != (count := int(self.samples.sum())):
            self.tallies, self._tallied = self.panel.calls.tallies(self.samples), count

    def _drop_samples(self, rows: Longs, reason: str, values: Floats | None = None) -> None:
        new = self.samples[rows]
        rows, values = rows[new], None if values is None else values[new]
        self.samples[rows] = False
        self._list(
            "removed_samples", self.ids.take(rows), self.panel.samples.lines[rows], reason, values
        )
        if self.samples.sum() < 2:
            self._refuse_nothing_left("pair of animals", "removed_samples")

    def _list_duplicates(self, rows: Longs, others: Longs, agreements: Floats, action: str) -> None:
        self._list(
            "duplicate_samples", self.ids.take(rows), self.ids.take(others), agreements, action
        )

    def _list(self, table: str, *columns: Any) -> None:
        """Text or None stands for a column of it."""
        whole = [
            [one] * len(columns[0]) if one is None or isinstance(one, str) else one
            for one in columns
        ]
        self._parts[table].append(pa.table(whole, schema=pa.schema(COLUMNS[table])))

    def _table(self, name: str) -> pa.Table:
        return pa.concat_tables([pa.schema(COLUMNS[name]).empty_table(), *self._parts[name]])

    def _reasons(self, table: str) -> dict[str, int]:
        return dict(Counter(self._table(table)["reason"].to_pylist()))

    def _listing(self, rows: Longs) -> str:
        return listing(self.ids.take(rows[:10]).to_pylist(), len(rows))

    def _refuse_nothing_left(self, what: str, table: str) -> None:
        reasons = ", ".join(f"{name} ({count:,})" for name, count in self._reasons(table).items())
        raise InputError(
            f"{self.panel.samples.name} leaves no {what} to use"
            + (f". Removed for: {reasons}." if reasons else ".")
            + " Check the file, and `missing`, `call_rate` and `maf` under `genotypes`."
        )


def _family(pedigree: Pedigree, source: PedigreeSource, animals: Longs) -> Family:
    among = np.full(len(pedigree) + 1, -1)
    among[animals] = np.arange(len(animals))
    parents = among[pedigree.parents[animals]]
    if source.kind == "sire-mgs":
        parents[:, 1] = -1
    proven = np.zeros(len(pedigree) + 1, bool)
    proven[pedigree.parents] = True
    births = pedigree.births()
    born = np.full(len(animals), np.nan) if births is None else births[animals]
    return Family(parents, sexes_of(pedigree, source)[animals], proven[animals], born)
