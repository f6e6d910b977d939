"""The tables and figures that describe a pedigree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.compiled import Floats, Longs
from genevalcli.config.schema import PedigreeSource
from genevalcli.pedigree import structure
from genevalcli.pedigree.building import Pedigree
from genevalcli.pedigree.inheritance import Inheritance, inheritance_of
from genevalcli.pedigree.structure import Depths


@dataclass(frozen=True)
class Analysis:
    pedigree: Pedigree
    inheritance: Inheritance
    depths: Depths
    born: Floats | None
    grandsires: bool

    @classmethod
    def of(cls, pedigree: Pedigree, source: PedigreeSource) -> "Analysis":
        grandsires = source.kind == "sire-mgs"
        born = pedigree.births()
        depths = structure.depths(pedigree.parents, grandsires)
        return cls(pedigree, inheritance_of(pedigree, source), depths, born, grandsires)


def animal_table(analysis: Analysis) -> pa.Table:
    pedigree, depths, born = analysis.pedigree, analysis.depths, analysis.born
    sire, dam = map(pedigree.named, pedigree.parents.T)
    columns = {"sire": sire, "mgs" if analysis.grandsires else "dam": dam}
    if born is not None:
        columns["born"] = pa.array(born, mask=np.isnan(born))
    columns |= {
        "inbreeding": analysis.inheritance.inbreeding,
        "generation": depths.longest,
        "complete_generations": depths.complete,
        "equivalent_generations": depths.equivalent,
    }
    table = pa.table(columns).take(pedigree.genotype).add_column(0, "animal", pedigree.ids)
    if len(table) == len(pedigree):
        return table
    is_clone = np.arange(len(table)) >= len(pedigree)
    return table.append_column(
        "clone_of", pedigree.named(np.where(is_clone, pedigree.genotype, -1))
    )


def trend_table(analysis: Analysis) -> pa.Table:
    """Means by year of birth or, without births, by generation."""
    depths, born = analysis.depths, analysis.born
    name, time = ("generation", depths.longest) if born is None else ("year", born)
    dated = np.isfinite(time)
    cohorts, cohort, sizes = np.unique(
        np.floor(time[dated]), return_inverse=True, return_counts=True
    )

    def mean(values: Floats) -> Floats:
        return np.bincount(cohort, values[dated]) / sizes

    return pa.table(
        {
            name: cohorts.astype(np.int64),
            "animals": sizes,
            "inbreeding": mean(analysis.inheritance.inbreeding),
            "equivalent_generations": mean(depths.equivalent),
            "both_parents_known": mean(1.0 * (depths.complete > 0)),
        }
    )


def inverse_table(analysis: Analysis) -> pa.Table:
    """Any groups or metafounders come first."""
    (root, _), base = analysis.inheritance.root(), analysis.inheritance.base
    ids = pa.concat_arrays(
        [pa.array(base.labels if base else [], pa.string()), analysis.pedigree.ids]
    )
    lower = sp.tril(root.T.tocsr() @ root, format="csr").sorted_indices().tocoo()
    return _pairs(ids, lower.row, lower.col, lower.data)


def relationship_table(analysis: Analysis, listed: Longs) -> pa.Table:
    """`listed` gives places among the pedigree's IDs."""
    from genevalcli.genomic.pedigree_block import PedigreeBlock

    inheritance = analysis.inheritance
    animals, place = np.unique(analysis.pedigree.genotype[listed], return_inverse=True)
    matrix = PedigreeBlock(inheritance, animals).dense()
    if inheritance.base and inheritance.base.kind == "random":
        shares = inheritance.from_groups(np.eye(inheritance.groups))[inheritance.groups + animals]
        matrix += shares @ shares.T
    rows, columns = np.tril_indices(len(listed))
    values = matrix[place[rows], place[columns]]
    return _pairs(analysis.pedigree.ids.take(listed), rows, columns, values)


def figures(analysis: Analysis) -> dict[str, Any]:
    parents, inbreeding = analysis.pedigree.parents, analysis.inheritance.inbreeding
    (sire, dam), depths, born = parents.T, analysis.depths, analysis.born
    sires, dams = (np.bincount(one + 1, minlength=len(sire) + 1)[1:] > 0 for one in (sire, dam))
    reference, described, from_births = ~(sires | dams), "without progeny", {}
    if (
        born is not None
        and (interval := structure.generation_interval(parents, born, analysis.grandsires)) > 0
    ):
        reference = born > np.nanmax(born) - interval
        described = "born in the last generation interval"
        trend = structure.trend_rate(inbreeding, born, interval)
        from_births = {
            "generation_interval": interval,
            "rate_of_inbreeding_from_trend": trend.per_generation,
            "effective_size_from_trend": trend.effective_size,
        }
    selfing = not analysis.grandsires and bool(((sire == dam) & (sire >= 0)).any())
    rate = structure.individual_rate(inbreeding[reference], depths.equivalent[reference], selfing)
    return {
        "founders": int((depths.longest == 0).sum()),
        "sires": int(sires.sum()),
        "dams": int(dams.sum()),
        "generations": int(depths.longest.max()),
        "inbred_animals": int(np.count_nonzero(inbreeding)),
        "mean_inbreeding": float(inbreeding.mean()),
        "max_inbreeding": float(inbreeding.max()),
        "reference_population": described,
        "reference_animals": int(reference.sum()),
        "equivalent_generations": float(depths.equivalent[reference].mean()),
        "rate_of_inbreeding": rate.per_generation,
        "effective_size": rate.effective_size,
        **from_births,
    }


def _pairs(ids: pa.Array, rows: Longs, columns: Longs, values: Floats) -> pa.Table:
    return pa.table({"animal1": ids.take(rows), "animal2": ids.take(columns), "value": values})
