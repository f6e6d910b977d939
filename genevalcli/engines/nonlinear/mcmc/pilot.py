"""A short chain that finds the posterior's centre, where the approximations are then made."""

from dataclasses import replace
from functools import partial

import numpy as np

from genevalcli.engines.gibbs.covariances import starting_matrices
from genevalcli.engines.gibbs.options import SamplerName
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.nonlinear.mcmc.carrying import Carrier
from genevalcli.engines.nonlinear.mcmc.chart import Chart
from genevalcli.engines.nonlinear.mcmc.records import RecordPlan, RecordStage
from genevalcli.engines.nonlinear.mcmc.samplers import SAMPLERS, CurveSingleSite, Guide, WithCurves
from genevalcli.engines.nonlinear.mcmc.stand_in import StandIn
from genevalcli.engines.nonlinear.mcmc.subjects import Sites, Tangents
from genevalcli.model.nonlinear.average import average_of

FEWEST_ROUNDS, MOST_ROUNDS = 9, 60  # between two fits of the approximations
FEWEST_FITS, MOST_FITS = 2, 8
# The centre has settled when it moves by under this many squared SDs for each coordinate.
SETTLED = 4.0


def piloted(scheme: Scheme, name: SamplerName, seed: int, burn_in: int) -> partial[WithCurves]:
    """What makes a chain's sampler. Every rank, and a resumed run, repeats the same pilot."""
    rounds = min(max(burn_in // 3, FEWEST_ROUNDS), MOST_ROUNDS)
    return partial(SAMPLERS[name], guide_of(scheme, seed, rounds))


def guide_of(scheme: Scheme, seed: int, rounds: int) -> Guide:
    model, stage = scheme.model, scheme.model.first_stage
    assert stage
    stage = replace(stage, average=average_of(model, stage.scales, stage.origins))  # Levels differ.
    generator, plan = np.random.Generator(np.random.SFC64(seed)), RecordPlan.of(stage.model)
    sites = Sites(Tangents.at(stage, model.response), RecordStage(plan, generator))
    chart = Chart(model, scheme.blocks)
    pilot = CurveSingleSite(Guide(plan, chart, sites), scheme, generator)
    pilot.state.matrices[:] = starting_matrices(model)
    for _ in range(pilot.settling_rounds):
        pilot.move_effects(settling=True)

    before = np.zeros(len(pilot.trajectory.axes))
    for fit in range(1, MOST_FITS + 1):
        centre = _advance(pilot, rounds if fit > 1 else FEWEST_ROUNDS)
        latest = _copied(pilot)
        pilot.restore(centre)
        pilot.guide = _refitted(pilot)
        pilot.restore(latest)
        if fit == 1:
            pilot.trajectory.measure(pilot.carried())
        point = chart.coordinates(np.pad(chart.of(centre["matrices"]), (0, len(stage.scales))))
        change, before = np.linalg.solve(pilot.trajectory.axes, point - before), point
        if fit >= FEWEST_FITS and change @ change <= SETTLED * chart.size:
            break
    return replace(pilot.guide, start=_copied(pilot))


def _advance(pilot: CurveSingleSite, rounds: int) -> dict[str, np.ndarray]:
    """The average of its arrays, over all but the first rounds."""
    pilot.burn(rounds // 4)
    count = rounds - rounds // 4
    centre = {name: np.zeros(one.shape) for name, one in pilot.arrays().items()}
    for _ in range(count):
        pilot.burn(1)
        for name, one in pilot.arrays().items():
            centre[name] += one / count
    return centre


def _copied(pilot: CurveSingleSite) -> dict[str, np.ndarray]:
    return {name: one.copy() for name, one in pilot.arrays().items()}


def _refitted(pilot: CurveSingleSite) -> Guide:
    model, state, records = pilot.scheme.model, pilot.state, pilot.records
    sites = Sites(Tangents.at(pilot.stage, pilot.response), records)
    stand_in = StandIn(model, state.matrices, sites, records)
    effects = np.append(state.effects, records.effects)
    carrier = Carrier(pilot.guide.chart, stand_in, state.matrices, effects)
    return replace(pilot.guide, sites=sites, carrier=carrier)
