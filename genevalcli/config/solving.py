"""The keys under `blup` and `reml`."""

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.types import AnyCase, Count, Name, Section


class BlupSettings(Section):
    solver: Annotated[Literal["auto", "direct", "pcg"], AnyCase] = "auto"
    reliability: Annotated[Literal["auto", "exact", "approximate", "none"], AnyCase] = "auto"
    max_iterations: Count = 20_000
    start: Name | None = None  # an earlier run's results folder


class RemlSettings(Section):
    algorithm: Annotated[Literal["ai", "em", "monte-carlo"], AnyCase] = "ai"
    likelihood: Annotated[Literal["restricted", "full"], AnyCase] = "restricted"
    max_iterations: Count = 100
    samples: Annotated[int, Field(ge=10, le=100_000)] = 300
    seed: Annotated[int, Field(ge=0)] = 1
