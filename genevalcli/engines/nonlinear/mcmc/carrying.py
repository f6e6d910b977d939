"""The posterior of the second stage's matrices when every effect and every θ moves with them.

Given the effects, a variance over q levels can move by only sqrt(2 / q) of itself. Here what is
held is close to independent of the matrices:

- A random term's levels are (held + slopes × the change) T', where the slopes follow the stand-in's
  solution and T is the root of a typical level's error covariance.
- The fixed effects give way to the random ones, as their regression on them says.
- θ keeps its standardised place in its normal approximation.

The last coordinates shift the mean curve, with all that depends on it. Every map has its Jacobian
in the density, so a poor approximation can slow a chain but never change its posterior.
"""

from dataclasses import dataclass

import numpy as np

from genevalcli.compiled import Floats, Floats2, Floats3
from genevalcli.engines.gibbs.covariances import unpadded
from genevalcli.engines.gibbs.sampler import Sampler
from genevalcli.engines.nonlinear.mcmc.chart import Chart
from genevalcli.engines.nonlinear.mcmc.records import RecordStage
from genevalcli.engines.nonlinear.mcmc.stand_in import StandIn
from genevalcli.engines.nonlinear.mcmc.subjects import Normals, Sites, subject_sums

NUDGE = 1e-6


@dataclass(frozen=True)
class _Around:
    """What the matrices alone decide: at a point, and then with each coordinate nudged."""

    matrices: np.ndarray
    inverses: list[Floats3]
    spreads: list[Floats3]
    log_density: Floats


class Carrier:
    """How the effects follow the matrices. It is made once, near the posterior's centre."""

    def __init__(self, chart: Chart, stand_in: StandIn, matrices: Floats3, effects: Floats) -> None:
        self.model = model = stand_in.model
        self.chart, self.stand_in = chart, stand_in
        self._nudges = NUDGE * np.eye(chart.size + 1, chart.size, -1)
        self._counts = model.sample_sizes
        around = self.around(chart.of(matrices), matrices)
        effects = effects + stand_in.solve(stand_in.slopes(matrices, effects))
        first, *nudged = (stand_in.slopes(one, effects) for one in around.matrices)
        changes = [stand_in.solve((one - first) / NUDGE) for one in nudged]
        for measure in self._means():
            direction = stand_in.solve(measure)
            changes.append(direction / np.sqrt(direction @ measure or 1))

        self.slopes = np.array(changes)
        self.group_slopes = np.zeros(self.slopes.shape) if len(model.group_equations) else None
        centre = effects - self.from_groups(effects)
        for at, change in enumerate(self.slopes):
            for term, levels in zip(model.random, stand_in.levels, strict=True):
                levels.block(change)[:] *= not term.covariance.rank  # Its span is not fixed.
            change[stand_in.fixed] += stand_in.following(change)
            if self.group_slopes is not None:
                self.group_slopes[at] = self.from_groups(change)
                change -= self.group_slopes[at]
            for levels, spreads in zip(stand_in.levels, around.spreads, strict=True):
                undo, own = np.linalg.inv(spreads[0]).T, levels.block(change)
                if at < chart.size:
                    own -= levels.block(centre) @ undo @ (spreads[at + 1] - spreads[0]).T / NUDGE
                own[:] = own @ undo

    def around(self, point: Floats, others: Floats3) -> _Around:
        matrices, total = self.chart.at(point + self._nudges, others)
        own = unpadded(self.model, matrices)
        inverses, spreads = [np.linalg.inv(one) for one in own], []
        total -= self._counts @ np.array([np.linalg.slogdet(one)[1] for one in own]) / 2
        precisions = np.linalg.inv(own[-1] + self.stand_in.noise)
        for index, levels in enumerate(self.stand_in.levels):
            if self.model.random[index].covariance.rank:
                spreads.append(np.eye(own[index].shape[1]) + 0 * own[index])
            else:
                spreads.append(levels.spreads(inverses[index], precisions))
                total += self._counts[index] * np.linalg.slogdet(spreads[-1])[1]
        return _Around(matrices, inverses, spreads, total)

    def from_groups(self, effects: Floats) -> Floats:
        """The part that comes from fixed groups, which is never rescaled."""
        expected = np.zeros(len(effects))
        for term, levels in zip(self.model.random, self.stand_in.levels, strict=True):
            if groups := term.relationship.groups:
                own = levels.block(effects)[:groups]
                levels.block(expected)[:] = term.relationship.from_groups(own)
        return expected

    def _means(self) -> Floats2:
        """Rows that measure the mean curve's parameters."""
        stand_in, base = self.stand_in, self.model.group_base
        rows = stand_in.stage.average.matrix.toarray()
        if base:
            rows -= rows @ base.null @ base.measure
        return np.pad(rows, ((0, 0), (0, stand_in.design.shape[1] - stand_in.size)))


@dataclass(frozen=True)
class Place:
    """A point, with what the chain becomes if it moves there."""

    point: Floats
    log_density: float
    gradient: Floats
    matrices: Floats3
    effects: Floats  # the second stage's, and then the records'
    theta: Floats2
    values: Floats


