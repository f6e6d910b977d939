"""The draw of a covariance matrix of reduced rank, G = ΛΛ', where u = Λf and f has variance K.

Each entry of Λ has a standard normal prior, in units of the phenotypic SD.
"""

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.gibbs.covariances import FLOOR, Blocks, log_prior
from genevalcli.engines.gibbs.plan import State
from genevalcli.equations.system import System


def loadings_of(matrix: Floats2, rank: int) -> Floats2:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(np.maximum(values - FLOOR, 1e-30)))[:, -rank:]


def draw_loadings(
    system: System, state: State, index: int, blocks: Blocks, generator: np.random.Generator
) -> None:
    design, term = system.design, system.model.random[index]

    def scale_allows(old: Floats2, new: Floats2) -> bool:
        both = np.array([state.matrices] * 2)
        both[:, index, : term.width, : term.width] = old @ old.T, new @ new.T
        fall = log_prior(blocks, both[0]) - log_prior(blocks, both[1])
        return bool(fall <= 0 or generator.standard_exponential() > fall)

    loadings = loadings_of(system.matrices[index], term.covariance.rank or term.width)
    # Given G, every rotation of the loadings is equally likely.
    rotation, triangle = np.linalg.qr(generator.standard_normal((loadings.shape[1],) * 2))
    loadings = loadings @ (rotation * np.sign(np.diag(triangle)))
    place = len(system.model.fixed) + index
    effects = design.block(state.effects, place)
    factors = effects @ np.linalg.pinv(loadings).T

    # Given f, the loadings are the coefficients of a regression.
    columns = []
    for component in range(term.width):
        for factor in factors.T:
            unit = np.zeros(design.size)
            design.block(unit, place)[:, component] = factor
            columns.append(design.expand(unit))
    plain = np.array(columns).reshape(len(columns), -1)
    weighed = np.array([system.weigh(column) * state.weights[:, None] for column in columns])
    weighed = weighed.reshape(plain.shape)
    precision = weighed @ plain.T + np.eye(len(columns))
    noise = np.linalg.cholesky(precision) @ generator.standard_normal(len(columns))
    change = np.linalg.solve(
        precision, weighed @ state.residuals.ravel() - loadings.ravel() + noise
    )
    change *= scale_allows(loadings, loadings + change.reshape(loadings.shape))
    state.residuals[:] -= (change @ plain).reshape(design.shape)
    effects += factors @ change.reshape(loadings.shape).T
    loadings = loadings + change.reshape(loadings.shape)

    # Given u, a factor's scale can be traded with its loadings', which mixes where that does not.
    if term.levels > term.width:
        squares = np.diag(term.relationship.squares(factors))
        stretch = squares / generator.chisquare(term.levels - term.width, len(squares))
        odds = (1 - stretch) * np.sum(loadings**2, axis=0) / 2
        moved = loadings * np.sqrt(np.where(np.log(generator.random(len(odds))) < odds, stretch, 1))
        loadings = moved if scale_allows(loadings, moved) else loadings
    state.matrices[index, : term.width, : term.width] = loadings @ loadings.T + FLOOR * np.eye(
        term.width
    )
