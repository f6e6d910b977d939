"""The keys under `qtl`."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.qtl_posterior import Posterior
from genevalcli.config.sources import MISSING_VALUES, SideFile
from genevalcli.config.types import AnyCase, Codes, Name, Names, Section, Share

MOST_PERMUTATIONS = 1_000_000


class QtlSettings(Section):
    cross: Annotated[Literal["backcross", "f2"], AnyCase]
    genotypes: SideFile
    map: SideFile
    id: Name | None = None
    sex: Name | None = None
    codes: Names | None = None
    missing: Codes = [*MISSING_VALUES, "-", "--"]
    skip_chromosomes: Names = []
    distorted_chromosomes: Names = []
    error_rate: Annotated[float, Field(ge=0, le=0.2)] = 0.01
    map_function: Annotated[Literal["haldane", "kosambi"], AnyCase] = "haldane"

    algorithm: Annotated[Literal["em", "haley-knott"], AnyCase] = "em"
    normal_scores: bool = True
    step: Annotated[float, Field(ge=0.01, le=1000)] = 1
    permutations: Annotated[int, Field(ge=0, le=MOST_PERMUTATIONS)] = 1000
    strata: Name = "auto"  # or `none`, or a column
    seed: Annotated[int, Field(ge=0)] = 1
    significance: Annotated[float, Field(gt=0, lt=1)] = 0.05
    lod_drop: Annotated[float, Field(gt=0)] | None = None
    interval: Share = 0.95
    posterior: Posterior | None = None

    @property
    def strata_column(self) -> str | None:
        return None if self.strata.lower() in ("auto", "none") else self.strata
