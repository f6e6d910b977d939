"""Covariance matrices from their settings: given values, starting values and priors."""

import numpy as np

from genevalcli.compiled import Flags2, Floats, Floats2
from genevalcli.config.schema import Variance
from genevalcli.errors import Key, SettingError, counted
from genevalcli.model.form import Covariance, InverseWishart

# The default prior's sums of squares, as a share of the phenotypic variance.
PRIOR_SHARE = 0.05
# Rounding that a matrix copied from a boundary fit may carry, on the scale of correlations.
ROUNDING = 1e-6


def phenotypic_correlations(residuals: Floats2) -> Floats2:
    """A positive definite guess from residuals that are NaN where missing."""
    present = 1.0 * ~np.isnan(residuals)
    filled = np.nan_to_num(residuals)
    squares = (filled**2).T @ present
    pairs = present.T @ present
    # Pairs with few records are shrunk towards zero.
    guess = (
        filled.T @ filled / np.sqrt(np.maximum(squares * squares.T, 1e-300)) * pairs / (pairs + 5)
    )
    np.fill_diagonal(guess, 1.0)
    lacking = max(0.0, 0.02 - np.linalg.eigvalsh(guess)[0])
    return (guess + lacking * np.eye(len(guess))) / (1 + lacking)


def checked_matrix(rows: list[list[float]], components: list[str], key: Key) -> Floats2:
    """A symmetric, positive semi-definite matrix, from a square or from a lower triangle."""
    size, name = len(components), ".".join(map(str, key[1:]))
    lengths = list(map(len, rows))
    if lengths == list(range(1, size + 1)):
        rows = [[rows[max(i, j)][min(i, j)] for j in range(size)] for i in range(size)]
    elif lengths != [size] * size:
        wanted = "one number" if size == 1 else f"{size} rows of {size} numbers"
        raise SettingError(
            key,
            f"`{name}` has {counted(sum(lengths), 'number')} in {counted(len(rows), 'row')}. Give "
            f"{wanted}, for {', '.join(components)}.",
        )
    matrix = np.array(rows)
    if np.abs(matrix).max() > 1e200:
        raise SettingError(key, f"`{name}` is too large to compute with. Use other units.")
    deviations = np.sqrt(np.abs(np.diag(matrix)))
    units = np.outer(*2 * [np.where(deviations > 0, deviations, 1e-50)])
    uneven = np.abs(matrix - matrix.T) > ROUNDING * units
    if uneven.any():
        i, j = np.argwhere(uneven)[0]
        raise SettingError(
            key,
            f"`{name}` is not symmetric: {components[i]} with {components[j]} is both "
            f"{matrix[i, j]:g} and {matrix[j, i]:g}. Make them equal.",
        )
    if np.linalg.eigvalsh(matrix / units)[0] < -ROUNDING:
        raise SettingError(
            key,
            f"`{name}` is not a possible covariance matrix: its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(matrix)[0]:.4g}, and none may be negative. Correct it, or "
            "estimate it with `method: reml`.",
        )
    return (matrix + matrix.T) / 2


def given_matrix(
    settings: Variance, components: list[str], key: Key, method: str
) -> Floats2 | None:
    if settings.variance is not None:
        return checked_matrix(settings.variance, components, (*key, "variance"))
    if method == "blup" or not settings.estimate:
        reason = "`method: blup`" if method == "blup" else "`estimate: false`"
        raise SettingError(
            key,
            f"{reason} needs the variance of '{key[-1]}'. Add `variance:` under "
            f"`{'.'.join(map(str, key))}`, or estimate it with `method: reml`.",
        )
    return None


def build_covariance(
    settings: Variance,
    key: Key,
    method: str,
    *,
    components: list[str],
    scales: Floats,
    guess: Floats2,
    informed: Flags2,
    floor: float,
) -> Covariance:
    estimated = method != "blup" and settings.estimate
    units = np.outer(scales, scales)
    given = given_matrix(settings, components, key, method)
    start = guess * informed if given is None else given / units
    if estimated:
        # A start on the boundary, or far out of scale, would only slow the search.
        values, vectors = np.linalg.eigh(start * informed)
        start = (vectors * np.clip(values, 1e-3, 1e3)) @ vectors.T

    prior = None
    if settings.prior and not (method == "gibbs" and estimated):
        raise SettingError(
            (*key, "prior"),
            "a prior is used only under `method: gibbs`, on a variance that is estimated. "
            "Remove it.",
        )
    if settings.prior:
        scale = checked_matrix(settings.prior.scale, components, (*key, "prior", "scale")) / units
        if np.linalg.eigvalsh(scale)[0] <= 0 or settings.prior.df <= len(components) - 1:
            raise SettingError(
                (*key, "prior"),
                f"this prior is improper. Give a positive definite `scale`, and `df` above "
                f"{len(components) - 1}.",
            )
        prior = InverseWishart(settings.prior.df * scale, settings.prior.df)
    elif method == "gibbs" and estimated:
        prior = InverseWishart(PRIOR_SHARE * np.eye(len(components)), float(len(components)))
    return Covariance(str(key[-1]), components, scales, start, estimated, informed, floor, prior)
