"""Support intervals from the LODs along one chromosome."""

import numpy as np

from genevalcli.compiled import Floats

# By the number of genotypes: drops that hold the locus about 95% of the time.
LOD_DROPS = {2: 1.5, 3: 1.8}


def lod_interval(positions: Floats, lods: Floats, drop: float) -> tuple[float, float]:
    """Out to the first positions beyond all that are within `drop` of the peak."""
    inside = np.flatnonzero(lods >= lods.max() - drop)
    return positions[max(inside[0] - 1, 0)], positions[min(inside[-1] + 1, len(lods) - 1)]


def bayes_interval(positions: Floats, lods: Floats, share: float) -> tuple[float, float]:
    """Around the highest stretches that hold this share of the area under 10^LOD."""
    edges = np.concatenate([positions[:1], (positions[1:] + positions[:-1]) / 2, positions[-1:]])
    order = np.argsort(-lods, kind="stable")
    areas = np.cumsum((10 ** (lods - lods.max()) * np.diff(edges))[order])
    inside = np.flatnonzero(lods >= lods[order[np.searchsorted(areas, share * areas[-1])]])
    return edges[inside[0]], edges[inside[-1] + 1]
