"""The chains' draws together, and how well they have mixed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from genevalcli.chains.chain import Kept, Parameters, Stretch
from genevalcli.chains.diagnostics import mixing
from genevalcli.chains.totals import Totals
from genevalcli.compiled import Floats, Floats3, Longs

TARGET_RHAT = 1.01
# Past these the run has not converged.
WORST_RHAT = 1.05
LEAST_ESS = 100
FEWEST_DRAWS = 4

# From draws of the parameters to draws of every quantity that is reported.
Monitor = Callable[[Parameters], tuple[list[str], Floats3]]


@dataclass(frozen=True)
class Pool:
    kept: list[Kept]
    stretch: Stretch
    thin: int
    length: int  # the draws of each chain, which a time limit may leave short of the stretch
    parameters: Parameters  # by chain and draw
    names: list[str]
    ess: Floats
    rhat: Floats

    @classmethod
    def of(cls, kept: list[Kept], stretch: Stretch, thin: int, monitor: Monitor) -> "Pool | None":
        """None if there are too few draws to judge."""
        length = min(one.count for one in kept)
        if length < FEWEST_DRAWS:
            return None
        by_chain = [one.parameters() for one in kept]
        parameters = {
            name: np.array([one[name][:length] for one in by_chain]) for name in by_chain[0]
        }
        names, quantities = monitor(parameters)
        return cls(kept, stretch, thin, length, parameters, names, *mixing(quantities))

    @property
    def iterations(self) -> Longs:
        """At which the draws were made."""
        return self.stretch.burn_in + self.thin * np.arange(1, self.length + 1)

    @property
    def size(self) -> int:
        return self.length * len(self.kept)

    @property
    def least_ess(self) -> float:
        return float(np.nanmin(self.ess, initial=self.size))

    @property
    def converged(self) -> bool:
        # R-hat is undefined for very short chains, which have not converged either.
        apart = ~(self.rhat <= WORST_RHAT) & ~np.isnan(self.ess)
        return not apart.any() and self.least_ess >= LEAST_ESS

    def reaches(self, target: int) -> bool:
        return bool(np.nanmax(self.rhat, initial=0) < TARGET_RHAT) and self.least_ess >= target

    def shortfall(self) -> str:
        name = self.names[int(np.argmin(np.nan_to_num(self.ess, nan=np.inf)))]
        return (
            f"{name} has an effective size of {self.least_ess:.0f}, and the largest R-hat is "
            f"{np.nanmax(self.rhat, initial=1):.3f}"
        )

    def moments(self) -> Totals:
        names = self.kept[0].moments
        return {name: reduce(add, (one.moments[name] for one in self.kept)) for name in names}
