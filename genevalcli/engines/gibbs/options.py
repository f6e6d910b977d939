"""What is asked of the chains. Every run reads this, so it imports no sampler."""

from dataclasses import dataclass
from typing import Literal

from genevalcli.config.sampling import Lengths
from genevalcli.engines.tallies.requests import NO_REQUESTS, Requests

SamplerName = Literal["single-site", "blocked", "collapsed"]


@dataclass(frozen=True)
class GibbsOptions:
    lengths: Lengths
    sampler: Literal["auto"] | SamplerName
    solver: Literal["auto", "direct", "pcg"]  # of the blocked sampler
    requests: Requests = NO_REQUESTS
