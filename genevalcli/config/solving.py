"""The keys under `blup` and `reml`."""

from typing import Annotated, Literal

from genevalcli.config.types import AnyCase, Count, Name, Section


class BlupSettings(Section):
    solver: Annotated[Literal["auto", "direct", "pcg"], AnyCase] = "auto"
    reliability: Annotated[Literal["auto", "exact", "approximate", "none"], AnyCase] = "auto"
    max_iterations: Count = 20_000
    start: Name | None = None  # an earlier run's results folder


class RemlSettings(Section):
    reserved = ("algorithm: monte-carlo",)
    algorithm: Annotated[Literal["ai", "em"], AnyCase] = "ai"
    likelihood: Annotated[Literal["restricted", "full"], AnyCase] = "restricted"
    max_iterations: Count = 100