class Carried:
    """The density for one move, which holds what the chain has at its `start`."""

    def __init__(
        self, carrier: Carrier, second: Sampler, records: RecordStage, sites: Sites
    ) -> None:
        self._carrier, self._records, self._sites = carrier, records, sites
        self._model, self._matrices = second.model, second.state.matrices
        self._weights = second.state.weights if second.heavy_records else np.ones(1)
        stand_in, chart = carrier.stand_in, carrier.chart
        self._entries = np.zeros(len(carrier.slopes))
        self._entries[: chart.size] = chart.of(self._matrices)
        around = carrier.around(self._entries[: chart.size], self._matrices)

        effects = np.append(second.state.effects, records.effects)
        self._from_groups = carrier.from_groups(effects)
        self._held = held = effects - self._from_groups
        held[stand_in.fixed] += stand_in.following(effects)
        for levels, spreads in zip(stand_in.levels, around.spreads, strict=True):
            levels.block(held)[:] = levels.block(held) @ np.linalg.inv(spreads[0]).T
        self._standard: Floats2 | None = None
        self._theta = second.response.T
        with np.errstate(all="ignore"):
            self.start = self._measured(chart.coordinates(self._entries), around, held, effects)

    def __call__(self, point: Floats) -> Place | None:
        """None where a matrix or a curve is impossible."""
        carrier, stand_in = self._carrier, self._carrier.stand_in
        with np.errstate(all="ignore"):
            entries = carrier.chart.entries(point)[0]
            change = entries - self._entries
            try:
                around = carrier.around(entries[: carrier.chart.size], self._matrices)
            except np.linalg.LinAlgError:
                return None
            if not np.isfinite(around.log_density).all():
                return None
            shifted = self._held + change @ carrier.slopes
            effects = shifted.copy()
            for levels, spreads in zip(stand_in.levels, around.spreads, strict=True):
                levels.block(effects)[:] = levels.block(shifted) @ spreads[0].T
            if carrier.group_slopes is not None:
                effects += self._from_groups + change @ carrier.group_slopes
            effects[stand_in.fixed] -= stand_in.following(effects)
            place = self._measured(point, around, shifted, effects)
        return place if np.isfinite(place.log_density + place.gradient.sum()) else None

    def _measured(self, point: Floats, around: _Around, shifted: Floats, effects: Floats) -> Place:
        """The density, and its gradient by the chain rule, from the records back to the point."""
        carrier, records, sites, weights = self._carrier, self._records, self._sites, self._weights
        stand_in, stage, inverse = carrier.stand_in, sites.tangents.stage, around.inverses[-1][0]
        means, of_records = stand_in.means(effects), effects[stand_in.size :]
        normals = Normals(sites, sites.pulls(of_records), means, inverse, weights)
        if self._standard is None:
            self._standard = normals.standard(self._theta)
        theta = normals.placed(self._standard)
        values, gradients = stage.linearised(theta.T)
        white = records.whiten(
            records.without_effects(stage.model.response[:, 0] - values, of_records)
        )
        own = theta - means
        weighted = weights * own
        pulled = inverse @ weighted
        density = normals.log_spread - (white @ white + np.vdot(own, pulled)) / 2

        whitened = normals.down(subject_sums(stage, gradients, records.weigh(white)) - pulled)
        by_pulls = normals.up(whitened)
        by_inverse = normals.spread_slopes(self._standard, whitened, weights)
        by_inverse += (weights * by_pulls) @ (means - normals.centres).T - weighted @ own.T / 2
        nudged = around.log_density + np.einsum("pij,ij->p", around.inverses[-1], by_inverse)
        slopes = stand_in.transposed @ (pulled + inverse @ (weights * by_pulls)).ravel()
        if len(of_records):
            left = records.weigh(white - sites.expected(by_pulls))
            slopes[stand_in.size :] = records.plan.matrix.T @ left
        slopes -= stand_in.following_transposed(slopes[stand_in.fixed])

        by_shifted = slopes.copy()
        for index, (term, levels) in enumerate(
            zip(self._model.random, stand_in.levels, strict=True)
        ):
            inverses, spreads = around.inverses[index], around.spreads[index]
            related = np.zeros((term.levels, term.width))
            term.relationship.add_product(levels.block(effects), related)
            priors = np.einsum("pij,ij->p", inverses, levels.block(effects).T @ related) / 2
            by_level = levels.block(slopes)
            by_level -= related @ inverses[0]
            density -= priors[0]
            nudged += np.einsum("pij,ij->p", spreads, by_level.T @ levels.block(shifted)) - priors
            levels.block(by_shifted)[:] = by_level @ spreads[0]
        gradient = carrier.slopes @ by_shifted
        if carrier.group_slopes is not None:
            gradient += carrier.group_slopes @ slopes
        gradient[: carrier.chart.size] += (nudged[1:] - nudged[0]) / NUDGE
        _, stretches, bending = carrier.chart.entries(point)
        density += around.log_density[0] + np.log(stretches).sum()
        gradient = gradient * stretches + bending
        return Place(point, float(density), gradient, around.matrices[0], effects, theta, values)
