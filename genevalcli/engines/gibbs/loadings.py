"""The draw of a covariance matrix of reduced rank, G = ΛΛ', where u = Λf and f has variance K.

Each entry of Λ has a standard normal prior, in units of the phenotypic SD.
"""

import numpy as np

from genevalcli.compiled import Floats2
from genevalcli.engines.gibbs.single_site import State
from genevalcli.equations.system import System

# The sweep needs G⁻¹, so G is given this much variance in the directions that it lacks.
FLOOR = 1e-9


def draw_loadings(
    system: System, state: State, index: int, loadings: Floats2, generator: np.random.Generator
) -> Floats2:
    """New loadings for one random term, with the state brought up to date."""
    design, term = system.design, system.model.random[index]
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
    weighed = np.array([system.weigh(column) for column in columns]).reshape(plain.shape)
    precision = weighed @ plain.T + np.eye(len(columns))
    noise = np.linalg.cholesky(precision) @ generator.standard_normal(len(columns))
    change = np.linalg.solve(
        precision, weighed @ state.residuals.ravel() - loadings.ravel() + noise
    )
    state.residuals[:] -= (change @ plain).reshape(design.shape)
    effects += factors @ change.reshape(loadings.shape).T
    loadings = loadings + change.reshape(loadings.shape)

    # Given u, a factor's scale can be traded with its loadings', which mixes where that does not.
    if term.levels > term.width:
        squares = np.diag(term.relationship.squares(factors))
        stretch = squares / generator.chisquare(term.levels - term.width, len(squares))
        odds = (1 - stretch) * np.sum(loadings**2, axis=0) / 2
        loadings = loadings * np.sqrt(
            np.where(np.log(generator.random(len(odds))) < odds, stretch, 1)
        )
    state.matrices[index, : term.width, : term.width] = loadings @ loadings.T + FLOOR * np.eye(
        term.width
    )
    return loadings
