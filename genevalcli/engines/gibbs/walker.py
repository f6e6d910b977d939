"""A model's sampler in a chain, with its draws of the effects made whole and tallied."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from genevalcli.chains.chain import Parameters
from genevalcli.chains.totals import Totals
from genevalcli.engines.gibbs.blocked import Blocked
from genevalcli.engines.gibbs.collapsed import Collapsed
from genevalcli.engines.gibbs.options import SamplerName
from genevalcli.engines.gibbs.sampler import Sampler, SingleSite
from genevalcli.engines.gibbs.scheme import Scheme
from genevalcli.engines.markers.sampler import MarkerSampler
from genevalcli.engines.tallies.tally import Tally

SAMPLERS = {"single-site": SingleSite, "blocked": Blocked, "collapsed": Collapsed}


Kind = Callable[[Scheme, np.random.Generator], Sampler]


def sampler_kind(scheme: Scheme, name: SamplerName, seed: int, burn_in: int) -> Kind:
    if scheme.model.first_stage:
        from genevalcli.engines.nonlinear.mcmc.pilot import piloted

        return piloted(scheme, name, seed, burn_in)
    if scheme.model.residual.serial:
        from genevalcli.engines.serial import samplers

        return samplers.SAMPLERS[name]
    if scheme.model.major_gene:
        from genevalcli.engines.segregation.sampler import GeneSampler

        return GeneSampler
    return MarkerSampler if scheme.markers else SAMPLERS[name]


class ModelWalker:
    def __init__(
        self, scheme: Scheme, kind: Kind, tally: Tally, generator: np.random.Generator
    ) -> None:
        self._scheme, self._tally, self._generator = scheme, tally, generator
        self._sampler = sampler = kind(scheme, generator)
        self.arrays, self.settle, self.burn = sampler.arrays, sampler.settle, sampler.burn

    def keep(self, thin: int, count: int, totals: Totals) -> Parameters:
        parameters, draws = self._sampler.advance(thin, count)
        own = draws.parameters
        effects = self._scheme.reduction.restored(
            draws.effects, own["matrices"], own["dfs"], self._generator
        )
        if self._scheme.markers and draws.marker_values is not None:
            effects[:, self._scheme.markers.equations] = draws.marker_values.reshape(count, -1)
        self._tally.add(totals, replace(draws, effects=effects), count, self._generator)
        return parameters
