"""The settings that say how genotypes are read, checked and turned into G."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.sources import MISSING_VALUES, SideFile
from genevalcli.config.types import AnyCase, Codes, Count, Name, Rate, Section, Share, TableFile
from genevalcli.config.unions import word_or


class GenotypeSource(Section):
    file: TableFile
    sheet: Name | None = None
    animal: Name | None = None
    coding: Literal["0/1/2", "0/1", "-1/0/1"] = "0/1/2"
    missing: Codes = MISSING_VALUES
    verbatim: bool = False
    ids: Name | None = None
    map: SideFile | None = None

    maf: Annotated[float, Field(ge=0, le=0.5)] = 0.01
    call_rate: Rate = 0.9
    animal_call_rate: Rate | None = None  # None is `call_rate`
    skip_chromosomes: Codes = []
    conflicts: Annotated[Literal["auto", "report", "remove", "error"], AnyCase] = "auto"
    duplicates: Annotated[Literal["report", "remove", "error"], AnyCase] = "report"

    method: Annotated[Literal["vanraden1", "vanraden2", "standardised"], AnyCase] = "vanraden1"
    # None is `observed`, or 0.5 with metafounders.
    frequencies: (
        Annotated[
            Annotated[Literal["observed"], AnyCase] | Share | SideFile,
            word_or(("observed",), Share, SideFile),
        ]
        | None
    ) = None
    weights: SideFile | None = None

    blend: Rate = 0.05
    ridge: Annotated[float, Field(ge=0)] = 0
    # None is true, or false with metafounders.
    tune: (
        Annotated[
            bool | Annotated[Literal["after-blend"], AnyCase],
            word_or(("after-blend",), bool, bool),
        ]
        | None
    ) = None
    core: Annotated[
        Annotated[Literal["auto", "none", "apy", "markers"], AnyCase] | Count | SideFile,
        word_or(("auto", "none", "apy", "markers"), Count, SideFile),
    ] = "auto"
