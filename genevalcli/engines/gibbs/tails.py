"""Student-t effects and residuals, as normal ones with a weight on each independent vector."""

import math

import numpy as np

from genevalcli.compiled import Floats, Floats3
from genevalcli.engines.gibbs.covariances import Blocks, log_prior
from genevalcli.model.form import Covariance, Model

START_DF = 8.0
# Estimated degrees of freedom are 2 plus a gamma variable with this shape and rate.
DF_SHAPE, DF_RATE = 2.0, 0.1
DF_STEPS = 4


def starting_dfs(model: Model) -> Floats:
    """By matrix, and infinite where it is normal."""
    return np.array(
        [(one.tails.df or START_DF) if one.tails else np.inf for one in model.covariances]
    )


def draw_weights(
    lengths: Floats, sizes: np.ndarray, df: float, generator: np.random.Generator
) -> Floats:
    """`lengths` are the vectors' squared Mahalanobis lengths, and `sizes` their dimensions."""
    return 2 * generator.standard_gamma((df + sizes) / 2, len(lengths)) / (df + lengths)


def move_df(
    covariance: Covariance,
    index: int,
    lengths: Floats,
    sizes: np.ndarray,
    dfs: Floats,
    matrices: Floats3,
    blocks: Blocks,
    generator: np.random.Generator,
) -> Floats:
    """Metropolis steps with the weights integrated out. Returns the lengths that then hold.

    Where nothing is held, the matrix moves with df in the way that leaves the fit alone.
    """
    counts, mean_size = np.bincount(sizes), float(sizes.mean())
    scalable = bool(covariance.prior) and not (covariance.start * ~covariance.free).any()
    entries = np.triu(covariance.free).sum()

    def log_density(df: float, stretch: float) -> float:
        stretched = matrices.copy()
        stretched[index] *= stretch
        total = DF_SHAPE * math.log(df - 2) - DF_RATE * df + log_prior(blocks, stretched)
        for size, count in enumerate(counts):
            gammas = math.lgamma((df + size) / 2) - math.lgamma(df / 2)
            total += count * (gammas - size / 2 * math.log(df * stretch))
        spreads = (df + sizes) @ np.log1p(lengths / (df * stretch)) / 2
        return total - spreads + entries * math.log(stretch)

    start = df = dfs[index]
    stretch, current = 1.0, log_density(df, 1.0)
    for _ in range(DF_STEPS):
        # The posterior narrows with the vectors' number, and more so the smaller df is.
        step = 2 * (3 / np.sqrt(len(lengths) + 9)) ** generator.random()
        proposed = 2 + (df - 2) * math.exp(step * generator.standard_normal())
        ratio = ((1 + mean_size / start) / (1 + mean_size / proposed)) ** (2 / mean_size * scalable)
        density = log_density(proposed, ratio) if proposed > 2 else -np.inf
        if np.log(generator.random()) < density - current:
            df, stretch, current = proposed, ratio, density
    dfs[index] = df
    matrices[index] *= stretch
    return lengths / stretch
