"""The keys under `base`, `index` and `extra_columns`."""

# ruff: noqa: RUF012 - pydantic copies mutable defaults.

from typing import Annotated, Literal

from pydantic import Field

from genevalcli.config.sources import SideFile
from genevalcli.config.types import AnyCase, Listed, Name, Names, Section
from genevalcli.config.unions import by_shape


class YearSpan(Section):
    first: int | None = None
    last: int | None = None


Years = Annotated[list[int], Field(min_length=1), Listed]
ListedIds = Annotated[list[Name], Field(min_length=1)]
ByComponent = Annotated[dict[Name, float], Field(min_length=1)]


class SomeAnimals(Section):
    """Those that meet every condition given."""

    born: Annotated[YearSpan | Years, by_shape(dict, YearSpan, Years)] | None = None
    animals: Annotated[ListedIds | SideFile, by_shape(list, ListedIds, SideFile)] | None = None
    recorded: bool = False

    @property
    def limited(self) -> bool:
        return bool(self.born or self.animals or self.recorded)


class Rescale(Section):
    mean: float
    sd: Annotated[float, Field(gt=0)]
    sd_of: Annotated[Literal["genetic", "base"], AnyCase] = "genetic"
    reverse: Names = []


class BaseSettings(SomeAnimals):
    rescale: Rescale | None = None
    transmitting: bool = False


class IndexSettings(Section):
    name: Name = "index"
    weights: ByComponent | None = None
    gains: ByComponent | None = None
    candidates: SomeAnimals | None = None


SeveralIndices = Annotated[list[IndexSettings], Field(min_length=1, max_length=20)]
Indices = Annotated[IndexSettings | SeveralIndices, by_shape(list, SeveralIndices, IndexSettings)]
ExtraColumns = Annotated[list[Annotated[Literal["counts", "parent_average"], AnyCase]], Listed]
