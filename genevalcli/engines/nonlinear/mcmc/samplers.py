"""The samplers of the second stage, with the curves' parameters as their latent response."""

from dataclasses import dataclass, field, replace

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.chains.totals import Totals
from genevalcli.engines.fit import CurveSolutions, Estimates, Fit
from genevalcli.engines.gibbs.blocked import Blocked
from genevalcli.engines.gibbs.collapsed import Collapsed
from genevalcli.engines.gibbs.sampler import Draws, Sampler, SingleSite
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.gibbs_costs import curve_sweeps
from genevalcli.engines.nonlinear.mcmc.carrying import Carried, Carrier, Place
from genevalcli.engines.nonlinear.mcmc.chart import Chart
from genevalcli.engines.nonlinear.mcmc.hamiltonian import HALVINGS, Trajectory
from genevalcli.engines.nonlinear.mcmc.records import RecordPlan, RecordStage
from genevalcli.engines.nonlinear.mcmc.subjects import Sites, move_subjects
from genevalcli.model.nonlinear.form import MEANS

# A chain starts this many of the carried density's SDs from where the pilot ended.
DISPERSION = 3.0
THETA, EFFECTS, WEIGHTS = "parameters of curves", "effects on records", "weights of records"


@dataclass(frozen=True)
class Guide:
    """What the pilot chain has learnt, so far."""

    records: RecordPlan
    chart: Chart
    sites: Sites
    carrier: Carrier | None = None
    start: dict[str, np.ndarray] = field(default_factory=dict)


class WithCurves(Sampler):
    def __init__(self, guide: Guide, scheme: Scheme, generator: np.random.Generator) -> None:
        super().__init__(scheme, generator)
        self.guide, self.stage = guide, guide.sites.tangents.stage
        self.records = RecordStage(guide.records, generator)
        self.trajectory = Trajectory(guide.chart.size + self.response.shape[1])
        self._values = self.stage.values(self.response)
        self._visited: list[dict[str, np.ndarray]] = []

    def arrays(self) -> dict[str, np.ndarray]:
        own = {f"records/{name}": one for name, one in self.records.arrays().items()}
        return super().arrays() | own | self.trajectory.arrays() | {"curves": self._values}

    def parameters(self) -> Parameters:
        """The first stage's matrices and degrees of freedom follow the second's."""
        second, first = super().parameters(), self.records.parameters()
        padded = np.zeros((len(first["dfs"]), *self.state.matrices.shape[1:]))
        padded[:, :1, :1] = first.pop("matrices")
        second["matrices"] = np.concatenate([second["matrices"], padded])
        second["dfs"] = np.append(second["dfs"], first.pop("dfs"))
        base, effects = self.model.group_base, self.state.effects
        means = self.stage.means(base.rebased(effects) if base else effects)
        return second | first | {MEANS: means}

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        for name, array in self.arrays().items():
            array[:] = arrays.get(name, array)
        self.records.follow()

    def settle(self) -> None:
        self.restore(self.guide.start)
        target, axes = self.carried(), self.trajectory.axes
        step = DISPERSION * axes @ self.generator.standard_normal(len(axes))
        places = (target(target.start.point + step / 2**cuts) for cuts in range(HALVINGS))
        self._enter(next(filter(None, places), target.start))

    def advance(self, thin: int, count: int) -> tuple[Parameters, Draws]:
        parameters, draws = super().advance(thin, count)
        visited, self._visited = self._visited[:: -max(1, len(self._visited) // count)], []
        others = (
            {name: np.array([one[name] for one in visited]) for name in visited[0]}
            if visited
            else {}
        )
        return parameters, replace(draws, others=others)

    def draw_latents(self) -> None:
        state, records, size = self.state, self.records, self.response.shape[1]
        records.update(self.stage.model.response[:, 0] - self._values)
        sites = self._sites()
        means = np.ascontiguousarray((self.response - state.residuals).T)
        weights = state.weights if self.heavy_records else np.ones(1)
        second = means, np.linalg.inv(state.matrices[-1, :size, :size]), weights
        theta = np.ascontiguousarray(self.response.T)
        move_subjects(self.stage, records, sites, second, theta, self._values)
        self.response[:], state.residuals[:] = theta.T, (theta - means).T
        if self.guide.carrier:
            target = self.carried(sites)
            place = self.trajectory.move(target, self.generator, self.burning)
            if place is not target.start:
                self._enter(place)
        if not self.burning:
            self._visited.append(self._bulky())

    def carried(self, sites: Sites | None = None) -> Carried:
        assert self.guide.carrier
        return Carried(self.guide.carrier, self, self.records, sites or self._sites())

    def _sites(self) -> Sites:
        """The pilot's serve, unless the records' weights or effects have changed since."""
        records, sites = self.records, self.guide.sites
        return (
            Sites(sites.tangents, records)
            if records.heavy_records or len(records.effects)
            else sites
        )

    def _enter(self, place: Place) -> None:
        effects, self.records.effects[:] = np.split(place.effects, [len(self.state.effects)])
        self.state.matrices[:], self.response[:] = place.matrices, place.theta.T
        self._values[:] = place.values
        self.set_effects(effects)

    def _bulky(self) -> dict[str, np.ndarray]:
        records, report = self.records, self.stage.model.fixed_report
        measured = {
            THETA: self.stage.in_user_units(self.response),
            EFFECTS: report.matrix @ records.effects + report.offset,
        }
        if records.heavy_records:
            measured[WEIGHTS] = records.state.weights.copy()
        return measured


class CurveSingleSite(WithCurves, SingleSite):
    def move_effects(self, settling: bool = False) -> None:
        self.run_kernel(True, settling, 1 if settling else curve_sweeps(self.model))


class CurveBlocked(WithCurves, Blocked):
    pass


class CurveCollapsed(WithCurves, Collapsed):
    pass


SAMPLERS = {"single-site": CurveSingleSite, "blocked": CurveBlocked, "collapsed": CurveCollapsed}


def with_curves(fit: Fit, totals: Totals) -> Fit:
    """The second stage's records are the subjects, so the fit's own weights are theirs."""
    theta, effects = (
        Estimates(totals[name].mean, totals[name].variance) for name in (THETA, EFFECTS)
    )
    solutions = replace(fit.solutions, curves=CurveSolutions(theta, effects, fit.record_weights))
    weights = totals[WEIGHTS].mean if WEIGHTS in totals else None
    return replace(fit, solutions=solutions, record_weights=weights)
