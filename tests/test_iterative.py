"""The iterative solver against dense matrices, whole and in strips."""

from dataclasses import replace

import numpy as np
import pytest
from internals import model_of, starting_system
from numpy.testing import assert_allclose, assert_array_equal
from populations import Study
from scenarios import PEDIGREES, Scenario

import genevalcli
from genevalcli.checkpoints import Checkpoints
from genevalcli.equations import places, preconditioner, strips
from genevalcli.equations.design import Design
from genevalcli.equations.iteration import Iteration
from genevalcli.equations.iterative import ERROR_BOUND, IterativeSolver
from genevalcli.equations.system import System
from genevalcli.linalg.conjugate_gradients import conjugate_gradients
from genevalcli.machine import using_threads
from genevalcli.model.relationship import Relationship, RootedRelationship
from genevalcli.model.spectral import in_spectral_form


class DenseVectors:
    """Conjugate gradients' vectors for a plain matrix, without a preconditioner."""

    def __init__(self, matrix, side):
        self.matrix, self.image = matrix, 0 * side
        self.x, self.r, self.p = 0 * side, side.copy(), 0 * side

    def point_along(self, direction):
        self.p = direction

    def multiply(self):
        self.image = self.matrix @ self.p
        return self.p @ self.image

    def descend(self, step):
        self.r = self.r - step * self.image
        return self.r @ self.r

    def turn(self, step, ratio):
        self.x, self.p = self.x + step * self.p, self.r + ratio * self.p

    def solution(self):
        return self.x

    finish = solution

    def saved(self):
        return np.array([self.x, self.r, self.p])

    def restore(self, vectors):
        self.x, self.r, self.p = vectors


def solve(matrix, side, start=None, **options):
    options = {"tolerance": 1e-4, "max_iterations": 5000, "report": lambda *_: None} | options
    return conjugate_gradients(DenseVectors(matrix, side), start, **options)


def system_of(config):
    return starting_system(in_spectral_form(model_of(config)))


def dense_matrix(system):
    free = np.ones(system.design.size)
    free[system.design.pinned] = 0
    return np.array([system.multiply(unit) for unit in np.diag(free)])


def energy_of_error(system, solution, side):
    matrix = dense_matrix(system)
    error = solution - np.linalg.lstsq(matrix, side, rcond=1e-11)[0]
    return np.sqrt(abs(error @ matrix @ error))


@pytest.fixture
def in_strips(monkeypatch):
    """Treat small models as large ones are treated."""
    monkeypatch.setattr(strips, "LEAST_PER_STRIP", 10)
    monkeypatch.setattr(strips, "FEW_LEVELS", 4)
    monkeypatch.setattr(places, "PLACES_PER_PIECE", 1)


@pytest.mark.parametrize("start", [None, "random", "out only in the slowest direction"])
def test_conjugate_gradients_bound_the_energy_of_the_error(start):
    generator = np.random.default_rng(1)
    vectors = np.linalg.qr(generator.normal(size=(300, 300)))[0]
    matrix = (vectors * np.geomspace(1e-4, 2, 300)) @ vectors.T
    side = generator.normal(size=300)
    exact = np.linalg.solve(matrix, side)
    if start == "random":
        start = generator.normal(size=300)
    elif start:
        start = exact + 0.1 * vectors[:, 0] + 1e-4 * vectors[:, -1]
    result = solve(matrix, side, start)
    error = result.values - exact
    assert result.converged
    assert np.sqrt(error @ matrix @ error) <= result.error < 1e-4


def test_the_solver_ignores_a_state_from_other_equations():
    class Latest(Checkpoints):
        state = None

        def restored(self, part):
            return self.state

        def offer(self, part, state, insist=False):
            self.state = state()

    diagonal, options = np.arange(1.0, 30), {"tolerance": 1e-10, "checkpoints": Latest()}
    for side, limit in ((1.0, 5), (1.000001, 100)):
        solution = solve(np.diag(diagonal), np.full(29, side), max_iterations=limit, **options)
    assert_allclose(solution.values, side / diagonal, rtol=1e-9)


