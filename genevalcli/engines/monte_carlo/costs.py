"""The memory and time of Monte Carlo REML."""

from genevalcli.engines.costs import Cost, Forecast, Sizes
from genevalcli.engines.iterative_costs import iterative_cost, solver_iterations
from genevalcli.engines.monte_carlo.likelihood import few_samples
from genevalcli.equations.design import Design
from genevalcli.equations.system import System
from genevalcli.model.form import Model

ROUNDS = 7


def forecast_monte_carlo(model: Model, design: Design, samples: int) -> Forecast:
    size, few = Sizes.of(model, spectral=True), few_samples(int(model.observed.sum()), samples)
    system = System(model, design, [one.start for one in model.covariances])
    # In solves to the tolerance of BLUP.
    solves = 0.15 * samples + 0.2 * ROUNDS * (size.parameters + few + 2)
    cost = iterative_cost(model, int(solves * solver_iterations(system)))
    memory = cost.memory + 8 * ((few + 8) * size.equations + 5 * size.cells)
    return Forecast(
        "Monte Carlo REML", "pcg", Cost(memory, cost.seconds, cost.shared_seconds), ROUNDS
    )
