"""What is measured on the draws of the effects on request, beyond their means and variances."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from genevalcli.chains.totals import BINS, Histograms
from genevalcli.compiled import Floats, Floats3, Longs


@dataclass(frozen=True)
class AnimalRequests:
    """Of the effect that animals are ranked on. An animal is an index into `levels`."""

    levels: Longs
    interval: float | None
    units: Floats  # by output: about a genetic SD, beyond which the histograms' bins widen
    above: Floats | None  # by output, NaN where there is none
    top_share: float | None
    rivals: list[Longs]  # the sets of animals that are ranked against each other
    chosen: Longs
    years: sp.csr_array | None  # its rows average the animals of each year
    base: Longs | None = None  # the animals whose mean in each draw the values are measured from

    def measure(self, by_level: Floats3) -> dict[str, np.ndarray]:
        """From draws by draw, level and output. Outputs beyond `units` are not asked about."""
        values, measured = by_level[..., : len(self.units)].take(self.levels, axis=1), {}
        if self.base is not None:
            values -= values[:, self.base].mean(axis=1, keepdims=True)
        if self.interval:
            measured["histograms of animals"] = np.arcsinh(values / self.units).reshape(
                len(values), -1
            )
        if self.above is not None:
            measured["above"] = 1.0 * (values > self.above)
        if self.top_share:
            measured["top"] = top = np.full(values.shape, np.nan)
            for own in self.rivals:
                top[:, own] = _in_top(values.take(own, axis=1), self.top_share * len(own))
        if len(self.chosen):
            measured["series of animals"] = values[:, self.chosen]
        if self.years is not None:
            moments = np.array([[self.years @ one, self.years @ one**2] for one in values])
            moments[:, 1] = np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0)
            measured["series by year"] = moments
        return measured

    def quantiles(self, histograms: Histograms) -> Floats3:
        """The interval's lower end, the median and its upper end, by animal and output."""
        tail = (1 - (self.interval or 0)) / 2
        found = histograms.quantiles([tail, 0.5, 1 - tail])
        return np.sinh(found).reshape(3, len(self.levels), -1) * self.units


def _in_top(values: Floats3, places: float) -> Floats3:
    """Ties, and the animal at the cut, share the places that are left."""
    rank = values.shape[1] - int(np.ceil(places - 1e-9) or 1)
    cut = np.partition(values, rank, axis=1)[:, rank, None]
    above, level = values > cut, values == cut
    left = places - above.sum(axis=1, keepdims=True)
    return above + level * np.minimum(left / level.sum(axis=1, keepdims=True), 1)


@dataclass(frozen=True)
class Requests:
    animals: AnimalRequests | None = None
    # For predictive checks, by trait: each class's name, and the level of each observed record.
    checked_classes: list[dict[str, np.ndarray]] | None = None
    deviance: bool = False
    cells: int = 0  # animals times outputs, if there are requests for each

    def __bool__(self) -> bool:
        return bool(self.animals or self.checked_classes or self.deviance)

    @property
    def chain_memory(self) -> int:
        """With the copy that checkpoints hold, and a share of what pooling takes."""
        if not (own := self.animals):
            return 0
        chances = (own.above is not None) + bool(own.top_share)
        return int(2.5 * self.cells * (bool(own.interval) * (4 * BINS + 16) + 16 * chances))


NO_REQUESTS = Requests()


def aside(generator: np.random.Generator, purpose: int = 0) -> np.random.Generator:
    """An independent stream that takes nothing from the chain's, so a request changes no draw."""
    return np.random.default_rng([purpose, *generator.bit_generator.state["state"]["state"]])
