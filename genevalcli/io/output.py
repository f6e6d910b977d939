"""The results folder. Only files that geneval wrote there are ever replaced or removed."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from genevalcli.errors import InputError, listing
from genevalcli.io.labels import guard

RECORD = "run.json"


def check_folder(folder: Path, tables: Collection[str]) -> None:
    """Refuse, before the heavy work, a folder that cannot take these tables."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, so it cannot hold results. Choose another output.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"{existing} cannot be written to. Choose another output.")
    ours = _earlier_files(folder)
    names = [*(f"{table}.csv" for table in tables), RECORD]
    foreign = [name for name in names if (folder / name).exists() and name not in ours]
    if foreign:
        raise InputError(
            f"{folder} holds {listing(foreign)}, which geneval did not write and will not "
            "overwrite. Move it, or choose another output."
        )


@contextmanager
def results_folder(folder: Path, tables: Collection[str]) -> Iterator[Path]:
    """Yield a folder to write in. Its files replace the earlier results only once all are whole."""
    check_folder(folder, tables)
    earlier = _earlier_files(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".geneval-", dir=folder) as scratch:
        yield Path(scratch)
        written = sorted(Path(scratch).iterdir(), key=lambda path: path.name == RECORD)
        for path in written:
            path.replace(folder / path.name)
    for name in earlier - {path.name for path in written}:
        (folder / name).unlink(missing_ok=True)


def write_tables(folder: Path, tables: Mapping[str, pa.Table]) -> list[str]:
    """Write each table as CSV, and return the files' names."""
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)
    return [f"{name}.csv" for name in tables]


def write_record(folder: Path, record: dict[str, Any]) -> None:
    text = json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / RECORD).write_text(text + "\n", encoding="utf-8", errors="replace")


def write_csv(path: Path, table: pa.Table) -> None:
    columns = [
        guard(column.combine_chunks()) if pa.types.is_string(column.type) else column
        for column in table.columns
    ]
    table = pa.table(columns, names=guard(pa.array(table.column_names)).to_pylist())
    try:
        plain = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        pyarrow.csv.write_csv(table, path, plain)
    except pa.ArrowInvalid:  # Some label holds a comma, a quote or a line break.
        pyarrow.csv.write_csv(table, path)


def _earlier_files(folder: Path) -> set[str]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        names = {Path(name).name for name in record["files"]}
        return {*names, RECORD} if "geneval" in record["versions"] else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()
