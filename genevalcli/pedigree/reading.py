"""A pedigree's table, and which of its columns hold animals, sires and dams."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from genevalcli.compiled import Floats
from genevalcli.config.schema import PedigreeSource
from genevalcli.config.sources import MISSING_VALUES
from genevalcli.errors import InputError, Key, SettingError
from genevalcli.io.delimited import DelimitedText
from genevalcli.io.faults import Faults
from genevalcli.io.header import shape
from genevalcli.io.table import Table, match_name

ROLE_NAMES = {
    "animal": ("animal", "id"),
    "sire": ("sire", "father", "dad"),
    "dam": ("dam", "mother", "mum", "mom", "mgs"),
}
# What R and pandas call a column of row numbers that they read back.
ROW_NUMBERS = ("X", "Unnamed: 0", "...1")
# Stands for the genotyped samples among the columns of records, none of which has this name.
SAMPLES = ""


@dataclass(frozen=True)
class PedigreeTable:
    table: Table
    roles: dict[str, str]  # the column of the animal, the sire and the dam
    sexes_known: bool  # whether anything but their position tells sire from dam
    born: str | None  # the column of births
    verbatim: bool

    @cached_property
    def births(self) -> Floats | None:
        """By row, as decimal years. They outlast the column's text."""
        return self.table.years(self.born) if self.born else None

    def ids(self, column: str, unknown: Sequence[str]) -> pa.Array:
        return replace(self.table, missing=()).text(column, unknown)


def role_of(column: str) -> str | None:
    """What a column's name says it holds: `Sire ID`, `id_sire` and `father` are all sires."""
    word = re.sub(r"[\W_]", "", column.casefold())
    word = re.sub(r"^id(?=.)|(?<=.)(id|no|nr|number)$", "", word)
    return next((role for role, names in ROLE_NAMES.items() if word in names), None)


def base_codes(source: PedigreeSource) -> list[str]:
    """The codes that stand for groups or metafounders in the columns of parents."""
    base = source.groups or source.metafounders
    return (base.codes or []) if base else []


def read_pedigree(
    source: PedigreeSource,
    folder: Path,
    extra: Mapping[Key, str] | None = None,
    faults: Faults | None = None,
) -> PedigreeTable:
    """The pedigree's table, with the `extra` columns that other settings name."""
    asked = {role: name for role in ROLE_NAMES if (name := getattr(source, role))}
    keys = (*ROLE_NAMES, "born", "sex", "clone_of")
    named: dict[Key, str] = {
        ("pedigree", key): name for key in keys if (name := getattr(source, key))
    }
    for index, name in enumerate((source.groups.by or []) if source.groups else []):
        named["pedigree", "groups", "by", index] = name
    named |= extra or {}
    shown = source.file if isinstance(source.file, str) else "the pedigree DataFrame"

    def assign(header: list[str]) -> dict[str, str]:
        found = {role: name for role in asked if (name := match_name(asked[role], header))}
        return _assign_columns(shown, header, found)

    def name_columns(text: DelimitedText, line: int) -> list[str] | None:
        if asked or not _is_animal(text, line, source.unknown):
            return None
        return [*ROLE_NAMES, *[""] * (len(text.first_rows[line]) - 3)]

    def select(header: list[str]) -> list[str]:
        others = (match_name(name, header) for name in named.values())
        return [*assign(header).values(), *filter(None, others)]

    known_names = [*named.values(), *(name for names in ROLE_NAMES.values() for name in names)]
    table = source.read(
        folder, "pedigree", known_names, select=select, name_columns=name_columns, faults=faults
    )
    for key, name in named.items():
        if not table.has(name):
            raise SettingError(key, table.no_such_column(name))
    roles = assign(table.header)
    sexes_known = any(role in asked or role_of(roles[role]) == role for role in ("sire", "dam"))
    table = replace(table, missing=tuple(MISSING_VALUES), whole_rows=None)
    return PedigreeTable(table, roles, sexes_known, source.born, source.verbatim)


def _is_animal(text: DelimitedText, line: int, unknown: Sequence[str]) -> bool:
    """Whether a first line is a row of the pedigree, and not a header."""
    cells = text.first_rows[line][:3]
    if len(cells) < 3 or not cells[0] or any(map(role_of, text.first_rows[line])):
        return False
    if any(cell in ("", *unknown) or cell.isdecimal() for cell in cells):
        return True
    either = "|".join(map(re.escape, cells))
    mentions = re.finditer(rf'(?m)(?:^|[\s,;|"])(?:{either})(?![^\s,;|"])'.encode(), text.content)
    if any(count >= 3 for count, _ in enumerate(mentions)):
        return True

    shapes = {shape(cell) for row in text.first_rows[line + 1 :] for cell in row[:3]}
    if shape(cells[0]) in shapes:
        return True
    if all(re.search(r"\d\d", cell) for cell in cells):
        raise InputError(
            f"{text.name}, line {line + 1}: `{' '.join(cells)}` could be a header or an animal. "
            "Give the file the header animal,sire,dam."
        )
    return False


def _assign_columns(name: str, header: Sequence[str], chosen: dict[str, str]) -> dict[str, str]:
    """The column of each role: as chosen, else as the header says, else by position."""
    assigned = dict(chosen)
    for role in ROLE_NAMES:
        named = [one for one in header if role_of(one) == role and one not in assigned.values()]
        if role not in assigned and len(named) > 1:
            raise InputError(
                f"{name}: both '{named[0]}' and '{named[1]}' could hold the {role}. Say which, "
                f"with `{role}: COLUMN` under `pedigree`."
            )
        if role not in assigned and named:
            assigned[role] = named[0]
    taken = ("", *ROW_NUMBERS, *assigned.values())
    spare = (one for one in header if one not in taken)
    for role in ROLE_NAMES:
        if role not in assigned:
            assigned[role] = next(spare, "")
    if not all(assigned.values()) or len(set(assigned.values())) < 3:
        raise InputError(
            f"{name} needs three different columns, for animal, sire and dam, but has: "
            f"{', '.join(header[:10])}."
        )
    return {role: assigned[role] for role in ROLE_NAMES}
