"""The keys under `gibbs`."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from genevalcli.config.types import AnyCase, Count, Name, Names, Section, Share
from genevalcli.config.unions import by_shape

MOST_CHOSEN = 1000


class Lengths(NamedTuple):
    """How many chains run, and for how long."""

    set_length: tuple[int, int, int] | None  # the burn-in, the thinning and the draws
    burn_in: int | None
    thin: int | None
    chains: int
    seed: int
    target_ess: int
    max_minutes: float | None


class PosteriorRequests(Section):
    interval: Share | None = None
    above: Annotated[
        float | dict[Name, float] | None, by_shape(dict, dict[Name, float], float | None)
    ] = None
    top_share: Share | None = None
    top_among: Annotated[Literal["all", "year"], AnyCase] = "all"
    draws_of: Annotated[Names, Field(max_length=MOST_CHOSEN)] = []
    trend: bool = False
    checks: bool = False
    scores: bool = False
    score_draws: Annotated[int, Field(ge=50)] = 200


class GibbsSettings(PosteriorRequests):
    sampler: Annotated[Literal["auto", "single-site", "blocked", "collapsed"], AnyCase] = "auto"
    iterations: Count | None = None
    burn_in: Annotated[int, Field(ge=0)] | None = None
    thin: Count | None = None
    chains: Annotated[int, Field(ge=1, le=1000)] = 4
    seed: Annotated[int, Field(ge=0)] = 1
    target_ess: Annotated[int, Field(ge=100)] = 1000
    max_minutes: Annotated[float, Field(gt=0)] | None = None

    def lengths(self) -> Lengths:
        return Lengths(
            self.set_length(), self.burn_in, self.thin, self.chains, self.seed, self.target_ess,
            self.max_minutes,
        )  # fmt: skip

    def set_length(self) -> tuple[int, int, int] | None:
        """With `iterations`: the burn-in, the thinning, and the draws that each chain keeps."""
        if not self.iterations:
            return None
        burn_in = self.iterations // 10 if self.burn_in is None else self.burn_in
        thin = self.thin or 10
        return burn_in, thin, (self.iterations - burn_in) // thin
