"""The error that whole populations share.

Fixed effects hide the mean merit of a generation, a line or a group, which is then as uncertain as
drift has made it. That error arises in the long loops that propagation misses, but it has few
dimensions. Lanczos's method finds them, among the means of the contemporary groups, and each one
costs a rough solve: with x = C⁻¹b, the error of b'w explains xx' / b'x of the error covariance.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats
from genevalcli.engines.reliability.rows import main_classes, record_slots
from genevalcli.equations.draws import Simulator
from genevalcli.equations.iterative import IterativeSolver
from genevalcli.equations.system import System
from genevalcli.model.form import Model, RandomTerm

# As shares of the variance: the drift that is looked for, and the gain at which the search ends.
NOTABLE, SLIGHT = 0.01, 0.004
# Each component gets at most this many directions.
MOST_DIRECTIONS = 24
TOLERANCE = 0.05


def drifts(term: RandomTerm) -> bool:
    """Whether the levels have enough in common to matter. Inbreeding shows it, in a pedigree."""
    relationship = term.relationship
    shared = max(2 * (relationship.variances.mean() - 1), 10 / term.levels)
    return bool(relationship.groups or shared > NOTABLE)


def shared_errors(system: System) -> Iterator[Floats]:
    """Independent directions of the error in the effects, each one standard deviation long."""
    model, design = system.model, system.design
    chosen = [(index, term) for index, term in system.random_terms() if drifts(term)]
    if not chosen:
        return
    means = [_class_means(model, term) for _, term in chosen]
    whitening = [np.linalg.inv(system.loadings[index]) for index, _ in chosen]
    ends = np.cumsum([one.shape[0] * len(root) for one, root in zip(means, whitening, strict=True)])
    parts = list(zip([index for index, _ in chosen], means, whitening, strict=True))

    def measured(effects: Floats) -> Floats:
        own = (mean @ design.block(effects, index) @ root.T for index, mean, root in parts)
        return np.concatenate([one.ravel() for one in own])

    def right_side(weights: Floats) -> Floats:
        side = np.zeros(design.size)
        for (index, mean, root), own in zip(parts, np.split(weights, ends[:-1]), strict=True):
            design.block(side, index)[:] = mean.T @ (own.reshape(-1, len(root)) @ root)
        if base := model.group_base:
            side -= base.measure.T @ (base.null.T @ side)
        return system.loaded(side)

    # Components, and separate lines, have equal drift. So several searches take turns.
    components = sum(term.width for _, term in chosen)
    waiting = deque(measured(one) for one in _starts(system, components + 1))
    gains: deque[float] = deque(maxlen=len(waiting))
    found: list[tuple[Floats, Floats]] = []
    solver = IterativeSolver(system)
    while waiting and len(found) < min(MOST_DIRECTIONS * components, ends[-1]):
        weights = waiting.popleft()
        length = np.linalg.norm(weights)
        for earlier, image in 2 * found:
            weights -= earlier * (image @ weights)
        if np.linalg.norm(weights) <= 1e-6 * length:
            continue
        weights /= np.linalg.norm(weights)
        side = right_side(weights)
        solution = solver.solve(side, tolerance=TOLERANCE).values
        if (variance := side @ solution) < 1e-9:  # Fixed groups can define a mean to be zero.
            continue
        effects = system.effects(solution / np.sqrt(variance))
        effects = model.group_base.rebased(effects) if model.group_base else effects
        yield effects
        image = measured(effects)
        found.append((weights / np.sqrt(variance), image))
        waiting.append(image.copy())
        gains.append(image @ image / len(model.response))
        if len(gains) == gains.maxlen and sum(gains) < SLIGHT * components:
            return


def _class_means(model: Model, term: RandomTerm) -> sp.csr_array:
    """By class and level: the mean over the class's records, times the root of their number."""
    fixed = model.fixed[main_classes(model)]
    levels = record_slots(0, term, model.observed)[0].levels
    classes, levels = fixed.slots[0][levels < term.levels], levels[levels < term.levels]
    weights = np.bincount(classes)[classes] ** -0.5
    return sp.csr_array((weights, (classes, levels)), shape=(fixed.levels, term.levels))


def _starts(system: System, count: int) -> Iterator[Floats]:
    """Effects from the prior, whose class means are mostly drift."""
    simulator, generator = Simulator(system.model), np.random.default_rng(0)
    for _ in range(count):
        solution = simulator.solution(system, generator)
        for index, term in system.random_terms():
            block, relationship = system.design.block(solution, index), term.relationship
            block += 0.2 * generator.standard_normal(term.width)
            if groups := relationship.groups:
                block += relationship.from_groups(generator.standard_normal((groups, term.width)))
        yield system.effects(solution)
