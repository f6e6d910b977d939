"""A YAML document as plain text values that remember their lines."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from genevalcli.config.keys import short_key_at
from genevalcli.errors import InputError, Key
from genevalcli.io.files import decode, read_bytes

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
_LIMITS = (
    f"a config may hold {MAX_VALUES:,} values, nested {MAX_DEPTH} deep, with aliases counted each "
    "time they are used."
)
# Web pages and word processors put these in, and YAML would take them for letters.
_PASTED_SPACE = re.compile("[\u00a0\u2002-\u200a\u202f\u3000]")
_CURLY_QUOTED = re.compile("[“„‘](.*)[”“’]")


@dataclass
class Document:
    """Scalars stay text, so that `no`, `007` and `1e3` mean what the schema says they mean."""

    name: str
    content: dict[str, Any]
    places: dict[Key, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(str(path), {})
        text = decode(read_bytes(path, MAX_BYTES), str(path)).decode()
        content = document._parse(text, (), None)
        if not isinstance(content, dict):
            raise InputError(
                f"{path} is not a config: it should hold `key: value` lines for data, model "
                "and method."
            )
        document.content = content
        return document

    def set(self, assignment: str) -> None:
        """Apply `a.b.c=value`, where a whole number in the key counts list items from 0."""
        origin = f"--set {assignment}"
        dotted, equals, text = assignment.partition("=")
        if not equals or not dotted.strip():
            raise InputError(f"{origin}: write it as KEY=VALUE, such as gibbs.chains=2.")
        holder: Any = self.content
        key: Key = ()
        parts = dotted.strip().split(".")
        for depth, part in enumerate(parts, 1):
            step: str | int = part
            if isinstance(holder, list):
                if not part.isdecimal() or int(part) >= len(holder):
                    raise InputError(
                        f"{origin}: {dotted_key(key)} is a list of {len(holder)}. "
                        "Give an item's number, counted from 0, or set the whole list."
                    )
                step = int(part)
            elif step not in holder:
                holder[step] = None
                self.places[(*key, step)] = origin
            key = (*key, step)
            if depth == len(parts):
                self.places = {at: place for at, place in self.places.items() if at[:depth] != key}
                holder[step] = self._parse(text, key, origin)
                self.places[key] = origin
            elif not isinstance(holder[step], dict | list):
                holder[step] = _long_form(key, holder[step], parts[depth], origin)
            holder = holder[step]

    def where(self, key: Key) -> str:
        """The line of a key, or of the nearest enclosing key that was written."""
        while key and key not in self.places:
            key = key[:-1]
        return self.places.get(key, self.name)

    def _parse(self, text: str, key: Key, origin: str | None) -> Any:
        if text.count(",") + text.count("\n") > MAX_VALUES:  # Refused before the slow parse.
            raise InputError(f"{origin or self.name}: {_LIMITS}")
        text = _PASTED_SPACE.sub(" ", text).replace("\u200b", "").rstrip("\x1a")
        try:
            node = yaml.compose(text, yaml.BaseLoader)
        except yaml.MarkedYAMLError as error:
            raise InputError(self._syntax_message(error, text, origin)) from None
        except (yaml.YAMLError, RecursionError):
            raise InputError(
                f"{origin or self.name}: this is not readable as YAML. Remove any control "
                f"characters, and nest at most {MAX_DEPTH} deep."
            ) from None
        return None if node is None else self._convert(node, key, origin)

    def _syntax_message(self, error: yaml.MarkedYAMLError, text: str, origin: str | None) -> str:
        # An unclosed bracket or quote is noticed lines after the place to mend.
        unclosed = "flow" in (error.context or "") or "quoted" in (error.context or "")
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        number = mark.line if mark else 0
        line = "".join(text.split("\n")[number : number + 1])
        remedy = (
            "Indent with spaces, not tabs."
            if "\t" in line
            else "Check the indentation and brackets, and put text that holds : # * [ or , in "
            "quotes (single quotes for a Windows path)."
        )
        place = origin or f"{self.name}, line {number + 1}"
        return f"{place}: {error.problem}, in `{line.strip()[:80]}`. {remedy}"

    def _convert(self, node: yaml.Node, key: Key, origin: str | None) -> Any:
        def place(of: yaml.Node) -> str:
            return origin or f"{self.name}, line {of.start_mark.line + 1}"

        if len(key) > MAX_DEPTH or len(self.places) > MAX_VALUES:
            raise InputError(f"{place(node)}: {_LIMITS}")
        if isinstance(node, yaml.ScalarNode):
            in_list = bool(key) and isinstance(key[-1], int)
            null = not node.style and not in_list and node.value in ("", "~", "null")
            curly = None if node.style else _CURLY_QUOTED.fullmatch(node.value)
            return None if null else curly[1] if curly else node.value
        if isinstance(node, yaml.SequenceNode):
            items = []
            for index, item in enumerate(node.value):
                self.places[(*key, index)] = place(item)
                items.append(self._convert(item, (*key, index), origin))
            return items

        merged: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name = name_node.value
            if not isinstance(name, str):
                raise InputError(f"{place(name_node)}: a key must be a plain name.")
            if name == "<<" and isinstance(value_node, yaml.MappingNode):
                merged |= self._convert(value_node, (*key, name), origin)
                continue
            if name in written:
                raise InputError(
                    f"{place(name_node)}: the key '{name}' is repeated; it is first given at "
                    f"{self.places[(*key, name)]}. Keep one of them."
                )
            self.places[(*key, name)] = place(name_node)
            written[name] = self._convert(value_node, (*key, name), origin)
        return merged | written


def dotted_key(key: Key) -> str:
    return ".".join(map(str, key))


def _long_form(key: Key, value: Any, next_part: str, origin: str) -> Any:
    """What a plain value is short for, so that setting a key inside it does not lose it."""
    if value is None:
        return {}
    if next_part.isdecimal():
        return [value]
    if not (name := short_key_at(key)):
        raise InputError(
            f"{origin}: {dotted_key(key)} is '{value}', which has no keys. Set it whole."
        )
    return {name: value}
