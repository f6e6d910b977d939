"""Several tables read as one, each row keeping its file and line."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from genevalcli.compiled import Flags, Floats, Longs
from genevalcli.io.table import Table


@dataclass(frozen=True)
class Stack:
    """A column that a table lacks is missing on its rows, or comes from `added`."""

    tables: list[Table]
    added: dict[str, pa.Array] = field(default_factory=dict)
    # Further codes for missing, in the columns that hold animals.
    unknown: Mapping[str, Collection[str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    @property
    def name(self) -> str:
        return " and ".join(table.name for table in self.tables)

    @property
    def lines(self) -> Longs:
        return np.concatenate([table.lines for table in self.tables])

    @property
    def files(self) -> pa.Array:
        return pa.concat_arrays([pa.repeat(table.name, len(table)) for table in self.tables])

    def has(self, name: str) -> bool:
        return any(table.has(name) for table in self.tables)

    def parts(self) -> Iterator[tuple[Table, slice]]:
        start = 0
        for table in self.tables:
            yield table, slice(start, start + len(table))
            start += len(table)

    def where(self, row: int) -> str:
        return next(table.where(row - at.start) for table, at in self.parts() if row < at.stop)

    def take(self, rows: Flags) -> "Stack":
        if rows.all():
            return self
        added = {name: column.filter(pa.array(rows)) for name, column in self.added.items()}
        return Stack([table.take(rows[at]) for table, at in self.parts()], added, self.unknown)

    def text(self, name: str, also_missing: Collection[str] = ()) -> pa.Array:
        also_missing = [*also_missing, *self.unknown.get(name, ())]
        added = self.added.get(name) or pa.nulls(len(self), pa.string())
        pieces = [
            table.text(name, also_missing) if table.has(name) else added[at]
            for table, at in self.parts()
        ]
        return pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)

    def numbers(self, name: str) -> Floats:
        return np.concatenate(
            [
                table.numbers(name) if table.has(name) else np.full(len(table), np.nan)
                for table in self.tables
            ]
        )

    def refuse(self, faulty: Flags, name: str, fault: str, remedy: str) -> None:
        for table, at in self.parts():
            shown = name if table.has(name) else next(iter(table.columns), name)
            table.refuse(faulty[at], shown, fault, remedy)
