"""The memory and time of the iterative solver."""

import numpy as np

from genevalcli.engines.costs import Cost, Sizes, product_seconds
from genevalcli.equations.system import System
from genevalcli.model.form import Model


def solver_iterations(system: System) -> int:
    # Iterations grow as the root of the condition number, which a small residual drives up.
    stiffness = max(1.0, np.linalg.eigvalsh(system.precisions).max() / 10)
    return int(110 * np.sqrt(stiffness * max(1, sum(term.width for term in system.model.random))))


def iterative_cost(model: Model, iterations: int) -> Cost:
    size = Sizes.of(model, spectral=True)
    blocks = sum(term.levels * term.width**2 for term in model.terms)
    # Nine vectors at work, and the two copies of three of them that checkpoints hold.
    memory = 8 * (15 * size.equations + 2 * size.cells + 2 * blocks) + 20 * size.dense_entries
    return Cost(memory, (iterations + 15) * product_seconds(size))
