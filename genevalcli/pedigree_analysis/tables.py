"""The tables and figures that describe a pedigree."""

from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from genevalcli.compiled import Floats, Longs
from genevalcli.pedigree import structure
from genevalcli.pedigree.ancestry import inverse_root, mendelian_variances
from genevalcli.pedigree.building import Pedigree
from genevalcli.pedigree.structure import Depths


def animal_table(pedigree: Pedigree, depths: Depths) -> pa.Table:
    def labels(parents: Longs) -> pa.Array:
        return pedigree.ids.take(pa.array(parents, mask=parents < 0))

    columns = {"animal": pedigree.ids, "sire": labels(pedigree.sire), "dam": labels(pedigree.dam)}
    if pedigree.born is not None:
        columns["born"] = pa.array(pedigree.born, mask=np.isnan(pedigree.born))
    return pa.table(
        columns
        | {
            "inbreeding": pedigree.inbreeding,
            "generation": depths.longest,
            "complete_generations": depths.complete,
            "equivalent_generations": depths.equivalent,
        }
    )


def trend_table(pedigree: Pedigree, depths: Depths) -> pa.Table:
    """Means by year of birth or, without births, by generation."""
    name, time = (
        ("generation", depths.longest) if pedigree.born is None else ("year", pedigree.born)
    )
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
            "inbreeding": mean(pedigree.inbreeding),
            "equivalent_generations": mean(depths.equivalent),
            "both_parents_known": mean(1.0 * (depths.complete > 0)),
        }
    )


def inverse_table(pedigree: Pedigree) -> pa.Table:
    sire, dam = pedigree.sire, pedigree.dam
    root = inverse_root(sire, dam, mendelian_variances(sire, dam, pedigree.inbreeding))
    lower = sp.tril(root.T.tocsr() @ root, format="csr").sorted_indices().tocoo()
    return _pairs(pedigree.ids, lower.row, lower.col, lower.data)


def relationship_table(pedigree: Pedigree, animals: Longs) -> pa.Table:
    matrix = structure.relationships(pedigree.sire, pedigree.dam, pedigree.inbreeding, animals)
    rows, columns = np.tril_indices(len(animals))
    return _pairs(pedigree.ids.take(animals), rows, columns, matrix[rows, columns])


def figures(pedigree: Pedigree, depths: Depths) -> dict[str, Any]:
    sire, dam, inbreeding, born = pedigree.sire, pedigree.dam, pedigree.inbreeding, pedigree.born
    sires, dams = (np.bincount(one + 1, minlength=len(sire) + 1)[1:] > 0 for one in (sire, dam))
    reference, described, from_births = ~(sires | dams), "without progeny", {}
    if born is not None and (interval := structure.generation_interval(sire, dam, born)) > 0:
        reference = born > np.nanmax(born) - interval
        described = "born in the last generation interval"
        trend = structure.trend_rate(inbreeding, born, interval)
        from_births = {
            "generation_interval": interval,
            "rate_of_inbreeding_from_trend": trend.per_generation,
            "effective_size_from_trend": trend.effective_size,
        }
    selfing = bool(((sire == dam) & (sire >= 0)).any())
    rate = structure.individual_rate(inbreeding[reference], depths.equivalent[reference], selfing)
    return {
        "founders": int((depths.longest == 0).sum()),
        "sires": int(sires.sum()),
        "dams": int(dams.sum()),
        "generations": int(depths.longest.max()),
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
