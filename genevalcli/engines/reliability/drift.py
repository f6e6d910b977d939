"""The error that whole populations share.

Fixed effects hide the mean merit of a generation, a line or a group, which is then as uncertain as
drift has made it. That error arises in the long loops that propagation misses, but it has few
dimensions. Lanczos's method finds them, among the means of the contemporary groups, and each one
costs a rough solve: with x = C⁻¹b, the error of b'w explains xx' / b'x of the error covariance.
"""

from collections import deque
from collections.abc import Iterator
from copy import copy

import numpy as np
import scipy.sparse as sp

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.reliability.genomic.errors import by_pedigree
from genevalcli.engines.reliability.rows import record_slots
from genevalcli.equations.design import Design
from genevalcli.equations.draws import related_draws
from genevalcli.equations.iterative import IterativeSolver
from genevalcli.equations.places import main_classes
from genevalcli.equations.system import System
from genevalcli.model.form import Model, RandomTerm
from genevalcli.model.spectral import in_spectral_form

# As shares of the variance: the drift that is looked for, and the gain at which the search ends.
NOTABLE, SLIGHT = 0.01, 0.004
# Each component gets at most this many directions.
MOST_DIRECTIONS = 24
# Of a solve, times the root of the records, as the standard error of a notable direction grows.
TOLERANCE = 1e-3


def drifts(term: RandomTerm) -> bool:
    """Whether the levels have enough in common to matter. Inbreeding shows it, in a pedigree."""
    relationship = term.relationship
    if relationship.genomic:  # Genotypes may show families and breeds that no pedigree does.
        return True
    shared = max(2 * (relationship.variances.mean() - 1), 10 / term.levels)
    return bool(relationship.groups or shared > NOTABLE)


def shared_errors(system: System) -> Iterator[list[Floats2]]:
    """Independent directions of the error in the effects, each one standard deviation long.

    Each is by random term, level and component.
    """
    chosen = [(index, term) for index, term in system.random_terms() if drifts(term)]
    if not chosen:
        return
    means = [_class_means(system.model, term) for _, term in chosen]
    if any(term.relationship.factor is not None for _, term in chosen):
        system = copy(system)
        system.model = in_spectral_form(system.model)
        system.design = Design(system.model)
    model, design = system.model, system.design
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
    solver, tolerance = IterativeSolver(system), TOLERANCE * max(len(model.response) ** 0.5, 50)
    while waiting and len(found) < min(MOST_DIRECTIONS * components, ends[-1]):
        weights = waiting.popleft()
        length = np.linalg.norm(weights)
        for earlier, image in 2 * found:
            weights -= earlier * (image @ weights)
        if np.linalg.norm(weights) <= 1e-6 * length:
            continue
        weights /= np.linalg.norm(weights)
        side = right_side(weights)
        solution = solver.solve(side, tolerance=tolerance).values
        if (variance := side @ solution) < 1e-9:  # Fixed groups can define a mean to be zero.
            continue
        effects = system.effects(solution / np.sqrt(variance))
        effects = model.group_base.rebased(effects) if model.group_base else effects
        blocks = ((term, design.block(effects, index)) for index, term in system.random_terms())
        yield [own if term.mapping is None else term.mapping @ own for term, own in blocks]
        image = measured(effects)
        found.append((weights / np.sqrt(variance), image))
        waiting.append(image.copy())
        gains.append(image @ image / len(model.response))
        if len(gains) == gains.maxlen and sum(gains) < SLIGHT * components:
            return


def _class_means(model: Model, term: RandomTerm) -> sp.csr_array | Floats2:
    """By class and level solved for: its records' mean, times the root of their number."""
    fixed = model.fixed[main_classes(model)]
    levels = record_slots(0, term, model.observed)[0].levels
    classes, levels = fixed.slots[0][levels < term.levels], levels[levels < term.levels]
    weights = np.bincount(classes)[classes] ** -0.5
    means = sp.csr_array((weights, (classes, levels)), shape=(fixed.levels, term.levels))
    return means if term.relationship.factor is None else means @ term.relationship.factor


def _starts(system: System, count: int) -> Iterator[Floats]:
    """Effects from the prior, whose class means are mostly drift."""
    plain = [by_pedigree(term).relationship for term in system.model.random]
    draws, generator = list(map(related_draws, plain)), np.random.default_rng(0)
    for _ in range(count):
        solution = np.zeros(system.design.size)
        for (index, term), relationship, draw in zip(
            system.random_terms(), plain, draws, strict=True
        ):
            block = system.design.block(solution, index)[: relationship.size]
            block += draw(generator, term.width) + 0.2 * generator.standard_normal(term.width)
            if groups := relationship.groups:
                block += relationship.from_groups(generator.standard_normal((groups, term.width)))
        yield system.effects(solution)
