"""Priors that would leave the posterior improper, which a chain need not show.

Flat priors are allowed only where it is sure to be proper. The likelihood must fall fast enough as
any set of the flat matrices grows. For k components in all, it does if those matrices reach more
than 2k contrasts that the fixed effects leave free (Hobert and Casella 1996).
"""

from dataclasses import replace

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.gibbs.liability_scale import (
    flat_parameters,
    scaling_terms,
    standardised_traits,
)
from genevalcli.equations.design import Design
from genevalcli.equations.direct import DirectEquations, analyse_equations
from genevalcli.equations.system import System
from genevalcli.errors import SettingError, counted
from genevalcli.model.form import Categories, Covariance, Model, RandomTerm

REMEDY = "Remove the prior, or use `half_t`."
# A held matrix with a smaller eigenvalue pins the effects, and the chain cannot move.
LEAST_HELD = 1e-4


def pins_effects(covariance: Covariance) -> bool:
    singular = np.linalg.eigvalsh(covariance.start)[0] < LEAST_HELD and not covariance.free.all()
    return bool(covariance.rank or singular)


def refuse_improper(model: Model) -> None:
    _refuse_flat(model)
    standardised = [one.trait for one in standardised_traits(model)]
    for outcome in model.outcomes:
        if isinstance(outcome, Categories) and outcome.trait not in standardised:
            for term in scaling_terms(model, outcome).values():
                _refuse_drifting(term, outcome, flat_parameters(model, outcome))


def _refuse_drifting(term: RandomTerm, outcome: Categories, flat: int) -> None:
    """As the term's SD grows, the posterior gains a power of it for each flat parameter.

    It loses one for each of the prior's df, and for each level with records in several categories.
    """
    prior, rows = term.covariance.prior, outcome.codes >= 0
    assert prior
    levels = np.unique(
        np.column_stack([slot[rows] for slot in term.slots]), axis=0, return_inverse=True
    )[1]
    mixed = len(np.unique(levels * outcome.count + outcome.codes[rows])) - levels.max() - 1
    # Many records a level leave the fixed effects nothing to gain as the SD grows.
    if mixed <= flat and len(levels) < 2 * (levels.max() + 1):
        needed = flat - mixed + len(prior.spread) - 1
        if prior.df <= needed:
            raise SettingError(
                ("model", "random", term.name, "prior"),
                f"with about one categorical record a level, and flat priors on {flat} fixed "
                "effects and thresholds, this prior leaves the posterior improper, and the chain "
                "would drift to a heritability of 1. Remove it, since the default is safe, or "
                f"give it a `df` well above {needed}.",
            )


def _refuse_flat(model: Model) -> None:
    sizes = {
        index: int(one.free.any(axis=0).sum())
        for index, one in enumerate(model.covariances)
        if one.prior and one.prior.kind == "flat" and one.estimated
    }
    if not sizes:
        return

    def key(index: int) -> tuple[str, ...]:
        own = ("random", model.random[index].name) if index < len(model.random) else ("residual",)
        return ("model", *own, "prior")

    if model.outcomes:
        raise SettingError(
            key(min(sizes)),
            "with categories, limits or counts the likelihood need not vanish as a variance "
            f"grows, so a flat prior can leave the posterior improper. {REMEDY}",
        )
    contrasts = _Contrasts(model, 2 * sum(sizes.values()) + 1)
    reached, components = {index: contrasts.reached(index) for index in sizes}, 0
    for index in sorted(sizes, key=reached.__getitem__):
        components += sizes[index]
        if reached[index] <= 2 * components:
            raise SettingError(
                key(index),
                f"beside the fixed effects the records hold {counted(reached[index], 'contrast')} "
                f"on '{model.covariances[index].effect}', and the flat priors need "
                f"{2 * components + 1} for a proper posterior. {REMEDY}",
            )


class _Contrasts:
    """Counts them, up to `most`, as the rank of random draws with the fixed effects taken out."""

    def __init__(self, model: Model, most: int) -> None:
        self._model, self._design, self._generator = model, Design(model), np.random.default_rng(0)
        self._groups = sum(term.relationship.groups for term in model.random)
        self._draws = most + self._groups
        fixed = replace(model, random=[], group_base=None)
        design = Design(fixed)
        matrices = [np.eye(design.shape[1])] * len(fixed.covariances)
        self._system = System(fixed, design, matrices)
        self._equations = DirectEquations(fixed, design, analyse_equations(fixed, design))
        self._equations.factorise(self._system)

    def reached(self, index: int) -> int:
        ranks = []
        for component in np.flatnonzero(self._model.covariances[index].free.any(axis=0)):
            draws = [self._draw(index, component) for _ in range(self._draws)]
            left = np.array([self._unexplained(one).ravel() for one in draws])
            ranks.append(np.linalg.matrix_rank(left, tol=1e-6 * np.linalg.norm(draws[0])))
        return max(int(min(ranks)) - max(self._groups - 1, 0), 0)

    def _draw(self, index: int, component: int) -> Floats2:
        model, design = self._model, self._design
        if index < len(model.random):
            effects = np.zeros(design.size)
            own = design.block(effects, len(model.fixed) + index)[:, component]
            own[:] = self._generator.standard_normal(len(own))
            return design.expand(effects) * model.observed
        residual, draw = model.residual, np.zeros(design.shape)
        own = residual.covariance_of[residual.pattern] == index - len(model.random)
        draw[:, component] = own * self._generator.standard_normal(len(own))
        return draw * model.observed

    def _unexplained(self, draw: Floats2) -> Floats2:
        solution = self._equations.factor.solve(self._system.right_side(draw))
        return (draw - self._system.design.expand(solution)) * self._model.observed
