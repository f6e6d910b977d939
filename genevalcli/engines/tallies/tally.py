"""What is averaged over the draws of the effects, in memory that does not grow with them."""

import numpy as np

from genevalcli.chains.totals import Moments, Totals, add_draws
from genevalcli.engines.blup import without_vanished
from genevalcli.engines.chances import Chances
from genevalcli.engines.fit import Estimates, Solutions
from genevalcli.engines.gibbs.latents import by_categorical_trait
from genevalcli.engines.gibbs.sampler import Draws
from genevalcli.engines.tallies.checks import Checks
from genevalcli.engines.tallies.densities import RecordDensities
from genevalcli.engines.tallies.requests import Requests, aside
from genevalcli.equations.design import Design
from genevalcli.model.form import Model
from genevalcli.model.marker_model import marker_term

AVERAGED = {"above", "top", "checks"}
PARAMETERS = ("matrices", "thresholds", "dfs")


class Tally:
    """Shared by the chains, for the model that their effects belong to."""

    def __init__(self, model: Model, requests: Requests) -> None:
        self._model, self._chances, self._requests = model, Chances(model), requests
        self._names = ["fixed", *(f"random {index}" for index in range(len(model.random)))]
        self._markers = marker_term(model)
        if requests.checked_classes or requests.deviance:
            self._design, self._densities = Design(model), RecordDensities(model)
        if requests.checked_classes:
            self._checks = Checks(model, self._densities, requests.checked_classes)

    def add(self, totals: Totals, draws: Draws, kept: int, generator: np.random.Generator) -> None:
        """Requests are answered from as many of the draws as were `kept` of the variances."""
        add_draws(totals, self._usual(draws))
        if self._requests:
            chosen = np.arange(1, kept + 1) * len(draws.effects) // kept - 1
            add_draws(totals, self._requested(draws, chosen, aside(generator, 1)))

    def answers(self, totals: Totals) -> dict[str, np.ndarray]:
        """What was requested. Series are by chain and draw."""
        found = {name: one.mean for name, one in totals.items() if name in AVERAGED}
        found |= {name: one.draws() for name, one in totals.items() if name.startswith("series")}
        if self._markers:
            at, effects = self._markers[0], totals["marker effects"]
            found |= {
                f"marker effects {at}": effects.mean,
                f"marker variances {at}": effects.variance,
            }
            if "marker inclusion" in totals:
                found[f"marker inclusion {at}"] = totals["marker inclusion"].mean
        if self._requests.checked_classes:
            found["variances of checks"] = totals["checks"].variance
        if (animals := self._requests.animals) and animals.interval:
            found["quantiles"] = animals.quantiles(totals["histograms of animals"])
        if self._requests.deviance:
            means = {name: totals[name].mean for name in PARAMETERS}
            means["dfs"] = np.where(means["dfs"] > 0, means["dfs"], np.inf)
            at_means = self._densities.deviance(totals["fitted"].mean, means)
            found["deviance at the means"] = np.array(at_means)
        return found

    def _requested(
        self, draws: Draws, chosen: np.ndarray, generator: np.random.Generator
    ) -> dict[str, np.ndarray]:
        requests, effects, measured = self._requests, draws.effects[chosen], {}
        if requests.animals and self._model.merit is not None:
            measured = requests.animals.measure(self._reported(effects)[1 + self._model.merit])
        if not (requests.checked_classes or requests.deviance):
            return measured
        fitted = np.array([self._design.expand(one) for one in effects])
        own = {name: draws.parameters[name][chosen] for name in PARAMETERS}
        each = [{name: one[at] for name, one in own.items()} for at in range(len(chosen))]
        if requests.checked_classes:
            weights = draws.record_weights
            by_draw = zip(
                fitted,
                each,
                [None] * len(each) if weights is None else weights[chosen],
                strict=True,
            )
            measured["checks"] = np.array([self._checks.at(*one, generator) for one in by_draw])
        if requests.deviance:
            deviances = np.array(list(map(self._densities.deviance, fitted, each)))
            measured |= own | {"fitted": fitted, "series of deviances": deviances}
            measured["dfs"] = np.nan_to_num(own["dfs"], posinf=0)
        return measured

    def _usual(self, draws: Draws) -> dict[str, np.ndarray]:
        """Arrays to be averaged along their first axis."""
        measured = dict(draws.others)
        if draws.record_weights is not None:
            measured["record weights"] = draws.record_weights
        if self._markers and draws.marker_effects is not None:
            term = self._model.random[self._markers[0]]
            reported = without_vanished(term, term.covariance.start).reported
            measured["marker effects"] = reported(draws.marker_effects)
            if self._markers[1].selects:
                measured["marker inclusion"] = 1.0 * draws.marker_effects.any(axis=2)
        if self._model.outcomes:
            by_draw = zip(draws.effects, draws.parameters["thresholds"], strict=True)
            chances = [
                self._chances.at(effects, by_categorical_trait(self._model, thresholds))
                for effects, thresholds in by_draw
            ]
            for trait in chances[0]:
                measured[f"chances {trait}"] = np.array([one[trait] for one in chances])
        if not draws.conditionals:
            return measured | dict(zip(self._names, self._reported(draws.effects), strict=True))
        by_term = zip(*([one.fixed, *one.random] for one in draws.conditionals), strict=True)
        for name, estimates in zip(self._names, by_term, strict=True):
            measured[name] = np.array([one.values for one in estimates])
            if known := [
                one.error_variances for one in estimates if one.error_variances is not None
            ]:
                measured[f"variance of {name}"] = np.array(known)
        return measured

    def solutions(self, moments: dict[str, Moments]) -> Solutions:
        """A variance is that of the conditional means, plus the mean of any conditional ones."""
        estimates = []
        for name in self._names:
            within = moments.get(f"variance of {name}")
            variance = moments[name].variance + (within.mean if within else 0)
            estimates.append(Estimates(moments[name].mean, variance))
        return Solutions(estimates[0], estimates[1:])

    def record_weights(self, moments: dict[str, Moments]) -> np.ndarray | None:
        return moments["record weights"].mean if "record weights" in moments else None

    def chances(self, moments: dict[str, Moments]) -> dict[int, np.ndarray]:
        names = {one.trait: f"chances {one.trait}" for one in self._model.outcomes}
        return {trait: moments[name].mean for trait, name in names.items() if name in moments}

    def _reported(self, effects: np.ndarray) -> list[np.ndarray]:
        model, report = self._model, self._model.fixed_report
        if model.group_base:
            effects = model.group_base.rebased(effects.T).T
        fixed, *random = np.hsplit(effects, model.starts[len(model.fixed) : -1])
        return [(report.matrix @ fixed.T).T + report.offset] + [
            without_vanished(term, term.covariance.start).reported(
                own.reshape(len(own), -1, term.width)
            )
            for term, own in zip(model.random, random, strict=True)
        ]
