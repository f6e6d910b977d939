"""Tests of single markers, from how much each back-solved effect varies under the model.

An effect over that standard deviation is the statistic of a mixed model that fits the marker as
fixed, at the same variances (Aguilar et al. 2019).
"""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2
from genevalcli.engines.fit import Inverse
from genevalcli.equations.design import Design
from genevalcli.equations.draws import Simulator
from genevalcli.equations.iterative import IterativeSolver
from genevalcli.equations.system import System
from genevalcli.genomic.calls import spans
from genevalcli.genomic.markers import Markers
from genevalcli.inference.markers.effects import back_solved, solver_of
from genevalcli.machine import blas_threads, granted_threads, in_parallel
from genevalcli.model.form import Model
from genevalcli.model.relationship import Genotyped
from genevalcli.model.spectral import in_spectral_form
from genevalcli.progress import progress

# Below this reliability, a marker's is lost in rounding, and the records say nothing of it.
LEAST_RELIABILITY = 1e-9
# Of the simulated solutions, in standard errors.
TOLERANCE = 0.01
TILE = 512
SEED = 1


@dataclass(frozen=True)
class Scan:
    """By marker and output, on the scale of Z. NaN stands for what is not known."""

    p_values: Floats2
    errors: Floats2 | None = None  # of prediction
    unshrunk: Floats2 | None = None
    unshrunk_errors: Floats2 | None = None


def exact_flops(genotyped: Genotyped, outputs: int) -> int:
    animals = len(genotyped.levels)
    return outputs * animals**2 * (genotyped.matrix.markers.count + 4 * animals)


def exact_scan(
    model: Model, at: int, effects: Floats2, inverse: Inverse, spread: Floats2 | None
) -> Scan:
    """`spread` has any further directions of the solution's error, each one SD long."""
    from scipy.special import ndtr

    term, index, system = model.random[at], len(inverse.system.model.fixed) + at, inverse.system
    genotyped = term.relationship.genomic
    assert genotyped
    loadings, matrix = term.outputs @ system.loadings[index], genotyped.matrix
    further = [
        genotyped.own(system.design.block(np.ascontiguousarray(one), index))
        for one in (() if spread is None else spread)
    ]
    levels, variances = np.append(np.arange(genotyped.groups), genotyped.levels), []
    with progress("Marker tests, trait", len(loadings)) as report:
        for done, loading in enumerate(loadings, 1):
            errors = _of_own(genotyped, inverse.equations.dense_errors(index, levels, loading))
            for direction in further:
                errors += np.outer(direction @ loading, direction @ loading)
            middle = _explained(genotyped, errors, loading @ loading)
            variances.append(matrix.of_markers**2 * _quadratic_forms(matrix.markers, middle))
            report(done, "")
    prior, explained = matrix.of_markers * np.sum(loadings**2, axis=1), np.column_stack(variances)
    errors = np.sqrt(np.maximum(prior - explained, 0))
    explained[explained <= LEAST_RELIABILITY * prior] = np.nan
    sds = np.sqrt(explained)
    return Scan(2 * ndtr(-np.abs(effects) / sds), errors, effects * prior / explained, prior / sds)


def sampled_scans(
    model: Model, matrices: list[Floats2], terms: list[int], samples: int
) -> list[Scan]:
    """Each effect over the root mean square of its values in simulated records.

    Under the model that ratio is Student's t, so few samples cost power and not validity.
    """
    from scipy.special import stdtr

    solved = in_spectral_form(model)
    system = System(solved, Design(solved), matrices)
    solver, simulator = IterativeSolver(system), Simulator(solved)

    def effects_from(records: Floats2) -> list[Floats2]:
        solution = solver.solve(system.right_side(records), tolerance=TOLERANCE).values
        effects, found = system.effects(solution), []
        for at in terms:
            genotyped = model.random[at].relationship.genomic
            assert genotyped
            own = system.design.block(effects, len(model.fixed) + at)
            found.append(back_solved(genotyped, solved.random[at].reported(own)))
        return found

    observed, generator = effects_from(model.response), np.random.default_rng(SEED)
    squares = [np.zeros(one.shape) for one in observed]
    with progress("Marker tests, sample", samples) as report:
        for done in range(1, samples + 1):
            drawn = effects_from(simulator.records(system, generator)[1])
            squares = [total + one**2 / samples for total, one in zip(squares, drawn, strict=True)]
            report(done, "")
    scans = []
    for at, effects, explained in zip(terms, observed, squares, strict=True):
        loadings = model.random[at].outputs @ system.loadings[len(model.fixed) + at]
        explained[explained <= LEAST_RELIABILITY * np.sum(loadings**2, axis=1)] = np.nan
        scans.append(Scan(2 * stdtr(samples, -np.abs(effects) / np.sqrt(explained))))
    return scans


def _of_own(genotyped: Genotyped, errors: Floats2) -> Floats2:
    """From the errors of groups and animals, those of what animals have beyond their groups."""
    if groups := genotyped.groups:
        for _ in range(2):
            errors = (errors[groups:] - genotyped.group_shares @ errors[:groups]).T
    return errors


def _explained(genotyped: Genotyped, errors: Floats2, variance: float) -> Floats2:
    """Overwrite the error covariances of u with the covariances of the estimate of Gw⁻¹u."""
    covariance = genotyped.covariance
    assert covariance is not None
    tiles, solve = list(spans(len(errors), TILE)), solver_of(genotyped)
    with blas_threads(granted_threads.get()):
        for at in tiles:
            errors[at] = solve((variance * covariance[at] - errors[at]).T).T
        for at in tiles:
            errors[:, at] = solve(errors[:, at])
    return errors


def _quadratic_forms(markers: Markers, middle: Floats2) -> Floats:
    """The diagonal of Z'MZ, from the tiles of the symmetric M on and below its diagonal."""

    def of_block(some: slice) -> Floats:
        block, total = markers.block(some.start, some.stop), np.zeros(some.stop - some.start)
        for at in spans(len(middle), TILE):
            product = block[:, at] @ middle[at, at]
            product += 2 * (block[:, : at.start] @ middle[: at.start, at])
            total += np.einsum("ma,ma->m", product, block[:, at])
        return total

    return np.concatenate(in_parallel(of_block, spans(markers.count, TILE)))
