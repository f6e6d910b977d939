"""The building blocks of the schema: sections, and values with their short forms."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False,
        str_strip_whitespace=True, defer_build=True,
    )  # fmt: skip
    # Keys, or `key: value` pairs, that are reserved for features that do not exist yet.
    reserved: ClassVar[tuple[str, ...]] = ()


def short_for(key: str) -> BeforeValidator:
    """Let a bare value stand for `{key: value}`."""
    return BeforeValidator(lambda value: value if isinstance(value, dict) else {key: value})


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_matrix(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [[value]]


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def default_section(section: Callable[[], Any]) -> Any:
    return Field(default_factory=section)


Listed = BeforeValidator(_as_list)
MayBeEmpty = BeforeValidator(_or_empty)
AnyCase = BeforeValidator(_lower)
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], Listed]
Codes = Annotated[list[str], Listed]
Count = Annotated[int, Field(ge=1)]
Matrix = Annotated[list[list[float]], BeforeValidator(_as_matrix)]
WhenMissing = Annotated[Literal["drop", "own-level", "error"], AnyCase]