@pytest.mark.parametrize("seed", range(len(PEDIGREES)))
def test_product_and_preconditioner_agree_with_dense_ones(in_strips, seed):
    system = system_of(Scenario(seed).config("blup", given=True))
    solver, matrix = IterativeSolver(system), dense_matrix(system)
    layout, free = solver._layout, np.diag(matrix) > 0
    assert len(layout.strips) == 4
    side, direction = np.random.default_rng(seed).normal(size=(2, len(matrix))) * free

    iteration = Iteration(solver._equations, map)
    iteration.aim_at(side)
    iteration.point_along(direction)
    assert iteration.multiply() == pytest.approx(direction @ matrix @ direction)
    product = iteration.descend(0.3)
    iteration.turn(0.3, 0.2)
    solution, residual, turned = iteration.saved()
    assert_allclose(solution, 0.3 * direction)
    assert_allclose(residual[free], (side - 0.3 * matrix @ direction)[free], atol=1e-9)

    widths = np.concatenate([np.full(one.levels, one.width) for one in system.model.terms])
    level = np.repeat(np.arange(len(widths)), widths)
    blocks = np.linalg.pinv(matrix * np.equal.outer(level, level), hermitian=True)
    coarse = layout.outward(1.0 * solver._aggregated[0])
    z = 1.0 * np.equal.outer(coarse, np.unique(coarse[coarse > 0]))
    small = z.T @ matrix @ z
    small += preconditioner.RIDGE * np.diag(np.diag(small))
    residual = residual * free
    expected = blocks @ residual
    expected += preconditioner.COARSE_WEIGHT * z @ np.linalg.solve(small, z.T @ residual)
    assert_allclose(turned, expected + 0.2 * direction, atol=1e-5 * np.abs(expected).max())
    assert product == pytest.approx(residual @ expected, rel=1e-5)

    solved = solver.solve()
    side = system.right_side(system.model.response)
    assert energy_of_error(system, solved.values, side) <= solved.error < 1e-4


def test_threads_change_no_digit(in_strips):
    system = system_of(Study.random(1, 3, animals=200, records=3000).config("blup"))
    solutions = []
    for threads in (1, 2, 3):
        with using_threads(threads):
            solutions.append(IterativeSolver(system).solve().values)
    assert_array_equal(solutions[0], solutions[1])
    side = system.right_side(system.model.response)
    assert max(energy_of_error(system, one, side) for one in solutions[1:]) < 1e-4


@pytest.mark.parametrize("change", ["variances", "weights", "root", "product only"])
def test_a_solver_is_updated_and_its_twin_is_not(in_strips, change):
    system = system_of(Study.random(2, 2).config("blup"))
    generator, model, matrices = np.random.default_rng(2), system.model, system.matrices
    animal, pen = model.random
    related = animal.relationship
    if change == "variances":
        matrices = [2 * matrices[0] + 1, matrices[1] / 3, np.eye(2)]
    elif change == "weights":
        weights = generator.uniform(0.5, 2, len(model.response))
        pen = replace(pen, columns=[replace(one, values=weights) for one in pen.columns])
    elif change == "root":
        root = related.root.multiply(generator.uniform(0.5, 2, (animal.levels, 1))).tocsr()
        animal = replace(animal, relationship=RootedRelationship(root, 0.0, related.variances))
    else:
        animal = replace(animal, relationship=Relationship(related.precision, 0, related.variances))
    model = replace(model, random=[animal, pen])
    changed = System(model, Design(model), matrices)

    solver = IterativeSolver(changed if change == "product only" else system)
    twin, before = solver.twin(), solver.system
    solver.update(changed)
    sides = [changed.right_side(one) for one in generator.normal(size=(2, *model.response.shape))]
    starts = [twin.solve(side).values for side in sides]
    for side, start in zip(sides, starts, strict=True):
        assert energy_of_error(changed, solver.solve(side, start).values, side) < 1e-4
        assert energy_of_error(before, start, side) < 1e-4


def test_the_second_level_saves_iterations_on_curves(root, monkeypatch):
    system = system_of(root / "sample_data/dairy/config.yaml")
    with_it = IterativeSolver(system).solve().iterations
    monkeypatch.setattr(preconditioner, "COARSE_WEIGHT", 0.0)
    assert with_it < 0.6 * IterativeSolver(system).solve().iterations


@pytest.mark.parametrize("share", [1, 1e-2, 1e-4])
def test_the_tolerance_allows_for_fixed_groups_that_are_less_sure_than_a_genetic_sd(share):
    scenario = Scenario(1, maternal=False)
    scenario.truth[0] = share * scenario.truth[0]
    config = scenario.config("blup", given=True)
    errors = scenario.reported(genevalcli.run(config), "se") / np.sqrt(np.diag(scenario.truth[0]))
    assert errors.max() * IterativeSolver(system_of(config)).tolerance < ERROR_BOUND
