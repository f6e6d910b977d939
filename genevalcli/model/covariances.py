"""Covariance matrices from their settings: given values, structures, starts and priors."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from genevalcli.compiled import Flags2, Floats, Floats2
from genevalcli.config.matrices import ROUNDING, checked_matrix
from genevalcli.config.priors import DEFAULT_HALF_T_DF
from genevalcli.config.schema import Variance
from genevalcli.errors import Key, SettingError, suggestion
from genevalcli.io.table import match_name
from genevalcli.model.form import Covariance, Tails, connected
from genevalcli.model.priors import InverseWishart

# The default prior's sums of squares, as a share of the phenotypic variance.
PRIOR_SHARE = 0.05


@dataclass(frozen=True)
class CovariancePlan:
    key: Key
    name: str
    settings: Variance
    given: list[list[float]] | None
    components: list[str]
    basis: Floats2
    guess: Floats2  # in internal units
    informed: Flags2
    floor: float
    diagonal: bool
    rank: int | None = None
    curve: dict[str, object] | None = None  # what defines the functions of its components
    # The correlations that the default prior leans to, where the components' own mean little.
    leaning: Floats2 | None = None

    def internal(self, matrix: Floats2) -> Floats2:
        result = solve_triangular(self.basis, solve_triangular(self.basis, matrix).T)
        return (result + result.T) / 2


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


def build_covariance(
    plan: CovariancePlan, method: str, given: Floats2 | None, discrete: bool = False
) -> Covariance:
    """`discrete` says that the model has categories or counts."""
    size = len(plan.components)
    held, values = _held_entries(plan)
    estimated = method != "blup" and plan.settings.estimate
    rank = plan.rank if plan.rank and plan.rank < size else None
    if plan.rank and plan.rank > size:
        raise SettingError(
            (*plan.key, "structure"), f"the rank can be at most {size}, the number of components."
        )
    start = plan.guess if given is None else plan.internal(given)
    unseen = ~np.diag(plan.informed) & (plan.given is None or estimated)
    if not estimated:
        # A posterior mean from an earlier run has full rank, though each draw had not.
        too_full = (
            rank
            and plan.given is not None
            and np.linalg.eigvalsh(start)[-rank - 1] > ROUNDING * np.trace(start)
        )
        if too_full or np.abs(start - values)[held].max(initial=0) > ROUNDING:
            raise SettingError(
                plan.key,
                f"the variance given for '{plan.name}' does not have the `structure` or the held "
                "values asked for. Make them agree, or remove one.",
            )
        free = np.zeros((size, size), bool)
        start = np.where(unseen | unseen[:, None], np.diag(np.diag(plan.guess)), start)
    else:
        # Sets of components that no chain of records links stay independent.
        free = ~held & connected(plan.informed) & ~unseen & ~unseen[:, None]
        values = np.where(held, values, np.diag(unseen * np.diag(plan.guess)))
        start = _feasible_start(plan, np.where(free, start * plan.informed, values), free)
    prior = _prior(plan, method, estimated and not rank, discrete)
    tails = Tails(plan.settings.df) if plan.settings.distribution == "student-t" else None
    return Covariance(
        plan.name, plan.components, plan.basis, start, free, plan.informed, plan.floor,
        rank if estimated else None, prior, tails,
    )  # fmt: skip


def _held_entries(plan: CovariancePlan) -> tuple[Flags2, Floats2]:
    """The entries that `structure` and `hold` fix, and their values in internal units."""
    size = len(plan.components)
    held = ~np.eye(size, dtype=bool) & plan.diagonal
    values = np.zeros((size, size))
    for index, (*pair, value) in enumerate(plan.settings.hold):
        names = [match_name(str(name), plan.components) for name in pair]
        for name, found in zip(pair, names, strict=True):
            if found is None:
                advice = suggestion(str(name), plan.components)
                raise SettingError(
                    (*plan.key, "hold", index), f"'{plan.name}' has no component '{name}'. {advice}"
                )
        i, j = (plan.components.index(name or "") for name in names)
        if held[i, j] and values[i, j] != value:
            raise SettingError(
                (*plan.key, "hold", index),
                f"this entry is already held at {values[i, j]:g}. Keep one value.",
            )
        held[i, j] = held[j, i] = True
        values[i, j] = values[j, i] = value
    vanished = np.diag(held) & (np.diag(values) == 0)
    return held | vanished | vanished[:, None], plan.internal(values)


def _feasible_start(plan: CovariancePlan, start: Floats2, free: Flags2) -> Floats2:
    """A start well inside the cone. One on its edge, or far out of scale, only slows the search."""
    live = np.ix_(*2 * [np.diag(free) | (np.diag(start) != 0)])
    if free[live].all():
        values, vectors = np.linalg.eigh(start[live])
        start[live] = (vectors * np.clip(values, 1e-3, 1e3)) @ vectors.T
    outside = start.copy()
    outside[live] = 0
    for least in (1e-2, 1e-4, 1e-6):
        candidate = completed(start[live], free[live], least)
        if np.linalg.eigvalsh(candidate).min(initial=1) > least / 3 and not outside.any():
            start[live] = candidate
            return start
    raise SettingError(
        (*plan.key, "hold"),
        f"no positive definite matrix for '{plan.name}' has the values held. Correlations must "
        "stay between -1 and 1; for a singular matrix use `structure: {rank: N}`.",
    )


def completed(matrix: Floats2, free: Flags2, least: float) -> Floats2:
    """Raise the eigenvalues towards `least` through the free entries: alternating projections."""
    for _ in range(2000):
        values, vectors = np.linalg.eigh(matrix)
        if values.min(initial=1) > least / 2 - 1e-12:
            break
        matrix = np.where(free, (vectors * np.maximum(values, least)) @ vectors.T, matrix)
    return matrix


def _prior(
    plan: CovariancePlan, method: str, estimated: bool, discrete: bool
) -> InverseWishart | None:
    settings, key, size = plan.settings.prior, (*plan.key, "prior"), len(plan.components)
    if not settings:
        if method != "gibbs" or not estimated:
            return None
        if discrete:  # Their likelihood need not vanish as a variance grows, so the prior must.
            return InverseWishart.half_t(np.eye(size), DEFAULT_HALF_T_DF, default=True)
        squares = PRIOR_SHARE * (np.eye(size) if plan.leaning is None else plan.leaning)
        return InverseWishart(squares, 0 * squares, float(size), default=True)
    if not estimated:
        raise SettingError(
            key,
            "a prior is used only under `reml` or `gibbs`, on a variance that is estimated. "
            "Remove it.",
        )
    for fault in settings.faults(method):
        raise SettingError(key, fault)
    if settings.shape:
        return InverseWishart.flat(size) if method == "gibbs" else None

    def by_component(values: list[float], *name: str) -> Floats:
        if len(values) not in (1, size):
            raise SettingError(
                (*key, *name), f"give one number, or one for each of {', '.join(plan.components)}."
            )
        return np.broadcast_to(values, size)

    to_internal = np.linalg.inv(plan.basis)
    if half_t := settings.half_t:
        scales = np.eye(size)
        if half_t.scale:
            scales = to_internal * by_component(half_t.scale, "half_t", "scale")
        return InverseWishart.half_t(scales, half_t.df)
    if expanded := settings.expanded:
        squares = expanded.df * by_component(expanded.scale, "expanded", "scale")
        squares = squares * by_component(expanded.alpha_variance, "expanded", "alpha_variance")
        spread = to_internal * np.sqrt(squares)
        prior = InverseWishart(0 * spread, spread, expanded.df, "parameter-expanded")
    else:
        assert settings.scale is not None and settings.df
        scale = plan.internal(checked_matrix(settings.scale, plan.components, (*key, "scale")))
        prior = InverseWishart(settings.df * scale, 0 * scale, settings.df)
    singular = not expanded and np.linalg.eigvalsh(prior.sums_of_squares)[0] <= 0
    if singular or prior.df <= size - 1:
        raise SettingError(
            key,
            f"this prior is improper. Give a positive definite `scale`, and `df` above {size - 1}.",
        )
    return prior
