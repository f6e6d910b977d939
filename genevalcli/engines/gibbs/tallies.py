"""What is averaged over the draws of the effects, in memory that does not grow with them."""

from dataclasses import dataclass

import numpy as np

from genevalcli.engines.blup import without_vanished
from genevalcli.engines.chances import Chances
from genevalcli.engines.fit import Estimates, Solutions
from genevalcli.engines.gibbs.latents import by_categorical_trait
from genevalcli.engines.gibbs.sampler import Draws
from genevalcli.model.form import Model


@dataclass(frozen=True)
class Moments:
    """Means and variances that are updated a batch at a time (Chan, Golub and LeVeque 1979)."""

    count: int
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "Moments":
        mean = draws.mean(axis=0)
        centred = draws - mean
        return cls(len(draws), mean, np.einsum("i...,i...->...", centred, centred))

    def __add__(self, other: "Moments | None") -> "Moments":
        if other is None:
            return self
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count * other.count / count)
        return Moments(count, self.mean + gap * (other.count / count), squares)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / max(self.count - 1, 1)


class Tally:
    """Shared by the chains, for the model that their effects belong to."""

    def __init__(self, model: Model) -> None:
        self._model, self._chances = model, Chances(model)
        self._names = ["fixed", *(f"random {index}" for index in range(len(model.random)))]

    def measure(self, draws: Draws) -> dict[str, np.ndarray]:
        """Arrays to be averaged along their first axis."""
        measured = {}
        if draws.record_weights is not None:
            measured["record weights"] = draws.record_weights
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
