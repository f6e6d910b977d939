"""What the schema holds at a key."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from genevalcli.config.schema import Config
from genevalcli.config.types import OtherForms, Section
from genevalcli.errors import Key


def section_at(key: Key) -> type[Section] | None:
    return _section_in(_type_at(key))


def short_key_at(key: Key) -> str | None:
    """The key within this setting that a plain value stands for."""
    forms = (one for one in _parts(_type_at(key)) if isinstance(one, OtherForms))
    return next((one.short_for for one in forms if one.short_for), None)


def sections(kind: Any = Config, key: Key = ()) -> Iterator[tuple[Key, type[Section]]]:
    """Every section with its key, in which NAME stands for a name that the user chooses."""
    if named := _named_in(kind):
        yield from sections(named, (*key, "NAME"))
    elif section := _section_in(kind):
        yield key, section
        for name, field in section.model_fields.items():
            yield from sections(field.annotation, (*key, name))


def _type_at(key: Key) -> Any:
    """An item of a list has the list's type, which holds its own."""
    kind: Any = Config
    for step in key:
        if named := _named_in(kind):
            kind = named
        elif (section := _section_in(kind)) and step in section.model_fields:
            kind = section.model_fields[str(step)].rebuild_annotation()
    return kind


def _parts(kind: Any) -> Iterator[Any]:
    """A type and all that it is made of, short of what lies under a further key."""
    yield kind
    for one in () if get_origin(kind) is dict else get_args(kind):
        yield from _parts(one)


def _named_in(kind: Any) -> Any:
    """The type of the values, if it takes `name: value` pairs."""
    return next((get_args(one)[1] for one in _parts(kind) if get_origin(one) is dict), None)


def _section_in(kind: Any) -> type[Section] | None:
    classes = (one for one in _parts(kind) if isinstance(one, type))
    return next((one for one in classes if issubclass(one, Section)), None)
