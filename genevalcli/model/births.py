"""The years of birth of an effect's animals."""

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Floats
from genevalcli.io.labels import rows_among
from genevalcli.model.building import Description


def years_of(ids: pa.Array, description: Description) -> Floats | None:
    """NaN where one is unknown, and None if the config names no column of them."""
    pedigree = description.records.pedigree
    if not pedigree or (births := pedigree.births()) is None:
        return None
    years = np.floor(births)[pedigree.genotype]
    return np.append(years, np.nan)[rows_among(ids, pedigree.ids)]
