"""The keys under `gibbs`."""

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.types import AnyCase, Count, Section


class GibbsSettings(Section):
    reserved = ("sampler: blocked", "sampler: collapsed")
    sampler: Annotated[Literal["auto", "single-site"], AnyCase] = "auto"
    iterations: Count | None = None
    burn_in: Annotated[int, Field(ge=0)] | None = None
    thin: Count = 10
    chains: Annotated[int, Field(ge=1, le=1000)] = 4
    seed: Annotated[int, Field(ge=0)] = 1
    target_ess: Annotated[int, Field(ge=100)] = 1000
