"""The results folder. Only files that geneval wrote there are ever replaced or removed."""

import json
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from genevalcli.errors import InputError, listing
from genevalcli.io.files import checksum
from genevalcli.io.folder import (
    claimed,
    draft_folder,
    duplicate,
    replace_files,
    require_writable,
    writing_to,
)
from genevalcli.io.labels import guard
from genevalcli.machine import granted_threads, thread_team

RECORD = "run.json"
CELLS_AT_ONCE = 200_000

log = logging.getLogger(__name__)

Inputs = Collection[str | Path]


def check_folder(
    folder: Path, tables: Collection[str | Path], inputs: Inputs = (), command: str = "run"
) -> None:
    """Refuse, before the heavy work, a folder where these tables would displace something.

    A path, or a name with an ending of its own such as report.html, stands for that file.
    """
    require_writable(folder)
    record = _earlier_record(folder)
    if record and (earlier := record.get("command", "run")) != command:
        maker = "an evaluation" if earlier == "run" else f"`geneval {earlier}`"
        raise InputError(f"{folder} holds the results of {maker}. Choose another output.")
    names = [str(one) if isinstance(one, Path) or "." in one else f"{one}.csv" for one in tables]
    names.append(RECORD)
    present = [name for name in names if os.path.lexists(folder / name)]
    if foreign := [name for name in present if name not in _files_of(record)]:
        raise InputError(
            f"{folder} holds {listing(foreign)}, which geneval did not write and will not "
            "overwrite. Move it, or choose another output."
        )
    if read := [folder / name for name in present if _is_input(folder / name, inputs)]:
        raise InputError(
            f"{listing(read)} is an input, and would be replaced by this run's results. "
            "Choose another output, or copy the file and name the copy."
        )


def in_the_way(folder: Path, names: Collection[str], inputs: Inputs = ()) -> list[str]:
    """Those of these files that `check_folder` would refuse to replace."""
    ours = _files_of(_earlier_record(folder))
    present = (name for name in names if os.path.lexists(folder / name))
    return [name for name in present if name not in ours or _is_input(folder / name, inputs)]


@contextmanager
def results_folder(folder: Path, inputs: Inputs = ()) -> Iterator[Path]:
    """Yield a folder to write in, whose files then replace the earlier results all at once.

    `folder` must be claimed. It is too late to refuse, so a file in the way that is not geneval's
    own work is kept under another name.
    """
    with writing_to(folder):
        draft = draft_folder(folder)
        yield draft
        record = _earlier_record(folder)
        ours, new = _files_of(record), {path.name for path in draft.iterdir()}
        old = []
        for path in (folder / name for name in sorted(ours | new)):
            is_input = _is_input(path, inputs)
            if not os.path.lexists(path) or (is_input and path.name not in new):
                continue
            if is_input or path.name not in ours or _was_changed(path, record):
                _keep(path)
            if path.is_file():
                old.append(path.name)
        replace_files(folder, old)


def unconverged_folder(folder: Path) -> Path:
    return Path(f"{os.path.normpath(folder.absolute())}.unconverged")


def remove_results(folder: Path, inputs: Inputs = ()) -> None:
    """Remove what geneval wrote in a folder, and the folder too if that empties it."""
    if not os.path.isdir(folder):  # noqa: PTH112 - this one takes a name that is too long.
        return
    try:
        with claimed(folder), results_folder(folder, inputs):
            pass
    except (InputError, OSError) as error:
        log.warning("%s is out of date, but could not be removed: %s", folder, error)
    with suppress(OSError):
        folder.rmdir()


def with_gaps(values: np.ndarray) -> pa.Array:
    """Numbers whose NaNs are empty cells."""
    return pa.array(values + 0.0, mask=~np.isfinite(values))  # Adding zero turns -0 into 0.


def write_tables(folder: Path, tables: Mapping[str, pa.Table]) -> list[str]:
    """Write each table as CSV, and return the files' names."""
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)
    return [f"{name}.csv" for name in tables]


def write_record(folder: Path, record: dict[str, Any]) -> None:
    """Write the record, adding the checksums by which a later run knows its `files`."""
    record["file_checksums"] = {name: _checksum(folder / name) for name in record["files"]}
    text = json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / RECORD).write_text(text + "\n", encoding="utf-8", errors="replace")


def write_csv(path: Path, table: pa.Table) -> None:
    columns = [
        guard(column.combine_chunks()) if pa.types.is_string(column.type) else column
        for column in table.columns
    ]
    table = pa.table(columns, names=guard(pa.array(table.column_names)).to_pylist())
    try:
        _write_pieces(path, table, "none")
    except pa.ArrowInvalid:  # Some label holds a comma, a quote or a line break.
        _write_pieces(path, table, "needed")


def _write_pieces(path: Path, table: pa.Table, quoting: str) -> None:
    """Turning numbers into text is the slow part, so threads do that, a few pieces ahead."""

    def text(first: int) -> pa.Buffer:
        options = {"include_header": not first, "quoting_style": quoting, "quoting_header": quoting}
        stream = pa.BufferOutputStream()
        pyarrow.csv.write_csv(table.slice(first, rows), stream, pyarrow.csv.WriteOptions(**options))
        return stream.getvalue()

    rows = max(1, CELLS_AT_ONCE // table.num_columns)
    firsts, ahead = range(0, max(len(table), 1), rows), 8 * granted_threads.get()
    with path.open("wb") as file, thread_team(len(firsts)) as spread:
        for at in range(0, len(firsts), ahead):
            file.writelines(spread(text, firsts[at : at + ahead]))


def _earlier_record(folder: Path) -> dict[str, Any]:
    """Empty unless geneval wrote it."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((folder / RECORD).read_bytes())
        if "geneval" in record["versions"] and all(map(os.fspath, record["files"])):
            return dict(record)
    return {}


def _files_of(record: dict[str, Any]) -> set[str]:
    return {RECORD, *(Path(name).name for name in record["files"])} if record else set()


def _checksum(path: Path) -> str:
    return f"sha256:{checksum(path)}"


def _was_changed(path: Path, record: dict[str, Any]) -> bool:
    written = record.get("file_checksums", {}).get(path.name)
    return not path.is_file() or (written is not None and written != _checksum(path))


def _is_input(path: Path, inputs: Inputs) -> bool:
    for one in inputs:
        with suppress(OSError):
            if path.samefile(one):
                return True
    return False


def _keep(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    if path.is_file():
        duplicate(path, kept)
    else:
        path.rename(kept)
    log.warning("%s is an input or holds your own changes, so it is kept as %s.", path, kept.name)
