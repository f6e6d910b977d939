"""Turn what the schema rejects into sentences that name the nearest valid choice."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from genevalcli.config.document import dotted_key
from genevalcli.config.keys import section_at, sections
from genevalcli.config.types import Section
from genevalcli.errors import Key, suggestion

_WANTED = {
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number, with a decimal point",
    "finite": "a finite number",
    "string": "a name or text",
    "list": "a list in square brackets (a matrix is a list of rows)",
    "dict": "`name: value` pairs",
    "model": "`key: value` pairs",
}


def explain(error: ValidationError, section: Key = ()) -> list[tuple[Key, str]]:
    """`section` is the key of the part of a config that was checked."""
    faults: list[dict[str, Any]] = [
        {**fault, "loc": (*section, *fault["loc"])} for fault in error.errors(include_url=False)
    ]
    # A misspelt key is also reported as missing, which says nothing more.
    misspelt = {fault["loc"][:-1] for fault in faults if fault["type"] == "extra_forbidden"}
    return [
        (fault["loc"], _sentence(fault))
        for fault in faults
        if not (fault["type"] == "missing" and fault["loc"][:-1] in misspelt)
    ]


def _sentence(fault: Mapping[str, Any]) -> str:
    key, kind, value = fault["loc"], fault["type"], fault["input"]
    name, dotted = str(key[-1]), dotted_key(key)
    if kind == "extra_forbidden":
        homes = [place for place, other in sections() if name in other.model_fields]
        if homes:
            advice = "It belongs " + " or ".join(map(_describe, homes[:3])) + "."
        else:
            advice = suggestion(name, (section_at(key[:-1]) or Section).model_fields)
        return f"'{name}' is not a key {_describe(key[:-1])}. {advice}"
    if kind == "missing":
        return f"`{dotted}` is required. Add it."

    word = str(next(iter(value), "") if isinstance(value, dict) else value)[:80]
    shown = "is empty" if value is None else f"cannot be '{str(value)[:80]}'"
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
        return f"`{dotted}` {shown}. {suggestion(word, choices)}"
    if kind in ("too_short", "string_too_short"):
        return f"`{dotted}` is empty. Fill it in."
    if kind == "too_long":
        return f"`{dotted}` may hold at most {fault['ctx']['max_length']} items."
    wanted = _WANTED.get(kind.partition("_")[0])
    remedy = f"Give {wanted}" if wanted else fault["msg"].replace("Input", "It")
    return f"`{dotted}` {shown}. {remedy}."


def _describe(key: Key) -> str:
    return f"under `{dotted_key(key)}`" if key else "at the top level"
