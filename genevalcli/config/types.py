"""The building blocks of the schema: sections, and values with their short forms."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    WithJsonSchema,
)

from genevalcli.errors import Key

# Settings that are at fault, each with its message.
Faults = Iterator[tuple[Key, str]]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False,
        str_strip_whitespace=True, defer_build=True,
    )  # fmt: skip


JsonSchema = dict[str, Any]
_SCALAR: JsonSchema = {"type": ["string", "number", "boolean"]}


@dataclass(frozen=True)
class OtherForms:
    """Accepts further ways to write a value, and tells editors of them."""

    to_long_form: Callable[[Any], Any]
    forms: Callable[[JsonSchema], list[JsonSchema]]  # given the long form's schema
    short_for: str | None = None

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self.to_long_form).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> JsonSchema:
        long_form = handler(core)
        return {"anyOf": [long_form, *self.forms(long_form)]}


def short_for(key: str) -> OtherForms:
    """Let a bare value stand for `{key: value}`."""
    return OtherForms(
        lambda value: value if isinstance(value, dict) else {key: value}, lambda _: [_SCALAR], key
    )


def _as_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _as_matrix(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple) else [[value]]


def _by_name(value: Any) -> Any:
    return value if isinstance(value, dict) else {str(name): {} for name in _as_list(value)}


def _or_empty(value: Any) -> Any:
    return {} if value is None else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _in_capitals(choice: JsonSchema) -> list[JsonSchema]:
    words = choice.get("enum", [choice.get("const")])
    return [{"enum": [word.upper() for word in words if isinstance(word, str)]}]


def default_section(section: Callable[[], Any]) -> Any:
    return Field(default_factory=section)


Listed = OtherForms(_as_list, lambda whole: [whole.get("items", _SCALAR), {"type": "null"}])
MayBeEmpty = OtherForms(_or_empty, lambda _: [{"type": "null"}])
ByName = OtherForms(_by_name, lambda _: [{"type": ["array", "null"]}, _SCALAR])
AnyCase = OtherForms(_lower, _in_capitals)
# An editor's YAML takes `2015` for a number, but here every scalar is text.
Name = Annotated[str, Field(min_length=1), WithJsonSchema(_SCALAR | {"minLength": 1})]
Names = Annotated[list[Name], Listed]
Code = Annotated[str, WithJsonSchema({"type": [*_SCALAR["type"], "null"]})]
Codes = Annotated[list[Code], Listed]
TableFile = Annotated[Any, WithJsonSchema({"type": "string"})]  # from Python, also a DataFrame
Count = Annotated[int, Field(ge=1)]
Rate = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, lt=1)]  # neither none nor all
Matrix = Annotated[list[list[float]], OtherForms(_as_matrix, lambda _: [{"type": "number"}])]
WhenMissing = Annotated[Literal["drop", "own-level", "error"], AnyCase]
Numbers = Annotated[list[float], Listed]
Interval = Annotated[list[float], Field(min_length=2, max_length=2)]
Times = Annotated[Numbers, Field(max_length=100)]
Sums = Annotated[dict[Name, Interval], Field(max_length=100)]
