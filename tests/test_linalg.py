import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from populations import random_covariance

from genevalcli.linalg import dense, ordering, schedule, symbolic
from genevalcli.linalg.cholesky import Factor
from genevalcli.linalg.ordering import fill_reducing_order
from genevalcli.linalg.rank import LeastSquares
from genevalcli.linalg.symbolic import analyse
from genevalcli.machine import using_threads


def random_system(seed, nodes, degree, largest):
    generator = np.random.default_rng(seed)
    edges = generator.random((nodes, nodes)) < degree / nodes / 2
    edges[:, :2] |= degree > 0  # Two rows that touch everything, as a mean does.
    graph = edges | edges.T | np.eye(nodes, dtype=bool)
    sizes = generator.integers(1, largest + 1, nodes)
    node = np.repeat(np.arange(nodes), sizes)
    pattern = graph[np.ix_(node, node)]
    matrix = np.tril(generator.normal(size=pattern.shape) * pattern, -1)
    matrix += matrix.T
    matrix += np.diag(np.abs(matrix).sum(axis=1) + 0.1)
    return sp.csr_array(graph), sizes, pattern, matrix


@pytest.mark.parametrize(
    ("nodes", "degree", "largest"),
    [
        (1, 0, 1),
        (1, 0, 12),
        (30, 0, 2),
        (60, 2, 1),
        (200, 4, 3),
        (700, 45, 1),
        (500, 7, 3),
        (80, 3, 12),
    ],
)
@pytest.mark.parametrize(("threads", "listed"), [(1, True), (3, True), (2, False)])
def test_factor_agrees_with_dense_algebra(nodes, degree, largest, threads, listed, monkeypatch):
    if not listed:  # As in a factor too large for 32-bit places.
        monkeypatch.setattr(symbolic, "LISTED_HEIGHT", 0)
    monkeypatch.setattr(schedule, "LEAST_SECONDS", 0)
    monkeypatch.setattr(schedule, "TALL", 30)
    monkeypatch.setattr(schedule, "BAND_ENTRIES", 5000)
    graph, sizes, pattern, matrix = random_system(nodes, nodes, degree, largest)
    analysis = analyse(graph, sizes)
    with using_threads(threads):
        factor = Factor(analysis)
    rows, columns = np.nonzero(pattern)
    factor.values[analysis.locate(rows, columns)] = matrix[rows, columns]
    factor.factorise()
    inverse = np.linalg.inv(matrix)
    sides = np.random.default_rng(0).normal(size=(len(matrix), 3))

    assert 2 * np.log(factor.diagonal).sum() == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert_allclose(factor.solve(sides[:, 0]), inverse @ sides[:, 0], atol=1e-11)
    half = factor.forward(sides)
    assert_allclose(half.T @ half, sides.T @ inverse @ sides, atol=1e-9)
    assert_allclose(factor.backward(half), inverse @ sides, atol=1e-11)
    assert_allclose(factor.whiten(factor.backward(sides[:, 1])), sides[:, 1], atol=1e-11)
    root = factor.backward(np.eye(len(matrix)))
    assert_allclose(root @ root.T, inverse, atol=1e-11)
    factor.invert()
    assert_allclose(factor.entries(rows, columns), inverse[rows, columns], atol=1e-12)


@pytest.mark.parametrize("size", [3, 40])
def test_an_indefinite_matrix_is_reported(size):
    analysis = analyse(sp.csr_array(np.ones((1, 1), bool)), np.array([size]))
    factor = Factor(analysis)
    factor.values[factor.diagonal_places] = [1.0] * (size - 1) + [-1.0]
    with pytest.raises(np.linalg.LinAlgError):
        factor.factorise()


def test_a_dense_block_is_split_into_panels_of_bounded_width():
    graph, sizes, pattern, matrix = random_system(1, 150, 300, 2)
    analysis = analyse(graph, sizes, max_width=40)
    factor = Factor(analysis)
    factor.values[analysis.locate(*np.nonzero(pattern))] = matrix[pattern]
    factor.factorise()
    factor.invert()
    assert 30 < analysis.widths.max() <= 40
    assert_allclose(factor.diagonal, np.diag(np.linalg.inv(matrix)))


def test_ordering_keeps_a_grid_sparse_and_honours_last(monkeypatch):
    line = sp.diags_array([1, 1, 1], offsets=[-1, 0, 1], shape=(60, 60), dtype=float)
    grid = sp.csr_array(sp.kronsum(line, line))
    sizes, last = np.ones(3600, np.int64), np.arange(3600) < 2
    order = fill_reducing_order(grid, sizes, last)
    assert sorted(order) == list(range(3600))
    monkeypatch.setattr(ordering, "LEAST_EDGES", 100)
    with using_threads(3):
        assert list(fill_reducing_order(grid, sizes, last)) == list(order)
    with monkeypatch.context() as patch:  # As where METIS's own entry is hidden.
        patch.setattr(ordering.ctypes, "CDLL", lambda _: None)
        assert list(fill_reducing_order(grid, sizes, last)) == list(order)
    assert list(order[-2:]) == [0, 1]
    assert analyse(grid, sizes).stored < 0.8 * 3600 * 60  # The natural order fills the band.


@pytest.mark.parametrize("seed", range(6))
def test_rank_and_residuals_agree_with_dense_least_squares(seed):
    generator = np.random.default_rng(seed)
    records = 900
    herd = generator.integers(300, size=records)
    factors = [
        herd,
        herd // 7,
        generator.integers(280, size=records),
        generator.integers(2, size=records),
    ]
    x = np.hstack([np.eye(one.max() + 1)[one] for one in factors] + [np.sin(herd)[:, None]])
    y = generator.normal(size=records)
    last = np.arange(x.shape[1]) == x.shape[1] - 1
    fit = LeastSquares(sp.csr_array(x), np.zeros(x.shape[1], bool), last)

    assert np.count_nonzero(~fit.dependent) == np.linalg.matrix_rank(x)
    assert np.linalg.matrix_rank(x[:, ~fit.dependent]) == np.linalg.matrix_rank(x)
    assert fit.dependent[-1]
    assert_allclose(fit.residuals(y), y - x @ np.linalg.lstsq(x, y, rcond=1e-10)[0], atol=1e-7)


def test_a_dense_matrix_is_factorised_in_panels(monkeypatch):
    monkeypatch.setattr(dense, "MAX_WIDTH", 40)
    matrix = random_covariance(np.random.default_rng(1), 150)
    factor = dense.cholesky(matrix.copy())
    assert_allclose(np.tril(factor), np.linalg.cholesky(matrix), atol=1e-10)
    assert_allclose(dense.inverse_from(factor), np.linalg.inv(matrix), atol=1e-8)
