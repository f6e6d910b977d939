"""Profile-likelihood intervals for heritabilities and correlations.

Whatever maximises l less a penalty on a function also maximises l among the points with that value
of the function. So each fit with a pull towards a target gives an exact point of the profile, and
the pull's strength there gives its slope.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Variances
from genevalcli.engines.reml.fitting import Optimum
from genevalcli.engines.reml.penalties import Addition
from genevalcli.engines.reml.search import Search
from genevalcli.errors import listing
from genevalcli.progress import progress
from genevalcli.results.parameters import Definitions
from genevalcli.results.variance_tables import standard_errors

CUT_OFF = 1.959963984540054  # the root of the 95% point of chi-square with one degree of freedom
ACCURACY = 3e-3  # in that root
# A limit this close to its bound is given as the bound.
AT_BOUND = 1e-3
MOST_FITS = 25
MOST_ROUNDS = 25
# The pull's SD, as a share of the distance from the estimate to its target.
PULL = 0.1

Function = Callable[[Floats2], Floats]


def profile_intervals(
    definitions: Definitions, optimum: Optimum, variances: Variances
) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """95% limits by the quantity's name, and a warning for any that were not found."""
    optimum = replace(optimum, likelihood=optimum.likelihood.for_many_points())
    parameters, theta = optimum.likelihood.parameters, optimum.last.point.theta
    effects = {one.name: one for one in definitions.description.effects}
    found = definitions.quantities(variances.matrices, curves=False, rest=variances)
    errors = standard_errors(definitions, variances)

    def values(thetas: Floats2) -> Floats2:
        matrices = [np.array(own) for own in zip(*map(parameters.matrices, thetas), strict=True)]
        rest = Variances(matrices, named=parameters.named(thetas))
        return np.array([one.value for one in definitions.quantities(matrices, False, rest)])

    nearby = values(
        theta
        + np.array([[0], [0.1], [0.2]])
        * (np.sin(np.arange(1, len(theta) + 1)) / 200 + parameters.start - theta)
    )
    wanted = [
        index
        for index, one in enumerate(found)
        if one.is_a("heritability", "correlation") and np.ptp(nearby[index]) > 1e-12
    ]
    intervals: dict[str, tuple[float, float]] = {}
    failed = []
    with progress("Profile interval", len(wanted)) as report:
        for done, index in enumerate(wanted, 1):
            one = found[index]
            bounds = (-1.0, 1.0)
            if one.parameter == "heritability":
                effect = next(
                    own
                    for name, own in effects.items()
                    if (one.effect or "").partition("[")[0] == name
                )
                simple = effect.settings.in_phenotypic_variance and not effect.settings.maternal
                bounds = (
                    0.0,
                    effect.genetic_multiple / np.sum(np.square(effect.weights))
                    if simple
                    else np.inf,
                )
            # Where a variance may be zero, any correlation fits as well.
            own = (f"heritability:{one.effect}:{trait}" for trait in (one.first, one.second))
            if not np.isfinite(one.value) or any(intervals.get(name, (1,))[0] == 0 for name in own):
                intervals[one.name] = bounds
                continue
            reach = CUT_OFF * errors[index] if np.isfinite(errors[index]) else 0.1
            lower, upper = (
                _limit(optimum, lambda thetas, at=index: values(thetas)[at], bound, min(reach, 0.5))  # type: ignore[misc]
                for bound in bounds
            )
            intervals[one.name] = (lower, upper)
            failed += [one.name] if np.isnan(lower + upper) else []
            report(done, one.name)
    return intervals, [
        f"A profile limit was not found for {listing(failed)}, and is left empty."
    ] * bool(failed)


class _Probe(NamedTuple):
    """One fit. Distances are from the estimate, towards the bound."""

    aim: float  # of the pull
    moved: float
    root: float  # of the deviance
    theta: Floats


def _limit(optimum: Optimum, function: Function, bound: float, reach: float) -> float:
    """The limit between the estimate and a bound. The deviance rises with the pull's aim."""
    likelihood, best = optimum.likelihood, optimum.last
    estimate = float(function(best.point.theta[None])[0])
    room, side = abs(bound - estimate), np.sign(bound - estimate)
    if room < AT_BOUND:
        return bound
    aim = min(reach, room)
    strength = 1 / (PULL * aim) ** 2
    inside, outside = _Probe(0.0, 0.0, 0.0, best.point.theta), None
    for fit in range(MOST_FITS):
        pull = _pull(function, estimate + side * aim, strength)
        search = Search(likelihood, penalty=pull, tolerance=1e-5)
        *_, last = islice(search.rounds(likelihood.evaluate(inside.theta)), MOST_ROUNDS)
        theta = last.point.theta
        fall = max(best.objective - last.objective + pull(theta).value, 1e-12)
        probe = _Probe(aim, side * (function(theta[None])[0] - estimate), np.sqrt(2 * fall), theta)
        slope, gap = strength * (aim - probe.moved), room - probe.moved
        step = (CUT_OFF - probe.root) * probe.root / slope if slope > 0 else np.inf
        if abs(probe.root - CUT_OFF) < ACCURACY and last.distance < 1e-3:
            return float(estimate + side * (probe.moved + np.clip(step, -1e-3, min(1e-3, gap))))
        if probe.root >= CUT_OFF:
            outside = probe
        elif gap < AT_BOUND or (gap < 0.01 * room and fall + 4 * slope * gap < CUT_OFF**2 / 2):
            return bound
        else:
            inside = probe

        if outside:
            share = (CUT_OFF - inside.root) / (outside.root - inside.root)
            if outside.moved - inside.moved < 2e-4 or outside.aim - inside.aim < 1e-5:
                return float(
                    estimate + side * (inside.moved + share * (outside.moved - inside.moved))
                )
            # Interpolation is fast where the profile is smooth, and halving is sure where not.
            aim = inside.aim + (outside.aim - inside.aim) * (0.5 if fit % 3 == 2 else share)
        elif step < gap:
            aim += min(step * 1.02 * 2 ** max(0, fit - 2), 3 * aim)
        else:  # Next to a bound the profile can be vertical, so the aim goes ever further past it.
            aim = min(room + 4 * max(aim - room, PULL * room), 4 * aim)
    return np.nan


def _pull(function: Function, target: float, strength: float) -> Callable[[Floats], Addition]:
    def penalty(theta: Floats) -> Addition:
        steps = np.diag(1e-5 * np.maximum(np.abs(theta), 1e-6))
        values = function(np.vstack([theta, theta + steps, theta - steps]))
        above, below = values[1:].reshape(2, -1)
        gradient = np.nan_to_num((above - below) / (2 * np.diag(steps)))
        gap = values[0] - target
        return Addition(
            -strength * gap**2 / 2,
            -strength * gap * gradient,
            strength * np.outer(gradient, gradient),
        )

    return penalty
