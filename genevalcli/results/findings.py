"""What a command other than `run` finds: tables, a record and a summary, and their folder."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from genevalcli.io.folder import claimed
from genevalcli.io.output import Inputs, check_folder, results_folder, write_record, write_tables
from genevalcli.results.collection import Results
from genevalcli.version import VERSION


class Findings(Results):
    """Its tables are DataFrames, by key or as attributes. Printing it gives the summary."""

    def __init__(
        self, tables: dict[str, pa.Table], run: dict[str, Any], folder: Path | None, summary: str
    ) -> None:
        super().__init__(tables, run, folder)
        self.summary = summary + (f"\n\nThe tables are in {folder}." if folder else "")

    def arrow(self, name: str) -> pa.Table:
        return self._tables[name]

    def __repr__(self) -> str:
        return self.summary


Publish = Callable[[dict[str, pa.Table], dict[str, Any], str], Findings]


@contextmanager
def publishing(
    command: str, folder: Path | None, names: Collection[str], inputs: Inputs
) -> Iterator[Publish]:
    """Hold and check a folder for the tables `names`, and yield the function that fills it."""

    def publish(tables: dict[str, pa.Table], record: dict[str, Any], summary: str) -> Findings:
        record = {"command": command, **record, "versions": {"geneval": VERSION}}
        if folder:
            with results_folder(folder, inputs) as draft:
                record["files"] = write_tables(draft, tables)
                write_record(draft, record)
        return Findings(tables, record, folder, summary)

    if folder is None:
        yield publish
        return
    with claimed(folder):
        check_folder(folder, names, inputs, command)
        yield publish
