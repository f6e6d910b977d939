"""The keys of a trait's nonlinear `curve`."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.types import (
    AnyCase,
    ByName,
    MayBeEmpty,
    Name,
    Section,
    Sums,
    Times,
    short_for,
)

MAX_PARAMETERS = 8

NamedShape = Annotated[
    Literal["logistic", "gompertz", "brody", "von-bertalanffy", "wood", "inverse-polynomial"],
    AnyCase,
]


class Parameter(Section):
    start: float | None = None
    positive: bool | None = None  # None leaves it to the shape
    common: bool = False


Described = dict[Name, Annotated[Parameter, short_for("start"), MayBeEmpty]]


class TraitCurve(Section):
    shape: NamedShape | None = None
    formula: Name | None = None
    parameters: Annotated[Described, Field(max_length=MAX_PARAMETERS), ByName] = {}
    column: Name
    subject: Name | None = None
    at: Times = []
    sums: Sums = {}
